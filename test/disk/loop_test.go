package disk

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func (v *vol) delete() error { return v.Delete(v.t.Context(), volume.DeleteRequest{Volume: v.Volume}) }

func files(t *testing.T, pattern string) int {
	t.Helper()
	paths, err := filepath.Glob(pattern)
	ok(t, err)
	return len(paths)
}

func TestTwoRoots(t *testing.T) {
	t.Parallel()
	const r, w = true, false
	for _, c := range []struct {
		first, second     volume.AccessMode
		firstRO, secondRO bool
		shared            bool
	}{
		{volume.SingleNodeWriter, volume.SingleNodeWriter, w, w, false},
		{volume.SingleNodeReaderOnly, volume.SingleNodeReaderOnly, r, r, false},
		{volume.MultiNodeReaderOnly, volume.MultiNodeReaderOnly, r, r, true},
		{volume.MultiNodeReaderOnly, volume.MultiNodeMultiWriter, r, w, false},
		{volume.MultiNodeSingleWriter, volume.MultiNodeSingleWriter, w, r, true},
		{volume.MultiNodeSingleWriter, volume.MultiNodeSingleWriter, r, w, true},
		{volume.MultiNodeSingleWriter, volume.MultiNodeSingleWriter, w, w, false},
		{volume.MultiNodeMultiWriter, volume.MultiNodeMultiWriter, w, w, true},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			second := newNode(t)
			a := newNode(t).provision(volume.ProvisionRequest{Size: small})
			b := a.on(second)
			a.Access, b.Access = c.first, c.second
			ok(t, a.connect(c.firstRO))
			if err := b.connect(c.secondRO); c.shared {
				ok(t, err)
				equal(t, "devices", len(testenv.Loops(t, a.dir)), 2)
			} else {
				fails(t, err, volume.ErrConflict, a.device.Path)
			}
			ok(t, b.disconnect())
			equal(t, "devices", fmt.Sprint(testenv.Loops(t, a.dir)), fmt.Sprint([]string{a.device.Path}))
			ok(t, a.disconnect())
			ok(t, b.connect(c.secondRO))
		})
	}
}

func TestTenure(t *testing.T) {
	t.Parallel()
	a := newNode(t).connected(volume.Spec{}, small)
	if _, err := unix.Getxattr(a.Handle, "user.berth.token", nil); err != nil {
		testenv.Skip(t, "needs extended attributes in the scratch directory")
	}
	first, b := a.device.Tenure, a.on(newNode(t))
	ok(t, a.disconnect())
	ok(t, a.connect(false))
	equal(t, "unbroken", first != "" && a.device.Tenure == first, true)
	ok(t, a.disconnect())
	ok(t, b.connect(false))
	ok(t, b.disconnect())
	ok(t, a.connect(false))
	equal(t, "unbroken after another root", a.device.Tenure == first, false)
}

func TestLosetupIsNoticed(t *testing.T) {
	t.Parallel()
	v := newNode(t).provision(volume.ProvisionRequest{Size: small})
	device := run(t, "losetup", "--find", "--show", v.Handle)
	fails(t, v.connect(false), volume.ErrConflict, device)
	fails(t, v.delete(), volume.ErrInUse, device)
	ok(t, v.disconnect())
	equal(t, "the stranger's devices", len(testenv.Loops(t, v.dir)), 1)
}

func TestOnlyADeviceHoldsTheImage(t *testing.T) {
	t.Parallel()
	v := newNode(t).connected(volume.Spec{}, small)
	open(t, v.Handle, os.O_RDONLY) // a reader of the image is no obstacle
	ok(t, v.disconnect())
	ok(t, v.connect(false))
	write(t, v.device.Path, "data")
	fails(t, v.delete(), volume.ErrInUse)
}

