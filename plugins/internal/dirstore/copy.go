package dirstore

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
)

// Copy fills the empty directory to with what the named one held at one instant.
// Nothing can freeze a directory, so it fails if a file changed meanwhile.
func (s Store) Copy(ctx context.Context, to *os.File, name string) error {
	if err := s.checkNoMounts(name); err != nil {
		return err
	}
	before, err := s.fingerprint(ctx, name)
	if err != nil {
		return err
	}
	c := copier{root: to, dir: int(to.Fd()), top: s.path(name), links: map[[2]uint64]string{}}
	err = walk(ctx, s.fd(), name, c.top, func(e *entry, children func() error) error { return c.copy(ctx, e, children) })
	if after, afterErr := s.fingerprint(ctx, name); afterErr == nil && after != before {
		return volume.Errorf(volume.ErrInUse, "its files changed during the copy, and a directory cannot be frozen: pause its writers and try again")
	} else if err = cmp.Or(err, afterErr); err != nil {
		return err
	}
	return failed(unix.Syncfs(int(to.Fd())), "sync", to.Name())
}

var seed = maphash.MakeSeed()

// fingerprint changes with any file of the tree.
func (s Store) fingerprint(ctx context.Context, name string) (uint64, error) {
	var hash maphash.Hash
	hash.SetSeed(seed)
	err := walk(ctx, s.fd(), name, s.path(name), func(e *entry, children func() error) error {
		maphash.WriteComparable(&hash, struct {
			name    string
			inode   uint64
			size    int64
			changed unix.Timespec
		}{e.name, e.stat.Ino, e.stat.Size, e.stat.Ctim})
		return children()
	})
	return hash.Sum64(), err
}

type copier struct {
	root *os.File
	// dir is the directory of the copy that is being filled.
	dir int
	top string
	// links has the first path of each file with several, by device and inode.
	links map[[2]uint64]string
}

func (c *copier) copy(ctx context.Context, e *entry, children func() error) error {
	dir, name, path := c.dir, e.name, strings.TrimPrefix(e.path, c.top+"/")
	if e.stat.Nlink > 1 && !e.is(unix.S_IFDIR) {
		id := [2]uint64{e.stat.Dev, e.stat.Ino}
		if first, ok := c.links[id]; ok {
			return failed(unix.Linkat(int(c.root.Fd()), first, dir, name, 0), "link a copy of", e.path)
		}
		c.links[id] = path
	}
	var err error
	switch {
	case e.path == c.top:
		name, err = ".", children()
	case e.is(unix.S_IFDIR):
		err = c.copyDirectory(e, children)
	case e.is(unix.S_IFREG):
		err = c.copyFile(ctx, e)
	case e.is(unix.S_IFLNK):
		err = c.copyLink(e)
	default:
		err = failed(unix.Mknodat(dir, name, e.stat.Mode, int(e.stat.Rdev)), "copy", e.path)
	}
	if err != nil {
		return err
	}
	return failed(copyAttributes(fdPath(dir, name), e), "copy the attributes of", e.path)
}

func (c *copier) copyDirectory(e *entry, children func() error) error {
	parent := c.dir
	if err := unix.Mkdirat(parent, e.name, 0o700); err != nil {
		return failed(err, "copy", e.path)
	}
	dir, err := unix.Openat(parent, e.name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return failed(err, "copy", e.path)
	}
	defer unix.Close(dir)
	c.dir = dir
	err = children()
	c.dir = parent
	return err
}

func (c *copier) copyFile(ctx context.Context, e *entry) error {
	from, err := os.Open(strings.TrimSuffix(fdPath(e.fd, ""), "/"))
	if err != nil {
		return failed(err, "open", e.path)
	}
	defer from.Close()
	fd, err := unix.Openat(c.dir, e.name, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return failed(err, "copy", e.path)
	}
	to := os.NewFile(uintptr(fd), c.root.Name()) // CopyFile looks for room beside that name
	defer to.Close()
	_, err = hostfs.CopyFile(ctx, to, from)
	return failed(err, "copy", e.path)
}

func (c *copier) copyLink(e *entry) error {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(e.fd, "", target)
	if err == nil {
		err = unix.Symlinkat(string(target[:n]), c.dir, e.name)
	}
	return failed(err, "copy", e.path)
}

// copyAttributes sets the owner first, as that clears setuid bits and capabilities.
func copyAttributes(to string, e *entry) error {
	err := unix.Lchown(to, int(e.stat.Uid), int(e.stat.Gid))
	if err == nil {
		err = copyXattrs(to, fdPath(e.parent, e.name))
	}
	if err == nil && !e.is(unix.S_IFLNK) {
		err = unix.Chmod(to, e.stat.Mode&0o7777)
	}
	if err != nil {
		return err
	}
	return unix.UtimesNanoAt(unix.AT_FDCWD, to, []unix.Timespec{e.stat.Atim, e.stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW)
}

func copyXattrs(to, from string) error {
	size, err := unix.Llistxattr(from, nil)
	if errors.Is(err, unix.EOPNOTSUPP) || err == nil && size == 0 {
		return nil
	}
	const limit = 64 << 10 // the kernel's, for the list and for a value
	names, value := make([]byte, limit), make([]byte, limit)
	if size, err = unix.Llistxattr(from, names); err != nil {
		return err
	}
	for name := range strings.FieldsFuncSeq(string(names[:size]), func(r rune) bool { return r == 0 }) {
		n, err := unix.Lgetxattr(from, name, value)
		if err == nil {
			err = unix.Lsetxattr(to, name, value[:n], 0)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
