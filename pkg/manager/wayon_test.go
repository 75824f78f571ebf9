package manager

import (
	"context"
	"errors"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/volume"
)

var errInternal = errors.New("internal error")

func (n *node) expand(name string, size int64) error {
	_, err := n.Expand(context.Background(), ExpandRequest{Volume: name, Size: size})
	return err
}

func (n *node) delete(name string) error {
	_, err := n.Delete(context.Background(), DeleteRequest{Volume: name})
	return err
}

func (n *node) snapshot(name string) error {
	_, err := n.CreateSnapshot(context.Background(), CreateSnapshotRequest{Volume: name, Name: "of-" + name})
	return err
}

func (n *node) clone(name string) error {
	_, err := n.Provision(context.Background(), ProvisionRequest{Name: "copy", Clone: name})
	return err
}

func (n *node) cancel(name, want string) CancelResult {
	n.t.Helper()
	result, err := n.Cancel(context.Background(), CancelRequest{Volume: name})
	if n.must(err); len(result.Cancelled) != 1 || result.Cancelled[0].Name != want {
		n.t.Fatalf("cancelled %+v, want %s", result, want)
	}
	return result
}

// seed makes a formatted volume with no claim.
func (n *node) seed(name string) {
	n.t.Helper()
	n.create(name)
	n.mount(name, "seed")
	n.unmount(name, "seed")
}

func (n *node) wantQuietRecovery(stalled int) {
	n.t.Helper()
	n.w.takeCalls()
	if result, calls := n.recoverAll(), n.w.takeCalls(); len(result.Failed) > 0 || len(result.Stalled) != stalled || calls != "" {
		n.t.Fatalf("recovery gave %+v, and called %q", result, calls)
	}
}

func (w *world) setSlow(polls int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.slow = polls
}

func TestAnImpossibleGrowthStallsAndCanBeCancelled(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.seed("db")
	w.setFault(failing("ExpandNode", false, volume.Errorf(volume.ErrInvalid, "too large")))
	err := n.expand("db", 2<<20)
	if wantClass(t, err, volume.ErrInvalid); !slices.Contains(volume.Remedies(err), volume.DoCancel.On("db")) {
		t.Errorf("%q names no way on", err)
	}
	n.wantQuietRecovery(1)
	if v := n.show("db"); !slices.Equal(v.Operations, []Operation{{Name: "expand", LastError: "too large", Stalled: true}}) {
		t.Errorf("shown as %+v", v)
	}
	n.mount("db", "w")
	n.unmount("db", "w")
	if v := n.cancel("db", "expand").Volume; v.Size != 2<<20 || v.PendingSize != 0 || v.LastError != "" {
		t.Errorf("left as %+v", v)
	}
	n.wantQuietRecovery(0)
	w.setFault(nil)
	if n.must(n.expand("db", 2<<20)); !strings.Contains(w.takeCalls(), "ExpandNode") {
		t.Error("the same size again did not grow the filesystem")
	}
}

func TestACancelGivesUpTheWorkThatADeletionHasCovered(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.seed("db")
	w.setFault(failing("ExpandNode", false, errInjected))
	wantClass(t, n.expand("db", 2<<20), volume.ErrUnavailable)
	w.setFault(failing("Delete", false, errInjected))
	wantClass(t, n.delete("db"), volume.ErrUnavailable)
	w.setFault(nil)
	result, err := n.Cancel(t.Context(), CancelRequest{Volume: "db"})
	if n.must(err); len(result.Cancelled) != 2 || result.Cancelled[1].Name != "expand" || len(result.Volume.Operations) > 0 {
		t.Fatalf("cancelled %+v, and left %+v", result.Cancelled, result.Volume.Operations)
	}
	n.wantQuietRecovery(0)
}

