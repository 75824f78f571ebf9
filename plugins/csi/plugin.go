// Package csi makes any CSI v1 driver a volume plugin.
//
// Attach is ControllerPublishVolume. MountDevice is NodeStageVolume and one
// NodePublishVolume, and workloads get Berth's own binds from there. The driver
// owns formatting. Steps that it does not advertise are skipped.
package csi

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/moby/locker"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Plugin is the volume plugin for one CSI driver.
type Plugin struct {
	disk.Binder

	caller *caller
	// node and controller share a link if one endpoint serves both.
	node       nodeService
	controller controllerService
	// compared is the last pair of drivers that were compared for a mismatch.
	compared *atomic.Value
}

var _ interface {
	volume.Plugin
	volume.Preparer
	volume.Provisioner
	volume.Deleter
	volume.Validator
	volume.Lister
	volume.CapacityReporter
	volume.Attacher
	volume.Fencer
	volume.DeviceMounter
	volume.Expander
	volume.NodeExpander
	volume.Snapshotter
	volume.Flusher
	volume.StatsReporter
	volume.HealthChecker
	volume.NodeChecker
} = (*Plugin)(nil)

// New returns a plugin for the driver that config names. Init reports a bad config.
func New(config Config) *Plugin {
	return &Plugin{caller: &caller{config: config.withDefaults(), locks: locker.New()}, compared: new(atomic.Value)}
}

// Name implements [volume.Plugin].
func (p *Plugin) Name() string { return p.caller.config.Name }

// Init implements [volume.Plugin]. The driver need not be up.
func (p *Plugin) Init(host volume.Host) error {
	if err := p.caller.config.check(); err != nil {
		return err
	}
	node, err := parseEndpoint("endpoint", p.caller.config.Endpoint)
	if err != nil {
		return err
	}
	controller := node
	if p.caller.config.ControllerEndpoint != "" {
		if controller, err = parseEndpoint("controllerEndpoint", p.caller.config.ControllerEndpoint); err != nil {
			return err
		}
	}
	p.caller.host = host
	p.node.link = p.caller.newLink(node, services{node: true, controller: controller == node && !p.caller.config.NodeOnly})
	p.controller.link = p.node.link
	if controller != node {
		p.controller.link = p.caller.newLink(controller, services{controller: true})
	}
	return nil
}

// Close drops the connections to the driver, and leaves every mount in place.
func (p *Plugin) Close() error {
	for _, link := range p.links() {
		link.close()
	}
	return nil
}

func (p *Plugin) links() []*link {
	if p.node.link == nil {
		return nil
	}
	return slices.Compact([]*link{p.node.link, p.controller.link})
}

// Info implements [volume.Plugin]. While the driver is down it gives what the
// driver last said, if it has said anything.
func (p *Plugin) Info(ctx context.Context) (volume.Info, error) {
	node, err := p.node.describe(ctx)
	if err != nil {
		return volume.Info{}, err
	}
	controller := node
	if p.controller.link != p.node.link {
		if controller, err = p.controller.describe(ctx); err != nil {
			return volume.Info{}, err
		}
		p.compare(node, controller)
	}
	return volume.Info{
		Driver:  node.name,
		Version: node.version,
		Lacks:   lacks(node, controller),
		// A driver advertises no modes: it refuses them volume by volume.
		AccessModes: []volume.AccessMode{
			volume.SingleNodeWriter, volume.SingleNodeSingleWriter, volume.SingleNodeReaderOnly,
			volume.MultiNodeReaderOnly, volume.MultiNodeSingleWriter, volume.MultiNodeMultiWriter,
		},
		AnyParameter:         true,
		AnySnapshotParameter: true,
		NodeID:               node.nodeID,
		Topology:             node.topology,
		MaxVolumes:           node.maxVolumes,
	}, nil
}

// compare warns, once, if the two endpoints are not the same release of one driver.
func (p *Plugin) compare(node, controller *abilities) {
	pair := [2]string{node.String(), controller.String()}
	if p.compared.Swap(pair) != pair && pair[0] != pair[1] {
		p.caller.host.Log.Warn("the CSI node and controller services differ in name or version", "node", pair[0], "controller", pair[1])
	}
}

// CheckHealth implements [volume.HealthChecker] with Probe.
func (p *Plugin) CheckHealth(ctx context.Context, _ volume.CheckHealthRequest) error {
	ctx, cancel := context.WithTimeout(ctx, p.caller.config.queryTimeout())
	defer cancel()
	for _, link := range p.links() {
		reply, err := invoke(ctx, link, call{method: "Probe", once: true}, func(ctx context.Context, s *session) (*pb.ProbeResponse, error) {
			return s.Probe(ctx, &pb.ProbeRequest{})
		})
		if err != nil {
			return err
		}
		if ready := reply.GetReady(); ready != nil && !ready.GetValue() {
			return volume.Errorf(volume.ErrUnavailable, "the CSI driver at %s is not ready yet: wait, or see its log", link.endpoint)
		}
	}
	return nil
}

// CheckNode implements [volume.NodeChecker]. It adds the driver to the checks
// that binds need.
func (p *Plugin) CheckNode(ctx context.Context, req volume.CheckNodeRequest) (volume.CheckNodeResult, error) {
	result, err := p.Binder.CheckNode(ctx, req)
	if err != nil {
		return result, err
	}
	check := volume.Check{Name: "CSI driver " + p.caller.config.Name, Status: volume.CheckOK, Detail: "ready at " + p.caller.config.Endpoint}
	if err := p.checkDriver(ctx); err != nil {
		check.Status, check.Detail = volume.CheckFailed, err.Error()
	}
	result.Checks = append(result.Checks, check)
	return result, nil
}

// checkDriver is CheckHealth for a plugin that may not have had Init.
func (p *Plugin) checkDriver(ctx context.Context) error {
	if p.node.link == nil {
		p = New(p.caller.config)
		if err := p.Init(volume.Host{Log: slog.New(slog.DiscardHandler), Observe: func(volume.Event) {}}); err != nil {
			return err
		}
		defer p.Close()
	}
	return p.CheckHealth(ctx, volume.CheckHealthRequest{})
}
