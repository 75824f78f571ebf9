package manager

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

func TestARepeatSaysThatItChangedNothing(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.seed("db")
	for _, repeat := range []bool{false, true} {
		s, snapshotErr := n.CreateSnapshot(t.Context(), CreateSnapshotRequest{Volume: "db", Name: "s"})
		clone, cloneErr := n.Provision(t.Context(), ProvisionRequest{Name: "a", Clone: "db"})
		restored, restoreErr := n.Provision(t.Context(), ProvisionRequest{Name: "b", FromSnapshot: "s"})
		grown, expandErr := n.Expand(t.Context(), ExpandRequest{Volume: "db", Size: 2 << 20})
		n.must(errors.Join(snapshotErr, cloneErr, restoreErr, expandErr))
		if got := []bool{s.Existed, clone.Existed, restored.Existed, grown.Unchanged}; slices.Contains(got, !repeat) {
			t.Errorf("with repeat %v: %v", repeat, got)
		}
	}
}

func TestAnEnginesRemoveSparesAnotherNodesVolume(t *testing.T) {
	_, one, two := startPair(t)
	prune := func(n *node, name string) error {
		_, err := n.Delete(t.Context(), DeleteRequest{Volume: name, OnlyIfOurs: true})
		return err
	}
	one.seed("db")
	one.seed("made")
	wantClass(t, prune(two, "db"), volume.ErrConflict)
	for _, name := range []string{"db", "made"} {
		two.mount(name, "w")
		two.unmount(name, "w")
	}
	two.must(prune(two, "db"))
	one.must(prune(one, "made"))
}

func TestARecordOfALaterReleaseIsLeftAlone(t *testing.T) {
	for name, change := range map[string]func(*record.Volume){
		"phase":   func(v *record.Volume) { v.Phase = "migrating" },
		"feature": func(v *record.Volume) { v.Phase, v.Features = record.Deleting, []record.Feature{"later"} },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld()
			n := startNode(t, w, "one", nil)
			n.seed("db")
			n.create("other")
			key := record.Volumes + n.show("db").ID
			v, err := n.store.Catalog.Volume(t.Context(), "db")
			n.must(err)
			change(v)
			n.must(n.store.Local.Commit(t.Context(), store.Put(key, v)))
			before, _ := n.store.Local.Get(t.Context(), key)
			n.wantQuietRecovery(0)
			_, forgetErr := n.Forget(t.Context(), ForgetRequest{Volume: "db", Force: true})
			_, cancelErr := n.Cancel(t.Context(), CancelRequest{Volume: "db"})
			_, createErr := n.Provision(t.Context(), ProvisionRequest{Name: "db", Size: 1})
			for _, err := range []error{n.tryMount("db", "w"), n.delete("db"), n.expand("db", 2<<20), n.snapshot("db"), n.clone("db"), forgetErr, cancelErr, createErr} {
				wantClass(t, err, volume.ErrUnsupported)
			}
			n.mount("other", "w")
			n.rebuild()
			n.wantState("db", StateUnsupported)
			if after, _ := n.store.Local.Get(t.Context(), key); !bytes.Equal(after, before) || len(w.disks) != 2 {
				t.Errorf("%s became %s", before, after)
			}
		})
	}
}

func (n *node) rebuild() RebuildResult {
	n.t.Helper()
	n.must(n.Close())
	result, err := Rebuild(context.Background(), n.config)
	n.must(err)
	n.open()
	return result
}

func TestAClusterIsRaisedOnlyOnceAllMembersCanFollow(t *testing.T) {
	w, one, _ := startPair(t)
	w.slow, one.plugin.info.AnySnapshotParameter = 2, true
	one.create("db")
	version := func() int {
		format, err := store.Read[record.Format](t.Context(), one.store.Catalog, record.FormatKey)
		one.must(err)
		return format.Version
	}
	one.must(one.shared.apply([]kv.Change{store.Put(record.Members+"elder", record.Member{})}))
	request := CreateSnapshotRequest{Volume: "db", Name: "s", Parameters: map[string]string{"force": "true"}}
	_, err := one.CreateSnapshot(t.Context(), request)
	if wantClass(t, err, volume.ErrUnsupported); !strings.Contains(err.Error(), "node elder") || version() != 1 {
		t.Fatalf("got %v, at format %d", err, version())
	}
	one.must(one.shared.apply([]kv.Change{store.Put(record.Members+"elder", record.Member{Format: 2})}))
	_, err = one.CreateSnapshot(t.Context(), request)
	if one.must(err); version() != 2 || !reflect.DeepEqual(w.parameters, slices.Repeat([]map[string]string{request.Parameters}, 3)) {
		t.Errorf("at format %d, the backend got %v", version(), w.parameters)
	}
}