func TestReplacedImage(t *testing.T) {
	t.Parallel()
	v := newNode(t).connected(volume.Spec{}, small)
	ok(t, os.Remove(v.Handle))
	writeAt(t, v.Handle, small-1, "x")
	again, err := v.Connect(t.Context(), volume.ConnectRequest{Volume: v.Volume, Previous: v.device})
	ok(t, err)
	equal(t, "the live device", again.Sequence, v.device.Sequence)
	ok(t, v.disconnect())
	equal(t, "devices", len(testenv.Loops(t, v.dir)), 0)

	fails(t, v.connect(false), volume.ErrConflict, "another file")
	fails(t, v.delete(), volume.ErrConflict)
	_, err = v.Validate(t.Context(), volume.ValidateRequest{Volume: v.Volume})
	fails(t, err, volume.ErrNotFound)
	ok(t, os.Remove(v.Handle))
	fails(t, v.connect(false), volume.ErrNotFound)
	ok(t, v.delete())
	equal(t, "files", files(t, v.dir+"/images/*"), 0)
}

func TestImageRestoredFromBackup(t *testing.T) {
	t.Parallel()
	host := newNode(t).mounted("xfs")
	v := newNodeWith(t, loop.Config{Dir: host.path()}).provision(volume.ProvisionRequest{Size: small})
	run(t, "cp", "-a", v.Handle, v.Handle+".copy")
	ok(t, os.Rename(v.Handle+".copy", v.Handle))
	ok(t, v.connect(false))
	ok(t, v.disconnect())
}

func TestTagsNeedNoAttributes(t *testing.T) {
	t.Parallel()
	images := scratch(t, "ramfs", "")
	n := newNodeWith(t, loop.Config{Dir: images})
	name := strings.Repeat("n", 253)
	tags := map[volume.Tags]bool{newTags(name): true, newTags(name): true, newTags("other"): true}
	for tag := range tags {
		for range 2 {
			_, err := n.Provision(t.Context(), volume.ProvisionRequest{Tags: tag, Size: small})
			ok(t, err)
		}
	}
	listed := 0
	for req := (volume.ListRequest{PageSize: 2}); ; {
		page, err := n.List(t.Context(), req)
		ok(t, err)
		for _, entry := range page.Volumes {
			equal(t, "tags known", tags[entry.Tags], true)
			listed++
		}
		if req.PageToken = page.NextPageToken; req.PageToken == "" {
			break
		}
	}
	equal(t, "listed", listed, 3)
	crashed := newTags("crashed")
	write(t, images+"/crashed."+crashed.Token+".img.partial", "half")
	tags[crashed] = true
	for tag := range tags {
		ok(t, n.Delete(t.Context(), volume.DeleteRequest{Volume: volume.Volume{Tags: volume.Tags{Token: tag.Token}}}))
	}
	equal(t, "files", files(t, images+"/*"), 0)
}

func TestValidate(t *testing.T) {
	t.Parallel()
	v := newNode(t).provision(volume.ProvisionRequest{Size: small})
	validate := func(name string) (volume.Volume, error) {
		return v.Validate(t.Context(), volume.ValidateRequest{Volume: volume.Volume{Handle: v.dir + "/" + name}})
	}
	ok(t, os.Symlink(v.Handle, v.dir+"/soft"))
	ok(t, os.Link(v.Handle, v.dir+"/hard"))
	ok(t, unix.Mkfifo(v.dir+"/pipe", 0o600))
	write(t, v.dir+"/empty", "")
	soft, err := validate("images/../soft")
	ok(t, err)
	equal(t, "handle", soft.Handle, v.Handle)
	equal(t, "tags", soft.Tags, v.Tags)
	hard, err := validate("hard")
	ok(t, err)
	equal(t, "identity", hard.Identity, v.Identity)
	for name, class := range map[string]error{"none": volume.ErrNotFound, "pipe": volume.ErrInvalid, "images": volume.ErrInvalid, "empty": volume.ErrInvalid} {
		_, err := validate(name)
		fails(t, err, class)
	}
}

