package manager

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

func TestAPurgeThatIsRefusedWaitsBeforeItIsTriedAgain(t *testing.T) {
	t.Parallel()
	w := newWorld()
	n := startNode(t, w, "one", nil)
	var tries atomic.Int32
	w.setFault(func(_ context.Context, call, _ string, _ bool) error {
		if call != "Delete" {
			return nil
		}
		tries.Add(1)
		return volume.Errorf(volume.ErrInUse, "it has snapshots")
	})
	n.createWith("db", Policy{KeepDeleted: 1})
	n.must(n.delete("db"))
	n.run(t)
	eventually(t, "the agent tries", func() bool { return tries.Load() > 0 })
	if time.Sleep(500 * time.Millisecond); tries.Load() > 2 {
		t.Errorf("the backend was asked %d times", tries.Load())
	}
}

func TestRemovingANodeTakesItsScratchVolumesAndNoOthers(t *testing.T) {
	w, one, two := startPair(t)
	three := startNode(t, w, "three", one.shared)
	one.must(second(one.SetUp(t.Context(), SetUpRequest{Volume: "tmp", Workload: "w", Scratch: &ProvisionRequest{Size: 1}})))
	one.must(second(one.Drain(t.Context(), DrainRequest{KeepClaims: true})))
	wantClass(t, two.expand("tmp", 2), volume.ErrConflict) // which leaves node two with the growth to finish
	three.must(second(three.RemoveNode(t.Context(), RemoveNodeRequest{Node: "two"})))
	if three.recoverAll(); w.count() != 1 {
		t.Fatal("a scratch volume that another node claims was destroyed")
	}
	three.must(second(three.RemoveNode(t.Context(), RemoveNodeRequest{Node: "one"})))
	if three.recoverAll(); w.count() != 0 {
		t.Error("the removed node's scratch volume is left")
	}
}

func TestAFailedSyncKeepsTheScratchVolumeOfAClaimThatItReplaced(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	work := SetUpRequest{Name: "work", Scratch: &ProvisionRequest{Size: 1}}
	n.sync(SyncRequest{Workload: "w", Claims: []SetUpRequest{work}})
	work.ReadOnly = true
	wantClass(t, second(n.Sync(t.Context(), SyncRequest{Workload: "w", Claims: []SetUpRequest{work, {Volume: "absent"}}})), volume.ErrNotFound)
	if w.count() != 1 {
		t.Error("the workload lost its scratch volume to another claim's failure")
	}
	n.wantClaims("w/work")
}

func TestSyncTakesOverForAnyOfAVolumesClaims(t *testing.T) {
	_, one, two := startPair(t)
	one.create("db")
	one.mount("db", "old")
	two.sync(SyncRequest{Workload: "w", Claims: []SetUpRequest{{Volume: "db", Name: "a"}, {Volume: "db", Name: "b", TakeOver: true}}})
}

// A crash can come between a commit and its receipt, and a rebuild then has only the older receipt.
func TestNoReceiptDoomsAVolumeThatIsMeantToLast(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.createWith("db", Policy{KeepDeleted: time.Hour})
	n.must(n.snapshot("db"))
	n.store.Feed.Subscribe(func(key string) {
		live, err := n.store.Catalog.Volume(t.Context(), "db")
		if err != nil || !strings.HasPrefix(key, record.Volumes) {
			return
		}
		receipts, _ := n.store.Root.Receipts()
		for _, receipt := range receipts {
			if v := receipt.Volume; v != nil && v.Handle == live.Handle && (v.ScratchOf != "" || v.Deleted != nil) {
				t.Errorf("a rebuild would destroy it as %s", v.Name)
			}
		}
	})
	n.must(n.delete("db"))
	n.create("taken")
	wantClass(t, second(n.Undelete(t.Context(), UndeleteRequest{Volume: "db", Name: "taken"})), volume.ErrConflict)
	receipts, _ := n.store.Root.Receipts()
	if kept := n.list(ListRequest{Deleted: true})[0]; receipts[kept.ID].Volume.Name != kept.Name {
		t.Errorf("a refused undelete left the receipt %+v", receipts[kept.ID].Volume)
	}
	n.must(second(n.Undelete(t.Context(), UndeleteRequest{Volume: "db"})))
	n.must(second(n.Rollback(t.Context(), RollbackRequest{Volume: "db", Snapshot: "of-db"})))
}

