package managertest

import (
	"context"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
)

// patience bounds a call that should take an instant, on a machine that may be very busy.
const patience = 2 * time.Minute

// IgnoreLeaks turns off the check at the test's end, for a test that damages the node.
func (n *Node) IgnoreLeaks() { n.ignoreLeaks = true }

// CheckLeaks lifts all faults, restarts the manager, releases every claim and recovers.
// It fails the test if that leaves a mount, a device, a scratch volume, unfinished
// work, a stray file at a mount point, or a backend volume that has no record and was
// not forgotten. A claim on record is no leak, but a process that still uses it is.
func (n *Node) CheckLeaks() {
	n.t.Helper()
	n.faults.lift(nil)
	n.Restart()
	n.noteTargets()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	leak := func(format string, args ...any) { n.t.Helper(); n.t.Errorf("managertest: leak: "+format, args...) }

	// A process that has just been ended may take a moment to let go.
	brief, stop := context.WithTimeout(ctx, 5*time.Second)
	defer stop()
	if _, err := n.manager.Drain(brief, manager.DrainRequest{Wait: true}); err != nil {
		if _, err = n.manager.Drain(ctx, manager.DrainRequest{}); err != nil {
			leak("%v", err)
		}
	}
	recovered, err := n.manager.Recover(ctx, manager.RecoverRequest{})
	n.must(err)
	for _, problem := range append(recovered.Failed, recovered.Releasing...) {
		leak("volume %s: %s", problem.Name, problem.Error)
	}
	for _, path := range recovered.Leftovers {
		leak("no claim has %s, which is not empty", path)
	}
	listed, err := n.manager.List(ctx, manager.ListRequest{})
	n.must(err)
	for _, v := range listed.Volumes {
		if v.Scratch || v.Inline {
			leak("the temporary volume %s is still there", v.Name)
		}
	}
	found, err := n.manager.Discover(ctx, manager.DiscoverRequest{})
	n.must(err)
	for _, v := range found.Volumes {
		if _, meant := n.forgotten.Load(v.Name); !meant && mountpoint.Within(v.Handle, n.dir) {
			leak("the backend volume %s (%s) has no record", v.Handle, v.Name)
		}
	}
	held, err := n.machine.held(n.targets)
	if n.must(err); len(held) > 0 {
		leak("the node still has %v", held)
	}
}

// awaitRelease returns what the node still holds once the kernel has had time to let go.
func (n *Node) awaitRelease() []string {
	n.t.Helper()
	for deadline := time.Now().Add(patience / 4); ; time.Sleep(5 * time.Millisecond) {
		held, err := n.machine.held(n.targets)
		if n.must(err); len(held) == 0 || time.Now().After(deadline) {
			return held
		}
	}
}
