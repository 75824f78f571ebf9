package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Delete destroys a volume that Berth owns and that no node holds. An unknown
// name is a success. If the backend cannot be reached the volume may be left in
// [StateDeleting], which a repeat, Recover or Run finishes.
func (m *Manager) Delete(ctx context.Context, request DeleteRequest) (DeleteResult, error) {
	return operate(ctx, m, "Delete", request.Volume, func(t *task) (DeleteResult, error) {
		v, err := m.catalog.get(t.ctx, t.name)
		if err != nil {
			return DeleteResult{}, ignore(err, errNoVolume)
		}
		if !v.Owned {
			return DeleteResult{}, volume.Errorf(volume.ErrConflict, "it was imported without --own, so Berth will not destroy it: `berth forget %s` drops its record", t.name)
		}
		if err := cmp.Or(m.checkReach(v.LocalTo), t.vacate()); err != nil {
			return DeleteResult{}, err
		}
		kept, err := t.destroy(v)
		if err != nil {
			return DeleteResult{}, err
		}
		return DeleteResult{Existed: true, Kept: kept, Handle: v.Handle}, nil
	})
}

func checkUnheld(v *record.Volume) error {
	if len(v.Holds) == 0 {
		return nil
	}
	nodes := slices.Sorted(maps.Keys(v.Holds))
	return volume.Errorf(volume.ErrInUse, "node %s holds it: release it there, or run `berth detach %s --node %s`", listOrNone(nodes), v.Name, nodes[0])
}

// destroy deletes the backend volume and then the record. Kept says that the
// plugin cannot delete.
func (t *task) destroy(v *record.Volume) (kept bool, err error) {
	if _, err := t.setup.plugin(v.Plugin); err != nil {
		return false, err
	}
	wasReady := v.Phase == record.Ready
	v, err = t.m.catalog.update(t.ctx, "deleting", v.ID, func(v *record.Volume) error {
		v.Phase, v.Actor = record.Deleting, t.m.self
		return checkUnheld(v)
	})
	if err != nil {
		return false, ignore(err, errNoVolume)
	}
	kept, err = t.deleteAtBackend(v)
	return kept, t.regardless(func() error {
		if err == nil {
			t.m.log.Info("deleted", "volume", t.name, "handle", v.Handle, "kept", kept)
			return t.dropRecord(v, kept)
		}
		intact := v.Handle != "" && refused(err, wasReady)
		_, saveErr := t.m.catalog.set(t.ctx, "result", v.ID, func(v *record.Volume) {
			if v.Error = err.Error(); intact {
				v.Phase, v.Error = record.Ready, ""
			}
		})
		if intact && saveErr == nil {
			return t.withSnapshots(v, err)
		}
		t.m.retries.add(t.name)
		return fmt.Errorf("%w; it stays marked for deletion, which a repeat or `berth recover` finishes", err)
	})
}

// refused reports whether a failed delete left its subject whole. First says
// that there was no earlier attempt, which might have removed a part.
func refused(err error, first bool) bool {
	return isAny(err, volume.ErrInUse, volume.ErrConflict) || first && isAny(err, volume.ErrInvalid, volume.ErrUnsupported, volume.ErrNoEffect)
}

// madeNothing reports whether a replayed call was answered with a refusal, so
// that no earlier one can have succeeded.
func madeNothing(err error) bool {
	return !errors.Is(err, volume.ErrNoEffect) && isAny(err, volume.ErrInvalid, volume.ErrUnsupported, volume.ErrNotFound, volume.ErrNoSpace)
}

func (t *task) deleteAtBackend(v *record.Volume) (kept bool, err error) {
	p, err := t.setup.describe(t.ctx, v.Plugin)
	if err != nil {
		return false, volume.NoEffect(err)
	}
	if !p.can(volume.CanDelete) {
		return true, nil
	}
	remove, doomed := p.Plugin.(volume.Deleter).Delete, v.Volume
	err = tell(t, p, "Delete", remove, volume.DeleteRequest{Volume: doomed})
	if doomed.Handle != "" || !errors.Is(err, volume.ErrUnsupported) || !p.can(volume.CanProvision) {
		return false, err
	}
	var made volume.Volume
	err = t.call(p, "Provision", func(ctx context.Context) (err error) {
		made, err = p.Plugin.(volume.Provisioner).Provision(ctx, provisionRequest(v))
		return err
	})
	switch {
	case made.Handle != "": // beside an error, it names a volume that is unfit
	case madeNothing(err):
		return false, nil
	case err != nil:
		return false, err
	}
	// The handle is recorded first, so that a lost reply to Delete does not
	// make the next replay create the volume again.
	_, err = t.m.catalog.set(t.ctx, "deleting", v.ID, func(v *record.Volume) { t.m.learn(v, made) })
	if errors.Is(err, errAliased) {
		return false, nil // the backend answered with another record's volume
	} else if err := ignore(err, errNoVolume); err != nil {
		return false, err
	}
	doomed.Handle, doomed.Context = made.Handle, made.Context
	return false, tell(t, p, "Delete", remove, volume.DeleteRequest{Volume: doomed})
}

// dropRecord removes a volume's records. If its tags stay at the backend, an
// empty receipt keeps Rebuild from owning it again.
func (t *task) dropRecord(v *record.Volume, survives bool) error {
	var err error
	if survives && v.Tags.Token == v.ID {
		err = t.m.keepReceipt(v.ID, record.Receipt{})
	} else {
		err = t.m.root.DropReceipt(v.ID)
	}
	if err != nil {
		return err
	}
	if !t.onLadder() && t.damage == nil {
		t.node = record.Node{}
		if err := t.checkpoint("forgotten"); err != nil {
			return err
		}
	}
	return t.m.catalog.remove(t.ctx, "removed", v.ID)
}

// withSnapshots adds to a backend's refusal the snapshots that may explain it.
func (t *task) withSnapshots(v *record.Volume, cause error) error {
	snapshots, _, _ := readAll[record.Snapshot](t.ctx, t.m.catalog.store, record.Snapshots) // only a hint
	var names []string
	for _, snapshot := range snapshots {
		if snapshot.Source.ID == v.ID {
			names = append(names, snapshot.Tags.Name)
		}
	}
	if len(names) == 0 {
		return cause
	}
	return fmt.Errorf("%w (its snapshots: %s)", cause, listOrNone(names))
}
