package superblock

import (
	"bytes"
	"encoding/binary"
	"slices"
	"strings"
	"testing"
)

// head builds the start of a device from pieces, by offset.
func head(pieces ...map[int]string) []byte {
	data := make([]byte, HeadSize)
	for _, piece := range pieces {
		for offset, text := range piece {
			copy(data[offset:], text)
		}
	}
	return data
}

func little(n uint64) string { return string(binary.LittleEndian.AppendUint64(nil, n)) }

var (
	ext   = map[int]string{0x404: little(1000)[:4], 0x418: "\x02", 0x420: little(32768)[:4], 0x438: "\x53\xef\x01"}
	xfs   = map[int]string{0: "XFSB", 6: "\x10", 14: "\x01"}
	btrfs = map[int]string{0x10040: "_BHRfS_M", 0x100d1: little(1 << 30)}
)

func TestParse(t *testing.T) {
	type with = map[int]string
	const size, group = 1000 * 4096, 128 << 20
	for name, c := range map[string]struct {
		head []byte
		want Info
	}{
		"zeros":          {head(), Info{}},
		"short":          {[]byte("XFSB"), Info{}},
		"ext2":           {head(ext), Info{Type: "ext2", Size: size, Slack: group}},
		"ext3 dirty":     {head(ext, with{0x45c: "\x04", 0x460: "\x04"}), Info{Type: "ext3", Size: size, Slack: group, Dirty: true}},
		"ext4 errors":    {head(ext, with{0x460: "\x40", 0x43a: "\x03"}), Info{Type: "ext4", Size: size, Slack: group, Damaged: true}},
		"ext2 not clean": {head(ext, with{0x43a: "\x00"}), Info{Type: "ext2", Size: size, Slack: group, Damaged: true}},
		"ext4 64 bit":    {head(ext, with{0x460: "\x80", 0x550: "\x01"}), Info{Type: "ext4", Size: size + 4096<<32, Slack: group}},
		"ext overflow":   {head(ext, with{0x460: "\x80", 0x550: "\xff\xff\xff\xff"}), Info{}},
		"ext journal":    {head(ext, with{0x460: "\x08"}), Info{}},
		"ext magic only": {head(with{0x438: "\x53\xef"}), Info{}},
		"xfs":            {head(xfs), Info{Type: "xfs", Size: 256 * 4096, Slack: 64 * 4096}},
		"xfs unfinished": {head(xfs, with{126: "\x01"}), Info{}},
		"btrfs":          {head(btrfs), Info{Type: "btrfs", Size: 1 << 30, Slack: 64 << 10}},
		"two signatures": {head(ext, btrfs), Info{}},
	} {
		if got := Parse(c.head); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func TestExtGrowsUpToItsLimit(t *testing.T) {
	const tib, block, group = 1 << 40, 4096, 128 << 20
	layout := map[int]string{0x41c: "\x02", 0x428: little(8192)[:4], 0x458: "\x00\x01", 0x464: "\x01"}
	narrow, wide := ExtAt(head(ext, layout)), ExtAt(head(ext, layout, map[int]string{0x460: "\x80"}))
	got := []int64{narrow.Limit(), narrow.Reach(16 * tib), wide.Limit(), wide.Reach(64 * tib), wide.Reach(2*group + 563*block), wide.Reach(2*group + 564*block)}
	if want := []int64{16 * tib, 16*tib - block, 64 * tib, 64*tib - group, 2 * group, 2*group + 564*block}; !slices.Equal(got, want) {
		t.Errorf("got %d, want %d", got, want)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []map[int]string{ext, xfs, btrfs} {
		data := head(seed)
		f.Add(data[:2048], data[64<<10:][:256])
	}
	f.Fuzz(func(t *testing.T, start, middle []byte) {
		for _, data := range [][]byte{start, head(map[int]string{0: string(start)}, map[int]string{64 << 10: string(middle)})} {
			if info := Parse(data); info != (Info{}) && (info.Type == "" || info.Size <= 0 || info.Slack <= 0) {
				t.Errorf("got %+v", info)
			}
			// Whatever is on a disk, no question about it may panic.
			disk, size := bytes.NewReader(data), int64(len(data))
			_, _ = Used(data, disk, size)
			_, _, _ = Features(data), Companion(data), StartsXFS(data)
			MayHoldMore(data, nil, size)
			if strings.HasPrefix(Parse(data).Type, "ext") {
				e := ExtAt(data)
				_, _, _, _ = e.Limit(), e.Reach(1<<40), e.Outgrows(1<<40), e.GrowthCost(1<<40)
			}
		}
	})
}

func covers(regions []Region, offset int64) bool {
	return slices.ContainsFunc(regions, func(r Region) bool { return r.Offset <= offset && offset < r.Offset+r.Length })
}

func TestRegionsCoverBackups(t *testing.T) {
	const size = 1 << 40
	regions := Regions(size)
	for _, offset := range []int64{8193 << 10, 32768 << 12, 98304 << 12, 49 * 32768 << 12, size / 4, 64 << 20, 256 << 30} {
		if !covers(regions, offset) {
			t.Errorf("offset %d is not read", offset)
		}
	}
}

func FuzzRegions(f *testing.F) {
	for _, sectors := range []uint64{1, 129, 1 << 21, 1<<50 - 1} {
		f.Add(sectors)
	}
	f.Fuzz(func(t *testing.T, sectors uint64) {
		size := int64(sectors%(1<<51)+1) * 512
		regions := Regions(size)
		end, total := int64(-1), int64(0)
		for _, r := range regions {
			if r.Offset <= end || r.Length <= 0 || r.Offset%4096 != 0 || r.Length%512 != 0 {
				t.Fatalf("bad region %+v of %d", r, size)
			}
			end, total = r.Offset+r.Length, total+r.Length
		}
		if end != size || !covers(regions, 0) || total > 32<<20 {
			t.Errorf("%d bytes of %d, up to %d", total, size, end)
		}
	})
}
