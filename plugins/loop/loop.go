// Package loop is the plugin that keeps each volume in an image file, and
// connects it as a loop device. It needs no set-up.
//
// A volume's handle is its image's canonical path. Two roots on one host act as
// two nodes: locks on the image keep to the access mode between them.
package loop

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
	"github.com/berth-volumes/berth/util/loopdev"
)

const driver = "loop"

// Config is the argument of [New]. The zero value works.
type Config struct {
	// Name defaults to "loop".
	Name string `yaml:"-"`
	// Dir is the absolute path of the directory for images, which is made if
	// missing. It defaults to "images" in the plugin's private directory.
	Dir string `yaml:"dir"`
	// Overcommit allows a volume that is larger than the directory's free space.
	Overcommit bool `yaml:"overcommit"`
}

// Plugin is the loop plugin.
type Plugin struct {
	disk.Mounter
	config Config
	// node tells this root from others across reboots, and root within a boot,
	// also where containers give several roots one path.
	node, root string
	imageDisk  *hostfs.Disk
}

var _ interface {
	volume.Plugin
	volume.Provisioner
	volume.Deleter
	volume.Connector
	volume.Validator
	volume.Lister
	volume.Tagger
	volume.CapacityReporter
	volume.Expander
	volume.Snapshotter
	volume.HealthChecker
} = (*Plugin)(nil)

// New returns a loop plugin. A bad config is reported by [Plugin.Init].
func New(config Config) *Plugin {
	if config.Name == "" {
		config.Name = driver
	}
	return &Plugin{config: config}
}

// Name implements [volume.Plugin].
func (p *Plugin) Name() string { return p.config.Name }

// Init implements [volume.Plugin].
func (p *Plugin) Init(host volume.Host) error {
	if p.config.Dir != "" && !filepath.IsAbs(p.config.Dir) {
		return volume.Errorf(volume.ErrInvalid, "dir %q is relative: give an absolute path", p.config.Dir)
	}
	dir, err := filepath.Abs(host.Dir)
	if err != nil {
		return err
	}
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return &fs.PathError{Op: "stat", Path: dir, Err: err}
	}
	p.node, p.root = fmt.Sprintf("%s/%d", host.Node, stat.Ino), fmt.Sprintf("%d/%d", stat.Dev, stat.Ino)
	if p.config.Dir == "" {
		p.config.Dir = filepath.Join(dir, "images")
	}
	p.imageDisk = &hostfs.Disk{Dir: p.config.Dir, Note: filepath.Join(dir, "image-disk.json"), Holds: "images"}
	return nil
}

// Info implements [volume.Plugin].
func (p *Plugin) Info(context.Context) (volume.Info, error) {
	return volume.Info{
		Driver: driver,
		Local:  true,
		AccessModes: []volume.AccessMode{
			volume.SingleNodeWriter, volume.SingleNodeSingleWriter, volume.SingleNodeReaderOnly,
			volume.MultiNodeReaderOnly, volume.MultiNodeSingleWriter, volume.MultiNodeMultiWriter,
		},
	}, nil
}

// CheckHealth implements [volume.HealthChecker]. The backend is the directory of images.
func (p *Plugin) CheckHealth(context.Context, volume.CheckHealthRequest) error {
	return p.imageDisk.CheckWritable()
}

// CheckNode implements [volume.NodeChecker].
func (p *Plugin) CheckNode(ctx context.Context, req volume.CheckNodeRequest) (volume.CheckNodeResult, error) {
	result, err := p.Mounter.CheckNode(ctx, req)
	check := volume.Check{Name: "loop devices", Status: volume.CheckOK}
	if controlErr := checkControl(); controlErr != nil {
		check.Status, check.Detail = volume.CheckFailed, controlErr.Error()
	}
	result.Checks = append(result.Checks, check)
	return result, err
}

// checkControl says why this process cannot have loop devices, if it cannot.
func checkControl() error {
	control, err := os.OpenFile(loopdev.Control, os.O_RDWR, 0)
	switch {
	case err == nil:
		return control.Close()
	case errors.Is(err, fs.ErrPermission):
		return volume.Errorf(volume.ErrUnsupported, "no permission to use loop devices: run as root (with sudo), or in a privileged container")
	}
	return volume.Errorf(volume.ErrUnsupported, "no loop devices (%w): run `modprobe loop`, or give the container the host's /dev", err)
}
