// Package testenv gives privileged tests a private namespace and scratch
// directories that are safe to clean up.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
	"testing"
)

const isolatedVar = "BERTH_TEST_ISOLATED"

// Main runs a package's tests in a private mount namespace. Call it from
// TestMain. Without root it runs them in place, and [RequireRoot] skips.
func Main(m *testing.M) { os.Exit(Run(m.Run, 0)) }

// Run is [Main] for a suite that starts servers first or needs further
// namespaces, given as CLONE_NEW* flags. It returns the exit status of suite.
func Run(suite func() int, namespaces uintptr) int {
	defer removeBuilt()
	if Isolated() || os.Geteuid() != 0 {
		return suite()
	}
	runtime.LockOSThread() // Pdeathsig follows the thread that forked.
	cmd := exec.Command("/proc/self/exe")
	cmd.Args = os.Args
	cmd.Env = append(os.Environ(), isolatedVar+"=1")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	// Go makes every mount private when it unshares the mount namespace.
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS | namespaces, Pdeathsig: syscall.SIGKILL}
	var exit *exec.ExitError
	switch err := cmd.Run(); {
	case err == nil:
		return 0
	case errors.As(err, &exit):
		return max(exit.ExitCode(), 1)
	default:
		fmt.Fprintln(os.Stderr, "no private mount namespace:", err)
		return suite()
	}
}

// Isolated reports whether this process runs as root in the namespaces that
// [Run] made.
func Isolated() bool { return os.Getenv(isolatedVar) != "" }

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
