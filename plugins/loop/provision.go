package loop

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
	"github.com/berth-volumes/berth/util/loopdev"
)

// Provision implements [volume.Provisioner]. The image is a sparse file.
func (p *Plugin) Provision(ctx context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	path, err := p.create(p.volumes(), req.Tags, func(image *os.File) error {
		size, err := hostfs.RoundSize(req.Size)
		if err == nil {
			err = p.checkRoom(p.config.Dir, size)
		}
		switch {
		case err != nil:
		case req.Snapshot != nil:
			err = restore(ctx, image, *req.Snapshot)
		case req.Clone != nil:
			err = p.copyVolume(ctx, image, *req.Clone, req.CloneDevice)
		}
		if err != nil {
			return err
		}
		_, err = growFile(image, size)
		return err
	})
	if err != nil {
		return volume.Volume{}, err
	}
	return describe(path)
}

// growFile makes a file at least size bytes long, and returns its device's size.
func growFile(file *os.File, size int64) (int64, error) {
	if has, err := deviceSize(file); err != nil || has >= size {
		return has, err
	}
	return size, file.Truncate(size)
}

// checkRoom refuses what could never be filled, since a disk that fills up
// under an image shows as I/O errors inside the volume.
func (p *Plugin) checkRoom(dir string, size int64) error {
	room, err := hostfs.Capacity(dir)
	if err != nil || p.config.Overcommit || room.Unlimited || size <= room.Available {
		return err
	}
	return volume.Errorf(volume.ErrNoSpace, "no space for %dMi in %s, which has %dMi free: free some, ask for less, or set `overcommit: true` for the plugin",
		(size+1<<20-1)>>20, dir, room.Available>>20)
}

// Capacity implements [volume.CapacityReporter]. It is the free space of the
// images' filesystem, which the holes in sparse images do not count against.
func (p *Plugin) Capacity(context.Context, volume.CapacityRequest) (volume.Capacity, error) {
	if err := p.imageDisk.Check(); err != nil {
		return volume.Capacity{}, err
	}
	return hostfs.Capacity(hostfs.NearestDir(p.config.Dir))
}

// Format implements [volume.Formatter]. Through a loop device, a full disk can
// look like any I/O error, so it looks at the disk.
func (p *Plugin) Format(ctx context.Context, req volume.FormatRequest) error {
	err := p.Mounter.Format(ctx, req)
	if errors.Is(err, volume.ErrUnavailable) {
		if dir := filepath.Dir(req.Volume.Handle); nearlyFull(dir) {
			return volume.Errorf(volume.ErrNoSpace, "cannot format it, because the disk that holds %s is full: free some space and try again", dir)
		}
	}
	return err
}

func nearlyFull(dir string) bool {
	const margin = 8 << 20 // a failed write may free a few blocks again
	room, err := hostfs.Capacity(dir)
	return err == nil && !room.Unlimited && room.Available < margin
}

// Delete implements [volume.Deleter]. It refuses an image that is attached.
func (p *Plugin) Delete(ctx context.Context, req volume.DeleteRequest) error {
	return p.deleteImage(ctx, p.volumes(), req.Volume)
}

func (p *Plugin) deleteImage(ctx context.Context, in store, vol volume.Volume) (err error) {
	if vol.Handle == "" {
		if err := p.imageDisk.Check(); err != nil {
			return err
		}
		if vol.Handle, err = in.find(vol.Tags.Token); err != nil || vol.Handle == "" {
			return err
		}
	}
	dir := filepath.Dir(vol.Handle)
	if nearlyFull(dir) {
		// btrfs frees the space only at its next commit, and the caller may need
		// it at once to record the delete.
		defer syncFilesystem(dir)
	}
	switch image, err := openVolume(vol, os.O_RDONLY); {
	case err == nil:
		defer release(image)
		if err := hold(ctx, image, use{alone: true, writes: true}); errors.Is(err, errHeld) {
			return volume.Errorf(volume.ErrInUse, "%w: release it there first", err)
		} else if err != nil {
			return volume.NoEffect(err)
		}
	case errors.Is(err, volume.ErrNotFound):
		if err := cmp.Or(p.imageDisk.Check(), checkGone(vol)); err != nil {
			return err
		}
	default:
		return volume.NoEffect(err)
	}
	return remove(vol.Handle, cmp.Or(vol.Tags.Token, readTags(vol.Handle).Token))
}

func syncFilesystem(path string) {
	if dir, err := os.Open(path); err == nil {
		_ = unix.Syncfs(int(dir.Fd())) // the removal is durable already
		dir.Close()
	}
}

// Expand implements [volume.Expander]. It leaves the image as it is if what that
// holds could not follow.
func (p *Plugin) Expand(ctx context.Context, req volume.ExpandRequest) (volume.ExpandResult, error) {
	if req.Volume.Access.ReadOnly() {
		return volume.ExpandResult{}, volume.Errorf(volume.ErrUnsupported, "a %s volume is never written, so it cannot grow: import it with an access mode that writes", req.Volume.Access)
	}
	size, err := hostfs.RoundSize(req.Size)
	if err != nil {
		return volume.ExpandResult{}, err
	}
	image, err := openVolume(req.Volume, os.O_RDWR)
	if err != nil {
		return volume.ExpandResult{}, volume.NoEffect(p.imageDisk.Explain(err))
	}
	defer image.Close()
	has, err := deviceSize(image)
	if err == nil && size > has {
		err = volume.NoEffect(cmp.Or(disk.CheckGrowth(ctx, req.Volume, image, size), p.checkRoom(filepath.Dir(req.Volume.Handle), size-has)))
	}
	if err == nil {
		size, err = growFile(image, size)
	}
	if err != nil {
		return volume.ExpandResult{}, hostfs.Classify(err)
	}
	return volume.ExpandResult{Size: size}, image.Sync()
}

// ExpandNode implements [volume.NodeExpander].
func (p *Plugin) ExpandNode(ctx context.Context, req volume.ExpandNodeRequest) error {
	device, err := p.recorded(req.Volume, req.Device)
	if err == nil {
		err = device.Refresh()
	}
	if err != nil && !errors.Is(err, loopdev.ErrNotAttached) { // the mounter reports that
		return err
	}
	return p.Mounter.ExpandNode(ctx, req)
}
