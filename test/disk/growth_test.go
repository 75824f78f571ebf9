package disk

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
)

// fill uses up the free space of a directory's filesystem, and returns the file that holds it.
func fill(t *testing.T, dir string) string {
	t.Helper()
	file := open(t, dir+"/filler", os.O_WRONLY|os.O_CREATE|os.O_APPEND)
	for _, size := range []int{mib, mib, 4096} { // btrfs finds more after a commit
		for data, err := make([]byte, size), error(nil); err == nil; {
			_, err = file.Write(data)
		}
		_ = unix.Syncfs(int(file.Fd()))
	}
	ok(t, file.Close())
	return file.Name()
}

// littleRoom has mkfs leave room for the table of groups of only 256 MiB.
const littleRoom = "-E resize=262144"

// withFiles returns an unmounted ext4 volume on a small disk of its own, and a
// check that its files are intact.
func withFiles(t *testing.T, options ...string) (v *vol, images string, intact func()) {
	images = scratch(t, "tmpfs", "size=96m")
	v = newNodeWith(t, loop.Config{Dir: images, Overcommit: true}).connected(volume.Spec{MkfsOptions: options}, small)
	ok(t, v.format())
	ok(t, v.mount())
	data := noise(50 << 10)
	for i := range 60 {
		ok(t, os.WriteFile(fmt.Sprint(v.path(), "/", i), []byte(data[i:]), 0o600))
	}
	ok(t, v.unmount())
	return v, images, func() {
		t.Helper()
		ok(t, v.mount())
		for i := range 60 {
			equal(t, fmt.Sprint("file ", i, " intact"), read(t, fmt.Sprint(v.path(), "/", i)) == data[i:], true)
		}
		ok(t, v.unmount())
	}
}

func TestGrowthMakesSureOfSpace(t *testing.T) {
	t.Parallel()
	v, images, intact := withFiles(t)
	filler := fill(t, images)
	v.grow(2 << 30)
	before := digest(t, v.Handle)
	fails(t, v.expandNode(volume.GlobalMount{}), volume.ErrNoSpace, "free")
	fails(t, v.repair(), volume.ErrNoSpace, "free")
	equal(t, "the image", digest(t, v.Handle), before)
	ok(t, os.Remove(filler))
	ok(t, v.expandNode(volume.GlobalMount{}))
	run(t, "e2fsck", "-fn", v.device.Path)
	v.MountOptions = []string{"noinit_itable"}
	intact()
}

func TestDiskFillsUpDuringGrowth(t *testing.T) {
	resize2fs, err := exec.LookPath("resize2fs")
	ok(t, err)
	for _, size := range []int64{128 * mib, 4 << 30} {
		v, images, intact := withFiles(t, littleRoom)
		v.MountOptions = []string{"noinit_itable"}
		v.grow(size)
		t.Run("full", func(t *testing.T) {
			fakeTool(t, "resize2fs", fmt.Sprintf(`cat /dev/zero >%q; exec %q "$@"`, images+"/filler", resize2fs))
			fails(t, v.expandNode(volume.GlobalMount{}), volume.ErrUnavailable)
			fails(t, v.mount(), volume.ErrNoSpace)
		})
		ok(t, os.Remove(images+"/filler"))
		ok(t, v.disconnect()) // drops the cache, and with it the writes that were lost
		ok(t, v.connect(false))
		intact()
		ok(t, v.expandNode(volume.GlobalMount{}))
		run(t, "e2fsck", "-fn", v.device.Path)
		intact()
	}
}

// resize2fs marks the superblock, writes everything else in no order, and writes
// the superblock last. A power cut keeps any part of what came between.
func TestPowerCutDuringGrowth(t *testing.T) {
	resize2fs, err := exec.LookPath("resize2fs")
	ok(t, err)
	for seed, options := range slices.Repeat([][]string{nil, {littleRoom}, {"-b 4096"}, {"-O ^resize_inode"}}, 3) {
		t.Run(fmt.Sprint(options), func(t *testing.T) {
			v, images, intact := withFiles(t, options...)
			v.grow(400 * mib)
			t.Run("cut", func(t *testing.T) {
				fakeTool(t, "resize2fs", fmt.Sprintf(
					`debugfs -w -R "ssv state 3" "$1"; head -c 16M "$1" >%q; debugfs -w -R "ssv state 1" "$1"; %q "$@"; exit 1`, images+"/marked", resize2fs))
				equal(t, "failed", v.expandNode(volume.GlobalMount{}) != nil, true)
			})
			ok(t, v.disconnect())
			marked, image, random := read(t, images+"/marked"), open(t, v.Handle, os.O_WRONLY), rand.New(rand.NewPCG(uint64(seed), 0))
			for offset := 0; offset < len(marked); offset += 2048 {
				if offset == 0 || random.IntN(2) == 0 {
					_, err := image.WriteAt([]byte(marked[offset:][:2048]), int64(offset))
					ok(t, err)
				}
			}
			ok(t, image.Close())
			ok(t, v.connect(false))
			intact()
			ok(t, v.expandNode(volume.GlobalMount{}))
			run(t, "e2fsck", "-fn", v.device.Path)
			intact()
		})
	}
}

