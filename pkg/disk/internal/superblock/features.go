package superblock

import (
	"fmt"
	"hash/crc32"
	"os"
	"slices"
)

// Feature is a feature of a filesystem that some supported node lacks. The
// oldest such node has Linux 5.12, e2fsprogs 1.46, and xfsprogs and btrfs-progs 5.10.
type Feature struct {
	Name string
	// Code is what an e2fsck that lacks the feature calls it.
	Code string
	// Linux is the first release that mounts it, as major and minor number. It
	// is zero if that is unknown, or depends on how the kernel was built.
	Linux [2]int
	// Sign is a path that exists only if the running kernel has the feature.
	Sign string
	// Optional says that a kernel without the feature mounts the filesystem.
	Optional bool
	// Readable says that such a kernel mounts it, but only to read.
	Readable bool
	// Off is the arguments that make mkfs leave it out, if there are any.
	Off []string
}

// flags is one of a superblock's sets of feature bits.
type flags struct {
	// name, followed by a bit's number, stands for a feature that is unknown.
	name string
	// common has the bits that every supported node knows.
	common             uint64
	optional, readable bool
	known              map[int]Feature
}

const btrfsSigns = "/sys/fs/btrfs/features/"

var (
	extCompat = flags{name: "FEATURE_C", common: 0xfff, optional: true, known: map[int]Feature{
		12: {Name: "orphan_file", Off: []string{"-O", "^orphan_file"}},
	}}
	extIncompat = flags{name: "FEATURE_I", common: 0x1e7de, known: map[int]Feature{
		0:  {Name: "compression"},
		12: {Name: "dirdata"},
		17: {Name: "casefold", Sign: "/sys/fs/ext4/features/casefold", Off: []string{"-O", "^casefold"}},
	}}
	extROCompat = flags{name: "FEATURE_R", common: 0x967f, readable: true, known: map[int]Feature{
		8:  {Name: "quota", Sign: "/proc/sys/fs/quota", Off: []string{"-O", "^quota,^project"}},
		13: {Name: "project", Sign: "/proc/sys/fs/quota", Off: []string{"-O", "^project"}},
		14: {Name: "shared_blocks"},
		16: {Name: "orphan_present", Linux: [2]int{5, 15}},
	}}

	xfsCompat   = flags{name: "compat bit ", optional: true}
	xfsROCompat = flags{name: "ro_compat bit ", common: 0xf, readable: true}
	xfsIncompat = flags{name: "incompat bit ", common: 0x1f, known: map[int]Feature{
		5:  {Name: "nrext64", Linux: [2]int{5, 19}, Off: []string{"-i", "nrext64=0"}},
		6:  {Name: "exchange", Linux: [2]int{6, 10}, Off: []string{"-i", "exchange=0"}},
		7:  {Name: "parent", Linux: [2]int{6, 10}, Off: []string{"-n", "parent=0"}},
		8:  {Name: "metadir", Linux: [2]int{6, 13}, Off: []string{"-m", "metadir=0"}},
		9:  {Name: "zoned", Linux: [2]int{6, 15}},
		10: {Name: "zone_gaps", Linux: [2]int{6, 15}},
	}}
	xfsLogIncompat = flags{name: "log_incompat bit ", known: map[int]Feature{
		0: {Name: "logged extended attributes", Linux: [2]int{5, 19}},
	}}

	btrfsROCompat = flags{name: "compat_ro bit ", common: 0x3, readable: true, known: map[int]Feature{
		2: {Name: "verity", Linux: [2]int{5, 15}},
		3: {Name: "block-group-tree", Linux: [2]int{6, 1}, Sign: btrfsSigns + "block_group_tree", Off: []string{"-O", "^block-group-tree"}},
	}}
	btrfsIncompat = flags{name: "incompat bit ", common: 0xfff, known: map[int]Feature{
		12: {Name: "zoned", Sign: btrfsSigns + "zoned"},
		13: {Name: "extent-tree-v2", Sign: btrfsSigns + "extent_tree_v2"},
		14: {Name: "raid-stripe-tree", Sign: btrfsSigns + "raid_stripe_tree", Off: []string{"-O", "^raid-stripe-tree"}},
		16: {Name: "squota", Linux: [2]int{6, 7}, Sign: btrfsSigns + "simple_quota", Off: []string{"-O", "^squota"}},
		17: {Name: "remap-tree", Sign: btrfsSigns + "remap_tree", Off: []string{"-O", "^remap-tree"}},
	}}
)

