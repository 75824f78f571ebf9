package integration

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// await returns the outcome of a call that runs in the background.
func await(t *testing.T, n *loopnode.Node, done <-chan error) error {
	t.Helper()
	select {
	case err := <-done:
		return err
	case <-n.Ctx.Done():
		t.Fatal("the call did not return")
		return nil
	}
}

// wantWorking takes a new volume through its whole life.
func wantWorking(t *testing.T, n *loopnode.Node) {
	t.Helper()
	n.Seed("healthy")
	wantData(t, n.Mount("healthy", "w"), "healthy")
	n.Volumes()
	n.Unmount("healthy", "w")
	check(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "healthy"})))
}

func TestPromise9AHungBackendBlocksOneVolume(t *testing.T) {
	n, faults := faultyNode(t)
	n.Seed("slow")
	calls, resume := faults.hang(t, "Connect", "slow")
	undos := faults.count("Disconnect", "slow")
	ctx, cancel := context.WithCancel(n.Ctx)
	defer cancel()
	began := time.Now()
	done := make(chan error, 1)
	go func() { done <- failure(n.SetUp(ctx, claim("slow", "w"))) }()
	testenv.Eventually(t, "Connect is called", func() bool { return calls.Load() > 0 })

	wantWorking(t, n)
	step := n.Show("slow").Step
	if step == nil || step.Name != "Connect" || step.Progress.Work != "hanging" || step.Since.Before(began.Add(-time.Second)) {
		t.Fatalf("the step in flight is %+v, want Connect with its start and its progress", step)
	}

	// A cancelled call returns, but the volume stays locked while the plugin runs.
	cancel()
	wantError(t, await(t, n, done), context.Canceled)
	brief, cancel := context.WithTimeout(n.Ctx, 200*time.Millisecond)
	defer cancel()
	wantError(t, failure(n.SetUp(brief, claim("slow", "next"))), context.DeadlineExceeded)
	want(t, "plugin calls", calls.Load()+undos.Load(), 1)

	resume()
	wantData(t, n.Mount("slow", "next"), "slow")
	n.WantState("slow", manager.StateInUse, 1)
}

func TestPromise9AHungVolumeDoesNotHoldUpRecovery(t *testing.T) {
	n, faults := faultyNode(t)
	for _, name := range []string{"a", "b", "c"} {
		n.Seed(name)
		n.Mount(name, "w")
	}
	n.PowerOff()
	n.Start()
	_, resumeA := faults.hang(t, "Connect", "a")
	_, resumeC := faults.hang(t, "Connect", "c")
	done := make(chan error, 1)
	go func() { done <- failure(n.Recover(n.Ctx, manager.RecoverRequest{})) }()
	testenv.Eventually(t, "the healthy volume is restored", func() bool { return n.Show("b").State == manager.StateInUse })
	resumeA()
	resumeC()
	check(t, await(t, n, done))
	n.WantHeld(3, 6)
}

func TestPromise9ADeadMountAffectsOneVolume(t *testing.T) {
	n := loopnode.New(t)
	n.CreateAs("dead", volume.Spec{FS: "xfs"})
	n.Seed("live")
	loopnode.Kill(t, n.Mount("dead", "w"))
	path := n.Mount("live", "w")
	n.Start()
	check(t, failure(n.Recover(n.Ctx, manager.RecoverRequest{})))
	wantData(t, path, "live")
	wantWorking(t, n)
	n.Unmount("", "w")
	n.WantHeld(0, 0)
}

func TestPromise9ADamagedRecordAffectsOneVolume(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("bad")
	n.Seed("good")
	n.Claim(manager.SetUpRequest{Volume: "bad", Workload: "w", Labels: map[string]string{"mark": marker}})
	path := n.Mount("good", "w")
	n.PowerOff()
	flipMarker(t, n)
	n.Start()

	result, err := n.Recover(n.Ctx, manager.RecoverRequest{})
	check(t, err)
	if len(result.Failed) != 1 || result.Failed[0].Name != "bad" {
		t.Fatalf("recovery failed for %+v, want the damaged volume alone", result.Failed)
	}
	wantData(t, path, "good")
	wantWorking(t, n)
	want(t, "state", n.Volumes()[0].State, manager.StateDamaged)
	wantRemedy(t, failure(n.SetUp(n.Ctx, claim("bad", "w"))), volume.ErrNeedsRepair, volume.DoRebuild.Here())
}

func TestTwentyCallsAtOnce(t *testing.T) {
	for _, volumes := range []int{1, 20} {
		t.Run(fmt.Sprint(volumes, " volumes"), func(t *testing.T) {
			n := loopnode.New(t)
			all := func(call func(name, workload string) error) {
				var group errgroup.Group
				for i := range 20 {
					group.Go(func() error { return call(fmt.Sprint("v", i%volumes), fmt.Sprint("w", i)) })
				}
				check(t, group.Wait())
			}
			all(func(name, workload string) error {
				if _, err := n.Provision(n.Ctx, manager.ProvisionRequest{Name: name, Size: size}); err != nil {
					return err
				}
				return failure(n.SetUp(n.Ctx, claim(name, workload)))
			})
			n.WantHeld(volumes, volumes+20)
			all(func(name, workload string) error { return failure(n.TearDown(n.Ctx, release(name, workload))) })
			n.WantHeld(0, 0)
			n.Clear()
		})
	}
}

func TestPromise9ACopyThatWouldFillTheDiskIsNotBegun(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t, func(n *loopnode.Node) {
		check(t, unix.Mount("small", mkdir(t, n.Config.Root), "tmpfs", 0, "size=20m"))
	})
	n.Create("db")
	check(t, os.WriteFile(filepath.Join(n.Mount("db", "w"), "big"), junk(12<<20), 0o600))
	_, err := n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "monday"})
	wantError(t, err, volume.ErrNoSpace, "no space for a copy")
}
