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

// applyOwnership gives a claim its fsGroup, and then the owner and mode of the
// file or directory at fd, which the claim mounts.
func applyOwnership(ctx context.Context, src *source, fd int, spec volume.MountSpec) error {
	// A reader must not change the files of a writer beside it.
	if spec.FSGroup == nil || spec.ReadOnly {
		return setOwnership(fd, spec.Owner, spec.Mode)
	}
	root := rootOwnership{group: *spec.FSGroup}
	if spec.SubPath == "" {
		root.mode = spec.Mode
		if spec.Owner != nil {
			spec.Owner = &volume.Owner{UID: spec.Owner.UID, GID: root.group}
		}
	}
	if err := applyFSGroup(ctx, src, root); err != nil {
		return err
	}
	return setOwnership(fd, spec.Owner, spec.Mode)
}

// setOwnership gives the file at fd an owner and a mode, and writes only what differs.
func setOwnership(fd int, owner *volume.Owner, mode *uint32) error {
	if owner == nil && mode == nil {
		return nil
	}
	stat, err := statFD(fd)
	chown := owner != nil && (stat.uid != owner.UID || stat.gid != owner.GID)
	if err == nil && chown {
		err = unix.Fchownat(fd, "", int(owner.UID), int(owner.GID), unix.AT_EMPTY_PATH)
	}
	// A new owner takes a file's setuid and setgid bits away.
	if err == nil && mode != nil && (chown || stat.mode&0o7777 != *mode) {
		err = chmod(fd, *mode)
	}
	return failed(err, "set the claim's owner and mode")
}

// chmod works on an O_PATH descriptor, which fchmod does not.
func chmod(fd int, mode uint32) error { return unix.Chmod(fdPath(fd), mode&0o7777) }

// rootOwnership is what a finished fsGroup walk leaves on a volume's root.
type rootOwnership struct {
	group uint32
	// mode is the claim's own for the root, or nil if the walk decides it.
	mode *uint32
}

// recordedIn reports whether the root shows that a walk came to its end.
func (r rootOwnership) recordedIn(root fileStat) bool {
	// Every new root has group 0, so with that group a plain mode proves nothing.
	hasClaimsMode := r.mode != nil && root.mode&0o7777 == *r.mode && r.group != 0
	return root.gid == r.group && (hasClaimsMode || root.mode == grantedMode(root))
}

// applyFSGroup lets a group read and write all of a volume. The root changes
// last, so that an interrupted walk is redone.
func applyFSGroup(ctx context.Context, src *source, root rootOwnership) error {
	if root.recordedIn(src.stat) {
		return nil
	}
	walk := groupWalk{group: root.group}
	if src.usage.Files > src.usage.Ffree {
		walk.total = int64(src.usage.Files - src.usage.Ffree)
	}
	if root.mode == nil {
		return walk.visit(ctx, src.fd, "/")
	}
	// The root is not opened wider than its own mode, even for a moment.
	if err := walk.visitEntries(ctx, src.fd, "/"); err != nil {
		return err
	}
	return setOwnership(src.fd, &volume.Owner{UID: src.stat.uid, GID: root.group}, root.mode)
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
	if mode := grantedMode(stat); mode != stat.mode && !stat.is(unix.S_IFLNK) {
		if err := chmod(fd, mode); err != nil {
			return err
		}
	}
	if stat.gid == group {
		return nil
	}
	return unix.Fchownat(fd, "", -1, int(group), unix.AT_EMPTY_PATH)
}

// grantedMode is a file's mode with the permissions that an fsGroup adds.
func grantedMode(stat fileStat) uint32 {
	if stat.is(unix.S_IFDIR) {
		return stat.mode | unix.S_ISGID | 0o770
	}
	return stat.mode | 0o660
}
