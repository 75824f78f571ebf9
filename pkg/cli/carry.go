package cli

import (
	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/manager"
)

func renameCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "rename NAME NEW",
		Short:             "Give a volume that has no claims another name",
		Example:           "  berth rename db db-old",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			v, err := call(cmd.Context(), a, args[0], service.Rename, manager.RenameRequest{Volume: args[0], Name: args[1]})
			switch {
			case err != nil:
				return err
			case v.Unchanged:
				return a.out.report(v, "%s already has that name: nothing changed", v.Name)
			}
			return a.out.report(v, "renamed %s to %s", args[0], v.Name)
		},
	}
}

func undeleteCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "undelete NAME [NEW]",
		Short: "Bring back a deleted volume that is still kept",
		Long: `Bring back a deleted volume that is still kept, under its old name or under NEW.
Of several that had the name it takes the last: 'berth ls --deleted' names each.`,
		Example:           "  berth undelete db\n  berth undelete db db-before",
		Args:              operands,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			v, err := call(cmd.Context(), a, "", service.Undelete, manager.UndeleteRequest{Volume: args[0], Name: optional(args[1:])})
			if err != nil {
				return err
			}
			return a.out.report(v, "brought back %s", summary(v))
		},
	}
}

func rollbackCommand(a *app) *cobra.Command {
	var req manager.RollbackRequest
	var yes bool
	cmd := &cobra.Command{
		Use:               "rollback NAME --to SNAPSHOT --yes",
		Short:             "Give a volume the contents of one of its snapshots",
		Long:              "Give a volume that has no claims the contents of one of its snapshots. It keeps its\nname, settings and snapshots. The present contents are deleted as a volume is.",
		Example:           "  berth rollback db --to monday --yes",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Volume = args[0]; !yes {
				return wrongCall("rollback discards all that %s has gained since %s: add --yes if you mean it", req.Volume, req.Snapshot)
			}
			v, err := call(cmd.Context(), a, req.Volume, service.Rollback, req)
			if err != nil {
				return err
			}
			return a.out.report(v, "rolled %s back to %s", v.Name, req.Snapshot)
		},
	}
	cmd.Flags().StringVar(&req.Snapshot, "to", "", "the `SNAPSHOT` to go back to")
	cmd.Flags().BoolVar(&yes, "yes", false, "confirm that the present contents may be destroyed")
	require(cmd, "to")
	return cmd
}

func moveCommand(a *app) *cobra.Command {
	var req manager.MoveRequest
	cmd := &cobra.Command{
		Use:               "move NAME --class CLASS | --plugin PLUGIN",
		Short:             "Move a volume to another backend",
		Long:              "Copy a volume that has no claims to another backend. The source goes only after the\ncopy is verified and on record. Its snapshots stay where they are.",
		Example:           "  berth move db --class fast",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			if req.Volume = args[0]; req.Class == "" && req.Plugin == "" {
				return wrongCall("say where to: give --class or --plugin")
			}
			v, err := call(cmd.Context(), a, req.Volume, service.Move, req)
			switch {
			case err != nil:
				return err
			case v.Unchanged:
				return a.out.report(v, "%s is already there: nothing changed", summary(v))
			}
			return a.out.report(v, "moved %s", summary(v))
		},
	}
	cmd.Flags().StringVar(&req.Class, "class", "", "take the plugin, parameters and secrets of `CLASS`")
	cmd.Flags().StringVar(&req.Plugin, "plugin", "", "move it to `PLUGIN`")
	return cmd
}
