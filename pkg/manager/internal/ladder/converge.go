package ladder

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// The claims say what is wanted. Release takes away what they do not want, and
// restore brings about what they do; every call changes the claims and then
// runs one of the two, and recovery runs both.

// Release unmounts the claims that have ended, and takes the volume down if no
// claim is left.
func (v *Volume) Release(ctx context.Context) error {
	n := v.State
	if err := v.unbindEnded(ctx); err != nil || n.Claimed() {
		return err
	}
	n.Unbound, n.Drained = false, false
	if err := v.moveTo(ctx, record.Ground); err != nil {
		return err
	}
	if n.Writer = ""; n.Volume.ScratchOf == "" || v.Pinned {
		n.LastUser = ""
	}
	if !n.Volume.Temporary() || v.Pinned {
		return nil
	} else if err := n.Checkpoint(ctx, "released"); err != nil { // no claim may outlive its volume
		return err
	}
	return v.Dispose(ctx, v)
}

// unbindEnded finishes what was left over: a freeze, and the mounts of claims
// that were released or whose process has gone.
func (v *Volume) unbindEnded(ctx context.Context) (first error) {
	n := v.State
	if n.Unusable != nil {
		return n.Unusable
	} else if err := v.Thaw(ctx); err != nil {
		return err
	}
	v.markExited(fewProcesses)
	for _, claim := range n.Released.Sorted() {
		err := binding{v, claim}.unbind(ctx)
		if first = cmp.Or(first, err); err == nil {
			n.Drop(claim)
			v.Store.History.Add(ctx, v.Name, "TearDown", "workload "+claim.Workload, nil)
		}
	}
	return first
}

// restore mounts the volume, and its claims if they may not be mounted. A claim
// that fails does not stop the others, and its error comes back on its own.
func (v *Volume) restore(ctx context.Context) (claimErr, err error) {
	n := v.State
	n.Drained = false
	cold := n.Global.Path == ""
	err = v.moveTo(ctx, record.Mounted)
	if err == nil && cold && n.Volume.Behind && (n.Volume.Error == "" || !n.Volume.Attempts.Stalled) {
		// The volume is usable at its old size, so this cannot fail a mount.
		if err := v.GrowFilesystem(ctx, true); err != nil {
			v.Log.Warn("cannot grow the filesystem", "volume", v.Name, "error", err)
			volume.Warn(ctx, "the filesystem is smaller than its disk: "+err.Error())
		}
		err = v.moveTo(ctx, record.Mounted)
	}
	if !n.Unbound {
		return nil, err
	}
	for _, claim := range n.Live.Sorted() {
		b, bindErr := binding{v, claim}, err
		if bindErr == nil && !cold {
			bindErr = b.checkNotMoved()
		}
		if bindErr == nil {
			_, bindErr = b.bind(ctx, true)
		}
		if bindErr != nil {
			// Leave no empty directory where a workload expects its volume.
			_ = mountpoint.Remove(claim.Path, claim.Made)
			claimErr = cmp.Or(claimErr, fmt.Errorf("workload %s: %w", claim.Workload, bindErr))
		}
	}
	n.Unbound = claimErr != nil
	return claimErr, err
}

// unbindAll takes the volume down to a rung and keeps its claims, for restore.
func (v *Volume) unbindAll(ctx context.Context, to record.Rung) error {
	n := v.State
	if err := v.unbindEnded(ctx); err != nil {
		return err
	}
	n.Unbound = len(n.Live) > 0
	if err := n.Checkpoint(ctx, "unbinding"); err != nil {
		return err
	}
	for _, claim := range n.Live.Sorted() {
		if err := (binding{v, claim}).unbind(ctx); err != nil {
			return err
		}
	}
	return v.moveTo(ctx, to)
}

// Suspend unmounts and detaches the volume, and keeps its claims for a recovery.
func (v *Volume) Suspend(ctx context.Context) error {
	n := v.State
	if !n.OnLadder() {
		return n.Unusable
	}
	n.Drained = len(n.Live) > 0
	return n.Conclude(ctx, v.unbindAll(ctx, record.Ground))
}

