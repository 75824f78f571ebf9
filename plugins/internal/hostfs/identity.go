package hostfs

import (
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Identity tells a file from all others, those that had its inode before too.
// What the filesystem does not keep is zero.
type Identity struct {
	Filesystem, Inode, Generation, Birth uint64
}

const identityFormat = "file:%x:%x:%x:%x"

func (i Identity) String() string {
	return fmt.Sprintf(identityFormat, i.Filesystem, i.Inode, i.Generation, i.Birth)
}

func ParseIdentity(text string) (i Identity, ok bool) {
	_, err := fmt.Sscanf(text, identityFormat, &i.Filesystem, &i.Inode, &i.Generation, &i.Birth)
	return i, err == nil
}

// CouldBe compares only what outlasts a reboot. A filesystem's id may not, nor
// an inode number where there are no generations.
func (i Identity) CouldBe(other Identity) bool {
	if i.Generation != 0 && other.Generation != 0 && (i.Generation != other.Generation || i.Inode != other.Inode) {
		return false
	}
	return i.Birth == other.Birth || i.Birth == 0 || other.Birth == 0
}

func Identify(file *os.File) (Identity, error) {
	const getGeneration = unix.FS_IOC_GETFLAGS&^0xff00 | 'v'<<8 // FS_IOC_GETVERSION
	fd := int(file.Fd())
	var stat unix.Statx_t
	var usage unix.Statfs_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_INO|unix.STATX_BTIME, &stat)
	if err == nil {
		err = unix.Fstatfs(fd, &usage)
	}
	if err != nil {
		return Identity{}, &fs.PathError{Op: "stat", Path: file.Name(), Err: err}
	}
	id := Identity{Filesystem: uint64(uint32(usage.Fsid.Val[0]))<<32 | uint64(uint32(usage.Fsid.Val[1])), Inode: stat.Ino}
	if id.Filesystem == 0 {
		id.Filesystem = unix.Mkdev(stat.Dev_major, stat.Dev_minor)
	}
	if stat.Mask&unix.STATX_BTIME != 0 {
		id.Birth = uint64(stat.Btime.Sec)*1e9 + uint64(stat.Btime.Nsec)
	}
	if generation, err := unix.IoctlGetInt(fd, getGeneration); err == nil {
		id.Generation = uint64(generation)
	}
	return id, nil
}

func IdentifyPath(path string) (Identity, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return Identity{}, err
	}
	defer dir.Close()
	return Identify(dir)
}
