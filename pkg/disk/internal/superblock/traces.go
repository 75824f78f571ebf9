package superblock

import (
	"bytes"
	"io"
	"slices"
)

// Used reports whether the filesystem whose superblock is in head has been
// mounted for writing since it was made.
func Used(head []byte, dev io.ReaderAt, size int64) (bool, error) {
	switch Parse(head).Type {
	case "":
		return false, nil
	case "xfs":
		return usedXFS(head, dev, size)
	case "btrfs":
		const logRoot, uuidTreeGeneration = 0x60, 0x233 // only the kernel sets them
		return le.Uint64(head[btrfsAt+logRoot:]) != 0 || le.Uint64(head[btrfsAt+uuidTreeGeneration:]) != 0, nil
	}
	const mountTime, mountCount = 0x2c, 0x34
	return ExtAt(head).u32(mountTime) != 0 || ExtAt(head).u16(mountCount) != 0, nil
}

// usedXFS looks at the log, since xfs counts no mounts. A new log has one
// record, at its start and in its first cycle.
func usedXFS(head []byte, dev io.ReaderAt, size int64) (bool, error) {
	const magic, largestRecord = "\xfe\xed\xba\xbe", 256 << 10
	blockSize, start, groupBlocks, groupBits := uint64(be.Uint32(head[4:])), be.Uint64(head[48:]), uint64(be.Uint32(head[84:])), head[124]
	offset := product((start>>groupBits)*groupBlocks+start&(1<<groupBits-1), blockSize)
	log := make([]byte, largestRecord+4096)
	if offset == 0 || offset > size-int64(len(log)) {
		return true, nil // Berth makes none without a log of its own
	}
	if _, err := dev.ReadAt(log, offset); err != nil {
		return false, err
	}
	for sector := range slices.Chunk(log[512:], 512) {
		if bytes.HasPrefix(sector, []byte(magic)) {
			return true, nil
		}
	}
	return !IsZero(log[:8]) && !has(log, 0, magic+"\x00\x00\x00\x01"), nil
}

// StartsXFS reports whether head has metadata of an xfs that starts with the
// device, apart from the superblock.
func StartsXFS(head []byte) bool {
	for offset := 512; offset+512 <= len(head); offset += 512 {
		switch sector := head[offset:]; string(sector[:4]) {
		case "XAGF", "XAGI": // in the second and third sectors, with their group's number
			if offset <= 2*4096 && be.Uint32(sector[8:]) == 0 {
				return true
			}
		case "AB3B", "AB3C", "IAB3": // blocks of trees, with their own address
			if be.Uint64(sector[16:]) == uint64(offset/512) {
				return true
			}
		}
	}
	return false
}

// magics are those of formats that can be written over a filesystem and leave
// its superblock in place.
var magics = []struct {
	text    string
	offsets []int
}{
	{"\x55\xaa", []int{510}},                                // MBR, GPT, FAT and NTFS
	{"EFI PART", []int{512, 4096}},                          // GPT
	{"LABELONE", []int{0, 512, 1024, 1536}},                 // LVM
	{"SKUL\xba\xbe", []int{16 << 10, 32 << 10, 64 << 10}},   // the second header of LUKS2
	{raidMagic, []int{4096}},                                // Linux RAID 1.2
	{"\xc6\x85\x73\xf6", []int{4096 + 24}},                  // bcache and bcachefs
	{"SWAP", swapOffsets},                                   // swap
	{"S1SUSPEND", swapOffsets},                              // swap with a hibernated system
	{"\x00\x00\x00\x00\x00\x00\x00\x01", []int{16<<10 + 4}}, // the list in a ZFS label
	{"CD001", []int{32<<10 + 1}},                            // ISO 9660
	{"BEA01", []int{32<<10 + 1}},                            // UDF
	{"JFS1", []int{32 << 10}},                               // JFS
	{"OCFSV2", []int{1024, 2048, 4096, 8192}},               // OCFS2
	{"\x01\x16\x19\x70", []int{64 << 10}},                   // GFS2
	{"ReIsEr", []int{8<<10 + 52, 64 << 10, 64<<10 + 52}},    // ReiserFS
}

var swapOffsets = []int{4<<10 - 10, 8<<10 - 10, 16<<10 - 10, 32<<10 - 10, 64<<10 - 10}

const raidMagic = "\xfc\x4e\x2b\xa9"

// Tail returns the region at a device's end that [MayHoldMore] looks at. It
// starts where Linux RAID 0.90 has its superblock.
func Tail(size int64) Region {
	start := max(size&^(window-1)-window, 0)
	return Region{start, size - start}
}

// MayHoldMore reports whether a device with one filesystem shows any sign of a
// second format. It is a cheap reason to run a full probe, and names nothing.
func MayHoldMore(head, tail []byte, size int64) bool {
	info := Parse(head)
	// Most formats sign in the first bytes, which ext and btrfs leave empty.
	if info.Type == "btrfs" && !IsZero(head[:btrfsAt]) || info.Type != "xfs" && !IsZero(head[:min(1024, len(head))]) {
		return true
	}
	for _, magic := range magics {
		if slices.ContainsFunc(magic.offsets, func(offset int) bool { return has(head, offset, magic.text) }) {
			return true
		}
	}
	// A mirror that signs at the end shows its filesystem at the start. What
	// lies within the filesystem may be a file, so only Linux RAID counts there.
	beyond := int(min(max(size-info.Size, 0), int64(len(tail))))
	raid10 := len(tail) - int(size-(size-8<<10)&^4095)
	return has(tail, 0, raidMagic) || has(tail, raid10, raidMagic) || !IsZero(tail[len(tail)-beyond:])
}

// ListsPartitions reports whether the first sector has entries in its table, and
// is more than a boot loader's code.
func ListsPartitions(head []byte) bool { return len(head) >= 512 && !IsZero(head[446:510]) }

func has(data []byte, offset int, text string) bool {
	return offset >= 0 && offset+len(text) <= len(data) && string(data[offset:][:len(text)]) == text
}
