// Package superblock recognises ext2, ext3, ext4, xfs and btrfs from a device's
// first bytes, and knows where their backup superblocks lie.
package superblock

import (
	"encoding/binary"
	"math"
	"math/bits"
	"strings"
)

// HeadSize is how much of a device's start [Parse] looks at.
const HeadSize = 68 << 10

// Info is what a superblock says. The zero value is no complete filesystem.
type Info struct {
	Type string
	// Size is the size in bytes that the filesystem covers on this device.
	Size int64
	// Slack is the most that growth may leave unused at the device's end.
	Slack int64
	// Dirty says that the journal awaits replay, and Damaged that the
	// filesystem asks for a check. Only the ext family tells either.
	Dirty, Damaged bool
	// LastMounted is where an ext filesystem was last used.
	LastMounted string
}

// Parse reads the start of a device. Where the signatures of two filesystems
// are present it reports neither, for mounting the stale one destroys the other.
func Parse(head []byte) Info {
	var found Info
	for _, parse := range []func([]byte) Info{parseExt, parseXFS, parseBtrfs} {
		if info := parse(head); info.Size > 0 {
			if found.Size > 0 {
				return Info{}
			}
			found = info
		}
	}
	return found
}

func parseExt(head []byte) Info {
	const (
		stateClean, stateErrors = 0x1, 0x2

		compatJournal = 0x4

		incompatRecover    = 0x4
		incompatJournalDev = 0x8
		incompat64Bit      = 0x80
		incompatOfExt3     = 0x2 | incompatRecover | 0x10
		roCompatOfExt3     = 0x7
	)
	if len(head) < 2048 {
		return Info{}
	}
	le, sb := binary.LittleEndian, head[1024:]
	logBlock, perGroup, state := le.Uint32(sb[0x18:]), le.Uint32(sb[0x20:]), le.Uint16(sb[0x3a:])
	compat, incompat, roCompat := le.Uint32(sb[0x5c:]), le.Uint32(sb[0x60:]), le.Uint32(sb[0x64:])
	if le.Uint16(sb[0x38:]) != 0xef53 || logBlock > 6 || perGroup == 0 || incompat&incompatJournalDev != 0 {
		return Info{}
	}
	blocks, blockSize := uint64(le.Uint32(sb[0x4:])), uint64(1024)<<logBlock
	if incompat&incompat64Bit != 0 {
		blocks |= uint64(le.Uint32(sb[0x150:])) << 32
	}
	info := Info{
		Type:    "ext2",
		Size:    product(blocks, blockSize),
		Slack:   product(uint64(perGroup), blockSize),
		Dirty:   incompat&incompatRecover != 0,
		Damaged: state&stateErrors != 0 || state&stateClean == 0,
	}
	info.LastMounted, _, _ = strings.Cut(string(sb[0x88:][:64]), "\x00")
	switch {
	case incompat&^incompatOfExt3 != 0 || roCompat&^roCompatOfExt3 != 0:
		info.Type = "ext4"
	case compat&compatJournal != 0:
		info.Type = "ext3"
	}
	return info
}

func parseXFS(head []byte) Info {
	const inProgress = 126 // sb_inprogress: mkfs signs first and clears this last
	if len(head) < 512 || string(head[:4]) != "XFSB" || head[inProgress] != 0 {
		return Info{}
	}
	blockSize := uint64(binary.BigEndian.Uint32(head[4:]))
	if blockSize < 512 || blockSize > 64<<10 || bits.OnesCount64(blockSize) != 1 {
		return Info{}
	}
	return Info{Type: "xfs", Size: product(binary.BigEndian.Uint64(head[8:]), blockSize), Slack: product(64, blockSize)}
}

func parseBtrfs(head []byte) Info {
	const offset, deviceSize = 64 << 10, 0xd1
	if len(head) < HeadSize || string(head[offset+0x40:][:8]) != "_BHRfS_M" {
		return Info{}
	}
	return Info{Type: "btrfs", Size: product(binary.LittleEndian.Uint64(head[offset+deviceSize:]), 1), Slack: 64 << 10}
}

// product is a*b, or 0 if that is too large for a size.
func product(a, b uint64) int64 {
	if high, low := bits.Mul64(a, b); high == 0 && low <= math.MaxInt64 {
		return int64(low)
	}
	return 0
}
