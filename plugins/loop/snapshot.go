package loop

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
	"github.com/berth-volumes/berth/util/loopdev"
)

// CreateSnapshot implements [volume.Snapshotter]. A snapshot is a copy of the
// image, and does not depend on it.
func (p *Plugin) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	path, err := p.create(p.snapshots(), req.Tags, func(image *os.File) error {
		return p.copyVolume(ctx, image, req.Volume, req.Device)
	})
	if err != nil {
		return volume.Snapshot{}, err
	}
	image, err := describe(path)
	if err != nil {
		return volume.Snapshot{}, err
	}
	return volume.Snapshot{Handle: path, Size: image.Size, Ready: true}, nil
}

// DeleteSnapshot implements [volume.Snapshotter]. It refuses a snapshot whose
// file someone has attached.
func (p *Plugin) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	return p.deleteImage(ctx, p.snapshots(), volume.Volume{Handle: req.Snapshot.Handle, Tags: req.Snapshot.Tags})
}

func restore(ctx context.Context, image *os.File, snapshot volume.Snapshot) error {
	source, err := openImage(snapshot.Handle, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer source.Close()
	defer dropCache(source)
	_, err = hostfs.CopyFile(ctx, image, source)
	return err
}

// copyVolume fills image with what a volume held at one moment. The manager has
// frozen a filesystem that this root has mounted; other writers are refused.
func (p *Plugin) copyVolume(ctx context.Context, image *os.File, vol volume.Volume, id volume.Device) error {
	source, err := openVolume(vol, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer release(source)
	defer dropCache(source)
	device, err := p.find(vol, id)
	if err == nil {
		err = device.Flush()
	} else if errors.Is(err, loopdev.ErrNotAttached) {
		if err = hold(ctx, source, use{noWriters: true}); errors.Is(err, errHeld) {
			return volume.Errorf(volume.ErrInUse, "%w: release it there first", err)
		}
	}
	if err != nil {
		return err
	}
	before, err := source.Stat()
	if err != nil {
		return err
	}
	atomic, err := hostfs.CopyFile(ctx, image, source)
	// Once the caller gives up, the filesystem is thawed under the copy.
	if err = cmp.Or(err, ctx.Err()); err != nil || atomic || !vol.Block {
		return err
	}
	// Nothing can freeze a raw device, so a write during the copy has torn it.
	after, err := source.Stat()
	if err == nil && !after.ModTime().Equal(before.ModTime()) {
		return volume.Errorf(volume.ErrInUse, "the device was written during the copy: pause its writer, or keep images on a filesystem with reflinks (xfs, btrfs)")
	}
	return err
}
