package disk

import (
	"context"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// removable returns a mount point with a disk on it, which the calls take away and bring back.
func removable(t *testing.T) (point string, away, back func()) {
	disk, point := scratch(t, "tmpfs", ""), testenv.Dir(t)
	back = func() { ok(t, unix.Mount(disk, point, "", unix.MS_BIND, "")) }
	back()
	return point, func() { ok(t, unix.Unmount(point, unix.MNT_DETACH)) }, back
}

func TestImagesDiskIsNotMounted(t *testing.T) {
	t.Parallel()
	for _, sub := range []string{"", "/berth/images"} {
		point, away, back := removable(t)
		n := newNodeWith(t, loop.Config{Dir: point + sub})
		v := n.provision(volume.ProvisionRequest{Size: small})
		snapshot, err := n.CreateSnapshot(t.Context(), volume.CreateSnapshotRequest{Tags: newTags("snap"), Volume: v.Volume})
		ok(t, err)

		away()
		n.Plugin = loop.New(loop.Config{Dir: point + sub}) // as after a reboot
		ok(t, n.Init(volume.Host{Node: "test", Dir: n.dir}))
		_, provisionErr := n.Provision(t.Context(), volume.ProvisionRequest{Tags: newTags("new"), Size: small})
		_, validateErr := n.Validate(t.Context(), volume.ValidateRequest{Volume: v.Volume})
		_, listErr := n.List(t.Context(), volume.ListRequest{})
		for _, err := range []error{
			provisionErr, validateErr, listErr, v.delete(), v.connect(false), n.CheckHealth(t.Context(), volume.CheckHealthRequest{}),
			n.Delete(t.Context(), volume.DeleteRequest{Volume: volume.Volume{Tags: v.Tags}}),
			n.DeleteSnapshot(t.Context(), volume.DeleteSnapshotRequest{Snapshot: snapshot}),
		} {
			fails(t, err, volume.ErrUnavailable, "not mounted", point)
			fails(t, err, volume.ErrNoEffect)
		}
		equal(t, "files on the bare mount point", files(t, point+"/*"), 0)

		back()
		for range 2 {
			ok(t, v.delete())
			ok(t, n.DeleteSnapshot(t.Context(), volume.DeleteSnapshotRequest{Snapshot: snapshot}))
		}
		equal(t, "images", files(t, point+sub+"/*.img*")+files(t, point+sub+"/snapshots/*"), 0)

		away()
		ok(t, os.Remove(n.dir+"/image-disk.json")) // as the message advises
		n.provision(volume.ProvisionRequest{Size: small})
	}
}

func TestAnotherDiskAtTheMountPoint(t *testing.T) {
	t.Parallel()
	point, away, _ := removable(t)
	v := newNodeWith(t, loop.Config{Dir: point}).provision(volume.ProvisionRequest{Size: small})
	away()
	fails(t, v.on(newNode(t)).delete(), volume.ErrNoEffect, "mount its disk") // an import, of which there is no note
	ok(t, unix.Mount("tmpfs", point, "tmpfs", 0, ""))
	fails(t, v.delete(), volume.ErrNoEffect, "mount its disk", `forget volume "data"`)
	v.provision(volume.ProvisionRequest{Size: small})
}

func TestDeleteOnAFullBtrfs(t *testing.T) {
	t.Parallel()
	host := newNode(t).connected(volume.Spec{FS: "btrfs"}, 109*mib)
	ok(t, host.format())
	ok(t, host.mount())
	v := newNodeWith(t, loop.Config{Dir: host.path()}).provision(volume.ProvisionRequest{Size: small})
	write(t, v.Handle, noise(8*mib))
	fill(t, host.path())
	ok(t, v.delete())
	equal(t, "images", files(t, host.path()+"/*.img*"), 0)
	write(t, host.path()+"/record", noise(mib))
}

func TestCancelStopsACopy(t *testing.T) {
	t.Parallel()
	images := scratch(t, "tmpfs", "")
	v := newNodeWith(t, loop.Config{Dir: images}).provision(volume.ProvisionRequest{Size: 3 * small})
	write(t, v.Handle, strings.Repeat("x", 3*small))
	snapshot, err := v.CreateSnapshot(t.Context(), volume.CreateSnapshotRequest{Tags: newTags("snap"), Volume: v.Volume})
	ok(t, err)
	for _, req := range []volume.ProvisionRequest{{Clone: &v.Volume}, {Snapshot: &snapshot}} {
		req.Tags, req.Size = newTags("copy"), v.Size
		ctx, cancel := context.WithCancel(t.Context())
		var done int64
		_, err := v.Provision(volume.WithProgress(ctx, func(p volume.Progress) {
			if done = p.Done; done > 0 {
				cancel()
			}
		}), req)
		fails(t, err, context.Canceled)
		equal(t, "bytes copied", done, small)
		equal(t, "files of the copy", files(t, images+"/copy.*"), 0)
	}
}

func TestWipeWaitsForOtherRoots(t *testing.T) {
	t.Parallel()
	second := newNode(t)
	a := newNode(t).connected(volume.Spec{Block: true, Access: volume.MultiNodeMultiWriter}, small)
	writeAt(t, a.Handle, small-3, "secret") // reaches past the last sector
	ok(t, os.Link(a.Handle, a.dir+"/link"))
	b := a.on(second)
	for _, b.Handle = range []string{a.Handle, a.dir + "/link"} {
		ok(t, b.connect(false))
		err := a.wipe()
		fails(t, err, volume.ErrInUse, "another Berth root")
		fails(t, err, volume.ErrNoEffect)
		equal(t, "intact", strings.HasSuffix(read(t, a.Handle), "secret"), true)
		ok(t, b.disconnect())
	}
	meanwhile := volume.WithProgress(t.Context(), func(volume.Progress) { ok(t, b.connect(false)) })
	fails(t, a.Wipe(meanwhile, volume.WipeRequest{Volume: a.Volume, Device: a.device}), volume.ErrUnavailable, "while it was being erased")
	ok(t, b.disconnect())
	ok(t, a.wipe())
	equal(t, "left", strings.Trim(read(t, a.Handle), "\x00"), "")
}

func TestWipeIsReadBack(t *testing.T) {
	t.Parallel()
	v := newNode(t).connected(volume.Spec{Block: true}, large)
	for _, offset := range []int64{0, 201 * mib} { // the second is not among the device's samples
		rewrite := volume.WithProgress(t.Context(), func(volume.Progress) { writeAt(t, v.Handle, offset, "back") })
		if err := v.Wipe(rewrite, volume.WipeRequest{Volume: v.Volume, Device: v.device}); err == nil || !strings.Contains(err.Error(), "still holds data") {
			t.Fatalf("got %v with data at %d", err, offset)
		}
	}
}
