package disk

import (
	"cmp"
	"context"
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// e2fsck's status is a set of bits. Those below this one say that all is well now.
const e2fsckFailed = 4

func e2fsck(args ...string) tool {
	return tool{name: "e2fsck", pkg: "e2fsprogs", args: append(args, toolDevice)}
}

// checkIfAsked runs before a writable mount, and checks the filesystem only if
// its superblock asks for that.
func checkIfAsked(ctx context.Context, vol volume.Volume, dev *device, super superblock.Info) error {
	if !super.Dirty && !super.Damaged {
		return nil
	}
	if err := dev.lock(ctx, unix.LOCK_EX); err != nil {
		return err
	}
	// A filesystem that is still mounted somewhere looks dirty too.
	err := probeExclusive(dev.Device)
	if err == nil {
		err = preen(ctx, vol, dev, super)
	}
	if errors.Is(err, volume.ErrInUse) || errors.Is(err, volume.ErrUnsupported) && !super.Damaged {
		return nil // the kernel can replay a journal by itself
	}
	return err
}

// preen makes the repairs to an ext filesystem that need no person's consent.
func preen(ctx context.Context, vol volume.Volume, dev *device, super superblock.Info, args ...string) error {
	if super.LastMounted == growthMark {
		args = append(args, "-y")
	} else {
		args = append(args, "-p")
	}
	volume.ReportProgress(ctx, volume.Progress{Work: "checking the filesystem"})
	result, err := e2fsck(args...).run(ctx, dev)
	if err != nil || result.status < e2fsckFailed {
		return err
	}
	if err := result.failure("e2fsck"); errors.Is(err, volume.ErrUnavailable) {
		return err
	}
	return needsRepair(vol, "the filesystem has damage that is not safe to fix unasked (%s)", result.summary())
}

// Repair implements [volume.Repairer]. It takes no step that its tool warns
// against: it neither zeroes an xfs log nor runs btrfs check --repair. On a
// read-only device it only checks.
func (Mounter) Repair(ctx context.Context, req volume.RepairRequest) (volume.RepairResult, error) {
	if req.Volume.Block {
		return volume.RepairResult{}, volume.Errorf(volume.ErrInvalid, "a raw block volume has no filesystem to repair")
	}
	dev, err := openIdle(ctx, req.Device, os.O_RDONLY|unix.O_DIRECT)
	if err != nil {
		return volume.RepairResult{}, err
	}
	defer dev.close()
	super, err := dev.superblock()
	if err != nil {
		return volume.RepairResult{}, err
	}
	// With no superblock, the record's type says whose backups to look for.
	name := cmp.Or(super.Type, req.Volume.FS)
	if name == "" {
		return volume.RepairResult{}, beyondRepair(req.Volume, "it holds no known filesystem, and was imported without --fs to say whose backup superblock to try")
	}
	kind, err := matchFS(req.Volume, name)
	if err != nil {
		return volume.RepairResult{}, err
	}

	volume.ReportProgress(ctx, volume.Progress{Work: "repairing the filesystem"})
	var result outcome
	switch kind.driver {
	case "ext4":
		result, err = repairExt(ctx, dev, super)
	case "xfs":
		result, err = repairXFS(ctx, dev)
	case "btrfs":
		result, err = repairBtrfs(ctx, dev, super)
	}
	if err == nil && result.status != 0 {
		if err = result.failure("the check"); !errors.Is(err, volume.ErrUnavailable) {
			err = beyondRepair(req.Volume, result.summary())
		}
	}
	return volume.RepairResult{Report: result.output}, err
}

func beyondRepair(vol volume.Volume, why string) error {
	return volume.Errorf(volume.ErrNeedsRepair, "damage remains (%s): restore a snapshot, rescue it with the filesystem's own tools, or run `berth wipe %s --yes` to erase it", why, vol.Name)
}

func repairExt(ctx context.Context, dev *device, super superblock.Info) (outcome, error) {
	if dev.readOnly() {
		result, err := e2fsck("-f", "-n").run(ctx, dev)
		if super.Dirty && result.status == 0 {
			result = outcome{e2fsckFailed, "the journal needs a replay, and the device is read-only"}
		}
		return result, err
	}
	result, err := e2fsck("-f", "-y").run(ctx, dev)
	// e2fsck guesses the backup's place from the device's size, so it can miss
	// on one that has grown.
	for _, backup := range [][2]int{{32768, 4096}, {8193, 1024}} {
		if err == nil && super.Type == "" && result.status >= 2*e2fsckFailed {
			result, err = e2fsck("-f", "-y", "-b", strconv.Itoa(backup[0]), "-B", strconv.Itoa(backup[1])).run(ctx, dev)
		}
	}
	if result.status < e2fsckFailed {
		result.status = 0
	}
	return result, err
}

func repairXFS(ctx context.Context, dev *device) (outcome, error) {
	const dirtyLog = 2
	repair := tool{name: "xfs_repair", pkg: "xfsprogs", args: []string{toolDevice}}
	if dev.readOnly() {
		repair.args = []string{"-n", toolDevice}
	}
	result, err := repair.run(ctx, dev)
	if err != nil || result.status != dirtyLog {
		return result, err
	}
	// Only a mount replays the log.
	fd, err := newMount(ctx, "xfs", dev, ownParams("xfs", false), 0)
	if err != nil {
		return outcome{dirtyLog, "the log cannot be replayed, and only xfs_repair -L, which drops the latest changes, gets past it\n" + result.output}, nil
	}
	unix.Close(fd)
	if err := awaitExclusive(ctx, dev.Device); err != nil {
		return outcome{}, err
	}
	return repair.run(ctx, dev)
}

func repairBtrfs(ctx context.Context, dev *device, super superblock.Info) (outcome, error) {
	if super.Type == "" && !dev.readOnly() {
		rescue := tool{name: "btrfs", pkg: "btrfs-progs", args: []string{"rescue", "super-recover", "-y", toolDevice}}
		if result, err := rescue.run(ctx, dev); err != nil {
			return result, err
		}
	}
	// --force: btrfs takes a clone for mounted while its source is.
	return tool{name: "btrfs", pkg: "btrfs-progs", args: []string{"check", "--readonly", "--force", toolDevice}}.run(ctx, dev)
}
