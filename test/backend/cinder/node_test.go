//go:build backends && ceph

package cinder_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"log/slog"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// setup is all that a node needs, in a form that a child process can take.
type setup struct {
	Name, Root, BootID string
	// Server is empty for direct mode.
	Server    string
	Variables map[string]string
	// CephKey defaults to that of the shared cluster's user.
	CephKey string
}

func (s setup) config() cinder.Config {
	config := cinder.Config{Attach: cinder.AttachDirect, Secret: "cloud", CephSecret: "ceph", Helper: helper}
	if s.Server != "" {
		// Should the plugin ever ask for its id, it gets the rig and no real metadata service.
		config.Attach, config.ServerID, config.MetadataURL = cinder.AttachNova, s.Server, keystoneURL
	}
	return config
}

func (s setup) secrets(_ context.Context, name string) (volume.Secret, error) {
	switch name {
	case "cloud":
		return s.Variables, nil
	case "ceph":
		return volume.Secret{"key": cmp.Or(s.CephKey, backend.Ceph.UserKey)}, nil
	}
	return nil, volume.Errorf(volume.ErrNotFound, "no secret %q", name)
}

func (s setup) managerConfig() manager.Config {
	return manager.Config{Root: s.Root, Node: s.Name, BootID: s.BootID, Secrets: s.secrets, Plugins: []volume.Plugin{cinder.New(s.config())}}
}

// node is a root that reaches the cloud through a proxy of its own.
type node struct {
	setup
	*manager.Manager
	t       *testing.T
	project *project
	proxy   *proxy
}

// newNode returns a node with no manager yet. Server is empty for direct mode.
func (p *project) newNode(name, server string) *node {
	n := &node{t: p.t, project: p, proxy: newProxy(p.t, httptest.NewServer)}
	n.setup = setup{Name: name, Root: testenv.Dir(p.t), Server: server, Variables: p.variables(n.proxy.authURL())}
	return n
}

// open starts the node's manager. In the end all is released, and neither the
// log nor the state may hold a secret.
func (n *node) open() *node {
	n.t.Helper()
	log := must(os.Create(filepath.Join(n.t.TempDir(), "log"))).get(n.t)
	config := n.managerConfig()
	config.Log = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	m := must(manager.Open(ctx(n.t), config)).get(n.t)
	n.Manager = m
	n.t.Cleanup(func() {
		defer log.Close()
		if n.Manager == m {
			if result, err := n.Drain(ctx(n.t), manager.DrainRequest{}); err != nil || len(result.Releasing) > 0 {
				n.t.Errorf("draining %s: %+v, %v", n.Name, result, err)
			}
			n.close()
		}
		for _, path := range []string{log.Name(), filepath.Join(n.setup.Root, "state.db")} {
			text := must(os.ReadFile(path)).get(n.t)
			for _, secret := range []string{n.project.Password, backend.Ceph.UserKey, "gAAAAA" /* starts every token */, "rig-chap-password"} {
				if bytes.Contains(text, []byte(secret)) {
					n.t.Errorf("%s holds the secret %s", path, secret)
				}
			}
		}
	})
	return n
}

func (n *node) close() {
	check(n.t, n.Close())
	n.Manager = nil
}

// create provisions a volume of 1 GiB and returns its id.
func (n *node) create(name string, spec volume.Spec) string {
	n.t.Helper()
	return must(n.Provision(ctx(n.t), manager.ProvisionRequest{Name: name, Size: gib, Options: manager.Options{Spec: spec}})).get(n.t).Handle
}

func (n *node) adopt(name, id string, spec volume.Spec) {
	n.t.Helper()
	must(n.Import(ctx(n.t), manager.ImportRequest{Name: name, Handle: id, Options: manager.Options{Spec: spec}})).get(n.t)
}

func (n *node) tryMount(name string, takeOver bool) (volume.Mount, error) {
	return n.SetUp(ctx(n.t), manager.SetUpRequest{Volume: name, Workload: "job", TakeOver: takeOver})
}

func (n *node) mount(name string) string {
	n.t.Helper()
	return must(n.tryMount(name, false)).get(n.t).Path
}

func (n *node) tryUnmount(name string) []manager.Problem {
	n.t.Helper()
	return must(n.TearDown(ctx(n.t), manager.TearDownRequest{Volume: name, Workload: "job"})).get(n.t).Releasing
}

func (n *node) unmount(name string) {
	n.t.Helper()
	if left := n.tryUnmount(name); len(left) > 0 {
		n.t.Fatalf("the volume is still releasing: %v", left)
	}
}

func (n *node) recover() manager.RecoverResult {
	n.t.Helper()
	result := must(n.Recover(ctx(n.t), manager.RecoverRequest{})).get(n.t)
	if len(result.Failed)+len(result.Releasing) > 0 {
		n.t.Fatalf("recovery left %+v", result)
	}
	return result
}

// plugin returns a plugin with no manager, and no memory of earlier ones.
func (n *node) plugin() *cinder.Plugin { return n.pluginWith(n.config()) }

func (n *node) pluginWith(config cinder.Config) *cinder.Plugin {
	n.t.Helper()
	p := cinder.New(config)
	check(n.t, p.Init(volume.Host{Node: n.Name, Dir: n.setup.Root, Log: slog.New(slog.DiscardHandler), Secrets: n.secrets, Observe: func(volume.Event) {}}))
	n.t.Cleanup(func() { _ = p.Close() })
	return p
}

func newTags(name string) volume.Tags {
	return volume.Tags{Token: uuid.NewString(), Name: name, Origin: "test"}
}

// existing describes a volume to a plugin, as a manager would.
func existing(id string) volume.Volume {
	return volume.Volume{ID: uuid.NewString(), Name: "data", Handle: id, Spec: volume.Spec{Access: volume.SingleNodeWriter}}
}

// writeSynced writes random text to a file, or to the start of a device.
func writeSynced(t *testing.T, path string) string {
	t.Helper()
	text := rand.Text()
	file := must(os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)).get(t)
	defer file.Close()
	must(file.WriteString(text)).get(t)
	check(t, file.Sync())
	return text
}

func wantText(t *testing.T, path, want string) {
	t.Helper()
	file := must(os.Open(path)).get(t)
	defer file.Close()
	got := make([]byte, len(want))
	if must(file.Read(got)).get(t); string(got) != want {
		t.Fatalf("%s holds %q, want %q", path, got, want)
	}
}

// wantUnwritable checks that the kernel refuses to write to a device.
func wantUnwritable(t *testing.T, path string) {
	t.Helper()
	if file, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		defer file.Close()
		if _, err := file.Write(make([]byte, 4096)); err == nil {
			t.Fatalf("%s can be written to", path)
		}
	}
}
