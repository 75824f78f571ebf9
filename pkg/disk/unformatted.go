package disk

import (
	"context"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// checkNotBlank refuses a device that should hold a filesystem, and that Probe would
// call blank. Only the owner knows whether it was never used or has lost its data.
func (d *device) checkNotBlank(ctx context.Context, vol volume.Volume) error {
	if used, err := d.usedRegions(ctx); err != nil || len(used) > 0 || d.readOnly() {
		return err
	}
	return volume.Errorf(volume.ErrNeedsRepair, "the disk is blank, as a volume is until its first mount: if it was never used, %v to have it formatted; if it had data, %v, which searches all of it",
		volume.DoWipe.On(vol.Name), repairOf(vol))
}

// checkNotAllZeros is checkNotBlank for a repair. It reads the whole device, as a
// checker can find a filesystem whose backups are in unusual places.
func (d *device) checkNotAllZeros(ctx context.Context, vol volume.Volume, size int64) error {
	if used, err := d.usedRegions(ctx); err != nil || len(used) > 0 {
		return err
	}
	const step = 8 << 20
	for offset := int64(0); offset < size; offset += step {
		volume.ReportProgress(ctx, volume.Progress{Work: "searching the disk", Done: offset, Total: size})
		if used, err := d.usedAmong(ctx, []superblock.Region{{Offset: offset, Length: min(step, size-offset)}}); err != nil || len(used) > 0 {
			return err
		}
	}
	const blank = "the disk is blank throughout, as a volume is until its first mount, so there is no filesystem to repair"
	if d.readOnly() {
		return volume.Errorf(volume.ErrNeedsRepair, "%s: make read-only volumes from one that has been mounted", blank)
	}
	return volume.Errorf(volume.ErrNeedsRepair, "%s: %v to have it formatted, or if it had data, restore a snapshot", blank, volume.DoWipe.On(vol.Name))
}
