package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/manager"
)

func detachCommand(a *app) *cobra.Command {
	var req manager.DetachRequest
	var all bool
	cmd := &cobra.Command{
		Use:               "detach [NAME] --node NODE",
		Short:             "Take a volume, or all, from another node, fencing that node first",
		Example:           "  berth detach db --node worker-2\n  berth detach --all --node worker-2",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Volume = optional(args); all == (req.Volume != "") {
				return wrongCall("give either a volume's NAME or --all")
			} else if all {
				return detachAll(cmd.Context(), a, manager.DetachAllRequest{Node: req.Node, Force: req.Force})
			}
			v, err := call(cmd.Context(), a, req.Volume, service.Detach, req)
			if err != nil {
				return err
			}
			return a.out.report(v, "detached %s from %s", v.Name, req.Node)
		},
	}
	cmd.Flags().StringVar(&req.Node, "node", "", "the `NODE` that has it")
	cmd.Flags().BoolVar(&req.Force, "force", false, "go ahead even if the node cannot be fenced, or is alive and using it")
	cmd.Flags().BoolVar(&all, "all", false, "take every volume that the node has")
	require(cmd, "node")
	return cmd
}

func detachAll(ctx context.Context, a *app, req manager.DetachAllRequest) error {
	res, err := call(ctx, a, "", service.DetachAll, req)
	if err != nil && len(res.Failed) == 0 {
		return err
	}
	a.out.warnEach("was not detached", res.Failed)
	return errors.Join(a.out.report(res, "detached %s from %s%s", count(len(res.Detached), "volume"), req.Node,
		when(len(res.Detached) > 0, ": "+strings.Join(res.Detached, ", "))), failIf(err != nil))
}

func nodesCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "nodes",
		Short:   "List the nodes: alive, drained or silent, and what they hold",
		Example: "  berth nodes",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := call(cmd.Context(), a, "", service.ListNodes, manager.ListNodesRequest{})
			if err != nil {
				return err
			}
			t := table{{"NAME", "STATE", "SINCE", "VOLUMES"}}
			for _, node := range res.Nodes {
				t.add(node.Name, string(node.State), timeCell(node.Since), strings.Join(node.Volumes, ","))
			}
			return a.out.print(res.Nodes, t)
		},
	}
}

func clusterRemoveCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "remove NODE",
		Short:   "Make the cluster forget a node that is gone",
		Long:    "Make the cluster forget a node that is not alive and holds no shared volume. This node\ntakes over its unfinished work, and destroys its scratch volumes.",
		Example: "  berth detach --all --node worker-2\n  berth cluster remove worker-2",
		Args:    operands,
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := call(cmd.Context(), a, "", service.RemoveNode, manager.RemoveNodeRequest{Node: args[0]})
			switch {
			case err != nil:
				return err
			case !res.Existed:
				return a.out.report(res, "the cluster has no node %s", args[0])
			}
			return a.out.report(res, "removed %s from the cluster", args[0])
		},
	}
}

func clusterCommand(a *app) *cobra.Command {
	cmd := group(&cobra.Command{Use: "cluster", Short: "Share the catalog with other nodes"})
	cmd.Example = "  berth cluster join"
	cmd.AddCommand(&cobra.Command{
		Use:   "join",
		Short: "Move this node's catalog into the configured cluster",
		Long: `Move this node's volumes and snapshots into the cluster that the configuration
names. Stop the agent first; mounts stay. A name that the cluster has is reported.`,
		Example: cmd.Example,
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return a.alone(cmd.Context(), func(ctx context.Context, c manager.Config) error {
				if c.Cluster == nil {
					return errors.New("no cluster is configured: set cluster.etcd.endpoints in the configuration file")
				}
				res, err := manager.Join(ctx, c)
				if err != nil {
					return err
				}
				return a.out.report(res, "moved %s and %s into the cluster", count(res.Volumes, "volume"), count(res.Snapshots, "snapshot"))
			})
		},
	}, clusterRemoveCommand(a))
	return cmd
}
