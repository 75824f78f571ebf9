package csi

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// A driver answers OK to much that it has not done. The functions here compare
// what was asked for with what the kernel shows.

// layerOverhead is the most that a partition table, or a LUKS or LVM header,
// takes of a volume.
const layerOverhead = 32 << 20

// visibleFlags lists the mount options that show in statfs, each with those that undo it.
var visibleFlags = []struct {
	name   string
	bit    int64
	undone []string
}{
	{"ro", unix.ST_RDONLY, []string{"rw"}},
	{"nosuid", unix.ST_NOSUID, []string{"suid"}},
	{"nodev", unix.ST_NODEV, []string{"dev"}},
	{"noexec", unix.ST_NOEXEC, []string{"exec"}},
	{"sync", unix.ST_SYNCHRONOUS, []string{"async"}},
	{"noatime", unix.ST_NOATIME, []string{"atime", "relatime", "strictatime"}},
	{"nodiratime", unix.ST_NODIRATIME, []string{"diratime"}},
}

// warnOfOutcome names each way in which a new mount is not what the volume asks for.
func warnOfOutcome(ctx context.Context, v volume.Volume, mount volume.GlobalMount, readOnly bool) {
	switch asked := strings.ToLower(v.FS); {
	case asked == "" && !readOnly && lacksJournal(mount):
		volume.Warn(ctx, "the volume names no filesystem, and has ext2, which a crash can damage as it has no journal: give the plugin a default with the key fs, and copy the data to a new volume")
	case asked != "" && !servesAs(mount.FS, asked):
		volume.Warn(ctx, fmt.Sprintf("the volume names the filesystem %s, but the CSI driver mounted %s", v.FS, mount.FS))
	}
	if readOnly && len(droppedFlags(volume.MountOptions{"ro"}, mount.Path)) > 0 {
		volume.Warn(ctx, "the CSI driver mounted the volume writable, so only its claims are read-only")
	}
	if dropped := droppedFlags(v.MountOptions, mount.Path); len(dropped) > 0 {
		volume.Warn(ctx, "the CSI driver ignored the mount options "+strings.Join(dropped, ", ")+", and perhaps the others too")
	}
}

// SetUp implements [volume.Mounter]. It warns if the driver's filesystem accepts
// the claim's owner or mode without keeping it, as a bucket does.
func (p Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) (volume.Mount, error) {
	if err := p.checkWorkload(ctx, req); err != nil {
		return volume.Mount{}, err
	}
	applies := (req.Owner != nil || req.Mode != nil || req.FSGroup != nil) && !req.ReadOnly && !req.Volume.Block && !isMounted(req.Path)
	mount, err := p.Binder.SetUp(ctx, req)
	var stat unix.Stat_t
	if err == nil && applies && !mount.ReadOnly && unix.Stat(mount.Path, &stat) == nil && !hasOwnership(stat, req.MountSpec) {
		volume.Warn(ctx, fmt.Sprintf("the volume's filesystem, %s, did not keep the claim's owner, mode or group: set them in the driver's parameters", req.Global.FS))
	}
	return mount, err
}

func hasOwnership(stat unix.Stat_t, spec volume.MountSpec) bool {
	switch {
	case spec.Mode != nil && stat.Mode&0o777 != *spec.Mode&0o777:
		return false
	case spec.Owner != nil:
		return stat.Uid == spec.Owner.UID && (spec.FSGroup != nil || stat.Gid == spec.Owner.GID)
	}
	// A walk for the group may rightly pass over a sub-path.
	return spec.FSGroup == nil || spec.SubPath != "" || stat.Gid == *spec.FSGroup
}

// servesAs reports whether the kernel's name for a filesystem may stand for the one asked for.
func servesAs(mounted, asked string) bool {
	if strings.HasPrefix(mounted, "fuse") { // its name is the program's choice
		return !slices.Contains(diskFilesystems, asked)
	}
	family := func(fs string) string { return strings.Replace(strings.TrimRight(fs, "234"), "smb", "cifs", 1) }
	return family(mounted) == family(asked)
}

// lacksJournal recognises ext2, also where it is mounted as ext4.
func lacksJournal(mount volume.GlobalMount) bool {
	task, _ := os.ReadFile(filepath.Join("/sys/fs/ext4", filepath.Base(mount.Device.Path), "journal_task"))
	return mount.Device.Path != "" && (mount.FS == "ext2" || strings.TrimSpace(string(task)) == "<none>")
}

func droppedFlags(options volume.MountOptions, path string) (dropped []string) {
	var stat unix.Statfs_t
	if len(options) == 0 || unix.Statfs(path, &stat) != nil {
		return nil
	}
	given := strings.Split(strings.Join(options, ","), ",")
	for _, flag := range visibleFlags {
		undone := slices.ContainsFunc(flag.undone, func(option string) bool { return slices.Contains(given, option) })
		if slices.Contains(given, flag.name) && !undone && int64(stat.Flags)&flag.bit == 0 { //nolint:unconvert // Flags is narrower on some platforms
			dropped = append(dropped, flag.name)
		}
	}
	return dropped
}

// checkDeviceSize fails if a device is behind the published volume, and is too
// small for a volume of the given size.
func (s *site) checkDeviceSize(size int64) error {
	device := s.Published.Device
	if device.Number == 0 {
		return nil
	}
	dir := fmt.Sprintf("/sys/dev/block/%d:%d/", unix.Major(device.Number), unix.Minor(device.Number))
	text, err := os.ReadFile(dir + "size")
	if err != nil {
		return volume.Errorf(volume.ErrUnavailable, "cannot read the size of %s: %s", device.Path, err.Error())
	}
	sectors, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
	least := size &^ (1<<20 - 1) // some drivers round down to whole MiB
	if exists(dir+"dm") || exists(dir+"partition") {
		least -= layerOverhead
	}
	if sectors*512 < least {
		return volume.Errorf(volume.ErrUnavailable, "the CSI driver left %s at %d bytes, not %d: have the driver rescan the device, or release the volume so that it reconnects", device.Path, sectors*512, size)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
