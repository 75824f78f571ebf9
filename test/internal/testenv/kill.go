package testenv

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

// KillAt returns an Observe hook that sends this process SIGKILL at the nth
// start or end, counted from 1, of a checkpoint, a plugin call or a backend
// call. It first names the event on standard error.
//
// A crash test runs its work in a child process for n = 1, 2 and so on, until
// the child is no longer [Killed].
func KillAt(n int) func(volume.Event) {
	var seen atomic.Int64
	return KillWhen(func(event volume.Event) bool {
		return event.Kind != volume.EventOperation && seen.Add(1) == int64(n)
	})
}

// KillWhen is [KillAt] for the first event that match accepts.
func KillWhen(match func(volume.Event) bool) func(volume.Event) {
	return func(event volume.Event) {
		if match(event) {
			fmt.Fprintln(os.Stderr, "killed", Describe(event))
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			time.Sleep(time.Hour) // nothing may run before the signal lands
		}
	}
}

// Describe names an event, as in "before plugin Connect".
func Describe(event volume.Event) string {
	when := "before"
	if event.Done {
		when = "after"
	}
	return fmt.Sprint(when, " ", event.Kind, " ", event.Name)
}

// Killed reports whether err, from running a command, says that SIGKILL ended it.
func Killed(err error) bool {
	var exit *exec.ExitError
	if !errors.As(err, &exit) {
		return false
	}
	status, ok := exit.Sys().(syscall.WaitStatus)
	return ok && status.Signaled() && status.Signal() == syscall.SIGKILL
}

// Self returns a command that runs the test program again, in this process's
// namespaces and with the given NAME=VALUE settings added to its environment.
// TestMain looks for one of them, and does the child's work in place of the tests.
func Self(env ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe")
	cmd.Args = os.Args[:1]
	cmd.Env = append(os.Environ(), env...)
	return cmd
}
