// Package tmpfs is the plugin that keeps each volume in memory, for as long as it
// is claimed. A volume that is not mounted is only its record, and its handle is
// its token.
package tmpfs

import (
	"cmp"
	"context"
	"os"
	"regexp"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
)

const driver = "tmpfs"

// Config is the argument of [New]. The zero value works.
type Config struct {
	// Name defaults to "tmpfs".
	Name string `yaml:"-"`
}

// Plugin is the tmpfs plugin.
type Plugin struct {
	disk.Deviceless
	name string
}

var _ interface {
	volume.Plugin
	volume.Preparer
	volume.Provisioner
	volume.Deleter
	volume.DeviceMounter
	volume.Expander
	volume.NodeExpander
} = (*Plugin)(nil)

// New returns a tmpfs plugin.
func New(config Config) *Plugin {
	return &Plugin{disk.Deviceless{FS: driver}, cmp.Or(config.Name, driver)}
}

// Name implements [volume.Plugin].
func (p *Plugin) Name() string { return p.name }

// Init implements [volume.Plugin].
func (*Plugin) Init(volume.Host) error { return nil }

// Info implements [volume.Plugin].
func (*Plugin) Info(context.Context) (volume.Info, error) {
	return volume.Info{Driver: driver, Local: true, Ephemeral: true, Lacks: []volume.Capability{volume.CanBlock}}, nil
}

var sizeOption = regexp.MustCompile(`(^|,)\s*(size|nr_blocks)=`)

// Prepare implements [volume.Preparer].
func (p *Plugin) Prepare(ctx context.Context, req volume.PrepareRequest) (volume.Spec, error) {
	if slices.ContainsFunc(req.Spec.MountOptions, sizeOption.MatchString) {
		return volume.Spec{}, volume.Errorf(volume.ErrInvalid, "the mount options size and nr_blocks would override the volume's size: leave them out")
	}
	return p.Deviceless.Prepare(ctx, req)
}

// Provision implements [volume.Provisioner]. It takes no memory yet.
func (*Plugin) Provision(_ context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	size, err := hostfs.RoundSize(req.Size)
	return volume.Volume{Handle: req.Tags.Token, Size: size, Tags: req.Tags}, err
}

// Delete implements [volume.Deleter]. The contents went with the last unmount.
func (*Plugin) Delete(context.Context, volume.DeleteRequest) error { return nil }

// MountDevice implements [volume.DeviceMounter].
func (p *Plugin) MountDevice(ctx context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	if req.Volume.Size <= 0 { // to the kernel, that is no limit
		return volume.GlobalMount{}, volume.NoEffect(volume.Errorf(volume.ErrInvalid,
			"it was imported without a size, which a volume in memory needs: %v, and create one", volume.DoForget.On(req.Volume.Name)))
	}
	return p.MountSource(ctx, req, "berth-"+req.Volume.Handle, "mode=0755", "size="+strconv.FormatInt(req.Volume.Size, 10))
}

// Expand implements [volume.Expander]. ExpandNode does the work.
func (*Plugin) Expand(_ context.Context, req volume.ExpandRequest) (volume.ExpandResult, error) {
	size, err := hostfs.RoundSize(max(req.Size, req.Volume.Size))
	return volume.ExpandResult{Size: size}, err
}

// ExpandNode implements [volume.NodeExpander].
func (*Plugin) ExpandNode(_ context.Context, req volume.ExpandNodeRequest) error {
	found, err := disk.Inspect(req.Global.Path)
	if err != nil {
		return err
	} else if found.Number != req.Global.Number {
		return volume.Errorf(volume.ErrConflict, "something else is mounted at %s: unmount it", found.Path)
	}
	fd, err := unix.Fspick(unix.AT_FDCWD, found.Path, unix.FSPICK_CLOEXEC|unix.FSPICK_SYMLINK_NOFOLLOW)
	if err == nil {
		defer unix.Close(fd)
		err = unix.FsconfigSetString(fd, "size", strconv.FormatInt(req.Volume.Size, 10))
	}
	if err == nil {
		err = unix.FsconfigReconfigure(fd)
	}
	return os.NewSyscallError("resize the tmpfs at "+found.Path, err)
}
