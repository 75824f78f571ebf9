// Package soak repeats set-up and tear-down on real loop devices, and checks
// that the process and the node end with what they began with.
package soak

import (
	"context"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

var cycles = flag.Int("cycles", 10000, "how many times to set up and tear down")

const (
	callers = 8
	// Of every round of cycles, one is on a new volume, which then has one of the
	// operations. One in ten is cold, and the rest are warm.
	round = 125
	// heapSlack is less than 10,000 cycles would leak with one small map entry each.
	heapSlack = 256 << 10
)

var check = loopnode.Check

func TestMain(m *testing.M) { testenv.Main(m) }

func TestPromise5SoakLeaksNothing(t *testing.T) {
	n := loopnode.New(t, func(n *loopnode.Node) {
		n.Ctx, n.Config.Classes = t.Context(), map[string]manager.Class{"other": {Plugin: "loop"}}
		// In memory, the time of a run does not depend on the machine's disk.
		check(t, unix.Mount("tmpfs", n.Dir, "tmpfs", 0, "mode=0755"))
	})
	for i := range callers {
		spec := volume.Spec{}
		if i%4 == 3 {
			spec = volume.Spec{Block: true, Access: volume.SingleNodeWriter}
		}
		n.CreateAs(fmt.Sprint("warm", i), spec)
		n.CreateAs(fmt.Sprint("cold", i), spec)
		n.Mount(fmt.Sprint("warm", i), "resident")
	}
	run := func(from, to int) {
		var group errgroup.Group
		for caller := range callers {
			group.Go(func() (err error) {
				for i := from; i < to && err == nil; i++ {
					err = cycle(n.Ctx, n, caller, i)
				}
				return err
			})
		}
		check(t, group.Wait())
	}
	run(0, round) // makes all that is made once
	// A finalizer would close a leaked file, and so hide it.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	heap := liveHeap()
	// The history keeps one earlier file, from the time that the first is full.
	before := append(holdings(t, n), "path "+filepath.Join(n.Root(), "events.old"))
	began := time.Now()
	total := 0
	for from := round; total < *cycles; from, total = from+round, total+round*callers {
		run(from, from+round)
		wantSame(t, n, before)
		runtime.GC()
	}
	grown := liveHeap() - heap
	t.Logf("%d cycles in %v; the heap grew by %d bytes", total, time.Since(began).Round(time.Millisecond), grown)
	if grown > heapSlack {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	n.Clear()
}

// cycle is one set-up and tear-down, under names that are never used again.
func cycle(ctx context.Context, n *loopnode.Node, caller, i int) error {
	request := manager.SetUpRequest{Volume: fmt.Sprint("warm", caller), Workload: fmt.Sprintf("w%d-%d", caller, i)}
	request.ReadOnly = i%3 == 1
	if i%7 == 0 {
		request.Target = filepath.Join(n.Dir, request.Workload, "data")
	}
	if i%11 == 0 && caller%4 != 3 {
		request.SubPath = "a/b"
	}
	fresh := i%round == 0
	if fresh {
		request.Volume = request.Workload
		if _, err := n.Provision(ctx, manager.ProvisionRequest{Name: request.Volume, Size: loopnode.Size}); err != nil {
			return err
		}
	} else if i%10 == 0 {
		request.Volume = fmt.Sprint("cold", caller)
	}
	bySync := i%4 == 2
	mount, err := setUp(ctx, n, request, bySync)
	if err != nil {
		return err
	}
	var own, parent unix.Stat_t
	if unix.Stat(mount.Path, &own) != nil || unix.Stat(filepath.Dir(mount.Path), &parent) != nil || own.Dev == parent.Dev {
		return fmt.Errorf("nothing is mounted at %s", mount.Path)
	}
	if i%25 == 0 { // a refusal must leak nothing either
		request.ReadOnly = !request.ReadOnly
		if _, err := n.SetUp(ctx, request); err == nil {
			return fmt.Errorf("%s was claimed again with other options", mount.Path)
		}
	}
	result, err := tearDown(ctx, n, request.Workload, bySync)
	if err == nil && result.Released != 1 {
		return fmt.Errorf("releasing %s gave %+v", request.Workload, result)
	}
	if err == nil && fresh {
		err = operate(ctx, n, request.Volume, caller, i/round)
	}
	return err
}

func setUp(ctx context.Context, n *loopnode.Node, request manager.SetUpRequest, bySync bool) (volume.Mount, error) {
	if !bySync {
		return n.SetUp(ctx, request)
	}
	result, err := n.Sync(ctx, manager.SyncRequest{Workload: request.Workload, Claims: []manager.SetUpRequest{request}})
	if err != nil {
		return volume.Mount{}, err
	}
	return result.Mounts[0], nil
}

func tearDown(ctx context.Context, n *loopnode.Node, workload string, bySync bool) (result manager.ReleaseResult, err error) {
	if bySync {
		synced, err := n.Sync(ctx, manager.SyncRequest{Workload: workload})
		if result = synced.ReleaseResult; err != nil || len(result.Releasing) == 0 {
			return result, err
		}
	}
	waited, err := n.TearDown(ctx, manager.TearDownRequest{Workload: workload, Wait: true})
	waited.Released += result.Released
	return waited, err
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // empties the pools
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// holdings lists the goroutines, descriptors, mounts, loop devices and paths that exist now.
func holdings(t *testing.T, n *loopnode.Node) (held []string) {
	for i := range runtime.NumGoroutine() {
		held = append(held, fmt.Sprint("goroutine ", i))
	}
	descriptors, err := os.ReadDir("/proc/self/fd")
	check(t, err)
	// Descriptors are counted for each file, as one that is opened anew may get another number.
	open := map[string]int{}
	for _, fd := range descriptors {
		if target, err := os.Readlink("/proc/self/fd/" + fd.Name()); err == nil {
			open[target]++
			held = append(held, fmt.Sprint("descriptor ", open[target], " of ", target))
		}
	}
	mounts := testenv.Mounts(t, n.Dir)
	for i, path := range mounts {
		held = append(held, fmt.Sprint("mount ", i, " at ", path))
	}
	for _, device := range testenv.Loops(t, n.Dir) {
		held = append(held, "device "+device)
	}
	check(t, filepath.WalkDir(n.Dir, func(path string, entry fs.DirEntry, err error) error {
		held = append(held, "path "+path)
		if err == nil && entry.IsDir() && path != n.Dir && slices.Contains(mounts, path) {
			return fs.SkipDir
		}
		return err
	}))
	return held
}

// wantSame gives goroutines that are ending the time to do so.
func wantSame(t *testing.T, n *loopnode.Node, before []string) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
		leaked := slices.DeleteFunc(holdings(t, n), func(one string) bool { return slices.Contains(before, one) })
		if len(leaked) == 0 {
			return
		}
		if time.Now().After(deadline) {
			var stacks strings.Builder
			check(t, pprof.Lookup("goroutine").WriteTo(&stacks, 1))
			t.Fatalf("%d leaks, such as\n%s\n%s", len(leaked), strings.Join(leaked[:min(len(leaked), 20)], "\n"), &stacks)
		}
	}
}
