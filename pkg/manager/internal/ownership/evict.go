package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// AttachGrace is how long an Attach that a node has announced may take to reach
// the backend. A fence that overtook it would leave two nodes attached.
const AttachGrace = 10 * time.Second

var (
	errNoHold      = errors.New("the node has no hold")
	errAnotherHold = errors.New("the node no longer has that hold")
)

// eviction is the ending of one node's hold on one volume.
type eviction struct {
	*Holds
	plugin   backend.Described
	id, node string
	Takeover
}

// Evict ends another node's hold in three steps. A mark in the catalog stops that
// node from climbing any further, the fence stops its writes, and only then does
// the catalog offer the volume to others.
func (h *Holds) Evict(ctx context.Context, p *backend.Plugin, id, node string, takeover Takeover) error {
	described, err := p.Describe(ctx)
	if err != nil {
		return err
	}
	e := eviction{h, described, id, node, takeover}
	for {
		if err := e.attempt(ctx); !errors.Is(err, errAnotherHold) {
			return errs.Ignore(err, errNoHold)
		}
	}
}

func (e eviction) attempt(ctx context.Context) error {
	var before record.Hold
	v, err := e.Store.Catalog.Update(ctx, "evicting", e.id, func(v *record.Volume) error {
		var held bool
		if before, held = v.Holds[e.node]; !held {
			return errNoHold
		}
		if e.mark(v, true); e.Force && !e.Failover {
			return nil
		}
		return e.checkAllowed(ctx, before)
	})
	if err == nil && before.Attaching {
		err = e.awaitAttach(ctx, before.Epoch)
	}
	if err != nil {
		return err
	}
	if err := e.fence(ctx, v, before); err != nil {
		if !before.Evicted && errors.Is(err, volume.ErrNoEffect) {
			e.unmark(ctx, before.Epoch)
		}
		return fmt.Errorf("cannot fence node %s, so the volume was not moved: %w", e.node, err)
	}
	// If the node has taken another hold meanwhile, the fence may or may not have hit that one.
	var again error
	_, err = e.Store.Catalog.Set(ctx, "evicted", e.id, func(v *record.Volume) {
		hold, held := v.Holds[e.node]
		if again = nil; held && (hold.Epoch != before.Epoch || !hold.Evicted) {
			e.mark(v, true)
			again = errAnotherHold
		} else if held {
			delete(v.Holds, e.node)
			v.Epoch++
		}
	}, kv.Delete(usesKey(e.id, e.node)), notification(e.node))
	if err = cmp.Or(err, again); err == nil {
		e.Log.Warn("took the volume from another node", "volume", v.Name, "node", e.node)
		e.Store.History.Add(ctx, v.Name, "Fence", "node "+e.node, nil)
	}
	return err
}

func (e eviction) mark(v *record.Volume, evicted bool) {
	hold := v.Holds[e.node]
	hold.Evicted = evicted
	v.Holds[e.node] = hold
}

// checkAllowed refuses what only force may do.
func (e eviction) checkAllowed(ctx context.Context, hold record.Hold) error {
	if !e.plugin.Can(volume.CanFence) {
		return volume.Errorf(volume.ErrConflict, "plugin %s cannot fence node %s: make sure that it has stopped, then %v", e.plugin.Name, e.node, volume.DoForce.Here())
	}
	agent, err := store.Read[string](ctx, e.Store.Catalog, record.Alive+e.node)
	if agent != nil && e.Failover {
		return volume.Errorf(volume.ErrConflict, "node %s holds it, and is alive again", e.node)
	} else if agent == nil || *agent != hold.Root || hold.Evicted {
		return err
	}
	// A node that has published nothing yet is in the middle of a mount.
	claims, err := store.Read[[]*record.Claim](ctx, e.Store.Catalog, usesKey(e.id, e.node))
	if err != nil || claims != nil && len(*claims) == 0 {
		return err
	}
	return volume.Errorf(volume.ErrInUse, "node %s is alive and has claims on it: unmount it there, or %v", e.node, volume.DoForce.Here())
}

// awaitAttach gives a marked node time to finish its Attach. If it can reach the
// catalog, it then sees the mark and lets go by itself.
func (e eviction) awaitAttach(ctx context.Context, epoch uint64) error {
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	defer e.Workers.Clock.AfterFunc(AttachGrace, stop).Stop()
	for range e.Store.Feed.Follow(waiting, record.Volumes+e.id) {
		v, _, err := e.Store.Catalog.ByID(ctx, e.id)
		if err != nil {
			return err
		} else if hold := v.Holds[e.node]; hold.Epoch != epoch || !hold.Evicted {
			return errAnotherHold
		}
	}
	return ctx.Err()
}

// fence cuts the node off, or detaches it where the plugin can do no more.
func (e eviction) fence(ctx context.Context, v *record.Volume, hold record.Hold) error {
	if e.plugin.Can(volume.CanFence) {
		return e.plugin.Fence(ctx, volume.FenceRequest{Volume: v.Volume, Node: e.node, NodeID: hold.NodeID, Attachment: hold.Attachment, Device: hold.Device})
	}
	volume.Warn(ctx, fmt.Sprintf("plugin %s cannot fence, so node %s may still be able to write", e.plugin.Name, e.node))
	if e.plugin.Detach == nil {
		return nil
	}
	return e.plugin.Detach(ctx, volume.DetachRequest{Volume: v.Volume, NodeID: hold.NodeID, Attachment: hold.Attachment})
}

// unmark lets the node keep the volume after a fence that did nothing.
func (e eviction) unmark(ctx context.Context, epoch uint64) {
	ctx, cancel := e.Workers.Detach(ctx)
	defer cancel()
	_, err := e.Store.Catalog.Set(ctx, "spared", e.id, func(v *record.Volume) {
		if hold, held := v.Holds[e.node]; held && hold.Epoch == epoch {
			e.mark(v, false)
		}
	})
	if err != nil {
		e.Log.Warn("a node that was not fenced will let go of the volume", "id", e.id, "node", e.node, "error", err)
	}
}
