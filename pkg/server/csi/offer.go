package csi

import (
	"context"
	"maps"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// nodeKey is the topology segment that names a node.
const nodeKey = "berth/node"

// offer is what this node's plugins can do. A reload may change it.
type offer struct{ manager.ListPluginsResult }

func (d *driver) offer(ctx context.Context) (offer, error) {
	plugins, err := d.m.ListPlugins(ctx, manager.ListPluginsRequest{NoHealth: true})
	return offer{plugins}, err
}

func (o offer) can(ability volume.Capability) bool {
	return slices.ContainsFunc(o.Plugins, func(p manager.Plugin) bool { return slices.Contains(p.Capabilities, ability) })
}

// parameters returns those that any plugin declares.
func (o offer) parameters() (names []string) {
	for _, p := range o.Plugins {
		names = append(names, p.Parameters...)
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}

// choose returns the plugin and the class that serve a request. Both are zero for
// a name that is not configured, which the manager refuses.
func (o offer) choose(r manager.ProvisionRequest) (manager.Plugin, manager.PluginClass) {
	unnamed := r.Class == "" && r.Plugin == ""
	for _, p := range o.Plugins {
		if r.Class == "" && r.Plugin == p.Name {
			return p, manager.PluginClass{}
		}
		for _, class := range p.Classes {
			if class.Name == r.Class || unnamed && class.Default {
				return p, class
			}
		}
	}
	if unnamed {
		return o.Plugins[0], manager.PluginClass{}
	}
	return manager.Plugin{}, manager.PluginClass{}
}

// topology is where this node is.
func (o offer) topology() volume.Topology {
	segments := volume.Topology{}
	for _, p := range o.Plugins {
		maps.Copy(segments, p.Topology)
	}
	segments[nodeKey] = o.Node
	return segments
}

// reaches reports whether a volume that this node makes with the plugin can be used in a place.
// With no shared catalog, no other node knows of it.
func (o offer) reaches(p manager.Plugin, place *pb.Topology) bool {
	ours := p.Topology
	if p.Local || !o.Clustered {
		ours = o.topology()
	}
	for key, value := range place.GetSegments() {
		if own, known := ours[key]; known && own != value {
			return false
		}
	}
	return true
}

// checkPlace refuses a volume that is required somewhere that it could not be used.
func (o offer) checkPlace(p manager.Plugin, required []*pb.Topology) error {
	if len(required) == 0 || slices.ContainsFunc(required, func(place *pb.Topology) bool { return o.reaches(p, place) }) {
		return nil
	}
	return status.Errorf(codes.ResourceExhausted, "a volume that plugin %s makes on node %s cannot be used in the required topology: ask the driver on a node there", p.Name, o.Node)
}
