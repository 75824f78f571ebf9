package disk

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/mountopt"
	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// MountDevice implements [volume.DeviceMounter]. It never formats, and checks
// the filesystem only if the superblock asks for that.
func (m Mounter) MountDevice(ctx context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	dev, err := openDevice(req.Device, os.O_RDONLY|unix.O_DIRECT)
	if err != nil {
		return volume.GlobalMount{}, err
	}
	defer dev.close()

	switch global, err := existingGlobal(ctx, req); {
	case errors.Is(err, errDead):
		// While any bind is left, a new mount would be the dead one again.
		undo := volume.UnmountDeviceRequest{Volume: req.Volume, Device: req.Device, Global: req.Previous, Path: req.Path}
		if err := m.UnmountDevice(ctx, undo); errors.Is(err, volume.ErrInUse) {
			return volume.GlobalMount{}, errDead
		} else if err != nil {
			return volume.GlobalMount{}, err
		}
	case !errors.Is(err, errNotMounted):
		return global, err
	}

	var mountFD int
	if req.Volume.Block {
		mountFD, err = newNodeStore(ctx, req)
	} else {
		mountFD, err = mountFilesystem(ctx, req, dev)
	}
	if err != nil {
		return volume.GlobalMount{}, err
	}
	defer unix.Close(mountFD)
	global, err := identifyGlobal(mountFD, req)
	if err != nil {
		return volume.GlobalMount{}, err
	}
	if err := attachGlobal(mountFD, req.Path); err != nil {
		return volume.GlobalMount{}, err
	}
	return global, nil
}

// attachGlobal makes the global path, and moves a mount there.
func attachGlobal(mountFD int, path string) error {
	if err := os.Mkdir(path, 0o750); err != nil && !errors.Is(err, fs.ErrExist) {
		return failed(err, "make %s", path)
	}
	point, err := unix.Open(path, pathFlags|unix.O_DIRECTORY, 0)
	if err != nil {
		return failed(err, "open %s", path)
	}
	defer unix.Close(point)
	return attach(mountFD, point, path)
}

// removeGlobal removes the global path, which also drops the copies of its mount
// in other namespaces. Files that someone left in the directory stay.
func removeGlobal(path string) error {
	switch err := unix.Rmdir(path); {
	case errors.Is(err, unix.EBUSY):
		return volume.Errorf(volume.ErrInUse, "something else is mounted at %s: unmount it", path)
	case err != nil && !errors.Is(err, unix.ENOENT) && !errors.Is(err, unix.ENOTEMPTY):
		return failed(err, "remove %s", path)
	}
	return nil
}

var (
	errNotMounted = volume.Errorf(volume.ErrNotFound, "it is not mounted")
	errDead       = volume.Errorf(volume.ErrConflict, "its filesystem has shut down after an error: release all of its claims, then mount it again")
)

func errOccupied(path string) error {
	return volume.Errorf(volume.ErrConflict, "something else is mounted at %s: unmount it", path)
}

func errWritable(path string) error {
	return volume.Errorf(volume.ErrConflict, "it is mounted writable at %s: release its claims first", path)
}

// existingGlobal verifies what is mounted at the global path already.
func existingGlobal(ctx context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	fd, err := unix.Open(req.Path, pathFlags, 0)
	if errors.Is(err, unix.ENOENT) {
		return volume.GlobalMount{}, errNotMounted
	} else if err != nil {
		return volume.GlobalMount{}, failed(err, "open %s", req.Path)
	}
	defer unix.Close(fd)
	switch stat, err := statFD(fd); {
	case isDead(err):
		return volume.GlobalMount{}, errDead
	case err != nil:
		return volume.GlobalMount{}, failed(err, "stat %s", req.Path)
	case !stat.mountRoot:
		return volume.GlobalMount{}, errNotMounted
	case req.Volume.Block:
		if err := retarget(ctx, fd, req.Device); err != nil {
			return volume.GlobalMount{}, err
		}
	}
	return identifyGlobal(fd, req)
}

// identifyGlobal describes the mount at fd, if it is the request's device and alive.
func identifyGlobal(fd int, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	stat, err := statFD(fd)
	var usage unix.Statfs_t
	if err == nil {
		err = unix.Fstatfs(fd, &usage)
	}
	global := volume.GlobalMount{
		Path: req.Path, FS: driverName(&usage), Number: stat.number, Inode: stat.inode,
		Device: volume.Device{Path: req.Device.Path, Number: req.Device.Number, Sequence: req.Device.Sequence},
	}
	if err == nil && !shows(fd, stat, global, req.Volume.Block) {
		return volume.GlobalMount{}, errOccupied(req.Path)
	}
	if err == nil {
		err = checkAlive(fd, global.FS)
	}
	if isDead(err) {
		return volume.GlobalMount{}, errDead
	} else if err != nil {
		return volume.GlobalMount{}, failed(err, "stat %s", req.Path)
	}
	if req.ReadOnly && !req.Volume.Block && usage.Flags&unix.ST_RDONLY == 0 {
		return volume.GlobalMount{}, errWritable(req.Path)
	}
	return global, nil
}

// matchFS refuses a filesystem of another kind than the volume's.
func matchFS(vol volume.Volume, found string) (filesystem, error) {
	kind, err := lookupFS(found)
	if err != nil || vol.FS == "" {
		return kind, err
	}
	if wanted, _ := lookupFS(vol.FS); wanted.driver != kind.driver {
		return filesystem{}, volume.Errorf(volume.ErrConflict, "it holds %s, not %s: %v, and import it again with the filesystem type %[1]s",
			found, vol.FS, volume.Remedy{Action: volume.DoForget, Volume: vol.Name})
	}
	return kind, nil
}

