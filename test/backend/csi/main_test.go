//go:build backends

// Package csi tests the CSI plugin against the test driver and gocsi's mock.
package csi

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

const ownPIDsVar = "BERTH_TEST_CSI_OWN_PIDS"

func TestMain(m *testing.M) {
	if job := os.Getenv(victimVar); job != "" {
		os.Exit(victim(job))
	}
	// The tests mostly wait for the kernel to unmount and to drop devices.
	testing.Init()
	_ = flag.Set("test.parallel", "8")
	os.Exit(testenv.Run(func() int {
		if !testenv.Isolated() {
			return m.Run()
		}
		return withOwnPIDs(func() int { return inMemory(m.Run) })
	}, 0))
}

// withOwnPIDs runs the suite in a PID namespace. The plugin searches /proc for a
// volume's users, which then takes the same time whatever else the machine runs.
func withOwnPIDs(suite func() int) int {
	if os.Getenv(ownPIDsVar) != "" {
		if err := syscall.Mount("proc", "/proc", "proc", 0, ""); err != nil {
			fmt.Fprintln(os.Stderr, "mounting /proc:", err)
			return 1
		}
		return suite()
	}
	runtime.LockOSThread() // Pdeathsig follows the thread that forked.
	cmd := testenv.Self(ownPIDsVar + "=1")
	cmd.Args, cmd.Stdout, cmd.Stderr = os.Args, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

// inMemory gives the suite a tmpfs for its scratch files, as it syncs thousands of times.
func inMemory(suite func() int) int {
	dir, err := os.MkdirTemp("", "berth-csi-")
	if err == nil {
		defer os.Remove(dir)
		err = errors.Join(syscall.Mount("none", dir, "tmpfs", 0, ""), os.Setenv("TMPDIR", dir))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "making a scratch tmpfs:", err)
		return 1
	}
	defer func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) }()
	return suite()
}
