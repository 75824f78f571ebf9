package manager

import (
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

func startPair(t *testing.T) (w *world, one, two *node) {
	w, shared := newWorld(), &memoryCluster{values: map[string]string{}}
	return w, startNode(t, w, "one", shared), startNode(t, w, "two", shared)
}

func TestATakeOverFencesFirstAndTheLoserStaysAway(t *testing.T) {
	w, one, two := startPair(t)
	one.create("db")
	one.mount("db", "old")
	wantClass(t, two.tryMount("db", "new"), volume.ErrConflict)

	w.setFault(failing("Fence", false, errInjected))
	takeOver := SetUpRequest{Volume: "db", Workload: "new", TakeOver: true}
	_, err := two.SetUp(t.Context(), takeOver)
	wantClass(t, err, volume.ErrUnavailable)
	w.setFault(nil)
	w.takeCalls()
	_, err = two.SetUp(t.Context(), takeOver)
	two.must(err)
	if got, want := w.takeCalls(), "Fence Attach Connect MountDevice SetUp"; got != want {
		t.Fatalf("called %q, want %q", got, want)
	}

	two.unmount("db", "new")
	one.reboot()
	if lost := one.recoverAll().Lost; len(lost) != 1 {
		t.Fatalf("lost: %+v", lost)
	}
	if v := one.show("db"); v.State != StateCreated || len(v.Claims) != 0 || !strings.Contains(v.LastError, "taken") {
		t.Fatalf("on the node that lost it: %+v", v)
	}
	one.mount("db", "old")
}

func TestALiveNodeWithClaimsIsEvictedOnlyByForce(t *testing.T) {
	_, one, two := startPair(t)
	one.create("db")
	one.mount("db", "w")
	one.run(t)
	eventually(t, "node one is alive", func() bool { alive, _ := two.ladder.Members.Alive(t.Context(), "one"); return alive })
	_, err := two.Detach(t.Context(), DetachRequest{Volume: "db", Node: "one"})
	wantClass(t, err, volume.ErrInUse)
	_, err = two.Detach(t.Context(), DetachRequest{Volume: "db", Node: "one", Force: true})
	two.must(err)
	eventually(t, "node one cleans up", func() bool { v := one.show("db"); return len(v.Claims) == 0 && v.State == StateCreated })
}

func TestMountedVolumesDoNotNeedTheCluster(t *testing.T) {
	_, one, two := startPair(t)
	one.create("db")
	one.create("cold")
	one.mount("db", "a")
	one.offline.Store(true)
	one.restart()
	one.recoverAll()
	one.mount("db", "b")
	one.wantState("db", StateInUse)
	wantClass(t, one.tryMount("cold", "a"), volume.ErrUnavailable)
	one.unmount("db", "a")
	if left := one.unmount("db", "b").Releasing; len(left) != 1 {
		t.Fatalf("releasing: %+v", left)
	}
	wantClass(t, two.tryMount("db", "c"), volume.ErrConflict)
	one.run(t)
	one.offline.Store(false)
	eventually(t, "the other node can have it", func() bool { return two.tryMount("db", "c") == nil })
}

func TestMountsAfterARebootWaitForTheCluster(t *testing.T) {
	w, one, _ := startPair(t)
	one.create("db")
	one.mount("db", "w")
	one.offline.Store(true)
	one.reboot()
	w.takeCalls()
	one.recoverAll()
	if calls := w.takeCalls(); calls != "" {
		t.Fatalf("called %q for a volume that may have moved", calls)
	}
	one.run(t)
	one.offline.Store(false)
	eventually(t, "the claim is restored", func() bool { return one.show("db").State == StateInUse })
}

func TestOnlyTheWriterCopiesAMountedVolume(t *testing.T) {
	_, one, two := startPair(t)
	one.create("db")
	one.mount("db", "w")
	clone := ProvisionRequest{Name: "copy", Clone: "db"}
	_, err := two.Provision(t.Context(), clone)
	wantClass(t, err, volume.ErrConflict)
	_, err = one.Provision(t.Context(), clone)
	one.must(err)
}

func TestAnEmptiedCatalogIsNotTakenForADeletion(t *testing.T) {
	_, one, _ := startPair(t)
	one.create("db")
	one.mount("db", "w")
	one.ladder.Workers.Wait()
	clear(one.shared.values)
	if result := one.recoverAll(); len(result.Lost) != 0 {
		t.Fatalf("lost: %+v", result.Lost)
	}
	one.wantState("db", StateInUse)
}

func TestTheHolderGrowsAVolumeForAnotherNode(t *testing.T) {
	_, one, two := startPair(t)
	one.create("db")
	one.mount("db", "w")
	_, err := two.Expand(t.Context(), ExpandRequest{Volume: "db", Size: 2 << 20})
	wantClass(t, err, volume.ErrInUse)
	one.run(t)
	eventually(t, "node one is alive", func() bool { alive, _ := two.ladder.Members.Alive(t.Context(), "one"); return alive })
	if v, err := two.Expand(t.Context(), ExpandRequest{Volume: "db", Size: 2 << 20}); err != nil || v.Size != 2<<20 || v.PendingSize != 0 {
		t.Fatalf("%+v, %v", v, err)
	}
}

func TestADeleteThatOvertakesAnotherNodesCreateLeaksNothing(t *testing.T) {
	for _, noTokenSearch := range []bool{false, true} {
		w, one, two := startPair(t)
		w.noTokenSearch = noTokenSearch
		finish := holdUp(w, "Provision", func() error {
			_, err := one.Provision(t.Context(), ProvisionRequest{Name: "db", Size: 1 << 20})
			return err
		})
		_, err := two.Delete(t.Context(), DeleteRequest{Volume: "db"})
		two.must(err)
		if err := finish(); err == nil || len(w.disks) > 0 {
			t.Fatalf("the create returned %v, and the backend has %d volumes", err, len(w.disks))
		}
	}
}

func TestAJoinCanBeRepeatedAfterAnyFailedRequest(t *testing.T) {
	t.Parallel()
	for failAt, done := 1, false; !done; failAt++ {
		w, member, _ := startPair(t)
		alone := startNode(t, w, "three", nil)
		alone.create("db")
		alone.create("logs")
		alone.mount("logs", "w")
		alone.must(alone.Close())
		config, requests := alone.config, 0
		config.Cluster = link{member.shared, func() error {
			if requests++; requests == failAt {
				return errInjected
			}
			return nil
		}}
		_, err := Join(t.Context(), config)
		if done = requests < failAt; !done {
			wantClass(t, err, volume.ErrUnavailable)
			_, err = Join(t.Context(), config)
		}
		alone.must(err)
		member.mount("db", "w")
		wantClass(t, member.tryMount("logs", "w"), volume.ErrConflict)
		alone.shared = member.shared
		alone.open()
		alone.recoverAll()
		alone.wantState("logs", StateInUse)
	}
}

func TestJoinMovesAllOrReportsAClash(t *testing.T) {
	w, member, _ := startPair(t)
	member.create("db")
	alone := startNode(t, w, "three", nil)
	alone.create("db")
	alone.create("logs")
	alone.mount("logs", "w")
	alone.must(alone.Close())
	config := alone.config
	config.Cluster = member.config.Cluster
	_, err := Open(t.Context(), config)
	wantClass(t, err, volume.ErrConflict)
	_, err = Join(t.Context(), config)
	wantClass(t, err, volume.ErrConflict)
	_, err = member.Get(t.Context(), GetRequest{Volume: "logs"})
	wantClass(t, err, volume.ErrNotFound)

	_, err = member.Delete(t.Context(), DeleteRequest{Volume: "db"})
	member.must(err)
	if result, err := Join(t.Context(), config); err != nil || result.Volumes != 2 {
		t.Fatalf("%+v, %v", result, err)
	}
	if v := member.show("logs"); len(v.Claims) != 1 || v.Claims[0].Node != "three" {
		t.Fatalf("seen from another node: %+v", v)
	}
	_, err = Open(t.Context(), alone.config)
	wantClass(t, err, volume.ErrInvalid)
	alone.shared = member.shared
	alone.open()
	alone.unmount("logs", "w")
	member.mount("logs", "w")
}
