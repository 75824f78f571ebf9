package manager

import (
	"cmp"
	"context"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Wipe erases all contents of a volume that has no claims, whether or not Berth
// owns it. The next mount formats it.
func (m *Manager) Wipe(ctx context.Context, request WipeRequest) (Volume, error) {
	return operate(ctx, m, "Wipe", request.Volume, func(t *task) (Volume, error) {
		v, p, err := t.findToRewrite(volume.CanWipe)
		if err != nil {
			return Volume{}, err
		}
		if err := t.vacate(); err != nil {
			return Volume{}, err
		}
		err = t.borrow(v, record.Connected, func() error {
			if err := t.checkAlone(); err != nil {
				return err
			}
			before := t.node.Volume
			if err := t.setContents(record.Wiping, ""); err != nil {
				return err
			}
			request := volume.WipeRequest{Volume: before.Volume, Device: t.node.Device}
			err := tell(t, p, "Wipe", p.Plugin.(volume.Wiper).Wipe, request)
			if isAny(err, volume.ErrNoEffect, volume.ErrInUse) {
				return cmp.Or(t.regardless(func() error { return t.setContents(before.Contents, before.Tenure) }), err)
			} else if err != nil {
				return err
			}
			m.log.Info("wiped", "volume", t.name)
			return t.updateHeld("wiped", func(v *record.Volume, _ *record.Hold) { v.Contents, v.Behind = record.Blank, false })
		})
		return t.current(err)
	})
}

// Repair checks a volume's filesystem and fixes what it safely can. The volume
// must not be mounted; claims that wait to be restored are mounted afterwards.
func (m *Manager) Repair(ctx context.Context, request RepairRequest) (RepairResult, error) {
	return operate(ctx, m, "Repair", request.Volume, func(t *task) (RepairResult, error) {
		v, p, err := t.findToRewrite(volume.CanRepair)
		if err != nil {
			return RepairResult{}, err
		}
		if v.Block {
			return RepairResult{}, volume.Errorf(volume.ErrInvalid, "a raw block volume has no filesystem of Berth's to check")
		}
		if v.Contents == record.Blank && v.Repair == "" {
			return RepairResult{Report: "the volume has not been formatted yet"}, nil
		}
		if t.node.Global.Path != "" {
			if err := t.vacate(); err != nil {
				return RepairResult{}, err
			}
		}
		var result volume.RepairResult
		err = t.borrow(v, record.Connected, func() error {
			if err := cmp.Or(t.checkAlone(), checkNotWiping(&t.node.Volume)); err != nil {
				return err
			}
			request := volume.RepairRequest{Volume: t.node.Volume.Volume, Device: t.node.Device}
			if err := ask(t, p, "Repair", p.Plugin.(volume.Repairer).Repair, request, &result); isAny(err, volume.ErrNeedsRepair) {
				return t.needsRepair(err)
			} else if err != nil {
				return err
			}
			return t.setContents(record.Formatted, "")
		})
		return RepairResult(result), err
	})
}

// findToRewrite returns a volume whose contents may be changed, and its plugin.
func (t *task) findToRewrite(ability volume.Capability) (*record.Volume, described, error) {
	v, err := t.find()
	if err != nil {
		return nil, described{}, err
	}
	if v.Access.ReadOnly() {
		return nil, described{}, volume.Errorf(volume.ErrConflict, "its access mode %s allows no writes: forget it and import it with another mode", v.Access)
	}
	p, err := t.setup.describe(t.ctx, v.Plugin, ability)
	return v, p, cmp.Or(err, t.m.checkReach(v.LocalTo))
}

// checkAlone fails if the access mode has let another node hold the volume too.
func (t *task) checkAlone() error {
	v, _, err := t.m.catalog.byID(t.ctx, t.node.Volume.ID)
	if err != nil {
		return err
	}
	delete(v.Holds, t.m.self.Node)
	return checkUnheld(v)
}
