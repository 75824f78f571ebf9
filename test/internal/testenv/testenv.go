// Package testenv gives privileged tests a private namespace and scratch
// directories that are safe to clean up.
package testenv

import (
	"os"
	"os/exec"
	"testing"

	"github.com/berth-volumes/berth/util/mountns"
)

// Main runs a package's tests in a private mount namespace. Call it from
// TestMain. Without root it runs them in place, and [RequireRoot] skips.
func Main(m *testing.M) { os.Exit(Run(m.Run, 0)) }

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
