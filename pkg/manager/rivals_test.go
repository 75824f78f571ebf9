package manager

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// These tests are about backend volumes that have one name in their tags.

// startWithSnapshot returns a node whose volume db has a snapshot, and is kept once deleted.
func startWithSnapshot(t *testing.T, retags bool, spec volume.Spec) (*node, Volume) {
	n := startNode(t, newWorld(), "one", nil)
	if retags {
		n.reopenWithTagger()
	}
	v, err := n.Provision(t.Context(), ProvisionRequest{Name: "db", Size: 1 << 20, Options: Options{Spec: spec, Policy: Policy{KeepDeleted: 72 * time.Hour, Retain: true}}})
	n.must(err)
	n.mount("db", "w")
	n.unmount("db", "w")
	n.must(n.snapshot("db"))
	return n, v
}

// abandonRollback leaves at the backend the new storage of a rollback that did not end.
func (n *node) abandonRollback(t *testing.T, name string) {
	t.Helper()
	n.w.setFault(func(_ context.Context, call, _ string, after bool) error {
		if call == "Provision" && after || call == "Delete" && !after {
			return errInjected
		}
		return nil
	})
	wantClass(t, second(n.Rollback(t.Context(), RollbackRequest{Volume: name, Snapshot: "of-" + name})), errInjected)
	n.w.setFault(nil)
}

// wantNames compares the volumes' names, up to any token, and checks that the warnings have those with one.
func (n *node) wantNames(warnings string, want ...string) {
	n.t.Helper()
	var got []string
	for _, v := range n.list(ListRequest{}) {
		name, _, aside := strings.Cut(v.Name, "-")
		if got = append(got, name); aside && !strings.Contains(warnings, "is volume "+v.Name) {
			n.t.Fatalf("nothing told of %s: %s", v.Name, warnings)
		}
	}
	if !slices.Equal(got, want) {
		n.t.Fatalf("there are %q, want %q", got, want)
	}
}

func TestFormerStorageGetsNeitherNameNorIdHoweverFullTheTags(t *testing.T) {
	t.Parallel()
	for length := 2; length <= 62; length += 6 {
		n, was := startWithSnapshot(t, true, volume.Spec{FS: "ext4", Layer: under(strings.Repeat("k", length))})
		now := n.rollBack("db")
		n.wantNames(n.rebuildWithTags("state.db", "receipts"), "db", "db.older")
		byID, _ := n.Get(t.Context(), GetRequest{ID: was.ID}) // the id may not have fitted
		if n.show("db").Handle != now.Handle || byID.Handle == was.Handle {
			t.Errorf("with a secret of %d bytes there are %+v", length, n.list(ListRequest{}))
		}
	}
}

func TestAnUnfinishedReplacementNeverGetsTheName(t *testing.T) {
	for _, lost := range [][]string{{"state.db"}, {"state.db", "receipts"}} {
		n, was := startWithSnapshot(t, true, volume.Spec{})
		n.abandonRollback(t, "db")
		n.wantNames(n.rebuildWithTags(lost...), "db", "db.copy")
		if now := n.show("db"); now.Handle != was.Handle || now.ID != was.ID {
			t.Errorf("without %s it is %+v", lost, now)
		}
	}
}

func TestARecoveryFinishesTheTagsOfAReplacement(t *testing.T) {
	n, _ := startWithSnapshot(t, true, volume.Spec{})
	n.w.setFault(failing("SetTags", false, volume.ErrConflict))
	was := n.rollBack("db")
	n.w.setFault(nil)
	n.recoverAll()
	n.rebuildWithTags("state.db", "receipts")
	if now := n.show("db"); len(was.Warnings) != 1 || now.Handle != was.Handle || now.ID != was.ID {
		t.Errorf("it was %+v, and is %+v", was, now)
	}
}

