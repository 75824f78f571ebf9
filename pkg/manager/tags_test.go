package manager

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

// lister is a fake whose backend keeps tags.
type lister struct{ *fake }

func (l lister) List(context.Context, volume.ListRequest) (list volume.ListResult, _ error) {
	l.w.mu.Lock()
	defer l.w.mu.Unlock()
	for handle, disk := range l.w.disks {
		list.Volumes = append(list.Volumes, volume.Volume{Handle: handle, Size: disk.size, Tags: disk.tags})
	}
	return list, nil
}

// tagger is a lister that can change them.
type tagger struct{ lister }

func (t tagger) SetTags(ctx context.Context, r volume.SetTagsRequest) error {
	return t.do(ctx, "SetTags", r.Volume, func(disk *fakeDisk, _ *presence) error {
		disk.tags = r.Volume.Tags
		return nil
	})
}

func (n *node) reopenWithTagger() {
	n.must(n.Close())
	n.config.Plugins = []volume.Plugin{tagger{lister{n.plugin}}}
	m, err := Open(context.Background(), n.config)
	n.must(err)
	n.Manager = m
}

func (n *node) rename(name, to string) Volume {
	n.t.Helper()
	v, err := n.Rename(context.Background(), RenameRequest{Volume: name, Name: to})
	n.must(err)
	return v
}

func (n *node) setPolicy(name string, policy Policy) {
	n.t.Helper()
	n.must(second(n.Update(context.Background(), UpdateRequest{Volume: name, Policy: &policy})))
}

// rebuildWithTags first removes the named files of the root.
func (n *node) rebuildWithTags(lost ...string) (warnings string) {
	n.t.Helper()
	n.must(n.Close())
	for _, name := range lost {
		n.must(os.RemoveAll(filepath.Join(n.config.Root, name)))
	}
	n.config.Plugins = []volume.Plugin{lister{n.plugin}}
	return strings.Join(n.rebuild().Warnings, "\n")
}

func (n *node) rollBack(name string) Volume {
	n.t.Helper()
	v, err := n.Rollback(context.Background(), RollbackRequest{Volume: name, Snapshot: "of-" + name})
	n.must(err)
	return v
}

func TestARebuildFromTagsAloneDestroysAndHidesNothing(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	keep := Policy{KeepDeleted: time.Hour}
	n.create("renamed")
	n.must(second(n.Rename(t.Context(), RenameRequest{Volume: "renamed", Name: "other"})))
	n.create("renamed")
	n.createWith("deleted", keep)
	n.must(n.delete("deleted"))
	n.createWith("reused", keep)
	n.must(n.delete("reused"))
	n.create("reused")
	n.reopenWithTagger() // as the tags of a rollback are otherwise those of an unfinished one
	n.createWith("back", keep)
	n.must(n.snapshot("back"))
	n.rollBack("back")
	n.rollBack("back")
	n.createWith("protected", Policy{Protect: true})
	before, disks := n.list(ListRequest{}), n.w.count()

	warnings := n.rebuildWithTags("state.db", "receipts")
	for range 2 { // the second time from the new records
		n.recoverAll()
		if after := n.list(ListRequest{}); len(after) != disks || n.w.count() != disks {
			t.Fatalf("of %d disks, %d are left and %d are listed", disks, n.w.count(), len(after))
		}
		for _, was := range before {
			now, err := n.Get(t.Context(), GetRequest{ID: was.ID})
			if err != nil || now.Handle != was.Handle || now.Name != was.Name && was.Name != "other" {
				t.Errorf("volume %s on %s is now %s on %s (%v)", was.Name, was.Handle, now.Name, now.Handle, err)
			}
		}
		n.rebuildWithTags()
	}
	for _, v := range n.list(ListRequest{}) {
		if strings.Contains(v.Name, ".") && !strings.Contains(warnings, v.Name) {
			t.Errorf("nothing told of %s: %s", v.Name, warnings)
		}
	}
	if !strings.Contains(warnings, "known only by their tags") {
		t.Errorf("the warnings are: %s", warnings)
	}
	for name, want := range map[string]Policy{"protected": {Protect: true}, "deleted": keep, "back": keep, "reused": {}} {
		if got := n.show(name).Policy; got != want {
			t.Errorf("%s has the policy %+v, want %+v", name, got, want)
		}
	}
}

