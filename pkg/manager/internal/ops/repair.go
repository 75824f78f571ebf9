package ops

import (
	"cmp"
	"context"
	"errors"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// repairing runs the filesystem's checker.
type repairing struct{}

const notFormatted = "Berth has not formatted the volume yet, so nothing was checked"

// Repair checks a volume's filesystem, and fixes what it safely can.
func (r *Runner) Repair(ctx context.Context, name string) (Result, error) {
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		_, err := j.findWritable(ctx, volume.CanRepair)
		switch v := &j.Volume; {
		case err != nil:
			return nil, err
		case v.Block:
			return nil, volume.Errorf(volume.ErrInvalid, "a raw block volume has no filesystem of Berth's to check")
		case v.Fresh && v.Repair != "": // a repair could only bring back someone else's files
			return nil, ladder.ErrNotCleared
		case v.Fresh: // a look would use up the first attachment, which proves an encrypted disk new
			j.Report, j.Unchanged = notFormatted, true
			return nil, nil
		case j.locked.State.Global.Path != "":
			err = j.locked.Vacate(ctx)
		}
		return repairing{}, err
	})
}

func (repairing) pending(s *Subject) bool {
	return s.Volume.Repairing && s.Volume.Phase == record.Ready
}

func (repairing) step(ctx context.Context, j *job) error {
	return j.onDevice(ctx, func(p *backend.Plugin, n *store.NodeState) error {
		mark := func(ctx context.Context, what string, repairing bool) error {
			return j.locked.UpdateHeld(ctx, what, func(v *record.Volume, _ *record.Hold) {
				v.Repairing = repairing
				j.takeUp(v)
			})
		}
		if err := j.Volume.CheckNotWiping(); err != nil {
			return err
		}
		// An import that may be formatted is on record as blank, whatever it holds.
		if v := &j.Volume; v.Contents == record.Blank && v.Repair == "" && p.Probe != nil {
			if found, err := p.Probe(ctx, volume.ProbeRequest{Volume: n.Volume.Volume, Device: n.Device}); err != nil {
				return err
			} else if found.Blank && !v.Repairing {
				j.Report, j.Unchanged = notFormatted, true
				return nil
			}
		}
		if err := j.locked.OpenLayer(ctx); err != nil {
			return err
		} else if err := mark(ctx, "repairing", true); err != nil {
			return err
		}
		result, err := p.Repair(ctx, volume.RepairRequest{Volume: n.Volume.Volume, Device: n.TopDevice()})
		ctx, cancel := j.Workers.Detach(ctx)
		defer cancel()
		switch j.Report = result.Report; {
		case err == nil:
			return j.locked.SetContents(ctx, record.Formatted, "")
		case errors.Is(err, volume.ErrNeedsRepair):
			return j.locked.NeedsRepair(ctx, err)
		case errs.IsAny(err, volume.ErrNoEffect, volume.ErrUnsupported, volume.ErrInvalid, volume.ErrInUse):
			return cmp.Or(mark(ctx, "result", j.Volume.Repairing), err)
		}
		return err
	})
}

func (repairing) abort(ctx context.Context, j *job) (string, error) {
	return "the filesystem may be partly repaired, and is checked at its next mount", j.set(ctx, "repair-cancelled", func(v *record.Volume) {
		v.Repairing = false
	})
}
