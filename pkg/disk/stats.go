package disk

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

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
	if src.readOnly() && !req.ReadOnly && !options.ReadOnly() || ext4StoppedWrites(src, req.Global) {
		stats.Health = volume.HealthReadOnly
		stats.Detail = stoppedWrites
	}
	return stats, nil
}

const stoppedWrites = "the kernel keeps its filesystem read-only, as it does after errors, and the kernel log says why: release all of its claims, then mount it again"

// checkWritable refuses a writer a filesystem that is read-only although it was
// not mounted so.
func checkWritable(src *source, req volume.SetUpRequest) error {
	stopped := ext4StoppedWrites(src, req.Global)
	if src.readOnly() {
		options, _ := mountopt.Parse(req.Volume.MountOptions)
		details, err := detailsOf(src.fd)
		stopped = err == nil && !details.readOnly && !options.ReadOnly() && !req.Volume.Access.ReadOnly()
	}
	if stopped {
		return volume.Errorf(volume.ErrConflict, stoppedWrites)
	}
	return nil
}

// ext4StoppedWrites sees an ext4 that refuses writes after errors, which recent
// kernels and stable releases of older ones no longer show in statfs.
func ext4StoppedWrites(src *source, global volume.GlobalMount) bool {
	if global.FS != "ext4" || src.readOnly() || !ext4HasErrors(global) {
		return false
	}
	// This starts a transaction and changes nothing. It would wait for a thaw,
	// so only a filesystem with errors is asked.
	return errors.Is(unix.Removexattr(fdPath(src.fd), "trusted.berth.never-set"), unix.EROFS)
}

// ext4HasErrors runs for every writer's claim, so it makes few system calls.
func ext4HasErrors(global volume.GlobalMount) bool {
	open := func(id volume.Device) (int, error) {
		return unix.Open("/sys/fs/ext4/"+filepath.Base(id.Path)+"/errors_count", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	}
	fd, err := open(global.Device)
	if err != nil { // the path is a link, or unknown
		id, _ := describeNumber(global.Number)
		if fd, err = open(id); err != nil {
			return false
		}
	}
	defer unix.Close(fd)
	var count [1]byte
	n, _ := unix.Read(fd, count[:])
	return n == 1 && count[0] != '0'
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
