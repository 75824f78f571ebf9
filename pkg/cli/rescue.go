package cli

import (
	"context"
	"errors"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (a *app) recoverCommand() *cobra.Command {
	var rebuild bool
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Restore mounts and finish interrupted work",
		Long: `Restore every claim's mount, and finish or undo interrupted work, as after a reboot
or a crash. An agent does this by itself. The status is 1 if a volume failed.`,
		Example: `  berth recover
  berth recover --rebuild`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if rebuild {
				return a.rebuild(cmd.Context())
			}
			res, err := call(cmd.Context(), a, "", service.Recover, manager.RecoverRequest{})
			if err != nil {
				return err
			}
			a.warnEach("was not recovered", res.Failed)
			a.warnEach("is still releasing", res.Releasing)
			a.warnEach("was lost to another node", res.Lost)
			for _, path := range res.Leftovers {
				a.warn("%s belongs to no volume and is not empty: it was left alone", path)
			}
			err = a.report(res, "checked %s, %d failed", count(res.Volumes, "volume"), len(res.Failed))
			return errors.Join(err, failIf(len(res.Failed) > 0))
		},
	}
	cmd.Flags().BoolVar(&rebuild, "rebuild", false, "replace a lost or damaged state file, from backend tags and live mounts")
	return cmd
}

func (a *app) rebuild(ctx context.Context) error {
	return a.alone(ctx, func(ctx context.Context, c manager.Config) error {
		res, err := manager.Rebuild(ctx, c)
		if err != nil {
			return err
		}
		for _, warning := range res.Warnings {
			a.warn("%s", warning)
		}
		if res.KeptAside != "" {
			a.warn("the old state file is kept as %s", res.KeptAside)
		}
		return a.report(res, "rebuilt %s, %s and %s", count(res.Volumes, "volume"), count(res.Snapshots, "snapshot"), count(res.Claims, "claim"))
	})
}

func (a *app) repairCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "repair NAME",
		Short:             "Check and fix the filesystem of an unmounted volume",
		Example:           "  berth repair db",
		Args:              operands,
		ValidArgsFunction: a.completeVolume,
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
			t.add(args[0] + " is ready to mount")
			return a.print(res, t)
		},
	}
}

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Say what this node lacks",
		Long: `Check the configuration, kernel, tools and privileges, and change nothing.
The status is 1 if a check failed; a warning means that only some uses will fail.`,
		Example: "  berth doctor",
		Args:    operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var checks []volume.Check
			err := a.bounded(cmd.Context(), func(ctx context.Context) (err error) {
				if checks, err = a.checkNode(ctx); err == nil || ctx.Err() != nil {
					return err
				}
				// The rest of the node is still worth a look.
				bad := volume.Check{Name: "configuration", Status: volume.CheckFailed, Detail: advice.Text(err)}
				a.configPath = os.DevNull
				checks, err = a.checkNode(ctx)
				checks = append(checks, bad)
				return err
			})
			if err != nil {
				return err
			}
			t := table{{"CHECK", "STATUS", "DETAIL"}}
			for _, check := range checks {
				t.add(check.Name, string(check.Status), check.Detail)
			}
			failed := slices.ContainsFunc(checks, func(c volume.Check) bool { return c.Status == volume.CheckFailed })
			return errors.Join(a.print(checks, t), failIf(failed))
		},
	}
}

// checkNode prefers an agent's view, for it is the agent that would mount.
func (a *app) checkNode(ctx context.Context) (checks []volume.Check, err error) {
	err = a.configured(func(c manager.Config) error {
		if agent, err := a.dialAgent(ctx); err == nil {
			defer agent.Close()
			res, err := agent.CheckNode(ctx, manager.CheckNodeRequest{})
			checks = res.Checks
			return err
		}
		res, err := manager.CheckNode(ctx, c)
		checks = res.Checks
		return err
	})
	return checks, err
}