func TestARebuildGivesTheLastNameAndGuards(t *testing.T) {
	guards := Policy{Protect: true, Retain: true, KeepDeleted: time.Hour}
	for _, lost := range [][]string{{"state.db"}, {"state.db", "receipts"}} {
		n := startNode(t, newWorld(), "one", nil)
		n.reopenWithTagger()
		was := n.createWith("db", Policy{})
		n.createWith("new", Policy{Protect: true})
		n.rename("new", "open")
		n.setPolicy("open", Policy{})
		n.rename("db", "new")
		n.must(second(n.Update(t.Context(), UpdateRequest{Volume: "new", Policy: &guards, SubPath: new("data")})))
		n.rebuildWithTags(lost...)
		if v := n.show("new"); v.ID != was.ID || v.Policy != guards || v.SubPath != "data" || n.show("open").Protect {
			t.Errorf("without %s there are %+v", lost, n.list(ListRequest{}))
		}
	}
}

func TestARecoveryFinishesTheCopiesOfARename(t *testing.T) {
	for _, lost := range [][]string{{"state.db"}, {"state.db", "receipts"}} {
		n := startNode(t, newWorld(), "one", nil)
		n.create("db")
		n.afterCommit.Store(new(func(string) { n.fuse.Store(1) }))
		receipt := filepath.Join(n.config.Root, "receipts", n.show("db").ID)
		before, err := os.ReadFile(receipt)
		n.must(err)
		_, _ = n.Rename(t.Context(), RenameRequest{Volume: "db", Name: "new"})
		n.afterCommit.Store(nil)
		n.must(os.WriteFile(receipt, before, 0o600)) // a killed process would not have written it
		n.restart()
		n.reopenWithTagger()
		n.recoverAll()
		n.rebuildWithTags(lost...)
		n.show("new")
	}
}

func TestTagsFollowOnceTheBackendIsBack(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.reopenWithTagger()
	n.create("db")
	n.w.setFault(failing("SetTags", false, errInjected))
	if v := n.rename("db", "new"); len(v.Warnings) != 1 || len(n.recoverAll().Failed) > 0 {
		t.Errorf("the warnings are %q", v.Warnings)
	}
	n.w.setFault(nil)
	n.recoverAll()
	n.rebuildWithTags("state.db", "receipts")
	n.show("new")
}

func TestTagsFollowOnceThePluginIsConfiguredAgain(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	n.must(n.Close())
	n.config.Plugins = []volume.Plugin{&fake{w: n.w, name: "other"}}
	m, err := Open(t.Context(), n.config)
	n.must(err)
	n.Manager = m
	if v := n.rename("db", "new"); len(v.Warnings) != 1 {
		t.Errorf("the warnings are %q", v.Warnings)
	}
	n.recoverAll()
	n.reopenWithTagger()
	n.recoverAll()
	n.rebuildWithTags("state.db", "receipts")
	n.show("new")
}

func TestTagsFollowARekeyThatARecoveryOrACancelEnds(t *testing.T) {
	for _, c := range []struct {
		failing string
		cancel  bool
	}{{"AddKey", false}, {"RemoveKey", false}, {"RemoveKey", true}} {
		n := layeredNode(t)
		n.reopenWithTagger()
		n.seed("db")
		n.w.setFault(failing(c.failing, false, volume.ErrUnavailable))
		wantClass(t, second(n.Update(t.Context(), UpdateRequest{Volume: "db", Layer: under("second")})), volume.ErrUnavailable)
		if n.w.setFault(nil); c.cancel {
			n.must(second(n.Cancel(t.Context(), CancelRequest{Volume: "db"})))
		} else {
			n.recoverAll()
		}
		n.rebuildWithTags("state.db", "receipts")
		if got := n.show("db").Layer; got != under("second") {
			t.Errorf("%+v: it has the layer %+v", c, got)
		}
	}
}

