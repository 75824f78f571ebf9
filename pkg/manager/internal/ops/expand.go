package ops

import (
	"cmp"
	"context"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// expansion grows the backend volume, and then its filesystem.
type expansion struct{}

// Expand grows a volume. If another node holds it, that node's agent does the work.
func (r *Runner) Expand(ctx context.Context, name string, size int64) (Result, error) {
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		p, err := j.findWritable(ctx, volume.CanExpand)
		if err != nil {
			return nil, err
		}
		v := &j.Volume
		// A size that the backend rounded up may be asked for again.
		if size <= 0 || size < v.Size && size != v.Asked {
			return nil, volume.Errorf(volume.ErrInvalid, "it has %d bytes, and a volume never shrinks: give a larger size", v.Size)
		}
		// What came from elsewhere may be smaller than its disk.
		unchecked := !v.Filled && p.ExpandNode != nil && (v.Block || v.Contents == record.Formatted || p.Probe == nil)
		if j.Unchanged = size <= v.Size && !v.Growing && !v.Behind && !unchecked; j.Unchanged {
			return nil, nil
		}
		if err := (expansion{}).checkUsers(ctx, j, p, size); err != nil {
			return nil, err
		} else if err := j.checkOpens(ctx); err != nil {
			return nil, err
		}
		err = j.update(ctx, "growing", func(v *record.Volume) error {
			j.first = !v.Growing
			v.Asked, v.Growing, v.Behind, v.Actor, v.Error = size, true, v.Behind || unchecked && size <= v.Size, j.Store.Self, ""
			return v.CheckReady()
		})
		if err != nil {
			j.Retries.Add(name) // the commit may have taken effect
		} else if !j.ours(&j.Subject) {
			j.Members.Notify(ctx, j.actor(&j.Subject).Node)
		}
		return expansion{}, err
	})
}

// checkUsers refuses a growth that the volume's users stand in the way of.
func (expansion) checkUsers(ctx context.Context, j *job, p backend.Described, size int64) error {
	online := p.Can(volume.CanExpandOnline)
	if size > j.Volume.Size && !online {
		if err := j.locked.Vacate(ctx); err != nil {
			return fmt.Errorf("plugin %s grows only volumes that are not in use: %w", p.Name, err)
		}
	}
	others := j.Holds.Others(&j.Volume)
	if len(others) == 0 {
		return nil
	} else if len(j.Volume.Holds) > 1 || !online {
		return ownership.CheckUnheld(&j.Volume)
	}
	alive, err := j.Members.Alive(ctx, others[0])
	if err == nil && !alive {
		err = volume.Errorf(volume.ErrInUse, "node %s holds it and runs no agent: expand it there", others[0])
	}
	return err
}

func (expansion) pending(s *Subject) bool { return s.Volume.Growing && s.Volume.Phase == record.Ready }

func (e expansion) step(ctx context.Context, j *job) error {
	switch v := &j.Volume; {
	case len(v.Holds) > 0 && !j.ours(&j.Subject):
		return e.awaitHolder(ctx, j)
	case v.Asked > v.Size:
		return e.growDisk(ctx, j)
	case v.Behind:
		return j.locked.At(ctx, v, record.Mounted, func() error {
			return j.locked.GrowFilesystem(ctx, len(j.locked.State.Live) == 0 || j.locked.State.Drained)
		})
	}
	return j.set(ctx, "grown", func(v *record.Volume) { v.Growing, v.Error = v.Behind || v.Asked > v.Size, "" })
}

func (expansion) awaitHolder(ctx context.Context, j *job) error {
	node := j.actor(&j.Subject).Node
	if j.Volume.Error != "" {
		return volume.Errorf(volume.ErrUnavailable, "on node %s: %s", node, j.Volume.Error)
	} else if alive, err := j.Members.Alive(ctx, node); err != nil || !alive {
		return cmp.Or(err, volume.Errorf(volume.ErrUnavailable, "node %s's agent has stopped: the volume grows when that node recovers", node))
	}
	return errWaiting
}

func (e expansion) growDisk(ctx context.Context, j *job) error {
	p, err := j.locked.Set.Describe(ctx, j.Volume.Plugin, volume.CanExpand)
	if err != nil {
		return err
	}
	n, request := j.locked.State, volume.ExpandRequest{Volume: j.Volume.Volume, Size: j.Volume.Asked}
	if !p.Can(volume.CanExpandOnline) && n.OnLadder() {
		return volume.Errorf(volume.ErrInUse, "plugin %s grows only volumes that are not in use: unmount it", p.Name)
	} else if n.Volume.ID == j.Volume.ID {
		request.Attachment, request.Device = n.Attachment, j.locked.LiveDevice()
	}
	result, err := p.Expand(ctx, request)
	if err == nil && result.Size >= request.Size {
		return j.set(ctx, "expanded", func(v *record.Volume) { e.note(v, p.Plugin, result) })
	} else if err == nil {
		err = volume.Errorf(volume.ErrInvalid, "the backend gave %d bytes of the %d asked for", result.Size, request.Size)
	} else if !errs.IsAny(err, volume.ErrInvalid, volume.ErrUnsupported, volume.ErrNoSpace, volume.ErrInUse, volume.ErrConflict) {
		return err
	} else if result = (volume.ExpandResult{}); !j.first {
		// This attempt was refused, but an earlier one may have grown the disk.
		found, lookUpErr := j.lookUp(ctx)
		if result.Size = found.Size; lookUpErr != nil || p.Validate == nil {
			return err
		}
	}
	ctx, cancel := j.Workers.Detach(ctx)
	defer cancel()
	saveErr := j.set(ctx, "grown", func(v *record.Volume) {
		e.note(v, p.Plugin, result)
		if v.Size < v.Asked {
			v.Asked, v.Growing, v.Error, v.Attempts = v.Size, false, err.Error(), record.Attempts{}
		}
	})
	if result.Size >= request.Size {
		return saveErr
	}
	return err
}

// note records the size that the backend has, and whether a node must follow.
func (expansion) note(v *record.Volume, p *backend.Plugin, result volume.ExpandResult) {
	// A device that is yet to be connected comes up with its new size.
	empty := v.Contents != record.Formatted && v.Request.Handle == "" // an import may have a filesystem not yet seen
	nothingToGrow := len(v.Holds) == 0 && p.Format != nil && (v.Block || empty)
	if result.Size > v.Size {
		v.Size, v.Behind = result.Size, v.Behind || p.ExpandNode != nil && !result.Complete && !nothingToGrow
	}
}

func (expansion) abort(ctx context.Context, j *job) (left string, err error) {
	found, lookUpErr := j.lookUp(ctx)
	err = j.set(ctx, "grown", func(v *record.Volume) {
		grown := lookUpErr == nil && found.Size > v.Size
		if grown {
			v.Size = found.Size
		}
		if left = fmt.Sprintf("the backend has given it %d bytes", v.Size); lookUpErr != nil && v.Asked > v.Size {
			left += ", or more: the backend did not say"
		}
		if v.Filled = v.Filled && !grown && !v.Behind; !v.Filled {
			left += "; its device or its filesystem may be smaller, and grows when that size is asked for"
		}
		v.Asked, v.Growing, v.Behind, v.Error, v.Attempts = v.Size, false, false, "it was cancelled", record.Attempts{}
	})
	return left, err
}
