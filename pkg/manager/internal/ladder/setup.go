package ladder

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// SetUpRequest is the argument of [Ladder.SetUp].
type SetUpRequest struct {
	// Claim's Path is the target, if there is one.
	Claim    record.Claim
	Takeover ownership.Takeover
	// Inline, if set, returns the volume's record in place of a search by name.
	Inline func(context.Context, *Volume) (*record.Volume, error)
}

// SetUp records a claim and mounts it. If it fails, it leaves no new claim.
func (l *Ladder) SetUp(ctx context.Context, request SetUpRequest) (volume.Mount, error) {
	return with(ctx, l, request.Claim.Volume, true, func(ctx context.Context, v *Volume) (volume.Mount, error) {
		v.Takeover = request.Takeover
		mount, err := v.setUp(ctx, request)
		if errors.Is(err, volume.ErrFenced) && v.State.Lost != "" {
			// What this node had is void, but the caller asks anew.
			mount, err = v.setUp(ctx, request)
		}
		return mount, err
	})
}

func (v *Volume) setUp(ctx context.Context, request SetUpRequest) (mount volume.Mount, err error) {
	n := v.State
	claim, err := v.checkClaim(request.Claim)
	if err != nil {
		return mount, err
	}
	// A claim that cannot be unmounted yet matters only if it is in the way.
	leftover := v.unbindEnded(ctx)
	if n.Unusable != nil || n.Frozen && !v.shared {
		return mount, leftover
	}
	if n.Staged() { // the paths of dropped claims are free only once this is written
		if err := n.Checkpoint(ctx, "released"); err != nil {
			return mount, err
		}
	}
	if claim.Target {
		release, err := v.targets.take(claim.Path)
		if err != nil {
			return mount, err
		}
		defer release()
	}
	b, fresh := binding{v, claim}, false
	if err = v.settle(ctx, request); err == nil {
		fresh, err = b.enter(ctx, leftover)
	}
	if errors.Is(err, volume.ErrFenced) || err != nil && n.Volume.Inline {
		return mount, b.rollBack(ctx, fresh, err)
	} else if err != nil {
		return mount, cmp.Or(err, n.Checkpoint(ctx, "refused"))
	}
	mount, claimErr, err := b.mount(ctx, request.Claim.Spec.SubPath == "")
	if err != nil {
		return volume.Mount{}, b.rollBack(ctx, fresh, err)
	}
	v.undo = func() { _ = b.rollBack(ctx, fresh, nil) }
	v.Log.Info("mounted", "volume", v.Name, "workload", claim.Workload, "path", mount.Path)
	// The claim is durable and mounted, whether or not this can be written.
	_ = n.Conclude(ctx, claimErr)
	return mount, nil
}

// settle finds out which volume the name means. A mounted volume needs no word
// from the catalog.
func (v *Volume) settle(ctx context.Context, request SetUpRequest) (err error) {
	n := v.State
	if n.Lost != "" && n.OnLadder() {
		if err := n.Conclude(ctx, v.Release(ctx)); err != nil {
			return fmt.Errorf("%s, and it is not yet released here: %w", n.Lost, err)
		}
	}
	if request.Takeover.Allowed {
		if err := v.verify(ctx); err != nil {
			return err
		}
	}
	var r *record.Volume
	switch {
	case request.Inline != nil:
		r, err = request.Inline(ctx, v)
	case n.OnLadder():
		return nil
	default:
		r, err = v.Find(ctx)
	}
	if err != nil {
		return err
	}
	return v.adopt(ctx, r)
}

