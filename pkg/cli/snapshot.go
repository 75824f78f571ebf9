package cli

import (
	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/manager"
)

func (a *app) snapshotCommand() *cobra.Command {
	cmd := group(&cobra.Command{Use: "snapshot", Short: "Take, list and delete snapshots"})
	cmd.Example = `  berth snapshot create db monday
  berth create db-restored --from-snapshot monday`
	cmd.AddCommand(a.snapshotCreateCommand(), a.snapshotListCommand(), a.snapshotDeleteCommand())
	return cmd
}

func (a *app) snapshotCreateCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "create VOLUME NAME",
		Short:             "Take a snapshot, freezing a mounted filesystem meanwhile",
		Example:           "  berth snapshot create db monday",
		Args:              operands,
		ValidArgsFunction: a.completeVolume,
		RunE: func(cmd *cobra.Command, args []string) error {
			s, err := call(cmd.Context(), a, args[0], service.CreateSnapshot, manager.CreateSnapshotRequest{Volume: args[0], Name: args[1]})
			if err != nil {
				return err
			}
			return a.report(s, "created snapshot %s of %s", s.Name, s.Volume)
		},
	}
}

func (a *app) snapshotListCommand() *cobra.Command {
	var req manager.ListSnapshotsRequest
	cmd := &cobra.Command{
		Use:               "ls [VOLUME]",
		Aliases:           []string{"list"},
		Short:             "List the snapshots of one volume, or of all",
		Example:           "  berth snapshot ls db",
		Args:              operands,
		ValidArgsFunction: a.completeVolume,
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = optional(args)
			res, err := call(cmd.Context(), a, "", service.ListSnapshots, req)
			if err != nil {
				return err
			}
			t := table{{"NAME", "VOLUME", "PLUGIN", "SIZE", "STATE", "CREATED"}}
			for _, s := range res.Snapshots {
				t.add(s.Name, s.Volume, s.Plugin, sizeCell(s.Size), string(s.State), timeCell(s.Created))
			}
			return a.print(res.Snapshots, t)
		},
	}
	cmd.Flags().StringVar(&req.Plugin, "plugin", "", "list only the snapshots of `PLUGIN`")
	return cmd
}

func (a *app) snapshotDeleteCommand() *cobra.Command {
	var forget bool
	cmd := &cobra.Command{
		Use:               "delete NAME",
		Aliases:           []string{"rm"},
		Short:             "Destroy a snapshot",
		Example:           "  berth snapshot delete monday",
		Args:              operands,
		ValidArgsFunction: a.completeFrom(snapshotNames),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := call(cmd.Context(), a, "", service.DeleteSnapshot, manager.DeleteSnapshotRequest{Name: args[0], Forget: forget})
			if err != nil {
				return err
			}
			if forget && res.Existed {
				return a.report(res, "forgot %s; the backend keeps %s", args[0], res.Handle)
			}
			return a.reportDeleted(res, "snapshot", args[0])
		},
	}
	cmd.Flags().BoolVar(&forget, "forget", false, "drop only the record, as for a backend that is gone")
	return cmd
}