func TestADrainedClaimDoesNotReturnToAVolumeThatHasChanged(t *testing.T) {
	for what, change := range map[string]func(*node) error{
		"access mode": func(n *node) error {
			return second(n.Update(t.Context(), UpdateRequest{Volume: "db", Access: volume.MultiNodeReaderOnly}))
		},
		"plugin": func(n *node) error { // as a move does, which needs real devices
			return second(n.store.Catalog.Set(t.Context(), "moved", n.show("db").ID, func(v *record.Volume) { v.Plugin = "other" }))
		},
	} {
		w, one, two := startPair(t)
		one.plugin.info.AccessModes = []volume.AccessMode{volume.SingleNodeWriter, volume.MultiNodeReaderOnly}
		one.create("db")
		two.mount("db", "writer")
		two.must(second(two.Drain(t.Context(), DrainRequest{KeepClaims: true})))
		one.must(change(one))
		w.takeCalls()
		if result, calls := two.recoverAll(), w.takeCalls(); len(result.Lost) != 1 || strings.Contains(calls, "Attach") {
			t.Errorf("with another %s, recovery gave %+v and called %q", what, result, calls)
		}
	}
}

func TestAPolicyThatCannotBeFollowedIsRefused(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.must(second(n.SetUp(t.Context(), SetUpRequest{Volume: "tmp", Workload: "w", Scratch: &ProvisionRequest{Size: 1}})))
	wantClass(t, second(n.Update(t.Context(), UpdateRequest{Volume: "tmp", Policy: &Policy{KeepDeleted: time.Hour}})), volume.ErrInvalid)
	n.unmount("tmp", "w")
	n.create("db")
	n.plugin.info.Lacks = []volume.Capability{volume.CanSnapshot}
	wantClass(t, second(n.Update(t.Context(), UpdateRequest{Volume: "db", Policy: &Policy{SnapshotEvery: time.Hour, SnapshotKeep: 1}})), volume.ErrUnsupported)
	handle := n.show("db").Handle
	n.must(second(n.Forget(t.Context(), ForgetRequest{Volume: "db"})))
	inline := &ImportRequest{Handle: handle, Options: Options{Policy: Policy{Protect: true}}}
	wantClass(t, second(n.SetUp(t.Context(), SetUpRequest{Volume: "db", Workload: "w", Inline: inline})), volume.ErrInvalid)
}

func TestProtectionFromAnotherNodeStopsARollbackUnderWay(t *testing.T) {
	w, one, two := startPair(t)
	one.create("db")
	one.must(one.snapshot("db"))
	w.setFault(func(ctx context.Context, call, _ string, after bool) error {
		if call == "Provision" && after {
			return second(two.Update(ctx, UpdateRequest{Volume: "db", Protect: new(true)}))
		}
		return nil
	})
	wantClass(t, second(one.Rollback(t.Context(), RollbackRequest{Volume: "db", Snapshot: "of-db"})), volume.ErrConflict)
	if w.count() != 1 {
		t.Error("the restored copy is left")
	}
}

func TestAGroupIsNeverCompletedWithALaterSnapshot(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("a")
	n.create("b")
	w.slow = 1
	var cuts atomic.Int32
	w.setFault(func(ctx context.Context, call, name string, after bool) error {
		if call == "CreateSnapshot" && name == "a" && after && cuts.Add(1) == 2 { // while the call waits for a's
			return second(n.Cancel(ctx, CancelRequest{Volume: "b"}))
		}
		return nil
	})
	wantClass(t, second(n.CreateSnapshots(t.Context(), CreateSnapshotsRequest{Volumes: []string{"a", "b"}, Name: "s"})), volume.ErrConflict)
	if left := n.snapshots(); len(left)+len(w.snapshots) > 0 {
		t.Errorf("it left %+v", left)
	}
}

