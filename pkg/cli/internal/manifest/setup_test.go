package manifest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/secretdir"
)

// backend is a plugin that has every volume but those called "gone", and notes
// what it was asked about. With no driver, it is down.
type backend struct {
	volume.Mounter
	volume.Unmounter
	name, driver string
	seen         *sync.Map
}

func (b backend) Name() string           { return b.name }
func (b backend) Init(volume.Host) error { return nil }

func (b backend) Info(context.Context) (volume.Info, error) {
	if b.driver == "" {
		return volume.Info{}, volume.Errorf(volume.ErrUnavailable, "the driver does not answer")
	}
	return volume.Info{Driver: b.driver, AnyParameter: true, Topology: volume.Topology{"zone": "a"}, AccessModes: []volume.AccessMode{
		volume.SingleNodeWriter, volume.SingleNodeSingleWriter, volume.SingleNodeReaderOnly,
		volume.MultiNodeReaderOnly, volume.MultiNodeMultiWriter,
	}}, nil
}

func (b backend) Validate(_ context.Context, request volume.ValidateRequest) (volume.Volume, error) {
	if strings.HasSuffix(request.Volume.Handle, "gone") {
		return volume.Volume{}, volume.Errorf(volume.ErrNotFound, "the backend has no such volume")
	}
	b.seen.Store(request.Volume.Handle, request.Volume)
	return request.Volume, nil
}

func (backend) MountDevice(context.Context, volume.MountDeviceRequest) (volume.GlobalMount, error) {
	return volume.GlobalMount{}, errors.ErrUnsupported
}

func (backend) UnmountDevice(context.Context, volume.UnmountDeviceRequest) error { return nil }

// node is a real manager with an empty secret store.
type node struct {
	Options
	t    testing.TB
	seen sync.Map
}

// newNode takes its plugins as NAME=DRIVER, and by default has one of each type.
func newNode(t testing.TB, plugins ...string) *node {
	if plugins == nil {
		plugins = []string{"ceph=rbd", "cloud=cinder", "nas=nas.example.com"}
	}
	n, dir := &node{t: t}, t.TempDir()
	config := manager.Config{Root: filepath.Join(dir, "root")}
	for _, plugin := range plugins {
		name, driver, _ := strings.Cut(plugin, "=")
		config.Plugins = append(config.Plugins, backend{name: name, driver: driver, seen: &n.seen})
	}
	n.Secrets = secretdir.Dir(filepath.Join(dir, "secrets"))
	config.Secrets = func(_ context.Context, ref string) (volume.Secret, error) { return n.Secrets.Get(ref) }
	m, err := manager.Open(t.Context(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = m.Close() })
	n.Manager = m
	return n
}

func (n *node) importText(text string) Report {
	n.t.Helper()
	file, err := read(text)
	if err != nil {
		n.t.Fatal(err)
	}
	report, err := file.Import(n.t.Context(), n.Options)
	if err != nil {
		n.t.Fatal(err)
	}
	return report
}

func (n *node) volumes() []manager.Volume {
	n.t.Helper()
	listed, err := n.Manager.List(n.t.Context(), manager.ListRequest{})
	if err != nil {
		n.t.Fatal(err)
	}
	return listed.Volumes
}

func sample(t testing.TB) string {
	text, err := os.ReadFile("testdata/cluster.yaml")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// pv is one document, whose spec has the given fields.
func pv(name, fields string) string {
	return fmt.Sprintf("---\nkind: PersistentVolume\nmetadata: {name: %s}\nspec: {%s}\n", name, fields)
}

// results has a word for each item, followed by its volume's name if it has one.
func results(report Report) string {
	var words []string
	for _, item := range report.Items {
		words = append(words, strings.TrimSuffix(string(item.Result)+":"+item.Volume, ":"))
	}
	return strings.Join(words, " ")
}

func wantResults(t *testing.T, report Report, want string) {
	t.Helper()
	if got := results(report); got != want {
		t.Fatalf("results are %q, want %q\n%+v", got, want, report.Items)
	}
}

// asked returns the volume as its backend was told of it.
func (n *node) asked(handle string) volume.Volume {
	n.t.Helper()
	seen, ok := n.seen.Load(handle)
	if !ok {
		n.t.Fatalf("no backend was asked about %s", handle)
	}
	return seen.(volume.Volume)
}

func read(text string) (*File, error) {
	file := new(File)
	return file, file.Read(strings.NewReader(text))
}
