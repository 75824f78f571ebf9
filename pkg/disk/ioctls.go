package disk

// Filesystem ioctls that x/sys/unix lacks, in the encoding that all
// architectures but MIPS, PowerPC and SPARC share.
const (
	iocFreeze = 0xc0045877 // FIFREEZE
	iocThaw   = 0xc0045878 // FITHAW

	xfsIocGeometry = 0x8070587c // XFS_IOC_FSGEOMETRY_V4
	xfsIocGrowData = 0x4010586e // XFS_IOC_FSGROWFSDATA

	btrfsIocResize  = 0x50009403 // BTRFS_IOC_RESIZE
	btrfsIocDevInfo = 0xd000941e // BTRFS_IOC_DEV_INFO
	btrfsIocFSInfo  = 0x8400941f // BTRFS_IOC_FS_INFO
)

// xfsGeometry is struct xfs_fsop_geom_v4.
type xfsGeometry struct {
	blockSize    uint32
	_            [6]uint32
	inodePercent uint32
	dataBlocks   uint64
	_            [72]byte
}

// xfsGrowData is struct xfs_growfs_data.
type xfsGrowData struct {
	blocks       uint64
	inodePercent uint32
	_            uint32
}

// btrfsInfo is struct btrfs_ioctl_fs_info_args.
type btrfsInfo struct {
	lastDevice uint64
	devices    uint64
	id         [16]byte
	_          [992]byte
}

// btrfsDevice is struct btrfs_ioctl_dev_info_args.
type btrfsDevice struct {
	id   uint64
	_    [24]byte
	size uint64
	_    [4056]byte
}

// btrfsResize is struct btrfs_ioctl_vol_args.
type btrfsResize struct {
	_    int64
	spec [4088]byte
}
