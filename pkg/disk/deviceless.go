package disk

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/mountopt"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// Deviceless is what a plugin with no block device embeds. The plugin adds a
// MountDevice that calls [Deviceless.BindDirectory] or [Deviceless.MountSource],
// and lists [volume.CanBlock] in its [volume.Info.Lacks].
type Deviceless struct {
	Binder
	// FS is the type of filesystem that the plugin mounts. It is empty for a plugin that
	// binds the host's directories. The only mount options of such volumes are flags,
	// such as noexec.
	FS string
	// Helper says that the plugin mounts FS through a program such as mount.nfs. The
	// plugin must then pass the volume's mount options and SELinux label to that program
	// itself.
	Helper bool
}

// Prepare implements [volume.Preparer]. It refuses what only a disk can have.
func (d Deviceless) Prepare(_ context.Context, req volume.PrepareRequest) (volume.Spec, error) {
	spec := req.Spec
	spec.FS = strings.ToLower(strings.TrimSpace(spec.FS))
	if spec.Block {
		return volume.Spec{}, volume.Errorf(volume.ErrUnsupported, "this plugin has no device, so it offers no raw block: use a plugin with disks")
	}
	if spec.FS != "" && spec.FS != d.FS || len(spec.MkfsOptions) > 0 {
		return volume.Spec{}, volume.Errorf(volume.ErrInvalid, "this plugin formats nothing: leave out the filesystem type and the mkfs options")
	}
	options, err := d.parse(spec, false)
	if err == nil && len(options.Params) > 0 && !d.Helper {
		err = checkParams(filesystem{driver: d.FS}, options.Params)
	}
	if err != nil {
		return volume.Spec{}, err
	}
	return spec, nil
}

func (d Deviceless) parse(spec volume.Spec, readOnly bool) (mountopt.Set, error) {
	options, err := mountopt.Parse(spec.MountOptions)
	if err == nil && d.FS == "" && len(options.Params) > 0 {
		err = volume.Errorf(volume.ErrInvalid, "%v is for a whole filesystem, and a directory takes only flags such as noexec or noatime: leave it out", options.Params[0])
	}
	if readOnly {
		options.Attributes |= unix.MOUNT_ATTR_RDONLY
	}
	return options, err
}

// BindDirectory is a MountDevice that binds a directory at the global path,
// without the mounts under it. Open finds the directory, and must fail rather than
// make an empty one. It is not called while the mount on record is in place.
func (d Deviceless) BindDirectory(_ context.Context, req volume.MountDeviceRequest, open func() (*os.File, error)) (volume.GlobalMount, error) {
	options, err := d.parse(req.Volume.Spec, req.ReadOnly)
	if err == nil && !d.Helper && labelParams(req.SELinuxLabel) != nil {
		err = volume.Errorf(volume.ErrUnsupported, "a directory's mount cannot have an SELinux context of its own: label its files, and leave the claim's label out")
	}
	if err != nil {
		return volume.GlobalMount{}, volume.NoEffect(err)
	}
	found, err := inspectGlobal(req)
	mounted := err == nil
	if mounted && found.Number == req.Previous.Number && found.Inode == req.Previous.Inode {
		return req.Previous, nil
	} else if !mounted && !errors.Is(err, volume.ErrNotFound) {
		return volume.GlobalMount{}, err
	}
	dir, err := open()
	if err != nil {
		return volume.GlobalMount{}, err
	}
	defer dir.Close()
	want, err := describeDirectory(dir, req.Path)
	if err != nil {
		return volume.GlobalMount{}, err
	} else if mounted && (found.Number != want.Number || found.Inode != want.Inode) {
		return volume.GlobalMount{}, errOccupied(req.Path)
	} else if mounted {
		return want, nil
	}
	tree, err := cloneMount(int(dir.Fd()), uint64(options.Attributes))
	if errors.Is(err, unix.EINVAL) {
		return volume.GlobalMount{}, volume.Errorf(volume.ErrUnsupported, "%s is on a mount that cannot be bound: make that mount private or shared", dir.Name())
	} else if err != nil {
		return volume.GlobalMount{}, failed(err, "bind %s", dir.Name())
	}
	defer unix.Close(tree)
	return want, attachGlobal(tree, req.Path)
}

