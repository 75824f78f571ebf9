package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/manager"
)

func snapshotCommand(a *app) *cobra.Command {
	cmd := group(&cobra.Command{Use: "snapshot", Short: "Take, list and delete snapshots"})
	cmd.Example = `  berth snapshot create db monday
  berth create db-restored --from-snapshot monday`
	cmd.AddCommand(snapshotCreateCommand(a), snapshotListCommand(a), snapshotDeleteCommand(a))
	return cmd
}

func snapshotCreateCommand(a *app) *cobra.Command {
	var req manager.CreateSnapshotRequest
	cmd := &cobra.Command{
		Use:               "create VOLUME[,VOLUME...] NAME",
		Short:             "Take a snapshot, freezing a mounted filesystem meanwhile",
		Long:              "Take a snapshot, freezing a mounted filesystem meanwhile. The same request again\nsucceeds, and keeps the earlier snapshot: give each new one a new name.\nSeveral volumes are cut at one instant, all or none, as NAME.VOLUME.",
		Example:           "  berth snapshot create db monday\n  berth snapshot create db,wal tuesday",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Volume, req.Name = args[0], args[1]; strings.Contains(req.Volume, ",") {
				return snapshotSeveral(cmd.Context(), a, manager.CreateSnapshotsRequest{
					Volumes: strings.Split(req.Volume, ","), Name: req.Name, Parameters: req.Parameters, NoFreeze: req.NoFreeze,
				})
			}
			s, err := call(cmd.Context(), a, req.Volume, service.CreateSnapshot, req)
			if err != nil {
				return err
			}
			return a.out.report(s, "%s", snapshotTaken(s))
		},
	}
	pairsFlag(cmd.Flags(), &req.Parameters, "param", "pass `KEY=VALUE` to the plugin (repeatable)")
	cmd.Flags().BoolVar(&req.NoFreeze, "no-freeze", false, "only flush the filesystem, for a backend that freezes it itself")
	return cmd
}

func snapshotSeveral(ctx context.Context, a *app, req manager.CreateSnapshotsRequest) error {
	res, err := call(ctx, a, req.Volumes[0], service.CreateSnapshots, req)
	if err != nil {
		return err
	}
	var t table
	for _, s := range res.Snapshots {
		t.add(snapshotTaken(s))
	}
	return a.out.print(res.Snapshots, t)
}

func snapshotTaken(s manager.Snapshot) string {
	if s.Existed {
		return fmt.Sprintf("snapshot %s of %s %s: no new one was taken", s.Name, s.Volume, alreadyExists(s.Created))
	}
	return fmt.Sprintf("created snapshot %s of %s", s.Name, s.Volume)
}

func snapshotListCommand(a *app) *cobra.Command {
	var req manager.ListSnapshotsRequest
	cmd := &cobra.Command{
		Use:               "ls [VOLUME]",
		Aliases:           []string{"list"},
		Short:             "List the snapshots of one volume, or of all",
		Example:           "  berth snapshot ls db",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = optional(args)
			res, err := call(cmd.Context(), a, "", service.ListSnapshots, req)
			if err != nil {
				return err
			}
			t := table{{"NAME", "VOLUME", "PLUGIN", "SIZE", "STATE", "CREATED"}}
			for _, s := range res.Snapshots {
				t.add(s.Name, s.Volume, s.Plugin, sizeCell(s.Size), string(s.State), timeCell(s.Created))
				if s.LastError != "" {
					a.out.warn("snapshot %s: %s", s.Name, s.LastError)
				}
			}
			return a.out.print(res.Snapshots, t)
		},
	}
	cmd.Flags().StringVar(&req.Plugin, "plugin", "", "list only the snapshots of `PLUGIN`")
	return cmd
}

func snapshotDeleteCommand(a *app) *cobra.Command {
	var forget bool
	cmd := &cobra.Command{
		Use:               "delete NAME",
		Aliases:           []string{"rm"},
		Short:             "Destroy a snapshot",
		Example:           "  berth snapshot delete monday",
		Args:              operands,
		ValidArgsFunction: completeFrom(a.settings, snapshotNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := call(cmd.Context(), a, "", service.DeleteSnapshot, manager.DeleteSnapshotRequest{Name: args[0], Forget: forget})
			if err != nil {
				return err
			}
			if forget && res.Existed {
				return a.out.report(res, "forgot %s; the backend keeps %s", args[0], res.Handle)
			}
			return reportDeleted(a.out, res, "snapshot", args[0])
		},
	}
	cmd.Flags().BoolVar(&forget, "forget", false, "drop only the record, as for a backend that is gone")
	return cmd
}
