package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/manager"
)

func deleteCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "delete NAME",
		Aliases:           []string{"rm"},
		Short:             "Destroy a volume that Berth owns",
		Long:              "Destroy a volume that Berth owns and no workload has. A name that is already gone is a success.",
		Example:           "  berth delete db",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := call(cmd.Context(), a, args[0], service.Delete, manager.DeleteRequest{Volume: args[0]})
			if err != nil {
				return err
			}
			return reportDeleted(a.out, res, "volume", args[0])
		},
	}
}

func reportDeleted(out *console, res manager.DeleteResult, kind, name string) error {
	switch {
	case !res.Existed:
		return out.report(res, "there is no %s %s", kind, name)
	case !res.KeptUntil.IsZero():
		return out.report(res, "deleted %s; `berth undelete %[1]s` brings it back until %[2]s", name, timeCell(res.KeptUntil))
	case res.Kept:
		return out.report(res, "forgot %s; its plugin cannot delete, so the backend keeps %s", name, res.Handle)
	}
	return out.report(res, "deleted %s", name)
}

func forgetCommand(a *app) *cobra.Command {
	var req manager.ForgetRequest
	cmd := &cobra.Command{
		Use:               "forget NAME",
		Short:             "Drop a volume's record and leave its data at the backend",
		Long:              "Drop a volume's record, leave its data at the backend, and print the command that brings it back.",
		Example:           "  berth forget old",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = args[0]
			res, err := call(cmd.Context(), a, req.Volume, service.Forget, req)
			for _, what := range res.Abandoned {
				a.out.warn("abandoned %s", what)
			}
			switch {
			case err != nil:
				return err
			case !res.Existed:
				return a.out.report(res, "there is no volume %s", req.Volume)
			case res.Handle == "":
				return a.out.report(res, "forgot %s", req.Volume)
			}
			t := table{{fmt.Sprintf("forgot %s; the backend keeps %s", req.Volume, res.Handle)}}
			if res.Import != nil {
				t.add("to bring it back: " + importLine(*res.Import))
			}
			if res.MountOptionCount > 0 {
				a.out.warn("warning: %s had mount options, which Berth never prints: to have them again, give each to the import with --mount-option", req.Volume)
			}
			return a.out.print(res, t)
		},
	}
	cmd.Flags().BoolVar(&req.Force, "force", false, "release its claims, and abandon what cannot be undone")
	return cmd
}

func wipeCommand(a *app) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:               "wipe NAME --yes",
		Short:             "Erase a volume's contents",
		Long:              "Erase all that a volume holds. Its next mount formats it again.",
		Example:           "  berth wipe scratch --yes",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			if !yes {
				return wrongCall("wipe destroys everything on %s: add --yes if you mean it", args[0])
			}
			v, err := call(cmd.Context(), a, args[0], service.Wipe, manager.WipeRequest{Volume: args[0]})
			if err != nil {
				return err
			}
			return a.out.report(v, "wiped %s", v.Name)
		},
	}
	cmd.Flags().BoolVar(&yes, "yes", false, "confirm that the contents may be destroyed")
	return cmd
}
