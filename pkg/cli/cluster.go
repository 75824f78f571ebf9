package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/manager"
)

func (a *app) detachCommand() *cobra.Command {
	var req manager.DetachRequest
	cmd := &cobra.Command{
		Use:               "detach NAME --node NODE",
		Short:             "Take a volume from another node, fencing that node first",
		Example:           "  berth detach db --node worker-2",
		Args:              operands,
		ValidArgsFunction: a.completeVolume,
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			v, err := call(cmd.Context(), a, req.Volume, service.Detach, req)
			if err != nil {
				return err
			}
			return a.report(v, "detached %s from %s", v.Name, req.Node)
		},
	}
	cmd.Flags().StringVar(&req.Node, "node", "", "the `NODE` that has it")
	cmd.Flags().BoolVar(&req.Force, "force", false, "go ahead even if the node cannot be fenced, or is alive and using it")
	require(cmd, "node")
	return cmd
}

func (a *app) clusterCommand() *cobra.Command {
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
				return a.report(res, "moved %s and %s into the cluster", count(res.Volumes, "volume"), count(res.Snapshots, "snapshot"))
			})
		},
	})
	return cmd
}
