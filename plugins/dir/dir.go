// Package dir is the plugin that keeps each volume in a directory of the host.
//
// A volume's handle is its directory's canonical path. Its size is a project
// quota where the filesystem enforces those, and otherwise only a number.
package dir

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/dirstore"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
)

const (
	driver = "dir"
	// snapshotsName is the subdirectory of Config.Dir that holds snapshots.
	snapshotsName = "snapshots"
)

// Config is the argument of [New]. The zero value works.
type Config struct {
	// Name defaults to "dir".
	Name string `yaml:"-"`
	// Dir is the absolute path of the directory for volumes, which is made if
	// missing. It defaults to "volumes" in the plugin's private directory.
	Dir string `yaml:"dir"`
}

// Plugin is the dir plugin.
type Plugin struct {
	disk.Deviceless
	config  Config
	private string
	disk    *hostfs.Disk
}

var _ interface {
	volume.Plugin
	volume.Preparer
	volume.Provisioner
	volume.Deleter
	volume.DeviceMounter
	volume.Validator
	volume.Lister
	volume.Tagger
	volume.CapacityReporter
	volume.Expander
	volume.Snapshotter
	volume.HealthChecker
} = (*Plugin)(nil)

// New returns a dir plugin. A bad config is reported by [Plugin.Init].
func New(config Config) *Plugin {
	config.Name = cmp.Or(config.Name, driver)
	return &Plugin{config: config}
}

// Name implements [volume.Plugin].
func (p *Plugin) Name() string { return p.config.Name }

// Init implements [volume.Plugin].
func (p *Plugin) Init(host volume.Host) (err error) {
	if p.config.Dir != "" && !filepath.IsAbs(p.config.Dir) {
		return volume.Errorf(volume.ErrInvalid, "dir %q is relative: give an absolute path", p.config.Dir)
	}
	if p.private, err = filepath.Abs(host.Dir); err != nil {
		return err
	}
	p.config.Dir = filepath.Clean(cmp.Or(p.config.Dir, filepath.Join(p.private, "volumes")))
	p.disk = &hostfs.Disk{Dir: p.config.Dir, Note: filepath.Join(p.private, "volume-disk.json"), Holds: "volumes"}
	return nil
}

// Info implements [volume.Plugin].
func (p *Plugin) Info(context.Context) (volume.Info, error) {
	return volume.Info{Driver: driver, Local: true, Lacks: []volume.Capability{volume.CanBlock}, SizeNotEnforced: !p.hasQuotas()}, nil
}

// CheckHealth implements [volume.HealthChecker]. The backend is the directory of volumes.
func (p *Plugin) CheckHealth(context.Context, volume.CheckHealthRequest) error {
	return p.disk.CheckWritable()
}

// MountDevice implements [volume.DeviceMounter].
func (p *Plugin) MountDevice(ctx context.Context, req volume.MountDeviceRequest) (volume.GlobalMount, error) {
	return p.BindDirectory(ctx, req, func() (dir *os.File, err error) {
		err = p.locate(req.Volume, func(store dirstore.Store, name string) error {
			dir, err = store.OpenVolume(name, req.Volume)
			return err
		})
		if err == nil && ownProject(dir) != 0 && !enforcesQuotas(dir) {
			volume.Warn(ctx, "its size is no longer enforced: mount the filesystem of "+dir.Name()+" with prjquota")
		}
		return dir, err
	})
}

// openStore opens a directory under its canonical path.
func openStore(path string) (dirstore.Store, error) {
	canonical, err := filepath.EvalSymlinks(path)
	var dir *os.File
	if err == nil {
		dir, err = os.OpenFile(canonical, os.O_RDONLY|unix.O_DIRECTORY, 0)
	}
	if hostfs.IsAbsent(err) {
		return dirstore.Store{}, volume.Errorf(volume.ErrNotFound, "the directory %s does not exist", path)
	}
	return dirstore.Store{File: dir}, hostfs.Classify(err)
}

// locate calls use with the volume's parent directory and its name there.
func (p *Plugin) locate(vol volume.Volume, use func(store dirstore.Store, name string) error) error {
	store, err := openStore(filepath.Dir(vol.Handle))
	if err == nil {
		defer store.Close()
		err = use(store, filepath.Base(vol.Handle))
	} else if errors.Is(err, volume.ErrNotFound) && vol.Identity != "" {
		err = cmp.Or(p.disk.Check(), dirstore.OutOfSight(vol.Handle, vol))
	}
	return p.disk.Explain(err)
}
