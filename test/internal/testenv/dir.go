package testenv

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Dir returns a scratch directory with a short path, for a test that mounts.
// Afterwards it drops the mounts and loop devices under the directory, and
// removes it only if no mount is left. Use it in place of t.TempDir.
func Dir(t testing.TB) string {
	t.Helper()
	RequireRoot(t)
	dir, err := os.MkdirTemp("", "berth-")
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		Drop(t, dir)
		if left := Mounts(t, dir); len(left) > 0 {
			t.Errorf("kept %s, which still has mounts: %v", dir, left)
		} else if err := os.RemoveAll(dir); err != nil {
			t.Error(err)
		}
	})
	return dir
}

// Drop removes every mount under dir and every loop device on a file under it,
// as a reboot would.
func Drop(t testing.TB, dir string) {
	t.Helper()
	// Devices first: once a backing file's mount is gone, so is its path.
	for _, device := range Loops(t, dir) {
		if fd, err := unix.Open(device, unix.O_RDONLY|unix.O_CLOEXEC, 0); err == nil {
			// The open descriptor keeps the number from being reused meanwhile.
			if isUnder(device, dir) {
				_ = unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0) // takes effect with the last user
			}
			_ = unix.Close(fd)
		}
	}
	for _, path := range slices.Backward(Mounts(t, dir)) {
		if unix.Unmount(path, 0) != nil {
			_ = unix.Unmount(path, unix.MNT_DETACH) // Dir reports what remains
		}
	}
}

// Mounts lists the mount points at or under dir, oldest first.
func Mounts(t testing.TB, dir string) []string {
	t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	if err != nil {
		t.Fatal(err)
	}
	var paths []string
	for _, mount := range mounts {
		paths = append(paths, mount.Mountpoint)
	}
	return paths
}

// Loops lists the loop devices whose backing file is under dir.
func Loops(t testing.TB, dir string) []string {
	t.Helper()
	files, err := filepath.Glob("/sys/block/loop*/loop/backing_file")
	if err != nil {
		t.Fatal(err)
	}
	var devices []string
	for _, file := range files {
		if device := "/dev/" + strings.Split(file, "/")[3]; isUnder(device, dir) {
			devices = append(devices, device)
		}
	}
	return devices
}

func isUnder(device, dir string) bool {
	backing, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(device), "loop/backing_file"))
	return err == nil && strings.HasPrefix(string(backing), dir+"/")
}
