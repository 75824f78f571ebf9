package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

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
func checkIfAsked(ctx context.Context, vol volume.Volume, dev *device, c contents) error {
	if !c.Dirty && !c.Damaged {
		return nil
	}
	if err := dev.lock(ctx, unix.LOCK_EX); err != nil {
		return err
	}
	// A filesystem that is still mounted somewhere looks dirty too.
	err := probeExclusive(dev.Device)
	if err == nil {
		err = preen(ctx, vol, dev, c)
	}
	if errors.Is(err, volume.ErrInUse) || !c.Damaged && (errors.Is(err, volume.ErrUnsupported) || errors.Is(err, volume.ErrNoSpace)) {
		return nil // the kernel can replay a journal by itself, and keeps it if that fails
	}
	return err
}

// checkCheckable refuses what a checker would make worse. It writes nothing.
func checkCheckable(ctx context.Context, dev *device, c contents) error {
	if err := c.checkWhole(); err != nil {
		return err
	} else if c.Size > c.size && superblock.Intact(c.head) {
		return c.cutShort()
	}
	// An old e2fsck may write before it finds that it is too old.
	if c.isExt() && len(superblock.Features(c.head)) > 0 {
		trial := e2fsck("-n")
		result, err := trial.run(ctx, dev)
		if err = cmp.Or(err, c.checkToolFeatures(trial, result)); err != nil {
			return err
		}
	}
	if dev.readOnly() {
		return nil
	}
	var writes int64
	if c.Dirty { // e2fsck drops a journal that it fails to replay
		writes = superblock.ExtAt(c.head).JournalSize()
	}
	return dev.checkRoom("a check of the filesystem", writes)
}

// preen makes the repairs to an ext filesystem that need no person's consent.
func preen(ctx context.Context, vol volume.Volume, dev *device, c contents, args ...string) error {
	if err := checkCheckable(ctx, dev, c); err != nil {
		return err
	}
	check := e2fsck(append(args, "-p")...)
	if c.LastMounted == growthMark {
		check.input = afterGrowth
		if c.Damaged && superblock.Intact(c.head) {
			if err := dropResizeInode(ctx, dev); err != nil {
				return err
			}
		}
	}
	volume.ReportProgress(ctx, volume.Progress{Work: "checking the filesystem"})
	result, err := check.run(ctx, dev)
	if err = cmp.Or(err, dev.flush()); err != nil || result.status < e2fsckFailed {
		return err
	}
	if err := result.failure("e2fsck"); errors.Is(err, volume.ErrUnavailable) {
		return err
	}
	return cmp.Or(c.checkToolFeatures(check, result), needsRepair(vol, "the filesystem has damage that is not safe to fix unasked (%s)", result.summary()))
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
	r := repair{dev: dev}
	if err := r.identify(ctx, req.Volume); err != nil {
		return volume.RepairResult{}, volume.NoEffect(err)
	}

	volume.ReportProgress(ctx, volume.Progress{Work: "repairing the filesystem"})
	var result outcome
	switch r.driver {
	case "ext4":
		result, err = r.ext(ctx)
	case "xfs":
		result, err = r.xfs(ctx)
	case "btrfs":
		result, err = r.btrfs(ctx)
	}
	if err = cmp.Or(err, dev.flush()); err == nil && result.status != 0 {
		if err = result.failure("the check"); !errors.Is(err, volume.ErrUnavailable) {
			err = r.verdict(result)
		}
	}
	return volume.RepairResult{Report: result.output}, err
}

// verdict explains a failed check. It is no damage if only the record spoke of a
// filesystem, and a checker that was free to restore its superblock has found none.
func (r *repair) verdict(result outcome) error {
	if r.presumed && !r.dev.readOnly() {
		if now, err := r.dev.readEnds(); err == nil && now.Type == "" && !superblock.StartsXFS(now.head) {
			return volume.Errorf(volume.ErrNeedsRepair, "the disk holds data, but no filesystem that the %s tools can find: %s", r.driver, examineYourself)
		}
	}
	return volume.Errorf(volume.ErrNeedsRepair, "damage remains (%s): restore a snapshot, or rescue a copy of the disk with the filesystem's own tools", result.summary())
}

const examineYourself = "restore a snapshot, or import it as a raw block volume and examine it yourself"

// repair is the repair of one device.
type repair struct {
	dev *device
	contents
	driver string
	// presumed says that only the volume's record names the filesystem.
	presumed bool
	// backup is set for an ext filesystem that has lost its first superblock.
	backup superblock.Backup
}

