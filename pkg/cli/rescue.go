package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
)

func recoverCommand(a *app) *cobra.Command {
	var rebuild bool
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Restore mounts and finish interrupted work",
		Long: `Restore every claim's mount, and finish or undo interrupted work, as after a reboot
or a crash. An agent does this by itself. The status is 1 if a volume failed.
Work that has stalled is listed, and does not change the status: see 'berth cancel'.`,
		Example: `  berth recover
  berth recover --rebuild`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if rebuild {
				return rebuildState(cmd.Context(), a)
			}
			res, err := call(cmd.Context(), a, "", service.Recover, manager.RecoverRequest{})
			if err != nil {
				return err
			}
			a.out.warnEach("was not recovered", res.Failed)
			a.out.warnEach("has stalled", res.Stalled)
			a.out.warnEach("is still releasing", res.Releasing)
			a.out.warnEach("was lost to another node", res.Lost)
			for _, path := range res.Leftovers {
				a.out.warn("%s belongs to no volume and is not empty: it was left alone", path)
			}
			line := fmt.Sprintf("checked %s, %d failed", count(res.Volumes, "volume"), len(res.Failed))
			if len(res.Stalled) > 0 {
				line += fmt.Sprintf(", %d stalled", len(res.Stalled))
			}
			return errors.Join(a.out.report(res, "%s", line), failIf(len(res.Failed) > 0))
		},
	}
	cmd.Flags().BoolVar(&rebuild, "rebuild", false, "replace a lost or damaged state file, from backend tags and live mounts")
	return cmd
}

func rebuildState(ctx context.Context, a *app) error {
	return a.alone(ctx, func(ctx context.Context, c manager.Config) error {
		res, err := manager.Rebuild(ctx, c)
		if err != nil {
			return err
		}
		for i, warning := range res.Warnings {
			res.Warnings[i] = advice.Reword(warning, res.Remedies...)
			a.out.warn("%s", res.Warnings[i])
		}
		if res.KeptAside != "" {
			a.out.warn("the old state file is kept as %s", res.KeptAside)
		}
		return a.out.report(res, "rebuilt %s, %s and %s", count(res.Volumes, "volume"), count(res.Snapshots, "snapshot"), count(res.Claims, "claim"))
	})
}

func cancelCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "cancel NAME",
		Short: "Give up a volume's unfinished work",
		Long: `Give up the unfinished work on a volume and its snapshots, and say what that leaves.
'berth show' and 'berth snapshot ls' list such work. None there is a success.`,
		Example:           "  berth cancel db",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := call(cmd.Context(), a, args[0], service.Cancel, manager.CancelRequest{Volume: args[0]})
			switch {
			case err != nil:
				return err
			case len(res.Cancelled) == 0:
				return a.out.report(res, "%s has no unfinished work", args[0])
			}
			var t table
			for _, op := range res.Cancelled {
				t.add("cancelled the " + op.Name + " of " + args[0])
			}
			if res.Left != "" {
				t.add(res.Left)
			}
			return a.out.print(res, t)
		},
	}
}

func repairCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:               "repair NAME",
		Short:             "Check and fix the filesystem of an unmounted volume",
		Example:           "  berth repair db",
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			res, err := call(cmd.Context(), a, args[0], service.Repair, manager.RepairRequest{Volume: args[0]})
			if err != nil {
				return err
			}
			var t table
			for line := range strings.Lines(res.Report) {
				if line = strings.Join(strings.Fields(line), " "); line != "" {
					t.add(line)
				}
			}
			if !res.Unchecked {
				t.add(args[0] + " is ready to mount")
			}
			return a.out.print(res, t)
		},
	}
}
