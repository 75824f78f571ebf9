package loop

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// suitsDirectIO reports whether a loop device with 512-byte sectors can safely bypass
// the image's page cache. The kernel's own test lets too much through:
//
//   - Where a filesystem quietly buffers a direct write, a full disk cuts that write
//     short, and the loop driver takes a short write for a whole one. xfs does so with
//     part of a block after a reflink, and ext4 with a hole in a file without extents.
//   - A page may change while it is written. That spoils the checksum of a disk that asks
//     for stable writes, and of btrfs before Linux 6.15.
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
	if unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat) != nil || needsStableWrites(stat.Dev_major, stat.Dev_minor) {
		return false
	} else if stat.Mask&unix.STATX_DIOALIGN == 0 {
		return true // before Linux 6.1, the driver's test of the disk's sector size has to do
	}
	return stat.Dio_offset_align != 0 && stat.Dio_offset_align <= 512
}

func needsStableWrites(major, minor uint32) bool {
	for _, queue := range []string{"queue", "../queue"} { // a partition has its disk's
		if flag, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/%s/stable_writes", major, minor, queue)); err == nil {
			return string(flag) != "0\n"
		}
	}
	return true
}

// dropCache frees the clean pages that the host has of a file.
func dropCache(file *os.File) {
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) // they would only take up memory
}
