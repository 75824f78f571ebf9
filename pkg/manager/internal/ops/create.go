package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// creation makes a backend volume for a record in the phase Creating, or else removes both.
type creation struct{}

// CreateRequest is the argument of [Runner.Create].
type CreateRequest struct {
	record.Request
	Adopt, CheckBackend bool
	// tag, if set, is the name in the volume's tags. Replaces is the volume whose storage it is to become.
	tag      string
	replaces *record.Volume
}

// Create makes a volume, unless the same request has made it.
func (r *Runner) Create(ctx context.Context, name string, request CreateRequest) (Result, error) {
	if err := backend.Normalize(&request.Request); err != nil {
		return Result{}, err
	}
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		for {
			if op, err := (creation{}).begin(ctx, j, request); !errors.Is(err, kv.ErrChanged) { // else another node took the name just now
				return op, err
			}
		}
	})
}

func (c creation) begin(ctx context.Context, j *job, request CreateRequest) (operation, error) {
	if err := c.clearName(ctx, j, request.Request); err != nil {
		return nil, err
	}
	if j.Volume.Phase == record.Creating {
		return c, nil
	} else if j.Existed = j.Volume.ID != ""; j.Existed && record.Same(j.Volume.Request, request.Request) {
		return nil, nil
	}
	v, adopt, err := plan(ctx, j.locked, request)
	switch {
	case j.Existed && err == nil && equivalent(&j.Volume, v, adopt):
		return nil, nil
	case j.Existed && request.Scratch && !store.OutOfReach(err):
		return nil, errOtherScratch(&j.Volume, request.Size)
	case j.Existed && !store.OutOfReach(err):
		return nil, volume.Errorf(volume.ErrConflict, "it exists with other settings: %v to see them, or choose another name", volume.DoShow.On(j.locked.Name))
	case err != nil:
		return nil, err
	}
	if request.CheckBackend {
		if twin, err := findTwin(ctx, j.locked, v, adopt); err != nil {
			return nil, err
		} else if twin != "" {
			j.Result, err = Import(ctx, j.locked, ImportRequest{Request: record.Request{Class: v.Class, Plugin: v.Plugin, Handle: twin, Spec: request.Spec, Defaults: request.Defaults, Labels: request.Labels, Policy: request.Policy}})
			return nil, err
		}
	}
	if err := j.Store.Catalog.Admit(ctx, v); err != nil {
		return nil, err
	}
	j.Volume, j.first = *v, true
	err = j.Store.Catalog.Save(ctx, "creating", v.Name, store.Insertion(v)...)
	if errs.Ignore(err, kv.ErrChanged) != nil {
		j.Retries.Add(v.Name) // the commit may have taken effect
	}
	return c, err
}

// clearName makes the job's record that of the volume with its name, if any. One that
// is unfinished is deleted, unless the request is its own and can be taken up again.
func (c creation) clearName(ctx context.Context, j *job, asked record.Request) error {
	j.Volume, j.first = record.Volume{}, false
	switch err := j.use(j.Store.Catalog.Volume(ctx, j.locked.Name)); {
	case err != nil || j.Volume.Phase == record.Ready:
		return errs.Ignore(err, store.ErrNoVolume)
	case j.Volume.Phase == record.Creating && !j.ours(&j.Subject), j.Holds.CheckReach(j.Volume.LocalTo) != nil,
		wasReady(&j.Volume) && j.Volume.Error != "" && j.Volume.Attempts.Stalled: // whose data may be wanted after all
		return j.Volume.CheckReady()
	case j.Volume.Phase == record.Creating && record.Same(j.Volume.Request, asked) && c.resumable(&j.Volume):
		return nil
	}
	if err := (deletion{}).discard(ctx, j); err != nil {
		return fmt.Errorf("an earlier volume of that name is not deleted yet: %w", err)
	} else if j.Volume.ID != "" {
		return c.clearName(ctx, j, asked)
	}
	return nil
}

// resumable is false for a clone whose source has not stayed still since the copy began.
func (creation) resumable(v *record.Volume) bool { return v.FromClone == nil || v.Accepted }

func (creation) pending(s *Subject) bool { return s.Volume.Phase == record.Creating }

func (c creation) step(ctx context.Context, j *job) error {
	planned := j.Volume
	if !j.first && !c.resumable(&planned) {
		// The receipt is written once the copy is whole, just before the record says so.
		if receipt, err := j.Store.Root.Receipt(planned.ID); err == nil && receipt != nil && receipt.Volume != nil {
			return c.finish(ctx, j, receipt.Volume, receipt.Volume.Volume)
		}
		return deletion{}.discard(ctx, j)
	}
	made, err := c.provision(ctx, j, &planned)
	ctx, cancel := j.Workers.Detach(ctx)
	defer cancel()
	switch {
	case errors.Is(err, ladder.ErrPreempted):
		return err
	case errors.Is(err, volume.ErrInProgress):
		if err = j.set(ctx, "accepted", func(v *record.Volume) { v.Accepted, v.Quiesced, v.Fresh = true, planned.Quiesced, planned.Fresh }); err == nil {
			return errWaiting
		}
	case planned.Accepted && !errors.Is(err, volume.ErrNoSpace) && errs.IsAny(err, volume.ErrUnavailable, volume.ErrNoEffect, context.Canceled, context.DeadlineExceeded):
		return err
	case err == nil:
		if err = c.finish(ctx, j, &planned, made); err == nil {
			return nil
		}
	}
	if c.undo(ctx, j, made, err) != nil {
		return errLeftOnRecord(planned.Name, err)
	}
	return err
}

