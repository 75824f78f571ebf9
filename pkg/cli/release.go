package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/spf13/cobra"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

const retryInterval = 500 * time.Millisecond

func unmountCommand(a *app) *cobra.Command {
	var req manager.TearDownRequest
	var wait bool
	cmd := &cobra.Command{
		Use:     "unmount [NAME] --workload ID",
		Aliases: []string{"umount"},
		Short:   "Release a workload's claims of one volume, or of all",
		Long: `Release a workload's claims of one volume, or of all. None there is a success.
A volume is detached after its last claim, once nothing else has it open.`,
		Example: `  berth unmount db --workload web-1
  berth unmount --workload web-1 --wait --timeout 1m`,
		Args:              operands,
		ValidArgsFunction: completeVolume(a.settings),
		RunE: func(cmd *cobra.Command, args []string) error {
			req.Volume = optional(args)
			tearDown := service.TearDown
			if wait && req.Volume == "" {
				tearDown = tearDownAndFollow()
			}
			res, err := a.release(cmd.Context(), wait, func(ctx context.Context) (manager.ReleaseResult, error) {
				return call(ctx, a, req.Volume, tearDown, req)
			})
			if err != nil {
				return err
			}
			return reportReleased(a.out, res)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&req.Workload, "workload", "", "`ID` of the workload")
	flags.StringVar(&req.Name, "name", "", "release only the claim of this `NAME`")
	flags.BoolVar(&wait, "wait", false, "keep trying until the release is complete")
	require(cmd, "workload")
	return cmd
}

// tearDownAndFollow returns a TearDown of a whole workload that can be repeated
// until its volumes are detached. Once the claims are gone, only their names
// lead to them.
func tearDownAndFollow() func(service, context.Context, manager.TearDownRequest) (manager.ReleaseResult, error) {
	volumes := map[string]bool{}
	return func(s service, ctx context.Context, req manager.TearDownRequest) (manager.ReleaseResult, error) {
		list, err := s.ListClaims(ctx, manager.ListClaimsRequest{Workload: req.Workload})
		if err != nil {
			return manager.ReleaseResult{}, err
		}
		for _, claim := range list.Claims {
			volumes[claim.Volume] = true
		}
		res, err := s.TearDown(ctx, req)
		if err != nil || len(res.Releasing) > 0 {
			return res, err
		}
		for _, req.Volume = range slices.Sorted(maps.Keys(volumes)) {
			again, err := s.TearDown(ctx, req)
			if err != nil {
				return res, err
			}
			res.Releasing = append(res.Releasing, again.Releasing...)
		}
		return res, nil
	}
}

func drainCommand(a *app) *cobra.Command {
	var req manager.DrainRequest
	var wait bool
	cmd := &cobra.Command{
		Use:   "drain",
		Short: "Release every volume on this node",
		Long:  "Release every claim on this node and detach every volume. The status is 1 if one stays attached.",
		Example: `  berth drain --wait --timeout 2m
  berth drain --keep-claims`,
		Args: operands,
		RunE: func(cmd *cobra.Command, _ []string) error {
			res, err := a.release(cmd.Context(), wait, func(ctx context.Context) (manager.ReleaseResult, error) {
				return call(ctx, a, "", service.Drain, req)
			})
			if err != nil {
				return err
			}
			return errors.Join(reportReleased(a.out, res), failIf(len(res.Releasing) > 0))
		},
	}
	cmd.Flags().BoolVar(&req.KeepClaims, "keep-claims", false, "keep the claims for 'berth recover' to restore, as for a shutdown")
	cmd.Flags().BoolVar(&wait, "wait", false, "keep trying until every volume is detached")
	return cmd
}

// release calls attempt, and with wait repeats it until nothing is left. It
// does not ask the manager to wait, which would keep the root locked against
// the very command that can end the wait.
func (a *app) release(ctx context.Context, wait bool, attempt func(context.Context) (manager.ReleaseResult, error)) (total manager.ReleaseResult, err error) {
	if !wait {
		return attempt(ctx)
	}
	line := a.out.statusLine()
	defer line.clear()
	err = a.bounded(ctx, func(ctx context.Context) error {
		var obstacle error
		_, err := backoff.Retry(ctx, func() (manager.ReleaseResult, error) {
			res, err := attempt(ctx)
			total.Released += res.Released
			total.Unmounted += res.Unmounted
			switch {
			case err != nil && obstacle != nil && ctx.Err() != nil:
			case errors.Is(err, volume.ErrInUse), errors.Is(err, volume.ErrUnavailable):
				obstacle = err
			case err != nil || len(res.Releasing) == 0:
				obstacle = nil
				return res, backoff.Permanent(err)
			default:
				obstacle = fmt.Errorf("%s is still releasing: %s", res.Releasing[0].Name, res.Releasing[0].Error)
			}
			line.show(advice.Text(obstacle))
			return res, obstacle
		}, backoff.WithBackOff(backoff.NewConstantBackOff(retryInterval)), backoff.WithMaxElapsedTime(0))
		return cmp.Or(obstacle, err) // what held it up says more than the end of the wait
	})
	return total, err
}

func reportReleased(out *console, res manager.ReleaseResult) error {
	out.warnEach("is still releasing", res.Releasing)
	return out.report(res, "released %s%s", count(res.Released, "claim"),
		when(res.Unmounted > 0, ", and unmounted "+count(res.Unmounted, "volume")+": `berth recover` restores the claims"))
}
