package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// SetUp claims a volume for a workload and mounts it, first attaching and
// formatting the volume if need be. The same claim again verifies its mount;
// the same claim with other options is [volume.ErrConflict]. If SetUp fails,
// it leaves no new claim.
//
// Every claim on a volume with a reader-only access mode is read-only.
func (m *Manager) SetUp(ctx context.Context, request SetUpRequest) (volume.Mount, error) {
	return operate(ctx, m, "SetUp", request.Volume, func(t *task) (volume.Mount, error) {
		t.takeOver, t.force = request.TakeOver, request.Force
		mount, err := t.setUp(request)
		if errors.Is(err, volume.ErrFenced) && t.node.Lost != "" {
			// What this node had is void, but the caller asks anew.
			mount, err = t.setUp(request)
		}
		return mount, err
	})
}

func (t *task) setUp(request SetUpRequest) (mount volume.Mount, err error) {
	claim, err := t.m.newClaim(request)
	if err != nil {
		return mount, err
	}
	// A claim that cannot be unmounted yet matters only if it is in the way.
	leftover := t.unbindEnded()
	if t.damage != nil || t.node.Frozen {
		return mount, leftover
	}
	if len(t.staged) > 0 { // the paths of dropped claims are free only once this is written
		if err := t.checkpoint("released"); err != nil {
			return mount, err
		}
	}
	fresh := false
	rollBack := func(cause error) error {
		return t.regardless(func() error {
			if errors.Is(cause, volume.ErrFenced) {
				_ = t.lose(cause) // if this cannot be written, recovery finds out again
			}
			if made := t.live[claim.Key()]; fresh && made != nil {
				t.markReleased(made)
			}
			if err := t.release(); err != nil {
				t.m.log.Warn("cannot undo a failed set-up yet", "volume", t.name, "error", err)
			}
			return t.conclude(cause)
		})
	}
	if err = t.prepareFor(request); err == nil {
		fresh, err = t.enter(claim, leftover)
	}
	if errors.Is(err, volume.ErrFenced) || err != nil && t.node.Volume.Inline {
		return mount, rollBack(err)
	} else if err != nil {
		return mount, cmp.Or(err, t.checkpoint("refused"))
	}
	mount, claimErr, err := t.mountClaim(claim)
	if err != nil {
		return mount, rollBack(err)
	}
	t.undo = func() { _ = rollBack(nil) }
	t.m.log.Info("mounted", "volume", t.name, "workload", claim.Workload, "path", mount.Path)
	// The claim is durable and mounted, whether or not this can be written.
	_ = t.conclude(claimErr)
	return mount, nil
}

// prepareFor settles which volume the name means. A mounted volume needs no
// word from the catalog.
func (t *task) prepareFor(request SetUpRequest) error {
	if t.node.Lost != "" && t.onLadder() {
		if err := t.conclude(t.release()); err != nil {
			return fmt.Errorf("%s, and it is not yet released here: %w", t.node.Lost, err)
		}
	}
	if request.TakeOver {
		if err := t.verify(); err != nil {
			return err
		}
	}
	var v *record.Volume
	var err error
	switch {
	case request.Inline != nil:
		v, err = t.importInline(*request.Inline)
	case t.onLadder():
		return nil
	default:
		v, err = t.find()
	}
	if err != nil {
		return err
	}
	return t.adopt(v)
}

// enter checks the claim and stages its record. It reports whether the claim is new.
func (t *task) enter(claim *record.Claim, leftover error) (fresh bool, err error) {
	if err := t.complete(claim); err != nil {
		return false, err
	}
	n := &t.node
	have := cmp.Or(t.live[claim.Key()], t.released[claim.Key()])
	switch {
	case have != nil && sameClaim(have, claim):
		claim.Made = have.Made
		if !have.Released {
			claim.Created = have.Created
			if have.Guessed {
				t.saveClaim(claim)
			}
			return false, nil
		}
		t.saveClaim(claim)
	case have != nil && have.Released:
		return false, leftover
	case have != nil:
		return false, volume.Errorf(volume.ErrConflict, "workload %s already has it at %q with other options: unmount it first, or give this claim another name", have.Workload, have.Path)
	default:
		if err := cmp.Or(t.checkNeighbours(claim), t.checkPath(claim)); err != nil {
			return false, err
		}
		if !t.claimed() {
			if err := t.shapeFor(claim); err != nil {
				return false, err
			}
		}
		t.addClaim(claim)
	}
	n.Lost = ""
	if !claim.Spec.ReadOnly && n.Volume.Access == volume.SingleNodeSingleWriter {
		n.Writer = claim.Workload
	}
	ended := *claim
	ended.Released = true
	t.abandon.Store(new(kv.Swap(claim.Key(), record.Encode(claim.Key(), claim), record.Encode(claim.Key(), ended))))
	return true, nil
}

// shapeFor lets a volume's first claim decide how it is attached and mounted.
// A release under way must finish first if its holders may not stay.
func (t *task) shapeFor(claim *record.Claim) error {
	n := &t.node
	readOnly := n.Volume.Access.ReadOnly() || n.Volume.Access == volume.MultiNodeSingleWriter && claim.Spec.ReadOnly
	secondWriter := !claim.Spec.ReadOnly && n.Writer != "" && n.Writer != claim.Workload
	if n.ReadOnly != readOnly || n.Label != claim.Spec.SELinuxLabel || secondWriter {
		if err := t.descend(record.Ground); err != nil {
			return fmt.Errorf("its last user has not let go yet: %w", err)
		}
	}
	n.ReadOnly, n.Label = readOnly, claim.Spec.SELinuxLabel
	return nil
}

// mountClaim makes the claim durable and mounts it. On a mounted volume that
// costs one commit. ClaimErr concerns another claim, restored along the way.
func (t *task) mountClaim(claim *record.Claim) (mount volume.Mount, claimErr, err error) {
	if t.node.Sure == record.Mounted {
		t.node.LastError = ""
		if err := t.checkpointClaim(claim); err != nil {
			return mount, nil, err
		}
	}
	for verified := false; ; verified = true {
		if claimErr, err = t.restore(); err == nil {
			mount, err = t.bind(claim)
		}
		if verified || t.node.Sure < record.Connected || !errors.Is(err, volume.ErrNotFound) {
			return mount, claimErr, err
		}
		// The device or the global mount has gone from under the record.
		if err := t.verify(); err != nil {
			return mount, nil, err
		}
	}
}