func TestTheLeaseOfAnEarlierAgentDoesNotKeepItsNodeBehind(t *testing.T) {
	for name, clear := range map[string]func(*node) error{
		"recover": func(n *node) error { return second(n.Recover(t.Context(), RecoverRequest{})) },
		"drain":   func(n *node) error { return second(n.Drain(t.Context(), DrainRequest{})) },
	} {
		t.Run(name, func(t *testing.T) {
			_, one, two := startPair(t)
			one.create("db")
			protect := func() error { return second(one.Update(t.Context(), UpdateRequest{Volume: "db", Protect: new(true)})) }
			// The agent of node three has only just started.
			one.must(one.shared.apply([]kv.Change{
				store.Put(record.Members+"two", record.Member{}), store.Put(record.Alive+"two", two.store.Self.Root), store.Put(record.Alive+"three", "root"),
			}))
			if err := protect(); err == nil || !strings.Contains(err.Error(), "nodes three, two cannot") || !slices.Equal(volume.Remedies(err), []volume.Remedy{volume.DoRecover.Here()}) {
				t.Fatalf("got %v", err)
			}
			one.must(one.shared.apply([]kv.Change{kv.Delete(record.Alive + "three")}))
			two.must(clear(two))
			one.must(protect())
			if health, _ := two.Health(t.Context(), HealthRequest{}); health.StateFormat != 1 || health.CatalogFormat != 2 {
				t.Errorf("got %+v", health)
			}
		})
	}
}

// slowFarewell takes a while to give up a lease.
type slowFarewell struct{ link }

func (s slowFarewell) Announce(ctx context.Context, key string, value []byte) error {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	context.AfterFunc(ctx, func() { time.AfterFunc(200*time.Millisecond, cancel) })
	return s.link.Announce(later, key, value)
}

func TestCloseWaitsUntilTheLeaseIsGivenUp(t *testing.T) {
	_, one, two := startPair(t)
	one.store.Cluster.Shared = slowFarewell{link{one.shared, func() error { return nil }}}
	alive := func() bool { alive, _ := two.ladder.Members.Alive(t.Context(), "one"); return alive }
	one.run(t)
	eventually(t, "node one is alive", alive)
	if one.must(second(one.Drain(t.Context(), DrainRequest{}))); !alive() {
		t.Error("a drain ended the lease of an agent that runs")
	}
	if one.must(one.Close()); alive() {
		t.Error("the node is still alive")
	}
}

func TestAnOlderCatalogIsNoticedAndBroughtUpToDate(t *testing.T) {
	w, one, _ := startPair(t)
	one.create("db")
	one.seed("spared")
	var backup map[string]string
	w.setFault(func(_ context.Context, call, _ string, _ bool) error {
		if call == "Delete" {
			one.shared.mu.Lock()
			defer one.shared.mu.Unlock()
			backup = maps.Clone(one.shared.values)
			return volume.ErrInUse
		}
		return nil
	})
	wantClass(t, one.delete("spared"), volume.ErrInUse)
	w.setFault(nil)
	one.create("later")
	one.mount("db", "w")
	one.mount("later", "w")
	one.ladder.Workers.Wait()
	one.shared.values = backup

	result := one.recoverAll()
	if len(result.Lost) > 0 || len(w.disks) != 3 {
		t.Fatalf("recovery gave %+v, and left %d disks", result, len(w.disks))
	}
	_, err := one.Provision(t.Context(), ProvisionRequest{Name: "new", Size: 1})
	if !slices.Contains(volume.Remedies(err), volume.DoRebuild.Here()) {
		t.Fatalf("got %v", err)
	}
	one.rebuild()
	one.wantState("db", StateInUse)
	one.wantState("later", StateInUse)
	one.cancel("spared", "delete")
	one.unmount("db", "w")
	one.mount("db", "w")
	one.mount("spared", "w")
	if len(w.violations) > 0 {
		t.Fatal(w.violations)
	}
}

func TestForgetGivesTheImportThatUndoesIt(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.seed("db")
	request := ImportRequest{Name: "db", Handle: n.show("db").Handle, Context: map[string]string{"share": "/a"}, Options: Options{SubPath: "data"}}
	_, forgetErr := n.Forget(t.Context(), ForgetRequest{Volume: "db"})
	v, err := n.Import(t.Context(), request)
	if n.must(errors.Join(forgetErr, err)); len(v.Warnings) != 1 {
		t.Errorf("another sub-path gave the warnings %q", v.Warnings)
	}
	request.Context = map[string]string{"share": "/b"}
	_, err = n.Import(t.Context(), request)
	wantClass(t, err, volume.ErrConflict)
	_, err = n.Update(t.Context(), UpdateRequest{Volume: "db", Context: request.Context})
	n.must(err)
	forgotten, err := n.Forget(t.Context(), ForgetRequest{Volume: "db"})
	n.must(err)
	if v, err = n.Import(t.Context(), *forgotten.Import); err != nil || v.Context["share"] != "/b" || forgotten.Import.SubPath != "data" {
		t.Errorf("%+v gave %+v, %v", forgotten.Import, v, err)
	}
	n.mount("db", "w")
	_, err = n.Update(t.Context(), UpdateRequest{Volume: "db", MountOptions: &[]string{"noatime"}, OnlyIfUnused: true})
	wantClass(t, err, volume.ErrInUse)
}
