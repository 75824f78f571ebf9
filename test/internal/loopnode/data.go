package loopnode

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

// The filesystem ioctls that x/sys lacks.
const (
	ioctlFreeze   = 0xc0045877
	ioctlThaw     = 0xc0045878
	ioctlShutdown = 0x8004587d
)

// DataFile is the file that Write and WantData use.
const DataFile = "data"

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Write puts text in a directory's data file. It does not sync.
func Write(t testing.TB, dir, text string) {
	t.Helper()
	Check(t, os.WriteFile(filepath.Join(dir, DataFile), []byte(text), 0o644))
}

// WantData checks the text of a directory's data file.
func WantData(t testing.TB, dir, text string) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(dir, DataFile))
	Check(t, err)
	if string(got) != text {
		t.Fatalf("%s holds %q, want %q", dir, got, text)
	}
}

// Capacity returns the bytes that the filesystem at path can hold.
func Capacity(t testing.TB, path string) int64 {
	t.Helper()
	var stat unix.Statfs_t
	Check(t, unix.Statfs(path, &stat))
	return int64(stat.Blocks) * stat.Bsize
}

// Thaw thaws the volume mounted at path, and reports whether it was frozen.
func Thaw(t testing.TB, path string) bool {
	t.Helper()
	err := volumeIoctl(t, path, ioctlThaw, 0)
	if !errors.Is(err, unix.EINVAL) {
		Check(t, err)
	}
	return err == nil
}

// Frozen reports whether the volume mounted at path is frozen, and leaves it so.
func Frozen(t testing.TB, path string) bool {
	t.Helper()
	frozen := Thaw(t, path)
	if frozen {
		Check(t, volumeIoctl(t, path, ioctlFreeze, 0))
	}
	return frozen
}

// Kill shuts down the volume mounted at path, as the loss of its disk would.
func Kill(t testing.TB, path string) {
	t.Helper()
	const flushFirst = 0
	Check(t, volumeIoctl(t, path, ioctlShutdown, flushFirst))
}

// volumeIoctl refuses a plain directory, where it would act on the machine's own disk.
func volumeIoctl(t testing.TB, path string, request uint, arg int) error {
	t.Helper()
	dir, err := os.Open(path)
	Check(t, err)
	defer dir.Close()
	var own, parent unix.Stat_t
	Check(t, errors.Join(unix.Fstat(int(dir.Fd()), &own), unix.Stat(filepath.Dir(path), &parent)))
	const loopMajor = 7
	if own.Dev == parent.Dev || unix.Major(own.Dev) != loopMajor {
		t.Fatalf("%s is not the mount point of a loop device", path)
	}
	return unix.IoctlSetPointerInt(int(dir.Fd()), request, arg)
}
