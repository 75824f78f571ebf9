package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/manager"
)

func (a *app) deleteCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "delete NAME",
		Aliases:           []string{"rm"},
		Short:             "Destroy a volume that Berth owns",
		Long:              "Destroy a volume that Berth owns and no workload has. A name that is already gone is a success.",
		Example:           "  berth delete db",
		Args:              operands,
		ValidArgsFunction: a.completeVolume,
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := call(cmd.Context(), a, args[0], service.Delete, manager.DeleteRequest{Volume: args[0]})
			if err != nil {
				return err
			}
			return a.reportDeleted(res, "volume", args[0])
		},
	}
}

func (a *app) reportDeleted(res manager.DeleteResult, kind, name string) error {
	switch {
	case !res.Existed:
		return a.report(res, "there is no %s %s", kind, name)
	case !res.KeptUntil.IsZero():
		return a.report(res, "deleted %s; `berth undelete %[1]s` brings it back until %[2]s", name, timeCell(res.KeptUntil))
	case res.Kept:
		return a.report(res, "forgot %s; its plugin cannot delete, so the backend keeps %s", name, res.Handle)
	}
	return a.report(res, "deleted %s", name)
}

func (a *app) forgetCommand() *cobra.Command {
	var req manager.ForgetRequest
	cmd := &cobra.Command{
		Use:               "forget NAME",
		Short:             "Drop a volume's record and leave its data at the backend",
		Long:              "Drop a volume's record, leave its data at the backend, and print the command that brings it back.",
		Example:           "  berth forget old",
		Args:              operands,
		ValidArgsFunction: a.completeVolume,
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			res, err := call(cmd.Context(), a, req.Volume, service.Forget, req)
			for _, what := range res.Abandoned {
				a.warn("abandoned %s", what)
			}
			switch {
			case err != nil:
				return err
			case !res.Existed:
				return a.report(res, "there is no volume %s", req.Volume)
			case res.Handle == "":
				return a.report(res, "forgot %s", req.Volume)
			}
			t := table{{fmt.Sprintf("forgot %s; the backend keeps %s", req.Volume, res.Handle)}}
			if res.Import != nil {
				t.add("to bring it back: " + importLine(*res.Import))
			}
			if res.MountOptionCount > 0 {
				a.warn("warning: %s had mount options, which Berth never prints: to have them again, give each to the import with --mount-option", req.Volume)
			}
			return a.print(res, t)
		},
	}
	cmd.Flags().BoolVar(&req.Force, "force", false, "release its claims, and abandon what cannot be undone")
	return cmd
}

func (a *app) wipeCommand() *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:               "wipe NAME --yes",
		Short:             "Erase a volume's contents",
		Long:              "Erase all that a volume holds. Its next mount formats it again.",
		Example:           "  berth wipe scratch --yes",
		Args:              operands,
		ValidArgsFunction: a.completeVolume,
		RunE: func(cmd *cobra.Command, args []string) error {
			if !yes {
				return wrongCall("wipe destroys everything on %s: add --yes if you mean it", args[0])
			}
			v, err := call(cmd.Context(), a, args[0], service.Wipe, manager.WipeRequest{Volume: args[0]})
			if err != nil {
				return err
			}
			return a.report(v, "wiped %s", v.Name)
		},
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "confirm that the contents may be destroyed")
	return cmd
}
