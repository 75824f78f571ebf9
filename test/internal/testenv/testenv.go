// Package testenv gives privileged tests a private namespace and scratch
// directories that are safe to clean up.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/util/mountns"
)

// Main runs a package's tests in a private mount namespace. Call it from
// TestMain. Without root it runs them in place, and [RequireRoot] skips.
func Main(m *testing.M) { os.Exit(Run(m.Run, 0)) }

// MainInMemory is [Main] with the temporary directory on a tmpfs, where a sync costs no wait.
func MainInMemory(m *testing.M) {
	os.Exit(Run(func() int {
		if !Isolated() {
			return m.Run()
		}
		dir, err := os.MkdirTemp("", "")
		if err == nil {
			defer os.Remove(dir)
			err = errors.Join(unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=1777"), os.Setenv("TMPDIR", dir))
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, "no temporary directory in memory:", err)
			return 1
		}
		defer func() { _ = unix.Unmount(dir, unix.MNT_DETACH) }() // it ends with the namespace anyway
		return m.Run()
	}, 0))
}

// Run is [Main] for a suite that starts servers first or needs further
// namespaces, given as CLONE_NEW* flags. It returns the exit status of suite.
func Run(suite func() int, namespaces uintptr) int {
	defer removeBuilt()
	return mountns.Run(suite, namespaces)
}

// Isolated reports whether this process runs as root in the namespaces that
// [Run] made.
func Isolated() bool { return mountns.Private() }

// RequireRoot skips the test unless it can mount in a private namespace.
func RequireRoot(t testing.TB) {
	t.Helper()
	if !Isolated() {
		Skip(t, "needs root and a private mount namespace: run make test")
	}
}

// RequireTools skips the test unless every program is on the PATH.
func RequireTools(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Skip(t, "needs "+program+", which the make targets install")
		}
	}
}

// Skip skips the test and says why. Under CI=true it fails the test instead.
func Skip(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal("cannot skip under CI=true: " + why)
	}
	t.Skip(why)
}
