package disk

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// digest stands for a file's length and bytes. It skips the holes.
func digest(t testing.TB, path string) string {
	t.Helper()
	file, sum := open(t, path, os.O_RDONLY), crc32.NewIEEE()
	defer file.Close()
	for end := int64(0); ; {
		start, err := unix.Seek(int(file.Fd()), end, unix.SEEK_DATA)
		if err != nil {
			fails(t, err, unix.ENXIO)
			return fmt.Sprint(stat(t, path).Size, " bytes with sum ", sum.Sum32())
		}
		end, err = unix.Seek(int(file.Fd()), start, unix.SEEK_HOLE)
		ok(t, err)
		for offset := start &^ 4095; offset < end; offset += 4096 {
			block := make([]byte, 4096)
			if _, err := file.ReadAt(block, offset); err != io.EOF {
				ok(t, err)
			}
			if strings.Trim(string(block), "\x00") != "" {
				sum.Write(binary.LittleEndian.AppendUint64(block, uint64(offset)))
			}
		}
	}
}

// image returns a connected volume whose image a shell script has filled.
func (n *node) image(size int64, script string) *vol {
	n.t.Helper()
	v := n.provision(volume.ProvisionRequest{Size: size})
	run(n.t, "sh", "-ec", script, v.Handle)
	ok(n.t, v.connect(false))
	return v
}

func noise(length int) string {
	data := make([]byte, length)
	rand.Read(data)
	return strings.ReplaceAll(string(data), "\x55\xaa", "..") // or it may be a partition table
}

// raidSuperblock is one of Linux RAID 1.x, for the given offset. mdadm cannot
// make one without the kernel's driver.
func raidSuperblock(offset int64) string {
	le, sb := binary.LittleEndian, make([]byte, 256)
	le.PutUint32(sb, 0xa92b4efc)
	le.PutUint32(sb[4:], 1)
	copy(sb[16:], "an array's uuid.")
	le.PutUint64(sb[144:], uint64(offset/512))
	var sum uint64
	for i := 0; i < len(sb); i += 4 {
		sum += uint64(le.Uint32(sb[i:]))
	}
	le.PutUint32(sb[216:], uint32(sum+sum>>32))
	return string(sb)
}

// signZFS writes the list and the ring of uberblocks of a pool's first label.
func signZFS(t *testing.T, path string) {
	be := binary.BigEndian
	list := []byte("\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01")
	for _, name := range []string{"version", "state", "txg", "pool_guid", "guid"} {
		padded := name + "\x00\x00\x00"[:-len(name)&3]
		list = be.AppendUint32(be.AppendUint32(be.AppendUint32(list, uint32(28+len(padded))), 32), uint32(len(name)))
		list = be.AppendUint64(be.AppendUint32(be.AppendUint32(append(list, padded...), 8), 1), 1)
	}
	writeAt(t, path, 16<<10, string(list)+strings.Repeat("\x00", 8))
	writeAt(t, path, 128<<10, strings.Repeat("\x0c\xb1\xba"+strings.Repeat("\x00", 1021), 128))
}

func TestForeignContentsAreNamedAndLeftAlone(t *testing.T) {
	t.Parallel()
	const (
		size = 128 * mib
		// Its backup superblocks outlive what comes next.
		stale = `mkfs.ext4 -q -b 1024 -J size=1 "$0"; `
		lost  = stale + `dd if=/dev/zero of="$0" bs=4k count=1 conv=notrunc; `
		luks  = `printf key | cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 "$0" - `
	)
	raidAt := func(offset int64) func(*testing.T, string) {
		return func(t *testing.T, path string) { writeAt(t, path, offset, raidSuperblock(offset)) }
	}
	for name, c := range map[string]struct {
		script string
		sign   func(*testing.T, string)
		words  []string
	}{
		"LUKS1":           {script: stale + luks + "--type luks1", words: []string{"a LUKS header", "cryptsetup"}},
		"LUKS2":           {script: stale + luks + "--luks2-keyslots-size 1m", words: []string{"a LUKS header", "cryptsetup"}},
		"GPT":             {script: stale + `parted -s "$0" mklabel gpt mkpart data 1MiB 100%`, words: []string{"a GPT partition table", "losetup"}},
		"GPT's backup":    {script: stale + `parted -s "$0" mklabel gpt; dd if=/dev/zero of="$0" bs=512 seek=1 count=33 conv=notrunc`, words: []string{"GPT"}},
		"MBR":             {script: `parted -s "$0" mklabel msdos mkpart primary 8MiB 100%; mkfs.ext4 -qF -b 1024 -E offset=8388608 "$0" 100M`, words: []string{"an MBR partition table"}},
		"swap":            {script: stale + `mkswap "$0"`, words: []string{"a swap area"}},
		"minix":           {script: stale + `mkfs.minix "$0" 4096`, words: []string{"a filesystem of type minix"}},
		"ext4's journal":  {script: `mkfs.ext4 -q -O journal_dev "$0" 4M`, words: []string{"jbd"}},
		"LVM":             {script: lost + `d=$(losetup -f --show "$0"); trap "losetup -d $d" EXIT; pvcreate -y --devices $d $d`, words: []string{"an LVM physical volume", "vgchange"}},
		"RAID":            {script: lost, sign: raidAt(4096), words: []string{"a member of a Linux RAID array", "mdadm"}},
		"ZFS":             {script: lost, sign: signZFS, words: []string{"a member of a ZFS pool", "zpool"}},
		"ext4 and RAID":   {script: stale, sign: raidAt(4096), words: []string{"several signatures", "ext4", "RAID"}},
		"half of a RAID1": {script: stale, sign: raidAt(size - 8192), words: []string{"several signatures", "ext4", "RAID"}},
		"ext4 and ZFS":    {script: stale, sign: signZFS, words: []string{"several signatures", "ext4", "ZFS"}},
		"ext4 and MBR": {
			script: `parted -s "$0" mklabel msdos mkpart primary 8MiB 100%; head -c 512 "$0" >"$0.mbr"; mkfs.ext4 -qF "$0"; dd if="$0.mbr" of="$0" conv=notrunc`,
			words:  []string{"several signatures", "ext4", "MBR"},
		},
		"ext4 and btrfs": {
			script: stale + `head -c 4k "$0" >"$0.ext4"; mkfs.btrfs -qf "$0"; dd if="$0.ext4" of="$0" conv=notrunc`,
			words:  []string{"several signatures", "ext4", "btrfs"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			v := newNode(t).image(size, c.script)
			if v.FS = "ext4"; c.sign != nil {
				c.sign(t, v.device.Path)
			}
			before, contents := digest(t, v.Handle), v.probe()
			if !strings.Contains(contents.Foreign, c.words[0]) || contents != (volume.Contents{Foreign: contents.Foreign}) {
				t.Fatalf("the contents are %+v, want only %q", contents, c.words[0])
			}
			_, expandErr := v.Expand(t.Context(), volume.ExpandRequest{Volume: v.Volume, Size: 2 * size})
			for _, err := range []error{v.mount(), v.repair(), v.format(), expandErr, v.expandNode(volume.GlobalMount{})} {
				fails(t, err, volume.ErrUnsupported, append(c.words, "raw block")...)
				equal(t, "remedies", len(volume.Remedies(err)), 0)
			}
			equal(t, "the image", digest(t, v.Handle), before)

			v.Block = true // as the message advises
			ok(t, v.mount())
			ok(t, v.unmount())
			ok(t, v.wipe())
			equal(t, "after a wipe", v.probe(), volume.Contents{Blank: true})
		})
	}
}

