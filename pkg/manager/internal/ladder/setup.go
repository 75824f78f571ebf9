package ladder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// SetUpRequest asks for one claim.
type SetUpRequest struct {
	// Claim comes from [Ladder.CheckClaim].
	Claim    record.Claim
	Takeover ownership.Takeover
	// Replace changes the claim if it exists with other options.
	Replace bool
	// Record, if set, returns the volume's record in place of a search by name.
	Record func(context.Context, *Volume) (*record.Volume, error)
}

// Outcome is how one request went. If it failed, it has left no new claim.
type Outcome struct {
	Mount volume.Mount
	// New says that the claim was made by this call, and Replaced that it took the place of one.
	New, Replaced bool
	Err           error
}

// Applied is the result of [Ladder.Apply].
type Applied struct {
	Outcomes []Outcome
	Released Released
	// ReleaseErr says why a claim could not be unmounted.
	ReleaseErr error
}

// Apply releases the volume's claims with the given keys, and sets up or verifies
// those that are requested. On a mounted volume the new ones share one commit.
func (l *Ladder) Apply(ctx context.Context, name string, release []string, requests []SetUpRequest) (Applied, error) {
	return with(ctx, l, name, len(release) == 0, func(ctx context.Context, v *Volume) (result Applied, _ error) {
		if len(requests) == 0 {
			result.Released, result.ReleaseErr = v.tearDown(ctx, release)
			return result, nil
		}
		result.Released.Claims = v.markReleased(release)
		result.Outcomes = v.setUp(ctx, requests)
		if v.State.Lost != "" && slices.ContainsFunc(result.Outcomes, func(o Outcome) bool { return errors.Is(o.Err, volume.ErrFenced) }) {
			// What this node had is void, but the caller asks anew.
			result.Outcomes = v.setUp(ctx, requests)
		}
		for i, o := range result.Outcomes {
			if o.New || o.Err != nil {
				l.Store.History.Add(ctx, name, "SetUp", "workload "+requests[i].Claim.Workload, o.Err)
			}
		}
		if len(release) > 0 {
			result.Released.Held, result.ReleaseErr = v.finishRelease(ctx, release)
		}
		return result, nil
	})
}

// attempt is a request on its way.
type attempt struct {
	binding
	*Outcome
	SetUpRequest
	// before is the claim of a scratch volume that it changes.
	before *record.Claim
}

