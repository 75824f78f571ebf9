package nomad

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (s *server) listPlugins(r *http.Request) (answer, error) {
	params := r.URL.Query()
	var stubs []pluginStub
	if params.Get("type") == "csi" {
		all, err := s.m.ListPlugins(r.Context(), manager.ListPluginsRequest{})
		if err != nil {
			return answer{}, err
		}
		for _, p := range all.Plugins {
			if strings.HasPrefix(p.Name, params.Get("prefix")) {
				stubs = append(stubs, pluginStub{ID: p.Name, Provider: p.Driver, pluginCounts: count(p)})
			}
		}
	}
	stubs, next, err := page(params, stubs, func(p pluginStub) string { return p.ID })
	return answer{stubs, next}, err
}

func (s *server) getPlugin(r *http.Request) (answer, error) {
	p, err := s.plugin(r.Context(), r.PathValue("id"))
	if err != nil {
		return answer{}, err
	}
	can := func(c volume.Capability) bool { return slices.Contains(p.Capabilities, c) }
	info := pluginInfo{
		pluginStub:  pluginStub{ID: p.Name, Provider: p.Driver, pluginCounts: count(p)},
		Version:     p.Version,
		Controllers: map[string]pluginInstance{},
		Nodes:       map[string]pluginInstance{},
		Allocations: []allocation{},
	}
	for _, node := range p.Nodes {
		instance := pluginInstance{
			PluginID:                 p.Name,
			Healthy:                  node.Healthy,
			HealthDescription:        node.Error,
			RequiresControllerPlugin: info.ControllerRequired,
			RequiresTopologies:       len(p.Topology) > 0,
		}
		if node.Healthy {
			instance.HealthDescription = "healthy"
		}
		if info.ControllerRequired {
			controller := instance
			controller.ControllerInfo = &controllerInfo{
				SupportsCreateDelete:         can(volume.CanProvision),
				SupportsAttachDetach:         p.Attaches,
				SupportsListVolumes:          can(volume.CanList),
				SupportsGetCapacity:          can(volume.CanCapacity),
				SupportsCreateDeleteSnapshot: can(volume.CanSnapshot),
				SupportsListSnapshots:        can(volume.CanSnapshot),
				SupportsClone:                can(volume.CanClone),
				SupportsExpand:               can(volume.CanExpand),
			}
			info.Controllers[node.Node] = controller
		}
		instance.NodeInfo = &nodeInfo{ID: node.Node, SupportsStats: can(volume.CanStats), SupportsExpand: can(volume.CanExpand)}
		if node.Node == s.m.Node() {
			instance.NodeInfo.MaxVolumes = p.MaxVolumes
			if p.NodeID != "" {
				instance.NodeInfo.ID = p.NodeID
			}
			if len(p.Topology) > 0 {
				instance.NodeInfo.AccessibleTopology = &topology{p.Topology}
			}
		}
		info.Nodes[node.Node] = instance
	}
	return answer{body: info}, nil
}

// count gives a plugin's health across nodes. Where it has a controller's
// abilities, every node that runs it is a controller too.
func count(p manager.Plugin) pluginCounts {
	counts := pluginCounts{NodesExpected: len(p.Nodes)}
	for _, node := range p.Nodes {
		if node.Healthy {
			counts.NodesHealthy++
		}
	}
	if p.Attaches || slices.Contains(p.Capabilities, volume.CanProvision) {
		counts.ControllerRequired, counts.ControllersHealthy, counts.ControllersExpected = true, counts.NodesHealthy, counts.NodesExpected
	}
	return counts
}

func (s *server) plugin(ctx context.Context, name string) (manager.Plugin, error) {
	found, err := s.plugins(ctx, name)
	if p, ok := found[name]; ok || err != nil {
		return p, err
	}
	return manager.Plugin{}, volume.Errorf(volume.ErrNotFound, "plugin %.80q not found: %v", name, volume.Remedy{Action: volume.DoListPlugins})
}

// plugins returns the named plugin, or all for no name. One that this node
// lacks is left out, for other nodes' volumes may have it.
func (s *server) plugins(ctx context.Context, name string) (map[string]manager.Plugin, error) {
	all, err := s.m.ListPlugins(ctx, manager.ListPluginsRequest{Plugin: name})
	if err != nil && (name == "" || !absent(err)) {
		return nil, err
	}
	byName := map[string]manager.Plugin{}
	for _, p := range all.Plugins {
		byName[p.Name] = p
	}
	return byName, nil
}