// describeDirectory returns the global mount that a bind of dir at path makes.
func describeDirectory(dir *os.File, path string) (volume.GlobalMount, error) {
	fd := int(dir.Fd())
	stat, err := statFD(fd)
	var details mountDetails
	if err == nil {
		details, err = detailsOf(fd)
	}
	var below string
	if err == nil {
		below, err = pathOnMount(fd, stat.mountID)
	}
	if err != nil {
		return volume.GlobalMount{}, failed(err, "inspect %s", dir.Name())
	}
	root := details.root
	if below != "" {
		root = strings.TrimSuffix(root, "/") + below
	}
	return volume.GlobalMount{Path: path, FS: details.fs, Number: stat.number, Inode: stat.inode, Root: root, Super: details.super}, nil
}

// pathOnMount returns the way from the root of fd's mount to fd: "" or "/a/b".
func pathOnMount(fd int, mountID uint64) (string, error) {
	path, err := os.Readlink(fdPath(fd))
	for end := len(path); err == nil && end >= 0; end = strings.LastIndexByte(path[:end], '/') {
		if stat, err := peek(path[:end]+"/", 0); err == nil && stat.mountRoot && stat.mountID == mountID {
			return strings.TrimSuffix(path[end:], "/"), nil
		}
	}
	return "", cmp.Or(err, error(unix.ENOENT))
}

// MountSource is a MountDevice that mounts a new filesystem of type FS at the
// global path. Source names it in the mount table, and contains the volume's
// handle. The plugin's own options, each NAME or NAME=VALUE, come before the volume's.
func (d Deviceless) MountSource(ctx context.Context, req volume.MountDeviceRequest, source string, own ...string) (volume.GlobalMount, error) {
	options, err := d.parse(req.Volume.Spec, req.ReadOnly)
	if err != nil {
		return volume.GlobalMount{}, volume.NoEffect(err)
	}
	found, err := inspectGlobal(req)
	if err == nil {
		mounts, err := mountsAt(req.Path)
		if err != nil {
			return volume.GlobalMount{}, failed(err, "find the mounts at %s", req.Path)
		} else if len(mounts) == 0 || mounts[len(mounts)-1].Source != source {
			return volume.GlobalMount{}, errOccupied(req.Path)
		}
		return volume.GlobalMount{Path: req.Path, FS: d.FS, Number: found.Number, Inode: found.Inode}, nil
	} else if !errors.Is(err, volume.ErrNotFound) {
		return volume.GlobalMount{}, err
	} else if err := checkNoTwin(req.Previous, source); err != nil {
		return volume.GlobalMount{}, err
	}
	var params []mountopt.Param
	for _, option := range own {
		key, value, hasValue := strings.Cut(option, "=")
		params = append(params, mountopt.Param{Key: key, Value: value, HasValue: hasValue})
	}
	fd, err := mountFrom(ctx, d.FS, source, slices.Concat(params, options.Params, labelParams(req.SELinuxLabel)), options.Attributes)
	if errors.Is(err, unix.EINVAL) {
		err = volume.Errorf(volume.ErrInvalid, "%w: check the volume's mount options and SELinux label", err)
	}
	if err != nil {
		return volume.GlobalMount{}, volume.NoEffect(err)
	}
	defer unix.Close(fd)
	stat, err := statFD(fd)
	if err != nil {
		return volume.GlobalMount{}, failed(err, "stat %s", source)
	}
	return volume.GlobalMount{Path: req.Path, FS: d.FS, Number: stat.number, Inode: stat.inode}, attachGlobal(fd, req.Path)
}

// checkNoTwin refuses a second filesystem while claims still show the one whose
// global mount was lost: they would not see each other's files.
func checkNoTwin(previous volume.GlobalMount, source string) error {
	if previous.Number == 0 {
		return nil
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Source != source || !isMountOf(m, previous), false })
	if len(mounts) > 0 {
		return volume.Errorf(volume.ErrConflict, "its mount at %s has gone, and its files are only at %s: save them, release all of its claims, then mount it again", previous.Path, mounts[0].Mountpoint)
	}
	return failed(err, "read the mount table")
}

// inspectGlobal is [Inspect] for a mount that has no device of its own.
func inspectGlobal(req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	found, err := Inspect(req.Path)
	if errors.Is(err, volume.ErrUnavailable) {
		return found, volume.Errorf(volume.ErrConflict, "%v: release all of its claims, then mount it again", err)
	} else if err != nil {
		return found, err
	}
	var usage unix.Statfs_t
	if req.ReadOnly && unix.Statfs(req.Path, &usage) == nil && usage.Flags&unix.ST_RDONLY == 0 {
		return volume.GlobalMount{}, errWritable(req.Path)
	}
	return found, nil
}

