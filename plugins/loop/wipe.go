package loop

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
	"github.com/berth-volumes/berth/util/loopdev"
	"github.com/berth-volumes/berth/util/retry"
)

// Wipe implements [volume.Wiper]. It refuses an image that is on another loop
// device too, whose page cache would go on showing the old contents.
func (p Plugin) Wipe(ctx context.Context, req volume.WipeRequest) error {
	device, err := p.recorded(req.Volume, req.Device)
	if errors.Is(err, loopdev.ErrNotAttached) {
		return volume.NoEffect(volume.Errorf(volume.ErrNotFound, "%s is no longer this volume's device: %v", req.Device.Path, volume.Remedy{Action: volume.DoRecover}))
	}
	if err == nil {
		err = device.Refresh() // another root may have grown the image
	}
	if err != nil {
		return volume.NoEffect(err)
	}
	image, err := openVolume(req.Volume, os.O_RDWR)
	if err != nil {
		return volume.NoEffect(err)
	}
	defer image.Close()
	if err := p.checkAlone(ctx, image, req.Volume, device); errors.Is(err, errHeld) {
		return volume.NoEffect(volume.Errorf(volume.ErrInUse, "%w: release it there first", err))
	} else if err != nil {
		return volume.NoEffect(err)
	}
	if err := p.Mounter.Wipe(ctx, req); err != nil {
		return err
	}
	if err := p.checkAlone(ctx, image, req.Volume, device); err != nil {
		return volume.Errorf(volume.ErrUnavailable, "%w, which began while it was being erased: release it there, and ask again", err)
	}
	return hostfs.Classify(finishWipe(ctx, image))
}

// checkAlone gets errHeld if the image is on any loop device but own.
func (p *Plugin) checkAlone(ctx context.Context, image *os.File, vol volume.Volume, own loopdev.Device) error {
	return retry.On(ctx, retry.Brief, errHeld, func() error {
		devices, err := loopdev.List(image.Name())
		for _, device := range devices {
			if device.Path != own.Path {
				return fmt.Errorf("the image %s %w by another Berth root or program, as %s", image.Name(), errHeld, device.Path)
			}
		}
		// The list misses a root that knows the image by another path.
		shared, markErr := loopdev.Shared(image, p.key(vol))
		if shared {
			return fmt.Errorf("the image %s %w by another Berth root", image.Name(), errHeld)
		}
		return cmp.Or(err, markErr)
	})
}

// finishWipe zeroes the bytes after the last whole sector, which no device
// shows, and reads whatever part of the image is not a hole.
func finishWipe(ctx context.Context, image *os.File) error {
	size, err := image.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	defer dropCache(image)
	buffer := make([]byte, 1<<20)
	if _, err := image.WriteAt(buffer[:size%512], size-size%512); err != nil {
		return err
	}
	for offset := int64(0); offset < size; {
		start, end, err := hostfs.NextData(image, offset, size)
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		data := buffer[:min(end-start, int64(len(buffer)))]
		if _, err := image.ReadAt(data, start); err != nil {
			return err
		}
		if bytes.Count(data, []byte{0}) != len(data) {
			return fmt.Errorf("the image %s still holds data after byte %d, although it was erased: stop what writes to it, and ask again", image.Name(), start)
		}
		offset = start + int64(len(data))
	}
	return image.Sync()
}
