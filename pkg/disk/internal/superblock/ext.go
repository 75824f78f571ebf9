package superblock

import (
	"encoding/binary"
	"io"
	"math"
)

var le, be = binary.LittleEndian, binary.BigEndian

// Ext is the 1024 bytes of a superblock of the ext family.
type Ext []byte

// ExtAt returns the first superblock in the head of a device that [Parse] has
// found to be of the ext family.
func ExtAt(head []byte) Ext { return Ext(head[1024:2048]) }

func (e Ext) u16(offset int) int64 { return int64(le.Uint16(e[offset:])) }
func (e Ext) u32(offset int) int64 { return int64(le.Uint32(e[offset:])) }

func (e Ext) compat(bits int64) bool   { return e.u32(0x5c)&bits != 0 }
func (e Ext) incompat(bits int64) bool { return e.u32(0x60)&bits != 0 }
func (e Ext) roCompat(bits int64) bool { return e.u32(0x64)&bits != 0 }

// The feature bits that decide a filesystem's layout.
const (
	compatJournal      = 0x4
	compatResizeInode  = 0x10
	compatSparseSuper2 = 0x200

	incompatRecover    = 0x4
	incompatJournalDev = 0x8
	incompatMetaBG     = 0x10
	incompat64Bit      = 0x80

	roCompatSparseSuper  = 0x1
	roCompatGroupCsum    = 0x10
	roCompatBigalloc     = 0x200
	roCompatMetadataCsum = 0x400
)

func (e Ext) blockSize() int64      { return 1024 << e.u32(0x18) }
func (e Ext) firstBlock() int64     { return e.u32(0x14) }
func (e Ext) blocksPerGroup() int64 { return e.u32(0x20) }
func (e Ext) inodesPerGroup() int64 { return max(e.u32(0x28), 1) }
func (e Ext) inodeSize() int64      { return max(e.u16(0x58), 128) }
func (e Ext) reservedBlocks() int64 { return e.u16(0xce) }
func (e Ext) tableBlocks() int64    { return ceil(e.inodesPerGroup()*e.inodeSize(), e.blockSize()) }

// groups is how many block groups a filesystem of the given size has.
func (e Ext) groups(size int64) int64 {
	return ceil(size/e.blockSize()-e.firstBlock(), e.blocksPerGroup())
}

// DescriptorBlocks is the length of the table of groups at the given size.
func (e Ext) DescriptorBlocks(size int64) int64 {
	each := int64(32)
	if e.incompat(incompat64Bit) {
		each = max(e.u16(0xfe), each)
	}
	return ceil(e.groups(size), max(e.blockSize()/each, 1))
}

func ceil(a, b int64) int64 { return (a + b - 1) / b }

func (e Ext) info() Info {
	const (
		stateClean, stateErrors = 0x1, 0x2

		incompatOfExt3 = 0x2 | incompatRecover | incompatMetaBG
		roCompatOfExt3 = 0x7
	)
	if e.u16(0x38) != 0xef53 || e.u32(0x18) > 6 || e.blocksPerGroup() == 0 || e.incompat(incompatJournalDev) {
		return Info{}
	}
	blocks, state := uint64(e.u32(0x4)), e.u16(0x3a)
	if e.incompat(incompat64Bit) {
		blocks |= uint64(e.u32(0x150)) << 32
	}
	info := Info{
		Type:        "ext2",
		Size:        product(blocks, uint64(e.blockSize())),
		Slack:       e.blocksPerGroup() * e.blockSize(),
		Dirty:       e.incompat(incompatRecover),
		Damaged:     state&stateErrors != 0 || state&stateClean == 0,
		LastMounted: text(e[0x88:][:64]),
	}
	switch {
	case e.incompat(^incompatOfExt3) || e.roCompat(^roCompatOfExt3):
		info.Type = "ext4"
	case e.compat(compatJournal):
		info.Type = "ext3"
	}
	return info
}

// JournalSize is the most that a replay of the journal writes.
func (e Ext) JournalSize() int64 { return e.u16(0x148)<<32 | e.u32(0x14c) }

// maxBlocks is the most that the filesystem can address. Inode numbers have 32
// bits, and so have block numbers without the feature 64bit.
func (e Ext) maxBlocks() int64 {
	blocks := uint64(math.MaxUint32/e.inodesPerGroup()) * uint64(e.blocksPerGroup())
	if !e.incompat(incompat64Bit) {
		blocks = min(blocks, math.MaxUint32)
	}
	return int64(min(blocks, 1<<62/uint64(e.blockSize())))
}

// Limit is the largest device that the filesystem can fill. It is rounded up to
// the next group, since a 16 TiB disk is not too large for 16 TiB less a block.
func (e Ext) Limit() int64 {
	return (e.maxBlocks()/e.blocksPerGroup() + 1) * e.blocksPerGroup() * e.blockSize()
}