func (f flags) in(bits uint64) (found []Feature) {
	for bit := range 64 {
		if (bits&^f.common)>>bit&1 == 0 {
			continue
		}
		feature := f.known[bit]
		feature.Code, feature.Optional, feature.Readable = fmt.Sprint(f.name, bit), f.optional, f.readable
		if feature.Name == "" {
			feature.Name = feature.Code
		}
		found = append(found, feature)
	}
	return found
}

// Intact reports whether head has a superblock that does not fail its checksum.
// What any other says of features or size may be damage.
func Intact(head []byte) bool {
	switch Parse(head).Type {
	case "":
		return false
	case "xfs":
		const crcAt = 224
		sector := int(be.Uint16(head[102:]))
		return xfsV4(head) || sector >= 512 && sector <= len(head) &&
			le.Uint32(head[crcAt:]) == checksum(slices.Concat(head[:crcAt], make([]byte, 4), head[crcAt+4:sector]))
	case "btrfs":
		sb := head[btrfsAt:HeadSize]
		otherHash := le.Uint16(sb[0xc4:]) != 0
		return otherHash || le.Uint32(sb) == checksum(sb[32:])
	}
	e := ExtAt(head)
	return !e.roCompat(roCompatMetadataCsum) || le.Uint32(e[0x3fc:]) == ^checksum(e[:0x3fc])
}

func xfsV4(head []byte) bool { return be.Uint16(head[100:])&0xf == 4 }

// Features returns the features of an intact superblock that some supported node lacks.
func Features(head []byte) []Feature {
	if !Intact(head) {
		return nil
	}
	switch Parse(head).Type {
	case "xfs":
		return xfsFeatures(head)
	case "btrfs":
		sb := head[btrfsAt:]
		return slices.Concat(btrfsROCompat.in(le.Uint64(sb[0xb4:])), btrfsIncompat.in(le.Uint64(sb[0xbc:])), largeBlocks(int64(le.Uint32(sb[0x90:])), 6, 18))
	}
	e := ExtAt(head)
	return slices.Concat(extCompat.in(uint64(e.u32(0x5c))), extIncompat.in(uint64(e.u32(0x60))), extROCompat.in(uint64(e.u32(0x64))), largeBlocks(e.blockSize(), 6, 19))
}

func xfsFeatures(head []byte) []Feature {
	const caseInsensitive = 0x4000
	if xfsV4(head) {
		return []Feature{{Name: "crc=0"}}
	}
	word := func(offset int) uint64 { return uint64(be.Uint32(head[offset:])) }
	found := slices.Concat(xfsCompat.in(word(208)), xfsROCompat.in(word(212)), xfsIncompat.in(word(216)), xfsLogIncompat.in(word(220)), largeBlocks(int64(word(4)), 6, 12))
	if be.Uint16(head[100:])&caseInsensitive != 0 {
		found = append(found, Feature{Name: "version=ci"})
	}
	return found
}

// largeBlocks is the feature of blocks that are larger than this node's pages.
func largeBlocks(size int64, major, minor int) []Feature {
	if size <= int64(os.Getpagesize()) {
		return nil
	}
	return []Feature{{Name: fmt.Sprintf("blocks of %d bytes", size), Linux: [2]int{major, minor}}}
}

func checksum(data []byte) uint32 { return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli)) }

// Companion names the other device that the filesystem in head needs, if any.
func Companion(head []byte) string {
	if !Intact(head) {
		return ""
	}
	switch Parse(head).Type {
	case "xfs":
		if be.Uint64(head[48:]) == 0 {
			return "an external log"
		} else if be.Uint64(head[16:]) != 0 {
			return "a real-time device"
		}
	case "btrfs":
		if devices := le.Uint64(head[btrfsAt+0x88:]); devices > 1 {
			return fmt.Sprintf("the rest of its %d devices", devices)
		}
	default:
		const journalUUID = 0xd0
		if e := ExtAt(head); e.compat(compatJournal) && !IsZero(e[journalUUID:][:16]) {
			return "an external journal"
		}
	}
	return ""
}
