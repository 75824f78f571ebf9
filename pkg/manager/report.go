package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Capacity reports the room for new volumes, per class.
func (m *Manager) Capacity(ctx context.Context, request CapacityRequest) (CapacityResult, error) {
	set, done := m.ladder.Plugins.Use()
	defer done()
	var rows []ClassCapacity
	if request.Class != "" {
		class, err := set.Class(request.Class)
		if err != nil {
			return CapacityResult{}, err
		}
		rows = append(rows, ClassCapacity{Class: request.Class, Plugin: class.Plugin})
	} else {
		for _, name := range slices.Sorted(maps.Keys(set.Classes)) {
			rows = append(rows, ClassCapacity{Class: name, Plugin: set.Classes[name].Plugin})
		}
		for _, plugin := range set.Plugins {
			if !slices.ContainsFunc(rows, func(row ClassCapacity) bool { return row.Plugin == plugin.Name }) {
				rows = append(rows, ClassCapacity{Plugin: plugin.Name})
			}
		}
	}
	return CapacityResult{sched.Map(m.ladder.Workers, rows, func(row ClassCapacity) ClassCapacity {
		var err error
		row.Capacity, err = backend.Query(ctx, m.ladder.Workers, "capacity/"+row.Plugin+"/"+row.Class, func(ctx context.Context) (volume.Capacity, error) {
			p, err := set.Describe(ctx, row.Plugin, volume.CanCapacity)
			class, _ := set.Class(row.Class) // zero for a plugin that has none
			spec := class.Over(backend.Options{}).Spec
			if err == nil {
				spec.Parameters, err = p.Parameters(spec.Parameters)
			}
			if err != nil {
				return volume.Capacity{}, err
			}
			return p.Capacity(ctx, volume.CapacityRequest{Spec: spec})
		})
		if err != nil {
			row.Error = err.Error()
		}
		return row
	})}, nil
}

// ListPlugins reports what each plugin can do, and asks its backend if it is well.
func (m *Manager) ListPlugins(ctx context.Context, request ListPluginsRequest) (ListPluginsResult, error) {
	set, done := m.ladder.Plugins.Use()
	defer done()
	plugins, err := set.Selected(request.Plugin)
	if err != nil {
		return ListPluginsResult{}, err
	}
	// This node's own answer is of use also while the cluster is out of reach.
	otherNodes := sync.OnceValue(func() map[string][]record.PluginHealth {
		if request.NoHealth {
			return nil
		}
		others, err := m.ladder.Members.Others(ctx)
		if err != nil {
			m.ladder.Log.Warn("cannot read the other nodes' plugins", "error", err)
		}
		return others
	})
	return ListPluginsResult{Node: m.Node(), Clustered: m.store.Cluster != nil, Plugins: sched.Map(m.ladder.Workers, plugins, func(plugin *backend.Plugin) Plugin {
		var p backend.Described
		var err error
		if request.NoHealth {
			p, err = plugin.Describe(ctx)
		} else {
			p, err = plugin.Health(ctx, m.ladder.Workers)
		}
		out := Plugin{
			Name: plugin.Name, Driver: p.Info.Driver, Version: p.Info.Version, Healthy: err == nil, Attaches: plugin.Attach != nil,
			Capabilities: append([]volume.Capability{}, p.Abilities...), AccessModes: append([]volume.AccessMode{}, p.Info.AccessModes...),
			NodeID: p.Info.NodeID, Topology: p.Info.Topology, MaxVolumes: p.Info.MaxVolumes, Parameters: slices.Clone(p.Info.Parameters), Local: p.Info.Local,
		}
		for _, name := range slices.Sorted(maps.Keys(set.Classes)) {
			if class := set.Classes[name]; class.Plugin == plugin.Name {
				out.Classes = append(out.Classes, PluginClass{Name: name, Size: class.Size, Block: class.Block, Default: name == set.DefaultClass})
			}
		}
		if err != nil {
			out.Error = err.Error()
		}
		out.Nodes = []PluginNode{{Node: m.Node(), Healthy: out.Healthy, Error: out.Error}}
		for node, healths := range otherNodes() {
			if i := slices.IndexFunc(healths, func(h record.PluginHealth) bool { return h.Name == plugin.Name }); i >= 0 {
				out.Nodes = append(out.Nodes, PluginNode{Node: node, Healthy: healths[i].Error == "", Error: healths[i].Error})
			}
		}
		slices.SortFunc(out.Nodes, func(a, b PluginNode) int { return cmp.Compare(a.Node, b.Node) })
		return out
	})}, nil
}

// Health reports whether the manager can store what it does. It asks no backend.
func (m *Manager) Health(ctx context.Context, _ HealthRequest) (health HealthResult, err error) {
	if m.ladder.Workers.Closing.Err() != nil {
		return health, ladder.ErrClosed
	}
	var catalogErr error
	stateErr := m.store.File.Check()
	if m.store.Cluster != nil {
		_, catalogErr = backend.Query(ctx, m.ladder.Workers, "catalog", func(ctx context.Context) (struct{}, error) { return struct{}{}, m.store.Cluster.Check(ctx) })
	}
	if health.Remedies = volume.Remedies(errors.Join(stateErr, catalogErr)); stateErr != nil {
		health.StateError = stateErr.Error()
	} else if format, _ := store.Read[record.Format](ctx, m.store.Local, record.FormatKey); format != nil {
		health.StateFormat = format.Version
	}
	if catalogErr != nil {
		health.CatalogError = catalogErr.Error()
	} else if m.store.Cluster != nil {
		health.CatalogFormat = m.store.Cluster.Format()
	}
	return health, nil
}

// CheckNode reports what this node lacks for the configured plugins. It does
// not open the root, changes nothing and needs no privileges.
func CheckNode(ctx context.Context, config Config) (CheckNodeResult, error) {
	config = config.withDefaults()
	set, err := ReconfigureRequest{config.Plugins, config.Classes, config.DefaultClass}.set(config.Log, store.NewObserver(ctx, config.Observe))
	if err != nil {
		return CheckNodeResult{}, err
	}
	layers, layersErr := backend.NewLayers(config.Layers, config.Log, store.NewObserver(ctx, config.Observe))
	root, err := filepath.Abs(config.Root)
	return checkNode(ctx, set, layers, root), cmp.Or(err, layersErr)
}

// CheckNode is the function [CheckNode] for an open manager.
func (m *Manager) CheckNode(ctx context.Context, _ CheckNodeRequest) (CheckNodeResult, error) {
	set, done := m.ladder.Plugins.Use()
	defer done()
	return checkNode(ctx, set, m.ladder.Layers, m.store.Root.Path), nil
}

func checkNode(ctx context.Context, set *backend.Set, layers backend.Layers, root string) CheckNodeResult {
	checks := []volume.Check{checkRoot(root)}
	plugins := slices.Clone(set.Plugins)
	for _, name := range slices.Sorted(maps.Keys(layers)) {
		plugins = append(plugins, &backend.Plugin{Name: name, CheckNode: layers[name].CheckNode})
	}
	for _, plugin := range plugins {
		if plugin.CheckNode == nil {
			continue
		}
		found, err := plugin.CheckNode(ctx, volume.CheckNodeRequest{Dir: filepath.Join(root, "plugins", plugin.Name)})
		if err != nil {
			found.Checks = append(found.Checks, volume.Check{Name: "plugin " + plugin.Name, Status: volume.CheckFailed, Detail: err.Error()})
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
