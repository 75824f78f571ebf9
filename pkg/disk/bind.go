package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// SetUp implements [volume.Mounter]. The bind appears in one step, with its
// flags, owner and mode already in place.
func (Binder) SetUp(ctx context.Context, req volume.SetUpRequest) (volume.Mount, error) {
	src, err := openSource(req.Global, req.Volume.Block)
	if err != nil {
		return volume.Mount{}, err
	}
	defer src.close()
	if req.Volume.Block {
		return setUpNode(ctx, src, req)
	}
	point, err := openMountPoint(req.Path, false)
	if err != nil {
		return volume.Mount{}, err
	}
	defer unix.Close(point.fd)

	readOnly := req.ReadOnly || src.readOnly()
	if !req.ReadOnly {
		err = checkWritable(src, req)
	}
	if point.mountRoot {
		if err != nil { // the claim keeps what it has
			volume.Warn(ctx, err.Error())
		}
		err = verifyBind(ctx, src, point, req)
	} else if err == nil {
		err = bindClaim(ctx, src, point, req)
	}
	if err != nil {
		return volume.Mount{}, err
	}
	return volume.Mount{Path: req.Path, ReadOnly: readOnly}, nil
}

// mountPoint is a claim's path, which is empty or has something mounted on it.
type mountPoint struct {
	fileStat
	fd   int
	path string
}

func (p mountPoint) occupied() error {
	return volume.Errorf(volume.ErrConflict, "something else is mounted at %s: unmount it, or use another target", p.path)
}

func (p mountPoint) isEmptyFile() bool { return p.is(unix.S_IFREG) && p.size == 0 }

func openMountPoint(path string, block bool) (mountPoint, error) {
	fd, err := unix.Open(path, pathFlags, 0)
	if errors.Is(err, unix.ENOENT) {
		return mountPoint{}, volume.Errorf(volume.ErrConflict, "the mount point %s was removed (%w): stop what removes it, or use another target", path, err)
	} else if err != nil {
		return mountPoint{}, failed(err, "open %s", path)
	}
	point := mountPoint{fd: fd, path: path}
	switch point.fileStat, err = statFD(fd); {
	case isDead(err):
		err = volume.Errorf(volume.ErrConflict, "a dead mount is at %s: release the claim or unmount it, then mount again", path)
	case err != nil:
		err = failed(err, "stat %s", path)
	case point.mountRoot:
	case block && !point.isEmptyFile():
		err = volume.Errorf(volume.ErrConflict, "%s is not an empty file, which a raw block volume needs: use another target", path)
	case point.is(unix.S_IFDIR):
		err = point.checkEmpty()
	case !point.isEmptyFile():
		err = volume.Errorf(volume.ErrConflict, "%s is not a directory or an empty file: use another target", path)
	}
	if err != nil {
		unix.Close(fd)
	}
	return point, err
}

func (p mountPoint) checkEmpty() error {
	fd, err := reopen(p.fd)
	if err != nil {
		return failed(err, "open %s", p.path)
	}
	dir := os.NewFile(uintptr(fd), p.path)
	defer dir.Close()
	if _, err := dir.Readdirnames(1); err == nil {
		return volume.Errorf(volume.ErrConflict, "%s holds files, which a mount would hide: move them, or use another target", p.path)
	} else if !errors.Is(err, io.EOF) {
		return failed(err, "read %s", p.path)
	}
	return nil
}

func verifyBind(ctx context.Context, src *source, point mountPoint, req volume.SetUpRequest) error {
	want := src.stat
	if req.SubPath != "" {
		if fd, err := openBeneath(src.fd, req.SubPath); err != nil {
			want = fileStat{number: want.number} // no file has inode 0
		} else {
			defer unix.Close(fd)
			if want, err = statFD(fd); err != nil {
				return failed(err, "stat sub-path %q", req.SubPath)
			}
		}
	}
	switch {
	case point.number != want.number:
		return point.occupied()
	case point.inode == want.inode:
	// Editors save a file by renaming another over it, which a bind does not follow.
	case point.is(unix.S_IFREG) && !want.is(unix.S_IFDIR):
		volume.Warn(ctx, fmt.Sprintf("sub-path %q was replaced or removed, and %s still shows the old file: release the claim and mount it again", req.SubPath, point.path))
	default:
		return point.occupied()
	}
	var usage unix.Statfs_t
	if err := unix.Fstatfs(point.fd, &usage); err != nil {
		return failed(err, "stat %s", point.path)
	}
	if (usage.Flags&unix.ST_RDONLY != 0) != (req.ReadOnly || src.readOnly()) {
		return volume.Errorf(volume.ErrConflict, "%s is mounted, but differs from the claim in being read-only: release the claim and mount it again", point.path)
	}
	if req.NoExec && usage.Flags&unix.ST_NOEXEC == 0 || req.NoSuid && usage.Flags&unix.ST_NOSUID == 0 || req.NoDev && usage.Flags&unix.ST_NODEV == 0 {
		return volume.Errorf(volume.ErrConflict, "%s is mounted, but lacks the claim's noexec, nosuid or nodev: release the claim and mount it again", point.path)
	}
	return nil
}

