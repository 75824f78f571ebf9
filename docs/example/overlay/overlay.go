// Package overlay is a complete plugin with no device. Each volume starts with the
// files of one base directory, and keeps only its changes to them.
package overlay

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Plugin gets its claims, holders, statistics and release from [disk.Deviceless].
type Plugin struct {
	disk.Deviceless
	base, dir string
}

// New returns a plugin whose volumes lie over the directory base.
func New(base string) *Plugin { return &Plugin{Deviceless: disk.Deviceless{FS: "overlay"}, base: base} }

// Name implements [volume.Plugin].
func (*Plugin) Name() string { return "overlay" }

// Init implements [volume.Plugin].
func (p *Plugin) Init(host volume.Host) error {
	p.dir = filepath.Join(host.Dir, "changes")
	return nil
}

// Info implements [volume.Plugin].
func (*Plugin) Info(context.Context) (volume.Info, error) {
	return volume.Info{Local: true, SizeNotEnforced: true, Lacks: []volume.Capability{volume.CanBlock}}, nil
}

// path makes a handle safe to use as a file name.
func (p *Plugin) path(handle string) string { return filepath.Join(p.dir, "v-"+filepath.Base(handle)) }

// Provision implements [volume.Provisioner]. The handle is the token.
func (p *Plugin) Provision(_ context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	for _, part := range []string{"upper", "work"} {
		if err := os.MkdirAll(filepath.Join(p.path(req.Tags.Token), part), 0o755); err != nil {
			return volume.Volume{}, disk.Classify(err)
		}
	}
	return volume.Volume{Handle: req.Tags.Token, Size: req.Size}, nil
}

// Delete implements [volume.Deleter]. It refuses a volume that an overlay still uses.
func (p *Plugin) Delete(ctx context.Context, req volume.DeleteRequest) error {
	dir, err := os.Open(p.path(cmp.Or(req.Volume.Handle, req.Volume.Tags.Token)))
	if os.IsNotExist(err) {
		return nil
	} else if err != nil {
		return disk.Classify(err)
	}
	defer dir.Close()
	if err := disk.CheckUnmounted(ctx, dir); err != nil {
		return err
	}
	return os.RemoveAll(dir.Name())
}

// MountDevice implements [volume.DeviceMounter].
func (p *Plugin) MountDevice(ctx context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	dir := p.path(req.Volume.Handle)
	return p.MountSource(ctx, req, "overlay-"+req.Volume.Handle, "lowerdir="+p.base, "upperdir="+dir+"/upper", "workdir="+dir+"/work")
}
