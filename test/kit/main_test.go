// Package kit runs one set of tests on both nodes of package managertest, which holds
// the fake to the real one. They are also the tests of Sync, Watch and scratch volumes
// on real devices.
package kit

import (
	"errors"
	"os"
	"reflect"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/managertest"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) { managertest.Main(m) }

const size = loopnode.Size

var (
	check    = loopnode.Check
	write    = loopnode.Write
	wantData = loopnode.WantData
)

type newNode func(testing.TB, ...func(*manager.Config)) *managertest.Node

func onEach(t *testing.T, test func(*testing.T, newNode)) {
	t.Run("fake", func(t *testing.T) { test(t, managertest.NewFake) })
	t.Run("loop", func(t *testing.T) {
		testenv.RequireRoot(t)
		test(t, managertest.NewNode)
	})
}

// onBoth gives the test a node of each kind, which has the volume "db".
func onBoth(t *testing.T, test func(*testing.T, node)) {
	onEach(t, func(t *testing.T, start newNode) {
		n := node{start(t), t}
		n.create(manager.ProvisionRequest{Name: "db", Size: size})
		test(t, n)
	})
}

type node struct {
	*managertest.Node
	t *testing.T
}

func (n node) create(request manager.ProvisionRequest) {
	n.t.Helper()
	check(n.t, failure(n.Manager().Provision(n.t.Context(), request)))
}

func (n node) trySync(workload string, claims ...manager.SetUpRequest) (manager.SyncResult, error) {
	return n.Manager().Sync(n.t.Context(), manager.SyncRequest{Workload: workload, Claims: claims})
}

// sync returns the claims' paths.
func (n node) sync(workload string, claims ...manager.SetUpRequest) (paths []string) {
	n.t.Helper()
	result, err := n.trySync(workload, claims...)
	check(n.t, err)
	for _, mount := range result.Mounts {
		paths = append(paths, mount.Path)
	}
	return paths
}

func (n node) recoverAll() {
	n.t.Helper()
	result, err := n.Manager().Recover(n.t.Context(), manager.RecoverRequest{})
	check(n.t, err)
	want(n.t, "failures of the recovery", result.Failed, nil)
}

// states returns each volume's state, in the order of their names.
func (n node) states() (states []manager.State) {
	n.t.Helper()
	result, err := n.Manager().List(n.t.Context(), manager.ListRequest{})
	check(n.t, err)
	for _, v := range result.Volumes {
		states = append(states, v.State)
	}
	return states
}

func (n node) wantStates(states ...manager.State) {
	n.t.Helper()
	want(n.t, "the volumes' states", n.states(), states)
}

var (
	db   = manager.SetUpRequest{Volume: "db"}
	work = manager.SetUpRequest{Name: "work", Scratch: &manager.ProvisionRequest{Size: size}}
)

func failure[T any](_ T, err error) error { return err }

func want[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantClass(t *testing.T, err, class error) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("got the error %v, want one of class %q", err, class)
	}
}

func wantFiles(t *testing.T, dir string, names ...string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	check(t, err)
	var got []string
	for _, entry := range entries {
		got = append(got, entry.Name())
	}
	want(t, "the files in "+dir, got, names)
}
