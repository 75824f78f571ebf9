package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Forgotten is the result of [Runner.Forget].
type Forgotten struct {
	// Volume is the record that was dropped, if it could be read.
	Volume  *record.Volume
	Existed bool
	// Abandoned lists, for people, what force left in place.
	Abandoned []string
}

// Forget drops the record of a volume, and leaves the backend volume as it is.
func (r *Runner) Forget(ctx context.Context, name string, force, onlyIfOurs bool) (Forgotten, error) {
	return ladder.With(ctx, r.Ladder, name, func(ctx context.Context, locked *ladder.Volume) (Forgotten, error) {
		j := &job{Runner: r, locked: locked}
		v, err := r.Store.Catalog.Volume(ctx, name)
		if err == nil && wasReady(v) && v.Policy.Protect {
			return Forgotten{}, v.CheckUnprotected()
		} else if err == nil && onlyIfOurs && !r.madeOrUsedHere(v) {
			return Forgotten{}, volume.Errorf(volume.ErrConflict, "this node neither imported it nor used it last, so it is kept: %v to drop its record all the same", volume.DoForget.On(name))
		} else if force && (err == nil || errs.IsAny(err, store.ErrNoVolume, record.ErrDamaged)) {
			return forgetByForce(ctx, j, v, errors.Is(err, record.ErrDamaged))
		} else if err := j.use(v, err); err != nil {
			return Forgotten{}, errs.Ignore(err, store.ErrNoVolume)
		} else if v.Phase != record.Ready {
			return Forgotten{}, volume.Errorf(volume.ErrConflict, "its state is %s: %v to finish that, %v, or %v", v.Phase, volume.DoRecover.Here(), volume.DoCancel.On(name), volume.DoForce.Here())
		} else if err := locked.Vacate(ctx); err != nil {
			return Forgotten{}, err
		}
		// The check and the removal are one transaction, lest another node take it between them.
		return Forgotten{Volume: v, Existed: true}, j.dropRecord(ctx, true, ownership.CheckUnheld)
	})
}

func forgetByForce(ctx context.Context, j *job, v *record.Volume, damaged bool) (Forgotten, error) {
	n := j.locked.State
	result := Forgotten{Volume: v, Existed: v != nil || damaged || n.OnLadder() || n.Unusable != nil}
	abandon := func(format string, args ...any) {
		result.Abandoned = append(result.Abandoned, fmt.Sprintf(format, args...))
	}
	if errors.Is(n.Unusable, record.ErrNewer) {
		return result, n.Unusable
	}
	_, _ = j.locked.TearDown(ctx, "", "") // what it cannot undo is listed below
	if err := ctx.Err(); err != nil {
		return result, err
	} else if n.Unusable != nil {
		abandon("whatever this node has mounted or attached, as its records are damaged")
	}
	for _, claim := range slices.Concat(n.Live.Sorted(), n.Released.Sorted()) {
		abandon("workload %s's mount at %s", claim.Workload, claim.Path)
	}
	if n.Top >= record.Mounted {
		abandon("the mount at %s", j.locked.GlobalPath())
	}
	if n.Above.Path != "" {
		abandon("the device %s, which is the open layer %s", n.Above.Path, n.Volume.Layer.Name)
	}
	if n.Top >= record.Connected && n.Device.Path != "" {
		abandon("the device %s", n.Device.Path)
	}
	if p, err := j.locked.Set.Plugin(n.Volume.Plugin); n.Top >= record.Attached && (err != nil || p.Attach != nil) {
		abandon("this node's attachment at the backend")
	}
	if err := n.Erase(ctx); err != nil || v == nil && !damaged {
		return result, err
	} else if damaged {
		abandon("the backend volume, whose record is damaged: a discovery finds it")
		return result, j.Store.Catalog.RemoveDamaged(ctx, j.locked.Name)
	}
	if j.Volume = *v; v.Phase != record.Ready {
		abandon("whatever the backend holds with the token %s, as the volume's state was %s", v.ID, v.Phase)
	}
	if err := j.dropRecord(ctx, true, nil); err != nil || j.Store.Cluster == nil {
		return result, err
	}
	for _, node := range j.Holds.Others(v) {
		abandon("node %s's hold, which that node releases when it next recovers", node)
		j.Members.Notify(ctx, node)
	}
	return result, nil
}
