// Package nfs is the plugin that keeps each volume in a directory of an NFS export.
//
// A volume's handle is its directory's path within the export. Its size is not
// enforced. The node needs the helper program mount.nfs.
package nfs

import (
	"cmp"
	"context"
	"net/netip"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/moby/locker"
	"golang.org/x/sync/singleflight"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
)

const driver = "nfs"

// Config is the argument of [New]. Server and Export are required.
type Config struct {
	// Name defaults to "nfs".
	Name string `yaml:"-"`
	// Server is a host name or an IP address.
	Server string `yaml:"server"`
	// Export is the absolute path, on the server, of the directory for volumes.
	Export string `yaml:"export"`
	// MountOptions, such as vers=4.2, apply to every mount of the export, ahead of
	// a volume's own.
	MountOptions volume.MountOptions `yaml:"mountOptions"`
	// Timeout limits each wait for the server, other than a delete's. It defaults
	// to 30 seconds.
	Timeout time.Duration `yaml:"timeout"`
}

// Plugin is the nfs plugin.
type Plugin struct {
	disk.Deviceless
	config Config
	// source is SERVER:EXPORT.
	source string
	// scratch holds the export's passing mount. Whoever fills turn may use it.
	scratch string
	turn    chan struct{}
	// locks keep a call that was given up from overtaking the next for its volume.
	locks  locker.Locker
	probes singleflight.Group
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
	volume.HealthChecker
} = (*Plugin)(nil)

// New returns an nfs plugin. A bad config is reported by [Plugin.Init].
func New(config Config) *Plugin {
	config.Name, config.Timeout = cmp.Or(config.Name, driver), cmp.Or(config.Timeout, 30*time.Second)
	return &Plugin{Deviceless: disk.Deviceless{FS: driver, Helper: true}, config: config, turn: make(chan struct{}, 1)}
}

// Name implements [volume.Plugin].
func (p *Plugin) Name() string { return p.config.Name }

var hostName = regexp.MustCompile(`^\w[\w.-]*$`)

// Init implements [volume.Plugin]. The server need not be up.
func (p *Plugin) Init(host volume.Host) error {
	server := p.config.Server
	if address, err := netip.ParseAddr(strings.Trim(server, "[]")); err == nil && address.Is6() {
		server = "[" + address.String() + "]"
	} else if !hostName.MatchString(server) {
		return volume.Errorf(volume.ErrInvalid, "server %q is not a host name or an IP address: give the path as export, and a port in mountOptions", server)
	}
	if !path.IsAbs(p.config.Export) || strings.ContainsAny(p.config.Export, "\x00\r\n") {
		return volume.Errorf(volume.ErrInvalid, "export %q is not an absolute path: give one such as /volumes", p.config.Export)
	}
	if p.config.Timeout < time.Millisecond {
		return volume.Errorf(volume.ErrInvalid, "timeout must be at least 1ms: give a duration such as 30s")
	}
	p.source, p.scratch = server+":"+path.Clean(p.config.Export), filepath.Join(host.Dir, "export")
	_, err := p.Prepare(context.Background(), volume.PrepareRequest{Spec: volume.Spec{MountOptions: p.config.MountOptions}})
	return err
}

// Info implements [volume.Plugin].
func (*Plugin) Info(context.Context) (volume.Info, error) {
	return volume.Info{
		Driver: driver, SizeNotEnforced: true, Lacks: []volume.Capability{volume.CanBlock},
		AccessModes: []volume.AccessMode{
			volume.SingleNodeWriter, volume.SingleNodeSingleWriter, volume.SingleNodeReaderOnly,
			volume.MultiNodeReaderOnly, volume.MultiNodeSingleWriter, volume.MultiNodeMultiWriter,
		},
	}, nil
}

var version = regexp.MustCompile(`^([234]|4\.\d+)$`)

// Prepare implements [volume.Preparer].
func (p *Plugin) Prepare(ctx context.Context, req volume.PrepareRequest) (volume.Spec, error) {
	for option := range strings.SplitSeq(strings.Join(req.Spec.MountOptions, ","), ",") {
		switch key, value, _ := strings.Cut(strings.TrimSpace(option), "="); {
		case key == "bg":
			return volume.Spec{}, volume.Errorf(volume.ErrInvalid, "the mount option bg would report a mount that has not happened: leave it out")
		// The helper would report this as it does a server that is down.
		case (key == "vers" || key == "nfsvers") && !version.MatchString(value):
			return volume.Spec{}, volume.Errorf(volume.ErrInvalid, "the mount option %s names no version of NFS: give one such as 3 or 4.2", key)
		}
	}
	return p.Deviceless.Prepare(ctx, req)
}

// CheckNode implements [volume.NodeChecker].
func (p *Plugin) CheckNode(ctx context.Context, req volume.CheckNodeRequest) (volume.CheckNodeResult, error) {
	result, err := p.Deviceless.CheckNode(ctx, req)
	check := volume.Check{Name: helper, Status: volume.CheckOK}
	if missing := checkHelper(); missing != nil {
		check.Status, check.Detail = volume.CheckFailed, missing.Error()
	}
	result.Checks = append(result.Checks, check)
	return result, err
}
