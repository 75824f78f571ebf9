package bench

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/managertest"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

func syncOf(b *testing.B, n *loopnode.Node, request manager.SyncRequest) func() {
	return func() {
		_, err := n.Sync(b.Context(), request)
		loopnode.Check(b, err)
	}
}

// processorTime returns the microseconds for which this process has run, on all cores.
func processorTime(b *testing.B) float64 {
	var usage unix.Rusage
	loopnode.Check(b, unix.Getrusage(unix.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1000
}

// BenchmarkSyncUnchanged repeats a Sync of 1,000 claims, in turn with and without the
// plugin's calls that verify the mounts.
func BenchmarkSyncUnchanged(b *testing.B) {
	const claims = 1_000
	for _, volumes := range []int{10, 100, 1_000} {
		b.Run(fmt.Sprint("volumes=", volumes), func(b *testing.B) {
			n, request := loopnode.New(b), manager.SyncRequest{Labels: map[string]string{"agent": "bench"}}
			for i := range claims {
				if i < volumes {
					n.Create(fmt.Sprint("v", i))
				}
				request.Claims = append(request.Claims, manager.SetUpRequest{Volume: fmt.Sprint("v", i%volumes), Workload: fmt.Sprint("w", i)})
			}
			repeat := syncOf(b, n, request)
			repeat()
			var commits atomic.Int64
			n.Kit.Inject(managertest.Commit, "", func(ctx context.Context, take func(context.Context) error) error {
				commits.Add(1)
				return take(ctx)
			})
			var spent, rounds float64
			ms := inTurn(b, repeat, func() {
				defer n.Kit.Inject("SetUp", "", managertest.Fail(nil))()
				began := processorTime(b)
				repeat()
				spent, rounds = spent+processorTime(b)-began, rounds+1
			})
			if commits.Load() > 0 {
				b.Errorf("a Sync that changed nothing made %d commits", commits.Load())
			}
			b.ReportMetric(ms[0]*1000/claims, "µs/claim")
			b.ReportMetric(ms[1]*1000/claims, "own-µs/claim")
			b.ReportMetric(spent/rounds/claims, "own-cpu-µs/claim")
		})
	}
}

// BenchmarkSyncWorkload sets up and releases a workload with eight warm claims, and one with one.
func BenchmarkSyncWorkload(b *testing.B) {
	for _, volumes := range []int{1, 8} {
		b.Run(fmt.Sprint("volumes=", volumes), func(b *testing.B) {
			n := loopnode.New(b)
			var claims []manager.SetUpRequest
			for i := range 8 {
				name := fmt.Sprint("v", i%volumes)
				n.Create(name)
				n.Mount(name, "resident")
				claims = append(claims, manager.SetUpRequest{Volume: name, Name: fmt.Sprint("c", i)})
			}
			cycle := func(claims []manager.SetUpRequest) func() {
				start, stop := syncOf(b, n, manager.SyncRequest{Workload: "w", Claims: claims}), syncOf(b, n, manager.SyncRequest{Workload: "w"})
				return func() { start(); stop() }
			}
			ms := inTurn(b, cycle(claims[:1]), cycle(claims))
			b.ReportMetric(ms[0], "one-ms")
			b.ReportMetric(ms[1]/ms[0], "x-one-claim")
		})
	}
}

func heapKiB() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / 1024
}

// BenchmarkWatchers compares warm cycles with 100 watchers, of which one has stalled, to
// those on a node with none. A turn is many cycles, so that it includes the watchers' work.
func BenchmarkWatchers(b *testing.B) {
	const watchers, cycles = 100, 100
	var turns []func()
	var n *loopnode.Node
	for range 2 {
		n = nodeWithVolume(b)
		n.Mount("db", "resident")
		cycle := cycleOf(n, "db")
		turns = append(turns, func() {
			for range cycles {
				cycle()
			}
		})
	}
	ctx, cancel := context.WithCancel(b.Context())
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	var seen atomic.Int64
	for i := range watchers {
		group.Go(func() {
			for _, err := range n.Watch(ctx, manager.WatchRequest{}) {
				if seen.Add(1); err != nil {
					b.Error(err)
				} else if i == 0 {
					<-ctx.Done()
				}
			}
		})
	}
	turns[1]()
	before := heapKiB()
	ms := inTurn(b, turns...)
	if seen.Load() <= watchers {
		b.Error("the watchers saw no change")
	}
	b.ReportMetric(ms[1]/ms[0], "x-unwatched")
	b.ReportMetric(heapKiB()-before, "heap-growth-KiB")
}
