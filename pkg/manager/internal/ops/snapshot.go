package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// snapshotting cuts a snapshot, and waits until the backend can restore it.
type snapshotting struct {
	// source and noFreeze serve the first step, which is never repeated.
	source   *record.Volume
	noFreeze bool
}

// SnapshotRequest is the argument of [Runner.CreateSnapshot].
type SnapshotRequest struct {
	Volume, Name        string
	Parameters          map[string]string
	NoFreeze, Scheduled bool
}

// CreateSnapshot takes a snapshot, unless the same request has taken it.
func (r *Runner) CreateSnapshot(ctx context.Context, request SnapshotRequest) (Result, error) {
	return r.run(ctx, request.Volume, func(ctx context.Context, j *job) (operation, error) {
		op, err := planSnapshot(ctx, j, request)
		if err != nil || j.Snapshot.Phase == record.Ready {
			return nil, err
		} else if j.first = !j.Existed; j.Existed {
			return op, nil
		}
		err = j.Store.Catalog.Save(ctx, "snapshot-creating", request.Volume, store.PutNew(record.Snapshots+request.Name, j.Snapshot))
		if errors.Is(err, kv.ErrChanged) {
			return nil, errNameTaken(request.Name)
		} else if err != nil {
			j.Retries.Add(request.Volume) // the commit may have taken effect
		}
		return op, err
	})
}

var errTaken = volume.Errorf(volume.ErrConflict, "the name is taken")

func errNameTaken(name string) error {
	return volume.Errorf(errTaken, "the snapshot name %s is taken: choose another, or delete that snapshot", name)
}

// planSnapshot gives the job the record that the request has made before, or else a new one to store.
func planSnapshot(ctx context.Context, j *job, request SnapshotRequest) (op snapshotting, err error) {
	have, err := j.Store.Catalog.Snapshot(ctx, request.Name)
	if err := cmp.Or(err, backend.CheckPairs("a parameter", request.Parameters)); err != nil {
		return op, err
	}
	v, err := j.locked.Find(ctx)
	if op = (snapshotting{v, request.NoFreeze}); err != nil {
		return op, err
	}
	if have != nil {
		j.Snapshot, j.Existed = *have, have.Phase != record.Deleting && have.Handle != ""
		if have.Source.ID != v.ID || have.Phase == record.Creating && !j.ours(&j.Subject) || j.Existed && !maps.Equal(have.Parameters, request.Parameters) {
			return op, errNameTaken(request.Name)
		} else if j.Existed {
			return op, nil
		} else if err := (snapshotDeletion{}).discard(ctx, j); err != nil {
			return op, err
		}
	}
	p, err := j.locked.Set.Describe(ctx, v.Plugin, volume.CanSnapshot)
	if err := cmp.Or(err, j.Holds.CheckReach(v.LocalTo), v.CheckNotWiping()); err != nil {
		return op, err
	} else if len(request.Parameters) > 0 && !p.Info.AnySnapshotParameter {
		return op, volume.Errorf(volume.ErrInvalid, "plugin %s takes no parameters for a snapshot: leave them out", p.Name)
	}
	tags := volume.Tags{Token: uuid.NewString(), Name: request.Name, Origin: record.NewOrigin(j.Store.Self, v.Spec, v.Defaults, record.Policy{}).Tag()}
	j.Snapshot = record.Snapshot{
		Snapshot: volume.Snapshot{Source: v.Volume, Tags: tags}, Plugin: v.Plugin, Phase: record.Creating, Actor: j.Store.Self, LocalTo: v.LocalTo,
		Defaults: v.Defaults, Behind: v.Behind, Fresh: v.Fresh, Created: time.Now(), Parameters: maps.Clone(request.Parameters), Scheduled: request.Scheduled,
	}
	return op, j.Store.Catalog.Admit(ctx, &j.Snapshot)
}

func (snapshotting) pending(s *Subject) bool { return s.Snapshot.Phase == record.Creating }

func (o snapshotting) step(ctx context.Context, j *job) error {
	switch {
	case j.first:
		return o.cutStill(ctx, j)
	case j.Snapshot.Handle == "": // one that was cut now would not be of a frozen filesystem
		return snapshotDeletion{}.discard(ctx, j)
	}
	cut, err := o.cut(ctx, j, j.locked.LiveDevice())
	if madeNothing(err) {
		_ = snapshotDeletion{}.discard(ctx, j) // which is retried if it fails
	}
	if err != nil || !cut.Ready {
		return cmp.Or(err, errWaiting)
	}
	return o.note(ctx, j, cut, j.Snapshot.Quiesced)
}

// cutStill makes the first call, which fixes the contents.
func (o snapshotting) cutStill(ctx context.Context, j *job) error {
	var cut volume.Snapshot
	var quiesced bool
	err := j.locked.Copy(ctx, o.source, ladder.Copy{NoFreeze: o.noFreeze, Preemptible: j.preemptible, Make: func(ctx context.Context, device volume.Device, still bool) (err error) {
		cut, err = o.cut(ctx, j, device)
		quiesced = still
		return err
	}})
	ctx, cancel := j.Workers.Detach(ctx)
	defer cancel()
	if err == nil {
		err = o.note(ctx, j, cut, quiesced)
	}
	switch {
	case err == nil || errors.Is(err, ladder.ErrPreempted):
	case cut.Handle == "" && errors.Is(err, volume.ErrNoEffect):
		_ = snapshotDeletion{}.removeRecord(ctx, j) // which is retried if it fails
	case snapshotDeletion{}.discard(ctx, j) != nil:
		return errLeftOnRecord(j.locked.Name, err)
	}
	return err
}

func (snapshotting) cut(ctx context.Context, j *job, device volume.Device) (volume.Snapshot, error) {
	s := &j.Snapshot
	p, err := j.locked.Set.Describe(ctx, s.Plugin, volume.CanSnapshot)
	if err != nil {
		return volume.Snapshot{}, volume.NoEffect(err)
	}
	cut, err := p.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Tags: s.Tags, Volume: s.Source, Device: device, Parameters: s.Parameters})
	if err == nil && cut.Handle == "" {
		err = fmt.Errorf("plugin %s returned a snapshot with no handle", s.Plugin)
	}
	return cut, err
}

// note records the backend's snapshot, and that it is ready if so.
func (snapshotting) note(ctx context.Context, j *job, cut volume.Snapshot, quiesced bool) error {
	return j.updateSnapshot(ctx, "snapshot-cut", func(s *record.Snapshot) error { return noteCut(j, s, cut, quiesced) })
}

func noteCut(j *job, s *record.Snapshot, cut volume.Snapshot, quiesced bool) error {
	s.Handle, s.Context, s.Size, s.Quiesced = cut.Handle, cut.Context, cmp.Or(cut.Size, s.Source.Size), quiesced
	if !cut.Ready || s.Phase != record.Creating {
		return nil
	}
	s.Ready, s.Phase, s.Error = true, record.Ready, ""
	return j.Store.KeepReceipt(s.Tags.Token, record.Receipt{Snapshot: s})
}

func (snapshotting) abort(ctx context.Context, j *job) (string, error) {
	if err := (snapshotDeletion{}).mark(ctx, j); err != nil {
		return "", err
	}
	return snapshotDeletion{}.abort(ctx, j)
}
