package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// CreateSnapshot takes a snapshot and waits until it can be restored. A mounted
// filesystem is frozen meanwhile. The same request again succeeds.
func (m *Manager) CreateSnapshot(ctx context.Context, request CreateSnapshotRequest) (Snapshot, error) {
	return operate(ctx, m, "CreateSnapshot", request.Volume, func(t *task) (Snapshot, error) {
		s, err := t.createSnapshot(request.Name)
		if err != nil {
			return Snapshot{}, err
		}
		return snapshotView(s), nil
	})
}

// DeleteSnapshot destroys a snapshot. An unknown name is a success.
func (m *Manager) DeleteSnapshot(ctx context.Context, request DeleteSnapshotRequest) (DeleteResult, error) {
	s, err := m.snapshot(ctx, request.Name)
	if request.Forget && errors.Is(err, record.ErrDamaged) {
		return DeleteResult{Existed: true, Kept: true}, m.commit(ctx, m.catalog.store, "snapshot-deleted", "", kv.Delete(record.Snapshots+request.Name))
	}
	if s == nil {
		return DeleteResult{}, err
	}
	// A snapshot is changed only under the lock of its source's name.
	return operate(ctx, m, "DeleteSnapshot", s.Source.Name, func(t *task) (DeleteResult, error) {
		now, err := m.snapshot(t.ctx, request.Name)
		if now == nil || now.Tags.Token != s.Tags.Token {
			return DeleteResult{}, err
		}
		if request.Forget {
			return DeleteResult{Existed: true, Kept: true, Handle: now.Handle}, t.dropSnapshot(now)
		}
		if err := m.checkReach(now.LocalTo); err != nil {
			return DeleteResult{}, err
		}
		return DeleteResult{Existed: true, Handle: now.Handle}, t.destroySnapshot(now)
	})
}

// snapshot returns the named record, or nil.
func (m *Manager) snapshot(ctx context.Context, name string) (*record.Snapshot, error) {
	if err := volume.CheckName("snapshot", name); err != nil {
		return nil, err
	}
	if err := m.catalog.ready(ctx); err != nil {
		return nil, err
	}
	return read[record.Snapshot](ctx, m.catalog.store, record.Snapshots+name)
}

// saveSnapshot changes a record that has the token and the phase last read; a
// nil change removes it.
func (t *task) saveSnapshot(what string, s *record.Snapshot, change func(*record.Snapshot)) error {
	key, store := record.Snapshots+s.Tags.Name, t.m.catalog.store
	old, err := store.Get(t.ctx, key)
	if err != nil {
		return err
	}
	if now, err := record.Decode[record.Snapshot](key, old); err != nil || now.Tags.Token != s.Tags.Token || now.Phase != s.Phase {
		return volume.Errorf(volume.ErrConflict, "another node has changed snapshot %s meanwhile: try again", s.Tags.Name)
	}
	var stored []byte
	if change != nil {
		change(s)
		stored = record.Encode(key, s)
	}
	return t.m.commit(t.ctx, store, what, t.name, kv.Swap(key, old, stored))
}

func (t *task) createSnapshot(name string) (*record.Snapshot, error) {
	s, err := t.m.snapshot(t.ctx, name)
	if err != nil {
		return nil, err
	}
	v, err := t.find()
	if err != nil {
		return nil, err
	}
	taken := volume.Errorf(volume.ErrConflict, "the snapshot name %s is taken: choose another, or delete that snapshot", name)
	if s != nil {
		if s.Source.ID != v.ID || s.Phase == record.Creating && s.Actor.Root != t.m.self.Root {
			return nil, taken
		}
		if kept, err := t.finishSnapshot(s); kept || err != nil {
			return s, err
		}
	}
	p, err := t.setup.describe(t.ctx, v.Plugin, volume.CanSnapshot)
	if err := cmp.Or(err, t.m.checkReach(v.LocalTo), checkNotWiping(v)); err != nil {
		return nil, err
	}
	s = &record.Snapshot{
		Snapshot: volume.Snapshot{Source: v.Volume, Tags: volume.Tags{Token: uuid.NewString(), Name: name, Origin: t.m.origin(v.Spec)}},
		Plugin:   v.Plugin, Phase: record.Creating, Actor: t.m.self, LocalTo: v.LocalTo, Defaults: v.Defaults, Behind: v.Behind, Created: time.Now(),
	}
	if err := t.m.commit(t.ctx, t.m.catalog.store, "snapshot-creating", t.name, putNew(record.Snapshots+name, s)); errors.Is(err, kv.ErrChanged) {
		return nil, taken
	} else if err != nil {
		return nil, err
	}
	var cut volume.Snapshot
	err = t.frozen(v, func(device volume.Device) (err error) {
		s.Quiesced = quiesced(p, v.Volume, device)
		cut, err = t.cut(p, s, device)
		return err
	})
	if err == nil {
		err = t.regardless(func() error { return t.noteCut(s, cut) })
	}
	if err != nil {
		cleanupErr := t.regardless(func() error {
			if cut.Handle == "" && errors.Is(err, volume.ErrNoEffect) {
				return t.saveSnapshot("snapshot-deleted", s, nil)
			}
			return t.destroySnapshot(s)
		})
		if cleanupErr != nil {
			t.m.retries.add(t.name)
		}
		return nil, err
	}
	_, err = t.finishSnapshot(s)
	return s, err
}

