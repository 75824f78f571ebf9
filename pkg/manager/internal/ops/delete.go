package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// deletion destroys a backend volume, and then its record.
type deletion struct{}

// DeleteRequest has the options of [Runner.Delete].
type DeleteRequest struct {
	ID                  string
	OnlyIfOurs, Reclaim bool
}

// Delete destroys a volume that Berth owns and that no node holds, or keeps it for a time if its policy says so.
func (r *Runner) Delete(ctx context.Context, name string, request DeleteRequest) (Result, error) {
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		if err := j.use(j.Store.Catalog.Volume(ctx, name)); err != nil || request.ID != "" && request.ID != j.Volume.ID {
			return nil, errs.Ignore(err, store.ErrNoVolume)
		}
		v := &j.Volume
		if j.Handle = v.Handle; request.Reclaim && v.Policy.Retain && v.Phase == record.Ready {
			j.Existed, j.Kept, j.Retained = true, true, true
			return nil, nil
		} else if err := v.CheckUnprotected(); err != nil && wasReady(v) {
			return nil, err
		} else if !v.Owned && v.Deleted != nil { // which a move has left
			j.Existed, j.Kept = true, true
			return nil, j.dropRecord(ctx, true, ownership.CheckUnheld)
		} else if !v.Owned {
			return nil, volume.Errorf(volume.ErrConflict, "it was imported and is not owned, so Berth will not destroy it: %v to drop its record", volume.DoForget.On(name))
		}
		if request.OnlyIfOurs && !r.madeOrUsedHere(v) {
			return nil, volume.Errorf(volume.ErrConflict, "this node neither made it nor used it last, so it is kept: %v to destroy it all the same", volume.DoDelete.On(name))
		}
		_, pluginErr := j.locked.Set.Plugin(v.Plugin)
		if err := cmp.Or(j.Holds.CheckReach(v.LocalTo), j.locked.Vacate(ctx), pluginErr); err != nil {
			return nil, err
		}
		unready, err := deletion{}.snapshots(ctx, j, func(s *record.Snapshot) bool { return s.Phase == record.Creating && s.Handle != "" })
		if err != nil || len(unready) > 0 {
			return nil, cmp.Or(err, volume.Errorf(volume.ErrInUse, "the backend is still making its snapshot %s: wait for that, or %v", errs.List(unready), volume.DoCancel.On(name)))
		}
		if len(j.copiesUnderWay(ctx, v)) > 0 {
			return nil, volume.Errorf(volume.ErrInUse, "the backend is still making a clone of it: wait for that, or cancel it")
		}
		if err := j.checkNoneInside(ctx, v); err != nil {
			return nil, err
		}
		if j.Existed = true; v.Policy.KeepDeleted > 0 && v.Deleted == nil && v.Phase == record.Ready {
			return nil, j.rename(ctx, "buried", func(v *record.Volume) error {
				err := cmp.Or(v.CheckReady(), v.CheckUnprotected())
				v.Bury(name, v.Policy.KeepDeleted)
				v.Growing = false
				return err
			})
		}
		if err := (deletion{}).mark(ctx, j, false); err != nil {
			j.Retries.Add(name) // the commit may have taken effect
			return nil, errs.Ignore(err, store.ErrNoVolume)
		}
		return deletion{}, nil
	})
}

// checkNoneInside refuses to destroy an imported directory that holds another volume, or a snapshot.
// The plugin cannot know of that one: it may be imported too, or another plugin's.
func (j *job) checkNoneInside(ctx context.Context, v *record.Volume) error {
	p, err := j.locked.Set.Plugin(v.Plugin)
	if err != nil || p.Connect != nil || v.Tags.Token != "" {
		return err
	}
	below := func(path, dir string) bool { return dir != "" && strings.HasPrefix(path, dir+"/") }
	all, _, err := j.Store.Catalog.Volumes(ctx)
	for _, other := range all {
		// A local handle may be a path on the node, and a shared volume's identity one on its server.
		if other.LocalTo == v.LocalTo && (v.LocalTo != "" && below(other.Handle, v.Handle) || below(other.Identity, v.Identity)) {
			return volume.Errorf(volume.ErrInUse, "volume %s lies inside it, at %q, and would be destroyed too: %v to drop only this one's record",
				other.Name, other.Handle, volume.DoForget.On(v.Name))
		}
	}
	snapshots, _, snapshotsErr := j.Store.Catalog.Snapshots(ctx)
	for _, s := range snapshots {
		if v.LocalTo != "" && s.LocalTo == v.LocalTo && below(s.Handle, v.Handle) {
			return volume.Errorf(volume.ErrInUse, "snapshot %s lies inside it, at %q, and would be destroyed too: %v to drop only this one's record",
				s.Tags.Name, s.Handle, volume.DoForget.On(v.Name))
		}
	}
	return cmp.Or(err, snapshotsErr)
}

