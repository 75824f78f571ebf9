// Package rbd is the plugin for Ceph's RADOS block devices.
//
// It needs cgo and the build tag ceph. Without them it still compiles, and each
// call says how to get them. A program that is to run on hosts without the rbd
// kernel module calls [RunHelper] first:
//
//	func main() {
//		helper := rbd.RunHelper()
//		plugin := rbd.New(rbd.Config{Monitors: monitors, Secret: "ceph", Helper: helper})
//		...
//	}
package rbd

import (
	"cmp"
	"context"
	"io"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
	"github.com/berth-volumes/berth/plugins/internal/cephdev"
)

// Config is the argument of [New]. A volume follows it as it is today, in all
// that the volume's own parameters leave open, except for its pool.
type Config struct {
	// Name defaults to "rbd".
	Name string `yaml:"-"`
	// Monitors are HOST or HOST:PORT.
	Monitors []string `yaml:"monitors"`
	// CephConf is the path of a ceph.conf. It gives options to Ceph's clients, and
	// the monitors and keys that the other fields leave open.
	CephConf string `yaml:"cephConf"`
	// Pool, "rbd" by default, and RadosNamespace are where new images go.
	Pool           string `yaml:"pool"`
	RadosNamespace string `yaml:"radosNamespace"`
	// User maps images, and defaults to AdminUser. Secret names its key.
	User   string `yaml:"user"`
	Secret string `yaml:"secret"`
	// AdminUser makes and deletes images. It defaults to "admin" if AdminSecret
	// is set or User is not, and else to User.
	AdminUser   string `yaml:"adminUser"`
	AdminSecret string `yaml:"adminSecret"`
	// Keyring is the path of a keyring file, for a user who has no secret.
	Keyring string `yaml:"keyring"`
	Mapper  Mapper `yaml:"mapper"`
	// Timeout bounds one request to Ceph. It defaults to ten seconds.
	Timeout time.Duration `yaml:"timeout"`
	// Helper is the result of [RunHelper]. Without it only the kernel can map.
	Helper Helper `yaml:"-"`
}

// Mapper names a way from an image to a block device.
type Mapper = cephdev.Mapper

// The mappers. The zero value means MapperAuto.
const (
	// MapperAuto uses the kernel where it can map the image, and else FUSE.
	MapperAuto = cephdev.Auto
	// MapperKernel is the rbd kernel module.
	MapperKernel = cephdev.Kernel
	// MapperFUSE is a loop device over a file that a process serves from librbd.
	MapperFUSE = cephdev.FUSE
)

// Helper is proof that the program calls [RunHelper].
type Helper = cephdev.Helper

// RunHelper must be the first call of main, or of TestMain. To serve an image
// through FUSE, the plugin starts the running program a second time. There
// RunHelper serves the image and never returns; anywhere else it does nothing.
// Package initializers run in both. A plugin that was not given the result
// never starts the program.
func RunHelper() Helper { return cephdev.RunHelper() }

// Plugin keeps volumes as RBD images.
type Plugin struct {
	disk.Mounter
	config     Config
	caller     ceph.Caller
	connector  *cephdev.Connector
	flattening background
}

var _ interface {
	volume.Plugin
	volume.Preparer
	volume.Provisioner
	volume.Deleter
	volume.Validator
	volume.Lister
	volume.Tagger
	volume.CapacityReporter
	volume.Connector
	volume.Fencer
	volume.Expander
	volume.NodeExpander
	volume.Snapshotter
	volume.HealthChecker
	volume.NodeChecker
	io.Closer
} = (*Plugin)(nil)

// New returns a plugin. Init reports a bad config.
func New(config Config) *Plugin { return &Plugin{config: config} }

// Name implements [volume.Plugin].
func (p *Plugin) Name() string { return cmp.Or(p.config.Name, "rbd") }

// Init implements [volume.Plugin].
func (p *Plugin) Init(host volume.Host) (err error) {
	if _, err := p.config.resolve(volume.Spec{}); err != nil {
		return err
	}
	p.caller = ceph.Caller{Host: host, Timeout: p.config.Timeout}
	p.connector, err = cephdev.New(cephdev.Config{Host: host, Mapper: p.config.Mapper, Helper: p.config.Helper, Timeout: p.config.Timeout})
	return err
}

// Close stops the copies that are under way. A later Provision takes them up again.
func (p *Plugin) Close() error {
	p.flattening.stopAll()
	return nil
}

// Info implements [volume.Plugin].
func (p *Plugin) Info(context.Context) (volume.Info, error) {
	return volume.Info{
		Driver:  "rbd",
		Version: ceph.Version(),
		AccessModes: []volume.AccessMode{
			volume.SingleNodeWriter, volume.SingleNodeSingleWriter, volume.SingleNodeReaderOnly, volume.MultiNodeReaderOnly,
		},
		Parameters: parameterNames(),
	}, nil
}

// Prepare implements [volume.Preparer].
func (p *Plugin) Prepare(ctx context.Context, req volume.PrepareRequest) (volume.Spec, error) {
	s, err := p.config.resolve(req.Spec)
	if err = cmp.Or(err, ceph.Available(), s.checkMonitors()); err != nil {
		return volume.Spec{}, err
	}
	spec := &req.Spec
	if !spec.Block {
		spec.FS = cmp.Or(spec.FS, strings.ToLower(spec.Parameters[paramFSType]))
	}
	spec.Secrets = s.ownSecrets
	if req.Size != 0 {
		// Until there is a handle, only this says where to look for the image.
		spec.Parameters = withPlace(spec.Parameters, s.place)
	}
	return p.Mounter.Prepare(ctx, req)
}
