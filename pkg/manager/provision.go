package manager

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Provision makes a volume, empty or as a copy of a snapshot or another volume.
// The same request again succeeds, and another one for the same name is
// [volume.ErrConflict]. What a failed call made is deleted, at once or later.
func (m *Manager) Provision(ctx context.Context, request ProvisionRequest) (Volume, error) {
	return operate(ctx, m, "Provision", request.Name, func(t *task) (Volume, error) {
		for {
			v, err := t.provision(request)
			if !errors.Is(err, kv.ErrChanged) { // else another node took the name just now
				return t.view(v, err)
			}
		}
	})
}

func (t *task) provision(request ProvisionRequest) (*record.Volume, error) {
	var err error
	if request.Options, err = request.normalized(); err != nil {
		return nil, err
	}
	asked := record.Request{
		Class: request.Class, Plugin: request.Plugin, Size: request.Size, Spec: request.Spec,
		Defaults: request.claimDefaults(), FromSnapshot: request.FromSnapshot, Clone: request.Clone,
	}
	have, err := t.occupant(func(unfinished *record.Volume) bool {
		// A clone is not resumed, as its source has not stayed frozen.
		return same(unfinished.Request, asked) && asked.Clone == ""
	})
	if err != nil {
		return nil, err
	}
	if have != nil && same(have.Request, asked) {
		if have.Phase == record.Creating {
			return t.create(have, false)
		}
		return have, nil
	}
	v, adopt, err := t.plan(request, asked)
	switch {
	case have != nil && err == nil && equivalent(have, v, adopt):
		return have, nil
	case have != nil && !errors.Is(err, volume.ErrUnavailable):
		return nil, volume.Errorf(volume.ErrConflict, "it exists with other settings: see `berth show %s`, or choose another name", t.name)
	case err != nil:
		return nil, err
	}
	if request.CheckBackend {
		if twin, err := t.checkTwin(v, request, adopt); twin != nil || err != nil {
			return twin, err
		}
	}
	if err := t.m.catalog.insert(t.ctx, "creating", v); err != nil {
		return nil, err
	}
	return t.create(v, true)
}

// occupant returns the volume that has this task's name, if any. One that is
// unfinished is deleted, unless it is being created and resume says to go on.
func (t *task) occupant(resume func(*record.Volume) bool) (*record.Volume, error) {
	v, err := t.m.catalog.get(t.ctx, t.name)
	switch {
	case err != nil:
		return nil, ignore(err, errNoVolume)
	case v.Phase == record.Creating && v.Actor.Root != t.m.self.Root:
		return nil, checkReady(v)
	case v.Phase == record.Ready || v.Phase == record.Creating && resume(v):
		return v, nil
	}
	if _, err := t.destroy(v); err != nil {
		return nil, fmt.Errorf("an earlier volume of that name is not deleted yet: %w", err)
	}
	return nil, nil
}

// same compares records as they are stored, where empty and absent are alike.
func same[T any](a, b T) bool { return bytes.Equal(record.Encode("", a), record.Encode("", b)) }

// equivalent reports whether two differently worded requests mean one volume.
func equivalent(have, want *record.Volume, adopt bool) bool {
	if adopt && have.Request.Handle != "" { // an earlier request imported it
		return have.Plugin == want.Plugin && have.Block == want.Block && have.Access == want.Access
	}
	sizeFits := want.Asked == have.Asked || want.Asked == have.Size || want.Request.Size != 0 && want.Asked == have.Request.Size
	return have.Plugin == want.Plugin && sizeFits && same(have.Spec, want.Spec) && same(have.Defaults, want.Defaults) &&
		have.Request.FromSnapshot == want.Request.FromSnapshot && have.Request.Clone == want.Request.Clone && have.Owned == want.Owned
}

func provisionRequest(v *record.Volume) volume.ProvisionRequest {
	return volume.ProvisionRequest{Tags: v.Tags, Size: v.Asked, Spec: v.Spec, Snapshot: v.FromSnapshot, Clone: v.FromClone}
}

// create makes the backend volume for a record in phase Creating, or else
// removes both. First says that no earlier attempt can have made anything.
func (t *task) create(v *record.Volume, first bool) (*record.Volume, error) {
	made, err := t.callProvision(v)
	if err == nil {
		var ready *record.Volume
		if err = t.regardless(func() (err error) { ready, err = t.markReady(v, made); return err }); err == nil {
			t.m.log.Info("created", "volume", t.name, "plugin", v.Plugin, "handle", made.Handle)
			return ready, nil
		}
	}
	cleanupErr := t.regardless(func() error {
		if first && made.Handle == "" && errors.Is(err, volume.ErrNoEffect) || errors.Is(err, errAliased) {
			return cmp.Or(t.m.root.DropReceipt(v.ID), t.m.catalog.remove(t.ctx, "deleted", v.ID))
		}
		// After an unanswered commit, the volume may be ready and even in use.
		now, _, err := t.m.catalog.byID(t.ctx, v.ID)
		if errors.Is(err, errNoVolume) { // another node deleted the record meanwhile
			v.Handle, v.Context = made.Handle, made.Context
			_, err = t.deleteAtBackend(v)
		} else if err == nil && now.Phase != record.Ready {
			_, err = t.destroy(now)
		}
		return err
	})
	if cleanupErr != nil {
		t.m.retries.add(t.name)
		return nil, fmt.Errorf("%w; whatever was made stays on record until `berth recover` can delete it", err)
	}
	return nil, err
}

func (t *task) callProvision(v *record.Volume) (made volume.Volume, err error) {
	p, err := t.setup.describe(t.ctx, v.Plugin, volume.CanProvision)
	if err != nil {
		return made, volume.NoEffect(err)
	}
	provision, request := p.Plugin.(volume.Provisioner).Provision, provisionRequest(v)
	if v.FromClone == nil {
		err = ask(t, p, "Provision", provision, request, &made)
	} else {
		err = t.withFrozen(v.FromClone, func(device volume.Device) error {
			request.CloneDevice = device
			v.Quiesced = v.Access.ReadOnly() && quiesced(p, *v.FromClone, device)
			return ask(t, p, "Provision", provision, request, &made)
		})
	}
	if err == nil && made.Handle == "" {
		err = fmt.Errorf("plugin %s returned a volume with no handle", v.Plugin)
	}
	return made, err
}

func (t *task) markReady(planned *record.Volume, made volume.Volume) (*record.Volume, error) {
	return t.m.catalog.update(t.ctx, "created", planned.ID, func(v *record.Volume) error {
		if v.Phase != record.Creating {
			return checkReady(v)
		}
		t.m.learn(v, made)
		v.Quiesced = planned.Quiesced
		v.Phase, v.FromSnapshot, v.FromClone, v.Error = record.Ready, nil, nil, ""
		return t.m.keepReceipt(v.ID, record.Receipt{Volume: v})
	})
}

// keepReceipt stores what Rebuild needs. A cluster's catalog needs none.
func (m *Manager) keepReceipt(id string, receipt record.Receipt) error {
	if m.cluster != nil {
		return nil
	}
	return m.root.SetReceipt(id, receipt)
}