func mountFilesystem(ctx context.Context, req volume.MountDeviceRequest, dev *device) (int, error) {
	options, err := mountopt.Parse(req.Volume.MountOptions)
	if err != nil {
		return -1, err
	}
	if err := dev.lock(ctx, unix.LOCK_SH); err != nil {
		return -1, err
	}
	super, err := dev.examine(ctx)
	if err != nil {
		return -1, err
	}
	if super.Type == "" {
		return -1, cmp.Or(dev.checkNotBlank(ctx, req.Volume), needsRepair(req.Volume, "%s holds no complete ext4, xfs or btrfs filesystem, and was left as it is", dev.Path))
	}
	kind, err := matchFS(req.Volume, super.Type)
	if err != nil {
		return -1, err
	}
	readOnly := req.ReadOnly || options.ReadOnly()
	switch {
	case readOnly:
		options.Attributes |= unix.MOUNT_ATTR_RDONLY
	case dev.readOnly():
		return -1, volume.Errorf(volume.ErrConflict, "%s is read-only: use the volume with a reader-only access mode", dev.Path)
	default:
		if err := checkIfAsked(ctx, req.Volume, dev, super); err != nil {
			return -1, err
		}
	}

	own, given := ownParams(kind.driver, readOnly), slices.Concat(options.Params, labelParams(req.SELinuxLabel))
	if kind.driver == "xfs" && readOnly && req.Volume.Quiesced {
		// A freeze leaves xfs's log dirty on purpose, with no data in it.
		own = append(own, mountopt.Param{Key: "norecovery"})
	}
	fd, err := newMount(ctx, kind.driver, dev, slices.Concat(given, own), options.Attributes)
	if err == nil {
		return fd, nil
	}
	explained := explainMount(err, req.Volume, super, dev)
	// The trial without options only reads, so it says nothing of a feature that bars writing.
	barred := !readOnly && errors.Is(explained, volume.ErrUnsupported) &&
		slices.ContainsFunc(superblock.Features(super.head), func(f superblock.Feature) bool { return f.Readable })
	if len(given) > 0 && !barred && (errors.Is(err, unix.EINVAL) || errors.Is(err, unix.ENOENT)) && mountsPlainly(ctx, kind, dev, given) {
		return -1, volume.Errorf(volume.ErrInvalid, "%s will not mount with the volume's mount options or SELinux label: the kernel log says why", super.Type)
	}
	return -1, explained
}

// mountsPlainly tells bad options from a bad filesystem: the errno is the same.
func mountsPlainly(ctx context.Context, kind filesystem, dev *device, given []mountopt.Param) bool {
	params := ownParams(kind.driver, true)
	for _, param := range given {
		if param.Key == "norecovery" || param.Key == "noload" { // the disk must not change
			params = append(params, param)
		}
	}
	fd, err := newMount(ctx, kind.driver, dev, params, unix.MOUNT_ATTR_RDONLY)
	return err == nil && unix.Close(fd) == nil
}

// explainMount tells a damaged filesystem from one that the kernel does not support.
func explainMount(err error, vol volume.Volume, c contents, dev *device) error {
	errno, _ := errors.AsType[unix.Errno](err)
	if slices.Contains([]unix.Errno{unix.EINVAL, unix.EOPNOTSUPP, unix.ENOSYS, unix.ENOENT, unix.ENXIO}, errno) && !errors.Is(err, volume.ErrInvalid) {
		if err := c.checkKernelFeatures(); err != nil {
			return err
		}
	}
	switch {
	case errno == unix.EBUSY:
		return volume.Errorf(volume.ErrInUse, "%s is held by another program, or mounted elsewhere in another way: stop what uses it", dev.Path)
	case errno == unix.EEXIST && c.Type == "btrfs":
		return volume.Errorf(volume.ErrUnsupported, "a btrfs clone mounts beside its source only on Linux 6.7 or later: release the other one first")
	case errno == unix.EROFS:
		return needsRepair(vol, "its journal needs a replay, which takes a writable access mode")
	case errno != 0 && c.Size > c.size && superblock.Intact(c.head):
		return c.cutShort()
	case errno == unix.EUCLEAN, errno == unix.EBADMSG, errno == unix.EINVAL, errno == unix.EIO && c.Type == "btrfs":
		return needsRepair(vol, "the kernel will not mount its %s filesystem (%v; the kernel log says more)", c.Type, errno)
	case errno == unix.EIO:
		return volume.Errorf(volume.ErrUnavailable, "%w, or %v", err, repairOf(vol))
	}
	return err
}

// UnmountDevice implements [volume.DeviceMounter].
func (Mounter) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	global := req.Global
	global.Path = req.Path
	if global.Device.Number == 0 {
		global.Device = req.Device
	}
	var err error
	if req.Volume.Block {
		err = unmountNodeStore(ctx, global)
	} else {
		err = unmountAll(ctx, req.Path, global, thawQuietly)
	}
	if err != nil {
		return err
	}
	if err := removeGlobal(req.Path); err != nil {
		return err
	}
	if req.Device.Number != 0 {
		global.Device = req.Device
	}
	if req.Volume.Block {
		// As a filesystem's unmount does. A dead or fenced device must still go.
		_ = flushDevice(global.Device)
	}
	if err := awaitExclusive(ctx, global.Device); !errors.Is(err, volume.ErrNotFound) {
		return err
	}
	return nil
}
