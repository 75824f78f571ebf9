package integration

import (
	"context"
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestLoopConforms(t *testing.T) {
	for _, fs := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(fs, func(t *testing.T) {
			testenv.RequireTools(t, "mkfs."+fs)
			volumetest.Run(t, volumetest.Config{
				New:     func() volume.Plugin { return loop.New(loop.Config{}) },
				Options: options(volume.Spec{FS: fs}),
				Dir:     testenv.Dir(t),
			})
		})
	}
}

// share is the least plugin: it has no device, and its volumes are existing directories.
type share struct{ disk.Binder }

func (share) Name() string           { return "share" }
func (share) Init(volume.Host) error { return nil }

func (share) Info(context.Context) (volume.Info, error) {
	return volume.Info{Lacks: []volume.Capability{volume.CanBlock}}, nil
}

// shows reports whether the volume is what is mounted at path.
func (share) shows(v volume.Volume, path string) bool {
	source, err1 := os.Stat(v.Handle)
	found, err2 := os.Stat(path)
	return err1 == nil && err2 == nil && os.SameFile(source, found)
}

func (p share) MountDevice(_ context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	if len(req.Volume.MountOptions) > 0 {
		return volume.GlobalMount{}, volume.Errorf(volume.ErrUnsupported, "a share takes no mount options")
	}
	if _, err := disk.Inspect(req.Path); errors.Is(err, volume.ErrNotFound) {
		err = errors.Join(os.MkdirAll(req.Path, 0o700), unix.Mount(req.Volume.Handle, req.Path, "", unix.MS_BIND, ""))
		if err == nil && req.ReadOnly {
			err = unix.MountSetattr(unix.AT_FDCWD, req.Path, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		}
		if err != nil {
			return volume.GlobalMount{}, err
		}
	}
	if !p.shows(req.Volume, req.Path) {
		return volume.GlobalMount{}, volume.Errorf(volume.ErrConflict, "something else is mounted at %s", req.Path)
	}
	return disk.Inspect(req.Path)
}

func (p share) UnmountDevice(_ context.Context, req volume.UnmountDeviceRequest) error {
	if p.shows(req.Volume, req.Path) {
		_ = unix.Unmount(req.Path, 0) // rmdir fails if this did
	}
	if err := unix.Rmdir(req.Path); err != nil && !errors.Is(err, unix.ENOENT) {
		return volume.Errorf(volume.ErrInUse, "%w", err)
	}
	return nil
}

func TestAPluginWithoutADeviceConforms(t *testing.T) {
	dir := testenv.Dir(t)
	export := mkdir(t, dir, "export")
	check(t, unix.Mount("tmpfs", export, "tmpfs", 0, ""))
	volumetest.Run(t, volumetest.Config{New: func() volume.Plugin { return share{} }, Handle: export, Dir: dir})
}
