package loop

import (
	"os"

	"golang.org/x/sys/unix"
)

// suitsDirectIO reports whether a loop device with 512-byte sectors can safely bypass
// the image's page cache. The kernel's own test lets too much through:
//
//   - Where a filesystem quietly buffers a direct write, a full disk cuts that write
//     short, and the loop driver takes a short write for a whole one. xfs does so with
//     part of a block after a reflink, and ext4 with a hole in a file without extents.
//   - Before Linux 6.15, btrfs stores a wrong checksum if a page changes while it is written.
//   - FUSE, overlayfs and others with no disk of their own may need a larger alignment,
//     which shows only as I/O errors.
func suitsDirectIO(image *os.File) bool {
	fd := int(image.Fd())
	var fs unix.Statfs_t
	if unix.Fstatfs(fd, &fs) != nil || fs.Type != unix.EXT4_SUPER_MAGIC {
		return false
	}
	const hasExtents = 0x80000 // FS_EXTENT_FL
	if flags, err := unix.IoctlGetUint32(fd, unix.FS_IOC_GETFLAGS); err != nil || flags&hasExtents == 0 {
		return false
	}
	var stat unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat); err != nil || stat.Mask&unix.STATX_DIOALIGN == 0 {
		return err == nil // before Linux 6.1, the driver's test of the disk's sector size has to do
	}
	return stat.Dio_offset_align != 0 && stat.Dio_offset_align <= 512
}

// dropCache frees the clean pages that the host has of a file.
func dropCache(file *os.File) {
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) // they would only take up memory
}
