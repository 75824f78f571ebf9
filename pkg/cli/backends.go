package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/cli/internal/config"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
)

func pluginsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "plugins [PLUGIN]",
		Short:             "List plugins with their health and abilities",
		Example:           "  berth plugins",
		Args:              operands,
		ValidArgsFunction: completeConfigured(a.settings, (*config.File).PluginNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := call(cmd.Context(), a, "", service.ListPlugins, manager.ListPluginsRequest{Plugin: optional(args)})
			if err != nil {
				return err
			}
			return a.out.print(res.Plugins, pluginTables(res.Plugins)...)
		},
	}
	cmd.AddCommand(pluginTestCommand(a))
	return cmd
}

// pluginTables returns the plugins, and the reasons why any is unhealthy.
func pluginTables(plugins []manager.Plugin) []table {
	t := table{{"NAME", "DRIVER", "VERSION", "HEALTH", "HEALTHY NODES", "ABILITIES"}}
	unwell := table{{"PLUGIN", "NODE", "ERROR"}}
	for _, p := range plugins {
		health, healthy := "unhealthy", 0
		if p.Healthy {
			health = "healthy"
		}
		for _, node := range p.Nodes {
			if node.Healthy {
				healthy++
			} else {
				unwell.add(p.Name, node.Node, node.Error)
			}
		}
		t.add(p.Name, p.Driver, p.Version, health, fmt.Sprintf("%d/%d", healthy, len(p.Nodes)),
			setCell(p.Capabilities, func(c volume.Capability) string { return string(c) }))
	}
	if len(unwell) > 1 {
		return []table{t, unwell}
	}
	return []table{t}
}

func capacityCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "capacity [CLASS]",
		Short:             "Show the free space for each class",
		Example:           "  berth capacity",
		Args:              operands,
		ValidArgsFunction: completeConfigured(a.settings, classNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := call(cmd.Context(), a, "", service.Capacity, manager.CapacityRequest{Class: optional(args)})
			if err != nil {
				return err
			}
			t := table{{"CLASS", "PLUGIN", "AVAILABLE", "TOTAL"}}
			for _, c := range res.Classes {
				available := bytesize.Format(c.Available)
				switch {
				case c.Error != "":
					available = "unknown"
					a.out.warn("plugin %s: %s", c.Plugin, c.Error)
				case c.Unlimited:
					available = "unlimited"
				}
				t.add(c.Class, c.Plugin, available, sizeCell(c.Total))
			}
			return a.out.print(res.Classes, t)
		},
	}
}

func discoverCommand(a *app) *cobra.Command {
	var req manager.DiscoverRequest
	cmd := &cobra.Command{
		Use:     "discover",
		Short:   "List the backend volumes that Berth does not know",
		Long:    "List the backend volumes that Berth does not know. The status is 1 if a backend gave no complete answer.",
		Example: "  berth discover --plugin ceph",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := call(cmd.Context(), a, "", service.Discover, req)
			if err != nil {
				return err
			}
			t := table{{"PLUGIN", "HANDLE", "SIZE", "NAME", "KNOWN AS"}}
			for _, v := range res.Volumes {
				t.add(v.Plugin, v.Handle, sizeCell(v.Size), v.Name, v.Volume)
			}
			for _, name := range res.Missing {
				a.out.warn("%s is missing at its backend: restore it there, or run 'berth forget %[1]s'", name)
			}
			a.out.warnEach("could not be listed", res.Failed)
			return errors.Join(a.out.print(res.Volumes, t), failIf(len(res.Failed) > 0))
		},
	}
	cmd.Flags().StringVar(&req.Plugin, "plugin", "", "ask only `PLUGIN`")
	cmd.Flags().BoolVar(&req.All, "all", false, "list the known volumes too")
	return cmd
}
