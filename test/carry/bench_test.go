package carry

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/metrics"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/util/sparse"
)

func median(times []time.Duration) float64 {
	slices.Sort(times)
	return float64(times[len(times)/2])
}

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

// peakHeap returns the most memory that the Go runtime holds for objects while work runs.
func peakHeap(work func()) (peak uint64) {
	runtime.GC()
	done := make(chan struct{})
	go func() { defer close(done); work() }()
	for sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}; ; {
		metrics.Read(sample)
		peak = max(peak, sample[0].Value.Uint64())
		select {
		case <-done:
			return peak
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// BenchmarkCarry sets export and move against cp, a sync and one read back from the disk.
func BenchmarkCarry(b *testing.B) {
	for _, gib := range []int64{10, 100} {
		b.Run(fmt.Sprint(gib, "GiB"), func(b *testing.B) {
			n, _ := newNode(b)
			check(b, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: gib << 30})))
			bulk, err := os.Create(n.Mount("db", "w") + "/bulk")
			check(b, err)
			check(b, errors.Join(failure(io.CopyN(bulk, rand.NewChaCha8([32]byte{}), 256<<20)), bulk.Close()))
			n.Unmount("db", "w")
			var plain, exports, moves []time.Duration
			var heap uint64
			for i := 0; b.Loop(); i++ {
				target := filepath.Join(n.Dir, "copy")
				plain = append(plain, timed(func() {
					check(b, exec.Command("cp", "--sparse=always", "--reflink=never", n.Show("db").Handle, target).Run())
					file, err := os.Open(target)
					check(b, err)
					check(b, errors.Join(file.Sync(), unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED)))
					for _, err := range sparse.ReadFile(file) {
						check(b, err)
					}
					check(b, file.Close())
				}))
				var file *os.File
				heap = max(heap, peakHeap(func() {
					exports = append(exports, timed(func() { file = export(b, n, manager.ExportRequest{Volume: "db"}) }))
					moves = append(moves, timed(func() {
						check(b, failure(n.Move(n.Ctx, manager.MoveRequest{Volume: "db", Plugin: []string{"other", "loop"}[i%2]})))
					}))
				}))
				check(b, errors.Join(os.Remove(target), os.Remove(file.Name()), file.Close()))
			}
			b.ReportMetric(median(plain)/1e6, "cp-ms")
			b.ReportMetric(median(exports)/median(plain), "export/cp")
			b.ReportMetric(median(moves)/median(plain), "move/cp")
			b.ReportMetric(float64(heap)/(1<<20), "heap-MiB")
		})
	}
}

// BenchmarkFrozenTogether measures from the first freeze to the last thaw, on xfs with reflinks.
func BenchmarkFrozenTogether(b *testing.B) {
	var mu sync.Mutex
	var first, last time.Time
	n := loopnode.New(b, func(n *loopnode.Node) {
		dir, image := filepath.Join(n.Dir, "xfs"), filepath.Join(n.Dir, "xfs.img")
		check(b, exec.Command("sh", "-ec", `mkdir "$0"; truncate -s 1G "$1"; mkfs.xfs -q -m reflink=1 "$1"; mount -o loop "$1" "$0"`, dir, image).Run())
		n.NewPlugin = func() volume.Plugin { return loop.New(loop.Config{Dir: dir, Overcommit: true}) }
		n.Config.Observe = func(event volume.Event) {
			mu.Lock()
			defer mu.Unlock()
			if event.Kind == volume.EventPlugin && event.Name == "Freeze" && first.IsZero() {
				first = time.Now()
			} else if event.Kind == volume.EventPlugin && event.Name == "Thaw" {
				last = time.Now()
			}
		}
	})
	var names, paths []string
	for i := range 8 {
		names = append(names, n.Create(fmt.Sprint("v", i)).Name)
		paths = append(paths, n.Mount(names[i], "w"))
	}
	frozen := map[int][]time.Duration{}
	for b.Loop() {
		for _, count := range []int{1, 8} {
			for _, path := range paths[:count] {
				loopnode.Write(b, path, time.Now().String())
			}
			first = time.Time{}
			result, err := n.CreateSnapshots(n.Ctx, manager.CreateSnapshotsRequest{Volumes: names[:count], Name: "s"})
			check(b, err)
			frozen[count] = append(frozen[count], last.Sub(first))
			for _, s := range result.Snapshots {
				check(b, failure(n.DeleteSnapshot(n.Ctx, manager.DeleteSnapshotRequest{Name: s.Name})))
			}
		}
	}
	b.ReportMetric(median(frozen[1])/1e6, "one-ms")
	b.ReportMetric(median(frozen[8])/median(frozen[1]), "eight/one")
}
