package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// withFrozen locks another volume, and runs duplicate while that one is frozen.
// The other volume was ready before this one was recorded, so locks never cross.
func (t *task) withFrozen(other *volume.Volume, duplicate func(volume.Device) error) error {
	s, err := t.m.lock(t.ctx, other.Name)
	if err != nil {
		return volume.NoEffect(err)
	}
	defer t.m.unlock(s)
	source := &task{slot: s, m: t.m, ctx: t.ctx, setup: t.setup}
	defer source.schedule()
	var v *record.Volume
	if err = source.load(); err == nil {
		v, err = source.find()
	}
	if err == nil && (v.ID != other.ID || v.Size != other.Size) {
		err = volume.Errorf(volume.ErrUnavailable, "it has just changed: try again")
	}
	if err != nil {
		return volume.NoEffect(fmt.Errorf("cannot clone %s: %w", other.Name, err))
	}
	return source.frozen(v, duplicate)
}

// frozen runs duplicate while nothing on this node can write to the volume's
// filesystem. The intent is recorded first, so that a crash is followed by a thaw.
func (t *task) frozen(v *record.Volume, duplicate func(volume.Device) error) error {
	for _, node := range t.m.otherHolders(v) {
		if !v.Block && !v.Holds[node].ReadOnly {
			return volume.NoEffect(volume.Errorf(volume.ErrConflict, "node %s has %s mounted, and only that node can freeze it: run the command there", node, v.Name))
		}
	}
	if t.node.Volume.ID != v.ID || t.node.Global.Path == "" {
		return duplicate(volume.Device{})
	}
	plugin, err := t.plugin()
	if err != nil {
		return volume.NoEffect(err)
	}
	freezer, ok := plugin.(volume.Freezer)
	if !ok || t.node.ReadOnly {
		return duplicate(t.liveDevice())
	}
	// A volume that is releasing may still be written to in another namespace,
	// so it is mounted again to be frozen.
	tried := false
	err = t.borrow(v, record.Mounted, func() error {
		if err := cmp.Or(t.thaw(), t.verify()); err != nil {
			return err
		}
		t.node.Frozen = true
		if err := t.checkpoint("Freeze"); err != nil {
			return err
		}
		request := volume.FreezeRequest{Volume: t.node.Volume.Volume, Global: t.node.Global}
		err := tell(t, plugin, "Freeze", freezer.Freeze, request)
		if isAny(err, volume.ErrNoEffect, volume.ErrInUse) {
			t.node.Frozen = false // someone else's freeze is theirs to end
		}
		if err == nil {
			tried = true
			err = t.whileCallerWaits(func() { _ = freezer.Thaw(t.m.closed, request) }, func() error { return duplicate(t.node.Device) })
		}
		return cmp.Or(err, t.regardless(t.thaw))
	})
	if !tried {
		return volume.NoEffect(err)
	}
	return err
}

// quiesced reports whether the copy that frozen has made through a device, or
// through none, is of a filesystem with nothing in its journal.
func quiesced(p described, source volume.Volume, device volume.Device) bool {
	return source.Quiesced || device.Path != "" && implements[volume.Freezer](p.Plugin)
}

// whileCallerWaits runs work, and thaw at once if the caller gives up first:
// a hung backend must not leave the workloads frozen.
func (t *task) whileCallerWaits(thaw func(), work func() error) error {
	thawed := make(chan struct{})
	stop := context.AfterFunc(t.ctx, func() {
		defer close(thawed)
		thaw()
	})
	err := work()
	if stop() {
		return err
	}
	<-thawed
	if err == nil || errors.Is(err, context.Canceled) {
		err = volume.Errorf(volume.ErrUnavailable, "gave up during the copy: %w", t.ctx.Err())
	}
	return err
}

// thaw ends a freeze that the record knows of.
func (t *task) thaw() error {
	if !t.node.Frozen {
		return nil
	}
	plugin, err := t.plugin()
	if err != nil {
		return err
	}
	if freezer, ok := plugin.(volume.Freezer); ok {
		request := volume.FreezeRequest{Volume: t.node.Volume.Volume, Global: t.node.Global}
		if err := tell(t, plugin, "Thaw", freezer.Thaw, request); err != nil {
			return err
		}
	}
	t.node.Frozen = false
	return t.checkpoint("thawed")
}
