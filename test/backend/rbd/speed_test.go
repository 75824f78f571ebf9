//go:build backends && ceph

package rbd_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// inTurn runs the contenders one after another in each round, so that all meet
// the same load, and returns the median of each one's figures.
func inTurn(b *testing.B, rounds int, contenders ...func() float64) []float64 {
	figures := make([][]float64, len(contenders))
	for b.Loop() {
		for range rounds {
			for i, contender := range contenders {
				figures[i] = append(figures[i], contender())
			}
		}
	}
	b.ReportMetric(0, "ns/op") // a round's total means nothing
	medians := make([]float64, len(contenders))
	for i := range figures {
		slices.Sort(figures[i])
		medians[i] = figures[i][len(figures[i])/2]
	}
	return medians
}

// BenchmarkMount times "berth mount" of a formatted volume that has no device,
// beside the first release: alone, and through an agent.
func BenchmarkMount(b *testing.B) {
	programs := []string{testenv.Binary(b), testenv.BuildFirstRelease(b, "cmd/berth")}
	for _, door := range []string{"command", "agent"} {
		b.Run(door, func(b *testing.B) {
			c := sharedCluster(b)
			var contenders []func() float64
			for _, program := range programs {
				n := c.commandLine(program)
				if door == "agent" {
					n.StartAgent()
				}
				mount := func() float64 {
					defer n.Run("unmount", "--workload", "w")
					began := time.Now()
					n.Run("mount", "db", "--workload", "w")
					return time.Since(began).Seconds() * 1000
				}
				n.Run("create", "db", "--plugin", "ceph", "--size", "256Mi")
				defer n.Run("delete", "db")
				mount() // formats
				contenders = append(contenders, mount)
			}
			ms := inTurn(b, 11, contenders...)
			b.ReportMetric(ms[0], "berth-ms")
			b.ReportMetric(ms[1], "first-release-ms")
			b.ReportMetric(ms[1]/ms[0], "x-first-release")
		})
	}
}

// BenchmarkRandomIO has fio read and write 4 KiB blocks at depth 32: through the
// FUSE mapper's device, through the first release's, and with its own librbd
// engine. Each has an image of its own that is fully written, and no cache.
func BenchmarkRandomIO(b *testing.B) {
	testenv.RequireTools(b, "fio")
	c := sharedCluster(b)
	const size = 128 * mib
	var targets [][]string
	for _, program := range []string{testenv.Binary(b), testenv.BuildFirstRelease(b, "cmd/berth")} {
		n := c.commandLine(program)
		n.Run("create", "db", "--plugin", "ceph", "--size", fmt.Sprint(size), "--block")
		defer n.Run("delete", "db")
		targets = append(targets, []string{"--ioengine=libaio", "--filename=" + n.Run("mount", "db", "--workload", "w")})
		defer n.Run("unmount", "--workload", "w")
	}
	n := c.node("fio")
	v := n.provision(volume.ProvisionRequest{Size: size})
	defer func() { must(b, n.delete(v)) }()
	targets = append(targets, []string{"--ioengine=rbd", "--clientname=user", "--pool=rbd", "--rbdname=" + imageName(v)})
	for _, target := range targets {
		c.fio(target, "--rw=write", "--bs=4M")
	}

	for _, pattern := range []string{"randread", "randwrite"} {
		b.Run(pattern, func(b *testing.B) {
			var contenders []func() float64
			for _, target := range targets {
				contenders = append(contenders, func() float64 {
					return c.fio(target, "--rw="+pattern, "--bs=4k", "--iodepth=32", "--time_based", "--runtime=1s")
				})
			}
			iops := inTurn(b, 5, contenders...)
			b.ReportMetric(iops[0], "berth-IOPS")
			b.ReportMetric(iops[2], "librbd-IOPS")
			b.ReportMetric(iops[0]/iops[2], "x-librbd")
			b.ReportMetric(iops[1]/iops[2], "first-release-x-librbd")
		})
	}
}

// fio runs one job on the target, and returns its requests per second.
func (c *cluster) fio(target []string, job ...string) float64 {
	c.t.Helper()
	output := filepath.Join(c.t.TempDir(), "result.json")
	cmd := exec.Command("fio", slices.Concat([]string{"--output-format=json", "--output=" + output, "--name=job", "--direct=1"}, target, job)...)
	// With librbd's cache, a write would count before Ceph has it.
	cmd.Env = append(os.Environ(), "CEPH_CONF="+c.Conf(), "CEPH_ARGS=--rbd-cache=false")
	if printed, err := cmd.CombinedOutput(); err != nil {
		c.t.Fatalf("%v: %v: %s", cmd, err, printed)
	}
	text, err := os.ReadFile(output)
	must(c.t, err)
	var result struct {
		Jobs [1]struct{ Read, Write struct{ IOPS float64 } }
	}
	must(c.t, json.Unmarshal(text, &result))
	iops := result.Jobs[0].Read.IOPS + result.Jobs[0].Write.IOPS
	if iops == 0 {
		c.t.Fatalf("%v did nothing: %s", cmd, text)
	}
	return iops
}
