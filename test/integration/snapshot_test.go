package integration

import (
	"context"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestAMountedVolumeIsFrozenForACopyAndAlwaysThawed(t *testing.T) {
	copies := map[string]struct {
		volume string
		call   func(context.Context, *loopnode.Node) error
	}{
		"CreateSnapshot": {"db", func(ctx context.Context, n *loopnode.Node) error {
			return failure(n.CreateSnapshot(ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "snap"}))
		}},
		"Provision": {"clone", func(ctx context.Context, n *loopnode.Node) error {
			return failure(n.Provision(ctx, manager.ProvisionRequest{Name: "clone", Clone: "db"}))
		}},
	}
	for method, c := range copies {
		t.Run(method, func(t *testing.T) {
			n, faults := faultyNode(t)
			n.Seed("db")
			path := n.Mount("db", "w")
			defer loopnode.Thaw(t, path)

			faults.loseReply("Freeze", "db")
			wantError(t, c.call(n.Ctx, n), errInjected)
			want(t, "frozen after a failed freeze", loopnode.Frozen(t, path), false)

			faults.set(method, c.volume, refuse)
			wantError(t, c.call(n.Ctx, n), errInjected)
			want(t, "frozen after a failed copy", loopnode.Frozen(t, path), false)

			calls, resume := faults.hang(t, method, c.volume)
			ctx, cancel := context.WithCancel(n.Ctx)
			defer cancel()
			done := make(chan error, 1)
			go func() { done <- c.call(ctx, n) }()
			testenv.Eventually(t, method+" is called", func() bool { return calls.Load() > 0 })
			want(t, "frozen during the copy", loopnode.Frozen(t, path), true)
			cancel()
			wantError(t, await(t, n, done), context.Canceled)
			resume()
			n.Unmount("db", "nobody") // waits for the volume's lock, as a mount would not
			want(t, "frozen after a cancelled copy", loopnode.Frozen(t, path), false)

			check(t, c.call(n.Ctx, n))
			want(t, "frozen after a copy", loopnode.Frozen(t, path), false)
		})
	}
}

func TestASnapshotOutlivesItsVolume(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	n.Seed("other")
	check(t, failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "snap"})))
	wantError(t, failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "other", Name: "snap"})), volume.ErrConflict)
	check(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"})))
	n.Start()
	if got := n.Snapshots(); len(got) != 1 || got[0].Volume != "db" || got[0].Size != size {
		t.Fatalf("the snapshots are %+v", got)
	}
	check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", FromSnapshot: "snap"})))
	for _, existed := range []bool{true, false} {
		result, err := n.DeleteSnapshot(n.Ctx, manager.DeleteSnapshotRequest{Name: "snap"})
		check(t, err)
		want(t, "existed", result.Existed, existed)
	}
	wantData(t, n.Mount("db", "w"), "db")
	n.Clear()
}

func TestACopyMayBeLargerButNotSmaller(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	check(t, failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "snap"})))
	for _, req := range []manager.ProvisionRequest{{Name: "clone", Clone: "db"}, {Name: "restored", FromSnapshot: "snap"}} {
		req.Size = size / 2
		wantError(t, failure(n.Provision(n.Ctx, req)), volume.ErrInvalid)
		req.Size = 4 * size
		v, err := n.Provision(n.Ctx, req)
		check(t, err)
		want(t, "the copy is sparse", stat(t, v.Handle).Blocks*512 < size, true)
		path := n.Mount(req.Name, "w")
		wantData(t, path, "db")
		want(t, "the filesystem has the new size", loopnode.Capacity(t, path) > 3*size, true)
	}
}

func TestACopyOfABlankVolumeWorksOrNamesTheWayOut(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	if _, err := n.Provision(n.Ctx, manager.ProvisionRequest{Name: "clone", Clone: "db"}); err != nil {
		wantError(t, err, volume.ErrInvalid)
	} else if _, err := n.SetUp(n.Ctx, claim("clone", "w")); err != nil {
		wantError(t, err, volume.ErrNeedsRepair, "wipe")
	}
	n.Clear()
}

func TestAReadOnlyCopyOfAMountedXFSMounts(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	n.CreateAs("db", volume.Spec{FS: "xfs"})
	write(t, n.Mount("db", "w"), "db")
	check(t, failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "monday"})))
	for _, request := range []manager.ProvisionRequest{{Name: "clone", Clone: "db"}, {Name: "restore", FromSnapshot: "monday"}} {
		request.Access = volume.MultiNodeReaderOnly
		check(t, failure(n.Provision(n.Ctx, request)))
		loopnode.WantData(t, n.Mount(request.Name, "w"), "db")
	}
}
