package disk

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

// setBtrfsBit sets a bit in the word at an offset of the first superblock.
func setBtrfsBit(t *testing.T, path string, offset, bit int) {
	sb := make([]byte, 4096)
	file := open(t, path, os.O_RDONLY)
	_, err := file.ReadAt(sb, 64<<10)
	ok(t, err)
	ok(t, file.Close())
	sb[offset+bit/8] |= 1 << (bit % 8)
	binary.LittleEndian.PutUint32(sb, crc32.Checksum(sb[32:], crc32.MakeTable(crc32.Castagnoli)))
	writeAt(t, path, 64<<10, string(sb))
}

func TestNewerFeaturesAreNotDamage(t *testing.T) {
	t.Parallel()
	ext := func(feature string) func(*testing.T, string) {
		return func(t *testing.T, path string) { run(t, "debugfs", "-w", "-R", "feature "+feature, path) }
	}
	xfs := func(field string) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			var bits uint32
			_, err := fmt.Sscanf(run(t, "xfs_db", "-r", "-c", "sb 0", "-c", "p "+field, path), field+" = %v", &bits)
			ok(t, err)
			run(t, "xfs_db", "-x", "-c", "sb 0", "-c", fmt.Sprint("write -d ", field, " ", bits|1<<20), path)
		}
	}
	for _, c := range []struct {
		fs, feature, old string
		add              func(*testing.T, string)
	}{
		{"ext4", "FEATURE_I29", "e2fsprogs", ext("FEATURE_I29")},
		{"ext4", "FEATURE_R29", "e2fsprogs", ext("FEATURE_R29")},
		{"xfs", "ro_compat bit 20", "xfsprogs", xfs("features_ro_compat")},
		{"xfs", "incompat bit 20", "xfsprogs", xfs("features_incompat")},
		{"btrfs", "incompat bit 40", "btrfs-progs", func(t *testing.T, path string) { setBtrfsBit(t, path, 0xbc, 40) }},
		{"btrfs", "compat_ro bit 40", "kernel", func(t *testing.T, path string) { setBtrfsBit(t, path, 0xb4, 40) }},
	} {
		t.Run(c.fs+" "+c.feature, func(t *testing.T) {
			t.Parallel()
			v := newNode(t).formatted(c.fs)
			c.add(t, v.device.Path)
			before := digest(t, v.Handle)
			fails(t, v.mount(), volume.ErrUnsupported, c.feature, "kernel")
			v.MountOptions = []string{"lazytime"} // they are not to blame
			fails(t, v.mount(), volume.ErrUnsupported, c.feature, "kernel")
			fails(t, v.repair(), volume.ErrUnsupported, c.feature, c.old)
			equal(t, "the image", digest(t, v.Handle), before)
		})
	}
}

// e2fsck 1.46 meets orphan_file, which it calls FEATURE_C12, as every release
// meets this bit: the kernel mounts the filesystem, and the tools refuse it.
func TestFeatureThatOnlyTheToolsLack(t *testing.T) {
	t.Parallel()
	v := newNode(t).formatted("ext4")
	run(t, "debugfs", "-w", "-R", "feature FEATURE_C29", v.device.Path)
	ok(t, v.mount())
	write(t, v.path()+"/file", "kept")
	v.shutDown()
	ok(t, v.unmount())
	v.grow(2 * small)
	before := digest(t, v.Handle)
	for _, err := range []error{v.repair(), v.expandNode(volume.GlobalMount{})} {
		fails(t, err, volume.ErrUnsupported, "FEATURE_C29", "e2fsck is too old")
	}
	equal(t, "the image", digest(t, v.Handle), before)
	v.hasGrown(0) // the kernel replays the journal

	ok(t, v.unmount())
	run(t, "debugfs", "-w", "-R", "ssv state 3", v.device.Path)
	fails(t, v.mount(), volume.ErrUnsupported, "FEATURE_C29", "e2fsck is too old")
}

func TestOrphanFileIsNamed(t *testing.T) {
	v := newNode(t).formatted("ext4")
	run(t, "debugfs", "-w", "-R", "feature FEATURE_C12", v.device.Path)
	fakeTool(t, "e2fsck", `echo "$2 has unsupported feature(s): FEATURE_C12"; echo "e2fsck: Get a newer version of e2fsck!"; exit 12`)
	fails(t, v.repair(), volume.ErrUnsupported, "uses orphan_file", "newer e2fsprogs")
}

