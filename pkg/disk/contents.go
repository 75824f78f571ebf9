package disk

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// contents is what a device holds, as far as its signatures tell.
type contents struct {
	// Info is zero unless a complete filesystem is at the device's start.
	superblock.Info
	head, tail []byte
	// size is the device's.
	size int64
}

func (c contents) isExt() bool { return strings.HasPrefix(c.Type, "ext") }

// cutShort is the error for a filesystem that is larger than its device.
func (c contents) cutShort() error {
	return volume.Errorf(volume.ErrNeedsRepair,
		"its %s filesystem has %d bytes, but the device only %d: if it is a copy that was cut short, copy it again", c.Type, c.Size, c.size)
}

// readEnds finds the filesystem by Berth's own reads.
func (d *device) readEnds() (contents, error) {
	size, err := d.nonZeroSize()
	if err != nil {
		return contents{}, err
	}
	end := superblock.Tail(size)
	head, tail := alignedBuffer(min(superblock.HeadSize, size)), alignedBuffer(end.Length)
	// Both at once, so that a mount waits for the disk only once.
	tailErr := make(chan error, 1)
	go func() { tailErr <- d.read(tail, end.Offset) }()
	if err := cmp.Or(d.read(head, 0), <-tailErr); err != nil {
		return contents{}, err
	}
	return contents{superblock.Parse(head), head, tail, size}, nil
}

// examine is readEnds for a device that is about to be mounted or changed. It
// gets a [foreign] error for contents that are not Berth's to touch.
func (d *device) examine(ctx context.Context) (contents, error) {
	c, err := d.readEnds()
	if err == nil {
		err = d.checkOwn(ctx, c)
	}
	return c, err
}

// checkOwn runs no program for a filesystem with no sign of anything beside it.
func (d *device) checkOwn(ctx context.Context, c contents) error {
	if c.Type != "" && !superblock.MayHoldMore(c.head, c.tail, c.size) {
		return nil
	}
	return d.checkSignatures(ctx, c)
}

// checkSignatures has util-linux name what is on the device. That it names
// nothing proves nothing: it says the same of a device that it cannot read.
func (d *device) checkSignatures(ctx context.Context, c contents) error {
	_ = unix.Fadvise(d.fd(), 0, 0, unix.FADV_DONTNEED) // it reads through the page cache
	// Unlike blkid, wipefs lists every signature. Without --all it erases none.
	probe := tool{name: "wipefs", pkg: "util-linux", args: []string{"--no-act", "--noheadings", "--output", "OFFSET,TYPE,USAGE", toolDevice}}
	result, err := probe.run(ctx, d)
	if err != nil {
		return err
	} else if result.status != 0 {
		return volume.Errorf(volume.ErrUnavailable, "cannot tell what %s holds: %w", d.Path, result.failure(probe.name))
	}
	var found foreign
	for _, info := range superblock.ParseAll(c.head) {
		found = found.with(signatureOf(info.Type, "filesystem"))
	}
	for line := range strings.Lines(result.output) {
		fields := append(strings.Fields(line), "", "", "")
		bootCode := fields[1] == "dos" && c.Type != "" && !superblock.ListsPartitions(c.head)
		// Atari's table has no magic number, so a cipher's noise can pass for one.
		if strings.HasPrefix(fields[0], "0x") && !bootCode && fields[1] != "atari" {
			found = found.with(signatureOf(fields[1], fields[2]))
		}
	}
	if len(found) == 0 || len(found) == 1 && found[0].driver != "" {
		return nil
	}
	return volume.Errorf(volume.ErrUnsupported, "%w", found)
}

// signature is one format that a device is signed with.
type signature struct {
	name string
	// advice says how to get at the data.
	advice string
	// driver is set for a filesystem that Berth mounts.
	driver string
}

// signatureOf takes a type and its usage in the words of libblkid.
func signatureOf(kind, usage string) signature {
	if fs, err := lookupFS(strings.TrimSuffix(kind, "dev")); err == nil { // ext4dev is ext4
		return signature{name: "a filesystem of type " + kind, driver: fs.driver}
	}
	const partitions = "reach its partitions with losetup --partscan or kpartx"
	switch kind {
	case "crypto_LUKS":
		return signature{name: "a LUKS header", advice: "open it with cryptsetup; or import it as an encrypted volume, with its secret"}
	case "gpt", "PMBR":
		return signature{name: "a GPT partition table", advice: partitions}
	case "dos":
		return signature{name: "an MBR partition table", advice: partitions}
	case "LVM2_member", "LVM1_member":
		return signature{name: "an LVM physical volume", advice: "activate it with vgchange"}
	case "linux_raid_member":
		return signature{name: "a member of a Linux RAID array", advice: "assemble it with mdadm"}
	case "zfs_member":
		return signature{name: "a member of a ZFS pool", advice: "open it with zpool import"}
	case "swap", "swsuspend":
		return signature{name: "a swap area", advice: "give it to swapon"}
	}
	switch {
	case usage == "partition-table":
		return signature{name: "a partition table of type " + kind, advice: partitions}
	case usage == "filesystem":
		return signature{name: "a filesystem of type " + kind, advice: "mount it yourself"}
	case strings.HasSuffix(kind, "_raid_member"):
		return signature{name: "a member of a RAID array of type " + kind, advice: "assemble it with its own tools"}
	}
	return signature{name: "a signature of type " + kind, advice: "open it with its own tools"}
}

// foreign is the error for a device with these signatures.
type foreign []signature

func (f foreign) with(next signature) foreign {
	if slices.ContainsFunc(f, func(s signature) bool { return cmp.Or(s.driver, s.name) == cmp.Or(next.driver, next.name) }) {
		return f
	}
	return append(f, next)
}

func (f foreign) name() string {
	if len(f) == 1 {
		return f[0].name
	}
	var names []string
	for _, s := range f {
		names = append(names, s.name)
	}
	return "several signatures (" + strings.Join(names, ", ") + ")"
}

func (f foreign) Error() string {
	advice := f[0].advice
	if len(f) > 1 {
		advice = "find out on a copy which of them is current"
	}
	return "it holds " + f.name() + ", which Berth does not mount and has left untouched: import it as a raw block volume, and " + advice
}
