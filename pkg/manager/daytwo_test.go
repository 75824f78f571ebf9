package manager

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

func (n *node) createWith(name string, policy Policy) Volume {
	n.t.Helper()
	v, err := n.Provision(context.Background(), ProvisionRequest{Name: name, Size: 1 << 20, Options: Options{Policy: policy}})
	n.must(err)
	return v
}

func (n *node) list(request ListRequest) []Volume {
	n.t.Helper()
	listed, err := n.List(context.Background(), request)
	n.must(err)
	return listed.Volumes
}

func (n *node) snapshots() []Snapshot {
	n.t.Helper()
	listed, err := n.ListSnapshots(context.Background(), ListSnapshotsRequest{})
	n.must(err)
	return listed.Snapshots
}

func (w *world) count() (disks int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.disks)
}

func second[T any](_ T, err error) error { return err }

func TestAProtectedOrRetainedVolumeIsNotDestroyed(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.createWith("db", Policy{Protect: true, Retain: true})
	n.must(n.snapshot("db"))
	for _, err := range []error{
		n.delete("db"), second(n.Forget(t.Context(), ForgetRequest{Volume: "db", Force: true})), second(n.Wipe(t.Context(), WipeRequest{Volume: "db"})),
		second(n.Rollback(t.Context(), RollbackRequest{Volume: "db", Snapshot: "of-db"})),
	} {
		if !slices.Contains(volume.Remedies(err), volume.DoUnprotect.On("db")) {
			t.Errorf("got %v", err)
		}
	}
	n.must(second(n.Update(t.Context(), UpdateRequest{Volume: "db", Protect: new(false)})))
	if result, err := n.Delete(t.Context(), DeleteRequest{Volume: "db", Reclaim: true}); err != nil || !result.Retained || w.count() != 1 {
		t.Errorf("got %+v, %v", result, err)
	}
	if n.must(n.delete("db")); w.count() != 0 {
		t.Error("a person's delete kept it")
	}
}

func TestADeletedVolumeIsKeptForItsTime(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	id := n.createWith("db", Policy{KeepDeleted: time.Hour}).ID
	n.must(n.delete("db"))
	n.rebuild()
	n.create("db")
	kept := n.list(ListRequest{Deleted: true})
	if len(kept) != 1 || kept[0].State != StateDeleted || kept[0].DeletedName != "db" || len(n.list(ListRequest{})) != 1 {
		t.Fatalf("kept: %+v", kept)
	}
	wantClass(t, n.tryMount(kept[0].Name, "w"), volume.ErrConflict)
	wantClass(t, second(n.Undelete(t.Context(), UndeleteRequest{Volume: "db"})), volume.ErrConflict)
	if v, err := n.Undelete(t.Context(), UndeleteRequest{Volume: "db", Name: "back"}); err != nil || v.ID != id || v.State != StateCreated {
		t.Fatalf("got %+v, %v", v, err)
	}
	n.createWith("by-recovery", Policy{KeepDeleted: 1})
	n.must(n.delete("by-recovery"))
	if n.recoverAll(); w.count() != 2 {
		t.Error("a recovery kept a volume past its time")
	}
	n.run(t)
	n.createWith("by-agent", Policy{KeepDeleted: 100 * time.Millisecond})
	n.must(n.delete("by-agent"))
	eventually(t, "the agent destroys it", func() bool { return w.count() == 2 })
}

func TestARenamedVolumeKeepsItsIdAndSnapshots(t *testing.T) {
	_, one, two := startPair(t)
	one.seed("db")
	one.create("taken")
	one.must(one.snapshot("db"))
	id := one.show("db").ID
	two.mount("db", "w")
	rename := func(to string) error { return second(one.Rename(t.Context(), RenameRequest{Volume: "db", Name: to})) }
	wantClass(t, rename("new"), volume.ErrInUse)
	two.must(second(two.Drain(t.Context(), DrainRequest{KeepClaims: true})))
	wantClass(t, rename("taken"), volume.ErrConflict)
	one.must(errors.Join(rename("new"), rename("new")))
	if lost := two.recoverAll().Lost; len(lost) != 1 || one.show("new").ID != id || one.snapshots()[0].Volume != "new" {
		t.Errorf("lost: %+v; snapshots: %+v", lost, one.snapshots())
	}
	one.create("db")
	two.mount("new", "w")
}

