package manifest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding/unicode"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

const madeUp = "hunter2-made-up"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// meaning is all that an import would do with a file.
func meaning(f *File) string {
	im := importer{plugins: []manager.Plugin{{Name: "ceph", Driver: "rbd"}, {Name: "cloud", Driver: "cinder"}, {Name: "nas", Driver: "nas.example.com"}}}
	plans := im.plan(f)
	chooseNames(plans, nil)
	items, config, err := im.convertClasses(f.classes)
	text := fmt.Sprintln(items, config, err, reportClaims(f.claims, plans))
	for _, p := range plans {
		text += fmt.Sprintln(p.item, string(must(json.Marshal(p.request))))
	}
	for _, s := range f.secrets {
		entries, err := s.entries()
		text += fmt.Sprintln(s.Metadata.path(), map[string]string(entries), err)
	}
	return text
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	clean := sample(t)
	var list struct {
		Kind  string           `json:"kind"`
		Items []map[string]any `json:"items"`
	}
	if err := yaml.Unmarshal([]byte(clean), &list); err != nil {
		t.Fatal(err)
	}
	var documents, stream, typed string
	for _, item := range list.Items {
		documents += "---\n# a comment\n---\n" + string(must(yaml.Marshal(item)))
		stream += string(must(json.Marshal(item))) + "\n"
	}
	asJSON := string(must(json.MarshalIndent(list, "", "\t")))
	for _, item := range list.Items {
		kind := item["kind"]
		delete(item, "kind")
		typed += fmt.Sprintf(`{"kind": "%sList", "items": [%s]}`, kind, must(json.Marshal(item)))
	}

	want := meaning(must(read(clean)))
	for name, text := range map[string]string{
		"CRLF":             strings.ReplaceAll(clean, "\n", "\r\n"),
		"byte-order mark":  "\ufeff" + clean,
		"UTF-16":           must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)),
		"comments":         "# saved\n" + strings.ReplaceAll(clean, "\n", " # note\n"),
		"unquoted numbers": strings.NewReplacer(`"4.10"`, "4.10", `"2"`, "2", `"true"`, "true").Replace(clean),
		"documents":        documents + "---\n",
		"JSON":             asJSON,
		"JSON lines":       stream,
		"typed lists":      typed,
	} {
		if file, err := read(text); err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := meaning(file); got != want {
			t.Errorf("%s means\n%swant\n%s", name, got, want)
		}
	}
}

func TestBadFilesAreRefused(t *testing.T) {
	bomb := "kind: List\na0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := range 12 {
		bomb += fmt.Sprintf("a%d: &a%d [%s]\n", i+1, i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	for _, c := range []struct{ text, want string }{
		{"", "holds no Kubernetes objects"},
		{"NAME   CAPACITY\npv-1   8Gi\n", "line 1: this is not a Kubernetes object"},
		{"metadata: {name: a}", "line 1: this object has no kind"},
		{"{kind: list, items: [{kind: Secret}]}", "its kind must be List"},
		{"kind: persistentvolume", "spell this object's kind PersistentVolume"},
		{"kind: Secret\nkind: Secret\n", "line 2: this key appears twice"},
		{pv("a", "accessModes: ReadWriteOnce"), "line 4: this field takes a list"},
		{pv("a", `rbd: {readOnly: "true"}`), "line 4: this field takes true or false"},
		{bomb + "items: *a12\n", "aliases"},
		{"&a [*a]", "aliases"},
		{strings.Repeat("# padding\n", maxFileSize/10+1), "64 MiB"},
	} {
		if _, err := read(c.text); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.60q gave %v, want %q", c.text, err, c.want)
		}
	}
}

func TestBrokenSecretsAreNotQuoted(t *testing.T) {
	n := newNode(t)
	for _, body := range []string{
		"data: %s", "data: [%s]", "data: {key: %s}", "data: {key: [%s]}", "stringData: {key:%s}", "stringData: {key: *%s}",
		"stringData: {key: !!int %s}", "stringData: {key: !!binary %s}", "stringData: {%[1]s: a, %[1]s: b}", "stringData: {[%s]: a}",
		"stringData: {key: \"%s}", "stringData: {<<: %s}", "type: [%s]", "stringData:\n\tkey: %s", "stringData: {key: @%s}",
	} {
		text := "kind: Secret\nmetadata: {name: a}\n" + fmt.Sprintf(body, madeUp)
		file, err := read(text)
		said := fmt.Sprint(err)
		if err == nil {
			report := must(file.Import(t.Context(), n.Options))
			said, err = fmt.Sprint(report), report.Err()
		}
		if err == nil || strings.Contains(said, madeUp[:7]) {
			t.Errorf("%s gave %s", text, said)
		}
	}
}

func mountOptions(entries []string) (volume.MountOptions, bool) {
	var options manager.Options
	readOnly := must(filesystem{mountOptions: entries}.read(&options))
	return options.MountOptions, readOnly
}

func TestMountOptionsKeepQuotedCommas(t *testing.T) {
	got, _ := mountOptions([]string{`noatime, context="system_u:object_r:a_t:s0:c1,c2"`})
	if want := (volume.MountOptions{"noatime", `context="system_u:object_r:a_t:s0:c1,c2"`}); !slices.Equal(got, want) {
		t.Errorf("got %q", []string(got))
	}
}

// FuzzRead puts arbitrary text around a secret value.
func FuzzRead(f *testing.F) {
	before, after, _ := strings.Cut(sample(f), "made-up-password")
	f.Add(before, after)
	f.Add(`{"kind": "Secret", "stringData": {"key": "`, `"}}`)
	f.Add("kind: Secret\ndata: &a {key: ", "}\nstringData: {<<: *a}\n")
	f.Fuzz(func(t *testing.T, before, after string) {
		file, err := read(before + madeUp + after)
		if err == nil {
			meaning(file)
		} else if strings.Contains(err.Error(), madeUp[:7]) {
			t.Errorf("the error quotes the file: %v", err)
		}
	})
}