// bindClaim changes nothing in the volume until it knows that the claim fits.
func bindClaim(ctx context.Context, src *source, point mountPoint, req volume.SetUpRequest) error {
	fd := src.fd
	switch {
	case req.SubPath != "":
		var err error
		if fd, err = openSubPath(src, point, req); err != nil {
			return err
		}
		defer unix.Close(fd)
	case !point.is(unix.S_IFDIR):
		return volume.Errorf(volume.ErrConflict, "%s is not a directory: use another target", point.path)
	}
	if !src.readOnly() {
		if err := applyOwnership(ctx, src, fd, req.MountSpec); err != nil {
			return err
		}
	}
	return bind(fd, point, attributesOf(req.MountSpec))
}

// attributesOf returns the flags that a claim adds to those of the global mount.
func attributesOf(spec volume.MountSpec) (attributes uint64) {
	add := func(wanted bool, attribute uint64) {
		if wanted {
			attributes |= attribute
		}
	}
	add(spec.ReadOnly, unix.MOUNT_ATTR_RDONLY)
	add(spec.NoExec, unix.MOUNT_ATTR_NOEXEC)
	add(spec.NoSuid, unix.MOUNT_ATTR_NOSUID)
	add(spec.NoDev, unix.MOUNT_ATTR_NODEV)
	return attributes
}

// bind mounts the file or directory at fd. A bind and then a remount would be
// writable in between, and stay so in the namespaces that it propagated to.
func bind(fd int, point mountPoint, attributes uint64) error {
	tree, err := cloneMount(fd, attributes)
	if err != nil {
		return failed(err, "bind to %s", point.path)
	}
	defer unix.Close(tree)
	return attach(tree, point.fd, point.path)
}

// cloneMount returns a bind of fd that is attached nowhere yet.
func cloneMount(fd int, attributes uint64) (int, error) {
	tree, err := unix.OpenTree(fd, "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err != nil {
		return -1, err
	}
	// As a peer of the global mount, it would pass one workload's mounts to all.
	attr := unix.MountAttr{Propagation: unix.MS_PRIVATE, Attr_set: attributes}
	if attributes&unix.MOUNT_ATTR__ATIME != 0 {
		attr.Attr_clr = unix.MOUNT_ATTR__ATIME // the kernel takes a new mode only in place of the old
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attr); err != nil {
		unix.Close(tree)
		return -1, err
	}
	return tree, nil
}

// TearDown implements [volume.Unmounter]. With Global zero no mount is the
// volume's, so it unmounts nothing.
func (Binder) TearDown(ctx context.Context, req volume.TearDownRequest) error {
	if req.Global.Number == 0 {
		return nil
	}
	if err := unmountAll(ctx, req.Path, req.Global, nil); err != nil || !req.Volume.Block {
		return err
	}
	return removeNode(req.Global, req.Path)
}

// unmountAll unmounts from path whatever is the volume's, and nothing else. It
// calls before, if set, ahead of each unmount.
func unmountAll(ctx context.Context, path string, global volume.GlobalMount, before func(path string)) error {
	for {
		if mounted, err := isMountedAt(path, global); err != nil || !mounted {
			return err
		}
		if before != nil {
			before(path)
		}
		if err := unmount(ctx, path); err != nil {
			return err
		}
	}
}

// isMountedAt reports whether the top mount at path is the volume's.
func isMountedAt(path string, global volume.GlobalMount) (bool, error) {
	stat, err := peek(path, unix.AT_SYMLINK_NOFOLLOW)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR), err == nil && !stat.mountRoot:
		return false, nil
	case err != nil && !isDead(err) && !errors.Is(err, unix.EACCES):
		return false, failed(err, "stat %s", path)
	case err == nil && stat.number == global.Number && stat.inode == global.Inode:
		return true, nil
	case global.Root != "": // other directories have the same number
		global = withPresentRoot(global)
		if details, err := detailsAt(path); err == nil && details.super == global.Super && isWithin(details.root, global.Root) {
			return true, nil
		}
	case err == nil && (stat.number == global.Number || stat.number == global.Device.Number):
		return true, nil
	case err == nil && stat.is(unix.S_IFBLK) && stat.rdev == global.Device.Number:
		return true, nil // a node from a store that has since been replaced
	}
	// A dead xfs, a btrfs subvolume or a stranger: only the table can tell.
	mounts, err := mountsAt(path)
	if err != nil {
		return false, failed(err, "find the mounts at %s", path)
	}
	ours := func(m *mountinfo.Info) bool { return isMountOf(m, global) }
	if !slices.ContainsFunc(mounts, ours) {
		return false, nil
	}
	if !ours(mounts[len(mounts)-1]) {
		return false, volume.Errorf(volume.ErrInUse, "something else is mounted over the volume at %s: unmount it", path)
	}
	return true, nil
}
