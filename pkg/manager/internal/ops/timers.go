package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// runTimers destroys the deleted volumes whose time is up, and takes the scheduled
// snapshots, until ctx ends. Every agent of a cluster does so, and the catalog lets
// one of them have each piece of work.
func (r *Runner) runTimers(ctx context.Context) {
	go r.Store.Feed.Watch(ctx, record.Timed, func(string) { r.timed.Add("") })
	for r.timed.Add(""); ctx.Err() == nil; {
		for range r.timed.Take(ctx) {
			ids, err := r.Store.Catalog.Parts(ctx, record.Timed, 1)
			if err != nil {
				r.Workers.Clock.AfterFunc(5*time.Second, func() { r.timed.Add("") })
			}
			for _, id := range ids {
				r.timers.AddAt(id, r.Workers.Clock.Now())
			}
		}
	}
}

// tick does what is due for one volume, and asks to be called when more will be.
func (r *Runner) tick(ctx context.Context, id string) {
	ctx, now := store.WithCaller(ctx, "timer", ""), r.Workers.Clock.Now()
	v, _, err := r.Store.Catalog.ByID(ctx, id)
	switch {
	case errs.IsAny(err, store.ErrNoVolume, record.ErrNewer, record.ErrDamaged):
		return
	case err != nil:
	case v.Deleted != nil && v.Phase != record.Ready: // the deletion under way may yet be refused
		r.timers.AddAt(id, now.Add(time.Minute))
	case v.Phase != record.Ready || r.Holds.CheckReach(v.LocalTo) != nil:
		return
	case v.Deleted != nil && now.Before(v.Deleted.Until):
		r.timers.AddAt(id, v.Deleted.Until)
	case v.Deleted != nil:
		err = r.purge(ctx, v)
	case v.Policy.SnapshotEvery > 0:
		due := now.Truncate(v.Policy.SnapshotEvery)
		r.timers.AddAt(id, due.Add(v.Policy.SnapshotEvery))
		err = r.takeScheduled(ctx, v, due)
	}
	if err != nil {
		r.logUnfinished(ctx, id, err)
		r.timers.AddAt(id, now.Add(time.Minute))
	}
}

// expired reports whether this node should destroy a deleted volume now.
func (r *Runner) expired(v *record.Volume) bool {
	return v.Deleted != nil && v.Phase == record.Ready && !r.Workers.Clock.Now().Before(v.Deleted.Until) && r.Holds.CheckReach(v.LocalTo) == nil && v.CheckKnown() == nil
}

// purge destroys a deleted volume whose time is up. The caller holds no lock.
func (r *Runner) purge(ctx context.Context, v *record.Volume) error {
	// After a crash in a rollback or a move, the name's receipt may still lead to this
	// storage. One that is still under way has the name's lock, and writes both receipts.
	_, err := ladder.With(ctx, r.Ladder, v.Deleted.Name, func(ctx context.Context, _ *ladder.Volume) (none struct{}, _ error) {
		if successor, err := r.Store.Catalog.Volume(ctx, v.Deleted.Name); err == nil {
			if receipt, _ := r.Store.Root.Receipt(successor.ID); receipt != nil && receipt.Volume != nil && receipt.Volume.Handle == v.Handle {
				return none, r.keepReceipt(successor)
			}
		}
		return none, nil
	})
	if err != nil {
		return err
	}
	return r.destroyDeleted(ctx, v)
}

func (r *Runner) destroyDeleted(ctx context.Context, v *record.Volume) error {
	result, err := r.Delete(ctx, v.Name, DeleteRequest{})
	if err == nil && result.Existed || err != nil && !errors.Is(err, volume.ErrInUse) { // which may last for as long as its snapshots do
		r.Store.History.Add(ctx, v.Deleted.Name, "Purge", v.Name, err)
	}
	return err
}

// takeScheduled takes the snapshot of one period, which is named for its start, and
// then deletes the oldest of those that were taken so.
func (r *Runner) takeScheduled(ctx context.Context, v *record.Volume, due time.Time) error {
	if len(v.Holds) > 0 && !r.Holds.Mine(v) { // only a holder can freeze it
		return nil
	}
	name := fmt.Sprintf("%.200s.auto-%s", v.Name, due.UTC().Format("20060102T150405Z"))
	if have, err := r.Store.Catalog.Snapshot(ctx, name); have == nil && err == nil && due.After(v.Created) {
		result, err := r.CreateSnapshot(ctx, SnapshotRequest{Volume: v.Name, Name: name, Scheduled: true})
		if errors.Is(err, errTaken) || result.Existed {
			return nil
		} else if r.Store.History.Add(ctx, v.Name, "CreateSnapshot", name, err); err != nil {
			return err
		}
	}
	snapshots, _, err := r.Store.Catalog.Snapshots(ctx)
	snapshots = slices.DeleteFunc(snapshots, func(s *record.Snapshot) bool { return !s.Scheduled || s.Source.ID != v.ID || s.Phase != record.Ready })
	slices.SortFunc(snapshots, func(a, b *record.Snapshot) int { return b.Created.Compare(a.Created) })
	for _, s := range snapshots[min(len(snapshots), v.Policy.SnapshotKeep):] {
		result, deleteErr := r.DeleteSnapshot(ctx, s, false)
		if err = cmp.Or(err, deleteErr); result.Existed {
			r.Store.History.Add(ctx, v.Name, "DeleteSnapshot", s.Tags.Name, deleteErr)
		}
	}
	return err
}
