package yamlfile

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func utf16(order unicode.Endianness, mark unicode.BOMPolicy, text string) string {
	encoded, _ := unicode.UTF16(order, mark).NewEncoder().String(text)
	return encoded
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "a: café\n---\na: b\n"
	for name, text := range map[string]string{
		"clean":           clean,
		"CRLF":            strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":              strings.ReplaceAll(clean, "\n", "\r"),
		"joined marks":    "\ufeffa: café\n\ufeff---\na: b",
		"UTF-16":          utf16(unicode.LittleEndian, unicode.UseBOM, clean),
		"big-endian":      utf16(unicode.BigEndian, unicode.UseBOM, clean),
		"empty documents": "---\n# nothing\n---\n" + clean + "---\n...\n",
		"Latin-1 comment": "# l'\xe9t\xe9\na: café # \xe9\n---\na: b\n",
		"JSON stream":     "\t{\"a\": \"caf\\u00e9\"}\n{\"a\": \"b\"}",
		"flow":            "{a: café}\n---\n{a: b}",
	} {
		documents, err := Read(strings.NewReader(text), 1<<20)
		var got []string
		for _, document := range documents {
			got = append(got, document.Content[1].Value)
		}
		if err != nil || fmt.Sprint(got) != "[café b]" {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	bomb := "a0: &a0 [x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d, *a%[2]d]\n", i+1, i)
	}
	for text, want := range map[string]string{
		bomb:                         "aliases expand",
		"a: &a [*a]":                 "aliases expand",
		strings.Repeat("#", 1<<20+1): "larger than 1 MiB",
		"a: b\nc: hunter2\xe9\n":     "line 2: this is not UTF-8",
		"a: \"hunter2 #\xe9\"\n":     "line 1: this is not UTF-8",
		"a:\n\tb: hunter2\n":         "indent line 2 with plain spaces",
		"a:\u00a0b\nc: d":            "no-break space on line 1",
		"```yaml\na: b\n```":         "fence on line 1",
		"a: *hunter2":                "put it in quotes",
		`{"a": "hunter2`:             "cut short",

		utf16(unicode.LittleEndian, unicode.IgnoreBOM, "a: b"): "save the file as UTF-8",
	} {
		_, err := Read(strings.NewReader(text), 1<<20)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.30q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{"a: &a [1]\nb: *a", `{"a": [null]}`, "\xff\xfea\x00", "---\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		documents, _ := Read(strings.NewReader(text), 1<<20)
		for _, document := range documents {
			if IsNull(document) {
				t.Fatal("got an empty document")
			}
		}
	})
}
