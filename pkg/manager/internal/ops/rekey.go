package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// rekeying changes the secret that opens a volume's layer. It adds the new key, puts
// the new secret on record, and only then removes the old key. So the secret on
// record opens the volume at every instant.
type rekeying struct {
	// to is the new secret, for a first step, which records the intent once it has checked the keys.
	to string
}

// Rekey gives a volume's layer another secret, also while the volume is in use here, unless ifUnused is set.
func (r *Runner) Rekey(ctx context.Context, name string, to volume.LayerSpec, ifUnused bool) (Result, error) {
	if to == (volume.LayerSpec{}) {
		return Result{Unchanged: true}, nil
	} else if _, err := (backend.Options{Spec: volume.Spec{Layer: to}}).Normalized(); err != nil {
		return Result{}, err
	}
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		if err := j.use(j.locked.Find(ctx)); err != nil {
			return nil, err
		}
		v, wanted := &j.Volume, j.Volume.Volume
		if to.Name != v.Layer.Name {
			return nil, errLayerFixed("it", to)
		} else if v.Rekey != nil && v.Rekey.To != to.Secret {
			return nil, volume.Errorf(volume.ErrInUse, "its change to secret %s is unfinished: repeat that, or %v", v.Rekey.To, volume.DoCancel.On(name))
		} else if ifUnused && to != v.Layer {
			if err := j.locked.Vacate(ctx); err != nil {
				return nil, err
			}
		}
		wanted.Layer = to
		if err := cmp.Or(j.Holds.CheckReach(v.LocalTo), checkSecret(ctx, j.Ladder, wanted)); err != nil || !v.Fresh {
			return rekeying{to.Secret}, err
		}
		j.Unchanged = v.Layer == to
		return nil, j.update(ctx, "rekeyed", func(v *record.Volume) error { // it has no header yet
			if !v.Fresh || len(v.Holds) > 0 {
				return cmp.Or(ownership.CheckUnheld(v), volume.Errorf(volume.ErrUnavailable, "another node has just used it: try again"))
			}
			v.Layer, v.Updated, v.Unmirrored = to, true, true
			return j.keepReceipt(v)
		})
	})
}

func (rekeying) pending(s *Subject) bool {
	return s.Volume.Rekey != nil && s.Volume.Phase == record.Ready
}

func (o rekeying) step(ctx context.Context, j *job) error {
	return j.onHeader(ctx, func(layer *backend.Layer, request volume.LayerRequest, present bool) error {
		note := func(what, secret string, left *record.Rekey) error {
			err := j.locked.UpdateHeld(ctx, what, func(v *record.Volume, _ *record.Hold) {
				v.Layer.Secret, v.Rekey, v.Updated, v.Unmirrored = secret, left, true, true
				j.takeUp(v)
			})
			if err := cmp.Or(err, j.reload(ctx)); err != nil {
				return err
			}
			return j.keepReceipt(&j.Volume)
		}
		change := *cmp.Or(j.Volume.Rekey, &record.Rekey{From: j.Volume.Layer.Secret, To: o.to})
		if change.To == "" { // another node has just cancelled it
			return nil
		} else if j.Unchanged = change.From == change.To; !present {
			volume.Warn(ctx, "it has no header, so only its record has the secret")
			return note("rekeyed", change.To, nil)
		}
		if j.Volume.Rekey == nil {
			if rotate, err := o.check(ctx, layer, request); err != nil || j.Unchanged {
				return err
			} else if !rotate {
				return note("rekeyed", change.To, nil)
			}
		}
		if layer.AddKey == nil || request.ReadOnly {
			return volume.Errorf(volume.ErrUnsupported, "the key of the layer %s cannot change while this node has it read-only, or at all", layer.Name)
		}
		if j.Volume.Layer.Secret != change.To {
			if err := note("rekeying", change.From, &change); err != nil {
				return err
			} else if err := layer.AddKey(ctx, volume.RekeyRequest{LayerRequest: request, OtherSecret: change.To}); err != nil {
				return err
			}
		}
		if err := note("key-added", change.To, &change); err != nil {
			return err
		}
		request.Volume.Layer.Secret = change.To
		if err := layer.RemoveKey(ctx, volume.RekeyRequest{LayerRequest: request, OtherSecret: change.From}); err != nil {
			return err
		}
		j.warnOfOldKeys(ctx, change.To)
		return note("rekeyed", change.To, nil)
	})
}

// check reports whether the header is to change. If the old secret is lost or wrong, as
// after a rebuild from tags, or nothing can be written, the new one must open it already.
func (o rekeying) check(ctx context.Context, layer *backend.Layer, request volume.LayerRequest) (rotate bool, err error) {
	from := request.Volume.Layer.Secret
	cause := layer.CheckSecret(ctx, request)
	if from == o.to || cause != nil && !errors.Is(cause, volume.ErrInvalid) {
		return false, cause
	} else if cause == nil && !request.ReadOnly && layer.AddKey != nil {
		return true, nil
	} else if cause == nil {
		cause = volume.Errorf(volume.ErrConflict, "no key can be added to it, as it is read-only or the layer %s takes none", layer.Name)
	}
	request.Volume.Layer.Secret = o.to
	if err := layer.CheckSecret(ctx, request); errors.Is(err, volume.ErrInvalid) {
		return false, volume.Errorf(cause, "secret %s does not open it yet, and %w", o.to, cause)
	} else if err != nil {
		return false, err
	}
	volume.Warn(ctx, fmt.Sprintf("secret %s opened it already, so only the record has changed, and no key was removed", o.to))
	return false, nil
}

// warnOfOldKeys says that a snapshot has the header of its own time.
func (j *job) warnOfOldKeys(ctx context.Context, now string) {
	snapshots, _, _ := j.Store.Catalog.Snapshots(ctx)
	for _, s := range snapshots {
		if s.Source.ID == j.Volume.ID && s.Source.Layer.Secret != now {
			volume.Warn(ctx, fmt.Sprintf("its older snapshots still open with secret %s: keep that for as long as them", s.Source.Layer.Secret))
		}
	}
}

func (rekeying) abort(ctx context.Context, j *job) (left string, err error) {
	err = j.update(ctx, "rekey-cancelled", func(v *record.Volume) error {
		if v.Rekey == nil {
			return nil
		}
		left = fmt.Sprintf("it has the secret %s, and both %s and %s may open it", v.Layer.Secret, v.Rekey.From, v.Rekey.To)
		v.Rekey = nil
		return j.keepReceipt(v)
	})
	if err != nil {
		return left, err
	}
	return left, j.mirror(ctx)
}
