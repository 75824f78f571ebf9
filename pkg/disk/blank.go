package disk

import (
	"context"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// MakeBlank zeroes the places by which [Mounter.Probe] tells that a device is
// blank, for a [volume.Layer] whose new device reads as noise. The first 4 KiB
// change only once the rest is durable, so they can mark the work as unfinished.
func MakeBlank(ctx context.Context, id volume.Device) error {
	const first = 4096
	dev, err := openToErase(ctx, id)
	if err != nil {
		return err
	}
	defer dev.close()
	size, err := dev.nonZeroSize()
	if err != nil {
		return err
	}
	regions := superblock.Regions(size)
	regions[0] = superblock.Region{Offset: first, Length: regions[0].Length - first}
	if err := dev.zeroAll(regions); err != nil {
		return err
	}
	return dev.zeroAll([]superblock.Region{{Length: first}})
}