// enter checks the claim and stages its record. It reports whether the claim is new.
func (b binding) enter(ctx context.Context, leftover error) (fresh bool, err error) {
	if err := b.complete(); err != nil {
		return false, err
	}
	n, claim := b.State, b.claim
	switch have := cmp.Or(n.Live[claim.Key()], n.Released[claim.Key()]); {
	case have != nil && sameClaim(have, claim):
		if err := b.checkNotMoved(); err != nil {
			return false, err
		}
		if claim.Made = have.Made; !have.Released {
			if claim.Created = have.Created; have.Guessed {
				n.Rewrite(claim)
			}
			return false, nil
		}
		n.Rewrite(claim)
	case have != nil && have.Released:
		return false, leftover
	case have != nil:
		return false, volume.Errorf(volume.ErrConflict, "workload %s already has it at %q with other options: unmount it first, or give this claim another name", have.Workload, have.Path)
	default:
		if err := cmp.Or(b.checkNeighbours(ctx), b.checkPath(ctx)); err != nil {
			return false, err
		}
		if !n.Claimed() {
			if err := b.shapeVolume(ctx); err != nil {
				return false, err
			}
		}
		n.Add(claim)
	}
	if n.Lost = ""; !claim.Spec.ReadOnly && n.Volume.Access == volume.SingleNodeSingleWriter {
		n.Writer = claim.Workload
	}
	ended := *claim
	ended.Released = true
	b.abandon.Store(new(kv.Swap(claim.Key(), record.Encode(claim.Key(), claim), record.Encode(claim.Key(), ended))))
	return true, nil
}

// shapeVolume lets a volume's first claim decide how it is attached and mounted.
// A release under way must finish first if its holders may not stay.
func (b binding) shapeVolume(ctx context.Context) error {
	n, want := b.State, b.claim.Spec
	readOnly := n.Volume.Access.ReadOnly() || n.Volume.Access == volume.MultiNodeSingleWriter && want.ReadOnly
	secondWriter := !want.ReadOnly && n.Writer != "" && n.Writer != b.claim.Workload
	if n.ReadOnly != readOnly || n.Label != want.SELinuxLabel || secondWriter {
		if err := b.moveTo(ctx, record.Ground); err != nil {
			return fmt.Errorf("its last user has not let go yet: %w", err)
		}
	}
	n.ReadOnly, n.Label = readOnly, want.SELinuxLabel
	return nil
}

// mount makes the claim durable and mounts it. On a mounted volume that costs one
// commit. ClaimErr concerns another claim, restored along the way.
func (b binding) mount(ctx context.Context, guarded bool) (mount volume.Mount, claimErr, err error) {
	n := b.State
	if n.Sure == record.Mounted {
		n.LastError, n.Remedies = "", nil
		if err := b.checkpoint(ctx); err != nil {
			return mount, nil, err
		}
	}
	for verified := false; ; verified = true {
		if claimErr, err = b.restore(ctx); err == nil {
			mount, err = b.bind(ctx, guarded)
		}
		if verified || n.Sure < record.Connected || !errors.Is(err, volume.ErrNotFound) {
			return mount, claimErr, err
		}
		// The device or the global mount has gone from under the record.
		if err := b.verify(ctx); err != nil {
			return mount, nil, err
		}
	}
}

// rollBack ends the claim if it is new, and passes the cause on.
func (b binding) rollBack(ctx context.Context, fresh bool, cause error) error {
	ctx, cancel := b.Workers.Detach(ctx)
	defer cancel()
	n := b.State
	if errors.Is(cause, volume.ErrFenced) {
		_ = b.lose(ctx, cause) // if this cannot be written, recovery finds out again
	}
	if made := n.Live[b.claim.Key()]; fresh && made != nil {
		n.Release(made)
	}
	unfinished := b.Release(ctx)
	if unfinished != nil {
		b.Log.Warn("cannot undo a failed set-up yet", "volume", b.Name, "error", unfinished)
	}
	// That another node had the volume says nothing of its state here, so it is not kept on show.
	if !n.OnLadder() && errors.Is(cause, volume.ErrNoEffect) && errors.Is(cause, volume.ErrConflict) {
		return cmp.Or(cause, n.Conclude(ctx, unfinished))
	}
	return n.Conclude(ctx, cause)
}
