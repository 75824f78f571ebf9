package ops

import (
	"cmp"
	"context"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// wiping erases a volume's device. The volume cannot be mounted or copied meanwhile.
type wiping struct{}

// Wipe erases all contents of a volume that has no claims.
func (r *Runner) Wipe(ctx context.Context, name string) (Result, error) {
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		if _, err := j.findWritable(ctx, volume.CanWipe); err != nil {
			return nil, err
		}
		return wiping{}, cmp.Or(j.Volume.CheckUnprotected(), j.locked.Vacate(ctx))
	})
}

func (wiping) pending(s *Subject) bool {
	return s.Volume.Contents == record.Wiping && s.Volume.Phase == record.Ready
}

func (wiping) step(ctx context.Context, j *job) error {
	return j.onDevice(ctx, func(p *backend.Plugin, n *store.NodeState) error {
		before := j.Volume
		err := j.locked.UpdateHeld(ctx, "wiping", func(v *record.Volume, _ *record.Hold) {
			v.Contents = record.Wiping
			j.takeUp(v)
		})
		if err != nil {
			return err
		}
		if err = p.Wipe(ctx, volume.WipeRequest{Volume: before.Volume, Device: n.Device}); errs.IsAny(err, volume.ErrNoEffect, volume.ErrInUse) {
			ctx, cancel := j.Workers.Detach(ctx)
			defer cancel()
			return cmp.Or(j.locked.UpdateHeld(ctx, string(before.Contents), func(v *record.Volume, _ *record.Hold) { v.Contents = before.Contents }), err)
		} else if err != nil {
			return err
		}
		j.Log.Info("wiped", "volume", before.Name)
		return j.locked.UpdateHeld(ctx, "wiped", func(v *record.Volume, _ *record.Hold) {
			v.Contents, v.Tenure, v.FormatEpoch, v.Repair = record.Blank, "", 0, ""
			v.Fresh, v.Repairing, v.Behind, v.Filled = false, false, false, true
		})
	})
}

func (wiping) abort(ctx context.Context, j *job) (string, error) {
	const left = "a wipe was cancelled, and may have erased any part of the contents"
	return left, j.set(ctx, "wipe-cancelled", func(v *record.Volume) {
		if v.Contents == record.Wiping {
			v.Contents, v.Repair = record.Formatted, left
		}
	})
}