// madeOrUsedHere reports whether this node stands alone, made the volume or used it last.
func (r *Runner) madeOrUsedHere(v *record.Volume) bool {
	self := r.Store.Self
	return r.Store.Cluster == nil || v.Maker == self.Node || v.LastHolder == self.Node || record.ParseOrigin(v.Tags).Root == self.Root
}

// mark records the intent to delete. With ifUnfinished it spares a volume that is
// ready, as one may be after a commit that got no answer.
func (deletion) mark(ctx context.Context, j *job, ifUnfinished bool) error {
	return j.update(ctx, "deleting", func(v *record.Volume) error {
		if j.first = v.Phase == record.Ready; j.first && ifUnfinished {
			return nil
		} else if j.first && v.Name != j.locked.Name {
			return store.ErrNoVolume // another node has renamed or undeleted it
		} else if j.first && v.Policy.Protect {
			return v.CheckUnprotected()
		}
		v.Phase, v.Actor, v.Error, v.Discarded = record.Deleting, j.Store.Self, "", v.Discarded || v.Phase == record.Creating
		return ownership.CheckUnheld(v)
	})
}

// discard deletes a volume that is not ready.
func (d deletion) discard(ctx context.Context, j *job) error {
	if err := d.mark(ctx, j, true); err != nil || j.Volume.Phase == record.Ready {
		return err
	}
	return j.drive(ctx, d)
}

func (deletion) pending(s *Subject) bool { return s.Volume.Phase == record.Deleting }

// wasReady is false for the remains of a creation, which must never be offered as a volume.
func wasReady(v *record.Volume) bool {
	return v.Handle != "" && !v.Discarded && v.FromClone == nil && v.FromSnapshot == nil
}

func (d deletion) step(ctx context.Context, j *job) error {
	err := d.atBackend(ctx, j)
	ctx, cancel := j.Workers.Detach(ctx)
	defer cancel()
	if err == nil {
		return d.removeRecord(ctx, j)
	}
	unfinished := errStillMarked(j.Volume.Name, err)
	if !wasReady(&j.Volume) || j.Volume.Temporary() || !answered(err) && !refused(err, j.first) {
		return unfinished
	}
	snapshots, _ := d.snapshots(ctx, j, func(*record.Snapshot) bool { return true }) // only a hint
	if len(snapshots) > 0 {
		err = fmt.Errorf("%w (its snapshots: %s)", err, errs.List(snapshots))
	}
	if !refused(err, j.first) {
		// Some backends refuse with an error that says nothing, as for the source of a
		// snapshot. A retry would destroy the volume once the cause has gone.
		if _, lookUpErr := j.lookUp(ctx); errors.Is(lookUpErr, volume.ErrNotFound) {
			return unfinished // which the next try confirms
		} else if lookUpErr != nil {
			return volume.Errorf(errStall, "%w", err)
		}
		err = fmt.Errorf("%w; the volume is kept, unless the backend had begun to destroy it", err)
	}
	if d.unmark(ctx, j) != nil {
		return volume.Errorf(errStall, "%w", err)
	}
	return err
}

func errStillMarked(name string, cause error) error {
	return volume.Errorf(cause, "%w; it stays marked for deletion: repeat the delete, or %v", cause, volume.DoCancel.On(name))
}

func errLeftOnRecord(name string, cause error) error {
	return volume.Errorf(cause, "%w; whatever was made stays on record until it can be deleted: %v later, or %v", cause, volume.DoRecover.Here(), volume.DoCancel.On(name))
}

func answered(err error) bool {
	return !errs.IsAny(err, volume.ErrUnavailable, backend.ErrNotConfigured, context.Canceled, context.DeadlineExceeded)
}