func TestTornSuperblockWithoutABackup(t *testing.T) {
	t.Parallel()
	v, _, intact := withFiles(t, "-b 4096")
	writeAt(t, v.device.Path, 1024+0x3a, "\x03") // the state, without the checksum that follows it
	fails(t, v.mount(), volume.ErrNeedsRepair)
	ok(t, v.repair())
	intact()
}

func TestGrowthMovesNothing(t *testing.T) {
	t.Parallel()
	for _, options := range [][]string{
		{littleRoom}, {littleRoom, "-O ^flex_bg"}, {littleRoom, "-O sparse_super2"}, {"-O ^resize_inode"}, {"-b 4096", "-g 2048", "-O ^resize_inode"},
	} {
		v, _, intact := withFiles(t, options...)
		v.MountOptions = []string{"noinit_itable"}
		places := func() string {
			return run(t, "sh", "-c", `for i in $(seq 0 59); do echo "imap /$i"; echo "blocks /$i"; done | debugfs -f - "$0"`, v.device.Path)
		}
		before := places()
		for _, size := range []int64{1 << 30, 2 << 30} {
			v.grow(size)
			ok(t, v.expandNode(volume.GlobalMount{}))
			run(t, "e2fsck", "-fn", v.device.Path)
		}
		equal(t, "meta_bg", strings.Contains(run(t, "dumpe2fs", "-h", v.device.Path), " meta_bg"), true)
		equal(t, fmt.Sprint("places of the files with ", options), places(), before)
		intact()
	}
}

func TestDamageAfterGrowthWaitsForAPerson(t *testing.T) {
	v, _, _ := withFiles(t)
	v.grow(4 * small)
	fakeTool(t, "resize2fs", `debugfs -w -R "clri <2>" "$1"; debugfs -w -R "ssv state 3" "$1"; exit 1`)
	if v.expandNode(volume.GlobalMount{}) == nil {
		t.Fatal("a failed resize2fs was a success")
	}
	fails(t, v.mount(), volume.ErrNeedsRepair, "unasked")
	fails(t, v.expandNode(volume.GlobalMount{}), volume.ErrNeedsRepair, "unasked")
}

func TestGrowthPastWhatTheFilesystemAddresses(t *testing.T) {
	t.Parallel()
	for size, options := range map[int64][]string{5 << 40: {"-b 1024", "-O ^64bit", "-N 128"}, 17 << 40: {"-b 1024", "-i 4096"}} {
		v, _, intact := withFiles(t, options...)
		_, err := v.Expand(t.Context(), volume.ExpandRequest{Volume: v.Volume, Size: size})
		fails(t, err, volume.ErrInvalid, fmt.Sprintf("at most %dTi", size>>40-1))
		equal(t, "size", stat(t, v.Handle).Size, small)
		ok(t, os.Truncate(v.Handle, size)) // as a backend that cannot look inside would
		fails(t, v.expandNode(volume.GlobalMount{}), volume.ErrInvalid, "at most")
		intact()
	}
}

func TestFilesystemSmallerThanItsDisk(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).image(2*large, `truncate -s 320M "$0"; mkfs.`+fs+` -q "$0"; truncate -s 640M "$0"`)
		ok(t, v.mount())
		write(t, v.path()+"/file", "kept")
		ok(t, v.unmount())
		ok(t, v.expandNode(volume.GlobalMount{}))
		before := digest(t, v.Handle)
		ok(t, v.expandNode(volume.GlobalMount{}))
		equal(t, "the image after a repeat", digest(t, v.Handle), before)
		v.hasGrown(large * 3 / 2)
	})
}

func TestGrowthWithinAGroup(t *testing.T) {
	v := newNode(t).image(128*mib, `mkfs.ext4 -q -b 4096 "$0"`)
	fakeTool(t, "resize2fs", "true")
	v.grow(129 * mib) // too little for a group's own bookkeeping
	ok(t, v.mount())
	ok(t, v.expandNode(v.global))
	ok(t, v.unmount())
	v.grow(192 * mib)
	if err := v.expandNode(volume.GlobalMount{}); err == nil || !strings.Contains(err.Error(), "after growth") {
		t.Fatalf("got %v for growth that did not happen", err)
	}
}