func provisionRequest(v *record.Volume) volume.ProvisionRequest {
	return volume.ProvisionRequest{Tags: v.Tags, Size: v.Asked, Spec: v.Spec, Snapshot: v.FromSnapshot, Clone: v.FromClone}
}

// provision calls the backend. It notes in v what a clone takes over from its source at that moment.
func (creation) provision(ctx context.Context, j *job, v *record.Volume) (made volume.Volume, err error) {
	p, err := j.locked.Set.Describe(ctx, v.Plugin, volume.CanProvision)
	if err != nil {
		return made, volume.NoEffect(err)
	}
	request := provisionRequest(v)
	if request.NoWait = true; v.FromClone == nil || v.Accepted {
		made, err = p.Provision(ctx, request)
	} else {
		err = j.WithOther(ctx, v.FromClone.Name, func(ctx context.Context, source *ladder.Volume) error {
			original, err := source.Find(ctx)
			if err == nil && (original.ID != v.FromClone.ID || original.Size != v.FromClone.Size || original.Layer != v.FromClone.Layer) {
				err = volume.Errorf(volume.ErrUnavailable, "it has just changed: try again")
			}
			if err != nil {
				return volume.NoEffect(fmt.Errorf("cannot clone %s: %w", source.Name, err))
			}
			err = source.Copy(ctx, original, ladder.Copy{Preemptible: j.preemptible, Make: func(ctx context.Context, device volume.Device, quiesced bool) (err error) {
				request.CloneDevice, v.Quiesced, v.Fresh = device, quiesced && v.Access.ReadOnly(), original.Fresh
				made, err = p.Provision(j.locked.Trace(ctx), request)
				return err
			}})
			if errors.Is(err, volume.ErrInProgress) {
				_, noteErr := j.Store.Catalog.Set(ctx, "copying", original.ID, func(r *record.Volume) { r.Copies = append(j.copiesUnderWay(ctx, r), v.ID) })
				if noteErr != nil {
					return volume.Errorf(volume.ErrUnavailable, "%v", noteErr)
				}
			}
			return err
		})
	}
	if err == nil && made.Handle == "" {
		err = fmt.Errorf("plugin %s returned a volume with no handle", v.Plugin)
	}
	return made, err
}

// copiesUnderWay returns the ids of the clones that the backend may still be making of a volume.
func (j *job) copiesUnderWay(ctx context.Context, source *record.Volume) []string {
	return slices.DeleteFunc(slices.Clone(source.Copies), func(id string) bool {
		clone, _, err := j.Store.Catalog.ByID(ctx, id)
		return errors.Is(err, store.ErrNoVolume) || err == nil && clone.Phase != record.Creating
	})
}

func (creation) finish(ctx context.Context, j *job, planned *record.Volume, made volume.Volume) error {
	made.Size = cmp.Or(made.Size, planned.Asked) // a backend may not know
	err := j.update(ctx, "created", func(v *record.Volume) error {
		if v.Phase != record.Creating {
			return v.CheckReady()
		}
		v.Learn(made, j.Store.Self.Root)
		v.Quiesced, v.Fresh = planned.Quiesced, planned.Fresh
		v.Phase, v.FromSnapshot, v.FromClone, v.Accepted, v.Error = record.Ready, nil, nil, false, ""
		return j.keepReceipt(v)
	})
	if err == nil {
		j.Log.Info("created", "volume", planned.Name, "plugin", planned.Plugin, "handle", made.Handle)
	}
	return err
}

// undo removes what a failed attempt may have made, and the record.
func (creation) undo(ctx context.Context, j *job, made volume.Volume, cause error) error {
	if j.first && made.Handle == "" && errors.Is(cause, volume.ErrNoEffect) || errors.Is(cause, store.ErrAliased) {
		return j.Store.Catalog.Remove(ctx, j.Volume.ID, false, nil)
	}
	err := deletion{}.discard(ctx, j)
	if errors.Is(err, store.ErrNoVolume) { // another node deleted the record meanwhile
		j.Volume.Handle, j.Volume.Context = made.Handle, made.Context
		err = deletion{}.atBackend(ctx, j)
	}
	return err
}

func (creation) abort(ctx context.Context, j *job) (string, error) {
	if err := (deletion{}).mark(ctx, j, true); err != nil || j.Volume.Phase == record.Ready {
		return "it had just been made, and stays", err
	}
	if j.Volume.Accepted { // some backends delete a copy only once it is finished
		brief, cancel := context.WithTimeout(ctx, lastTry)
		defer cancel()
		if err := j.drive(brief, deletion{}); err == nil {
			return "nothing of the volume is left", nil
		} else if !answered(err) {
			return "the backend is still at work, so the volume stays marked for deletion; a second cancel drops its record", nil
		}
	}
	return deletion{}.abort(ctx, j)
}
