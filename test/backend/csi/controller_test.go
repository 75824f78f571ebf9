//go:build backends

package csi

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
)

func TestCreateKeepsTheDriversSizeAndTopology(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, csitest.Options{Zone: "a"}), t.Context()
	ssd := volume.Spec{Parameters: map[string]string{"pool": "ssd", "csi.storage.k8s.io/fstype": "ext4"}}
	v, err := r.Provision(ctx, manager.ProvisionRequest{Name: "db", Size: size + 1, Options: manager.Options{Spec: ssd}})
	must(t, err)
	want(t, "the size", v.Size, size+4<<20)
	want(t, "the topology", fmt.Sprint(v.Topology), "[map[zone:a]]")
	_, err = r.Provision(ctx, manager.ProvisionRequest{Name: "huge", Size: 2 << 40})
	wantError(t, err, volume.ErrNoSpace, "the pool is full")

	must(t, r.Reconfigure(ctx, manager.ReconfigureRequest{Plugins: []volume.Plugin{r.plugin}, Classes: map[string]manager.Class{
		"fast": {Plugin: "csi", Options: manager.Options{Spec: ssd}}, "slow": {Plugin: "csi"},
	}}))
	for class, room := range map[string]int64{"fast": 1<<40 - v.Size, "slow": 1 << 40} {
		result, err := r.Capacity(ctx, manager.CapacityRequest{Class: class})
		must(t, err)
		want(t, "the room in "+class, result.Classes[0].Available, room)
	}

	r.backend.SetOptions(csitest.Options{Zone: "b"})
	r.open()
	_, err = r.tryMount("db", "web")
	wantError(t, err, nil, "zone")
	r.destroy("db")
}

func TestWhatTheDriverLacksIsUnsupported(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, csitest.Options{}), t.Context()
	made := r.create("db", volume.Spec{})
	r.backend.SetOptions(csitest.Options{NoAttach: true, Without: []string{
		"CREATE_DELETE_VOLUME", "LIST_VOLUMES", "GET_CAPACITY", "CREATE_DELETE_SNAPSHOT", "CLONE_VOLUME", "EXPAND_VOLUME",
	}})
	r.open()
	p, v := r.plugin, volume.Volume{Handle: made.Handle}
	for _, err := range []error{
		errorOf(p.Provision(ctx, volume.ProvisionRequest{Size: size})),
		errorOf(p.List(ctx, volume.ListRequest{})),
		errorOf(p.Capacity(ctx, volume.CapacityRequest{})),
		errorOf(p.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Volume: v})),
		errorOf(p.Expand(ctx, volume.ExpandRequest{Volume: v, Size: 2 * size})),
		p.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{Snapshot: volume.Snapshot{Handle: "snap"}}),
		p.Fence(ctx, volume.FenceRequest{Volume: v, NodeID: "node-2"}),
		p.Delete(ctx, volume.DeleteRequest{Volume: v}),
	} {
		wantError(t, err, volume.ErrUnsupported, "test.csi.berth cannot")
	}
	result, err := r.Delete(ctx, manager.DeleteRequest{Volume: "db"})
	must(t, err)
	want(t, "the result", result, manager.DeleteResult{Existed: true, Kept: true, Handle: made.Handle})
	wantError(t, errorOf(r.Get(ctx, manager.GetRequest{Volume: "db"})), volume.ErrNotFound, "")
	holds(1, 0)(r)
}

func errorOf[T any](_ T, err error) error { return err }

func TestImportValidatesAndFindsTheContext(t *testing.T) {
	t.Parallel()
	for _, without := range [][]string{nil, {"GET_VOLUME"}} {
		r, ctx := newRig(t, csitest.Options{PageSize: 1, Without: without}), t.Context()
		names := []string{"a", "b", "c"}
		for _, name := range names {
			v := r.create(name, volume.Spec{})
			must(t, errorOf(r.Forget(ctx, manager.ForgetRequest{Volume: name})))
			wantError(t, errorOf(r.Import(ctx, manager.ImportRequest{Name: name, Handle: v.Handle, Options: manager.Options{Spec: volume.Spec{FS: "vfat"}}})), volume.ErrInvalid, "only ext4 and xfs")
		}
		found, err := r.Discover(ctx, manager.DiscoverRequest{})
		must(t, err)
		want(t, "the volumes on all pages", len(found.Volumes), len(names))
		for i, name := range names {
			v, err := r.Import(ctx, manager.ImportRequest{Name: name, Handle: found.Volumes[i].Handle, Own: true})
			must(t, err)
			want(t, "the size", v.Size, size)
			want(t, "the context", v.Context["image"], v.Handle)
		}
		wantError(t, errorOf(r.Import(ctx, manager.ImportRequest{Name: "d", Handle: "../no such id"})), volume.ErrNotFound, "")
		wantError(t, errorOf(r.plugin.List(ctx, volume.ListRequest{PageToken: "stale"})), volume.ErrConflict, "")
		r.destroy(names...)
	}
}

