// Package mountns moves a program into a private mount namespace, and clears what
// a test has mounted. A Go program has threads from the start, so it has to run
// itself again to get there.
package mountns

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"
)

const privateVar = "BERTH_TEST_ISOLATED"

// Run calls work in a copy of this process that has a private mount namespace,
// and any others given as CLONE_NEW* flags but CLONE_NEWPID, and returns its exit
// status. The copy starts from the top, so call Run first. Without the privilege,
// Run calls work in this process, and [Private] says so.
func Run(work func() int, namespaces uintptr) int {
	if Private() || os.Geteuid() != 0 {
		return work()
	}
	runtime.LockOSThread() // Pdeathsig follows the thread that forked.
	defer runtime.UnlockOSThread()
	cmd := exec.Command("/proc/self/exe")
	cmd.Args = os.Args
	cmd.Env = append(os.Environ(), privateVar+"=1")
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
		return work()
	}
}

// Private reports whether this process runs in the namespaces that [Run] made.
func Private() bool { return os.Getenv(privateVar) != "" }
