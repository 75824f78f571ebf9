package manager

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

func layeredNode(t *testing.T) *node {
	w := newWorld()
	w.layer = under("first")
	return startNode(t, w, "one", nil)
}

func (n *node) wantKeys(name string, keys ...string) {
	n.t.Helper()
	if v := n.show(name); !slices.Equal(n.w.disks[v.Handle].header.keys, keys) || !slices.Contains(keys, v.Layer.Secret) {
		n.t.Fatalf("%s has the secret %q and the header %+v, want %q", name, v.Layer.Secret, n.w.disks[v.Handle].header, keys)
	}
}

func TestALayerIsMadeAndClosedThroughAKillAtAnyEvent(t *testing.T) {
	t.Parallel()
	for event, killed := int64(1), true; killed; event++ {
		for _, again := range []bool{false, true} {
			n, m := layeredNode(t), newModel()
			n.create("a")
			m.volumes["a"] = yes
			n.fuse.Store(event)
			step{Kind: "mount", Volume: "a", Workload: "x"}.run(t.Context(), n, m)
			killed = n.plugin.killed()
			if n.restart(); again {
				n.mount("a", "x")
				n.wantKeys("a", "first")
			}
			step{Kind: "unmount", Volume: "a", Workload: "x"}.run(t.Context(), n, m)
			checkConverged(t, n.w, []*node{n}, m)
			n.must(n.Close())
		}
	}
}

func TestALayersUndoIsNeverSkipped(t *testing.T) {
	n := layeredNode(t)
	n.create("a")
	n.mount("a", "x")
	clear(n.ladder.Layers)
	if left := n.unmount("a", "x").Releasing; len(left) != 1 || !strings.Contains(left[0].Error, `needs the layer "cipher"`) {
		t.Fatalf("without its layer, the release left %+v", left)
	}
	n.restart()
	n.recoverAll()
	if n.wantState("a", StateCreated); len(n.w.violations) > 0 {
		t.Fatal(n.w.violations)
	}
}

func TestAHeaderNeedsABlankDeviceAndARecordThatAllowsIt(t *testing.T) {
	for _, block := range []bool{false, true} {
		n := layeredNode(t)
		for _, name := range []string{"stranger", "lost"} {
			_, err := n.Provision(t.Context(), ProvisionRequest{Name: name, Size: 1 << 20, Options: Options{Spec: volume.Spec{Block: block, Layer: under("first")}}})
			n.must(err)
		}
		n.w.with("stranger", func(disk *fakeDisk) { disk.header = fakeHeader{volume.HeaderPresent, []string{"first"}} })
		wantClass(t, n.tryMount("stranger", "x"), volume.ErrConflict)

		n.mount("lost", "x")
		n.unmount("lost", "x")
		n.w.with("lost", func(disk *fakeDisk) { disk.content, disk.header = "", fakeHeader{} })
		wantClass(t, n.tryMount("lost", "x"), volume.ErrNeedsRepair)
		_, err := n.Wipe(t.Context(), WipeRequest{Volume: "lost"})
		n.must(err)
		n.mount("lost", "x")
	}
}

func TestCopiesKeepTheSecretOfTheirTime(t *testing.T) {
	n, ctx := layeredNode(t), t.Context()
	n.seed("a")
	snapshot, err := n.CreateSnapshot(ctx, CreateSnapshotRequest{Volume: "a", Name: "s"})
	n.must(err)
	v, err := n.Update(ctx, UpdateRequest{Volume: "a", Layer: under("second")})
	if n.must(err); v.Unchanged || snapshot.Layer != under("first") || !strings.Contains(strings.Join(v.Warnings, ""), "still open with secret first") {
		t.Fatalf("the change gave %+v, beside the snapshot %+v", v, snapshot)
	}
	n.wantKeys("a", "second")
	if v, err = n.Update(ctx, UpdateRequest{Volume: "a", Layer: under("second")}); err != nil || !v.Unchanged {
		t.Fatalf("a repeat gave %+v, %v", v, err)
	}

	_, err = n.Provision(ctx, ProvisionRequest{Name: "b", FromSnapshot: "s", Options: Options{Spec: volume.Spec{Layer: under("second")}}})
	wantClass(t, err, volume.ErrInvalid)
	_, err = n.Provision(ctx, ProvisionRequest{Name: "b", FromSnapshot: "s"})
	n.must(err)
	n.wantKeys("b", "first")
	_, err = n.Rollback(ctx, RollbackRequest{Volume: "a", Snapshot: "s"})
	n.must(err)
	n.wantKeys("a", "first")

	stored, volumeErr := n.store.Catalog.Volume(ctx, "a")
	cut, err := n.store.Catalog.Snapshot(ctx, "s")
	if volumeErr != nil || err != nil || !slices.Contains(stored.Features, record.Layers) || !slices.Contains(cut.Features, record.Layers) {
		t.Fatalf("the first release would not refuse %+v and %+v", stored, cut)
	}
}

