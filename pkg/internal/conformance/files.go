package conformance

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// sampleName also marks a volume as one that the suite has used.
const sampleName = "volumetest-sample"

// sample is a whole number of blocks that differs for each seed.
func sample(seed string) []byte {
	const size = 64 << 10
	return bytes.Repeat([]byte(seed), size/len(seed)+1)[:size]
}

// writeSample overwrites in place, so that a copy that shares the file changes too.
func writeSample(dir, seed string) error {
	file, err := os.OpenFile(filepath.Join(dir, sampleName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(sample(seed))
	return errors.Join(err, file.Close())
}

func (r rule) wantSample(dir, seed string) {
	got, err := os.ReadFile(filepath.Join(dir, sampleName))
	r.must("reading the file that was written", err)
	r.require(bytes.Equal(got, sample(seed)), "the file holds %d bytes that begin %.40q, in place of %q repeated", len(got), got, seed)
}

func (r rule) wantReadOnly(dir string) {
	err := os.WriteFile(filepath.Join(dir, "forbidden"), nil, 0o600)
	r.require(errors.Is(err, unix.EROFS), "a write to the read-only mount got the error %v, and not EROFS", err)
}

func (r rule) wantOwner(path string, uid, gid, mode uint32) {
	var stat unix.Stat_t
	r.must("stat", unix.Stat(path, &stat))
	r.require(stat.Uid == uid && stat.Gid == gid && stat.Mode&0o7777 == mode,
		"the claim has the owner %d:%d and the mode %#o, in place of %d:%d and %#o", stat.Uid, stat.Gid, stat.Mode&0o7777, uid, gid, mode)
}

func exists(path ...string) bool {
	_, err := os.Lstat(filepath.Join(path...))
	return err == nil
}

// makePoint makes a mount point, if there is none.
func makePoint(path string, file bool) {
	switch {
	case mountsAt(path) > 0 || exists(path):
	case file:
		need("making a mount point", os.WriteFile(path, nil, 0o600))
	default:
		need("making a mount point", os.Mkdir(path, 0o700))
	}
}

// mountsUnder lists the mount points at or under path, oldest first.
func mountsUnder(path string) (points []string) {
	table, err := mountinfo.GetMounts(mountinfo.PrefixFilter(path))
	need("reading the mount table", err)
	for _, mount := range table {
		points = append(points, mount.Mountpoint)
	}
	return points
}

func mountsAt(path string) int {
	return len(slices.DeleteFunc(mountsUnder(path), func(point string) bool { return point != path }))
}

// unmountUnder takes mounts away behind the plugin's back. It reports whether all went.
func unmountUnder(path string) bool {
	return eventually(func() bool {
		for _, point := range slices.Backward(mountsUnder(path)) {
			_ = unix.Unmount(point, unix.UMOUNT_NOFOLLOW) // the table says what remains
		}
		return len(mountsUnder(path)) == 0
	})
}

// removeTree removes an entry of the directory parent, and stops at any mount in it. A call
// that was given up may mount a backend at any time, so a look at the mount table is not enough.
func removeTree(parent int, name string) error {
	if err := unix.Unlinkat(parent, name, 0); !errors.Is(err, unix.EISDIR) {
		return os.NewSyscallError("unlink "+name, err)
	}
	how := unix.OpenHow{Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC}
	if parent != unix.AT_FDCWD { // the way to the top may cross mounts
		how.Resolve = unix.RESOLVE_NO_XDEV
	}
	fd, err := unix.Openat2(parent, name, &how)
	if errors.Is(err, unix.EXDEV) {
		return errors.New("something is mounted at " + name)
	} else if err != nil {
		return os.NewSyscallError("open "+name, err)
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	children, err := dir.Readdirnames(0)
	for _, child := range children {
		if err == nil {
			err = removeTree(fd, child)
		}
	}
	if err != nil {
		return err
	}
	return os.NewSyscallError("rmdir "+name, unix.Unlinkat(parent, name, unix.AT_REMOVEDIR))
}

// mountStranger mounts a filesystem that is no volume's, with a sample of its own.
func mountStranger(path string) {
	makePoint(path, false)
	need("mounting a tmpfs", unix.Mount("stranger", path, "tmpfs", 0, "size=1m"))
	need("writing to a tmpfs", writeSample(path, "stranger"))
}

func statFS(path string) (stat unix.Statfs_t) {
	setsUp.must("statfs of the claim", unix.Statfs(path, &stat))
	return stat
}

// filesystemSize returns the bytes that the filesystem at path can hold.
func filesystemSize(path string) int64 {
	stat := statFS(path)
	return int64(stat.Blocks) * int64(stat.Bsize) //nolint:unconvert // Bsize is narrower on some platforms
}

// onDir makes a system call on a directory.
func onDir(path string, call func(fd int) error) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	return call(fd)
}

// The direction bits of an ioctl's number vary by architecture.
const (
	iocRead     = unix.FS_IOC_GETFLAGS & 0xe0000000
	iocWrite    = unix.FS_IOC_SETFLAGS & 0xe0000000
	iocThaw     = iocRead | iocWrite | 4<<16 | 'X'<<8 | 120 // FITHAW
	iocShutdown = iocRead | 4<<16 | 'X'<<8 | 125            // FS_IOC_SHUTDOWN
)

// thaw ends a freeze of the volume's own filesystem, and reports whether there was one.
func thaw(path string, global volume.GlobalMount) bool {
	return global.Device.Number != 0 && mountsAt(path) > 0 && onDir(path, func(fd int) error { return unix.IoctlSetInt(fd, iocThaw, 0) }) == nil
}

// shutDown kills the filesystem at path, as an I/O error would, if it is the one
// on the device. Only ext4 and xfs pass that test.
func shutDown(path string, device volume.Device) error {
	return onDir(path, func(fd int) error {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil || uint64(stat.Dev) != device.Number { //nolint:unconvert // Dev is narrower on some platforms
			return errors.ErrUnsupported
		}
		if err := unix.Syncfs(fd); err != nil {
			return err
		}
		const flushLog = 1
		return unix.IoctlSetPointerInt(fd, iocShutdown, flushLog)
	})
}

// isDirty reports whether a file has pages that have not reached its device.
// Before Linux 6.5 there is no telling.
func isDirty(file *os.File) bool {
	var stat unix.Cachestat_t
	return unix.Cachestat(uint(file.Fd()), &unix.CachestatRange{}, &stat, 0) == nil && stat.Dirty > 0
}

// eventually gives udev, or a child that is being forked, time to let go.
func eventually(holds func() bool) bool {
	return retry.On(context.Background(), 2*time.Second, volume.ErrInUse, func() error {
		if holds() {
			return nil
		}
		return volume.ErrInUse
	}) == nil
}
