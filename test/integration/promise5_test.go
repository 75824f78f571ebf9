package integration

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// These tests cover errors and timeouts. Package crash covers kill -9.

func TestPromise5AFailedSetUpMayHaveHappened(t *testing.T) {
	for _, method := range []string{"Connect", "Format", "MountDevice", "SetUp"} {
		t.Run(method, func(t *testing.T) {
			n, faults := faultyNode(t)
			n.Create("db")
			faults.loseReply(method, "db")
			wantError(t, failure(n.SetUp(n.Ctx, claim("db", "w"))), errInjected, "db")
			n.WantState("db", manager.StateCreated, 0)
			n.WantHeld(0, 0)
			write(t, n.Mount("db", "w"), "db")
			n.Clear()
		})
	}
}

func TestPromise5AFailedTearDownMayHaveHappened(t *testing.T) {
	for _, method := range []string{"TearDown", "UnmountDevice", "Disconnect"} {
		for _, next := range []string{"recover", "mount again"} {
			t.Run(method+"/"+next, func(t *testing.T) {
				n, faults := faultyNode(t)
				n.Seed("db")
				n.Mount("db", "w")
				happened := faults.loseReply(method, "db")
				_, _ = n.TearDown(n.Ctx, release("db", "w"))
				want(t, "the fault struck", happened(), true)
				n.Start()
				if next == "recover" {
					n.Converge()
					n.WantHeld(0, 0)
				}
				wantData(t, n.Mount("db", "w"), "db")
				n.WantHeld(1, 2)
				n.Clear()
			})
		}
	}
}

func TestPromise5AFailedCallAtTheBackendMayHaveHappened(t *testing.T) {
	for _, c := range []struct {
		method, volume string
		call           func(*loopnode.Node) error
	}{
		{"Provision", "new", func(n *loopnode.Node) error {
			return failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "new", Size: size}))
		}},
		{"CreateSnapshot", "db", func(n *loopnode.Node) error {
			return failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "snap"}))
		}},
		{"Expand", "db", func(n *loopnode.Node) error {
			return failure(n.Expand(n.Ctx, manager.ExpandRequest{Volume: "db", Size: 2 * size}))
		}},
		{"Delete", "db", func(n *loopnode.Node) error {
			return failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"}))
		}},
	} {
		for _, next := range []string{"retry", "give up"} {
			t.Run(c.method+"/"+next, func(t *testing.T) {
				n, faults := faultyNode(t)
				n.Seed("db")
				faults.loseReply(c.method, c.volume)
				if c.method == "Delete" { // or the manager finds out that the volume is gone
					faults.set("Validate", "", refuse)
				}
				wantError(t, c.call(n), errInjected)
				faults.clear()
				n.Start()
				if next == "retry" {
					check(t, c.call(n))
				}
				n.Clear()
			})
		}
	}
}

func TestPromise5ACallThatOutlivesItsCallerIsUndone(t *testing.T) {
	for _, method := range []string{"Connect", "MountDevice", "SetUp"} {
		t.Run(method, func(t *testing.T) {
			n, faults := faultyNode(t)
			n.Seed("db")
			calls, resume := faults.hang(t, method, "db")
			ctx, cancel := context.WithCancel(n.Ctx)
			defer cancel()
			done := make(chan error, 1)
			go func() { done <- failure(n.SetUp(ctx, claim("db", "w"))) }()
			testenv.Eventually(t, method+" is called", func() bool { return calls.Load() > 0 })
			cancel()
			wantError(t, await(t, n, done), context.Canceled)
			resume()
			n.Converge()
			n.WantState("db", manager.StateCreated, 0)
			n.WantHeld(0, 0)
		})
	}
}

func TestPromise5AnImageOnADiskThatIsAwayIsNotTakenForDeleted(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	dir := filepath.Dir(n.Seed("db").Handle)
	check(t, os.Rename(dir, dir+".away"))
	wantError(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"})), volume.ErrUnavailable, "forget")
	check(t, os.Rename(dir+".away", dir))
	loopnode.WantData(t, n.Mount("db", "w"), "db")
}

func TestPromise5ARepeatedReleaseOfAWorkloadFindsItsVolume(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	n.Seed("db")
	n.Mount("db", "w")
	holder := open(t, n.Show("db").Device, os.O_RDONLY)
	for range 2 {
		result, err := n.TearDown(n.Ctx, release("", "w"))
		check(t, err)
		want(t, "volumes left releasing", len(result.Releasing), 1)
		n.Start()
	}
	check(t, holder.Close())
	check(t, failure(n.TearDown(n.Ctx, manager.TearDownRequest{Workload: "w", Wait: true})))
	n.WantHeld(0, 0)
}
