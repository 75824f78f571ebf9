package manager

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

// tester is what the helpers need of a *testing.T or a *rapid.T.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// node is one machine in a world, with a manager that can be killed and rebooted.
type node struct {
	*Manager
	t       tester
	w       *world
	config  Config
	plugin  *fake
	shared  *memoryCluster
	boots   int
	offline atomic.Bool
	// flaky, if set, says whether a request to the cluster fails.
	flaky func() bool
	// fuse counts events down, and the manager is killed when it reaches zero.
	fuse    atomic.Int64
	commits atomic.Int64
	// afterCommit, if set, runs in the call that has made the commit.
	afterCommit atomic.Pointer[func(checkpoint string)]
}

func startNode(t *testing.T, w *world, name string, shared *memoryCluster) *node {
	t.Helper()
	n := &node{t: t, w: w, shared: shared, config: Config{Root: t.TempDir(), Node: name}}
	n.open()
	t.Cleanup(func() { _ = n.Close() })
	return n
}

func (n *node) open() {
	n.t.Helper()
	plugin := &fake{w: n.w}
	if n.plugin != nil {
		plugin.info = n.plugin.info
	}
	var self atomic.Pointer[Manager]
	var killed atomic.Bool
	n.plugin, n.config.Plugins, n.config.BootID = plugin, []volume.Plugin{plugin}, fmt.Sprint("boot-", n.boots)
	n.config.Layers = []volume.Layer{fakeLayer{plugin}}
	n.config.Observe = func(event volume.Event) {
		if event.Kind == volume.EventCheckpoint && event.Done {
			n.commits.Add(1)
			if after := n.afterCommit.Load(); after != nil {
				(*after)(event.Name)
			}
		}
		// A killed process neither calls its backend nor writes again.
		if m := self.Load(); m != nil && n.fuse.Add(-1) == 0 {
			killed.Store(true)
			n.w.mu.Lock()
			plugin.dead = true
			n.w.mu.Unlock()
			_ = m.store.File.Close()
		}
	}
	if n.shared != nil {
		n.config.Cluster = link{n.shared, func() error {
			if killed.Load() || n.offline.Load() || n.flaky != nil && n.flaky() {
				return errInjected
			}
			return nil
		}}
	}
	n.fuse.Store(-1)
	var err error
	if n.Manager, err = Open(context.Background(), n.config); err != nil {
		n.t.Fatalf("open: %v", err)
	}
	self.Store(n.Manager)
}

func (n *node) restart() {
	_ = n.Close()
	n.open()
}

func (n *node) reboot() {
	_ = n.Close()
	n.w.reboot(n.config.Node)
	n.boots++
	n.open()
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("%v", err)
	}
}

func (n *node) create(name string) {
	n.t.Helper()
	_, err := n.Provision(context.Background(), ProvisionRequest{Name: name, Size: 1 << 20, Options: n.w.options()})
	n.must(err)
}

func (n *node) tryMount(name, workload string) error {
	_, err := n.SetUp(context.Background(), SetUpRequest{Volume: name, Workload: workload})
	return err
}

func (n *node) mount(name, workload string) {
	n.t.Helper()
	n.must(n.tryMount(name, workload))
}

func (n *node) unmount(name, workload string) ReleaseResult {
	n.t.Helper()
	result, err := n.TearDown(context.Background(), TearDownRequest{Volume: name, Workload: workload})
	n.must(err)
	return result
}

func (n *node) show(name string) Volume {
	n.t.Helper()
	v, err := n.Get(context.Background(), GetRequest{Volume: name})
	n.must(err)
	return v
}

func (n *node) recoverAll() RecoverResult {
	n.t.Helper()
	result, err := n.Recover(context.Background(), RecoverRequest{})
	n.must(err)
	return result
}

func (n *node) wantState(name string, want State) {
	n.t.Helper()
	if v := n.show(name); v.State != want {
		n.t.Fatalf("%s is %s (%s), want %s", name, v.State, v.LastError, want)
	}
}

// run starts the background work, until the test ends.
func (n *node) run(t *testing.T) {
	ctx, cancel := context.WithCancel(context.Background())
	m, done := n.Manager, make(chan error)
	go func() { done <- m.Run(ctx) }()
	t.Cleanup(func() {
		cancel()
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
}

func wantClass(t *testing.T, err, class error) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("got %v, want an error of class %q", err, class)
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("timed out waiting until " + what)
		}
	}
}