// Reach is the least size that growth gives on a device of the given size. A
// last group that is little more than its own bookkeeping is left out.
func (e Ext) Reach(size int64) int64 {
	blocks, overhead := min(size/e.blockSize(), e.maxBlocks()), 2+e.tableBlocks()+50
	if e.mayHoldBackup(e.groups(size) - 1) {
		overhead += 1 + e.DescriptorBlocks(size) + e.reservedBlocks()
	}
	if last := (blocks - e.firstBlock()) % e.blocksPerGroup(); last < overhead && e.groups(size) > 1 {
		blocks -= last
	}
	cluster := int64(1024) << min(e.u32(0x1c), 20)
	return blocks * e.blockSize() &^ (cluster - 1)
}

func (e Ext) mayHoldBackup(group int64) bool {
	if !e.roCompat(roCompatSparseSuper) || e.compat(compatSparseSuper2) || e.incompat(incompatMetaBG) {
		return true
	}
	for _, base := range []int64{3, 5, 7} {
		for n := int64(1); n <= group; n *= base {
			if n == group {
				return true
			}
		}
	}
	return false
}

// Outgrows reports whether the table of groups for the given size would not fit
// in the room that it has. Files and inodes lie right behind that room.
func (e Ext) Outgrows(size int64) bool {
	room := e.DescriptorBlocks(e.info().Size)
	if e.compat(compatResizeInode) {
		room += e.reservedBlocks()
	}
	return !e.incompat(incompatMetaBG) && e.DescriptorBlocks(size) > room
}

// ReadyToSpread reports whether meta_bg would leave every present group's
// descriptor where it is.
func (e Ext) ReadyToSpread() bool {
	const firstMetaGroup = 0x104
	return e.u32(firstMetaGroup) == e.DescriptorBlocks(e.info().Size)
}

// Clustered reports whether the filesystem has the feature bigalloc.
func (e Ext) Clustered() bool { return e.roCompat(roCompatBigalloc) }

// GrowthCost is an upper bound on the bytes that resize2fs newly writes on the
// way to the given size.
func (e Ext) GrowthCost(size int64) int64 {
	const sparseBackups = 48 // the powers of 3, 5 and 7 below 2^32
	block, groups := max(e.blockSize(), 4096), e.groups(size)
	each, backups := 2*block, groups
	if !e.roCompat(roCompatGroupCsum | roCompatMetadataCsum) {
		each += e.tableBlocks() * e.blockSize() // only a checksum can mark a table as unused
	}
	if e.roCompat(roCompatSparseSuper) {
		backups = min(groups, sparseBackups)
	}
	return (groups-e.groups(e.info().Size))*each + backups*(block+e.DescriptorBlocks(size)*e.blockSize())
}

// Backup is a backup superblock of the ext family.
type Backup struct {
	Block, BlockSize int64
	// Rooted says that the root directory is where the backup has it.
	Rooted bool
}

// FindBackup returns a backup superblock of a filesystem that starts at the
// device's first byte, or the zero Backup. Each backup holds the number of its
// own group, which tells it from the superblocks of a partition or an image file.
func FindBackup(dev io.ReaderAt, size int64) (Backup, error) {
	var found Backup
	for _, group := range []int64{1, 3, 5, 7, 9} {
		for _, blockSize := range []int64{4096, 1024, 2048} {
			block := group*8*blockSize + 1024/blockSize
			if (block+2)*blockSize > size {
				continue
			}
			data := make([]byte, 2*blockSize) // the table of groups comes next
			if _, err := dev.ReadAt(data, block*blockSize); err != nil {
				return Backup{}, err
			}
			e := Ext(data)
			if has := e.info().Size; has == 0 || has > size || e.u16(0x5a) != group || e.blockSize() != blockSize || e.blocksPerGroup() != 8*blockSize {
				continue
			}
			rooted, err := e.rootAt(dev, size, int64(le.Uint32(data[blockSize+8:])))
			if err != nil || rooted {
				return Backup{block, blockSize, rooted}, err
			}
			if found.Block == 0 {
				found = Backup{Block: block, BlockSize: blockSize}
			}
		}
	}
	return found, nil
}

// rootAt reports whether the inode table at a block has a directory as inode 2.
func (e Ext) rootAt(dev io.ReaderAt, size, table int64) (bool, error) {
	const typeBits, directory = 0xf000, 0x4000
	inode, offset := make([]byte, 128), table*e.blockSize()+e.inodeSize()
	if offset+int64(len(inode)) > size {
		return false, nil
	}
	_, err := dev.ReadAt(inode, offset)
	length, deleted := int64(le.Uint32(inode[0x4:])), le.Uint32(inode[0x14:])
	return le.Uint16(inode)&typeBits == directory && length > 0 && length%e.blockSize() == 0 && deleted == 0, err
}
