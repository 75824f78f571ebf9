package manager

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-volumes/berth/pkg/volume"
)

// mapParallel applies work to every item at once, and keeps their order.
func mapParallel[T, R any](items []T, work func(T) R) []R {
	results, indexes := make([]R, len(items)), make([]int, len(items))
	for i := range indexes {
		indexes[i] = i
	}
	inParallel(indexes, func(i int) { results[i] = work(items[i]) })
	return results
}

// Capacity reports the room for new volumes, per class.
func (m *Manager) Capacity(ctx context.Context, request CapacityRequest) (CapacityResult, error) {
	s := m.setup.Load()
	var rows []ClassCapacity
	if request.Class != "" {
		class, err := s.class(request.Class)
		if err != nil {
			return CapacityResult{}, err
		}
		rows = append(rows, ClassCapacity{Class: request.Class, Plugin: class.Plugin})
	} else {
		for _, name := range slices.Sorted(maps.Keys(s.classes)) {
			rows = append(rows, ClassCapacity{Class: name, Plugin: s.classes[name].Plugin})
		}
		for _, plugin := range s.plugins {
			if !slices.ContainsFunc(rows, func(row ClassCapacity) bool { return row.Plugin == plugin.Name() }) {
				rows = append(rows, ClassCapacity{Plugin: plugin.Name()})
			}
		}
	}
	return CapacityResult{mapParallel(rows, func(row ClassCapacity) ClassCapacity {
		var err error
		row.Capacity, err = query(ctx, m, "capacity/"+row.Plugin+"/"+row.Class, func(ctx context.Context) (volume.Capacity, error) {
			return s.capacity(ctx, row.Plugin, s.classes[row.Class].Options)
		})
		if err != nil {
			row.Error = err.Error()
		}
		return row
	})}, nil
}

func (s *setup) capacity(ctx context.Context, plugin string, options Options) (volume.Capacity, error) {
	p, err := s.describe(ctx, plugin, volume.CanCapacity)
	if err != nil {
		return volume.Capacity{}, err
	}
	options, _ = options.normalized() // newSetup has checked it
	options.Access = cmp.Or(options.Access, defaultAccess(options.Block))
	if options.Parameters, err = p.parameters(options.Parameters); err != nil {
		return volume.Capacity{}, err
	}
	return p.Plugin.(volume.CapacityReporter).Capacity(ctx, volume.CapacityRequest{Spec: options.Spec})
}

// ListPlugins reports what each plugin can do, and asks its backend if it is well.
func (m *Manager) ListPlugins(ctx context.Context, request ListPluginsRequest) (ListPluginsResult, error) {
	plugins, err := m.setup.Load().selected(request.Plugin)
	if err != nil {
		return ListPluginsResult{}, err
	}
	result := ListPluginsResult{Node: m.self.Node, Plugins: m.pluginViews(ctx, plugins)}
	// This node's own answer is of use also while the cluster is out of reach.
	if err := m.addOtherNodes(ctx, result.Plugins); err != nil {
		m.log.Warn("cannot read the other nodes' plugins", "error", err)
	}
	return result, nil
}

func (m *Manager) pluginViews(ctx context.Context, plugins []volume.Plugin) []Plugin {
	return mapParallel(plugins, func(plugin volume.Plugin) Plugin {
		out := Plugin{Name: plugin.Name(), Attaches: implements[volume.Attacher](plugin), Capabilities: []volume.Capability{}, AccessModes: []volume.AccessMode{}}
		p, err := query(ctx, m, "info/"+out.Name, func(ctx context.Context) (described, error) { return describe(ctx, plugin) })
		if err == nil {
			out.Driver, out.Version, out.AccessModes = p.info.Driver, p.info.Version, p.info.AccessModes
			out.NodeID, out.Topology, out.MaxVolumes = p.info.NodeID, p.info.Topology, p.info.MaxVolumes
			out.Capabilities = append(out.Capabilities, volume.Capabilities(plugin, p.info)...)
		}
		if checker, ok := plugin.(volume.HealthChecker); ok && err == nil {
			_, err = query(ctx, m, "health/"+out.Name, func(ctx context.Context) (struct{}, error) {
				return struct{}{}, checker.CheckHealth(ctx, volume.CheckHealthRequest{})
			})
		}
		if out.Healthy = err == nil; err != nil {
			out.Error = err.Error()
		}
		out.Nodes = []PluginNode{{Node: m.self.Node, Healthy: out.Healthy, Error: out.Error}}
		return out
	})
}

// CheckNode reports what this node lacks for the configured plugins. It does
// not open the root, changes nothing and needs no privileges.
func CheckNode(ctx context.Context, config Config) (CheckNodeResult, error) {
	s, err := newSetup(ReconfigureRequest{config.Plugins, config.Classes, config.DefaultClass})
	if err != nil {
		return CheckNodeResult{}, err
	}
	root, err := filepath.Abs(config.Root)
	return s.checkNode(ctx, root), err
}

// CheckNode is the function [CheckNode] for an open manager.
func (m *Manager) CheckNode(ctx context.Context, _ CheckNodeRequest) (CheckNodeResult, error) {
	return m.setup.Load().checkNode(ctx, m.root.Path), nil
}

func (s *setup) checkNode(ctx context.Context, root string) CheckNodeResult {
	checks := []volume.Check{checkRoot(root)}
	for _, plugin := range s.plugins {
		checker, ok := plugin.(volume.NodeChecker)
		if !ok {
			continue
		}
		found, err := checker.CheckNode(ctx, volume.CheckNodeRequest{Dir: filepath.Join(root, "plugins", plugin.Name())})
		if err != nil {
			found.Checks = append(found.Checks, volume.Check{Name: "plugin " + plugin.Name(), Status: volume.CheckFailed, Detail: err.Error()})
		}
		for _, check := range found.Checks {
			if !slices.Contains(checks, check) { // plugins share most of their needs
				checks = append(checks, check)
			}
		}
	}
	return CheckNodeResult{checks}
}

func checkRoot(root string) volume.Check {
	check := volume.Check{Name: "root", Status: volume.CheckOK, Detail: root}
	switch stat, err := os.Stat(root); {
	case os.IsNotExist(err):
		check.Detail += " is made on first use"
	case err != nil:
		check.Status, check.Detail = volume.CheckFailed, err.Error()
	case !stat.IsDir():
		check.Status, check.Detail = volume.CheckFailed, fmt.Sprintf("%s is not a directory: choose another root", root)
	}
	return check
}
