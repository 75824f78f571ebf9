package cephdev

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// server is a serving process as others see it. It keeps a POSIX lock on its
// log, which tells whether it lives and what its process id is.
type server struct{ log string }

const refreshSignal = unix.SIGUSR1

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
