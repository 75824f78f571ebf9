package disk

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// setOwnership gives the file at fd an owner and a mode, and writes only what differs.
func setOwnership(fd int, owner *volume.Owner, mode *uint32) error {
	if owner == nil && mode == nil {
		return nil
	}
	stat, err := statFD(fd)
	if err == nil && owner != nil && (stat.uid != owner.UID || stat.gid != owner.GID) {
		err = unix.Fchownat(fd, "", int(owner.UID), int(owner.GID), unix.AT_EMPTY_PATH)
	}
	if err == nil && mode != nil && stat.mode&0o7777 != *mode {
		err = chmod(fd, *mode)
	}
	return failed(err, "set the claim's owner and mode")
}

// chmod works on an O_PATH descriptor, which fchmod does not.
func chmod(fd int, mode uint32) error { return unix.Chmod(fdPath(fd), mode&0o7777) }

// applyFSGroup lets a group read and write all of a volume. The root's group
// changes last, so it records that a walk came to its end.
func applyFSGroup(ctx context.Context, src *source, group uint32) error {
	if src.stat.gid == group {
		return nil
	}
	walk := groupWalk{group: group}
	if src.usage.Files > src.usage.Ffree {
		walk.total = int64(src.usage.Files - src.usage.Ffree)
	}
	return walk.visit(ctx, src.fd, "/")
}

type groupWalk struct {
	group       uint32
	done, total int64
}

// visit works by descriptor, so a workload that swaps a file for a symlink
// meanwhile gains nothing. Path is for messages.
func (w *groupWalk) visit(ctx context.Context, fd int, path string) error {
	if w.done%512 == 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		volume.ReportProgress(ctx, volume.Progress{Work: "setting the group of files", Done: min(w.done, w.total), Total: w.total})
	}
	w.done++
	stat, err := statFD(fd)
	if err == nil && stat.is(unix.S_IFDIR) {
		if err := w.visitEntries(ctx, fd, path); err != nil {
			return err
		}
		stat, err = statFD(fd) // the mode may have changed during a long walk
	}
	if err == nil {
		err = grant(fd, stat, w.group)
	}
	return failed(err, "set the group of %q in the volume", path)
}

func (w *groupWalk) visitEntries(ctx context.Context, fd int, path string) error {
	dirFD, err := reopen(fd)
	if err != nil {
		return failed(err, "open %q in the volume", path)
	}
	dir := os.NewFile(uintptr(dirFD), path)
	defer dir.Close()
	how := unix.OpenHow{Flags: pathFlags, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_XDEV}
	for {
		names, err := dir.Readdirnames(1024)
		if errors.Is(err, io.EOF) || errors.Is(err, unix.ENOENT) {
			return nil
		} else if err != nil {
			return failed(err, "read %q in the volume", path)
		}
		for _, name := range names {
			child, err := unix.Openat2(fd, name, &how)
			if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EXDEV) {
				continue // deleted since, or another mount
			} else if err != nil {
				return failed(err, "open %q in the volume", filepath.Join(path, name))
			}
			err = w.visit(ctx, child, filepath.Join(path, name))
			unix.Close(child)
			if err != nil {
				return err
			}
		}
	}
}

// grant lets the group read and write one file. A device node is left alone,
// since access to it reaches beyond the volume.
func grant(fd int, stat fileStat, group uint32) error {
	if stat.is(unix.S_IFBLK) || stat.is(unix.S_IFCHR) {
		return nil
	}
	mode := stat.mode | 0o660
	if stat.is(unix.S_IFDIR) {
		mode |= unix.S_ISGID | 0o110
	}
	if mode != stat.mode && !stat.is(unix.S_IFLNK) {
		if err := chmod(fd, mode); err != nil {
			return err
		}
	}
	if stat.gid == group {
		return nil
	}
	return unix.Fchownat(fd, "", -1, int(group), unix.AT_EMPTY_PATH)
}
