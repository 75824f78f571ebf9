package ops

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Settings are what [Runner.Update] can change.
type Settings struct {
	backend.Options
	Context map[string]string
}

func settingsOf(v *record.Volume) Settings {
	return Settings{backend.Options{Spec: v.Spec, ClaimDefaults: v.Defaults, Labels: v.Labels, Policy: v.Policy}, v.Context}
}

// Update changes a volume's settings. Its access mode needs it to be unused, and with
// ifUnused so does any change.
func (r *Runner) Update(ctx context.Context, name string, ifUnused bool, change func(*Settings)) (Result, error) {
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		if err := j.use(j.locked.Find(ctx)); err != nil {
			return nil, err
		}
		before := j.Volume
		was := settingsOf(&before)
		now, err := changed(ctx, j, was, change)
		if err != nil {
			return nil, err
		} else if j.Unchanged = record.Same(now, was); j.Unchanged {
			return nil, j.mirror(ctx)
		}
		if ifUnused = ifUnused || now.Access != was.Access; ifUnused {
			if err := j.locked.Vacate(ctx); err != nil {
				return nil, err
			}
		}
		err = j.update(ctx, "updated", func(v *record.Volume) error {
			if err := v.CheckReady(); err != nil {
				return err
			} else if ifUnused && len(v.Holds) > 0 {
				return ownership.CheckUnheld(v)
			} else if !record.Same(settingsOf(v), settingsOf(&before)) || v.Name != before.Name {
				return volume.Errorf(volume.ErrUnavailable, "another node has just changed it: try again")
			}
			v.Spec, v.Defaults, v.Labels, v.Policy, v.Context = now.Spec, now.ClaimDefaults, now.Labels, now.Policy, now.Context
			v.Quiesced, v.Updated, v.Unmirrored = v.Quiesced && v.Access.ReadOnly(), true, true
			return nil
		})
		if err != nil {
			return nil, err
		}
		n := j.locked.State
		if was.Labels, was.Policy = now.Labels, now.Policy; !record.Same(now, was) && (len(j.Volume.Holds) > 0 || n.Claimed()) {
			volume.Warn(ctx, "it is in use, so the change takes effect once its claims have been released")
		}
		if n.Volume.ID == before.ID {
			n.Use(&j.Volume)
		}
		return nil, cmp.Or(n.Checkpoint(ctx, "updated"), j.mirror(ctx))
	})
}

// changed returns the settings after a change, checked as those of a new volume are.
func changed(ctx context.Context, j *job, was Settings, change func(*Settings)) (now Settings, err error) {
	now, now.Labels = was, maps.Clone(was.Labels)
	if change(&now); now.Policy != was.Policy && j.Volume.Temporary() {
		return now, volume.Errorf(volume.ErrInvalid, "it lasts only as long as its claims, and takes no policy: clone it to keep its data")
	} else if now.Policy.SnapshotEvery > 0 && was.Policy.SnapshotEvery == 0 {
		if _, err := j.locked.Set.Describe(ctx, j.Volume.Plugin, volume.CanSnapshot); err != nil {
			return now, err
		}
	}
	now.Options, err = now.Normalized()
	if err = cmp.Or(err, backend.CheckPairs("the context", now.Context)); err != nil || record.Same(now.Spec, was.Spec) {
		return now, cmp.Or(err, now.Policy.Check())
	}
	p, err := j.locked.Set.Describe(ctx, j.Volume.Plugin)
	if err == nil {
		now.Options, err = p.Resolve(ctx, now.Options, backend.Options{}, volume.PrepareRequest{Name: j.Volume.Name, Blank: j.Volume.Contents == record.Blank})
	}
	return now, err
}

