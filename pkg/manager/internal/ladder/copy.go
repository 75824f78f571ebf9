package ladder

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Copy describes a snapshot or a clone of a locked volume.
type Copy struct {
	// NoFreeze only flushes the filesystem.
	NoFreeze bool
	// Preemptible lets a claim that has to wait end the copy with [ErrPreempted].
	Preemptible bool
	// BeforeFreeze, if set, is called when all that remains is to freeze the
	// filesystem. It may wait, so that several freezes begin together.
	BeforeFreeze func()
	// Make makes the copy. The device is zero if this node has none, and quiesced
	// says that the filesystem's journal holds nothing to replay.
	Make func(ctx context.Context, device volume.Device, quiesced bool) error
}

// ErrPreempted says that a copy was stopped to let a claim mount its source.
var ErrPreempted = volume.Errorf(volume.ErrUnavailable, "the copy was stopped for a mount of its source")

// Copy makes a copy while nothing can write to the volume's filesystem, and fails
// if something may have. The error is [volume.ErrNoEffect] only if Make had none.
func (v *Volume) Copy(ctx context.Context, source *record.Volume, request Copy) error {
	for _, node := range v.Holds.Others(source) {
		if !source.Block && !source.Holds[node].ReadOnly {
			return volume.NoEffect(volume.Errorf(volume.ErrConflict, "node %s has %s mounted, and only that node can freeze it: run the command there", node, source.Name))
		}
	}
	plugin, err := v.Set.Plugin(source.Plugin)
	if err := cmp.Or(err, source.CheckNotWiping()); err != nil {
		return volume.NoEffect(err)
	}
	c, n := &copier{climber: climber{v, plugin}, Copy: request, quiesced: source.Quiesced}, v.State
	var effect bool
	c.Make = func(ctx context.Context, device volume.Device, quiesced bool) error {
		err := request.Make(ctx, device, quiesced)
		effect = !errors.Is(err, volume.ErrNoEffect)
		return err
	}
	switch {
	case n.Volume.ID != source.ID || n.Global.Path == "":
		err = c.whileUnmounted(ctx)
	case plugin.Freeze == nil || n.ReadOnly:
		c.quiesced = c.quiesced || plugin.Freeze != nil && n.Device.Path != ""
		err = c.whileMounted(ctx, func() {})
	default:
		// A volume that is releasing may still be written to in another namespace,
		// so it is mounted again to be frozen.
		err = v.At(ctx, source, record.Mounted, func() error { return c.whileFrozen(ctx) })
	}
	if !effect {
		return volume.NoEffect(err)
	} else if errs.Ignore(err, volume.ErrInProgress) == nil {
		err = cmp.Or(c.checkNotTaken(ctx, source), err)
	}
	if errors.Is(err, volume.ErrNoEffect) { // which speaks of a later call, and not of the copy
		return volume.Errorf(volume.ErrUnavailable, "%v", err)
	}
	return err
}

// checkNotTaken is needed because this node's lock does not keep other nodes away.
func (c *copier) checkNotTaken(ctx context.Context, source *record.Volume) error {
	if c.Store.Cluster == nil || source.Access.ReadOnly() {
		return nil
	}
	now, _, err := c.Store.Catalog.ByID(ctx, source.ID)
	if err == nil && now.Epoch != source.Epoch || errors.Is(err, store.ErrNoVolume) {
		return volume.Errorf(volume.ErrUnavailable, "another node took %s during the copy, which may be inconsistent: try again", source.Name)
	}
	return err
}

type copier struct {
	climber
	Copy
	quiesced bool
}

// whileUnmounted cannot let a claim in, as a mount writes to the source. So the
// copy gives way to one that has waited.
func (c *copier) whileUnmounted(ctx context.Context) error {
	const patience = 2 * time.Second
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	go func() {
		if c.Preemptible && c.Workers.Sleep(ctx, patience) {
			select {
			case <-c.lock.Wanted():
				stop(ErrPreempted)
			case <-ctx.Done():
			}
		}
	}()
	err := c.Make(ctx, volume.Device{}, c.quiesced)
	if errs.Ignore(err, volume.ErrInProgress) != nil && errors.Is(context.Cause(ctx), ErrPreempted) {
		return ErrPreempted
	}
	return err
}

// whileMounted lets new claims in during the copy. After runs before the last of
// them is waited for, as that one may itself be waiting for a thaw.
func (c *copier) whileMounted(ctx context.Context, after func()) error {
	device := c.LiveDevice()
	if n := c.State; len(n.Live) > 0 && Next(&n.Node, record.Mounted) == Stay {
		defer c.lock.Share()()
	}
	defer after()
	return c.Make(ctx, device, c.quiesced)
}

// whileFrozen records its intent first, so that a crash is followed by a thaw.
func (c *copier) whileFrozen(ctx context.Context) error {
	n := c.State
	if err := cmp.Or(c.Thaw(ctx), c.verify(ctx)); err != nil {
		return err
	}
	request := volume.FreezeRequest{Volume: n.Volume.Volume, Global: n.Global}
	if c.NoFreeze && c.plugin.Flush != nil {
		if err := c.plugin.Flush(ctx, request); err != nil {
			return err
		}
		return c.whileMounted(ctx, func() {})
	}
	n.Frozen = true
	if err := n.Checkpoint(ctx, "Freeze"); err != nil {
		return err
	}
	if c.BeforeFreeze != nil {
		if c.plugin.Flush != nil { // so that the others are not kept frozen while this one writes back
			_ = c.plugin.Flush(ctx, request) // the freeze flushes too, and reports a failure
		}
		c.BeforeFreeze()
	}
	cleanUp, cancel := c.Workers.Outlive(ctx)
	defer cancel()
	err := c.plugin.Freeze(ctx, request)
	if errs.IsAny(err, volume.ErrNoEffect, volume.ErrInUse) {
		n.Frozen = false // someone else's freeze is theirs to end
	}
	if err != nil || c.NoFreeze {
		if err := cmp.Or(err, c.Thaw(cleanUp)); err != nil {
			return err
		}
		return c.whileMounted(ctx, func() {})
	}
	// A hung backend must not leave the workloads frozen once the caller has left.
	thaw := sync.OnceValue(func() error {
		return c.plugin.Thaw(backend.Trace(cleanUp, c.Name, new(atomic.Pointer[backend.Step])), request)
	})
	stop, intact := context.AfterFunc(ctx, func() { _ = thaw() }), false
	c.quiesced = c.quiesced || n.Device.Path != ""
	err = c.whileMounted(ctx, func() { intact, _ = stop(), thaw() })
	if !intact && (errs.Ignore(err, volume.ErrInProgress) == nil || errors.Is(err, context.Canceled)) {
		err = volume.Errorf(volume.ErrUnavailable, "gave up during the copy: %w", ctx.Err())
	}
	if thaw() != nil {
		return cmp.Or(errs.Ignore(err, volume.ErrInProgress), thaw())
	}
	n.Frozen = false
	return cmp.Or(n.Checkpoint(cleanUp, "thawed"), err)
}

// Thaw ends a freeze that the record knows of, unless that is the running copy's.
func (v *Volume) Thaw(ctx context.Context) error {
	n := v.State
	if !n.Frozen || v.shared {
		return nil
	}
	c, err := v.climber()
	if err == nil && c.plugin.Thaw != nil {
		err = c.plugin.Thaw(ctx, volume.FreezeRequest{Volume: n.Volume.Volume, Global: n.Global})
	}
	if err != nil {
		return err
	}
	n.Frozen = false
	return n.Checkpoint(ctx, "thawed")
}
