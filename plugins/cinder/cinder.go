// Package cinder provides OpenStack Cinder volumes. On an OpenStack server it
// has Nova attach them; on any other machine it connects to Cinder's Ceph
// cluster by itself, which needs the build tag ceph.
package cinder

import (
	"context"
	"sync"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/cephdev"
)

const driver = "cinder"

// Plugin is the Cinder plugin. Make one with [New].
type Plugin struct {
	disk.Mounter

	config Config
	host   volume.Host
	node   node
	// ceph also serves a server that takes a volume from a direct node.
	ceph *cephdev.Connector

	mu     *sync.Mutex
	clouds map[string]*cloud // by the name of their secret
}

// node is what differs between the attach modes.
type node interface {
	volume.Connector
	// id is this node's [volume.Info.NodeID].
	id(context.Context) (string, error)
	attach(context.Context, *cloud, volume.AttachRequest) (volume.Attachment, error)
	// awaitSize returns once the device has the volume's size.
	awaitSize(context.Context, volume.ExpandNodeRequest) error
	checkHealth(context.Context) error
	checks(context.Context) []volume.Check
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
	volume.Attacher
	volume.Connector
	volume.Fencer
	volume.Expander
	volume.NodeExpander
	volume.Snapshotter
	volume.HealthChecker
	volume.NodeChecker
} = (*Plugin)(nil)

// New returns a plugin. Init reports what is wrong with config.
func New(config Config) *Plugin {
	return &Plugin{config: config.withDefaults(), mu: new(sync.Mutex), clouds: map[string]*cloud{}}
}

// Name implements [volume.Plugin].
func (p *Plugin) Name() string { return p.config.Name }

// Init implements [volume.Plugin].
func (p *Plugin) Init(host volume.Host) (err error) {
	if err := p.config.check(); err != nil {
		return err
	}
	p.host = host
	if p.config.Attach == AttachNova {
		p.node = &serverNode{Plugin: p}
	} else {
		p.node = &directNode{Plugin: p}
	}
	p.ceph, err = cephdev.New(cephdev.Config{Host: host, Mapper: cephdev.Mapper(p.config.CephMapper), Helper: p.config.Helper})
	return err
}

// Info implements [volume.Plugin]. It never asks Cinder or Nova.
func (p *Plugin) Info(ctx context.Context) (volume.Info, error) {
	id, err := p.node.id(ctx)
	if err != nil {
		return volume.Info{}, err
	}
	modes := []volume.AccessMode{volume.SingleNodeWriter, volume.SingleNodeSingleWriter, volume.SingleNodeReaderOnly, volume.MultiNodeReaderOnly}
	if p.config.Attach == AttachNova { // the Ceph connector admits one writer
		modes = append(modes, volume.MultiNodeMultiWriter)
	}
	return volume.Info{
		Driver:      driver,
		NodeID:      id,
		MaxVolumes:  p.config.MaxVolumes,
		Parameters:  []string{typeParameter, zoneParameter, metadataParameter, fsParameter},
		AccessModes: modes,
	}, nil
}

// CheckHealth implements [volume.HealthChecker].
func (p *Plugin) CheckHealth(ctx context.Context, _ volume.CheckHealthRequest) error {
	if _, err := p.cloud().Limits(ctx); err != nil {
		return err
	}
	return p.node.checkHealth(ctx)
}

// CheckNode implements [volume.NodeChecker].
func (p *Plugin) CheckNode(ctx context.Context, req volume.CheckNodeRequest) (volume.CheckNodeResult, error) {
	result, err := p.Mounter.CheckNode(ctx, req)
	if err != nil {
		return result, err
	}
	if p.node == nil { // Init has not been called, so no secret can be read
		p = New(p.config)
		if err := p.Init(volume.Host{Dir: req.Dir}); err != nil {
			return result, err
		}
	}
	if p.config.Secret == "" || p.host.Secrets != nil {
		_, err = p.credentials(ctx, p.config.Secret)
		result.Checks = append(result.Checks, check("OpenStack credentials", "found", err))
	}
	result.Checks = append(result.Checks, p.node.checks(ctx)...)
	return result, nil
}

func check(name, detail string, err error) volume.Check {
	if err != nil {
		return volume.Check{Name: name, Status: volume.CheckFailed, Detail: err.Error()}
	}
	return volume.Check{Name: name, Status: volume.CheckOK, Detail: detail}
}

// Close drops the connections to the cloud. Volumes stay attached.
func (p *Plugin) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.clouds {
		c.Close()
	}
	return nil
}
