package ops

import (
	"context"
	"errors"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Scratch returns the record of a scratch volume for the claim that is being set up,
// and makes the volume unless that is in use. The volume stays locked until it is
// claimed, so nothing takes it for one that was left behind.
func (r *Runner) Scratch(ctx context.Context, locked *ladder.Volume, request CreateRequest) (*record.Volume, error) {
	j, n := &job{Runner: r, locked: locked}, locked.State
	request.Scratch = true
	if err := backend.Normalize(&request.Request); err != nil {
		return nil, err
	}
	err := j.use(r.Store.Catalog.Volume(ctx, locked.Name))
	switch {
	case store.OutOfReach(err) && len(n.Live) > 0 && n.Volume.ScratchOf != "":
		return new(n.Volume), nil
	case err == nil && j.Volume.ScratchOf != r.Store.Self.Root:
		return nil, volume.Errorf(volume.ErrConflict, "it exists, and is no scratch volume of this node: choose another name")
	case err == nil && len(n.Live) == 0: // what an earlier claim left must not reach this one
		if err = locked.Vacate(ctx); err == nil {
			err = j.dispose(ctx)
		}
	}
	if err := errs.Ignore(err, store.ErrNoVolume); err != nil {
		return nil, err
	}
	op, err := creation{}.begin(ctx, j, request)
	for poll := r.Workers.Poller(); op != nil && err == nil; {
		if err = j.drive(ctx, op); !errors.Is(err, errWaiting) || !poll(ctx) {
			break
		}
		err = nil
	}
	if err == nil && ctx.Err() != nil { // the caller has left, and the retries remove it
		r.Retries.Add(locked.Name)
	}
	return &j.Volume, err
}

// errOtherScratch refuses a request that does not describe the scratch volume in use.
func errOtherScratch(v *record.Volume, size int64) error {
	const kept = "it is a scratch volume in use, and is kept as it is"
	switch {
	case size > v.Size:
		return volume.Errorf(volume.ErrConflict, "%s, with %d bytes, not %d: ask for it as before, or first expand it to that size", kept, v.Size, size)
	case size != 0 && size != v.Request.Size && size != v.Asked && size != v.Size:
		return volume.Errorf(volume.ErrConflict, "%s, with %d bytes, not %d: ask for it as before, as a volume never shrinks", kept, v.Size, size)
	}
	return volume.Errorf(volume.ErrConflict, "%s, with other settings: %v to see them, and ask for it as before", kept, volume.DoShow.On(v.Name))
}

// dispose gets rid of a temporary volume that has no claim here: of an inline one's
// record once no node holds it, and of a scratch one altogether.
func (j *job) dispose(ctx context.Context) error {
	if j.Volume.Inline {
		return errs.Ignore(j.dropRecord(ctx, false, ownership.CheckUnheld), volume.ErrInUse)
	}
	err := j.reload(ctx) // the manager's own may have become a lasting volume
	if err == nil && j.Volume.ScratchOf != j.Store.Self.Root {
		return j.locked.Clear(ctx)
	} else if err == nil {
		err = deletion{}.mark(ctx, j, false)
	}
	if err == nil {
		err = j.drive(ctx, deletion{})
	}
	if errors.Is(err, store.ErrNoVolume) {
		return j.locked.Clear(ctx)
	} else if err != nil {
		j.Retries.Add(j.locked.Name)
	}
	return err
}