// refused reports whether a failed delete left its subject whole. First says
// that there was no earlier attempt, which might have removed a part.
func refused(err error, first bool) bool {
	return errs.IsAny(err, volume.ErrInUse, volume.ErrConflict) || first && errs.IsAny(err, volume.ErrInvalid, volume.ErrUnsupported, volume.ErrNoEffect)
}

// madeNothing reports whether a replayed call was answered with a refusal, so
// that no earlier one can have succeeded.
func madeNothing(err error) bool {
	return !errors.Is(err, volume.ErrNoEffect) && errs.IsAny(err, volume.ErrInvalid, volume.ErrUnsupported, volume.ErrNotFound, volume.ErrNoSpace)
}

func (deletion) atBackend(ctx context.Context, j *job) error {
	p, err := j.locked.Set.Describe(ctx, j.Volume.Plugin)
	if j.Kept = err == nil && !p.Can(volume.CanDelete); j.Kept || err != nil {
		return volume.NoEffect(err)
	}
	doomed := j.Volume.Volume
	err = p.Delete(ctx, volume.DeleteRequest{Volume: doomed})
	if doomed.Handle != "" || !errors.Is(err, volume.ErrUnsupported) || !p.Can(volume.CanProvision) {
		return err
	}
	// The backend cannot search by token, so the creation is replayed to learn the
	// handle. Beside an error, a handle names a volume that is unfit.
	made, err := p.Provision(ctx, provisionRequest(&j.Volume))
	if made.Handle == "" && madeNothing(err) {
		return nil
	} else if made.Handle == "" {
		return cmp.Or(err, fmt.Errorf("plugin %s returned a volume with no handle", p.Name))
	}
	// The handle is recorded first, so that a lost reply to Delete does not
	// make the next replay create the volume again.
	err = j.set(ctx, "deleting", func(v *record.Volume) { v.Learn(made, j.Store.Self.Root); v.Discarded = true })
	if errors.Is(err, store.ErrAliased) {
		return nil // the backend answered with another record's volume
	} else if err := errs.Ignore(err, store.ErrNoVolume); err != nil {
		return err
	}
	doomed.Handle, doomed.Context = made.Handle, made.Context
	return p.Delete(ctx, volume.DeleteRequest{Volume: doomed})
}

func (deletion) removeRecord(ctx context.Context, j *job) error {
	j.Log.Info("deleted", "volume", j.Volume.Name, "handle", j.Volume.Handle, "kept", j.Kept)
	return j.dropRecord(ctx, j.Kept, nil)
}

func (deletion) unmark(ctx context.Context, j *job) error {
	return j.set(ctx, "result", func(v *record.Volume) { v.Phase, v.Error = record.Ready, "" })
}

// snapshots returns the names of the volume's snapshots that match.
func (deletion) snapshots(ctx context.Context, j *job, match func(*record.Snapshot) bool) (names []string, err error) {
	all, _, err := j.Store.Catalog.Snapshots(ctx)
	for _, s := range all {
		if (s.Source.ID == j.Volume.ID || s.Plugin == j.Volume.Plugin && s.Source.Handle == j.Volume.Handle) && match(s) {
			names = append(names, s.Tags.Name)
		}
	}
	return names, err
}

// lastTry bounds the attempt at cleaning up that a cancel makes.
const lastTry = 20 * time.Second

func (d deletion) abort(ctx context.Context, j *job) (string, error) {
	if !wasReady(&j.Volume) {
		brief, cancel := context.WithTimeout(ctx, lastTry)
		defer cancel()
		if d.atBackend(brief, j) == nil && !j.Kept {
			return "nothing of the volume is left", j.dropRecord(ctx, false, nil)
		}
		return fmt.Sprintf("the name is free, but plugin %s may still have a volume with %s in its name or tags", j.Volume.Plugin, j.Volume.Tags.Token), j.dropRecord(ctx, true, nil)
	}
	switch _, err := j.lookUp(ctx); {
	case errors.Is(err, volume.ErrNotFound):
		return "the backend had already destroyed the volume", d.removeRecord(ctx, j)
	case err != nil:
		return "the volume is kept, but the backend did not say whether it still has it", d.unmark(ctx, j)
	}
	return "the volume is kept; check its contents if the backend had begun to destroy it", d.unmark(ctx, j)
}
