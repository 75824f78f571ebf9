package integration

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// cost counts work, which unlike time does not depend on the machine's load.
type cost struct{ bytesRead, reads, allocations int64 }

func spent(t *testing.T) (c cost) {
	t.Helper()
	text, err := os.ReadFile("/proc/self/io")
	check(t, err)
	var written int64
	check(t, failure(fmt.Sscanf(string(text), "rchar: %d\nwchar: %d\nsyscr: %d", &c.bytesRead, &written, &c.reads)))
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	c.allocations = int64(memory.Mallocs)
	return c
}

// leastCost leaves out retries and the runtime's own work, by taking the best of several runs.
func leastCost(t *testing.T, work func()) cost {
	least := cost{math.MaxInt64, math.MaxInt64, math.MaxInt64}
	for range 10 {
		before := spent(t)
		work()
		after := spent(t)
		least = cost{
			min(least.bytesRead, after.bytesRead-before.bytesRead),
			min(least.reads, after.reads-before.reads),
			min(least.allocations, after.allocations-before.allocations),
		}
	}
	return least
}

func TestPromise10CostDoesNotGrowWithTheNode(t *testing.T) {
	const mounts, volumes = 1000, 100
	n := loopnode.New(t)
	n.Seed("cold")
	n.Seed("warm")
	n.Mount("warm", "resident")
	cycles := map[string]func(){
		"cold":        func() { n.Mount("cold", "w"); n.Unmount("cold", "w") },
		"warm":        func() { n.Mount("warm", "w"); n.Unmount("warm", "w") },
		"by workload": func() { n.Mount("warm", "w"); n.Unmount("", "w") },
		"own target": func() {
			n.Claim(manager.SetUpRequest{Volume: "warm", Workload: "w", Target: n.Dir + "/target"})
			n.Unmount("warm", "w")
		},
		"after a restart": func() { n.Start(); n.Mount("warm", "w"); n.Unmount("warm", "w") },
	}
	small := map[string]cost{}
	for name, cycle := range cycles {
		small[name] = leastCost(t, cycle)
	}

	crowd := mkdir(t, n.Dir, "crowd")
	check(t, unix.Mount("tmpfs", crowd, "tmpfs", 0, ""))
	defer func() { check(t, unix.Unmount(crowd, unix.MNT_DETACH)) }()
	for i := range mounts {
		dir := mkdir(t, crowd, fmt.Sprint(i))
		check(t, unix.Mount(dir, dir, "", unix.MS_BIND, ""))
	}
	for i := range volumes {
		name := fmt.Sprint("v", i)
		n.CreateAs(name, volume.Spec{Block: true})
		if i%4 == 0 {
			n.Mount(name, name)
		}
	}

	for name, cycle := range cycles {
		// Each margin is less than one pass over the mounts, the devices or the records takes.
		was, is := small[name], leastCost(t, cycle)
		if is.bytesRead > was.bytesRead+10*mounts || is.reads > was.reads+volumes/5 || is.allocations > was.allocations+4*volumes {
			t.Errorf("%s: the cost grew from %+v to %+v", name, was, is)
		}
		t.Logf("%s: from %+v to %+v", name, was, is)
	}
}

func TestAClaimOnAMountedVolumeCostsOneCommit(t *testing.T) {
	var events recorder
	n := loopnode.New(t, events.attach)
	n.Create("db")
	n.Mount("db", "resident")
	events.take()
	n.Mount("db", "w")
	want(t, "commits to make a claim", len(finished(events.take(), volume.EventCheckpoint)), 1)
	n.Unmount("db", "w")
	want(t, "commits to release it", len(finished(events.take(), volume.EventCheckpoint)), 1)
}