func TestAnOlderCatalogGetsTheLastNameAndGuards(t *testing.T) {
	_, one, _ := startPair(t)
	one.create("held")
	one.create("db")
	one.createWith("undeleted", Policy{KeepDeleted: time.Hour})
	one.reopenWithTagger()
	one.must(one.delete("undeleted"))
	backup := maps.Clone(one.shared.values)
	one.must(second(one.Undelete(t.Context(), UndeleteRequest{Volume: "undeleted"})))
	idle := one.rename("db", "idle")
	one.setPolicy("idle", Policy{Retain: true})
	one.restart() // with a plugin that cannot change tags
	held := one.rename("held", "db")
	one.setPolicy("db", Policy{Protect: true})
	one.mount("db", "w")
	one.ladder.Workers.Wait()
	one.shared.values = backup
	one.rebuildWithTags()
	if a, b := one.show("idle"), one.show("db"); a.ID != idle.ID || !a.Retain || b.ID != held.ID || !b.Protect || len(b.Claims) != 1 || one.show("undeleted").State != StateCreated {
		t.Errorf("there are %+v", one.list(ListRequest{}))
	}
}

func TestAJoinLeavesNoOlderName(t *testing.T) {
	w, member, _ := startPair(t)
	alone := startNode(t, w, "three", nil)
	alone.create("db")
	alone.must(alone.Close())
	config := alone.config
	config.Cluster = link{member.shared, func() error { // it is interrupted once the record has moved
		if _, err := member.Get(t.Context(), GetRequest{Volume: "db"}); err == nil {
			return errInjected
		}
		return nil
	}}
	wantClass(t, second(Join(t.Context(), config)), volume.ErrUnavailable)
	member.rename("db", "new")
	alone.must(second(Join(t.Context(), config)))
	receipts, err := os.ReadDir(filepath.Join(config.Root, "receipts"))
	if all := member.list(ListRequest{}); len(all) != 1 || all[0].Name != "new" || len(receipts) > 0 || err != nil {
		t.Errorf("there are %+v, and the receipts %v (%v)", all, receipts, err)
	}
}

func TestAVolumeThatBerthMadeKeepsItsIdThroughForgetAndImport(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	n.must(n.snapshot("db"))
	id := n.show("db").ID
	for range 2 { // the second time after a rollback
		forgotten, err := n.Forget(t.Context(), ForgetRequest{Volume: "db"})
		n.must(err)
		n.must(second(n.Import(t.Context(), *forgotten.Import)))
		if n.rebuildWithTags("state.db"); n.show("db").ID != id {
			t.Fatalf("its id was %s, and is %s", id, n.show("db").ID)
		}
		n.rollBack("db")
	}
}

func TestFormerStorageIsNotImportedUnderTheIdOfItsVolume(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	was := n.createWith("db", Policy{KeepDeleted: time.Hour})
	n.must(n.snapshot("db"))
	now := n.rollBack("db")
	n.must(second(n.Forget(t.Context(), ForgetRequest{Volume: n.list(ListRequest{Deleted: true})[0].Name})))
	old, err := n.Import(t.Context(), ImportRequest{Name: "old", Handle: was.Handle})
	if n.must(err); old.ID == now.ID || n.show("db").Handle != now.Handle {
		t.Errorf("got %+v", old)
	}
}

func TestAnOlderCatalogLeavesARolledBackVolumeItsStorage(t *testing.T) {
	for _, backupFirst := range []bool{false, true} {
		w, one, _ := startPair(t)
		one.createWith("db", Policy{KeepDeleted: time.Hour})
		one.mount("db", "w")
		one.unmount("db", "w")
		one.must(one.snapshot("db"))
		backup := maps.Clone(one.shared.values)
		now := one.rollBack("db")
		if !backupFirst {
			backup = maps.Clone(one.shared.values)
		}
		one.mount("db", "w")
		one.ladder.Workers.Wait()
		one.shared.values = backup
		one.rebuildWithTags()
		v, _, err := one.store.Catalog.ByID(t.Context(), now.ID)
		if one.must(err); v.Handle != now.Handle || v.Tags != w.disks[now.Handle].tags || w.count() != 2 {
			t.Errorf("got %+v, want it on %s", v, now.Handle)
		}
		if slices.ContainsFunc(one.list(ListRequest{Deleted: true}), func(kept Volume) bool { return kept.Handle == now.Handle }) {
			t.Error("its storage is to be destroyed")
		}
	}
}