func (v *Volume) setUp(ctx context.Context, requests []SetUpRequest) []Outcome {
	n, outcomes := v.State, make([]Outcome, len(requests))
	unchanged := n.Mark()
	// A claim that cannot be unmounted yet matters only if it is in the way.
	leftover := v.unbindEnded(ctx)
	var err error
	if n.Unusable != nil || n.Frozen && !v.shared {
		err = leftover
	} else if n.Staged() { // the paths of dropped claims are free only once this is written
		err = n.Checkpoint(ctx, "released")
	}
	var all, entered []*attempt
	for i, request := range requests {
		a := &attempt{binding{v, new(request.Claim)}, &outcomes[i], request, nil}
		if all, a.Err = append(all, a), err; a.Err == nil && a.claim.Target {
			var release func()
			if release, a.Err = v.targets.take(a.claim.Path); a.Err == nil {
				defer release()
			}
		}
		if a.Err == nil {
			a.Err = v.settle(ctx, request)
		}
		if a.Err == nil {
			a.Err = a.complete(ctx)
		}
		if a.Err == nil {
			a.Err = a.enter(ctx, leftover)
			// The claim in the way may belong to an ended process that was not looked at.
			unchecked := len(n.UntilExit) >= fewProcesses
			if errors.Is(a.Err, volume.ErrConflict) && unchecked && v.markExited(allProcesses) {
				a.Err = a.reenter(ctx)
			}
		}
		if a.Err == nil {
			entered = append(entered, a)
		}
	}
	if err != nil {
		return outcomes
	}
	var claimErr error
	if len(entered) > 0 {
		claimErr = v.mount(ctx, entered)
	}
	failed := slices.DeleteFunc(all, func(a *attempt) bool {
		return a.Err == nil || !slices.Contains(entered, a) && !errors.Is(a.Err, volume.ErrFenced) && !n.Volume.Temporary()
	})
	switch {
	case len(failed) > 0:
		v.rollBack(ctx, failed)
	case len(entered) == 0:
		_ = n.Checkpoint(ctx, "refused") // a step down on the way is repeated if this fails
	case claimErr == nil && n.LastError == "" && unchanged():
	default: // the claims are durable and mounted, whether or not this can be written
		_ = n.Conclude(ctx, claimErr)
	}
	if slices.ContainsFunc(entered, func(a *attempt) bool { return a.New && a.Err == nil }) {
		v.undo = func() { v.rollBack(ctx, entered) }
	}
	return outcomes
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
	if v.Takeover = cmp.Or(v.Takeover, request.Takeover); request.Takeover.Allowed {
		v.Takeover = request.Takeover // the claims of one call share one hold
		if err := v.verify(ctx); err != nil {
			return err
		}
	}
	var r *record.Volume
	switch {
	case request.Record != nil:
		r, err = request.Record(ctx, v)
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

// enter checks the claim and stages its record.
func (a *attempt) enter(ctx context.Context, leftover error) error {
	n, claim := a.State, a.claim
	if claim.NoteFeatures() {
		if err := a.Store.RaiseFormat(ctx, a.Store.Local); err != nil {
			return err
		}
	}
	switch have := cmp.Or(n.Live[claim.Key()], n.Released[claim.Key()]); {
	case have != nil && sameClaim(have, claim):
		if err := a.checkNotMoved(); err != nil {
			return volume.Errorf(volume.ErrConflict, "%v", err)
		}
		if claim.Made = have.Made; !have.Released {
			if claim.Created = have.Created; have.Guessed {
				n.Rewrite(claim)
			}
			return nil
		}
		n.Rewrite(claim)
	case have != nil && have.Released:
		return leftover
	case have != nil && a.Replace && n.Volume.ScratchOf != "":
		if err := a.checkNeighbours(ctx); err != nil {
			return err
		}
		a.before = have
		if err := a.replace(ctx, have); err != nil {
			return err
		}
		a.Replaced = true
	case have != nil && a.Replace:
		n.Release(have)
		a.Replaced = true
		return a.reenter(ctx)
	case have != nil:
		return volume.Errorf(volume.ErrConflict, "workload %s already has it at %q with other options: unmount it first, or give this claim another name", have.Workload, have.Path)
	default:
		if err := cmp.Or(a.checkNeighbours(ctx), a.checkPath(ctx)); err != nil {
			return err
		}
		if claim.Target && (claim.Made == "" || a.Replaced) { // the path may have gone with another claim
			_, claim.Made, _ = mountpoint.Resolve(claim.Path)
		}
		if !n.Claimed() {
			if err := a.shapeVolume(ctx); err != nil {
				return err
			}
		}
		n.Add(claim)
	}
	if n.Lost, a.New = "", true; !claim.Spec.ReadOnly && n.Volume.Access == volume.SingleNodeSingleWriter {
		n.Writer = claim.Workload
	}
	if a.before != nil { // which a caller who leaves must not end
		return nil
	}
	ended := *claim
	ended.Released = true
	changes := *cmp.Or(a.abandon.Load(), new([]kv.Change))
	a.abandon.Store(new(append(changes, kv.Swap(claim.Key(), record.Encode(claim.Key(), claim), record.Encode(claim.Key(), ended)))))
	return nil
}

// reenter is enter after the release of claims that were in the way.
func (a *attempt) reenter(ctx context.Context) error {
	leftover := a.unbindEnded(ctx)
	if err := a.State.Checkpoint(ctx, "released"); err != nil {
		return err
	}
	return a.enter(ctx, leftover)
}

// shapeVolume lets a volume's first claim decide how it is attached and mounted.
// A release under way must finish first if its holders may not stay.
func (b binding) shapeVolume(ctx context.Context) error {
	n, want := b.State, b.claim.Spec
	readOnly := n.Volume.Access.ReadOnly() || n.Volume.Access == volume.MultiNodeSingleWriter && want.ReadOnly
	secondWriter := !want.ReadOnly && n.Writer != "" && n.Writer != b.claim.Workload
	if n.ReadOnly != readOnly || n.Label != want.SELinuxLabel || !slices.Equal(n.MountOptions, b.claim.MountOptions) || secondWriter {
		if err := b.moveTo(ctx, record.Ground); err != nil {
			return fmt.Errorf("its last user has not let go yet: %w", err)
		}
	}
	n.ReadOnly, n.Label, n.MountOptions = readOnly, want.SELinuxLabel, b.claim.MountOptions
	if len(n.MountOptions) > 0 {
		n.Volume.MountOptions = n.MountOptions
	}
	return nil
}

// mount makes the claims durable and mounts them. The error concerns another claim,
// restored along the way.
func (v *Volume) mount(ctx context.Context, attempts []*attempt) (claimErr error) {
	n := v.State
	err := v.withParents(attempts, func() (err error) {
		if n.Sure == record.Mounted && (n.Staged() || n.LastError != "") {
			n.LastError, n.Remedies = "", nil
			err = n.Checkpoint(ctx, "claimed")
		}
		if err == nil {
			claimErr, err = v.restore(ctx)
		}
		return err
	})
	verified := false
	for _, a := range attempts {
		for {
			if a.Err = err; err == nil {
				a.Mount, a.Err = a.bind(ctx, a.Claim.Spec.SubPath == "")
			}
			if verified || n.Sure < record.Connected || !errors.Is(a.Err, volume.ErrNotFound) {
				break
			}
			// The device or the global mount has gone from under the record.
			if verified, err = true, v.verify(ctx); err == nil {
				claimErr, err = v.restore(ctx)
			}
		}
		if a.Err != nil {
			a.Mount = volume.Mount{}
		} else if a.New {
			v.Log.Info("mounted", "volume", v.Name, "workload", a.claim.Workload, "path", a.Mount.Path)
		}
	}
	return claimErr
}

// rollBack ends those of the claims that are new, and reverts a scratch volume's that failed to change.
func (v *Volume) rollBack(ctx context.Context, attempts []*attempt) {
	ctx, cancel := v.Workers.Detach(ctx)
	defer cancel()
	n := v.State
	var cause error
	for _, a := range attempts {
		if cause = cmp.Or(cause, a.Err); errors.Is(a.Err, volume.ErrFenced) {
			_ = v.lose(ctx, a.Err) // if this cannot be written, recovery finds out again
		}
		if made := n.Live[a.claim.Key()]; a.New && made != nil && a.before == nil {
			n.Release(made)
		} else if a.before != nil && a.Err != nil {
			if err := a.revert(ctx); err != nil {
				v.Log.Warn("cannot put a claim back yet", "volume", v.Name, "error", err)
			}
		}
	}
	unfinished := v.Release(ctx)
	if unfinished != nil {
		v.Log.Warn("cannot undo a failed set-up yet", "volume", v.Name, "error", unfinished)
	}
	// That another node had the volume says nothing of its state here, so it is not kept on show.
	if !n.OnLadder() && errors.Is(cause, volume.ErrNoEffect) && errors.Is(cause, volume.ErrConflict) {
		cause = unfinished
	}
	_ = n.Conclude(ctx, cause)
}