func TestAnUpdateOfAVolumeInUseSaysWhenItCounts(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	n.mount("db", "w")
	v, err := n.Update(t.Context(), UpdateRequest{Volume: "db", SubPath: new("data"), Labels: map[string]string{"a": "1", "b": "2"}})
	if n.must(err); len(v.Warnings) != 1 || v.SubPath != "data" {
		t.Errorf("got %+v", v)
	}
	v, err = n.Update(t.Context(), UpdateRequest{Volume: "db", Labels: map[string]string{"a": ""}})
	if n.must(err); len(v.Warnings) != 0 || !maps.Equal(v.Labels, map[string]string{"b": "2"}) {
		t.Errorf("got %+v", v)
	}
	wantClass(t, second(n.Update(t.Context(), UpdateRequest{Volume: "db", Access: volume.SingleNodeSingleWriter})), volume.ErrInUse)
	n.recoverAll()
	n.mount("db", "w")
	n.unmount("db", "w")
	if n.mount("db", "w"); n.show("db").Claims[0].SubPath != "data" {
		t.Error("the change never took effect")
	}
}

func TestSnapshotsOfAGroupAreOfOneInstantAndAllOrNone(t *testing.T) {
	t.Parallel()
	names := []string{"b", "a", "c"}
	for event, killed := int64(1), true; killed; event++ {
		w := newWorld()
		n := startNode(t, w, "one", nil)
		for _, name := range names {
			n.create(name)
			n.mount(name, "w")
		}
		w.takeCalls()
		n.fuse.Store(event)
		result, err := n.CreateSnapshots(t.Context(), CreateSnapshotsRequest{Volumes: names, Name: "s"})
		calls := w.takeCalls()
		if killed = n.plugin.killed(); !killed && (err != nil || result.Snapshots[0].Name != "s.b" || result.Snapshots[0].Existed) || strings.Contains(calls, "CreateSnapshot") && strings.LastIndex(calls, "Freeze") > strings.Index(calls, "CreateSnapshot") {
			t.Fatalf("got %+v, %v, after %q", result, err, calls)
		}
		n.restart()
		n.recoverAll()
		if got := len(n.snapshots()); got%len(names) != 0 || got != len(w.snapshots) {
			t.Fatalf("a kill at event %d left %d records and %d snapshots", event, got, len(w.snapshots))
		}
		n.must(second(n.Drain(t.Context(), DrainRequest{})))
		if n.must(n.Close()); len(w.violations) > 0 {
			t.Fatal(w.violations)
		}
	}
}

func TestAGroupWithOneFailureLeavesNoSnapshot(t *testing.T) {
	for _, call := range []string{"Freeze", "CreateSnapshot"} {
		w := newWorld()
		n := startNode(t, w, "one", nil)
		for _, name := range []string{"a", "b"} {
			n.create(name)
			n.mount(name, "w")
		}
		w.setFault(func(_ context.Context, made, name string, _ bool) error {
			if made == call && name == "b" {
				return errInternal
			}
			return nil
		})
		wantClass(t, second(n.CreateSnapshots(t.Context(), CreateSnapshotsRequest{Volumes: []string{"a", "b"}, Name: "s"})), errInternal)
		if len(n.snapshots())+len(w.snapshots) > 0 {
			t.Errorf("a failed %s left %+v", call, n.snapshots())
		}
	}
}

func TestOneAgentTakesEachScheduledSnapshotAndPrunesOnlyThose(t *testing.T) {
	t.Parallel()
	w, one, two := startPair(t)
	one.run(t)
	two.run(t)
	one.createWith("db", Policy{SnapshotEvery: time.Second, SnapshotKeep: 1})
	one.must(one.snapshot("db"))
	seen := map[string]bool{}
	eventually(t, "three were taken and two are left", func() bool {
		now := one.snapshots()
		for _, s := range now {
			seen[s.Name] = true
		}
		return len(seen) > 3 && len(now) == 2 && now[0].State == StateCreated && now[1].Name == "of-db"
	})
	one.must(second(one.Update(t.Context(), UpdateRequest{Volume: "db", Policy: &Policy{}})))
	w.mu.Lock()
	defer w.mu.Unlock()
	if taken := len(w.polls) - 1; taken > len(seen)+1 { // one more may have begun since
		t.Errorf("the backend took %d snapshots under %d names", taken, len(seen))
	}
}

