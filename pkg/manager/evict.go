package manager

import (
	"context"
	"errors"
	"fmt"
	"time"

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

// attachGrace is how long an Attach that a node has announced may take to reach
// the backend. A fence that overtook it would leave two nodes attached.
const attachGrace = 10 * time.Second

// evict ends another node's hold in three steps. The mark stops that node from
// climbing any further, the fence stops its writes, and only then does the
// catalog offer the volume to others.
func (t *task) evict(plugin volume.Plugin, id, node string) error {
	p, err := describe(t.ctx, plugin)
	if err != nil {
		return err
	}
	for done := false; !done; {
		var before record.Hold
		v, err := t.m.catalog.update(t.ctx, "evicting", id, func(v *record.Volume) error {
			var held bool
			if before, held = v.Holds[node]; !held {
				return errLetGo
			}
			setEvicted(v, node, true)
			return t.mayEvict(p, id, node, before)
		})
		if err == nil && before.Attaching {
			err = t.awaitAttach(id, node, before.Epoch)
		}
		if errors.Is(err, errMovedOn) {
			continue
		} else if err != nil {
			return ignore(err, errLetGo)
		}
		if err := t.fence(p, v, node); err != nil {
			if !before.Evicted && errors.Is(err, volume.ErrNoEffect) {
				t.unmark(id, node, before.Epoch)
			}
			return fmt.Errorf("cannot fence node %s, so the volume was not moved: %w", node, err)
		}
		if done, err = t.dropHold(id, node, before.Epoch); err != nil {
			return err
		}
	}
	t.m.log.Warn("took the volume from another node", "volume", t.name, "node", node)
	return nil
}

func setEvicted(v *record.Volume, node string, evicted bool) {
	hold := v.Holds[node]
	hold.Evicted = evicted
	v.Holds[node] = hold
}

var errMovedOn = errors.New("the node no longer has that hold")

// awaitAttach gives a marked node time to finish its Attach. If it can reach the
// catalog, it then sees the mark and lets go by itself.
func (t *task) awaitAttach(id, node string, epoch uint64) error {
	for try, began := 0, time.Now(); time.Since(began) < attachGrace && pause(t.ctx, try); try++ {
		v, _, err := t.m.catalog.byID(t.ctx, id)
		if err != nil {
			return err
		} else if hold := v.Holds[node]; hold.Epoch != epoch || !hold.Evicted {
			return errMovedOn
		}
	}
	return t.ctx.Err()
}

// fence cuts a node off, or detaches it where the plugin can do no more.
func (t *task) fence(p described, v *record.Volume, node string) error {
	hold := v.Holds[node]
	if p.can(volume.CanFence) {
		request := volume.FenceRequest{Volume: v.Volume, Node: node, NodeID: hold.NodeID, Attachment: hold.Attachment, Device: hold.Device}
		return tell(t, p, "Fence", p.Plugin.(volume.Fencer).Fence, request)
	}
	if attacher, ok := p.Plugin.(volume.Attacher); ok {
		return tell(t, p, "Detach", attacher.Detach, volume.DetachRequest{Volume: v.Volume, NodeID: hold.NodeID, Attachment: hold.Attachment})
	}
	return nil
}

// unmark lets a node keep a volume after a fence that did nothing.
func (t *task) unmark(id, node string, epoch uint64) {
	err := t.regardless(func() error {
		_, err := t.m.catalog.set(t.ctx, "spared", id, func(v *record.Volume) {
			if hold, held := v.Holds[node]; held && hold.Epoch == epoch {
				setEvicted(v, node, false)
			}
		})
		return err
	})
	if err != nil {
		t.m.log.Warn("a node that was not fenced will let go of the volume", "volume", t.name, "node", node, "error", err)
	}
}

// dropHold removes the hold that was fenced, and tells its node. If the node has
// taken another meanwhile, the fence may or may not have hit that one: it is
// marked, and done is false.
func (t *task) dropHold(id, node string, epoch uint64) (done bool, err error) {
	_, err = t.m.catalog.set(t.ctx, "evicted", id, func(v *record.Volume) {
		hold, held := v.Holds[node]
		if done = !held || hold.Epoch == epoch && hold.Evicted; !done {
			setEvicted(v, node, true)
		} else if held {
			delete(v.Holds, node)
			v.Epoch++
		}
	}, kv.Delete(usesKey(id, node)), bell(node))
	return done, err
}

// displacing makes a plugin call that can take the volume from its holder. In a
// cluster the recorded holders are fenced by then, and the call must not hit a
// rightful later one: it takes over only from a holder that the catalog lacks.
func (t *task) displacing(call func(takeOver bool) error) error {
	if t.m.cluster == nil {
		return call(t.takeOver)
	}
	refusal := call(false)
	if !t.takeOver || !errors.Is(refusal, volume.ErrConflict) {
		return refusal
	}
	v, _, err := t.m.catalog.byID(t.ctx, t.node.Volume.ID)
	if err != nil || !t.m.holds(v, t.node.Epoch) || len(v.Holds) > 1 {
		return refusal
	}
	if err = call(true); errors.Is(err, volume.ErrNoEffect) && !errors.Is(refusal, volume.ErrNoEffect) {
		return fmt.Errorf("%w; the take-over failed too: %v", refusal, err) //nolint:errorlint // the first call may have had an effect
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
