package disk

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/loopdev"
)

// ensureReadOnlyView returns the number of the read-only loop device on dev.
func ensureReadOnlyView(ctx context.Context, store int, dev *device) (uint64, error) {
	if err := unix.Mknodat(store, storeBacking, unix.S_IFBLK|0o400, int(dev.Number)); err != nil && !errors.Is(err, unix.EEXIST) {
		return 0, failed(err, "make a read-only view of %s", dev.Path)
	}
	backing, err := openBacking(store)
	if err != nil {
		return 0, failed(err, "make a read-only view of %s", dev.Path)
	}
	defer backing.Close()
	view, err := loopdev.Find(backing, readMark(store))
	if errors.Is(err, loopdev.ErrNotAttached) {
		blockSize, _ := unix.IoctlGetUint32(dev.fd(), unix.BLKSSZGET)
		view, err = loopdev.Attach(ctx, backing, loopdev.Config{Key: readMark(store), ReadOnly: true, BlockSize: blockSize})
	}
	if err == nil {
		err = view.Keep()
	}
	if errors.Is(err, loopdev.ErrTaken) {
		return 0, volume.Errorf(volume.ErrUnavailable, "make a read-only view of %s: %w: try again", dev.Path, err)
	} else if errors.Is(err, fs.ErrNotExist) {
		return 0, volume.Errorf(volume.ErrUnsupported, "a read-only view of %s needs loop devices (%w): load their module, or give the container the host's /dev", dev.Path, err)
	} else if err != nil {
		return 0, failed(err, "make a read-only view of %s", dev.Path)
	}
	id, err := Describe(view.Path)
	return id.Number, err
}

func openBacking(store int) (*os.File, error) {
	return os.Open(fdPath(store) + "/" + storeBacking)
}

// withReadOnlyView calls do if the store has a read-only loop device.
func withReadOnlyView(store int, do func(loopdev.Device) error) error {
	backing, err := openBacking(store)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var view loopdev.Device
	if err == nil {
		view, err = loopdev.Find(backing, readMark(store))
		backing.Close()
	} else if path, linkErr := os.Readlink(fdPath(store)); linkErr == nil { // the device under it is gone
		view, err = loopdev.Search(path+"/"+storeBacking, readMark(store))
	}
	if err == nil {
		err = do(view)
	}
	switch {
	case errors.Is(err, loopdev.ErrNotAttached):
		return nil
	case errors.Is(err, loopdev.ErrBusy):
		return volume.Errorf(volume.ErrInUse, "its read-only view %w: stop what uses it", err)
	}
	return failed(err, "reach the volume's read-only view")
}

func detachReadOnlyView(ctx context.Context, store int) error {
	return withReadOnlyView(store, func(view loopdev.Device) error { return view.Detach(ctx) })
}