func TestFullHostDisk(t *testing.T) {
	t.Parallel()
	images := scratch(t, "tmpfs", "size=4m")
	n := newNodeWith(t, loop.Config{Dir: images})
	_, err := n.Provision(t.Context(), volume.ProvisionRequest{Tags: newTags("big"), Size: small})
	fails(t, err, volume.ErrNoSpace, "overcommit")
	equal(t, "files", files(t, images+"/*"), 0)

	v := n.provision(volume.ProvisionRequest{Size: 3 * mib})
	write(t, v.Handle, strings.Repeat("x", 3*mib))
	_, err = n.CreateSnapshot(t.Context(), volume.CreateSnapshotRequest{Tags: newTags("snap"), Volume: v.Volume})
	fails(t, err, volume.ErrNoSpace)
	equal(t, "files", files(t, images+"/snapshots/*"), 0)
	_, err = n.Expand(t.Context(), volume.ExpandRequest{Volume: v.Volume, Size: small})
	fails(t, err, volume.ErrNoSpace)
	equal(t, "size", stat(t, v.Handle).Size, 3*mib)
}

func TestCopiesMountBesideTheirSource(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).mounted(fs)
		write(t, v.path()+"/file", "then")
		freeze := volume.FreezeRequest{Volume: v.Volume, Global: v.global}
		ok(t, v.Freeze(t.Context(), freeze))
		snapshot, err := v.CreateSnapshot(t.Context(), volume.CreateSnapshotRequest{Tags: newTags("snap"), Volume: v.Volume, Device: v.device})
		ok(t, v.Thaw(t.Context(), freeze))
		ok(t, err)
		write(t, v.path()+"/file", "anew")

		restored := v.provision(volume.ProvisionRequest{Spec: v.Spec, Size: v.Size, Snapshot: &snapshot})
		ok(t, v.DeleteSnapshot(t.Context(), volume.DeleteSnapshotRequest{Snapshot: snapshot}))
		equal(t, "snapshot files", files(t, v.dir+"/images/snapshots/*"), 0)
		equal(t, "sparse", stat(t, restored.Handle).Blocks*512 < v.Size/2, true)
		ok(t, restored.connect(false))
		ok(t, restored.mount())
		equal(t, "copy", read(t, restored.claim(volume.MountSpec{})+"/file"), "then")
		equal(t, "source", read(t, v.claim(volume.MountSpec{})+"/file"), "anew")
	})
}

func TestCloneByReflink(t *testing.T) {
	t.Parallel()
	host := newNode(t).mounted("xfs")
	v := newNodeWith(t, loop.Config{Dir: host.path()}).connected(volume.Spec{Block: true}, small)
	device := open(t, v.device.Path, os.O_WRONLY)
	_, err := device.WriteString(strings.Repeat("x", small)) // not flushed
	ok(t, err)
	clone := v.provision(volume.ProvisionRequest{Size: small, Clone: &v.Volume, CloneDevice: v.device})
	equal(t, "bytes copied", strings.Count(read(t, clone.Handle), "x"), small)
	equal(t, "shared", strings.Contains(run(t, "filefrag", "-v", clone.Handle), "shared"), true)
	ok(t, device.Close())
	ctx, cancel := context.WithCancel(t.Context())
	cancel() // which lets the manager thaw the source
	_, err = v.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Tags: newTags("snap"), Volume: v.Volume})
	fails(t, err, context.Canceled)
	ok(t, v.disconnect())
}

func TestTornCopyIsRefused(t *testing.T) {
	t.Parallel()
	v := newNodeWith(t, loop.Config{Dir: scratch(t, "tmpfs", "")}).connected(volume.Spec{Block: true}, small)
	req := volume.CreateSnapshotRequest{Tags: newTags("snap"), Volume: v.Volume}
	_, err := newNode(t).CreateSnapshot(t.Context(), req)
	fails(t, err, volume.ErrInUse, "another Berth root")

	ok(t, unix.Utimes(v.Handle, make([]unix.Timeval, 2)))
	_, err = v.CreateSnapshot(volume.WithProgress(t.Context(), func(volume.Progress) { write(t, v.device.Path, "x") }), req)
	fails(t, err, volume.ErrInUse, "during the copy")
}

func TestManyAtOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	var all sync.WaitGroup
	for range 12 {
		v := n.provision(volume.ProvisionRequest{Size: small})
		all.Go(func() {
			for range 3 {
				if err := v.connect(false); err != nil {
					t.Error(err)
				} else if err := v.disconnect(); err != nil {
					t.Error(err)
				}
			}
		})
	}
	all.Wait()
	equal(t, "devices", len(testenv.Loops(t, n.dir)), 0)
}
