package bench

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// fio runs one job on a file, and returns its writes per second.
func fio(b *testing.B, file string, args ...string) float64 {
	out, err := exec.Command("fio", append([]string{"--name=job", "--output-format=json", "--filename=" + file}, args...)...).Output()
	loopnode.Check(b, err)
	var report struct {
		Jobs [1]struct{ Write struct{ IOPS float64 } }
	}
	loopnode.Check(b, json.Unmarshal(out, &report))
	return report.Jobs[0].Write.IOPS
}

// mountedVolume returns a node, and the path of its volume "db".
func mountedVolume(b *testing.B) (*loopnode.Node, string) {
	testenv.RequireTools(b, "fio")
	n := loopnode.New(b)
	_, err := n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: 1 << 30})
	loopnode.Check(b, err)
	return n, n.Mount("db", "w")
}

// BenchmarkLoopCache sets what the host caches of an image against what the volume
// caches of a file, which is written and then read from the disk.
func BenchmarkLoopCache(b *testing.B) {
	n, path := mountedVolume(b)
	file := filepath.Join(path, "file")
	for b.Loop() {
		fio(b, file, "--rw=write", "--bs=1m", "--size=128m", "--end_fsync=1")
		fio(b, file, "--rw=read", "--bs=1m", "--invalidate=1", "--fadvise_hint=0")
	}
	inVolume := float64(testenv.Cached(b, file))
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(inVolume/(1<<20), "volume-MiB")
	b.ReportMetric(float64(testenv.Cached(b, n.Show("db").Handle))/inVolume, "host/volume")
}

// BenchmarkLoopSync sets 4 KiB writes, each with an fdatasync, in a volume against the
// same in a file beside its image. They overwrite a file, as a database does, or append.
func BenchmarkLoopSync(b *testing.B) {
	for _, mode := range []string{"overwrite", "append"} {
		b.Run(mode, func(b *testing.B) {
			n, path := mountedVolume(b)
			files := []string{filepath.Join(path, "file"), filepath.Join(n.Dir, "file")}
			rates := make([][]float64, len(files))
			args := []string{"--bs=4k", "--size=16m", "--fdatasync=1", "--number_ios=1000"}
			if mode == "append" {
				args = append(args, "--rw=write", "--create_on_open=1")
			} else {
				args = append(args, "--rw=randwrite", "--overwrite=1")
			}
			for b.Loop() {
				for i, file := range files {
					if rates[i] = append(rates[i], fio(b, file, args...)); mode == "append" {
						loopnode.Check(b, os.Remove(file))
					}
				}
			}
			median := func(rates []float64) float64 { return slices.Sorted(slices.Values(rates))[len(rates)/2] }
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(median(rates[0]), "volume-iops")
			b.ReportMetric(median(rates[0])/median(rates[1]), "volume/host")
		})
	}
}
