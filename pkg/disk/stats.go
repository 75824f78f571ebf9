package disk

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/disk/internal/mountopt"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Stats implements [volume.StatsReporter]. Of a raw block volume it knows only
// the total size.
func (Binder) Stats(_ context.Context, req volume.StatsRequest) (volume.Stats, error) {
	src, err := openSource(req.Global, req.Volume.Block)
	if errors.Is(err, volume.ErrNotFound) {
		return volume.Stats{Health: volume.HealthDead, Detail: err.Error()}, nil
	} else if err != nil {
		return volume.Stats{}, err
	}
	defer src.close()
	if req.Volume.Block {
		return deviceStats(req.Global.Device), nil
	}
	usage, unit := src.usage, int64(src.usage.Frsize) //nolint:unconvert // its type varies by architecture
	stats := volume.Stats{
		Bytes:  volume.Usage{Total: int64(usage.Blocks) * unit, Used: int64(usage.Blocks-usage.Bfree) * unit, Available: int64(usage.Bavail) * unit},
		Inodes: volume.Usage{Total: int64(usage.Files), Used: int64(usage.Files - usage.Ffree), Available: int64(usage.Ffree)},
		Health: volume.Healthy,
	}
	options, _ := mountopt.Parse(req.Volume.MountOptions)
	if src.readOnly() && !req.ReadOnly && !options.ReadOnly() || ext4StoppedWrites(req.Global) {
		stats.Health = volume.HealthReadOnly
		stats.Detail = "the filesystem has become read-only, and the kernel log says why: release its claims and run `berth repair " + req.Volume.Name + "`"
	}
	return stats, nil
}

// ext4StoppedWrites sees errors=remount-ro at work where statfs no longer does,
// since Linux 6.15.
func ext4StoppedWrites(global volume.GlobalMount) bool {
	id, ok := describeNumber(global.Number)
	if !ok || global.FS != "ext4" {
		return false
	}
	options, _ := os.ReadFile(filepath.Join("/proc/fs/ext4", filepath.Base(id.Path), "options"))
	return slices.Contains(strings.Fields(string(options)), "emergency_ro")
}

func deviceStats(id volume.Device) volume.Stats {
	var size int64
	dev, err := openDevice(id, os.O_RDONLY)
	if err == nil {
		defer dev.close()
		size, err = dev.nonZeroSize()
	}
	if err != nil {
		return volume.Stats{Health: volume.HealthDead, Detail: err.Error()}
	}
	return volume.Stats{Bytes: volume.Usage{Total: size}, Health: volume.Healthy}
}
