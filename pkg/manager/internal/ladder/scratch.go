package ladder

import (
	"context"

	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
)

// A scratch volume is destroyed as soon as it has no claim. So a change of its claim
// is never a release and a set-up: one of the two versions is on record at every instant.

// replace unmounts the claim's other version, and stages this one in its place.
func (b binding) replace(ctx context.Context, other *record.Claim) error {
	if err := (binding{b.Volume, other}).unbind(ctx); err != nil {
		return err
	}
	b.chores.Wait()
	if err := b.checkPath(ctx); err != nil {
		return err
	}
	if b.claim.Target { // the path may have gone with the other version
		_, b.claim.Made, _ = mountpoint.Resolve(b.claim.Path)
	}
	b.State.Swap(other, b.claim)
	return nil
}

// revert mounts the claim as it was before a change that failed. If that fails too,
// either version stays on record, for a retry to mount.
func (a *attempt) revert(ctx context.Context) error {
	n := a.State
	err := n.Checkpoint(ctx, "claimed")
	now := n.Live[a.claim.Key()]
	if now == nil { // another node has taken the volume
		return err
	}
	if n.Unbound = true; err == nil && !sameClaim(now, a.before) {
		if err = (binding{a.Volume, a.before}).replace(ctx, now); err == nil {
			err = n.Checkpoint(ctx, "claimed")
		}
	}
	if err == nil {
		_, err = a.restore(ctx) // a claim that fails stays Unbound
	}
	return err
}