func TestNoRollbackToASnapshotWhoseSecretIsGone(t *testing.T) {
	n, ctx := layeredNode(t), t.Context()
	n.seed("a")
	_, err := n.CreateSnapshot(ctx, CreateSnapshotRequest{Volume: "a", Name: "s"})
	n.must(err)
	_, err = n.Update(ctx, UpdateRequest{Volume: "a", Layer: under("second")})
	n.must(err)
	layer := n.ladder.Layers["cipher"]
	stored := layer.CheckSecret
	layer.CheckSecret = func(ctx context.Context, r volume.LayerRequest) error {
		if r.Volume.Layer.Secret == "first" {
			return volume.Errorf(volume.ErrInvalid, "no such secret")
		}
		return stored(ctx, r)
	}
	_, err = n.Rollback(ctx, RollbackRequest{Volume: "a", Snapshot: "s"})
	wantClass(t, err, volume.ErrInvalid)
	n.wantKeys("a", "second")
}

func TestNoOptionForALayerIsDropped(t *testing.T) {
	n, ctx := startNode(t, newWorld(), "one", nil), t.Context()
	n.seed("plain")
	sealed := Options{Spec: volume.Spec{Layer: under("first")}}
	n.must(n.Reconfigure(ctx, ReconfigureRequest{Plugins: n.config.Plugins, Classes: map[string]Class{"sealed": {Plugin: "fake", Options: sealed}}}))
	for _, request := range []ProvisionRequest{
		{Clone: "plain", Options: sealed},
		{Clone: "plain", Class: "sealed"},
		{Size: 1 << 20, Options: Options{Spec: volume.Spec{Layer: volume.LayerSpec{Name: "other"}}}},
		{Size: 1 << 20, Options: Options{Spec: volume.Spec{Layer: volume.LayerSpec{Secret: "first"}}}},
		{Size: 1 << 20, Options: Options{Spec: volume.Spec{Layer: under("not a name")}}},
	} {
		request.Name = "new"
		_, err := n.Provision(ctx, request)
		wantClass(t, err, volume.ErrInvalid)
	}
	_, err := n.Update(ctx, UpdateRequest{Volume: "plain", Layer: under("first")})
	wantClass(t, err, volume.ErrInvalid)
	_, err = n.Move(ctx, MoveRequest{Volume: "plain", Class: "sealed"})
	wantClass(t, err, volume.ErrInvalid)
}

func TestATagAlwaysNamesTheLayer(t *testing.T) {
	by := record.Actor{Node: "one", Root: strings.Repeat("r", 36)}
	for secret, want := range map[string]string{"team/db-key": "team/db-key", strings.Repeat("s", 200): ""} {
		tag := record.NewOrigin(by, volume.Spec{Access: volume.SingleNodeSingleWriter, Layer: under(secret)}, record.ClaimDefaults{SubPath: strings.Repeat("p", 200)}, record.Policy{Protect: true}).Tag()
		if got := record.ParseOrigin(volume.Tags{Origin: tag}).Layer; len(tag) > 255 || got != under(want) {
			t.Errorf("the tag %s gives %+v", tag, got)
		}
	}
}
