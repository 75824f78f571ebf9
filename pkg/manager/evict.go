package manager

import (
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Detach takes a volume from a node. Another node is fenced first, and cleans up
// when it next recovers; this node releases its claims. A node that does not
// hold the volume is a success.
func (m *Manager) Detach(ctx context.Context, request DetachRequest) (Volume, error) {
	return operate(ctx, m, "Detach", request.Volume, func(t *task) (Volume, error) {
		t.force = request.Force
		return t.current(t.detachFrom(request.Node))
	})
}

func (t *task) detachFrom(node string) error {
	if err := volume.CheckName("node", node); err != nil {
		return err
	}
	v, err := t.m.catalog.get(t.ctx, t.name)
	if err != nil {
		return err
	}
	if hold, held := v.Holds[node]; node == t.m.self.Node && (!held || hold.Root == t.m.self.Root) {
		if err := t.checkUnclaimed(); err != nil && !t.force {
			return fmt.Errorf("%w, or use --force", err)
		}
		if _, err := t.tearDown(""); err != nil {
			return err
		}
		return t.vacate()
	}
	if t.m.cluster == nil {
		return volume.Errorf(volume.ErrUnsupported, "without a cluster this node does not know what node %s holds: use `berth mount %s --take-over`", node, t.name)
	}
	if err := t.m.checkReach(v.LocalTo); err != nil {
		return err
	}
	plugin, err := t.setup.plugin(v.Plugin)
	if err != nil {
		return err
	}
	return t.evict(plugin, v.ID, node)
}

var errLetGo = errors.New("the node has let go")

// evict ends another node's hold in three steps. The mark stops that node from
// climbing any further, the fence stops its writes, and only then does the
// catalog offer the volume to others.
func (t *task) evict(plugin volume.Plugin, id, node string) error {
	p, err := describe(t.ctx, plugin)
	if err != nil {
		return err
	}
	var hold record.Hold
	v, err := t.m.catalog.update(t.ctx, "evicting", id, func(v *record.Volume) error {
		var held bool
		if hold, held = v.Holds[node]; !held {
			return errLetGo
		}
		if err := t.mayEvict(p, id, node, hold); err != nil {
			return err
		}
		hold.Evicted = true
		v.Holds[node] = hold
		return nil
	})
	if err != nil {
		return ignore(err, errLetGo)
	}
	if p.can(volume.CanFence) {
		request := volume.FenceRequest{Volume: v.Volume, Node: node, NodeID: hold.NodeID, Attachment: hold.Attachment, Device: hold.Device}
		err = tell(t, plugin, "Fence", plugin.(volume.Fencer).Fence, request)
	} else if attacher, ok := plugin.(volume.Attacher); ok {
		err = tell(t, plugin, "Detach", attacher.Detach, volume.DetachRequest{Volume: v.Volume, NodeID: hold.NodeID, Attachment: hold.Attachment})
	}
	if err != nil {
		return fmt.Errorf("cannot fence node %s, so it keeps the volume: %w", node, err)
	}
	_, err = t.m.catalog.set(t.ctx, "evicted", id, func(v *record.Volume) {
		if v.Holds[node].Epoch == hold.Epoch {
			delete(v.Holds, node)
			v.Epoch++
		}
	}, kv.Delete(usesKey(id, node)))
	if err == nil {
		t.m.log.Warn("took the volume from another node", "volume", t.name, "node", node)
		t.m.ring(t.ctx, node)
	}
	return err
}

func (t *task) mayEvict(p described, id, node string, hold record.Hold) error {
	if t.force {
		return nil
	}
	if !p.can(volume.CanFence) {
		return volume.Errorf(volume.ErrConflict, "plugin %s cannot fence node %s: make sure that it has stopped, then use --force", p.Name(), node)
	}
	agent, err := read[string](t.ctx, t.m.catalog.store, record.Alive+node)
	if agent == nil || *agent != hold.Root || hold.Evicted {
		return err
	}
	// A node that has published nothing yet is in the middle of a mount.
	claims, err := read[[]*record.Claim](t.ctx, t.m.catalog.store, usesKey(id, node))
	if err != nil || claims != nil && len(*claims) == 0 {
		return err
	}
	return volume.Errorf(volume.ErrInUse, "node %s is alive and has claims on it: unmount it there, or use --force", node)
}
