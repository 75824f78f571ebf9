package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Format implements [volume.Formatter]. It refuses a device with foreign contents.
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
	if _, err := findTool("mkfs."+name, kind.tools); err != nil {
		return err
	}
	dev, err := openToErase(ctx, req.Device)
	if err != nil {
		return err
	}
	defer dev.close()
	used, err := dev.usedRegions(ctx)
	if err == nil && len(used) > 0 {
		if _, err = dev.examine(ctx); err != nil {
			return volume.NoEffect(err)
		}
		err = dev.zeroAll(used)
	}
	if err != nil {
		return err
	}

	volume.ReportProgress(ctx, volume.Progress{Work: "formatting as " + name})
	if err = dev.formatPortably(ctx, kind, name, options); err != nil {
		if undoErr := dev.blank(context.WithoutCancel(ctx)); undoErr != nil {
			return fmt.Errorf("%w (and its debris remains: %s)", err, undoErr.Error())
		}
	}
	return err
}

// formatPortably makes a filesystem that every supported node can mount and
// check, unless the options ask for more. An old mkfs refuses to turn off a
// feature that it does not know, so only a second run names any.
func (d *device) formatPortably(ctx context.Context, kind filesystem, name string, options []string) error {
	features, err := d.format(ctx, kind.mkfs(name, options), len(options) > 0)
	asked := func(f superblock.Feature) bool { return strings.Contains(strings.Join(options, " "), f.Name) }
	if err != nil || slices.ContainsFunc(features, asked) {
		return err
	}
	var off []string
	for _, feature := range features {
		off = append(off, feature.Off...)
	}
	if len(off) > 0 {
		if err := d.blank(ctx); err != nil {
			return err
		}
		features, err = d.format(ctx, kind.mkfs(name, slices.Concat(options, off)), len(options) > 0)
	}
	for _, feature := range features {
		volume.Warn(ctx, fmt.Sprintf("mkfs.%s gave the filesystem %s, which older nodes may not support", name, feature.Name))
	}
	return err
}

// format runs mkfs, and returns the features that some nodes lack.
func (d *device) format(ctx context.Context, mkfs tool, hasOptions bool) ([]superblock.Feature, error) {
	result, err := mkfs.run(ctx, d)
	if err != nil {
		return nil, err
	}
	if result.status != 0 {
		err := result.failure(mkfs.name)
		if hasOptions && !errors.Is(err, volume.ErrUnavailable) {
			return nil, volume.Errorf(volume.ErrInvalid, "%w: check the volume's mkfs options", err)
		}
		return nil, err
	}
	if err := d.flush(); err != nil {
		return nil, err
	}
	c, err := d.readEnds()
	if err == nil && c.Type == "" {
		return nil, volume.Errorf(volume.ErrInvalid, "%s made no filesystem: check the volume's mkfs options", mkfs.name)
	}
	return superblock.Features(c.head), err
}

// Wipe implements [volume.Wiper]. It frees the storage where the device can,
// and reads back samples from all over it.
func (Mounter) Wipe(ctx context.Context, req volume.WipeRequest) error {
	dev, err := openToErase(ctx, req.Device)
	if err != nil {
		return volume.NoEffect(err)
	}
	defer dev.close()
	size, err := dev.nonZeroSize()
	if err != nil {
		return volume.NoEffect(err)
	}
	// The superblock goes first, so no half-erased filesystem is ever mounted.
	if err := dev.zeroAll([]superblock.Region{{Length: min(128<<10, size)}}); err != nil {
		return err
	}
	const step, sample = 256 << 20, 64 << 10
	samples := superblock.Regions(size)
	for offset := int64(0); offset < size; offset += step {
		if err := ctx.Err(); err != nil {
			return err
		}
		volume.ReportProgress(ctx, volume.Progress{Work: "erasing", Done: offset, Total: size})
		if err := dev.zero(superblock.Region{Offset: offset, Length: min(step, size-offset)}); err != nil {
			return err
		}
		samples = append(samples, superblock.Region{Offset: offset, Length: min(sample, size-offset)})
	}
	if err := dev.flush(); err != nil {
		return err
	}
	left, err := dev.usedAmong(ctx, samples)
	if err == nil && len(left) > 0 {
		return fmt.Errorf("%s still holds data at byte %d after it was erased: something else writes to it, or its storage ignores requests to zero", dev.Path, left[0].Offset)
	}
	return err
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
	return d.zeroAll(used)
}

func (d *device) zeroAll(regions []superblock.Region) error {
	for _, region := range regions {
		if err := d.zero(region); err != nil {
			return err
		}
	}
	return d.flush()
}

// flush also reports a write that was lost since the device was opened, whoever made it.
func (d *device) flush() error {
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
