package ops

import (
	"cmp"
	"context"
	"errors"
	"maps"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Result is a record after an operation, and what the operation has to say.
type Result struct {
	Subject
	// Existed says that the record was there before the call, and Unchanged that there was nothing to do.
	Existed, Unchanged bool
	// Kept says that a deletion left the backend's volume, which has the given Handle.
	Kept bool
	// Retained says that its record stays too.
	Retained bool
	Handle   string
	Report   string
}

// job is the work on one record under its volume's lock. A snapshot is changed
// only under the lock of its source's name.
type job struct {
	*Runner
	Result
	locked *ladder.Volume
	// first says that no earlier attempt can have had an effect.
	first bool
	// preemptible lets a mount of the source stop a copy.
	preemptible bool
}

// reload reads the job's record again.
func (j *job) reload(ctx context.Context) error {
	if j.isSnapshot() {
		s, err := j.Store.Catalog.Snapshot(ctx, j.Snapshot.Tags.Name)
		if err == nil && s != nil && s.Tags.Token == j.Snapshot.Tags.Token {
			j.Snapshot = *s
		} else if err == nil {
			j.Snapshot = record.Snapshot{}
		}
		return err
	} else if j.Volume.ID == "" {
		return nil
	}
	v, _, err := j.Store.Catalog.ByID(ctx, j.Volume.ID)
	if errors.Is(err, store.ErrNoVolume) {
		v, err = &record.Volume{}, nil
	}
	return j.use(v, err)
}

// use makes v the job's record, unless there is an error.
func (j *job) use(v *record.Volume, err error) error {
	if err == nil {
		j.Volume = *v
	}
	return err
}

func (j *job) update(ctx context.Context, what string, change func(*record.Volume) error) error {
	return j.use(j.Store.Catalog.Update(ctx, what, j.Volume.ID, change))
}

func (j *job) set(ctx context.Context, what string, change func(*record.Volume)) error {
	return j.use(j.Store.Catalog.Set(ctx, what, j.Volume.ID, change))
}

func (j *job) updateSnapshot(ctx context.Context, what string, change func(*record.Snapshot) error) error {
	s, err := j.Store.Catalog.UpdateSnapshot(ctx, what, &j.Snapshot, change)
	if err == nil {
		j.Snapshot = *s
	}
	return err
}

// findWritable makes the job's record that of a volume whose contents may be
// changed, and returns its plugin.
func (j *job) findWritable(ctx context.Context, ability volume.Capability) (backend.Described, error) {
	if err := j.use(j.locked.Find(ctx)); err != nil {
		return backend.Described{}, err
	} else if j.Volume.Access.ReadOnly() {
		return backend.Described{}, volume.Errorf(volume.ErrConflict, "its access mode %s allows no writes: to give it another, %v", j.Volume.Access, volume.DoUpdate.On(j.Volume.Name))
	}
	p, err := j.locked.Set.Describe(ctx, j.Volume.Plugin, ability)
	return p, cmp.Or(err, j.Holds.CheckReach(j.Volume.LocalTo))
}

// onDevice runs work while this node alone has the volume, connected and not mounted.
func (j *job) onDevice(ctx context.Context, work func(*backend.Plugin, *store.NodeState) error) error {
	p, err := j.locked.Set.Plugin(j.Volume.Plugin)
	if err != nil {
		return err
	}
	return j.locked.At(ctx, &j.Volume, record.Connected, func() error {
		if err := cmp.Or(j.reload(ctx), j.checkNotHeldElsewhere()); err != nil {
			return err
		}
		return work(p, j.locked.State)
	})
}

func (j *job) checkNotHeldElsewhere() error {
	others := j.Volume
	if others.Holds = maps.Clone(others.Holds); j.Holds.Mine(&others) {
		delete(others.Holds, j.Store.Self.Node)
	}
	return ownership.CheckUnheld(&others)
}

// takeUp makes a wipe or a repair this node's. A growth that has stalled stays so.
func (j *job) takeUp(v *record.Volume) {
	if v.Actor = j.Store.Self; !v.Growing {
		v.Error = ""
	}
}

// lookUp asks the backend about the job's volume.
func (j *job) lookUp(ctx context.Context) (volume.Volume, error) {
	p, err := j.locked.Set.Plugin(j.Volume.Plugin)
	if err != nil {
		return volume.Volume{}, err
	}
	return p.LookUp(ctx, j.Workers, j.Volume.Volume)
}

// dropRecord removes a volume's records, unless check refuses. Survives says that
// the backend still has the volume.
func (j *job) dropRecord(ctx context.Context, survives bool, check func(*record.Volume) error) error {
	remove := func() error {
		return j.use(&record.Volume{}, j.Store.Catalog.Remove(ctx, j.Volume.ID, survives, check))
	}
	if j.Volume.ScratchOf != "" { // this node's record leads a repeated release to it, so that goes last
		if err := remove(); err != nil {
			return err
		}
		return j.locked.Clear(ctx)
	} else if err := j.locked.Clear(ctx); err != nil {
		return err
	}
	return remove()
}
