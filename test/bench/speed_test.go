package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// inTurn runs the contenders one after another in each round, so that all meet
// the same load, and returns each one's median time in milliseconds.
func inTurn(b *testing.B, contenders ...func()) []float64 {
	times := make([][]time.Duration, len(contenders))
	for b.Loop() {
		for i, contender := range contenders {
			began := time.Now()
			contender()
			times[i] = append(times[i], time.Since(began))
		}
	}
	b.ReportMetric(0, "ns/op") // a round's total means nothing
	medians := make([]float64, len(contenders))
	for i := range times {
		slices.Sort(times[i])
		medians[i] = float64(times[i][len(times[i])/2]) / float64(time.Millisecond)
	}
	return medians
}

func compare(b *testing.B, berth, baseline, syscalls func()) {
	ms := inTurn(b, berth, baseline, syscalls)
	b.ReportMetric(ms[0], "berth-ms")
	b.ReportMetric(ms[1], "baseline-ms")
	b.ReportMetric(ms[2], "syscalls-ms")
	b.ReportMetric(ms[1]/ms[0], "x-baseline")
}

func cycleOf(n *loopnode.Node, name string) func() {
	return func() {
		n.Mount(name, name)
		n.Unmount(name, name)
	}
}

func nodeWithVolume(b *testing.B) *loopnode.Node {
	n := loopnode.New(b)
	_, err := n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: imageSize})
	loopnode.Check(b, err)
	cycleOf(n, "db")()
	return n
}

// crowd adds mounts that have nothing to do with any contender.
func crowd(b *testing.B, count int) {
	dir := testenv.Dir(b)
	loopnode.Check(b, unix.Mount("crowd", dir, "tmpfs", 0, ""))
	for i := range count {
		path := filepath.Join(dir, fmt.Sprint(i))
		loopnode.Check(b, os.Mkdir(path, 0o700))
		loopnode.Check(b, unix.Mount(path, path, "", unix.MS_BIND, ""))
	}
}

// BenchmarkWarm sets up and tears down a claim of a volume that is mounted.
func BenchmarkWarm(b *testing.B) {
	for _, others := range []int{0, 1_000, 10_000} {
		b.Run(fmt.Sprint("mounts=", others), func(b *testing.B) {
			n := nodeWithVolume(b)
			n.Mount("db", "resident")
			rivals := []rival{newInTree(b), &bare{site: newSite(b)}}
			for _, r := range rivals {
				r.connect()
			}
			crowd(b, others)
			compare(b, cycleOf(n, "db"), rivals[0].cycle, rivals[1].cycle)
		})
	}
}

// BenchmarkCold connects, mounts and binds a formatted volume, and goes back.
func BenchmarkCold(b *testing.B) {
	whole := func(r rival) func() {
		return func() {
			r.connect()
			r.cycle()
			r.disconnect()
		}
	}
	compare(b, cycleOf(nodeWithVolume(b), "db"), whole(newInTree(b)), whole(&bare{site: newSite(b)}))
}

// BenchmarkCallers compares 32 callers on as many mounted volumes with one caller.
func BenchmarkCallers(b *testing.B) {
	const callers, cyclesEach = 32, 10
	n := loopnode.New(b)
	var work []func()
	for i := range callers {
		name := fmt.Sprint("v", i)
		n.Create(name)
		n.Mount(name, "resident")
		work = append(work, func() {
			for range cyclesEach {
				cycleOf(n, name)()
			}
		})
	}
	ms := inTurn(b, func() {
		for _, w := range work {
			w()
		}
	}, func() {
		var group sync.WaitGroup
		for _, w := range work {
			group.Go(w)
		}
		group.Wait()
	})
	b.ReportMetric(callers*cyclesEach*1000/ms[0], "one-caller-cycles/s")
	b.ReportMetric(ms[0]/ms[1], "x-one-caller")
}

// BenchmarkClaimsOnRecord compares a volume with 10,000 claims to one with ten.
func BenchmarkClaimsOnRecord(b *testing.B) {
	var cycles []func()
	for _, claims := range []int{10, 10_000} {
		n := nodeWithVolume(b)
		for i := range claims {
			n.Mount("db", fmt.Sprint("w", i))
		}
		cycles = append(cycles, cycleOf(n, "db"))
	}
	ms := inTurn(b, cycles...)
	b.ReportMetric(ms[1], "berth-ms")
	b.ReportMetric(ms[1]/ms[0], "x-ten-claims")
}

// BenchmarkRecover restores one claim of each volume after a reboot.
func BenchmarkRecover(b *testing.B) {
	for _, volumes := range []int{100, 1_000} {
		b.Run(fmt.Sprint("volumes=", volumes), func(b *testing.B) {
			n := loopnode.New(b)
			for i := range volumes {
				n.Create(fmt.Sprint("v", i))
				n.Mount(fmt.Sprint("v", i), "w")
			}
			for b.Loop() {
				b.StopTimer()
				n.PowerOff()
				b.StartTimer()
				n.Start()
				n.Converge()
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/1000/float64(b.N*volumes), "ms/volume")
			_, err := n.Drain(n.Ctx, manager.DrainRequest{})
			loopnode.Check(b, err)
		})
	}
}