// UnmountDevice undoes BindDirectory and MountSource. It returns
// [volume.ErrInUse] while /proc shows another mount of the volume, in any
// namespace. Only an imported directory is let go at once, since the host may
// have mounts of its own of that.
func (d Deviceless) UnmountDevice(ctx context.Context, req volume.UnmountDeviceRequest) error {
	global := req.Global
	if global.Number == 0 {
		var err error
		if global, err = d.unrecorded(req); err != nil {
			return err
		}
	}
	if global.Path = req.Path; global.Number == 0 {
		return removeGlobal(req.Path)
	}
	mounted, err := isMountedAt(req.Path, global)
	if err == nil && mounted && global.Root == "" {
		// Nothing could bring such a filesystem back after its unmount.
		err = checkNoMounts(ctx, global)
	}
	if err == nil {
		err = unmountAll(ctx, req.Path, global, nil)
	}
	if err == nil {
		err = removeGlobal(req.Path)
	}
	if err == nil && global.Root != "" && req.Volume.Tags.Token != "" {
		err = checkNoMounts(ctx, global)
	}
	return err
}

// unrecorded identifies the mount of a MountDevice that gave no result, or returns
// zero. A directory is taken for the volume's, as an unmount loses nothing of it.
// A whole filesystem needs the volume's handle in its source.
func (d Deviceless) unrecorded(req volume.UnmountDeviceRequest) (volume.GlobalMount, error) {
	mounts, err := mountsAt(req.Path)
	if len(mounts) == 0 {
		if errors.Is(err, unix.ENOENT) {
			err = nil
		}
		return volume.GlobalMount{}, failed(err, "find the mounts at %s", req.Path)
	}
	m := mounts[len(mounts)-1]
	global := volume.GlobalMount{Number: superOf(m)}
	switch stat, err := peek(req.Volume.Handle, 0); {
	case d.FS != "" && !d.Helper && strings.Contains(m.Source, req.Volume.Handle):
	case rootOf(m) != "/" || err == nil && stat.number == global.Number:
		global.Root, global.Super = rootOf(m), superOf(m)
	default:
		return volume.GlobalMount{}, nil
	}
	return global, nil
}

// Freeze implements [volume.Freezer]. It only flushes, since the filesystem may
// hold more than the volume.
func (d Deviceless) Freeze(ctx context.Context, req volume.FreezeRequest) error {
	return d.Flush(ctx, req)
}

// Thaw implements [volume.Freezer]. Freeze leaves nothing to undo.
func (Deviceless) Thaw(context.Context, volume.FreezeRequest) error { return nil }

// CheckUnmounted returns [volume.ErrInUse] if a mount in any namespace that /proc
// shows has dir, or a part of it, as its root, or is an overlay with a layer under
// dir's name. A plugin calls it before it destroys a directory.
func CheckUnmounted(ctx context.Context, dir *os.File) error {
	global, err := describeDirectory(dir, "")
	if err != nil {
		return err
	}
	s := newSearch(volume.HoldersRequest{Global: global})
	s.layersIn = dir.Name()
	others, err := s.mounters(ctx)
	if len(others) > 0 {
		return volume.Errorf(volume.ErrInUse, "process %d (%s) has %s mounted at %q: unmount it there, or stop that process", others[0].PID, others[0].Command, dir.Name(), others[0].Path)
	}
	return err
}

func checkNoMounts(ctx context.Context, global volume.GlobalMount) error {
	return retry.On(ctx, retry.Brief, volume.ErrInUse, func() error {
		others, err := otherMounts(ctx, global)
		if len(others) > 0 {
			return volume.Errorf(volume.ErrInUse, "it is still mounted, perhaps in another mount namespace: stop what uses it")
		}
		return err
	})
}

// otherMounts leaves out the global mount and its copies, which a container may
// have under a prefix.
func otherMounts(ctx context.Context, global volume.GlobalMount) ([]volume.Holder, error) {
	mounts, err := newSearch(volume.HoldersRequest{Global: global}).mounters(ctx)
	return slices.DeleteFunc(mounts, func(m volume.Holder) bool { return global.Path != "" && strings.HasSuffix(m.Path, global.Path) }), err
}