// identify finds evidence on the device itself of the filesystem to repair.
func (r *repair) identify(ctx context.Context, vol volume.Volume) (err error) {
	if r.contents, err = r.dev.readEnds(); err != nil {
		return err
	}
	if err := r.dev.checkSignatures(ctx, r.contents); err != nil {
		return err
	}
	name := r.Type
	if name == "" {
		if err := r.dev.checkNotAllZeros(ctx, vol, r.size); err != nil {
			return err
		}
		if name, err = r.findRemains(vol); err != nil {
			return err
		}
	}
	kind, err := matchFS(vol, name)
	if err != nil {
		return err
	}
	r.driver = kind.driver
	return checkCheckable(ctx, r.dev, r.contents)
}

// findRemains names a filesystem that has lost its first superblock. A backup
// alone is no evidence, for it outlives most of what is written over a disk.
// The start of the disk must still be the filesystem's, or else be empty.
func (r *repair) findRemains(vol volume.Volume) (string, error) {
	backup, err := superblock.FindBackup(r.dev, r.size)
	if err != nil {
		return "", err
	}
	recorded, _ := lookupFS(vol.FS)
	empty := superblock.IsZero(r.head[:min(len(r.head), 64<<10)])
	switch {
	case superblock.StartsXFS(r.head):
		return "xfs", nil
	case empty && (recorded.driver == "xfs" || recorded.driver == "btrfs"):
		r.presumed = true
		return vol.FS, nil // their tools check a backup's place themselves
	case backup.Rooted, empty && backup.Block != 0:
		r.backup = backup
		return "ext4", nil
	}
	return "", volume.Errorf(volume.ErrUnsupported,
		"nothing shows that it holds an ext4, xfs or btrfs filesystem, so it was left untouched: %s", examineYourself)
}

// run runs a checker, and tells a feature that it lacks from damage.
func (r *repair) run(ctx context.Context, t tool) (outcome, error) {
	result, err := t.run(ctx, r.dev)
	return result, cmp.Or(err, r.checkToolFeatures(t, result))
}

func (r *repair) ext(ctx context.Context) (outcome, error) {
	args := []string{"-f", "-y"}
	if r.dev.readOnly() {
		args[1] = "-n"
	}
	if r.Type != "" && !superblock.Intact(r.head) && !r.dev.readOnly() {
		// e2fsck gives up on a wrong checksum if there is no backup, as in a
		// filesystem of one group. Any write of the superblock renews it.
		backup, err := superblock.FindBackup(r.dev, r.size)
		if err == nil && backup.Block == 0 {
			_, err = debugfs(ctx, r.dev, "ssv state 3")
		}
		if err != nil {
			return outcome{}, err
		}
	}
	if r.backup.Block != 0 { // by itself, e2fsck takes any superblock at a likely place
		args = append(args, "-b", fmt.Sprint(r.backup.Block), "-B", fmt.Sprint(r.backup.BlockSize))
	}
	result, err := r.run(ctx, e2fsck(args...))
	switch {
	case r.dev.readOnly() && result.status == 0 && (r.Dirty || r.Type == ""):
		result = outcome{e2fsckFailed, "the journal needs a replay or the superblock is lost, and the device is read-only"}
	case result.status < e2fsckFailed:
		result.status = 0
	}
	return result, err
}

func (r *repair) xfs(ctx context.Context) (outcome, error) {
	const dirtyLog = 2
	checker := tool{name: "xfs_repair", pkg: "xfsprogs", args: []string{toolDevice}}
	if r.dev.readOnly() {
		checker.args = []string{"-n", toolDevice}
	}
	result, err := r.run(ctx, checker)
	if err != nil || result.status != dirtyLog {
		return result, err
	}
	// Only a mount replays the log.
	fd, err := newMount(ctx, "xfs", r.dev, ownParams("xfs", false), 0)
	if err != nil {
		return outcome{dirtyLog, "the log cannot be replayed, and only xfs_repair -L, which drops the latest changes, gets past it\n" + result.output}, r.checkKernelFeatures()
	}
	unix.Close(fd)
	if err := awaitExclusive(ctx, r.dev.Device); err != nil {
		return outcome{}, err
	}
	return r.run(ctx, checker)
}

func (r *repair) btrfs(ctx context.Context) (outcome, error) {
	if r.Type == "" && !r.dev.readOnly() {
		rescue := tool{name: "btrfs", pkg: "btrfs-progs", args: []string{"rescue", "super-recover", "-y", toolDevice}}
		if result, err := r.run(ctx, rescue); err != nil {
			return result, err
		}
	}
	// --force: btrfs takes a clone for mounted while its source is.
	result, err := r.run(ctx, tool{name: "btrfs", pkg: "btrfs-progs", args: []string{"check", "--readonly", "--force", toolDevice}})
	// A check that only reads passes over features that it does not know, and
	// its verdict then means nothing.
	if lacking := r.checkKernelFeatures(); err == nil && lacking != nil && !r.dev.readOnly() {
		if result.status != 0 {
			return result, lacking
		}
		fd, err := newMount(ctx, "btrfs", r.dev, nil, 0)
		if err != nil {
			return result, lacking
		}
		unix.Close(fd)
	}
	return result, err
}
