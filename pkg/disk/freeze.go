package disk

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Freeze implements [volume.Freezer]. It only flushes a raw block volume, a
// filesystem that the mount shows just a part of, and one that the host's root
// or the global path's parent is on: freezing those would stop others.
func (Binder) Freeze(_ context.Context, req volume.FreezeRequest) error {
	if req.Volume.Block {
		return flushDevice(req.Global.Device)
	}
	dir, freezable, err := openToFreeze(req.Global)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	if freezable {
		switch err := ioctl(dir, iocFreeze, nil); {
		case err == nil, errors.Is(err, unix.EBUSY): // frozen already
			return nil
		case !errors.Is(err, unix.EOPNOTSUPP):
			return failed(err, "freeze %s", req.Global.Path)
		}
	}
	return failed(unix.Syncfs(dir), "flush %s", req.Global.Path)
}

// Flush implements [volume.Flusher].
func (Binder) Flush(_ context.Context, req volume.FreezeRequest) error {
	if req.Volume.Block {
		return flushDevice(req.Global.Device)
	}
	dir, _, err := openToFreeze(req.Global)
	if err != nil {
		return err
	}
	defer unix.Close(dir)
	return failed(unix.Syncfs(dir), "flush %s", req.Global.Path)
}

// Thaw implements [volume.Freezer].
func (Binder) Thaw(ctx context.Context, req volume.FreezeRequest) error {
	if req.Volume.Block {
		return nil
	}
	dir, freezable, err := openToFreeze(req.Global)
	if errors.Is(err, volume.ErrNotFound) {
		return thawUnmounted(ctx, req.Global)
	} else if err != nil {
		return err
	}
	defer unix.Close(dir)
	if !freezable {
		return nil
	}
	return thaw(dir)
}

func thaw(dir int) error {
	if err := ioctl(dir, iocThaw, nil); !errors.Is(err, unix.EINVAL) { // not frozen
		return failed(err, "thaw the filesystem")
	}
	return nil
}

// thawUnmounted reaches a filesystem that has lost its global mount. A frozen
// one stays alive without any mount, and a new mount gets that same one.
func thawUnmounted(ctx context.Context, global volume.GlobalMount) error {
	if !errors.Is(probeExclusive(global.Device), volume.ErrInUse) {
		return nil
	}
	dev, err := openDevice(global.Device, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer dev.close()
	root, err := newMount(ctx, global.FS, dev, ownParams(global.FS, dev.readOnly()), 0)
	if errors.Is(err, unix.EBUSY) {
		return nil // held in some other way than Berth mounts it
	} else if err != nil {
		return err
	}
	defer unix.Close(root)
	thawQuietly(fdPath(root))
	return nil
}

// thawQuietly comes before the last unmount, which a frozen filesystem would outlive.
func thawQuietly(path string) {
	if dir, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == nil {
		_ = thaw(dir)
		unix.Close(dir)
	}
}

func openToFreeze(global volume.GlobalMount) (dir int, freezable bool, err error) {
	src, err := openSource(global, false)
	if err != nil {
		return -1, false, err
	}
	defer src.close()
	details, err := detailsOf(src.fd)
	if err != nil {
		return -1, false, failed(err, "inspect %s", global.Path)
	}
	// A btrfs that MountDevice mounted is the volume's own, whichever subvolume shows.
	whole := details.root == "/" || details.fs == "btrfs" && global.Device.Number != 0
	dir, err = reopen(src.fd)
	return dir, whole && src.stat.mountRoot && !isHosts(details, global.Path), failed(err, "open %s", global.Path)
}

func flushDevice(id volume.Device) error {
	dev, err := openDevice(id, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer dev.close()
	return failed(dev.file.Sync(), "flush %s", id.Path)
}