func TestFlippedFeatureBitIsDamage(t *testing.T) {
	t.Parallel()
	v := newNode(t).mounted("ext4")
	write(t, v.path()+"/file", "kept")
	ok(t, v.unmount())
	writeAt(t, v.device.Path, 1024+0x63, "\x20") // the checksum no longer fits
	fails(t, v.mount(), volume.ErrNeedsRepair)
	ok(t, v.repair())
	v.hasGrown(0)
}

func TestPartOfAFilesystemIsUnsupported(t *testing.T) {
	t.Parallel()
	for words, script := range map[string]string{
		"an external journal": `mkfs.ext4 -q "$0"; debugfs -w -R "ssv journal_inum 0" "$0"; debugfs -w -R "ssv journal_uuid random" "$0"`,
		"an external log":     `truncate -s 64M "$0.log"; mkfs.xfs -q -l logdev="$0.log" "$0"`,
		"its 2 devices":       `truncate -s 320M "$0.other"; mkfs.btrfs -q "$0" "$0.other"`,
	} {
		v := newNode(t).image(large, script)
		before := digest(t, v.Handle)
		fails(t, v.mount(), volume.ErrUnsupported, words)
		fails(t, v.repair(), volume.ErrUnsupported, words)
		equal(t, "the image", digest(t, v.Handle), before)
	}
}

func TestImageThatWasCutShort(t *testing.T) {
	t.Parallel()
	v := newNode(t).image(small, `mkfs.ext4 -q "$0" 32M; truncate -s 16M "$0"`)
	before := digest(t, v.Handle)
	for _, err := range []error{v.mount(), v.repair(), v.expandNode(volume.GlobalMount{})} {
		fails(t, err, volume.ErrNeedsRepair, "cut short")
	}
	equal(t, "the image", digest(t, v.Handle), before)
}

func TestNewFilesystemsSuitTheOldestNode(t *testing.T) {
	t.Run("ext4", func(t *testing.T) {
		config := filepath.Join(t.TempDir(), "mke2fs.conf")
		write(t, config, "[fs_types]\next4 = {\nfeatures = has_journal,extent,metadata_csum,orphan_file,casefold\n}\n")
		t.Setenv("MKE2FS_CONFIG", config)
		for option, want := range map[string]bool{"-L data": false, "-O orphan_file": true} {
			v := newNode(t).connected(volume.Spec{MkfsOptions: []string{option}}, small)
			ok(t, v.format())
			features := run(t, "dumpe2fs", "-h", v.device.Path)
			equal(t, "orphan_file with "+option, strings.Contains(features, "orphan_file"), want)
			equal(t, "casefold with "+option, strings.Contains(features, "casefold"), want)
		}
	})
	t.Run("xfs", func(t *testing.T) {
		mkfs, err := exec.LookPath("mkfs.xfs")
		ok(t, err)
		// The default since xfsprogs 6.5.
		fakeTool(t, "mkfs.xfs", fmt.Sprintf(`case "$*" in *nrext64*) ;; *) set -- -i nrext64=1 "$@" ;; esac; exec %q "$@"`, mkfs))
		v := newNode(t).formatted("xfs")
		equal(t, "nrext64 off", strings.Contains(run(t, "xfs_db", "-r", "-c", "info", v.device.Path), "nrext64=0"), true)
	})
}

func TestExtendedOptionsKeepNodiscard(t *testing.T) {
	t.Parallel()
	v := newNode(t).connected(volume.Spec{MkfsOptions: []string{"-E stride=16", "-Eroot_owner=7:7"}}, small)
	writeAt(t, v.device.Path, 13*mib, "not discarded")
	ok(t, v.format())
	equal(t, "left by mkfs", strings.Contains(read(t, v.Handle), "not discarded"), true)
	equal(t, "the first -E", strings.Contains(run(t, "dumpe2fs", "-h", v.device.Path), "RAID stride"), true)
	ok(t, v.mount())
	equal(t, "the second -E", stat(t, v.path()).Uid, 7)
}