func TestACreateThatAlwaysFailsDoesNotPinItsName(t *testing.T) {
	w := newWorld()
	w.noTokenSearch = true
	n := startNode(t, w, "one", nil)
	w.setFault(failing("Provision", false, errInternal))
	_, err := n.Provision(t.Context(), ProvisionRequest{Name: "db", Size: 1})
	if !slices.Contains(volume.Remedies(err), volume.DoCancel.On("db")) {
		t.Errorf("%q names no way on", err)
	}
	for range 7 {
		n.recoverAll()
	}
	n.wantQuietRecovery(1)
	id := n.show("db").ID
	if result := n.cancel("db", "delete"); result.Volume != nil || !strings.Contains(result.Left, id) {
		t.Errorf("got %+v", result)
	}
	w.setFault(nil)
	n.create("db")
}

func TestARefusedDeleteIsNotDoneLater(t *testing.T) {
	for _, refusal := range []error{errInternal, volume.ErrInUse, volume.NoEffect(errInjected)} {
		w := newWorld()
		n := startNode(t, w, "one", nil)
		n.seed("db")
		n.must(n.snapshot("db"))
		w.setFault(failing("Delete", false, refusal))
		wantClass(t, n.delete("db"), refusal)
		w.setFault(nil)
		n.wantQuietRecovery(0)
		n.mount("db", "w")
	}
}

func TestCancellingADeleteAsksTheBackend(t *testing.T) {
	for _, destroyed := range []bool{false, true} {
		w := newWorld()
		n := startNode(t, w, "one", nil)
		n.seed("db")
		w.setFault(failing("Delete", destroyed, errInjected))
		wantClass(t, n.delete("db"), volume.ErrUnavailable)
		if result := n.cancel("db", "delete"); (result.Volume == nil) != destroyed {
			t.Errorf("with destroyed %v: %+v", destroyed, result)
		}
		n.wantQuietRecovery(0)
	}
}

func TestTheRemainsOfACloneNeverBecomeAVolume(t *testing.T) {
	w := newWorld()
	w.noTokenSearch = true
	n := startNode(t, w, "one", nil)
	n.seed("db")
	var once atomic.Bool
	w.setFault(func(_ context.Context, call, _ string, after bool) error {
		if call == "Provision" && after && !once.Swap(true) {
			return errInjected
		} else if call == "Delete" {
			return volume.ErrInUse
		}
		return nil
	})
	wantClass(t, n.clone("db"), volume.ErrUnavailable)
	n.recoverAll()
	n.wantState("copy", StateDeleting)
}

func TestCancelInterruptsARunningOperation(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.seed("db")
	running, result := make(chan struct{}), make(chan error)
	w.setFault(func(ctx context.Context, call, _ string, after bool) error {
		if call == "Provision" && after {
			close(running)
			<-ctx.Done()
		}
		return ctx.Err()
	})
	go func() { result <- n.clone("db") }()
	<-running
	n.cancel("copy", "create")
	if err := <-result; err == nil || len(w.disks) != 1 {
		t.Errorf("the clone gave %v, and left %d disks", err, len(w.disks))
	}
}

func TestWaitingForABackendHoldsNoLockAndNoFreeze(t *testing.T) {
	for name, begin := range map[string]func(*node, string) error{"snapshot": (*node).snapshot, "clone": (*node).clone} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			n := startNode(t, w, "one", nil)
			n.create("db")
			n.mount("db", "first")
			w.setSlow(math.MaxInt)
			finish := holdUp(w, "Thaw", func() error { return begin(n, "db") })
			result := make(chan error)
			go func() { result <- finish() }()
			n.mount("db", "second")
			n.unmount("db", "second")
			w.with("db", func(d *fakeDisk) {
				if d.nodes["one"].frozen {
					t.Error("the source is still frozen")
				}
			})
			w.setSlow(0)
			n.must(<-result)
		})
	}
}

func TestACloneThatTheBackendAcceptedIsResumed(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.seed("db")
	w.setSlow(math.MaxInt)
	ctx, leave := context.WithCancel(t.Context())
	var polls atomic.Int32
	w.setFault(func(_ context.Context, call, _ string, _ bool) error {
		if call == "Provision" && polls.Add(1) == 2 {
			leave()
		}
		return nil
	})
	_, err := n.Provision(ctx, ProvisionRequest{Name: "copy", Clone: "db"})
	wantClass(t, err, context.Canceled)
	id := n.show("copy").ID
	n.restart()
	w.setSlow(0)
	if n.must(n.clone("db")); n.show("copy").ID != id {
		t.Error("the copy was begun again")
	}
}