func TestRepairNeedsEvidence(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script string
		noise  int
	}{
		"a cipher without a header over ext4": {`mkfs.ext4 -q -b 1024 "$0"`, 2 * mib},
		"a partition that has lost its table": {`mkfs.ext4 -qF -b 1024 -E offset=8388608 "$0" 100M`, 0},
		"a cipher without a header over xfs":  {`mkfs.xfs -q -l size=64m "$0"`, 2 * mib},
	} {
		v := newNode(t).image(large, c.script)
		v.FS = map[bool]string{true: "xfs", false: "ext4"}[strings.HasSuffix(name, "xfs")]
		write(t, v.device.Path, strings.Repeat("data", 1024*min(c.noise, 1))+noise(c.noise))
		before := digest(t, v.Handle)
		equal(t, name, v.probe(), volume.Contents{})
		fails(t, v.repair(), volume.ErrUnsupported, "untouched")
		equal(t, name, digest(t, v.Handle), before)
	}
}

func TestOverwrittenSuperblockIsRepaired(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).mounted(fs)
		write(t, v.path()+"/file", "kept")
		ok(t, v.unmount())
		write(t, v.device.Path, strings.Repeat("junk", map[string]int{"ext4": 512, "xfs": 128}[fs]))
		v.FS = "" // as for an import
		ok(t, v.repair())
		ok(t, v.mount())
		equal(t, "file", read(t, v.path()+"/file"), "kept")
	}, "ext4", "xfs")
}

func TestBootCodeIsNoPartitionTable(t *testing.T) {
	t.Parallel()
	v := newNode(t).formatted("ext4")
	write(t, v.device.Path, "\xeb\x63\x90"+strings.Repeat("\x00", 507)+"\x55\xaa")
	equal(t, "contents", v.probe(), volume.Contents{FS: "ext4"})
	ok(t, v.repair())
	ok(t, v.mount())
}

func TestHealthyAndBlankDisksAreNotProbed(t *testing.T) {
	fakeTool(t, "wipefs", "exit 1")
	for _, fs := range []string{"ext4", "xfs", "btrfs"} {
		v := newNode(t).connected(volume.Spec{FS: fs}, large)
		equal(t, "new", v.probe(), volume.Contents{Blank: true})
		ok(t, v.format())
		ok(t, v.mount())
		ok(t, v.unmount())
		equal(t, "type", v.probe().FS, fs)
		ok(t, v.mount())
		ok(t, v.unmount())
		fails(t, v.repair(), volume.ErrUnavailable, "cannot tell") // a probe that fails is no licence
	}
}

func TestUsed(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).formatted(fs)
		equal(t, "new", v.probe(), volume.Contents{FS: fs})
		ok(t, v.mount())
		write(t, v.path()+"/file", "synced")
		equal(t, "as a power cut would leave it", v.probe(), volume.Contents{FS: fs, Used: true})
		ok(t, v.unmount())
		equal(t, "unmounted", v.probe(), volume.Contents{FS: fs, Used: true})
		ok(t, v.repair())
		equal(t, "repaired", v.probe(), volume.Contents{FS: fs, Used: true})
	}, "ext2", "ext4", "xfs", "btrfs")
}
