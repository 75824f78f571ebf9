// Package mountpoint makes and removes the paths that claims are mounted at.
// It removes only with rmdir and unlink, so it cannot delete through a mount.
package mountpoint

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Resolve follows the symbolic links in the part of an absolute path that
// exists. Missing is the highest part of the result that does not, if any.
func Resolve(path string) (resolved, missing string, err error) {
	for part := range strings.SplitSeq(path, "/") {
		if len(part) > unix.NAME_MAX {
			return "", "", volume.Errorf(volume.ErrInvalid, "a name in the target has %d bytes: use at most %d", len(part), unix.NAME_MAX)
		}
	}
	var rest []string
	for path = filepath.Clean(path); ; path = filepath.Dir(path) {
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		rest = append([]string{filepath.Base(path)}, rest...)
	}
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return "", "", volume.Errorf(volume.ErrInvalid, "cannot use that target: %w", err)
	}
	if len(rest) > 0 {
		missing = filepath.Join(path, rest[0])
	}
	return filepath.Join(path, filepath.Join(rest...)), missing, nil
}

// Within reports whether path is dir or lies under it. Both are clean.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

func stat(path string) (st unix.Statx_t, err error) {
	err = unix.Statx(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, unix.STATX_TYPE|unix.STATX_SIZE, &st)
	return st, err
}

// Mounted reports whether something is mounted at path. A dead mount answers
// with an error, and counts.
func Mounted(path string) bool {
	st, err := stat(path)
	if err != nil {
		return errors.Is(err, unix.EIO) || errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ESTALE)
	}
	return st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

// LacksFlags reports whether path is a mount without one of the flags that spec asks for.
func LacksFlags(path string, spec volume.MountSpec) bool {
	var mount unix.Statfs_t
	if !spec.NoExec && !spec.NoSuid && !spec.NoDev || !Mounted(path) || unix.Statfs(path, &mount) != nil {
		return false
	}
	return spec.NoExec && mount.Flags&unix.ST_NOEXEC == 0 || spec.NoSuid && mount.Flags&unix.ST_NOSUID == 0 || spec.NoDev && mount.Flags&unix.ST_NODEV == 0
}

// CheckFree fails unless path is missing or is an empty, unmounted directory;
// or such a file, if file is set.
func CheckFree(path string, file bool) error {
	st, err := stat(path)
	switch kind := st.Mode & unix.S_IFMT; {
	case errors.Is(err, unix.ENOENT):
		return nil
	case Mounted(path):
		return volume.Errorf(volume.ErrConflict, "%q already holds a mount: unmount it or choose another target", path)
	case err != nil:
		return volume.Errorf(volume.ErrInvalid, "cannot use %q: %w", path, err)
	case file && (kind != unix.S_IFREG || st.Size != 0):
		return volume.Errorf(volume.ErrConflict, "%q is not an empty file, which a raw block volume needs: choose a path that does not exist", path)
	case file:
		return nil
	case kind != unix.S_IFDIR:
		return volume.Errorf(volume.ErrConflict, "%q is not a directory: choose another target", path)
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	if _, err = dir.Readdirnames(1); err == nil {
		return volume.Errorf(volume.ErrConflict, "%q holds files, which the volume would hide: move them away or choose another target", path)
	} else if !errors.Is(err, io.EOF) {
		return err
	}
	return nil
}

// Make makes path, as a directory or an empty file, and its missing parents.
// One that exists is left as it is.
func Make(path string, file bool) error {
	// The release of another claim may remove a shared parent between two steps.
	const attempts = 100
	var err error
	for range attempts {
		if err = makePath(path, file); !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	if errors.Is(err, unix.ENOSPC) {
		return volume.Errorf(volume.ErrNoSpace, "cannot make %q: %w: free some space on that disk", path, err)
	} else if errs.IsAny(err, unix.EROFS, unix.EACCES, unix.EPERM, unix.ENOTDIR, unix.ELOOP, unix.ENAMETOOLONG) {
		return volume.Errorf(volume.ErrInvalid, "cannot make %q: %w: choose another target", path, err)
	} else if err != nil {
		return fmt.Errorf("cannot make %q: %w", path, err)
	}
	return nil
}

func makePath(path string, file bool) error {
	err := makeOne(path, file)
	if errors.Is(err, unix.ENOENT) && path != "/" {
		if err = makePath(filepath.Dir(path), false); err == nil {
			err = makeOne(path, file)
		}
	}
	if errors.Is(err, unix.EEXIST) {
		return nil
	}
	return err
}

func makeOne(path string, file bool) error {
	if file {
		return unix.Mknod(path, unix.S_IFREG, 0)
	}
	if err := unix.Mkdir(path, 0o755); err != nil {
		return err
	}
	// Whatever the umask, a workload that is not root must reach its path.
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	_ = unix.Fchmod(fd, 0o755) // a filesystem without modes refuses
	return nil
}

// Remove removes an empty, unmounted path, and then its empty parents up to
// and including top. It returns an error if path itself remains.
func Remove(path, top string) error {
	if top == "" || !Within(path, top) {
		return nil
	}
	err := unix.Rmdir(path)
	if errors.Is(err, unix.ENOTDIR) {
		if st, statErr := stat(path); statErr == nil && st.Mode&unix.S_IFMT == unix.S_IFREG && st.Size == 0 {
			err = unix.Unlink(path)
		}
	}
	if err != nil && !errors.Is(err, unix.ENOENT) {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	for path != top {
		path = filepath.Dir(path)
		if err := unix.Rmdir(path); err != nil && !errors.Is(err, unix.ENOENT) {
			break
		}
	}
	return nil
}
