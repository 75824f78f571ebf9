package disk

import (
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// openBeneath opens a file or directory under root. The kernel fails the lookup if a
// symlink, a mount or a concurrent rename would lead it outside.
func openBeneath(root int, path string) (fd int, err error) {
	how := unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_MAGICLINKS,
	}
	for range 100 { // any rename or mount on the host during a ".." gives EAGAIN
		if fd, err = unix.Openat2(root, path, &how); !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return fd, err
}

// openSubPath opens the file or directory that a claim mounts at point. It
// makes what is missing of a directory.
func openSubPath(src *source, point mountPoint, req volume.SetUpRequest) (int, error) {
	path := req.SubPath
	if !filepath.IsLocal(path) {
		return -1, volume.Errorf(volume.ErrInvalid, "sub-path %q leads out of the volume: give a relative path without \"..\"", path)
	}
	fd, err := openBeneath(src.fd, path)
	if errors.Is(err, unix.ENOENT) {
		if err := checkMayMake(src, point, req); err != nil {
			return -1, err
		}
		if err = makeBeneath(src.fd, path, req.FSGroup); err == nil {
			fd, err = openBeneath(src.fd, path)
		}
	}
	switch errno, _ := errors.AsType[unix.Errno](err); {
	case errno == unix.EXDEV:
		return -1, volume.Errorf(volume.ErrInvalid, "sub-path %q leads out of the volume, through a symlink or a mount: remove that, or use another sub-path", path)
	case slices.Contains([]unix.Errno{unix.ENOTDIR, unix.ELOOP, unix.ENOENT, unix.ENAMETOOLONG, unix.EINVAL}, errno):
		return -1, volume.Errorf(volume.ErrInvalid, "sub-path %q is not a directory (%w): use another sub-path", path, errno)
	case err != nil:
		return -1, failed(err, "make sub-path %q", path)
	}
	if err := checkKind(fd, path, point); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// checkKind wants a directory for a directory and a regular file for a file.
func checkKind(fd int, path string, point mountPoint) error {
	switch stat, err := statFD(fd); {
	case err != nil:
		return failed(err, "stat sub-path %q", path)
	case !stat.is(unix.S_IFDIR) && !stat.is(unix.S_IFREG):
		return volume.Errorf(volume.ErrInvalid, "sub-path %q is a device, a socket or a pipe: name a directory or a regular file", path)
	case stat.is(unix.S_IFREG) && point.is(unix.S_IFDIR):
		return volume.Errorf(volume.ErrNeedsFile, "sub-path %q is a file, and %s is a directory: use a target that is missing or an empty file", path, point.path)
	case stat.is(unix.S_IFDIR) && !point.is(unix.S_IFDIR):
		return volume.Errorf(volume.ErrConflict, "sub-path %q is a directory, and %s is not a directory: use another target", path, point.path)
	}
	return nil
}

// checkMayMake decides whether a missing sub-path may be made.
func checkMayMake(src *source, point mountPoint, req volume.SetUpRequest) error {
	if !point.is(unix.S_IFDIR) {
		return volume.Errorf(volume.ErrConflict, "sub-path %q does not exist, and %s is not a directory: put the file in the volume, or use another target", req.SubPath, point.path)
	}
	if req.SubPathExpected {
		if err := checkHidesNoData(src, req); err != nil {
			return err
		}
	}
	if src.readOnly() {
		return volume.Errorf(volume.ErrInvalid, "sub-path %q does not exist, and the volume is read-only: name a directory that it has", req.SubPath)
	}
	return nil
}

func makeBeneath(root int, path string, group *uint32) error {
	parent := "."
	for name := range strings.SplitSeq(filepath.Clean(path), "/") {
		dir, err := openBeneath(root, parent)
		if err != nil {
			return err
		}
		err = makeDirectory(dir, name, group)
		unix.Close(dir)
		if err != nil && !errors.Is(err, unix.EEXIST) {
			return err
		}
		parent += "/" + name
	}
	return nil
}

func makeDirectory(parent int, name string, group *uint32) error {
	const mode = 0o755
	if err := unix.Mkdirat(parent, name, mode); err != nil {
		return err
	}
	fd, err := unix.Openat(parent, name, pathFlags|unix.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	stat, err := statFD(fd)
	if err != nil {
		return err
	}
	if stat.mode&mode != mode { // the caller's umask is no business of the workload's
		stat.mode |= mode
		if err := chmod(fd, stat.mode); err != nil {
			return err
		}
	}
	if group != nil {
		return grant(fd, stat, *group)
	}
	return nil
}
