package volumetest

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// The workload that keeps the shared volume mounted from one case to the next.
const resident = "resident"

// suite is the state that the cases share. Each case makes what it needs if an
// earlier one has not, so that any of them can run alone.
type suite struct {
	Config
	dir    string
	prefix string // of every name at the backend
	bootID string

	manager *manager.Manager
	plugin  volume.Plugin
	info    volume.Info

	// shared is the volume that holds the sample file, once it has been made.
	shared string
	// disowned is how to own the shared volume again while it is forgotten or
	// imported, so that it can be deleted after a failure.
	disowned *manager.ImportRequest
}

func newSuite(t *testing.T, config Config) *suite {
	t.Helper()
	dir, err := os.MkdirTemp(config.Dir, "volumetest-")
	check(t, "making a scratch directory", err)
	dir, err = filepath.Abs(dir)
	check(t, "finding the scratch directory", err)
	dir, err = filepath.EvalSymlinks(dir)
	check(t, "finding the scratch directory", err)

	s := &suite{Config: config, dir: dir, prefix: "volumetest-" + strings.ToLower(rand.Text()[:10]) + "-"}
	t.Cleanup(func() { s.cleanUp(t) })
	s.restart(t)
	s.Node = s.manager.Node()
	s.info, err = s.plugin.Info(s.ctx(t))
	check(t, "Info", err)
	return s
}

// ctx bounds one call. It is not the test's context, which ends before cleanup.
func (s *suite) ctx(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), s.Timeout)
	t.Cleanup(cancel)
	return ctx
}

func (s *suite) can(ability volume.Capability) bool {
	return slices.Contains(volume.Capabilities(s.plugin, s.info), ability)
}

func (s *suite) offers(mode volume.AccessMode) bool {
	if len(s.info.AccessModes) == 0 {
		return !mode.MultiNode()
	}
	return slices.Contains(s.info.AccessModes, mode)
}

// connects reports whether the plugin makes the device itself, and so answers
// for the kernel's references to it.
func (s *suite) connects() bool {
	_, ok := s.plugin.(volume.Connector)
	return ok
}

// restart replaces the manager and the plugin, as a new process would.
func (s *suite) restart(t *testing.T) {
	t.Helper()
	if old := s.manager; old != nil {
		s.manager = nil
		check(t, "closing the manager", old.Close())
	}
	s.plugin = s.New()
	m, err := manager.Open(s.ctx(t), manager.Config{
		Root: s.root(), Node: s.Node, Plugins: []volume.Plugin{s.plugin}, Secrets: s.Secrets, BootID: s.bootID,
	})
	check(t, "opening the manager", err)
	s.manager = m
}

func (s *suite) root() string { return filepath.Join(s.dir, "root") }

// provision makes a volume, restarts, and checks that a repeat finds the same one.
func (s *suite) provision(t *testing.T, req manager.ProvisionRequest) manager.Volume {
	t.Helper()
	first, err := s.manager.Provision(s.ctx(t), req)
	check(t, "Provision", err)
	s.restart(t)
	again, err := s.manager.Provision(s.ctx(t), req)
	check(t, "repeated Provision", err)
	if first.Handle == "" || again.Handle != first.Handle {
		t.Fatalf("Provision gave the handle %q, and its repeat %q", first.Handle, again.Handle)
	}
	return first
}

// sharedVolume returns the name of the volume that holds the sample file.
func (s *suite) sharedVolume(t *testing.T) string {
	t.Helper()
	if s.shared != "" {
		return s.shared
	}
	name := s.prefix + "data"
	if s.can(volume.CanProvision) {
		s.provision(t, manager.ProvisionRequest{Name: name, Size: s.Size, Options: s.Options})
	} else {
		_, err := s.manager.Import(s.ctx(t), manager.ImportRequest{Name: name, Handle: s.Handle, Options: s.Options, FormatIfBlank: true, NoValidate: true})
		check(t, "Import", err)
	}
	s.shared = name
	writeSample(t, s.setUp(t, name, resident, volume.MountSpec{}), s.prefix)
	return name
}

// mounted returns the resident's path, having checked the sample file there.
func (s *suite) mounted(t *testing.T) string {
	t.Helper()
	path := s.setUp(t, s.sharedVolume(t), resident, volume.MountSpec{})
	wantSample(t, path, s.prefix)
	return path
}

// released returns the shared volume, which this node no longer holds.
func (s *suite) released(t *testing.T) manager.Volume {
	t.Helper()
	s.tearDown(t, s.sharedVolume(t), resident)
	return s.wantState(t, s.shared, manager.StateCreated)
}

// setUp claims a volume and restarts.
func (s *suite) setUp(t *testing.T, name, workload string, spec volume.MountSpec) string {
	t.Helper()
	mount, err := s.manager.SetUp(s.ctx(t), manager.SetUpRequest{Volume: name, Workload: workload, MountSpec: spec})
	check(t, "SetUp", err)
	wantMounts(t, mount.Path, 1)
	s.restart(t)
	return mount.Path
}

// tearDown releases a claim, waits for whatever follows from that, and restarts.
func (s *suite) tearDown(t *testing.T, name, workload string) {
	t.Helper()
	result, err := s.manager.TearDown(s.ctx(t), manager.TearDownRequest{Volume: name, Workload: workload, Wait: true})
	check(t, "TearDown", err)
	if len(result.Releasing) > 0 {
		t.Fatalf("TearDown left the volume releasing: %v", result.Releasing)
	}
	s.restart(t)
}

func (s *suite) destroy(t *testing.T, name string) {
	t.Helper()
	result, err := s.manager.Delete(s.ctx(t), manager.DeleteRequest{Volume: name})
	check(t, "Delete", err)
	if result.Kept {
		t.Logf("the plugin cannot delete: remove %q yourself", result.Handle)
	}
}

func (s *suite) wantState(t *testing.T, name string, state manager.State) manager.Volume {
	t.Helper()
	v, err := s.manager.Get(s.ctx(t), manager.GetRequest{Volume: name})
	check(t, "Get", err)
	if v.State != state {
		t.Fatalf("the volume is %s, want %s (last error: %q)", v.State, state, v.LastError)
	}
	return v
}
