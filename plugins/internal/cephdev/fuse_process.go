package cephdev

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// server is a serving process as others see it. It keeps a POSIX lock on its
// log, which tells whether it lives and what its process id is.
type server struct{ log string }

// The start of a server is a dialogue on its standard input and output, which
// keeps the key off command lines and disks. It gets a serverOrder and reports
// its address; gets leave to go on; opens the image and reports again.
type (
	serverOrder struct {
		order
		Timeout time.Duration
	}
	serverReport struct{ Address, Error string }
)

const (
	connectionFD  = 3
	refreshSignal = unix.SIGUSR1
)

// start returns once a new server answers on connection, which it closes.
func (s server) start(ctx context.Context, connection *os.File, o serverOrder, announce func(string) error) error {
	cmd, input, output, err := s.spawn(connection)
	if err != nil {
		return fmt.Errorf("starting the image's server: %w", err)
	}
	defer func() {
		_ = input.Close()
		go func() { _ = cmd.Wait() }()
	}()
	ctx, cancel := context.WithTimeoutCause(ctx, 3*o.Timeout,
		volume.Errorf(volume.ErrUnavailable, "the server for %s got no answer from Ceph: see 'ceph health detail'", o.Image.Image))
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Kill() })()

	orders, reports := json.NewEncoder(input), json.NewDecoder(output)
	var report serverReport
	exchange := func(message any) error {
		err := errors.Join(orders.Encode(message), reports.Decode(&report))
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case err != nil:
			printed, _ := os.ReadFile(s.log)
			return fmt.Errorf("the server for %s ended as it started, printing %.300q", o.Image.Image, printed)
		case report.Error != "":
			return volume.Errorf(volume.ErrUnavailable, "serving %s: %s", o.Image.Image, report.Error)
		}
		return nil
	}
	if err := exchange(o); err != nil {
		return err
	}
	if err := announce(report.Address); err != nil {
		return err
	}
	return exchange(true)
}

// spawn uses os/exec, as k8s.io/utils/exec can neither pass a descriptor nor start a session.
func (s server) spawn(connection *os.File) (cmd *exec.Cmd, input io.WriteCloser, output io.Reader, err error) {
	defer connection.Close() // so that I/O fails, and does not hang, once the server is dead
	if err := os.MkdirAll(filepath.Dir(s.log), 0o700); err != nil {
		return nil, nil, nil, err
	}
	log, err := os.OpenFile(s.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, nil, nil, err
	}
	defer log.Close()
	cmd = &exec.Cmd{
		Path:        "/proc/self/exe", // also after an upgrade has replaced the file
		Args:        []string{serverName},
		Env:         []string{"LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")},
		Dir:         "/",
		Stderr:      log,
		ExtraFiles:  []*os.File{connection},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if input, err = cmd.StdinPipe(); err == nil {
		output, err = cmd.StdoutPipe()
	}
	if err != nil {
		return nil, nil, nil, err
	}
	// A flusher's allocations do not wait for the writes that it is to serve.
	// Every thread of the child inherits that from the one that forks. It takes
	// CAP_SYS_RESOURCE, and the server works without it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if unix.Prctl(unix.PR_SET_IO_FLUSHER, 1, 0, 0, 0) == nil {
		defer func() { _ = unix.Prctl(unix.PR_SET_IO_FLUSHER, 0, 0, 0, 0) }()
	}
	return cmd, input, output, cmd.Start()
}

// pid is 0 for a server in a process namespace that this one cannot see.
func (s server) pid() (pid int, running bool, err error) {
	log, err := os.Open(s.log)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, false, nil
	} else if err != nil {
		return 0, false, err
	}
	defer log.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	err = unix.FcntlFlock(log.Fd(), unix.F_GETLK, &lock)
	return int(lock.Pid), err == nil && lock.Type != unix.F_UNLCK, err
}

func (s server) running() (bool, error) {
	_, running, err := s.pid()
	return running, err
}

func (s server) signal(signal os.Signal) error {
	pid, running, err := s.pid()
	if !running {
		return err
	}
	if pid <= 0 {
		return volume.Errorf(volume.ErrUnavailable, "the image's server runs in another process namespace: work from there")
	}
	process, err := os.FindProcess(pid)
	if err != nil {
		return err
	}
	defer func() { _ = process.Release() }()
	// The handle is the server's only if the id still is.
	if again, _, err := s.pid(); err != nil || again != pid {
		return err
	}
	if err := process.Signal(signal); !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return nil
}

// awaitExit gives a server that has no device time to close its image.
func (s server) awaitExit(ctx context.Context, patience time.Duration) error {
	ended := func() (bool, error) {
		running, err := s.running()
		return !running, err
	}
	patient, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if err := ceph.Await(patient, ended); err == nil || patient.Err() == nil || ctx.Err() != nil {
		return err
	}
	if err := s.signal(os.Kill); err != nil {
		return err
	}
	return ceph.Await(ctx, ended)
}