func TestEveryAccessModeReachesTheDriver(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{Directories: true})
	for mode, sent := range map[volume.AccessMode]string{
		volume.SingleNodeWriter: "SINGLE_NODE_WRITER", volume.SingleNodeSingleWriter: "SINGLE_NODE_WRITER",
		volume.SingleNodeReaderOnly: "SINGLE_NODE_READER_ONLY", volume.MultiNodeReaderOnly: "MULTI_NODE_READER_ONLY",
		volume.MultiNodeSingleWriter: "MULTI_NODE_SINGLE_WRITER", volume.MultiNodeMultiWriter: "MULTI_NODE_MULTI_WRITER",
	} {
		v := r.create("db", volume.Spec{Access: mode})
		r.mount("db", "web")
		use := r.backend.State().Volumes[v.Handle].Uses["node-1"]
		want(t, "the mode", use.Mode, sent)
		want(t, "attached read-only", use.ReadOnly, mode.ReadOnly())
		want(t, "published read-only", os.WriteFile(filepath.Join(r.get("db").GlobalPath, "data"), nil, 0o600) != nil, mode.ReadOnly())
		r.unmount("db", "web")
		r.destroy("db")
	}
}

func TestTheNodesVolumeLimitHolds(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{MaxVolumes: 1})
	r.create("a", volume.Spec{})
	r.create("b", volume.Spec{})
	r.mount("a", "web")
	wantError(t, errorOf(r.tryMount("b", "web")), nil, "")
	want(t, "the attempts to attach", r.count("ControllerPublishVolume"), 1)
	r.unmount("a", "web")
	r.mount("b", "web")
	r.unmount("b", "web")
	r.destroy("a", "b")
}

// twoNodes returns two nodes on one controller that both know the volume "db", which the first has mounted.
func twoNodes(t *testing.T, options csitest.Options) (a, b *rig, path string) {
	backend := csitest.New(t, options)
	config := csi.Config{ControllerEndpoint: backend.StartController().Endpoint}
	a, b = newNode(t, backend, backend.StartNode("a"), config), newNode(t, backend, backend.StartNode("b"), config)
	must(t, errorOf(b.Import(t.Context(), manager.ImportRequest{Name: "db", Handle: a.create("db", volume.Spec{}).Handle})))
	path = a.mount("db", "web")
	write(t, path, "precious")
	return a, b, path
}

func TestTakingAVolumeFromAnotherNode(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"fence", "take over"} {
		a, b, path := twoNodes(t, csitest.Options{})
		ctx, v := t.Context(), volume.Volume{Handle: a.get("db").Handle}
		wantError(t, errorOf(b.tryMount("db", "web")), volume.ErrConflict, "published to node a")
		wantError(t, b.plugin.Fence(ctx, volume.FenceRequest{Volume: v, Node: "a"}), volume.ErrUnsupported, "no CSI node id")
		must(t, b.plugin.Fence(ctx, volume.FenceRequest{Volume: v, NodeID: "c"}))
		write(t, path, "still precious")
		if how == "fence" {
			must(t, b.plugin.Fence(ctx, volume.FenceRequest{Volume: v, NodeID: "a"}))
		}
		mount, err := b.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web", TakeOver: how == "take over"})
		must(t, err)
		if file, err := os.OpenFile(filepath.Join(path, "data"), os.O_WRONLY|os.O_SYNC, 0); err == nil {
			_, err = file.WriteString("spoilt")
			_ = file.Close()
			wantError(t, err, nil, "")
		}
		a.unmount("db", "web")
		wantData(t, mount.Path, "still precious")
		b.unmount("db", "web")
		want(t, "the times that two nodes had it", len(a.backend.PublishedTwice()), 0)
		a.destroy("db")
	}
}

func TestATrustingDriverTellsOfTwoNodes(t *testing.T) {
	t.Parallel()
	a, b, _ := twoNodes(t, csitest.Options{Trusting: true, Directories: true})
	b.mount("db", "web")
	b.unmount("db", "web")
	a.unmount("db", "web")
	want(t, "the record", fmt.Sprint(a.backend.PublishedTwice()), "["+a.get("db").Handle+" on [a b]]")
}

func TestAnEmptyReplyIsNoVolume(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	wantError(t, r.interrupt("CreateVolume", csistate.Pretend, actions["create"]), volume.ErrUnavailable, "no volume id")
	r.destroy("new")
}

func TestATemplateGetsTheVolumesNames(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	v := r.create("db", volume.Spec{Parameters: map[string]string{"pool": "${pvc.metadata.name}"}})
	sent := r.backend.State().Volumes[v.Handle].Parameters
	want(t, "the names", sent["csi.storage.k8s.io/pvc/name"]+" "+sent["csi.storage.k8s.io/pv/name"], "db berth-"+v.ID)
	r.destroy("db")
}

func TestAnUnfitVolumeIsDeletedUnlessItIsAnothers(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{MaxSize: size})
	r.furnish()
	large := provision(manager.ProvisionRequest{Name: "new", Size: 2 * size})
	wantError(t, large(t.Context(), r.Manager), volume.ErrUnsupported, "asked for")
	r.wantAgreement()
	holds(1, 1)(r)

	r.backend.SetOptions(csitest.Options{Answer: r.get("db").Handle})
	for _, do := range []action{large, actions["create"], actions["clone"], actions["restore"]} {
		wantError(t, do(t.Context(), r.Manager), nil, "")
		r.wantAgreement()
		holds(1, 1)(r)
	}
	r.dismantle()
}