func TestALongCopyOfAMountedVolumeLetsAClaimIn(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	n.mount("db", "first")
	finish := holdUp(w, "CreateSnapshot", func() error { return n.snapshot("db") })
	w.takeCalls()
	if n.mount("db", "second"); w.takeCalls() != "SetUp" {
		t.Error("the claim did more than a bind")
	}
	n.must(finish())
	if v := n.show("db"); len(v.Claims) != 2 || v.Step != nil || w.takeCalls() != "CreateSnapshot Thaw" {
		t.Errorf("left as %+v", v)
	}
}

func TestALongCopyOfAnUnmountedVolumeGivesWayAndStartsAgain(t *testing.T) {
	t.Parallel()
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.seed("db")
	var once atomic.Bool
	running, result := make(chan struct{}), make(chan error)
	w.setFault(func(ctx context.Context, call, _ string, after bool) error {
		if call == "Provision" && after && !once.Swap(true) {
			close(running)
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	})
	go func() { result <- n.clone("db") }()
	<-running
	n.mount("db", "w")
	n.must(<-result)
	if calls := w.takeCalls(); !strings.HasSuffix(calls, "Freeze Provision Thaw") || len(w.disks) != 2 {
		t.Errorf("called %q, and left %d disks", calls, len(w.disks))
	}
}

func TestACopyWhoseSourceChangedUnderItFails(t *testing.T) {
	for call, begin := range map[string]func(*node, string) error{"CreateSnapshot": (*node).snapshot, "Provision": (*node).clone} {
		w, one, two := startPair(t)
		one.seed("db")
		finish := holdUp(w, call, func() error { return begin(one, "db") })
		two.mount("db", "w")
		two.unmount("db", "w")
		if wantClass(t, finish(), volume.ErrUnavailable); len(w.disks)+len(w.snapshots) != 1 {
			t.Errorf("%s left %d disks and %d snapshots", call, len(w.disks), len(w.snapshots))
		}
	}
}

func TestAGrowthWithAnUncertainOutcomeIsNotForgotten(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.seed("db")
	w.setFault(failing("Expand", true, errInjected))
	wantClass(t, n.expand("db", 2<<20), volume.ErrUnavailable)
	w.setFault(failing("Expand", false, volume.ErrNoSpace))
	w.takeCalls()
	n.recoverAll()
	if v := n.show("db"); v.Size != 2<<20 || v.PendingSize != 0 || !strings.Contains(w.takeCalls(), "ExpandNode") {
		t.Errorf("left as %+v", v)
	}
	wantClass(t, n.expand("db", 3<<20), volume.ErrNoSpace)
	n.wantQuietRecovery(0)
}

func TestAGrowthUnderAReadOnlyMountStaysOwed(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.plugin.info.AccessModes = []volume.AccessMode{volume.MultiNodeSingleWriter}
	_, err := n.Provision(t.Context(), ProvisionRequest{Name: "db", Size: 1, Options: Options{Spec: volume.Spec{Block: true, Access: volume.MultiNodeSingleWriter}}})
	n.must(err)
	_, err = n.SetUp(t.Context(), SetUpRequest{Volume: "db", Workload: "r", MountSpec: volume.MountSpec{ReadOnly: true}})
	n.must(err)
	wantClass(t, n.expand("db", 2), volume.ErrInUse)
	n.unmount("db", "r")
	w.takeCalls()
	if n.mount("db", "w"); !strings.Contains(w.takeCalls(), "ExpandNode") || n.show("db").PendingSize != 0 {
		t.Errorf("left as %+v", n.show("db"))
	}
}

func TestAGrowthLeavesADrainedVolumeDrained(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	n.mount("db", "w")
	_, err := n.Drain(t.Context(), DrainRequest{KeepClaims: true})
	n.must(err)
	n.restart()
	w.takeCalls()
	n.must(n.expand("db", 2<<20))
	if got, want := w.takeCalls(), "Expand Attach Connect MountDevice ExpandNode TearDown UnmountDevice Disconnect Detach"; got != want {
		t.Errorf("called %q, want %q", got, want)
	}
	n.recoverAll()
	n.wantState("db", StateInUse)
}

func TestNestedTargetsCannotRacePastTheCheck(t *testing.T) {
	for range 20 {
		n := startNode(t, newWorld(), "one", nil)
		outer, results := filepath.Join(t.TempDir(), "outer"), make(chan error)
		n.create("a")
		n.create("b")
		for name, target := range map[string]string{"a": outer, "b": outer + "/inner"} {
			go func() {
				_, err := n.SetUp(t.Context(), SetUpRequest{Volume: name, Workload: "w", Target: target})
				results <- err
			}()
		}
		if first, second := <-results, <-results; (first == nil) == (second == nil) {
			t.Fatalf("got %v and %v, want one refusal", first, second)
		}
	}
}

func TestAReloadKeepsAPluginInUseAndClosesAReplacedOne(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	n.mount("db", "w")
	other, successor := &fake{w: w, name: "other"}, &fake{w: w}
	wantClass(t, n.Reconfigure(t.Context(), ReconfigureRequest{Plugins: []volume.Plugin{other}}), volume.ErrInUse)
	finish := holdUp(w, "SetUp", func() error { return n.tryMount("db", "second") })
	n.must(n.Reconfigure(t.Context(), ReconfigureRequest{Plugins: []volume.Plugin{successor}}))
	if n.plugin.closed.Load() != 0 {
		t.Error("a plugin was closed under a call")
	}
	n.must(finish())
	n.ladder.Workers.Wait()
	if n.plugin.closed.Load() != 1 || successor.closed.Load() != 0 {
		t.Error("the replaced plugin, and only that, should be closed")
	}
	if n.must(n.Close()); n.plugin.closed.Load() != 1 || successor.closed.Load() != 1 {
		t.Error("each plugin should be closed once")
	}
}

func TestAnErrorGoesOffShowOnceItIsOver(t *testing.T) {
	w, one, two := startPair(t)
	one.create("db")
	for name, end := range map[string]func(){
		"a recovery":         func() { one.recoverAll() },
		"another operation":  func() { one.must(one.snapshot("db")) },
		"another node's use": func() { two.mount("db", "w") },
		"a mere refusal":     func() { wantClass(t, one.tryMount("db", "w"), volume.ErrConflict) },
	} {
		w.setFault(failing("Connect", false, errInjected))
		if wantClass(t, one.tryMount("db", "w"), volume.ErrUnavailable); one.show("db").LastError == "" {
			t.Fatal("the failure is not shown")
		}
		if w.setFault(nil); name == "a mere refusal" {
			two.mount("db", "w")
		}
		end()
		if two.unmount("db", "w"); one.show("db").LastError != "" {
			t.Errorf("after %s: %q", name, one.show("db").LastError)
		}
	}
}

func TestAPanicFailsOnlyItsCallAndIsUndone(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	w.setFault(func(_ context.Context, call, _ string, after bool) error {
		if after && (call == "Attach" || call == "Validate") {
			panic("hunter2")
		}
		return nil
	})
	w.takeCalls()
	if err := n.tryMount("db", "w"); err == nil || !strings.Contains(err.Error(), "may have taken effect") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
	if calls := w.takeCalls(); calls != "Attach TearDown Detach" {
		t.Errorf("called %q", calls)
	}
	if v, err := n.Get(t.Context(), GetRequest{Volume: "db", CheckBackend: true}); err != nil || v.Stats.Health != volume.HealthUnknown {
		t.Errorf("got %+v, %v", v, err)
	}
}

func TestHealthNoticesTheStateFileAndTheCluster(t *testing.T) {
	_, one, _ := startPair(t)
	one.create("db")
	one.mount("db", "w")
	health := func() HealthResult {
		h, err := one.Health(t.Context(), HealthRequest{})
		one.must(err)
		return h
	}
	if h := health(); h.StateError+h.CatalogError != "" {
		t.Errorf("got %+v", h)
	}
	one.offline.Store(true)
	one.must(os.Remove(one.store.Root.StateFile()))
	if h := health(); h.StateError == "" || h.CatalogError == "" {
		t.Errorf("got %+v", h)
	}
	if listed, err := one.List(t.Context(), ListRequest{Local: true}); err != nil || len(listed.Volumes) != 1 || listed.Volumes[0].State != StateInUse {
		t.Errorf("got %+v, %v", listed, err)
	}
}

func TestADeleteWithAnUnclearAnswerWaitsForAPerson(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.seed("db")
	n.seed("source")
	n.must(n.snapshot("source"))
	w.setFault(failing("Delete", false, errInternal))
	wantClass(t, n.delete("db"), errInternal)
	n.wantState("db", StateCreated)
	// Now the backend does not say whether it still has the volume either.
	w.setFault(func(context.Context, string, string, bool) error { return errInternal })
	wantClass(t, n.delete("db"), errInternal)
	_, err := n.DeleteSnapshot(t.Context(), DeleteSnapshotRequest{Name: "of-source"})
	wantClass(t, err, errInternal)
	for range 7 {
		n.recoverAll()
	}
	w.setFault(nil)
	n.wantQuietRecovery(2)
	if v, _ := n.Get(t.Context(), GetRequest{Volume: "source", Snapshots: true}); len(v.Operations) != 1 || v.Operations[0].Snapshot != "of-source" {
		t.Errorf("shown as %+v", v.Operations)
	}
	_, err = n.Provision(t.Context(), ProvisionRequest{Name: "db", Size: 1 << 20})
	wantClass(t, err, volume.ErrConflict)
	n.cancel("db", "delete")
	n.mount("db", "w")
}

func TestOnlyItsOwnNodeGivesUpALocalVolumesWork(t *testing.T) {
	w, one, two := startPair(t)
	one.plugin.info.Local = true
	one.create("db")
	w.setFault(failing("Delete", false, errInjected))
	wantClass(t, one.delete("db"), volume.ErrUnavailable)
	w.setFault(nil)
	_, cancelErr := two.Cancel(t.Context(), CancelRequest{Volume: "db"})
	_, createErr := two.Provision(t.Context(), ProvisionRequest{Name: "db", Size: 1})
	wantClass(t, cancelErr, volume.ErrConflict)
	wantClass(t, createErr, volume.ErrConflict)
}

func TestTheSourceOfACloneUnderWayIsNotDeleted(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.seed("db")
	w.setSlow(math.MaxInt)
	finish, result := holdUp(w, "Provision", func() error { return n.clone("db") }), make(chan error)
	go func() { result <- finish() }()
	wantClass(t, n.delete("db"), volume.ErrInUse)
	w.setSlow(0)
	n.must(<-result)
	n.must(n.delete("db"))
}

func TestAFailedThawDoesNotLeakTheClone(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	n.mount("db", "w")
	w.setSlow(1)
	w.setFault(failing("Thaw", false, volume.NoEffect(errInjected)))
	if wantClass(t, n.clone("db"), volume.ErrUnavailable); len(w.disks) != 1 {
		t.Errorf("the backend has %d disks", len(w.disks))
	}
}

func TestARepairAndAGrowthDoNotSetEachOtherGoing(t *testing.T) {
	for _, cause := range []error{errInjected, volume.ErrInvalid} {
		w := newWorld()
		n := startNode(t, w, "one", nil)
		n.seed("db")
		w.setFault(failing("ExpandNode", false, cause))
		wantClass(t, n.expand("db", 2<<20), cause)
		// The growth that will be retried meets a repair that fails, and the stalled one a repair that succeeds.
		w.setFault(failing("Repair", !errors.Is(cause, errInjected), errs.Ignore(cause, volume.ErrInvalid)))
		_, _ = n.Repair(t.Context(), RepairRequest{Volume: "db"})
		w.setFault(nil)
		n.wantQuietRecovery(1)
	}
}

func TestAGrowthThatWaitsForAnUnmountFailsNoRecovery(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	n.mount("db", "w")
	w.setFault(failing("ExpandNode", false, volume.ErrInUse))
	wantClass(t, n.expand("db", 2<<20), volume.ErrInUse)
	if result := n.recoverAll(); len(result.Failed) > 0 || len(result.Stalled) != 1 {
		t.Errorf("got %+v", result)
	}
}
