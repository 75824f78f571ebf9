// Package sparse is a complete block plugin, to learn from. Its backend is a
// directory of sparse files, and it connects each as a loop device.
package sparse

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/loopdev"
)

// Config holds the plugin's keys in the configuration file.
type Config struct {
	Name string `yaml:"-"`
	Dir  string `yaml:"dir"` // defaults to the plugin's private directory
}

// Plugin gets formatting, mounting and binding from disk.Mounter.
type Plugin struct {
	disk.Mounter
	config Config
	node   string
	owner  string // tells this root's devices from another's
}

// New returns a plugin. It does no I/O.
func New(config Config) *Plugin { return &Plugin{config: config} }

func (p *Plugin) Name() string { return cmp.Or(p.config.Name, "sparse") }

func (p *Plugin) Init(host volume.Host) error {
	p.config.Dir, p.node, p.owner = cmp.Or(p.config.Dir, host.Dir), host.Node, host.Dir
	// The kernel names a device's file by its real path.
	if dir, err := filepath.EvalSymlinks(p.config.Dir); err == nil {
		p.config.Dir = dir
	}
	if !filepath.IsAbs(p.config.Dir) {
		return volume.Errorf(volume.ErrInvalid, "dir %q is relative: give an absolute path", p.config.Dir)
	}
	return nil
}

func (p *Plugin) Info(context.Context) (volume.Info, error) {
	return volume.Info{Driver: "sparse", Local: true, NodeID: p.node}, nil
}

// Provision names the file for the token, so a repeat finds and finishes it.
func (p *Plugin) Provision(_ context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	v := volume.Volume{Handle: req.Tags.Token, Size: (req.Size + 4095) / 4096 * 4096}
	file, err := p.open(v.Handle, os.O_RDWR|os.O_CREATE)
	if err != nil {
		return volume.Volume{}, err
	}
	defer file.Close()
	return v, errors.Join(file.Truncate(v.Size), file.Sync(), p.syncDir())
}

// Delete has only the token to go by if Provision gave no result.
func (p *Plugin) Delete(_ context.Context, req volume.DeleteRequest) error {
	file, err := p.open(cmp.Or(req.Volume.Handle, req.Volume.Tags.Token), os.O_RDONLY)
	if errors.Is(err, volume.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	if node, err := os.Readlink(grantOf(file.Name())); err == nil {
		return volume.Errorf(volume.ErrInUse, "node %s has it attached: release it there", node)
	}
	return errors.Join(os.Remove(file.Name()), p.syncDir())
}

// Connect looks for the file's device before it makes one.
func (p *Plugin) Connect(ctx context.Context, req volume.ConnectRequest) (volume.Device, error) {
	file, err := p.open(req.Volume.Handle, os.O_RDWR)
	if err != nil {
		return volume.Device{}, volume.NoEffect(err)
	}
	defer file.Close()
	device, err := loopdev.Find(file, p.owner+req.Volume.Handle)
	if errors.Is(err, loopdev.ErrNotAttached) {
		// The device keeps the lock for as long as it exists.
		if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
			return volume.Device{}, volume.Errorf(volume.ErrConflict, "cannot lock %s (%w): release it where it is in use", file.Name(), err)
		}
		device, err = loopdev.Attach(ctx, file, loopdev.Config{Key: p.owner + req.Volume.Handle, ReadOnly: req.ReadOnly})
	}
	if err != nil {
		return volume.Device{}, err
	}
	return disk.Describe(device.Path)
}

// Disconnect asks the kernel for the device, as req.Device may be zero or stale.
func (p *Plugin) Disconnect(ctx context.Context, req volume.DisconnectRequest) error {
	// A search finds the device even if its file has been removed.
	device, err := loopdev.Search(p.path(req.Volume.Handle), p.owner+req.Volume.Handle)
	if err == nil {
		err = device.Detach(ctx)
	}
	switch {
	case errors.Is(err, loopdev.ErrNotAttached):
		return nil
	case errors.Is(err, loopdev.ErrBusy):
		return volume.Errorf(volume.ErrInUse, "%w: stop what uses it", err)
	}
	return err
}

func (p *Plugin) path(handle string) string { return filepath.Join(p.config.Dir, handle) }

// open checks the handle first, since an import's is whatever the user typed.
func (p *Plugin) open(handle string, flags int) (*os.File, error) {
	if err := volume.CheckName("file", handle); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(p.path(handle), flags, 0o600)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, volume.Errorf(volume.ErrNotFound, "%w", err)
	}
	return file, err
}

// syncDir makes a file's creation or removal durable.
func (p *Plugin) syncDir() error {
	dir, err := os.Open(p.config.Dir)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
