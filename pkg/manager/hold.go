package manager

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// admit checks that this node can take the volume, and runs enter, which puts
// it on the ladder, while no other volume can take its place.
func (t *task) admit(plugin volume.Plugin, enter func() error) error {
	if err := t.m.checkReach(t.node.Volume.LocalTo); err != nil {
		return err
	}
	p, err := describe(t.ctx, plugin)
	if err != nil {
		return err
	}
	places := t.node.Volume.Topology
	if len(places) > 0 && !slices.ContainsFunc(places, func(place volume.Topology) bool { return place.Contains(p.info.Topology) }) {
		return volume.Errorf(volume.ErrConflict, "it can be reached from %v, and this node is in %v: mount it on a node there", places, p.info.Topology)
	}
	t.node.NodeID = p.info.NodeID
	if p.info.MaxVolumes <= 0 {
		return enter()
	}
	t.m.admission.Lock()
	defer t.m.admission.Unlock()
	held, err := t.m.state.List(t.ctx, record.Held+p.Name()+"/")
	if err != nil {
		return err
	}
	held = slices.DeleteFunc(held, func(entry kv.Entry) bool { return entry.Key == t.heldKey() })
	if len(held) >= p.info.MaxVolumes {
		return volume.Errorf(volume.ErrUnavailable, "this node has reached plugin %s's limit of %d volumes: release one, or use another node", p.Name(), p.info.MaxVolumes)
	}
	return enter()
}

// checkReach refuses storage that is on another node's own disk.
func (m *Manager) checkReach(localTo string) error {
	if m.cluster != nil && localTo != "" && localTo != m.self.Node {
		return volume.Errorf(volume.ErrConflict, "it is stored on node %s, and only that node can reach it: run the command there", localTo)
	}
	return nil
}

func checkReady(v *record.Volume) error {
	switch v.Phase {
	case record.Creating:
		return volume.Errorf(volume.ErrUnavailable, "node %s has not finished creating it: repeat the create or run `berth recover` there, or delete it", v.Actor.Node)
	case record.Deleting:
		return volume.Errorf(volume.ErrConflict, "it is being deleted: `berth delete %s` finishes that", v.Name)
	}
	return nil
}

// otherHolders returns the other nodes that hold v, sorted.
func (m *Manager) otherHolders(v *record.Volume) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.Holds)), func(node string) bool {
		return node == m.self.Node && v.Holds[node].Root == m.self.Root
	})
}

// acquire records, in one transaction, that this node holds the volume.
func (t *task) acquire(plugin volume.Plugin) error {
	n, self := &t.node, t.m.self
	for {
		var rivals []string
		v, err := t.m.catalog.update(t.ctx, "acquired", n.Volume.ID, func(v *record.Volume) error {
			if err := checkReady(v); err != nil {
				return err
			}
			rivals = slices.DeleteFunc(t.m.otherHolders(v), func(node string) bool {
				return node != self.Node && canShare(v.Access, n.ReadOnly, v.Holds[node].ReadOnly)
			})
			if len(rivals) > 0 {
				return t.m.heldBy(v, rivals)
			}
			v.Epoch++
			if v.Holds == nil {
				v.Holds = map[string]record.Hold{}
			}
			v.Holds[self.Node] = record.Hold{Root: self.Root, Epoch: v.Epoch, ReadOnly: n.ReadOnly, NodeID: n.NodeID}
			return nil
		})
		if err == nil {
			t.use(v)
			n.Epoch = v.Epoch
			return nil
		}
		if len(rivals) == 0 {
			return t.removedIsLost(err)
		}
		if !t.takeOver {
			return volume.NoEffect(err)
		}
		for _, node := range rivals {
			if err := t.evict(plugin, n.Volume.ID, node); err != nil {
				return err
			}
		}
	}
}

func canShare(mode volume.AccessMode, readOnly, otherReadOnly bool) bool {
	if mode == volume.MultiNodeSingleWriter {
		return readOnly || otherReadOnly
	}
	return mode.MultiNode()
}

func (m *Manager) heldBy(v *record.Volume, nodes []string) error {
	if slices.Contains(nodes, m.self.Node) {
		return volume.Errorf(volume.ErrConflict, "another root that also calls itself node %s holds it: give each node its own name, or if that root is gone use --take-over", m.self.Node)
	}
	return volume.Errorf(volume.ErrConflict, "node %s holds it, and its access mode is %s: release it there, or use --take-over", listOrNone(nodes), v.Access)
}

// yield gives up this node's hold, if it still has one.
func (t *task) yield() error {
	id, self := t.node.Volume.ID, t.m.self
	var also []kv.Change
	if t.m.cluster != nil {
		also = append(also, kv.Delete(usesKey(id, self.Node)))
	}
	_, err := t.m.catalog.update(t.ctx, "yielded", id, func(v *record.Volume) error {
		if v.Holds[self.Node].Root == self.Root {
			delete(v.Holds, self.Node)
		} else if t.m.cluster != nil {
			v.Epoch++ // so that an unanswered acquire cannot take effect after this
		}
		return nil
	}, also...)
	return ignore(err, errNoVolume)
}

// holds reports whether this node still has the hold that it took in an epoch.
func (m *Manager) holds(v *record.Volume, epoch uint64) bool {
	hold := v.Holds[m.self.Node]
	return hold.Root == m.self.Root && hold.Epoch == epoch && !hold.Evicted
}

// confirmHold fails with ErrFenced unless this node still holds the volume.
// It also refreshes this node's copy of the catalog's record.
func (t *task) confirmHold() error {
	return t.updateHeld("confirmed", func(*record.Volume, *record.Hold) {})
}

// updateHeld changes the catalog's record only if this node still holds the
// volume, under the epoch that it took it in.
func (t *task) updateHeld(what string, change func(*record.Volume, *record.Hold)) error {
	self := t.m.self
	v, err := t.m.catalog.update(t.ctx, what, t.node.Volume.ID, func(v *record.Volume) error {
		hold := v.Holds[self.Node]
		if !t.m.holds(v, t.node.Epoch) {
			now := ""
			if others := t.m.otherHolders(v); len(others) > 0 {
				now = fmt.Sprintf(", and node %s has it now", listOrNone(others))
			}
			return volume.Errorf(volume.ErrFenced, "it was taken from this node%s", now)
		}
		change(v, &hold)
		v.Holds[self.Node] = hold
		return nil
	})
	if err == nil {
		t.use(v)
	}
	return t.removedIsLost(err)
}

// removedIsLost turns a record's absence into ErrFenced, once it is sure that
// the catalog is the right one.
func (t *task) removedIsLost(err error) error {
	if !errors.Is(err, errNoVolume) {
		return err
	}
	if err := t.m.catalog.check(t.ctx); err != nil {
		return err
	}
	return volume.Errorf(volume.ErrFenced, "another node removed it from the catalog")
}