func TestTheAgentFinishesAGroupWhoseCallerHasLeft(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.run(t)
	n.create("a")
	n.create("b")
	time.Sleep(400 * time.Millisecond) // for the agent's first look through the catalog
	w.slow = 1
	ctx, leave := context.WithCancel(t.Context())
	var cuts atomic.Int32
	w.setFault(func(_ context.Context, call, _ string, after bool) error {
		if call == "CreateSnapshot" && !after && cuts.Add(1) == 3 {
			leave()
			return errInjected
		}
		return nil
	})
	wantClass(t, second(n.CreateSnapshots(ctx, CreateSnapshotsRequest{Volumes: []string{"a", "b"}, Name: "s"})), volume.ErrUnavailable)
	eventually(t, "both are ready", func() bool { now := n.snapshots(); return now[0].State == StateCreated && now[1].State == StateCreated })
}

func TestAGroupRefusesARawBlockVolumeThatIsBeingWritten(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("a")
	n.must(second(n.Provision(t.Context(), ProvisionRequest{Name: "raw", Size: 1, Options: Options{Spec: volume.Spec{Block: true}}})))
	request := CreateSnapshotsRequest{Volumes: []string{"a", "raw"}, Name: "idle"}
	n.must(second(n.CreateSnapshots(t.Context(), request)))
	n.mount("raw", "w")
	n.must(second(n.CreateSnapshots(t.Context(), request)))
	request.Name = "busy"
	wantClass(t, second(n.CreateSnapshots(t.Context(), request)), volume.ErrInUse)
	request.NoFreeze = true
	n.must(second(n.CreateSnapshots(t.Context(), request)))
}

// preparer notes the names that it is asked about, from which CSI derives those of secrets.
type preparer struct {
	*fake
	names *[]string
}

func (p preparer) Prepare(_ context.Context, r volume.PrepareRequest) (volume.Spec, error) {
	*p.names = append(*p.names, r.Name)
	return r.Spec, nil
}

func TestNewStorageIsPreparedUnderItsVolumesName(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	n.must(n.snapshot("db"))
	var names []string
	n.must(n.Reconfigure(t.Context(), ReconfigureRequest{Plugins: []volume.Plugin{preparer{&fake{w: w}, &names}}}))
	if n.must(second(n.Rollback(t.Context(), RollbackRequest{Volume: "db", Snapshot: "of-db"}))); strings.Join(names, " ") != "db" {
		t.Errorf("the plugin was asked about %q", names)
	}
}

func TestADeleteByIDSparesASnapshotsNamesake(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("a")
	var first string
	for _, wantDeleted := range []bool{true, false} {
		s, err := n.CreateSnapshot(t.Context(), CreateSnapshotRequest{Volume: "a", Name: "s"})
		if err != nil {
			t.Fatal(err)
		}
		first = cmp.Or(first, s.ID)
		result, err := n.DeleteSnapshot(t.Context(), DeleteSnapshotRequest{Name: "s", ID: first})
		if err != nil || result.Existed != wantDeleted || (len(n.snapshots()) == 0) != wantDeleted {
			t.Errorf("the delete of %s gave %+v and %v, and left %+v", first, result, err, n.snapshots())
		}
	}
}

// Both write receipts, and the purge would race the rollback for them.
func TestThePurgeWaitsForTheRollbackThatLeftTheStorage(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("a")
	n.must(n.snapshot("a"))
	n.run(t)
	n.afterCommit.Store(new(func(checkpoint string) {
		if checkpoint == "exchanged" {
			if time.Sleep(200 * time.Millisecond); w.count() != 2 {
				t.Error("the former storage went while the rollback was under way")
			}
		}
	}))
	n.must(second(n.Rollback(t.Context(), RollbackRequest{Volume: "a", Snapshot: "of-a"})))
	if receipts, failures := n.store.Root.Receipts(); w.count() != 1 || len(receipts) != 2 || failures != nil {
		t.Errorf("there are %d disks, and the receipts %v (%v)", w.count(), receipts, failures)
	}
}
