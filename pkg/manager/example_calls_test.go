package manager_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/managertest"
	"github.com/berth-volumes/berth/pkg/volume"
)

// example stands in for the test that a node of package managertest belongs to.
type example struct {
	testing.TB
	cleanups []func()
}

func (*example) Helper()                           {}
func (*example) Failed() bool                      { return false }
func (*example) Errorf(format string, args ...any) { log.Panicf(format, args...) }
func (*example) Fatalf(format string, args ...any) { log.Panicf(format, args...) }
func (e *example) Cleanup(cleanup func())          { e.cleanups = append(e.cleanups, cleanup) }

// exampleNode returns a node that needs no root, and has the volume "db".
func exampleNode() (_ *managertest.Node, remove func()) {
	e := new(example)
	node := managertest.NewFake(e)
	must(node.Manager().Provision(context.Background(), manager.ProvisionRequest{Name: "db", Size: 1 << 30}))
	return node, func() {
		for _, cleanup := range slices.Backward(e.cleanups) {
			cleanup()
		}
	}
}

func must[T any](result T, err error) T {
	if err != nil {
		log.Panic(err)
	}
	return result
}

func ExampleManager_Provision() {
	node, remove := exampleNode()
	defer remove()
	m, ctx := node.Manager(), context.Background()

	request := manager.ProvisionRequest{Name: "cache", Size: 64 << 20}
	fmt.Println(must(m.Provision(ctx, request)).State)
	fmt.Println("a repeat finds it:", must(m.Provision(ctx, request)).Existed)
	// Output:
	// created
	// a repeat finds it: true
}

func ExampleManager_Import() {
	node, remove := exampleNode()
	defer remove()
	m, ctx := node.Manager(), context.Background()
	must(m.Forget(ctx, manager.ForgetRequest{Volume: "db"}))

	for _, found := range must(m.Discover(ctx, manager.DiscoverRequest{})).Volumes {
		v := must(m.Import(ctx, manager.ImportRequest{Name: found.Name, Plugin: found.Plugin, Handle: found.Handle}))
		fmt.Println(v.Name, v.Size)
	}
	// Output: db 1073741824
}

func ExampleManager_SetUp() {
	node, remove := exampleNode()
	defer remove()
	m, ctx := node.Manager(), context.Background()

	mount := must(m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web-1"}))
	fmt.Println(must(filepath.Rel(m.Root(), mount.Path)))
	// Output: workloads/web-1/volumes/loop/db
}

func ExampleManager_TearDown() {
	node, remove := exampleNode()
	defer remove()
	m, ctx := node.Manager(), context.Background()
	must(m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web-1"}))

	for range 2 { // a repeat is no error
		fmt.Println("released:", must(m.TearDown(ctx, manager.TearDownRequest{Workload: "web-1"})).Released)
	}
	// Output:
	// released: 1
	// released: 0
}

func ExampleManager_Sync() {
	node, remove := exampleNode()
	defer remove()
	m, ctx := node.Manager(), context.Background()

	claims := []manager.SetUpRequest{
		{Volume: "db"},
		{Name: "work", Scratch: &manager.ProvisionRequest{Size: 64 << 20}},
	}
	for _, wanted := range [][]manager.SetUpRequest{claims, claims, nil} {
		result := must(m.Sync(ctx, manager.SyncRequest{Workload: "web-1", Claims: wanted}))
		fmt.Println("made", result.Made, "released", result.Released, "volumes", len(must(m.List(ctx, manager.ListRequest{})).Volumes))
	}
	// Output:
	// made 2 released 0 volumes 2
	// made 0 released 0 volumes 2
	// made 0 released 2 volumes 1
}

func ExampleManager_Watch() {
	node, remove := exampleNode()
	defer remove()
	m, ctx := node.Manager(), context.Background()

	for change, err := range m.Watch(ctx, manager.WatchRequest{Volume: "db"}) {
		if err != nil {
			log.Panic(err)
		}
		if change.Volume.State == manager.StateInUse {
			fmt.Println("in use by", change.Volume.Claims[0].Workload)
			break
		}
		must(m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web-1"}))
	}
	// Output: in use by web-1
}

func ExampleManager_Recover() {
	node, remove := exampleNode()
	defer remove()
	ctx := context.Background()
	must(node.Manager().SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web-1"}))
	node.Reboot()

	m := node.Manager()
	fmt.Println(must(m.Get(ctx, manager.GetRequest{Volume: "db"})).State)
	fmt.Println("failed:", len(must(m.Recover(ctx, manager.RecoverRequest{})).Failed))
	fmt.Println(must(m.Get(ctx, manager.GetRequest{Volume: "db"})).State)
	// Output:
	// pending
	// failed: 0
	// in-use
}

func ExampleManager_Get() {
	node, remove := exampleNode()
	defer remove()
	m, ctx := node.Manager(), context.Background()
	must(m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web-1"}))

	v := must(m.Get(ctx, manager.GetRequest{Volume: "db", Stats: true}))
	fmt.Println(v.State, v.FS, v.Stats.Health)
	// Output: in-use ext4 healthy
}

func ExampleManager_List() {
	node, remove := exampleNode()
	defer remove()
	m, ctx := node.Manager(), context.Background()
	labels := map[string]string{"team": "web"}
	must(m.Provision(ctx, manager.ProvisionRequest{Name: "cache", Size: 64 << 20, Options: manager.Options{Labels: labels}}))

	for _, v := range must(m.List(ctx, manager.ListRequest{Labels: labels})).Volumes {
		fmt.Println(v.Name)
	}
	// Output: cache
}

func ExampleManager_Expand() {
	node, remove := exampleNode()
	defer remove()

	v := must(node.Manager().Expand(context.Background(), manager.ExpandRequest{Volume: "db", Size: 2 << 30}))
	fmt.Println(v.Size>>30, "GiB")
	// Output: 2 GiB
}

func ExampleManager_CreateSnapshot() {
	node, remove := exampleNode()
	defer remove()
	m, ctx := node.Manager(), context.Background()
	live := must(m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web-1"}))
	must(0, os.WriteFile(live.Path+"/day", []byte("Monday"), 0o644))

	must(m.CreateSnapshot(ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "nightly"}))
	must(0, os.WriteFile(live.Path+"/day", []byte("Tuesday"), 0o644))
	then := must(m.SetUp(ctx, manager.SetUpRequest{Workload: "backup", Name: "db", Scratch: &manager.ProvisionRequest{FromSnapshot: "nightly"}}))
	fmt.Printf("%s\n", must(os.ReadFile(then.Path+"/day")))
	// Output: Monday
}

func ExampleManager_Delete() {
	node, remove := exampleNode()
	defer remove()
	m, ctx := node.Manager(), context.Background()
	must(m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web-1"}))

	_, err := m.Delete(ctx, manager.DeleteRequest{Volume: "db"})
	fmt.Println("in use:", errors.Is(err, volume.ErrInUse))
	must(m.Drain(ctx, manager.DrainRequest{}))
	fmt.Println("deleted:", must(m.Delete(ctx, manager.DeleteRequest{Volume: "db"})).Existed)
	// Output:
	// in use: true
	// deleted: true
}
