package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Outcome is how one volume's recovery went.
type Outcome struct {
	Name string
	// Busy says that the volume was in use or had unfinished work.
	Busy bool
	// Lost says how another node took the volume, if that came to light.
	Lost string
	// Failed will be tried again. So will Releasing, which says what still holds
	// the volume. Stalled waits for a person.
	Failed, Releasing, Stalled error
	expired                    *record.Volume
}

// Recover brings every volume to what its records want.
func (r *Runner) Recover(ctx context.Context) ([]Outcome, error) {
	here, err := r.Store.Local.Parts(ctx, record.Nodes, 1)
	if err != nil {
		return nil, err
	}
	work, outcomes, err := r.unfinished(ctx)
	if err != nil {
		outcomes = append(outcomes, Outcome{Name: "catalog", Failed: err})
		r.Retries.Add(wholeCatalog)
	} else if r.Store.Cluster != nil {
		_ = r.Members.Supersede(ctx) // a failure only keeps the cluster at its format
	}
	names := slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(here, maps.Keys(work)))))
	return append(outcomes, sched.Map(r.Workers, names, func(name string) Outcome {
		// A backend that is at work gets a little time, and is then left to the retries.
		const patience = 3 * time.Second
		poll, began := r.Workers.Poller(), r.Workers.Clock.Now()
		first, waiting := r.resume(ctx, name, work[name], true)
		if first.expired != nil { // which an agent sees to by itself
			first.Stalled = cmp.Or(first.Stalled, r.purge(ctx, first.expired))
		}
		o := first
		for waiting && r.Workers.Clock.Since(began) < patience && poll(ctx) {
			o, waiting = r.resume(ctx, name, work[name], true)
		}
		o.Busy, o.Lost = first.Busy, cmp.Or(first.Lost, o.Lost)
		return o
	})...), nil
}

// unfinished returns the volumes that the catalog has work on for this node, each
// with its unfinished snapshots, and an outcome for each damaged record.
func (r *Runner) unfinished(ctx context.Context) (work map[string][]Subject, damaged []Outcome, err error) {
	volumes, keys, err := r.Store.Catalog.Volumes(ctx)
	if err != nil {
		return nil, nil, err
	}
	work = map[string][]Subject{}
	for _, v := range volumes {
		if s := (&Subject{Volume: *v}); r.ours(s) && (len(s.Pending()) > 0 || v.Inline || len(v.Holds) > 0) || v.ScratchOf == r.Store.Self.Root || r.expired(v) || r.unmirrored(v) {
			work[v.Name] = nil
		}
	}
	for _, key := range keys {
		damaged = append(damaged, Outcome{Name: r.Store.Catalog.NameOfDamaged(ctx, key), Failed: record.Damaged(key)})
	}
	snapshots, keys, err := r.Store.Catalog.Snapshots(ctx)
	for _, snapshot := range snapshots {
		if s := (Subject{Snapshot: *snapshot}); r.ours(&s) && len(s.Pending()) > 0 {
			work[snapshot.Source.Name] = append(work[snapshot.Source.Name], s)
		}
	}
	for _, key := range keys {
		damaged = append(damaged, Outcome{Name: record.Part(key, 1), Failed: record.Damaged(key)})
	}
	return work, damaged, err
}

