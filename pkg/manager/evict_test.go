package manager

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// holdUp stops the first call of the given name just before it reaches the
// backend. It starts work, and returns once that call is made. Finish lets the
// call go on, and returns work's error.
func holdUp(w *world, call string, work func() error) (finish func() error) {
	return holdUpAt(w, call, false, work)
}

// holdUpAt is holdUp that can stop the call's answer instead.
func holdUpAt(w *world, call string, answer bool, work func() error) (finish func() error) {
	var seen atomic.Bool
	arrived, proceed, result := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	w.setFault(func(_ context.Context, made, _ string, after bool) error {
		if made == call && after == answer && !seen.Swap(true) {
			close(arrived)
			<-proceed
		}
		return nil
	})
	go func() { result <- work() }()
	<-arrived
	return sync.OnceValue(func() error { close(proceed); return <-result })
}

func (n *node) hold(name, node string) record.Hold {
	n.t.Helper()
	v, err := n.store.Catalog.Volume(context.Background(), name)
	n.must(err)
	return v.Holds[node]
}

func (n *node) detach(name, node string) error {
	_, err := n.Detach(context.Background(), DetachRequest{Volume: name, Node: node})
	return err
}

func TestAFenceDoesNotOvertakeAnAttach(t *testing.T) {
	w, one, two := startPair(t)
	one.create("db")
	finish := holdUp(w, "Attach", func() error { return one.tryMount("db", "old") })
	w.takeCalls()
	taken := make(chan error)
	go func() {
		_, err := two.SetUp(t.Context(), SetUpRequest{Volume: "db", Workload: "new", TakeOver: true})
		taken <- err
	}()
	eventually(t, "node one is marked", func() bool { return two.hold("db", "one").Evicted })
	time.Sleep(ownership.AttachGrace / 50) // time enough for a fence that does not wait
	if calls := w.takeCalls(); calls != "" {
		t.Errorf("called %q while an Attach was on its way", calls)
	}
	_ = finish() // it may get the volume first, and lose it again
	two.must(<-taken)
	if len(w.violations) > 0 {
		t.Fatal(w.violations)
	}
}

func TestALateFenceDoesNotLeaveADeadHold(t *testing.T) {
	w, one, two := startPair(t)
	one.create("db")
	one.mount("db", "w")
	finish := holdUp(w, "Fence", func() error { return two.detach("db", "one") })
	one.unmount("db", "w")
	one.mount("db", "w")
	two.must(finish())
	if lost := one.recoverAll().Lost; len(lost) != 1 {
		t.Fatalf("the node that the fence hit has lost %+v", lost)
	}
}

func (n *node) takeOver(name string) error {
	_, err := n.SetUp(context.Background(), SetUpRequest{Volume: name, Workload: "new", TakeOver: true})
	return err
}

func TestAProbeFromBeforeATakeOverLeadsToNoFormat(t *testing.T) {
	w, one, two := startPair(t)
	one.create("db")
	finish := holdUpAt(w, "Probe", true, func() error { return one.tryMount("db", "old") })
	two.must(two.takeOver("db"))
	two.unmount("db", "new")
	w.takeCalls()
	one.must(finish()) // it finds that it lost the volume, and asks anew
	if calls := w.takeCalls(); strings.Contains(calls, "Format") || len(w.violations) > 0 {
		t.Fatalf("called %q: %v", calls, w.violations)
	}
}

func TestAFormatThatATakeOverInterruptedIsNotRedone(t *testing.T) {
	w, one, two := startPair(t)
	one.create("db")
	finish := holdUpAt(w, "Format", true, func() error { return one.tryMount("db", "old") })
	w.takeCalls()
	wantClass(t, two.takeOver("db"), volume.ErrNeedsRepair)
	if calls := w.takeCalls(); strings.Contains(calls, "Format") {
		t.Errorf("called %q", calls)
	}
	w.setFault(failing("Format", false, errInjected))
	_ = finish() // the fake's fence does not stop a format
}

func TestTwoRootsWithOneNameDoNotShareAHold(t *testing.T) {
	w, one, _ := startPair(t)
	twin := startNode(t, w, "one", one.shared)
	one.create("db")
	one.mount("db", "w")
	err := twin.tryMount("db", "w")
	if wantClass(t, err, volume.ErrConflict); !strings.Contains(err.Error(), "give each node its own name") {
		t.Fatal(err)
	}
	twin.recoverAll()
	one.recoverAll()
	one.wantState("db", StateInUse)
}

func TestAFenceThatDidNothingCostsTheHolderNothing(t *testing.T) {
	w, one, two := startPair(t)
	one.create("db")
	one.mount("db", "w")
	w.setFault(failing("Fence", false, volume.NoEffect(errInjected)))
	wantClass(t, two.detach("db", "one"), volume.ErrUnavailable)
	one.recoverAll()
	one.wantState("db", StateInUse)
}

func TestATakeOverThatWasOvertakenFencesNobody(t *testing.T) {
	w, one, two := startPair(t)
	one.create("db")
	id := one.show("db").ID
	known, _, err := one.store.Catalog.ByID(t.Context(), id)
	one.must(err)
	held, err := one.ladder.Holds.Acquire(t.Context(), nil, known, record.Hold{}, ownership.Takeover{})
	one.must(err)
	tries := func() (asked []bool) {
		_ = one.ladder.Holds.Displace(t.Context(), id, held.Epoch, true, func(takeOver bool) error { asked = append(asked, takeOver); return volume.ErrConflict })
		return asked
	}
	if asked := tries(); !slices.Equal(asked, []bool{false, true}) {
		t.Errorf("against a holder that the catalog lacks, TakeOver was %v", asked)
	}
	two.must(two.detach("db", "one"))
	if asked := tries(); !slices.Equal(asked, []bool{false}) {
		t.Errorf("after its own eviction, TakeOver was %v", asked)
	}
	if len(w.violations) > 0 {
		t.Fatal(w.violations)
	}
}

// slowLink answers its first commit with an error, and keeps it for later.
type slowLink struct {
	Cluster
	kept *atomic.Pointer[[]kv.Change]
}

func (l slowLink) Commit(ctx context.Context, changes ...kv.Change) error {
	if l.kept.CompareAndSwap(nil, &changes) {
		return errInjected
	}
	return l.Cluster.Commit(ctx, changes...)
}

func TestAnAcquireThatArrivesAfterItsUndoIsVoid(t *testing.T) {
	_, one, two := startPair(t)
	one.create("db")
	var kept atomic.Pointer[[]kv.Change]
	one.store.Cluster.Shared = slowLink{one.config.Cluster, &kept}
	wantClass(t, one.tryMount("db", "w"), volume.ErrUnavailable)
	wantClass(t, one.shared.apply(*kept.Load()), kv.ErrChanged)
	two.mount("db", "w")
}

func TestARootThatNeverReachedItsClusterCanStandAlone(t *testing.T) {
	_, one, _ := startPair(t)
	one.shared, one.config.Cluster = nil, nil
	one.restart()
	one.create("db")
}
