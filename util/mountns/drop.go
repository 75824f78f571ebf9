package mountns

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Mounts lists the mount points at or under dir, oldest first.
func Mounts(dir string) (paths []string, err error) {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, mount := range mounts {
		paths = append(paths, mount.Mountpoint)
	}
	return paths, err
}

// Loops lists the loop devices whose backing file is under dir.
func Loops(dir string) (devices []string) {
	// The kernel keeps every device that it has ever made, so a free one costs only one call.
	all, err := os.Open("/sys/devices/virtual/block")
	if err != nil {
		return nil
	}
	defer all.Close()
	names, _ := all.Readdirnames(0)
	fd := int(all.Fd())
	for _, name := range names {
		if unix.Faccessat(fd, name+"/loop", unix.F_OK, 0) == nil && isUnder(name, dir) {
			devices = append(devices, "/dev/"+name)
		}
	}
	slices.Sort(devices)
	return devices
}

func isUnder(device, dir string) bool {
	backing, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(device), "loop/backing_file"))
	return err == nil && strings.HasPrefix(string(backing), dir+"/")
}

// Drop removes, as a reboot would, the loop devices on files under dir, their mounts,
// and all mounts under dir and at the other paths. What is in use goes with its last user.
func Drop(dir string, others ...string) error {
	// Devices first: once a backing file's mount is gone, so is its path.
	ours := map[uint64]bool{}
	for _, device := range Loops(dir) {
		if fd, err := unix.Open(device, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			// The open descriptor keeps the number from being reused meanwhile.
			defer unix.Close(fd)
			var stat unix.Stat_t
			if isUnder(device, dir) && unix.Fstat(fd, &stat) == nil {
				ours[stat.Rdev] = true
				_ = unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0) // takes effect with the last user
			}
		}
	}
	mounts, err := mountinfo.GetMounts(nil)
	for _, mount := range slices.Backward(mounts) {
		path, number := mount.Mountpoint, unix.Mkdev(uint32(mount.Major), uint32(mount.Minor))
		if ours[number] {
			thaw(path, number)
		} else if !strings.HasPrefix(path+"/", dir+"/") && !slices.Contains(others, path) {
			continue
		}
		if unix.Unmount(path, 0) != nil {
			_ = unix.Unmount(path, unix.MNT_DETACH) // the caller looks for what remains
		}
	}
	return err
}

// thaw lets a frozen filesystem go, which would otherwise outlive its last mount.
func thaw(path string, number uint64) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer unix.Close(fd)
	const fiThaw = 0xc0045878
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && stat.Dev == number {
		_ = unix.IoctlSetInt(fd, fiThaw, 0) // it fails unless the filesystem is frozen
	}
}
