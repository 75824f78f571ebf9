//go:build backends

package csi

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// startMock runs gocsi's mock driver, which checks requests against the
// specification. It starts with three volumes, and mounts nothing.
func startMock(t *testing.T) *rig {
	endpoint := "unix://" + filepath.Join(testenv.Dir(t), "mock.sock")
	mock := exec.Command(tool(t, "gocsi-mock", "mock"))
	mock.Env = append(os.Environ(), "CSI_ENDPOINT="+endpoint)
	must(t, mock.Start())
	t.Cleanup(func() { _, _ = mock.Process.Kill(), mock.Wait() })
	r := newNode(t, nil, &csitest.Driver{Endpoint: endpoint}, csi.Config{})
	testenv.Eventually(t, "the mock is ready", func() bool { return r.plugin.CheckHealth(t.Context(), volume.CheckHealthRequest{}) == nil })
	return r
}

func TestControllerCallsOnGocsiMock(t *testing.T) {
	t.Parallel()
	r, ctx := startMock(t), t.Context()
	info, err := r.plugin.Info(ctx)
	must(t, err)
	want(t, "the driver", info.Driver+" "+info.Version, "mock.gocsi.rexray.com 1.1.0")
	want(t, "lacking only clone", slices.Equal(info.Lacks, []volume.Capability{volume.CanClone}), true)
	listed := func() (volumes []volume.Volume) {
		for req := (volume.ListRequest{PageSize: 2}); ; {
			page, err := r.plugin.List(ctx, req)
			must(t, err)
			volumes = append(volumes, page.Volumes...)
			if req.PageToken = page.NextPageToken; req.PageToken == "" {
				return volumes
			}
		}
	}
	// The mock notes an attachment in the context that it lists.
	attached := func() bool { return listed()[3].Context[info.NodeID+"/dev"] != "" }

	made := r.create("db", volume.Spec{})
	want(t, "the size", made.Size, size)
	want(t, "the volumes", len(listed()), 4)
	v := volume.Volume{Name: "db", Handle: made.Handle, Context: made.Context}
	for range 2 {
		attachment, err := r.plugin.Attach(ctx, volume.AttachRequest{Volume: v, NodeID: info.NodeID})
		must(t, err)
		want(t, "the publish context", attachment.Context["device"], "/dev/mock")
	}
	want(t, "attached", attached(), true)
	must(t, r.plugin.Fence(ctx, volume.FenceRequest{Volume: v, NodeID: info.NodeID}))
	want(t, "attached after a fence", attached(), false)
	must(t, r.plugin.Detach(ctx, volume.DetachRequest{Volume: v, NodeID: info.NodeID}))

	_, err = r.tryMount("db", "web")
	wantError(t, err, volume.ErrUnavailable, "nothing appeared")
	want(t, "attached after a failed mount", attached(), false)

	grown, err := r.Expand(ctx, manager.ExpandRequest{Volume: "db", Size: 2 * size})
	must(t, err)
	want(t, "the size and the pending size", [2]int64{grown.Size, grown.PendingSize}, [2]int64{2 * size, 0})
	room, err := r.plugin.Capacity(ctx, volume.CapacityRequest{})
	must(t, err)
	want(t, "the capacity", room.Available, 100<<40)

	snapshot, err := r.CreateSnapshot(ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "nightly"})
	must(t, err)
	want(t, "the snapshot", snapshot.Handle, "12")
	_, err = r.Provision(ctx, manager.ProvisionRequest{Name: "restored", FromSnapshot: "nightly"})
	wantError(t, err, volume.ErrUnsupported, "ignored the source")
	_, err = r.Provision(ctx, manager.ProvisionRequest{Name: "clone", Clone: "db"})
	wantError(t, err, volume.ErrUnsupported, "")
	_, err = r.DeleteSnapshot(ctx, manager.DeleteSnapshotRequest{Name: "nightly"})
	must(t, err)

	found, err := r.Discover(ctx, manager.DiscoverRequest{})
	must(t, err)
	want(t, "the volumes without a record", len(found.Volumes), 3)
	imported, err := r.Import(ctx, manager.ImportRequest{Name: "old", Handle: "3"})
	must(t, err)
	want(t, "the imported size", imported.Size, 100<<30)
	want(t, "the imported context", imported.Context["name"], "Mock Volume 3")

	_, err = r.Delete(ctx, manager.DeleteRequest{Volume: "db"})
	must(t, err)
	want(t, "the volumes", len(listed()), 3)
	wantError(t, r.plugin.Detach(ctx, volume.DetachRequest{Volume: v, NodeID: info.NodeID}), volume.ErrUnavailable, "NotFound")
}
