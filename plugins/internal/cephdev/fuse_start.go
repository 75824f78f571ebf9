package cephdev

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// The start of a server is a dialogue on its standard input and output, which
// keeps the key off command lines and disks. It gets a serverLogin and signs in;
// gets a serverOrder and reports its address; gets leave to go on; opens the
// image and reports again.
type (
	serverLogin struct {
		Login   ceph.Login
		Timeout time.Duration
	}
	serverOrder struct {
		Key      string
		Image    ceph.ImageInfo
		ReadOnly bool
		// Log is [server.log].
		Log string
	}
	serverReport struct{ Address, Error string }
)

const connectionFD = 3

// standby is a server that has no image yet. It has no file either, so one that
// turns out not to be needed leaves nothing behind.
type standby struct {
	cmd     *exec.Cmd
	timeout time.Duration
	// mount is the root of the filesystem that it is to serve.
	mount  *os.File
	input  io.WriteCloser
	output io.Reader
	// printed is its standard error until it has a log.
	printed bytes.Buffer
	// keep stops it from being killed when its context ends.
	keep func() bool
	// wait returns once it has ended.
	wait func() error
}

// spawn starts a server, which is killed when ctx ends unless it was assigned an image.
func (f fuseMapper) spawn(ctx context.Context, login ceph.Login) (*standby, error) {
	connection, mount, err := newFilesystem()
	if err != nil {
		return nil, err
	}
	defer connection.Close() // so that I/O fails, and does not hang, once the server is dead
	s := &standby{timeout: f.caller.RequestTimeout(), mount: mount}
	if err := s.start(connection); err != nil {
		_ = mount.Close()
		return nil, fmt.Errorf("starting the image's server: %w", err)
	}
	s.wait = sync.OnceValue(s.cmd.Wait)
	s.keep = context.AfterFunc(ctx, func() {
		_ = s.cmd.Process.Kill()
		s.leave()
	})
	_ = json.NewEncoder(s.input).Encode(serverLogin{login, s.timeout}) // assign finds out if it has ended
	return s, nil
}

// start uses os/exec, as k8s.io/utils/exec can neither pass a descriptor nor start a session.
func (s *standby) start(connection *os.File) (err error) {
	s.cmd = &exec.Cmd{
		Path:        "/proc/self/exe", // also after an upgrade has replaced the file
		Args:        []string{serverName},
		Env:         []string{"LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")},
		Dir:         "/",
		Stderr:      &s.printed,
		ExtraFiles:  []*os.File{connection},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if s.input, err = s.cmd.StdinPipe(); err == nil {
		s.output, err = s.cmd.StdoutPipe()
	}
	if err != nil {
		return err
	}
	// A flusher's allocations do not wait for the writes that it is to serve.
	// Every thread of the child inherits that from the one that forks. It takes
	// CAP_SYS_RESOURCE, and the server works without it.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if unix.Prctl(unix.PR_SET_IO_FLUSHER, 1, 0, 0, 0) == nil {
		defer func() { _ = unix.Prctl(unix.PR_SET_IO_FLUSHER, 0, 0, 0, 0) }()
	}
	return s.cmd.Start()
}

// assign returns once the server serves the image. From now on the caller must call leave.
func (s *standby) assign(ctx context.Context, o serverOrder, announce func(address string) error) error {
	if !s.keep() {
		return context.Cause(ctx)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, 3*s.timeout,
		volume.Errorf(volume.ErrUnavailable, "the server for %s got no answer from Ceph: see 'ceph health detail'", o.Image.Image))
	defer cancel()
	defer context.AfterFunc(ctx, func() { _ = s.cmd.Process.Kill() })()

	// The server does not make its log, which could then appear after a clean-up.
	if err := os.MkdirAll(filepath.Dir(o.Log), 0o700); err != nil {
		return err
	}
	if err := os.WriteFile(o.Log, nil, 0o600); err != nil {
		return err
	}
	orders, reports := json.NewEncoder(s.input), json.NewDecoder(s.output)
	var report serverReport
	exchange := func(message any) error {
		err := errors.Join(orders.Encode(message), reports.Decode(&report))
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case report.Error != "":
			return volume.Errorf(volume.ErrUnavailable, "serving %s: %s", o.Image.Image, report.Error)
		case err != nil:
			_ = s.cmd.Process.Kill()
			_ = s.wait()
			logged, _ := os.ReadFile(o.Log)
			return fmt.Errorf("the server for %s ended as it started, printing %.300q", o.Image.Image, s.printed.String()+string(logged))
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

// leave lets go of the server, which ends unless a device uses its file.
func (s *standby) leave() {
	_ = s.input.Close()
	_ = s.mount.Close()
	go func() { _ = s.wait() }()
}
