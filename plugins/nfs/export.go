package nfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/dirstore"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
)

// Nothing interrupts a system call on a server that is gone. So each one runs in a
// goroutine that its caller can leave behind, and none of those mounts anything
// where a workload would see it.

const helper = "mount.nfs"

func checkHelper() error {
	for _, dir := range []string{"/sbin", "/usr/sbin"} { // mount(8) does not use the PATH
		if unix.Access(filepath.Join(dir, helper), unix.X_OK) == nil {
			return nil
		}
	}
	return volume.Errorf(volume.ErrUnsupported, "%s is missing: install the package nfs-common, or nfs-utils", helper)
}

// await returns the result of work, unless ctx ends first. Drop then gets that
// result when it comes, and may be nil.
func await[T any](ctx context.Context, work func() (T, error), drop func(T)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result)
	go func() {
		value, err := work()
		select {
		case done <- result{value, err}:
		case <-ctx.Done():
			if err == nil && drop != nil {
				drop(value)
			}
		}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, volume.Errorf(volume.ErrUnavailable, "gave up waiting for the NFS server: %w", context.Cause(ctx))
	}
}

// patient limits a wait for the server.
func (p *Plugin) patient(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, p.config.Timeout, fmt.Errorf("%s did not answer within %v: check the server and the network", p.source, p.config.Timeout))
}

// export is the export, mounted in the scratch directory until it is released.
type export struct {
	dirstore.Store
	release func()
}

// mountExport mounts the export, with options that follow the configured ones.
func (p *Plugin) mountExport(ctx context.Context, options ...string) (export, error) {
	ctx, cancel := p.patient(ctx)
	defer cancel()
	mounted, err := await(ctx, func() (export, error) {
		select {
		case p.turn <- struct{}{}:
		case <-ctx.Done():
			return export{}, volume.Errorf(volume.ErrUnavailable, "an earlier mount is still waiting for the NFS server: %w", context.Cause(ctx))
		}
		release := func() {
			p.sweep()
			<-p.turn
		}
		root, err := p.runHelper(options)
		if err != nil {
			release()
			return export{}, err
		}
		return export{dirstore.Store{File: root}, func() { root.Close(); release() }}, nil
	}, func(late export) { late.release() })
	return mounted, volume.NoEffect(err)
}

// sweep clears the scratch directory, also of what a killed process left there.
func (p *Plugin) sweep() {
	entries, _ := os.ReadDir(p.scratch)
	for _, entry := range entries {
		point := filepath.Join(p.scratch, entry.Name())
		// No workload has this mount, and a descriptor of it is meant to outlast it.
		_ = unix.Unmount(point, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
		_ = unix.Rmdir(point)
	}
}

func (p *Plugin) runHelper(options []string) (*os.File, error) {
	if err := checkHelper(); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(p.scratch, 0o700); err != nil {
		return nil, hostfs.Classify(err)
	}
	// A new name each time, as the helper of a killed process may yet mount at an old one.
	point, err := os.MkdirTemp(p.scratch, "")
	if err != nil {
		return nil, hostfs.Classify(err)
	}
	// Without retry=0 the helper would go on trying for two minutes.
	options = slices.Concat([]string{"retry=0"}, p.config.MountOptions, options)
	if err := new(mount.Mounter).MountSensitiveWithoutSystemd(p.source, point, driver, nil, options); err != nil {
		return nil, p.explain(err)
	}
	// With the option nofail, the helper succeeds whether or not it has mounted.
	if _, err := disk.Inspect(point); errors.Is(err, volume.ErrNotFound) {
		return nil, volume.Errorf(volume.ErrUnavailable, "%s mounted nothing from %s: leave out the mount option nofail to learn why", helper, p.source)
	}
	fd, err := unix.Open(point, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, hostfs.Classify(&os.PathError{Op: "open", Path: p.source, Err: err})
	}
	return os.NewFile(uintptr(fd), p.source), nil
}

// refusals are the helper's messages for what no retry mends. It has one exit
// status for all of its failures.
var refusals = []struct {
	text   string
	class  error
	advice string
}{
	{"access denied by server", volume.ErrInvalid, "export that path to this node, or correct export"},
	{"no such file or directory", volume.ErrInvalid, "correct export, which for NFS 4 starts at the server's root export"},
	{"not a directory", volume.ErrInvalid, "correct export"},
	{"incorrect mount option", volume.ErrInvalid, "correct the mount options"},
	{"bad option", volume.ErrInvalid, "correct the mount options"},
	{"parsing error", volume.ErrInvalid, "correct the mount options"},
	{"invalid value for", volume.ErrInvalid, "correct the mount options"},
	{"not supported", volume.ErrUnsupported, "give a vers mount option that the server offers"},
	{"rpc.statd", volume.ErrUnsupported, "start rpc.statd, or use NFS 4"},
	{"no such device", volume.ErrUnsupported, "load the kernel's nfs module"},
	{"unknown filesystem type", volume.ErrUnsupported, "load the kernel's nfs module"},
	{"not permitted", volume.ErrUnsupported, "run as root, and have the server admit this node"},
	{"failed to apply fstab options", volume.ErrUnsupported, "run as root"},
	{"superuser", volume.ErrUnsupported, "run as root"},
}

// explain turns the many lines of mount-utils' error into one, with a class.
func (p *Plugin) explain(err error) error {
	_, output, _ := strings.Cut(err.Error(), "\nOutput: ")
	if output = strings.Join(strings.Fields(output), " "); output == "" {
		output, _, _ = strings.Cut(err.Error(), "\n")
	}
	for _, refusal := range refusals {
		if strings.Contains(strings.ToLower(output), refusal.text) {
			return volume.Errorf(refusal.class, "cannot mount %s (%s): %s", p.source, output, refusal.advice)
		}
	}
	return volume.Errorf(volume.ErrUnavailable, "cannot mount %s (%s): check the server and the network", p.source, output)
}

// manage runs work on the export's directories. Calls with one key, unless that is
// empty, run in turn.
func manage[T any](ctx context.Context, p *Plugin, key string, work func(dirstore.Store) (T, error)) (T, error) {
	// This mount fails where a workload's would hang, and sees other nodes' changes at once.
	mounted, err := p.mountExport(ctx, "rw", "soft", "lookupcache=none", "actimeo=0")
	var none T
	if err != nil {
		return none, err
	}
	fd, err := unix.FcntlInt(mounted.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if mounted.release(); err != nil {
		return none, volume.NoEffect(os.NewSyscallError("dup", err))
	}
	return await(ctx, func() (T, error) {
		store := dirstore.Store{File: os.NewFile(uintptr(fd), p.source)}
		defer store.Close()
		if key != "" {
			p.locks.Lock(key)
			defer p.locks.Unlock(key) //nolint:errcheck // it is locked
		}
		if err := ctx.Err(); err != nil {
			return none, volume.Errorf(volume.ErrUnavailable, "gave up waiting for an earlier call: %w", err)
		}
		result, err := work(store)
		return result, p.classify(err)
	}, nil)
}

// classify names the usual cause of a refusal.
func (p *Plugin) classify(err error) error {
	if errno, _ := errors.AsType[unix.Errno](err); errno == unix.EACCES || errno == unix.EPERM || errno == unix.EROFS {
		return volume.Errorf(volume.ErrUnsupported, "%s refuses this node's root (%w): export it with rw and no_root_squash", p.source, errno)
	}
	return err
}
