package loop

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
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
	_, err = copyImage(ctx, image, source)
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
	atomic, err := copyImage(ctx, image, source)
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

// copyImage fills the empty file to: in one step by reflink where the
// filesystem can, and otherwise by a copy that keeps the holes.
func copyImage(ctx context.Context, to, from *os.File) (atomic bool, err error) {
	if unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil {
		return true, nil
	}
	// A copy that fills the disk would fail the writes of every other volume.
	var stat unix.Stat_t
	if err := unix.Fstat(int(from.Fd()), &stat); err != nil {
		return false, &fs.PathError{Op: "stat", Path: from.Name(), Err: err}
	}
	dir, need := filepath.Dir(to.Name()), stat.Blocks*512
	if room, err := capacityOf(dir); err != nil {
		return false, err
	} else if !room.Unlimited && need > room.Available {
		return false, volume.Errorf(volume.ErrNoSpace, "no space for a copy of %dMi in %s, which has %dMi free: free some", need>>20, dir, room.Available>>20)
	}
	size, err := from.Seek(0, io.SeekEnd)
	if err == nil {
		err = to.Truncate(size)
	}
	const step = 16 << 20
	var pending int64
	for offset := int64(0); err == nil && offset < size; {
		volume.ReportProgress(ctx, volume.Progress{Work: "copying", Done: offset, Total: size})
		start, end, seekErr := nextData(from, offset, size)
		offset = min(end, start+step)
		if err = cmp.Or(seekErr, ctx.Err()); err == nil {
			err = copyRange(to, from, start, offset-start)
		}
		if pending += offset - start; err == nil && pending >= step {
			err, pending = writeBack(to), 0
		}
	}
	return false, cmp.Or(err, ctx.Err())
}

// writeBack waits for the writes that its last call started, and starts the
// rest. Otherwise most of a copy's time would go to the last sync, which nothing
// can cancel.
func writeBack(file *os.File) error {
	err := unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
	if err == nil || errors.Is(err, unix.ENOSYS) {
		return nil
	}
	return &fs.PathError{Op: "write", Path: file.Name(), Err: err}
}

// nextData returns the first range of data at or after offset; an empty one at
// size if there is none.
func nextData(file *os.File, offset, size int64) (start, end int64, err error) {
	if start, err = unix.Seek(int(file.Fd()), offset, unix.SEEK_DATA); err == nil {
		end, err = unix.Seek(int(file.Fd()), start, unix.SEEK_HOLE)
	}
	switch {
	case errors.Is(err, unix.ENXIO):
		return size, size, nil
	case err != nil:
		return 0, 0, &fs.PathError{Op: "seek", Path: file.Name(), Err: err}
	}
	return min(start, size), min(end, size), nil
}

func copyRange(to, from *os.File, offset, length int64) error {
	for _, file := range []*os.File{to, from} {
		if _, err := file.Seek(offset, io.SeekStart); err != nil {
			return err
		}
	}
	_, err := io.CopyN(to, from, length) // copy_file_range, where it works
	return err
}
