package disk

import (
	"errors"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// openBeneath opens a directory under root. The kernel fails the lookup if a
// symlink, a mount or a concurrent rename would lead it outside.
func openBeneath(root int, path string) (fd int, err error) {
	how := unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_MAGICLINKS,
	}
	for range 100 { // any rename or mount on the host during a ".." gives EAGAIN
		if fd, err = unix.Openat2(root, path, &how); !errors.Is(err, unix.EAGAIN) {
			break
		}
	}
	return fd, err
}

// makeSubPath opens a directory of the volume, and makes what is missing of it.
func makeSubPath(src *source, path string, group *uint32) (int, error) {
	if !filepath.IsLocal(path) {
		return -1, volume.Errorf(volume.ErrInvalid, "sub-path %q leads out of the volume: give a relative path without \"..\"", path)
	}
	fd, err := openBeneath(src.fd, path)
	if errors.Is(err, unix.ENOENT) {
		if src.readOnly() {
			return -1, volume.Errorf(volume.ErrInvalid, "sub-path %q does not exist, and the volume is read-only: name a directory that it has", path)
		}
		if err = makeBeneath(src.fd, path, group); err == nil {
			fd, err = openBeneath(src.fd, path)
		}
	}
	switch errno, _ := errors.AsType[unix.Errno](err); errno {
	case unix.EXDEV:
		return -1, volume.Errorf(volume.ErrInvalid, "sub-path %q leads out of the volume, through a symlink or a mount: remove that, or use another sub-path", path)
	case unix.ENOTDIR, unix.ELOOP, unix.ENOENT, unix.ENAMETOOLONG, unix.EINVAL:
		return -1, volume.Errorf(volume.ErrInvalid, "sub-path %q is not a directory (%w): use another sub-path", path, errno)
	}
	return fd, failed(err, "make sub-path %q", path)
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
