package superblock

import (
	"cmp"
	"slices"
)

// Region is a range of bytes on a device.
type Region struct{ Offset, Length int64 }

// window is the unit of [Regions]. It is a multiple of every block size.
const window = 64 << 10

// Regions returns, in order and without overlap, the places where a device of
// the given size shows that it was ever used: both ends, where partition tables
// and most signatures lie, and the backup superblocks.
func Regions(size int64) []Region {
	var all []Region
	add := func(start, end int64) {
		start, end = max(start, 0)&^(window-1), min((end+window-1)&^(window-1), size)
		if start < end {
			all = append(all, Region{start, end - start})
		}
	}
	add(0, 4<<20+window) // the last place for a LUKS2 header is at 4 MiB
	add(size-1<<20, size)

	// ext: in group 1 and the powers of 3, 5 and 7, for each usual block size.
	for _, blockSize := range []int64{1024, 2048, 4096} {
		group := 8 * blockSize * blockSize
		for _, base := range []int64{3, 5, 7} {
			for n := int64(1); n <= size/group; n *= base {
				add(n*group, n*group+2048)
			}
		}
	}
	// xfs: at the start of each allocation group. A group is an even share of
	// the device, give or take rounding, and at most 1 TiB.
	for _, groups := range []int64{2, 4, 8, 16, 32} {
		share := min(size/groups, 1<<40)
		for n := int64(1); n < min(groups, 4); n++ {
			add(n*share-window, n*share+window)
		}
	}
	// btrfs: two fixed mirrors.
	add(64<<20, 64<<20+4096)
	add(256<<30, 256<<30+4096)

	slices.SortFunc(all, func(a, b Region) int { return cmp.Compare(a.Offset, b.Offset) })
	var merged []Region
	for _, next := range all {
		if n := len(merged) - 1; n >= 0 && next.Offset <= merged[n].Offset+merged[n].Length {
			merged[n].Length = max(merged[n].Length, next.Offset+next.Length-merged[n].Offset)
		} else {
			merged = append(merged, next)
		}
	}
	return merged
}