func (t *task) cut(p described, s *record.Snapshot, device volume.Device) (cut volume.Snapshot, err error) {
	request := volume.CreateSnapshotRequest{Tags: s.Tags, Volume: s.Source, Device: device}
	err = ask(t, p, "CreateSnapshot", p.Plugin.(volume.Snapshotter).CreateSnapshot, request, &cut)
	if err == nil && cut.Handle == "" {
		err = fmt.Errorf("plugin %s returned a snapshot with no handle", s.Plugin)
	}
	return cut, err
}

// noteCut records the backend's snapshot, and that it is ready if so.
func (t *task) noteCut(s *record.Snapshot, cut volume.Snapshot) error {
	next := *s
	next.Handle, next.Context, next.Ready, next.Size = cut.Handle, cut.Context, cut.Ready, cmp.Or(cut.Size, s.Source.Size)
	if next.Ready && next.Phase == record.Creating {
		next.Phase = record.Ready
		if err := t.m.keepReceipt(s.Tags.Token, record.Receipt{Snapshot: &next}); err != nil {
			return err
		}
	}
	return t.saveSnapshot("snapshot-cut", s, func(s *record.Snapshot) { *s = next })
}

// finishSnapshot waits for a snapshot that was cut, and deletes any other that
// is unfinished: one cut now would not be of a frozen filesystem.
func (t *task) finishSnapshot(s *record.Snapshot) (kept bool, err error) {
	if s.Phase == record.Deleting || s.Handle == "" {
		return false, t.destroySnapshot(s)
	}
	for try := 0; s.Phase == record.Creating; try++ {
		var cut volume.Snapshot
		p, err := t.setup.describe(t.ctx, s.Plugin, volume.CanSnapshot)
		if err == nil {
			pause(t.ctx, try)
			cut, err = t.cut(p, s, t.liveDevice())
		}
		if err == nil && cut.Ready {
			err = t.noteCut(s, cut)
		}
		if err != nil {
			if !madeNothing(err) || t.destroySnapshot(s) != nil {
				t.m.retries.add(t.name)
			}
			return false, err
		}
	}
	return true, nil
}

func (t *task) destroySnapshot(s *record.Snapshot) error {
	p, err := t.setup.describe(t.ctx, s.Plugin, volume.CanSnapshot)
	if err != nil {
		return err
	}
	wasReady := s.Phase == record.Ready
	err = t.saveSnapshot("snapshot-deleting", s, func(s *record.Snapshot) { s.Phase, s.Actor = record.Deleting, t.m.self })
	if err != nil {
		return err
	}
	err = t.deleteSnapshotAtBackend(p, s)
	return t.regardless(func() error {
		if err == nil {
			return t.dropSnapshot(s)
		}
		if !s.Ready || !refused(err, wasReady) || t.saveSnapshot("result", s, func(s *record.Snapshot) { s.Phase = record.Ready }) != nil {
			t.m.retries.add(t.name)
		}
		return fmt.Errorf("snapshot %s: %w", s.Tags.Name, err)
	})
}

func (t *task) dropSnapshot(s *record.Snapshot) error {
	if err := t.m.root.DropReceipt(s.Tags.Token); err != nil {
		return err
	}
	return t.saveSnapshot("snapshot-deleted", s, nil)
}

func (t *task) deleteSnapshotAtBackend(p described, s *record.Snapshot) error {
	remove := func() error {
		return tell(t, p, "DeleteSnapshot", p.Plugin.(volume.Snapshotter).DeleteSnapshot, volume.DeleteSnapshotRequest{Snapshot: s.Snapshot})
	}
	if err := remove(); s.Handle != "" || !errors.Is(err, volume.ErrUnsupported) {
		return err
	}
	cut, err := t.cut(p, s, t.liveDevice())
	if madeNothing(err) {
		return nil
	} else if err != nil {
		return err
	}
	cut.Ready = false // it was not cut frozen, so it must never be offered
	if err := t.noteCut(s, cut); err != nil {
		return err
	}
	return remove()
}
