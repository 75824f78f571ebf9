package config

import (
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/cli/internal/agent"
	"github.com/berth-volumes/berth/pkg/cluster"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

type localSettings struct {
	Name string `yaml:"-"`
	Dir  string `yaml:"dir"`
}

type remoteSettings struct {
	Name     string        `yaml:"-"`
	Monitors []string      `yaml:"monitors"`
	Pool     string        `yaml:"pool"`
	Timeout  time.Duration `yaml:"timeout"`
	Limit    int           `yaml:"limit"`
	TLS      *struct {
		Verify bool `yaml:"verify"`
	} `yaml:"tls"`
}

var types = []Type{{"loop", reflect.TypeFor[localSettings]()}, {"rbd", reflect.TypeFor[remoteSettings]()}}

func parse(text string) (*File, error) { return read(strings.NewReader(text), "/etc/berth", types) }

const sample = `# a node
node: 007
secrets: {dir: keys}
plugins:
  ssd: &ceph
    type: rbd
    monitors: 10.0.0.1:3300
    pool: ssd
    timeout: 5s
  hdd: {<<: *ceph, pool: hdd}
classes:
  fast:
    plugin: ssd
    size: 10 GB
    fs: xfs
    access: RWOP
    mountOptions: [noatime]
    mkfsOptions: -m crc=1
    parameters: {replicas: 3, thin: yes, ratio: 1.10}
    secrets: {stage: prod/key}
    subPath: data
    owner: 70:50
    mode: 700
    labels: {tier: gold, since: 2024}
    protect: true
    snapshots: {every: 1h, keep: 24}
    keepDeleted: 72h
    reclaim: Retain
    failover: 60s
defaultClass: fast
serve: {docker: /run/docker/plugins/berth.sock}
cluster: {etcd: {endpoints: ["https://10.0.0.5:2379"], caFile: ca.pem}}
`

func TestSample(t *testing.T) {
	want := &File{
		Node:    "007",
		Secrets: "/etc/berth/keys",
		Plugins: []Plugin{
			{"ssd", "rbd", remoteSettings{Monitors: []string{"10.0.0.1:3300"}, Pool: "ssd", Timeout: 5 * time.Second}},
			{"hdd", "rbd", remoteSettings{Monitors: []string{"10.0.0.1:3300"}, Pool: "hdd", Timeout: 5 * time.Second}},
			{"loop", "loop", localSettings{}},
		},
		Classes: map[string]manager.Class{"fast": {Plugin: "ssd", Size: 10 << 30, Options: manager.Options{
			Spec: volume.Spec{
				FS: "xfs", Access: volume.SingleNodeSingleWriter,
				MountOptions: volume.MountOptions{"noatime"}, MkfsOptions: []string{"-m", "crc=1"},
				Parameters: map[string]string{"replicas": "3", "thin": "yes", "ratio": "1.10"},
				Secrets:    volume.SecretRefs{Stage: "prod/key"},
			},
			SubPath: "data", Owner: &volume.Owner{UID: 70, GID: 50}, Mode: new(uint32(0o700)), Labels: map[string]string{"tier": "gold", "since": "2024"},
			Policy: manager.Policy{Protect: true, Retain: true, KeepDeleted: 72 * time.Hour, Failover: time.Minute, SnapshotEvery: time.Hour, SnapshotKeep: 24},
		}}},
		DefaultClass: "fast",
		Serve:        agent.Serve{Docker: "/run/docker/plugins/berth.sock"},
		Etcd:         &cluster.Config{Endpoints: []string{"https://10.0.0.5:2379"}, CAFile: "/etc/berth/ca.pem"},
	}
	for _, text := range []string{sample, "\ufeff---\r\n---\r\n" + strings.ReplaceAll(sample, "\n", " \r\n") + "---\r\n"} {
		if got, err := parse(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("got %+v, %v\nwant %+v", got, err, want)
		}
	}
}

func TestFirstTypeStaysAvailable(t *testing.T) {
	for text, want := range map[string]Plugin{
		"":                             {"loop", "loop", localSettings{}},
		"# nothing\nplugins:\n":        {"loop", "loop", localSettings{}},
		"plugins: {loop: {dir: /srv}}": {"loop", "loop", localSettings{Dir: "/srv"}},
		"plugins: {loop: {type: rbd}}": {"loop", "rbd", remoteSettings{}},
	} {
		if got, err := parse(text); err != nil || !reflect.DeepEqual(got.Plugins, []Plugin{want}) {
			t.Errorf("%q: got %+v, %v", text, got, err)
		}
	}
}

func TestRefusals(t *testing.T) {
	const plugin, class = "plugins:\n  a:\n    type: rbd\n    ", "classes:\n  c:\n    plugin: loop\n    "
	for text, want := range map[string]string{
		"node: a\nplugin: {}":              `line 2: unknown key "plugin": use classes, `,
		class + "keepDeleted: 3d":          "line 4: classes.c.keepDeleted: write a duration in hours",
		class + "reclaim:":                 "classes.c.reclaim: it is empty",
		class + "failover: 60":             "classes.c.failover: write a duration",
		class + "reclaim: recycle":         "retain or delete",
		class + "snapshots: {every: 1h}":   "both every and keep",
		class + "snapshots: {each: 1h}":    `classes.c.snapshots: unknown key "each": use every, keep`,
		class + "snapshots: {keep: 1.5}":   "classes.c.snapshots.keep: write a whole number",
		class + "snapshots: 1h":            "classes.c.snapshots: expected keys and values",
		"node: a\nnode: b":                 "line 2: node: already set on line 1",
		"node: a\n---\nnode: b":            "line 3: a second document",
		"node:a":                           "line 1: expected keys and values",
		"node: [a]":                        "line 1: node: expected a single value",
		"plugins: [a]":                     "line 1: plugins: expected keys and values",
		"plugins: {a/b: {type: rbd}}":      `plugin name "a/b" is not allowed`,
		"plugins:\n  a: {}":                "line 2: plugins.a: it has no type: set type to one of loop, rbd",
		"plugins:\n  a:\n    type: nfs":    `line 3: plugins.a: unknown type "nfs"`,
		plugin + "key: hunter2":            `line 4: plugins.a: unknown key "key": use limit, monitors, pool, timeout, tls, type`,
		plugin + "name: b":                 `unknown key "name"`,
		plugin + "tls: {verfy: true}":      `line 4: plugins.a.tls: unknown key "verfy": use verify`,
		plugin + "tls: {verify: hunter2}":  "expected true or false",
		plugin + "limit: 1.5":              "line 4: plugins.a.limit: expected a whole number",
		plugin + "timeout: 30":             "expected a duration",
		class + "size: 20":                 "line 4: classes.c.size: size 20 has no unit",
		class + "mode: 0790":               "is not a mode",
		class + "owner: postgres":          "is not an owner",
		class + "access: rw":               "unknown access mode",
		"classes:\n  c: {plugin: ceph}":    "line 2: classes.c: set plugin to one of loop",
		"defaultClass: fast":               `line 1: defaultClass: there is no class "fast"`,
		"serve: {docker: false}":           "ends in .sock",
		"serve: {tcp: {address: ':7460'}}": "needs TLS",
		strings.Repeat("#\n", maxSize):     "larger than 1 MiB",
	} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.60q: got %v, want %q", text, err, want)
		}
	}
}

func TestKeysStayText(t *testing.T) {
	file, err := parse("classes: {null: {plugin: loop, parameters: {null: a, 010: b}}}")
	if want := map[string]string{"null": "a", "010": "b"}; err != nil || !reflect.DeepEqual(file.Classes["null"].Parameters, want) {
		t.Errorf("got %+v, %v", file, err)
	}
}

func TestLoadNamesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "berth.yaml")
	if _, err := Load(path, types); err == nil || !strings.Contains(err.Error(), path) {
		t.Errorf("a missing file: %v", err)
	}
	if err := os.WriteFile(path, []byte("nodes: a"), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Load(path, types); err == nil || !strings.HasPrefix(err.Error(), path+": line 1: ") {
		t.Errorf("a bad file: %v", err)
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sample)
	f.Add("plugins: {a: &a {type: rbd, tls: {}}, b: {<<: [*a]}}")
	f.Fuzz(func(t *testing.T, text string) {
		if file, err := parse(text); err == nil && len(file.Plugins) == 0 {
			t.Fatal("no plugin is left")
		}
	})
}
