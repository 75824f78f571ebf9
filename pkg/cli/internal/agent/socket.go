package agent

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/unixsock"
	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sys/unix"
)

// socket is a listener on a path that listens again if its file is removed, as
// by a cleaner of /run. Otherwise nobody could reach the agent, while it still
// kept every command from the root.
type socket struct {
	path string
	// makeDir makes the path's directory too. A root that is gone stays gone.
	makeDir bool
	log     *slog.Logger
	stop    context.CancelFunc

	mu       sync.Mutex
	listener *net.UnixListener
	file     fs.FileInfo
	gid      int
}

// open listens until the socket is closed.
func (s *socket) open(ctx context.Context) (net.Listener, error) {
	s.gid = noGroup
	if err := s.listen(ctx); err != nil {
		return nil, err
	}
	ctx, s.stop = context.WithCancel(context.WithoutCancel(ctx))
	go s.keep(ctx)
	return s, nil
}

// listen makes the file, and retires the listener of the one before.
func (s *socket) listen(ctx context.Context) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return err
	}
	if s.makeDir {
		if err := os.MkdirAll(filepath.Dir(s.path), 0o755); err != nil {
			return err
		}
	}
	listener, err := unixsock.Listen(ctx, s.path)
	if err != nil {
		return err
	}
	file, err := os.Lstat(s.path)
	if err == nil {
		err = share(s.path, s.gid)
	}
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	listener.SetUnlinkOnClose(false) // by then the path may be another's
	if s.listener != nil {
		_ = s.listener.Close()
	}
	s.listener, s.file = listener, file
	return nil
}

// keep listens again each time that the file goes, until ctx ends.
func (s *socket) keep(ctx context.Context) {
	for {
		if err := s.awaitLoss(ctx); ctx.Err() != nil {
			return
		} else if err != nil {
			s.log.Warn("cannot watch the socket: restart the agent if it is ever removed", "path", s.path, "error", err)
			return
		}
		pauses := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, Multiplier: 2, MaxInterval: 30 * time.Second}
		_, err := backoff.Retry(ctx, func() (struct{}, error) { return struct{}{}, s.listen(ctx) },
			backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, _ time.Duration) {
				s.log.Error("the socket was removed, and cannot be made again", "path", s.path, "error", err)
			}))
		if err == nil {
			s.log.Warn("the socket was removed, and has been made again", "path", s.path)
		}
	}
}

// awaitLoss returns once the path no longer leads to this socket. It watches the
// file and not its directory, where each write of the state would wake it.
func (s *socket) awaitLoss(ctx context.Context) error {
	fd, err := unix.InotifyInit1(unix.IN_NONBLOCK | unix.IN_CLOEXEC)
	if err != nil {
		return err
	}
	events := os.NewFile(uintptr(fd), "inotify")
	defer events.Close()
	// A removal is reported as a change of the link count.
	_, err = unix.InotifyAddWatch(fd, s.path, unix.IN_ATTRIB|unix.IN_MOVE_SELF)
	defer context.AfterFunc(ctx, func() { _ = events.Close() })()
	for buffer := make([]byte, 4096); s.inPlace(); _, err = events.Read(buffer) {
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *socket) inPlace() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	file, err := os.Lstat(s.path)
	return err == nil && os.SameFile(file, s.file)
}

func (s *socket) current() *net.UnixListener {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listener
}

// share is the function [share], for this file and those that replace it.
func (s *socket) share(gid int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gid = gid
	return share(s.path, gid)
}

func (s *socket) Accept() (net.Conn, error) {
	for {
		listener := s.current()
		if conn, err := listener.Accept(); err == nil || listener == s.current() {
			return conn, err
		}
	}
}

func (s *socket) Addr() net.Addr { return s.current().Addr() }

// Close removes the file, if that is still this socket's.
func (s *socket) Close() error {
	s.stop()
	s.current().SetUnlinkOnClose(s.inPlace())
	return s.current().Close()
}
