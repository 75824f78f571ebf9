// Package superblock recognises ext2, ext3, ext4, xfs and btrfs from a device's
// first bytes, and knows their features and where their backup superblocks lie.
package superblock

import (
	"bytes"
	"math"
	"math/bits"
)

// HeadSize is how much of a device's start [Parse] looks at.
const HeadSize = 68 << 10

// btrfsAt is the offset of btrfs's first superblock.
const btrfsAt = 64 << 10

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
	if found := ParseAll(head); len(found) == 1 {
		return found[0]
	}
	return Info{}
}

// ParseAll returns each complete filesystem whose signature is in head.
func ParseAll(head []byte) (found []Info) {
	for _, parse := range []func([]byte) Info{parseExt, parseXFS, parseBtrfs} {
		if info := parse(head); info.Size > 0 {
			found = append(found, info)
		}
	}
	return found
}

func parseExt(head []byte) Info {
	if len(head) < 2048 {
		return Info{}
	}
	return ExtAt(head).info()
}

func parseXFS(head []byte) Info {
	const inProgress = 126 // sb_inprogress: mkfs signs first and clears this last
	if len(head) < 512 || string(head[:4]) != "XFSB" || head[inProgress] != 0 {
		return Info{}
	}
	blockSize := uint64(be.Uint32(head[4:]))
	if blockSize < 512 || blockSize > 64<<10 || bits.OnesCount64(blockSize) != 1 {
		return Info{}
	}
	return Info{Type: "xfs", Size: product(be.Uint64(head[8:]), blockSize), Slack: product(64, blockSize)}
}

func parseBtrfs(head []byte) Info {
	const deviceSize = 0xd1
	if len(head) < HeadSize || string(head[btrfsAt+0x40:][:8]) != "_BHRfS_M" {
		return Info{}
	}
	return Info{Type: "btrfs", Size: product(le.Uint64(head[btrfsAt+deviceSize:]), 1), Slack: 64 << 10}
}

// product is a*b, or 0 if that is too large for a size.
func product(a, b uint64) int64 {
	if high, low := bits.Mul64(a, b); high == 0 && low <= math.MaxInt64 {
		return int64(low)
	}
	return 0
}

func text(field []byte) string {
	before, _, _ := bytes.Cut(field, []byte{0})
	return string(before)
}

// IsZero reports whether data is all zeros.
func IsZero(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }
