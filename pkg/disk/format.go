package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Format implements [volume.Formatter].
func (Mounter) Format(ctx context.Context, req volume.FormatRequest) error {
	if req.Volume.Block {
		return volume.Errorf(volume.ErrInvalid, "a raw block volume is never formatted")
	}
	name := cmp.Or(req.Volume.FS, defaultFS)
	kind, err := lookupFS(name)
	if err != nil {
		return err
	}
	options, err := mkfsOptions(req.Volume.MkfsOptions)
	if err != nil {
		return err
	}
	mkfs := tool{name: "mkfs." + name, pkg: kind.tools, args: slices.Concat(kind.mkfsArgs, options, []string{toolDevice})}
	if _, err := findTool(mkfs.name, mkfs.pkg); err != nil {
		return err
	}
	dev, err := openToErase(ctx, req.Device)
	if err != nil {
		return err
	}
	defer dev.close()

	volume.ReportProgress(ctx, volume.Progress{Work: "formatting as " + name})
	if err := dev.blank(ctx); err != nil {
		return err
	}
	if err = dev.format(ctx, mkfs, len(options) > 0); err != nil {
		if undoErr := dev.blank(context.WithoutCancel(ctx)); undoErr != nil {
			return fmt.Errorf("%w (and its debris remains: %s)", err, undoErr.Error())
		}
	}
	return err
}

func (d *device) format(ctx context.Context, mkfs tool, hasOptions bool) error {
	result, err := mkfs.run(ctx, d)
	if err != nil {
		return err
	}
	if result.status != 0 {
		err := result.failure(mkfs.name)
		if hasOptions && !errors.Is(err, volume.ErrUnavailable) {
			return volume.Errorf(volume.ErrInvalid, "%w: check the volume's mkfs options", err)
		}
		return err
	}
	if err := d.file.Sync(); err != nil {
		return failed(err, "flush %s", d.Path)
	}
	super, err := d.superblock()
	if err == nil && super.Type == "" {
		return volume.Errorf(volume.ErrInvalid, "%s made no filesystem: check the volume's mkfs options", mkfs.name)
	}
	return err
}

// Wipe implements [volume.Wiper]. It frees the storage where the device can.
func (Mounter) Wipe(ctx context.Context, req volume.WipeRequest) error {
	dev, err := openToErase(ctx, req.Device)
	if err != nil {
		return err
	}
	defer dev.close()
	size, err := dev.nonZeroSize()
	if err != nil {
		return err
	}
	// The superblock goes first, so no half-erased filesystem is ever mounted.
	head := superblock.Region{Length: min(128<<10, size)}
	if err := dev.zero(head); err != nil {
		return err
	}
	if err := dev.file.Sync(); err != nil {
		return failed(err, "flush %s", dev.Path)
	}
	const step = 256 << 20
	for offset := int64(0); offset < size; offset += step {
		if err := ctx.Err(); err != nil {
			return err
		}
		volume.ReportProgress(ctx, volume.Progress{Work: "erasing", Done: offset, Total: size})
		if err := dev.zero(superblock.Region{Offset: offset, Length: min(step, size-offset)}); err != nil {
			return err
		}
	}
	return failed(dev.file.Sync(), "flush %s", dev.Path)
}

func openToErase(ctx context.Context, id volume.Device) (*device, error) {
	dev, err := openIdle(ctx, id, os.O_RDWR|unix.O_DIRECT)
	if err == nil && dev.readOnly() {
		dev.close()
		return nil, volume.Errorf(volume.ErrInvalid, "%s is read-only: use the volume with an access mode that writes", id.Path)
	}
	return dev, err
}

// blank zeroes whatever keeps Probe from calling the device blank.
func (d *device) blank(ctx context.Context) error {
	used, err := d.usedRegions(ctx)
	if err != nil || len(used) == 0 {
		return err
	}
	for _, region := range used {
		if err := d.zero(region); err != nil {
			return err
		}
	}
	return failed(d.file.Sync(), "flush %s", d.Path)
}

func (d *device) zero(region superblock.Region) error {
	// Unlike a discard, a hole in a block device is promised to read as zeros.
	err := unix.Fallocate(d.fd(), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, region.Offset, region.Length)
	if err != nil {
		err = ioctl(d.fd(), unix.BLKZEROOUT, unsafe.Pointer(&region))
	}
	return failed(err, "erase %s", d.Path)
}