// Rename gives a volume with no claims another name.
func (r *Runner) Rename(ctx context.Context, name, to string) (Result, error) {
	if err := volume.CheckName("volume", to); err != nil {
		return Result{}, err
	}
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		err := j.use(j.locked.Find(ctx))
		if errors.Is(err, store.ErrNoVolume) { // this may be a repeat
			if j.Unchanged = j.use(j.Store.Catalog.Volume(ctx, to)) == nil && j.Volume.FormerName == name; j.Unchanged {
				return nil, j.mirror(ctx)
			}
		}
		if j.Unchanged = to == name; err != nil || j.Unchanged {
			return nil, err
		} else if j.Volume.Temporary() {
			return nil, volume.Errorf(volume.ErrConflict, "it lasts only as long as its claims, and keeps its name")
		} else if err := j.checkIdle(ctx); err != nil {
			return nil, err
		}
		return nil, j.rename(ctx, "renamed", func(v *record.Volume) error {
			v.Name, v.FormerName = to, name
			return v.CheckReady()
		})
	})
}

// checkIdle refuses a volume that is claimed here, or has unfinished work.
func (j *job) checkIdle(ctx context.Context) error {
	if err := j.locked.Vacate(ctx); err != nil {
		return err
	}
	subjects, err := j.subjects(ctx, j.locked.Name)
	for _, subject := range subjects {
		if work := subject.Pending(); len(work) > 0 {
			return volume.Errorf(volume.ErrInUse, "its %s is unfinished: wait for that, or %v", work[0].Name, volume.DoCancel.On(j.locked.Name))
		}
	}
	return err
}

// rename makes a change that gives a volume, which no node holds, another name.
func (j *job) rename(ctx context.Context, what string, change func(*record.Volume) error) error {
	if err := j.locked.Clear(ctx); err != nil {
		return err
	}
	var rescued bool
	err := j.update(ctx, what, func(v *record.Volume) error {
		doomed := v.Deleted != nil || v.ScratchOf != ""
		v.NoteNamed()
		if err := cmp.Or(ownership.CheckUnheld(v), change(v)); err != nil || !doomed {
			return err
		}
		// A crash after the commit must not leave a receipt by which a rebuild would destroy it.
		rescued = true
		return j.keepReceipt(v)
	})
	if err != nil {
		if rescued && j.reload(ctx) == nil {
			_ = j.keepReceipt(&j.Volume) // the other errs on the safe side
		}
		return err
	}
	return j.mirror(ctx)
}

// Undelete gives a deleted volume that is still kept a name again: as, or else its old
// one. Name is its old name, for the one deleted last, or the one that it is kept under.
func (r *Runner) Undelete(ctx context.Context, name, as string) (Result, error) {
	volumes, _, err := r.Store.Catalog.Volumes(ctx)
	volumes = slices.DeleteFunc(volumes, func(v *record.Volume) bool { return v.Deleted == nil || v.Name != name && v.Deleted.Name != name })
	if err != nil || len(volumes) == 0 {
		return Result{}, cmp.Or(err, volume.Errorf(volume.ErrNotFound, "no deleted volume of that name is kept"))
	}
	kept := slices.MaxFunc(volumes, func(a, b *record.Volume) int { return a.Deleted.At.Compare(b.Deleted.At) })
	as = cmp.Or(as, kept.Deleted.Name)
	if err := volume.CheckName("volume", as); err != nil {
		return Result{}, err
	} else if other, _ := r.Store.Catalog.Volume(ctx, as); other != nil && other.ID != kept.ID { // the commit checks again
		return Result{}, volume.Errorf(volume.ErrConflict, "another volume now has the name %s: rename that one, or %v with a free name to come back under", as, volume.DoUndelete.On(name))
	}
	return r.run(ctx, kept.Name, func(ctx context.Context, j *job) (operation, error) {
		j.Volume = *kept
		return nil, j.rename(ctx, "undeleted", func(v *record.Volume) error {
			if v.Name != kept.Name {
				return volume.Errorf(volume.ErrConflict, "it has just been undeleted as %s", v.Name)
			}
			v.Deleted, v.Error = nil, ""
			err := v.CheckReady()
			v.Name = as
			return err
		})
	})
}