func TestAVolumeFailsOverOnlyFromANodeThatIsSilent(t *testing.T) {
	t.Parallel()
	w, one, two := startPair(t)
	one.createWith("db", Policy{Failover: 300 * time.Millisecond})
	one.create("manual")
	one.mount("db", "w")
	one.mount("manual", "w")
	wantNode := func(state NodeState) {
		t.Helper()
		eventually(t, "node one is "+string(state), func() bool {
			listed, err := two.ListNodes(t.Context(), ListNodesRequest{})
			return err == nil && listed.Nodes[0].State == state
		})
	}
	wantNode(NodeNoAgent)
	wantClass(t, two.tryMount("db", "w"), volume.ErrConflict)
	ctx, die := context.WithCancel(t.Context())
	dead := make(chan error)
	go func() { dead <- one.Run(ctx) }()
	eventually(t, "node one is a member", func() bool {
		nodes, _ := two.ladder.Members.Nodes(t.Context())
		return nodes["one"].Member && nodes["one"].Alive
	})
	wantClass(t, two.tryMount("db", "w"), volume.ErrConflict)
	wantClass(t, second(two.RemoveNode(t.Context(), RemoveNodeRequest{Node: "one"})), volume.ErrInUse)
	die()
	one.must(<-dead)
	wantNode(NodeSilent)
	wantClass(t, two.tryMount("db", "w"), volume.ErrUnavailable)
	two.plugin.info.Lacks = []volume.Capability{volume.CanFence}
	time.Sleep(300 * time.Millisecond)
	wantClass(t, two.tryMount("db", "w"), volume.ErrConflict)
	two.plugin.info.Lacks = nil
	w.takeCalls()
	if two.mount("db", "w"); !strings.HasPrefix(w.takeCalls(), "Fence Attach") || !two.show("manual").Nodes[0].Silent {
		t.Error("the silent node was not fenced first, or is not shown so")
	}
	wantClass(t, two.tryMount("manual", "w"), volume.ErrConflict)
	wantClass(t, second(two.RemoveNode(t.Context(), RemoveNodeRequest{Node: "one"})), volume.ErrInUse)
	if result, err := two.DetachAll(t.Context(), DetachAllRequest{Node: "one"}); err != nil || !slices.Equal(result.Detached, []string{"manual"}) {
		t.Errorf("got %+v, %v", result, err)
	}
	two.must(second(two.RemoveNode(t.Context(), RemoveNodeRequest{Node: "one"})))
	two.must(second(two.Drain(t.Context(), DrainRequest{})))
	if listed, _ := two.ListNodes(t.Context(), ListNodesRequest{}); len(listed.Nodes) != 1 || listed.Nodes[0].State != NodeDrained {
		t.Errorf("got %+v", listed)
	}
}

func TestEventsSayWhoDidWhatAndStayBounded(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	ctx := WithCaller(t.Context(), "api", "uid 7")
	n.must(second(n.Provision(ctx, ProvisionRequest{Name: "db", Size: 1})))
	next, stop := iter.Pull2(n.Events(t.Context(), EventsRequest{Volume: "db", Follow: true}))
	defer stop()
	if event, _, _ := next(); event.Action != "Provision" || event.Door != "api" || event.Caller != "uid 7" {
		t.Errorf("got %+v", event)
	}
	n.create("other")
	n.mount("db", "w")
	n.mount("db", "w")
	_ = n.delete("db")
	n.unmount("db", "w")
	n.must(n.delete("db"))
	for _, want := range []string{"SetUp workload w true", "Delete  false", "TearDown workload w true", "Delete  true"} {
		if event, _, _ := next(); fmt.Sprint(event.Action, " ", event.Detail, " ", event.Error == "") != want {
			t.Errorf("got %+v, want %s", event, want)
		}
	}
	n.restart()
	for range 10_000 {
		n.store.History.Add(ctx, "db", "Test", strings.Repeat("x", 2000), nil)
	}
	count := 0
	for _, err := range n.Events(t.Context(), EventsRequest{}) {
		n.must(err)
		count++
	}
	if count < 1500 || count > 4000 {
		t.Errorf("%d events are kept", count)
	}
}