func TestNoReplacementWinsWhereTagsCannotChange(t *testing.T) {
	for _, finished := range []bool{false, true} {
		n, was := startWithSnapshot(t, false, volume.Spec{})
		if finished {
			n.rollBack("db")
		} else {
			n.abandonRollback(t, "db")
		}
		n.wantNames(n.rebuildWithTags("state.db", "receipts"), "db.rival", "db.rival")
		wantClass(t, second(n.Get(t.Context(), GetRequest{ID: was.ID})), volume.ErrNotFound)

		all := n.list(ListRequest{})
		forgotten, err := n.Forget(t.Context(), ForgetRequest{Volume: all[0].Name})
		n.must(err)
		forgotten.Import.Name = "db"
		if v, err := n.Import(t.Context(), *forgotten.Import); err != nil || v.ID != was.ID {
			t.Errorf("an import gave %+v, %v", v, err)
		}
	}
}

func TestAReplacementWithNoRivalGetsTheNameWhereTagsCannotChange(t *testing.T) {
	n, was := startWithSnapshot(t, false, volume.Spec{})
	n.setPolicy("db", Policy{})
	n.rollBack("db")
	if warnings := n.rebuildWithTags("state.db", "receipts"); n.show("db").ID != was.ID || !strings.Contains(warnings, "check its contents") {
		t.Errorf("there are %+v: %s", n.list(ListRequest{}), warnings)
	}
}

func TestRivalsWithNoTimeDoNotGetTheName(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	n.rename("db", "other")
	n.create("db")
	for _, disk := range n.w.disks { // as the first release tags them
		origin := record.ParseOrigin(disk.tags)
		disk.tags.Origin = record.Origin{Root: origin.Root, Node: origin.Node}.Tag()
	}
	warnings := n.rebuildWithTags("state.db", "receipts")
	if n.wantNames(warnings, "db.rival", "db.rival"); !strings.Contains(warnings, "whether they had a sub-path") {
		t.Errorf("the warnings are: %s", warnings)
	}
}

func TestUndeletedStorageOutranksLaterStorageOfItsName(t *testing.T) {
	n, was := startWithSnapshot(t, true, volume.Spec{})
	n.rollBack("db")
	first := n.list(ListRequest{Deleted: true})[0].Name
	n.rollBack("db")
	n.rename("db", "last")
	n.must(second(n.Undelete(t.Context(), UndeleteRequest{Volume: first})))
	n.wantNames(n.rebuildWithTags("state.db", "receipts"), "db", "db.older", "last")
	if now := n.show("db"); now.Handle != was.Handle {
		t.Errorf("it is %+v", now)
	}
}

func TestAnOlderCatalogGivesNoUnfinishedReplacementTheName(t *testing.T) {
	_, one, _ := startPair(t)
	one.create("other")
	one.reopenWithTagger()
	backup := maps.Clone(one.shared.values)
	was := one.createWith("db", Policy{})
	one.must(one.snapshot("db"))
	one.abandonRollback(t, "db")
	one.ladder.Workers.Wait()
	one.shared.values = backup
	if one.wantNames(one.rebuildWithTags(), "db", "db.copy", "other"); one.show("db").Handle != was.Handle {
		t.Errorf("there are %+v", one.list(ListRequest{}))
	}
}

func TestACatalogFromDuringAReplacementDestroysNothing(t *testing.T) {
	for _, mounted := range []bool{false, true} {
		w, one, _ := startPair(t)
		one.reopenWithTagger()
		one.seed("db")
		one.must(one.snapshot("db"))
		backup := maps.Clone(one.shared.values)
		one.afterCommit.Store(new(func(what string) {
			if what == "created" {
				backup = maps.Clone(one.shared.values)
			}
		}))
		now := one.rollBack("db")
		if one.afterCommit.Store(nil); mounted {
			one.mount("db", "w")
		}
		one.ladder.Workers.Wait()
		one.shared.values = backup
		warnings := one.rebuildWithTags()
		one.recoverAll()
		if w.disks[now.Handle] == nil || !slices.ContainsFunc(one.list(ListRequest{}), func(v Volume) bool { return v.Handle == now.Handle }) {
			t.Errorf("there are %+v: %s", one.list(ListRequest{}), warnings)
		}
		if mounted && one.show("db").Handle != now.Handle {
			t.Errorf("it is not on the storage that is mounted: %s", warnings)
		}
	}
}
