package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
	"github.com/berth-volumes/berth/util/loopdev"
)

// nodeOn keeps its images on a new filesystem, whose disk has sectors of the given size.
func nodeOn(t *testing.T, fs string, sector uint32) *node {
	t.Helper()
	if fs == "tmpfs" {
		return newNodeWith(t, loop.Config{Dir: scratch(t, fs, "")})
	}
	dir := testenv.Dir(t)
	image := open(t, dir+"/disk", os.O_RDWR|os.O_CREATE)
	ok(t, image.Truncate(large))
	device, err := loopdev.Attach(t.Context(), image, loopdev.Config{BlockSize: sector})
	ok(t, err)
	run(t, "mkfs."+fs, "-q", device.Path)
	ok(t, os.Mkdir(dir+"/mount", 0o700))
	ok(t, unix.Mount(device.Path, dir+"/mount", fs, 0, ""))
	return newNodeWith(t, loop.Config{Dir: dir + "/mount"})
}

func (v *vol) sysfs(name string) string {
	return strings.TrimSpace(read(v.t, filepath.Join("/sys/block", filepath.Base(v.device.Path), name)))
}

func TestDirectIOKeepsSectorsAndContents(t *testing.T) {
	t.Parallel()
	for name, host := range map[string]struct {
		fs     string
		sector uint32
		direct bool
	}{
		"ext4": {"ext4", 512, true}, "xfs": {"xfs", 512, false},
		"large sectors": {"ext4", 4096, false}, "ext3": {"ext3", 512, false}, "btrfs": {"btrfs", 512, false}, "tmpfs": {"tmpfs", 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := nodeOn(t, host.fs, host.sector).provision(volume.ProvisionRequest{Spec: volume.Spec{Block: true}, Size: mib})
			// The image ends within a sector, and its last whole one within a page.
			const size = mib + 512
			want := strings.Repeat("a", size)
			write(t, v.Handle, want+"tail")
			ok(t, v.connect(false))
			equal(t, "sector size", v.sysfs("queue/logical_block_size"), "512")
			equal(t, "direct", v.sysfs("loop/dio") == "1", host.direct)
			uncached := func(paths ...string) {
				t.Helper()
				for _, path := range paths {
					equal(t, "a second copy of "+path, host.direct && testenv.Cached(t, path) > 0, false)
				}
			}
			// Each round finds what the last one has left in the image's page cache.
			for _, fill := range []string{"b", "c"} {
				equal(t, "the device's contents", read(t, v.device.Path) == want, true)
				writeAt(t, v.device.Path, size-1024, strings.Repeat(fill, 1024))
				want = want[:size-1024] + strings.Repeat(fill, 1024)
				snapshot, err := v.CreateSnapshot(t.Context(), volume.CreateSnapshotRequest{Tags: newTags("snap"), Volume: v.Volume, Device: v.device})
				ok(t, err)
				uncached(v.Handle, snapshot.Handle)
				equal(t, "the snapshot's contents", read(t, snapshot.Handle) == want+"tail", true)
				equal(t, "the image's contents", read(t, v.Handle) == want+"tail", true)
			}
			ok(t, v.wipe())
			uncached(v.Handle)
			equal(t, "zeros", strings.Count(read(t, v.Handle), "\x00"), size+len("tail"))

			_, err := v.Expand(t.Context(), volume.ExpandRequest{Volume: v.Volume, Size: 2 * mib})
			ok(t, err)
			ok(t, v.ExpandNode(t.Context(), volume.ExpandNodeRequest{Volume: v.Volume, Device: v.device}))
			writeAt(t, v.device.Path, size, "grown")
			equal(t, "past the old end", read(t, v.Handle)[size:][:6], "grown\x00")
			ok(t, v.disconnect())

			// A reflink may have raised the alignment that the image needs.
			ok(t, v.connect(false))
			equal(t, "sector size after a snapshot", v.sysfs("queue/logical_block_size"), "512")
			sector := open(t, v.device.Path, os.O_RDWR|unix.O_DIRECT)
			buffer := make([]byte, mib)[:512] // large enough to start at a page
			_, err = sector.ReadAt(buffer, size)
			ok(t, err)
			_, err = sector.WriteAt(buffer, 512)
			ok(t, errors.Join(err, sector.Sync(), sector.Close()))
			equal(t, "a single sector", read(t, v.Handle)[511:][:7], "\x00grown\x00")
			ok(t, v.disconnect())
		})
	}
}

func TestNoDirectIOOnADiskThatNeedsStableWrites(t *testing.T) {
	t.Parallel()
	v := nodeOn(t, "ext4", 512).provision(volume.ProvisionRequest{Spec: volume.Spec{Block: true}, Size: mib})
	var stat unix.Stat_t
	ok(t, unix.Stat(v.Handle, &stat))
	// The disk is this test's own loop device, which would keep the flag for its next user.
	flag := fmt.Sprintf("/sys/dev/block/%d:%d/queue/stable_writes", unix.Major(stat.Dev), unix.Minor(stat.Dev))
	write(t, flag, "1")
	defer write(t, flag, "0")
	ok(t, v.connect(false))
	equal(t, "direct", v.sysfs("loop/dio"), "0")
	ok(t, v.disconnect())
}

func TestTheHostDoesNotCacheAMountedVolume(t *testing.T) {
	t.Parallel()
	v := nodeOn(t, "ext4", 512).mounted("ext4")
	write(t, v.path()+"/file", strings.Repeat("x", 4*mib))
	equal(t, "cached in the volume", testenv.Cached(t, v.path()+"/file"), 4*mib)
	equal(t, "cached in the image", testenv.Cached(t, v.Handle), 0)
	ok(t, v.unmount())
	ok(t, v.disconnect())
}
