package disk

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// pathFlags open a place without touching it, which works on a dead mount too.
const pathFlags = unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC

// Inspect identifies what is mounted at path, for a plugin whose global mount
// someone else makes. It returns [volume.ErrNotFound] if path is not a mount
// point, and [volume.ErrUnavailable] if the mount is dead. Device is set only
// if the mount shows the whole of a filesystem on a block device of its own.
func Inspect(path string) (volume.GlobalMount, error) {
	notMounted := volume.Errorf(volume.ErrNotFound, "nothing is mounted at %s", path)
	fd, err := unix.Open(path, pathFlags, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) {
		return volume.GlobalMount{}, notMounted
	}
	var stat fileStat
	if err == nil {
		defer unix.Close(fd)
		stat, err = statFD(fd)
	}
	if err == nil && !stat.mountRoot {
		return volume.GlobalMount{}, notMounted
	}
	var info mountDetails
	if err == nil {
		info, err = detailsOf(fd)
	}
	if err == nil {
		err = checkAlive(fd, info.fs)
	}
	if isDead(err) {
		return volume.GlobalMount{}, volume.Errorf(volume.ErrUnavailable, "the mount at %s is dead: %w", path, err)
	} else if err != nil {
		return volume.GlobalMount{}, failed(err, "inspect %s", path)
	}
	global := volume.GlobalMount{Path: path, FS: info.fs, Number: stat.number, Inode: stat.inode}
	if info.root == "/" && !isHosts(info, path) {
		if numbers := backingDevices(fd, stat, info.fs); len(numbers) == 1 {
			global.Device, _ = describeNumber(numbers[0])
		}
	}
	if global.Device.Number == 0 {
		global.Root, global.Super = info.root, info.super
	}
	return global, nil
}

// fileStat is the part of statx that identifies a file and its mount.
type fileStat struct {
	number, inode, rdev uint64
	size, mountID       uint64
	mode, uid, gid      uint32
	mountRoot           bool
}

func (s fileStat) is(kind uint32) bool { return s.mode&unix.S_IFMT == kind }

func statFD(fd int) (fileStat, error) { return statAt(fd, "", unix.AT_EMPTY_PATH) }

// peek stats a path from the kernel's memory, so a hung server does not block it.
func peek(path string, flags int) (fileStat, error) {
	return statAt(unix.AT_FDCWD, path, flags|unix.AT_STATX_DONT_SYNC|unix.AT_NO_AUTOMOUNT)
}

func statAt(dir int, path string, flags int) (fileStat, error) {
	var x unix.Statx_t
	if err := unix.Statx(dir, path, flags, unix.STATX_BASIC_STATS|unix.STATX_MNT_ID, &x); err != nil {
		return fileStat{}, err
	}
	return fileStat{
		number: unix.Mkdev(x.Dev_major, x.Dev_minor), inode: x.Ino, rdev: unix.Mkdev(x.Rdev_major, x.Rdev_minor),
		size: x.Size, mountID: x.Mnt_id, mode: uint32(x.Mode), uid: x.Uid, gid: x.Gid,
		mountRoot: x.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0,
	}, nil
}

// source is a global mount that was verified on this descriptor to be the
// volume's and alive. Whatever is done through fd is done to the volume.
type source struct {
	fd    int
	stat  fileStat
	usage unix.Statfs_t
}

func (s *source) close()         { unix.Close(s.fd) }
func (s *source) readOnly() bool { return s.usage.Flags&unix.ST_RDONLY != 0 }

// openSource returns ErrNotFound for a global mount that is gone, replaced or dead.
func openSource(global volume.GlobalMount, block bool) (*source, error) {
	src := &source{}
	var err error
	if src.fd, err = unix.Open(global.Path, pathFlags, 0); err == nil {
		if err = src.verify(global, block); err == nil {
			return src, nil
		}
		src.close()
	}
	switch {
	case isDead(err):
		return nil, volume.Errorf(volume.ErrNotFound, "its mount at %s is dead: %w", global.Path, err)
	case errors.Is(err, errNotMounted), errors.Is(err, unix.ENOENT):
		return nil, volume.Errorf(volume.ErrNotFound, "it is no longer mounted at %q", global.Path)
	}
	return nil, failed(err, "open %s", global.Path)
}

func (s *source) verify(global volume.GlobalMount, block bool) (err error) {
	if s.stat, err = statFD(s.fd); err != nil {
		return err
	}
	if s.stat.number != global.Number || s.stat.inode != global.Inode {
		return errNotMounted
	}
	// Numbers are reused, and every ext4 has the same root inode.
	if id := global.Device; id.Number != 0 && (!shows(s.fd, s.stat, global, block) || reused(id)) {
		return errNotMounted
	}
	if err := unix.Fstatfs(s.fd, &s.usage); err != nil {
		return err
	}
	return checkAlive(s.fd, global.FS)
}

// reused reports whether the device's number now belongs to another.
func reused(id volume.Device) bool {
	return id.Sequence != 0 && !sameDevice(id, volume.Device{Number: id.Number, Sequence: sequenceOf(id.Number)})
}

// shows reports whether the mount at fd is that of global.Device.
func shows(fd int, stat fileStat, global volume.GlobalMount, block bool) bool {
	if block {
		return isNodeStore(fd, global.Device)
	}
	return slices.Contains(backingDevices(fd, stat, global.FS), global.Device.Number)
}

// checkAlive catches an ext4 that has shut down, which still answers stat.
func checkAlive(fd int, fs string) error {
	if fs != "ext4" {
		return nil
	}
	if _, err := unix.Getxattr(fdPath(fd), "user.berth", nil); isDead(err) {
		return err
	}
	return nil
}

// backingDevices returns the numbers of the block devices under a filesystem.
func backingDevices(fd int, stat fileStat, fs string) []uint64 {
	if unix.Major(stat.number) != 0 {
		return []uint64{stat.number}
	}
	if fs != "btrfs" { // its st_dev is anonymous
		return nil
	}
	dir, err := reopen(fd)
	if err != nil {
		return nil
	}
	defer unix.Close(dir)
	var info btrfsInfo
	if ioctl(dir, btrfsIocFSInfo, unsafe.Pointer(&info)) != nil {
		return nil
	}
	files, _ := filepath.Glob("/sys/fs/btrfs/" + uuid.UUID(info.id).String() + "/devices/*/dev")
	var numbers []uint64
	for _, file := range files {
		var major, minor uint32
		text, _ := os.ReadFile(file)
		if _, err := fmt.Sscanf(string(text), "%d:%d", &major, &minor); err == nil {
			numbers = append(numbers, unix.Mkdev(major, minor))
		}
	}
	return numbers
}

// reopen turns an O_PATH descriptor of a directory into one that can be read.
func reopen(fd int) (int, error) {
	return unix.Openat(fd, ".", unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
}

// driverName names the filesystems that MountDevice mounts.
func driverName(usage *unix.Statfs_t) string {
	switch uint32(usage.Type) {
	case unix.EXT4_SUPER_MAGIC:
		return "ext4"
	case unix.XFS_SUPER_MAGIC:
		return "xfs"
	case unix.BTRFS_SUPER_MAGIC:
		return "btrfs"
	case unix.TMPFS_MAGIC:
		return "tmpfs"
	}
	return ""
}
