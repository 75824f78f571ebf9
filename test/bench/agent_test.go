package bench

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// BenchmarkAgent measures an idle agent that has recovered 1,000 claims on 100 volumes.
func BenchmarkAgent(b *testing.B) {
	const idle = 10 * time.Second
	host := berthcmd.New(b, "")
	n := loopnode.New(b, func(n *loopnode.Node) { n.Config = manager.Config{Root: host.Root} })
	for v := range 100 {
		n.Create(fmt.Sprint("v", v))
		for w := range 10 {
			n.Mount(fmt.Sprint("v", v), fmt.Sprint("w", w))
		}
	}
	n.Stop()
	agent := host.StartAgent()
	// proc returns one number of the agent's, from a line of a file in /proc.
	proc := func(file, prefix string, field int) (value float64) {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", agent.PID(), file))
		loopnode.Check(b, err)
		_, rest, _ := strings.Cut(string(text), prefix)
		_, err = fmt.Sscan(strings.Fields(rest)[field], &value)
		loopnode.Check(b, err)
		return value
	}
	ticks := func() float64 { return proc("stat", ") ", 11) + proc("stat", ") ", 12) }
	before := ticks()
	for b.Loop() {
		time.Sleep(idle)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric((ticks()-before)/b.Elapsed().Seconds(), "idle-cpu-%") // a tick is 1% of a second
	b.ReportMetric(proc("status", "VmHWM:", 0)/1024, "peak-rss-MiB")
	agent.Stop()
	host.Run("drain")
}