// lose ends every claim after another node took the volume, so that nothing
// here takes it back unasked.
func (v *Volume) lose(ctx context.Context, cause error) error {
	v.Log.Warn("another node took the volume; its claims here are dropped", "volume", v.Name, "cause", cause)
	v.Store.History.Add(ctx, v.Name, "Lost", "", cause)
	v.State.Lost, v.State.Drained = cause.Error(), false
	for _, claim := range v.State.Live.Sorted() {
		v.State.Release(claim)
	}
	return v.State.Checkpoint(ctx, "lost")
}

// Converge verifies the volume on this node and brings it to what its claims want.
func (v *Volume) Converge(ctx context.Context) error {
	n := v.State
	v.markExited(allProcesses)
	releaseErr := v.Release(ctx)
	if len(n.Live) == 0 || n.Unusable != nil {
		return releaseErr
	} else if n.Drained {
		return v.unbindAll(ctx, record.Ground)
	}
	var claimErr error
	err := v.verify(ctx)
	if errors.Is(err, errDeadDevice) {
		// The plugin can replace the device once nothing is mounted from it.
		if err = v.unbindAll(ctx, record.Connected); err == nil {
			err = v.verify(ctx)
		}
	}
	if err == nil {
		n.Unbound = true
		claimErr, err = v.restore(ctx)
	}
	if errors.Is(err, volume.ErrFenced) {
		if err := v.lose(ctx, err); err != nil {
			return err
		}
		return v.Release(ctx)
	}
	return cmp.Or(err, claimErr, releaseErr)
}

// At runs work with the volume at exactly the given rung, and then puts it back
// where its claims want it. The work's result stands, whether or not that succeeds.
func (v *Volume) At(ctx context.Context, r *record.Volume, at record.Rung, work func() error) error {
	n := v.State
	if err := v.adopt(ctx, r); err != nil {
		return err
	}
	if !n.OnLadder() {
		n.ReadOnly, n.Label = r.Access.ReadOnly() && !v.Pinned, ""
	}
	err := v.moveTo(ctx, at)
	if err == nil {
		err = work()
	}
	ctx, cancel := v.Workers.Detach(ctx)
	defer cancel()
	var unfinished error
	if len(n.Live) == 0 || n.Sure < record.Mounted || n.Unbound || errors.Is(err, volume.ErrFenced) {
		unfinished = v.Converge(ctx)
	}
	_ = n.Conclude(ctx, unfinished)
	return err
}

// adopt makes r the volume that this node works on. What is left of an earlier
// volume of the same name goes first.
func (v *Volume) adopt(ctx context.Context, r *record.Volume) error {
	n := v.State
	if n.Unusable != nil {
		return n.Unusable
	}
	if cause := r.CheckStill(&n.Volume); n.OnLadder() && cause != nil {
		if err := v.lose(ctx, cause); err != nil {
			return err
		}
		if err := n.Conclude(ctx, v.Release(ctx)); err != nil {
			return fmt.Errorf("an earlier volume of that name is not yet released here: %w", err)
		}
	}
	n.Use(r)
	return nil
}

// Find returns the catalog's record of a volume that is ready for use. It first
// tries to finish what an interrupted call left, for this call may be its retry.
func (v *Volume) Find(ctx context.Context) (*record.Volume, error) {
	n := v.State
	if n.Frozen || n.OnLadder() && len(n.Live) == 0 {
		_ = n.Conclude(ctx, v.Release(ctx)) // it is on record, and will be retried
	}
	r, err := v.Store.Catalog.Volume(ctx, v.Name)
	if err != nil {
		return nil, err
	}
	return r, cmp.Or(r.CheckReady(), n.Unusable)
}

// Vacate fails unless the volume can be taken off this node's ladder now.
func (v *Volume) Vacate(ctx context.Context) error {
	if !v.State.OnLadder() {
		return v.State.Unusable
	}
	return cmp.Or(v.State.Conclude(ctx, v.Release(ctx)), v.checkUnclaimed())
}

func (v *Volume) checkUnclaimed() error {
	live, more := v.State.Live.Sorted(), ""
	if len(live) == 0 {
		return nil
	} else if len(live) > 1 {
		more = fmt.Sprintf(", as do %d more claims", len(live)-1)
	}
	return volume.Errorf(volume.ErrInUse, "workload %s uses it%s: unmount it first", live[0].Workload, more)
}
