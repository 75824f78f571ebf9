package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// snapshotDeletion destroys a backend's snapshot, and then its record.
type snapshotDeletion struct{}

// DeleteSnapshot destroys the snapshot that was read, or with forget only drops its record.
func (r *Runner) DeleteSnapshot(ctx context.Context, s *record.Snapshot, forget bool) (Result, error) {
	return r.run(ctx, s.Source.Name, func(ctx context.Context, j *job) (operation, error) {
		j.Snapshot = *s
		if err := j.reload(ctx); err != nil || !j.isSnapshot() {
			return nil, err
		}
		if j.Existed, j.Kept, j.Handle = true, forget, j.Snapshot.Handle; forget {
			return nil, snapshotDeletion{}.removeRecord(ctx, j)
		}
		_, err := j.locked.Set.Describe(ctx, s.Plugin, volume.CanSnapshot)
		if err := cmp.Or(j.Holds.CheckReach(s.LocalTo), err); err != nil {
			return nil, err
		}
		volumes, _, err := j.Store.Catalog.Volumes(ctx)
		for _, v := range volumes {
			if v.Phase == record.Creating && v.FromSnapshot != nil && v.FromSnapshot.Tags.Token == s.Tags.Token {
				err = volume.Errorf(volume.ErrInUse, "volume %s is being restored from snapshot %s: wait for that, or %v", v.Name, s.Tags.Name, volume.DoCancel.On(v.Name))
			}
		}
		if err != nil {
			return nil, err
		}
		return snapshotDeletion{}, snapshotDeletion{}.mark(ctx, j)
	})
}

func (snapshotDeletion) mark(ctx context.Context, j *job) error {
	j.first = j.Snapshot.Phase == record.Ready
	err := j.updateSnapshot(ctx, "snapshot-deleting", func(s *record.Snapshot) error {
		s.Phase, s.Actor, s.Error = record.Deleting, j.Store.Self, ""
		return nil
	})
	if err != nil {
		j.Retries.Add(j.locked.Name) // the commit may have taken effect
	}
	return err
}

// discard deletes a snapshot that is not ready.
func (d snapshotDeletion) discard(ctx context.Context, j *job) error {
	if err := d.mark(ctx, j); err != nil {
		return err
	}
	return j.drive(ctx, d)
}

func (snapshotDeletion) pending(s *Subject) bool { return s.Snapshot.Phase == record.Deleting }

func (d snapshotDeletion) step(ctx context.Context, j *job) error {
	err := d.atBackend(ctx, j)
	ctx, cancel := j.Workers.Detach(ctx)
	defer cancel()
	if err == nil {
		return d.removeRecord(ctx, j)
	}
	switch err = fmt.Errorf("snapshot %s: %w", j.Snapshot.Tags.Name, err); {
	case !j.Snapshot.Ready || !refused(err, j.first): // and nothing tells whether it is still there
		return errStillMarked(j.locked.Name, err)
	case d.unmark(ctx, j) == nil:
		return err
	}
	return volume.Errorf(errStall, "%w", err)
}

func (snapshotDeletion) atBackend(ctx context.Context, j *job) error {
	p, err := j.locked.Set.Describe(ctx, j.Snapshot.Plugin, volume.CanSnapshot)
	if err != nil {
		return volume.NoEffect(err)
	}
	if err := p.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{Snapshot: j.Snapshot.Snapshot}); j.Snapshot.Handle != "" || !errors.Is(err, volume.ErrUnsupported) {
		return err
	}
	// The backend cannot search by token, so the call is replayed to learn the handle.
	cut, err := snapshotting{}.cut(ctx, j, j.locked.LiveDevice())
	if madeNothing(err) {
		return nil
	} else if err != nil {
		return err
	} else if err := (snapshotting{}).note(ctx, j, cut, false); err != nil {
		return err
	}
	return p.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{Snapshot: j.Snapshot.Snapshot})
}

func (snapshotDeletion) removeRecord(ctx context.Context, j *job) error {
	err := j.updateSnapshot(ctx, "snapshot-deleted", func(*record.Snapshot) error { return store.ErrRemove })
	if err == nil {
		j.Snapshot = record.Snapshot{}
	}
	return err
}

func (snapshotDeletion) unmark(ctx context.Context, j *job) error {
	return j.updateSnapshot(ctx, "result", func(s *record.Snapshot) error {
		s.Phase, s.Error = record.Ready, ""
		return nil
	})
}

func (d snapshotDeletion) abort(ctx context.Context, j *job) (string, error) {
	s := j.Snapshot
	if s.Ready {
		return fmt.Sprintf("snapshot %s is kept, unless the backend had begun to destroy it", s.Tags.Name), d.unmark(ctx, j)
	}
	brief, cancel := context.WithTimeout(ctx, lastTry)
	defer cancel()
	if d.atBackend(brief, j) == nil {
		return fmt.Sprintf("nothing of snapshot %s is left", s.Tags.Name), d.removeRecord(ctx, j)
	}
	return fmt.Sprintf("the name is free, but plugin %s may still have a snapshot with %s in its name or tags", s.Plugin, s.Tags.Token), d.removeRecord(ctx, j)
}
