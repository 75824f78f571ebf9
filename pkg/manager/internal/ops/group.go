package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// MaxGroup is the most volumes that can be snapshotted together, for one commit records them all.
const MaxGroup = 32

// CreateSnapshots cuts a snapshot of each volume at one instant, as NAME.VOLUME: all or
// none. Each is an ordinary snapshot operation, but for the first step, which they take
// together. After a crash before its end, none has a handle, and so all are deleted.
func (r *Runner) CreateSnapshots(ctx context.Context, volumes []string, request SnapshotRequest) (results []Result, err error) {
	sorted := slices.Compact(slices.Sorted(slices.Values(volumes)))
	if len(volumes) == 0 || len(volumes) > MaxGroup || len(sorted) < len(volumes) {
		return nil, volume.Errorf(volume.ErrInvalid, "name from 1 to %d volumes, each once", MaxGroup)
	}
	member := func(name string) SnapshotRequest {
		return SnapshotRequest{Volume: name, Name: request.Name + "." + name, Parameters: request.Parameters, NoFreeze: request.NoFreeze}
	}
	for _, name := range sorted { // a volume that is being cloned takes locks in another order
		if v, err := r.Store.Catalog.Volume(ctx, name); err != nil || v.CheckReady() != nil {
			return nil, fmt.Errorf("volume %s: %w", name, cmp.Or(err, cmp.Or(v, &record.Volume{}).CheckReady()))
		}
	}
	existed, err := ladder.With(ctx, r.Ladder, sorted[0], func(ctx context.Context, first *ladder.Volume) (existed bool, err error) {
		var lockRest func(locked []*ladder.Volume) error
		lockRest = func(locked []*ladder.Volume) (err error) {
			if len(locked) == len(sorted) {
				existed, err = r.cutTogether(ctx, locked, member)
				return err
			}
			return r.WithOther(ctx, sorted[len(locked)], func(_ context.Context, v *ladder.Volume) error { return lockRest(append(locked, v)) })
		}
		err = lockRest([]*ladder.Volume{first})
		return existed, err
	})
	if err != nil {
		return nil, err
	}
	for _, name := range volumes { // this waits until each is ready
		result, waitErr := r.CreateSnapshot(ctx, member(name))
		if waitErr == nil && !result.Existed { // it has just cut a new one
			waitErr = volume.Errorf(volume.ErrConflict, "the snapshot of volume %s failed or was cancelled meanwhile: try again", name)
		}
		result.Existed, err = existed, cmp.Or(err, waitErr)
		results = append(results, result)
	}
	if err == nil || existed || !answered(err) {
		return results, err
	}
	for _, result := range results {
		if result.isSnapshot() {
			_, deleteErr := r.DeleteSnapshot(ctx, &result.Snapshot, false)
			err = errors.Join(err, deleteErr)
		}
	}
	return nil, err
}

func (r *Runner) cutTogether(ctx context.Context, locked []*ladder.Volume, member func(string) SnapshotRequest) (existed bool, err error) {
	var jobs []*job
	var cuts []snapshotting
	var insertions []kv.Change
	for _, v := range locked {
		j := &job{Runner: r, locked: v}
		op, err := planSnapshot(v.Trace(ctx), j, member(v.Name))
		if err != nil {
			return false, fmt.Errorf("volume %s: %w", v.Name, err)
		} else if len(jobs) > 0 && j.Existed != existed {
			return false, volume.Errorf(volume.ErrConflict, "only some of those snapshots exist, so they would not be of one instant: choose another name")
		}
		if len(locked) > 1 && !j.Existed && !op.noFreeze && op.source.Block && hasWriter(op.source) {
			return false, volume.Errorf(volume.ErrInUse, "volume %s is a raw block volume in use, which cannot be frozen for the group's instant: release it, or pause its writer and take the snapshots with no freeze", v.Name)
		}
		existed, jobs, cuts = j.Existed, append(jobs, j), append(cuts, op)
		insertions = append(insertions, store.PutNew(record.Snapshots+j.Snapshot.Tags.Name, j.Snapshot))
	}
	if existed {
		return true, nil
	} else if err = r.Store.Catalog.Save(ctx, "snapshot-creating", locked[0].Name, insertions...); errors.Is(err, kv.ErrChanged) {
		return false, errNameTaken(jobs[0].Snapshot.Tags.Name)
	} else if err == nil {
		err = cutAll(ctx, jobs, cuts)
	}
	if err != nil {
		undoAll(ctx, jobs)
	}
	return false, err
}

func hasWriter(v *record.Volume) bool {
	for _, hold := range v.Holds {
		if !hold.ReadOnly {
			return true
		}
	}
	return false
}

// cutAll freezes no volume before all are ready for that, and cuts no snapshot before
// every volume is frozen. From then on each is as it was at that instant, and can be
// thawed as soon as its own is cut.
func cutAll(ctx context.Context, jobs []*job, ops []snapshotting) error {
	group, ctx := errgroup.WithContext(ctx)
	var ready, frozen sync.WaitGroup
	ready.Add(len(jobs))
	frozen.Add(len(jobs))
	var failed atomic.Bool
	cuts, was := make([]volume.Snapshot, len(jobs)), make([]*record.Snapshot, len(jobs))
	for i, j := range jobs {
		was[i] = &j.Snapshot
		group.Go(func() (err error) {
			ctx, end := j.track(j.locked.Trace(ctx), j.locked.Name, "snapshot")
			defer func() { end(err) }()
			// A volume that fails, or that needs no freeze, must not keep the others waiting.
			isReady := sync.OnceFunc(ready.Done)
			arrive := sync.OnceFunc(func() { isReady(); frozen.Done() })
			defer arrive()
			together := func() { isReady(); ready.Wait() }
			err = j.locked.Copy(ctx, ops[i].source, ladder.Copy{NoFreeze: ops[i].noFreeze, BeforeFreeze: together, Make: func(ctx context.Context, device volume.Device, quiesced bool) (err error) {
				arrive()
				if frozen.Wait(); failed.Load() { // the one that failed has the error
					return nil
				}
				j.Snapshot.Quiesced = quiesced
				cuts[i], err = ops[i].cut(ctx, j, device)
				return err
			}})
			if err != nil {
				failed.Store(true)
				return fmt.Errorf("volume %s: %w", j.locked.Name, err)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	ctx, cancel := jobs[0].Workers.Detach(ctx)
	defer cancel()
	for i, j := range jobs {
		if !cuts[i].Ready { // the caller may not wait for it
			j.Retries.Add(j.locked.Name)
		}
	}
	_, err := jobs[0].Store.Catalog.UpdateSnapshots(ctx, "snapshot-cut", was, func(i int, s *record.Snapshot) error { return noteCut(jobs[i], s, cuts[i], was[i].Quiesced) })
	return err
}

func undoAll(ctx context.Context, jobs []*job) {
	ctx, cancel := jobs[0].Workers.Detach(ctx)
	defer cancel()
	for _, j := range jobs {
		if j.reload(ctx) != nil || j.isSnapshot() && (snapshotDeletion{}).discard(j.locked.Trace(ctx), j) != nil {
			j.Retries.Add(j.locked.Name)
		}
	}
}
