// Package gate starts a command in two steps, so that its process id is known,
// and can be recorded, before any of its code runs.
//
// The process begins as a copy of this program, which waits on a pipe and then
// becomes the command. If its parent dies first, it exits.
package gate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// marker is the first argument of the waiting copy. The pipe's descriptor and
// the command follow it.
const marker = "__gate"

// Process is a command that may not have begun.
type Process struct {
	*os.Process
	opener *os.File
}

// Start makes the process, with this one's environment and open files.
func Start(argv []string) (*Process, error) {
	waiter, opener, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer waiter.Close()
	// Inherited under its own number, it displaces no file meant for the command.
	if _, err = unix.FcntlInt(waiter.Fd(), unix.F_SETFD, 0); err == nil {
		var process *os.Process
		argv = append([]string{os.Args[0], marker, strconv.Itoa(int(waiter.Fd()))}, argv...)
		if process, err = os.StartProcess("/proc/self/exe", argv, &os.ProcAttr{Files: []*os.File{os.Stdin, os.Stdout, os.Stderr}}); err == nil {
			return &Process{process, opener}, nil
		}
	}
	_ = opener.Close()
	return nil, err
}

// Open lets the command begin. If the process has died, Wait says how.
func (p *Process) Open() { _, _ = p.opener.Write([]byte{1}) }

// Wait returns the exit status as a shell gives it. A process that was not
// opened ends without running the command.
func (p *Process) Wait() (int, error) {
	_ = p.opener.Close()
	state, err := p.Process.Wait()
	if err != nil {
		return 0, err
	}
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return state.ExitCode(), nil
}

// Serve returns only if this process is not one that [Start] made.
func Serve() {
	if len(os.Args) < 4 || os.Args[1] != marker {
		return
	}
	fd, err := strconv.Atoi(os.Args[2])
	if err != nil {
		return
	}
	waiter := os.NewFile(uintptr(fd), "gate")
	if n, _ := waiter.Read(make([]byte, 1)); n == 0 {
		os.Exit(1)
	}
	_ = waiter.Close()

	// Looked up only now, for the command may lie on a volume.
	argv := os.Args[3:]
	program, err := exec.LookPath(argv[0])
	if err == nil {
		err = syscall.Exec(program, argv, os.Environ())
	}
	if lookup, ok := errors.AsType[*exec.Error](err); ok {
		err = lookup.Err
	}
	fmt.Fprintf(os.Stderr, "berth: cannot run %q: %v\n", argv[0], err)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		os.Exit(127)
	}
	os.Exit(126)
}
