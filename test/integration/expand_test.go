package integration

import (
	"errors"
	"io"
	"os"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// TestLoopConforms grows each filesystem, mounted and not.

func TestExpandNeverShrinks(t *testing.T) {
	n := loopnode.New(t)
	v := n.Seed("db")
	wantError(t, failure(n.Expand(n.Ctx, manager.ExpandRequest{Volume: "db", Size: size / 2})), volume.ErrInvalid, "shrink")
	check(t, failure(n.Expand(n.Ctx, manager.ExpandRequest{Volume: "db", Size: size})))
	want(t, "the image's size", stat(t, v.Handle).Size, size)
	want(t, "pending size", n.Show("db").PendingSize, 0)
}

func TestExpandOfflineGrowsTheFilesystemBeforeItReturns(t *testing.T) {
	n := loopnode.New(t)
	v := n.Seed("db")
	check(t, failure(n.Expand(n.Ctx, manager.ExpandRequest{Volume: "db", Size: 4 * size})))
	n.WantHeld(0, 0)
	other := loopnode.New(t)
	adopt(t, other, manager.ImportRequest{Name: "db", Handle: v.Handle, Options: options(volume.Spec{Access: "ROX"})})
	want(t, "the filesystem grew", loopnode.Capacity(t, other.Mount("db", "w")) > 3*size, true)
	other.Unmount("db", "w")
	// The request that made the volume still counts as the same one.
	want(t, "size", n.Create("db").Size, 4*size)
}

func TestExpandOfAVolumeThatWasNeverMounted(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	check(t, failure(n.Expand(n.Ctx, manager.ExpandRequest{Volume: "db", Size: 4 * size})))
	want(t, "the filesystem has the new size", loopnode.Capacity(t, n.Mount("db", "w")) > 3*size, true)
}

func TestExpandOfAnOpenRawDevice(t *testing.T) {
	n := loopnode.New(t)
	n.CreateAs("raw", volume.Spec{Block: true})
	writer := open(t, n.Mount("raw", "writer"), os.O_RDWR)
	reader := open(t, n.Claim(claimAs("raw", "reader", volume.MountSpec{ReadOnly: true})), os.O_RDONLY)
	check(t, failure(n.Expand(n.Ctx, manager.ExpandRequest{Volume: "raw", Size: 2 * size})))
	for _, device := range []*os.File{writer, reader} {
		end, err := device.Seek(0, io.SeekEnd)
		check(t, err)
		want(t, "the size of "+device.Name(), end, 2*size)
	}
}

func TestExpandIsUnfinishedUntilTheFilesystemHasGrown(t *testing.T) {
	n, faults := faultyNode(t)
	n.CreateAs("db", volume.Spec{FS: "xfs"})
	path := n.Mount("db", "w")
	faults.set("ExpandNode", "db", refuse)
	wantError(t, failure(n.Expand(n.Ctx, manager.ExpandRequest{Volume: "db", Size: 2 * loopnode.LargeSize})), errInjected)
	want(t, "pending size", n.Show("db").PendingSize, 2*loopnode.LargeSize)
	faults.clear()
	n.Start()
	n.Converge()
	want(t, "pending size", n.Show("db").PendingSize, 0)
	want(t, "the filesystem grew", loopnode.Capacity(t, path) > loopnode.LargeSize, true)
}

// The kernel grows a mounted ext4 only for a process with CAP_SYS_RESOURCE.
func TestExpandOfMountedExt4EndsAtTheLatestWithTheRelease(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Mount("db", "w")
	if _, err := n.Expand(n.Ctx, manager.ExpandRequest{Volume: "db", Size: 4 * size}); errors.Is(err, volume.ErrInUse) {
		want(t, "pending size", n.Show("db").PendingSize, 4*size)
		wantData(t, n.Mount("db", "second"), "db")
		n.Unmount("db", "second")
		n.Unmount("db", "w")
		n.Mount("db", "w")
	} else {
		check(t, err)
	}
	want(t, "the filesystem grew", loopnode.Capacity(t, path) > 3*size, true)
	want(t, "pending size", n.Show("db").PendingSize, 0)
	wantData(t, path, "db")
}

func TestExpandGrowsAnImportBeforeItsFirstMount(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	adopt(t, n, manager.ImportRequest{Name: "old", Handle: foreignImage(t, n, "old"), FormatIfBlank: true})
	check(t, failure(n.Expand(n.Ctx, manager.ExpandRequest{Volume: "old", Size: 4 * size})))
	if got := loopnode.Capacity(t, n.Mount("old", "w")); got < 3*size {
		t.Fatalf("the filesystem has %d bytes of %d", got, 4*size)
	}
}
