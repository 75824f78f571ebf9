package testenv

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/util/mountns"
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
	if err := mountns.Drop(dir); err != nil {
		t.Fatal(err)
	}
}

// Mounts lists the mount points at or under dir, oldest first.
func Mounts(t testing.TB, dir string) []string {
	t.Helper()
	paths, err := mountns.Mounts(dir)
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

// Loops lists the loop devices whose backing file is under dir.
func Loops(_ testing.TB, dir string) []string { return mountns.Loops(dir) }
