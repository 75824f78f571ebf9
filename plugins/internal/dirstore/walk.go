package dirstore

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// entry is one file of a tree, held by an O_PATH descriptor. A workload that swaps
// it for a symbolic link meanwhile gains nothing.
type entry struct {
	parent, fd int
	name, path string
	stat       unix.Stat_t
}

func (e *entry) is(kind uint32) bool { return e.stat.Mode&unix.S_IFMT == kind }

// visitor gets each file of a tree, and a function that visits what is in it.
type visitor func(e *entry, children func() error) error

// walk visits the named entry of parent, if it exists. Path is for messages.
func walk(ctx context.Context, parent int, name, path string, visit visitor) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	fd, err := unix.Openat2(parent, name, &unix.OpenHow{
		Flags: unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS,
	})
	switch {
	case errors.Is(err, unix.ENOENT):
		return nil
	case errors.Is(err, unix.EXDEV):
		return errMounted(path)
	case err != nil:
		return failed(err, "open", path)
	}
	defer unix.Close(fd)
	e := &entry{parent: parent, fd: fd, name: name, path: path}
	if err := unix.Fstat(fd, &e.stat); err != nil {
		return failed(err, "stat", path)
	}
	return visit(e, func() error {
		if !e.is(unix.S_IFDIR) {
			return nil
		}
		children, err := os.ReadDir(fdPath(fd, ""))
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return failed(err, "read", path)
		}
		for _, child := range children {
			if err := walk(ctx, fd, child.Name(), filepath.Join(path, child.Name()), visit); err != nil {
				return err
			}
		}
		return nil
	})
}

func (s Store) removeTree(ctx context.Context, name string) error {
	return walk(ctx, s.fd(), name, s.path(name), func(e *entry, children func() error) error {
		flags := 0
		if e.is(unix.S_IFDIR) {
			flags = unix.AT_REMOVEDIR
			if e.stat.Mode&0o700 != 0o700 { // which stops even root, if a server squashes it
				_ = unix.Chmod(fdPath(e.fd, ""), e.stat.Mode&0o7777|0o700)
			}
		}
		if err := children(); err != nil {
			return err
		}
		if err := unix.Unlinkat(e.parent, e.name, flags); !errors.Is(err, unix.ENOENT) {
			return failed(err, "remove", e.path)
		}
		return nil
	})
}

// checkNoMounts finds, before any work is done, a mount that would stop a walk.
func (s Store) checkNoMounts(name string) error {
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(s.path(name)))
	if len(mounts) > 0 {
		return errMounted(mounts[0].Mountpoint)
	}
	return err
}

func errMounted(path string) error {
	return volume.Errorf(volume.ErrInUse, "something is mounted at %s, in the volume: unmount it", path)
}