// resume does all that there is to do for one volume and the given snapshots.
// Only a recovery that was asked for restores the claims of a drained volume.
func (r *Runner) resume(ctx context.Context, name string, snapshots []Subject, asked bool) (_ Outcome, waiting bool) {
	o, err := ladder.With(ctx, r.Ladder, name, func(ctx context.Context, v *ladder.Volume) (o Outcome, err error) {
		n := v.State
		if n.Drained = n.Drained && !asked; n.Unusable != nil || n.Drained {
			return o, n.Unusable
		}
		if o.Busy = n.OnLadder(); o.Busy {
			wasLost := n.Lost != ""
			if err = n.Conclude(ctx, v.Converge(ctx)); len(n.Live) == 0 && errors.Is(err, volume.ErrInUse) {
				o.Releasing, err = err, nil
			}
			if r.Uses.Refresh(name); !wasLost { // an earlier process may have ended before it could publish
				o.Lost = n.Lost
			}
		} else if asked {
			err = n.Conclude(ctx, nil) // an error of the past goes off show
		}
		j := &job{Runner: r, locked: v}
		err = cmp.Or(err, j.tidy(ctx, &o), j.resume(ctx, &o))
		if r.unmirrored(&j.Volume) { // which the work just done may have made it
			err = cmp.Or(err, j.mirror(ctx))
		}
		for _, subject := range snapshots {
			j.Subject = subject
			err = cmp.Or(err, j.resume(ctx, &o))
		}
		return o, err
	})
	if o.Name, waiting = name, errors.Is(err, errWaiting); errors.Is(err, record.ErrNewer) {
		o.Stalled = err
	} else if !waiting {
		o.Failed = err
	}
	// Only a person can remove the cause of some errors.
	if err != nil && (store.OutOfReach(err) || !errs.IsAny(err, volume.ErrNeedsRepair, volume.ErrUnsupported)) {
		r.Retries.Add(name)
	}
	return o, waiting
}

// tidy reads the volume's record, and removes the hold or the record that an interrupted release left.
func (j *job) tidy(ctx context.Context, o *Outcome) error {
	err := j.use(j.Store.Catalog.Volume(ctx, j.locked.Name))
	switch v := &j.Volume; {
	case errors.Is(err, store.ErrNoVolume):
		return j.locked.Clear(ctx)
	case store.OutOfReach(err): // which is reported once, and not for each volume
		j.Retries.Add(wholeCatalog)
		return nil
	case err != nil || j.locked.State.OnLadder():
		return err
	case j.Holds.Mine(v): // a commit that got no answer took effect after all
		o.Busy = true
		if _, err := j.Holds.Yield(ctx, v.ID); err != nil {
			return err
		}
	}
	if j.expired(&j.Volume) {
		o.Busy, o.expired = true, new(j.Volume)
	}
	if j.Volume.Inline && j.ours(&j.Subject) || j.Volume.ScratchOf == j.Store.Self.Root && j.Volume.Phase != record.Deleting {
		o.Busy = true
		return j.dispose(ctx)
	}
	return nil
}

// resume drives the record's pending work, as far as it is this node's and goes on unasked.
func (j *job) resume(ctx context.Context, o *Outcome) (err error) {
	if len(j.Pending()) > 0 {
		err = j.reload(ctx)
	}
	// Nothing is done to contents that are half wiped or half repaired.
	halted := slices.ContainsFunc(j.Pending(), func(work Work) bool { return work.Stalled || work.Manual })
	for _, work := range j.Pending() {
		if err != nil || !j.ours(&j.Subject) {
			break
		} else if o.Busy = true; !halted && work.kind.pending(&j.Subject) {
			err = j.drive(ctx, work.kind.operation)
		}
	}
	if errors.Is(err, volume.ErrInUse) { // it waits for an unmount, and is retried meanwhile
		o.Stalled, err = err, nil
	}
	for _, work := range j.Pending() {
		if j.ours(&j.Subject) && (work.Stalled || work.Manual) {
			o.Stalled, err = stalled{work, j.locked.Name}, nil
		}
	}
	return err
}

// stalled is the error for work on a volume that waits for a person.
type stalled struct {
	work   Work
	volume string
}

func (s stalled) Error() string {
	return fmt.Sprintf("its %s is unfinished (%s): repeat the request, or %v", s.work.Name, cmp.Or(s.work.Error, "it was interrupted"), volume.DoCancel.On(s.volume))
}

func (s stalled) Unwrap() error { return volume.ErrNeedsRepair }

func (s stalled) Remedies() []volume.Remedy {
	return append(slices.Clone(s.work.Remedies), volume.DoCancel.On(s.volume))
}
