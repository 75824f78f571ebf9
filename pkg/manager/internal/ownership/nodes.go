package ownership

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Presence is what the cluster knows of a node.
type Presence struct {
	// Alive says that its agent runs, and Member that one has run and is expected to.
	Alive, Member, Drained bool
	// Silent is when it was first missed, if it is a member and not alive.
	Silent time.Time
}

// Nodes returns what is known of each node that has shown itself.
func (m *Members) Nodes(ctx context.Context) (map[string]Presence, error) {
	nodes := map[string]Presence{}
	if m.Store.Cluster == nil {
		return nodes, nil
	}
	for _, prefix := range []string{record.Alive, record.Members, record.Drained, record.Silent} {
		entries, err := m.Store.Cluster.List(ctx, prefix)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			p := nodes[record.Part(entry.Key, 1)]
			p.Alive, p.Member, p.Drained = p.Alive || prefix == record.Alive, p.Member || prefix == record.Members, p.Drained || prefix == record.Drained
			if since, err := record.Decode[time.Time](entry.Key, entry.Value); prefix == record.Silent && err == nil {
				p.Silent = *since
			}
			nodes[record.Part(entry.Key, 1)] = p
		}
	}
	return nodes, nil
}

// Silent returns the members that are not alive.
func (m *Members) Silent(ctx context.Context) ([]string, error) {
	if m.Store.Cluster == nil {
		return nil, nil
	}
	members, membersErr := m.Store.Catalog.Parts(ctx, record.Members, 1)
	alive, aliveErr := m.Store.Catalog.Parts(ctx, record.Alive, 1)
	return slices.DeleteFunc(members, func(node string) bool { return slices.Contains(alive, node) }), cmp.Or(membersErr, aliveErr)
}

// NoteSilence keeps on record since when each member has been silent, until ctx ends.
// Every agent does so, and the first to miss a node sets its time.
func (m *Members) NoteSilence(ctx context.Context) {
	changed := sched.NewSet()
	go m.Store.Feed.Watch(ctx, record.Alive, func(key string) { changed.Add(record.Part(key, 1)) })
	for ctx.Err() == nil {
		nodes := changed.Take(ctx)
		if slices.Contains(nodes, "") { // changes may have been missed
			known, _ := m.Nodes(ctx)
			nodes = slices.DeleteFunc(slices.Collect(maps.Keys(known)), func(node string) bool { return known[node].Alive == known[node].Silent.IsZero() })
		}
		for _, node := range nodes {
			_, _ = silence(ctx, m.Store, node) // a mount that needs the time asks again
		}
	}
}

// silence returns for how long a member has been silent, and brings the record of
// that up to date. It is negative for a node that is alive, or has never run an agent.
func silence(ctx context.Context, s *store.Store, node string) (time.Duration, error) {
	key := record.Silent + node
	alive, aliveErr := s.Cluster.Get(ctx, record.Alive+node)
	member, memberErr := s.Cluster.Get(ctx, record.Members+node)
	since, sinceErr := store.Read[time.Time](ctx, s.Cluster, key)
	switch err := cmp.Or(aliveErr, memberErr, sinceErr); {
	case err != nil || since == nil && (alive != nil || member == nil):
		return -1, err
	case alive != nil || member == nil:
		return -1, s.Cluster.Commit(ctx, kv.Delete(key))
	case since == nil:
		return 0, errs.Ignore(s.Cluster.Commit(ctx, kv.Swap(record.Alive+node, nil, nil), store.PutNew(key, time.Now())), kv.ErrChanged)
	}
	return max(0, time.Since(*since)), nil
}

// checkFailover returns nil if a volume's policy lets it be taken from all of the nodes.
// Otherwise it returns the refusal, with the reason added.
func (h *Holds) checkFailover(ctx context.Context, p *backend.Plugin, after time.Duration, nodes []string, refusal error) error {
	if d, err := p.Describe(ctx); err != nil || !d.Can(volume.CanFence) {
		return fmt.Errorf("%w; it does not fail over, as plugin %s cannot fence", refusal, p.Name)
	}
	for _, node := range nodes {
		if silent, err := silence(ctx, h.Store, node); err != nil || silent < 0 || node == h.Store.Self.Node {
			return cmp.Or(err, refusal)
		} else if silent < after {
			return volume.Errorf(volume.ErrUnavailable, "%w; node %s is silent, and it fails over in %s", refusal, node, (after - silent).Round(time.Second))
		}
	}
	return nil
}

// Remove makes the cluster forget a node that is not alive and holds nothing. Its
// unfinished work passes to this node, where this node can reach the storage.
func (m *Members) Remove(ctx context.Context, node string) (known bool, err error) {
	catalog := m.Store.Catalog
	nodes, nodesErr := m.Nodes(ctx)
	volumes, _, volumesErr := catalog.Volumes(ctx)
	snapshots, _, snapshotsErr := catalog.Snapshots(ctx)
	if err := cmp.Or(nodesErr, volumesErr, snapshotsErr); err != nil {
		return false, err
	} else if nodes[node].Alive || node == m.Store.Self.Node {
		return true, volume.Errorf(volume.ErrInUse, "node %s is alive: stop its agent, wait until it shows as silent, and remove it from another node", node)
	}
	for _, v := range volumes {
		if _, held := v.Holds[node]; held && v.LocalTo == "" {
			return true, volume.Errorf(volume.ErrInUse, "node %s still holds volume %s: %v", node, v.Name, volume.Remedy{Action: volume.DoDetachAll, Node: node})
		} else if v.LocalTo == node {
			volume.Warn(ctx, fmt.Sprintf("volume %s is stored on node %s, and stays on record until it is forgotten", v.Name, node))
		}
	}
	for _, v := range volumes {
		if err == nil && (v.Actor.Node == node || v.ScratchOf != "" && v.Maker == node) && v.LocalTo == "" && v.CheckKnown() == nil {
			_, err = catalog.Set(ctx, "inherited", v.ID, func(v *record.Volume) {
				// Any node may have left work on a scratch volume, but only its maker has claims.
				if v.Actor = m.Store.Self; v.ScratchOf != "" && v.Maker == node {
					v.ScratchOf, v.Maker = m.Store.Self.Root, m.Store.Self.Node
				}
			})
		}
	}
	for _, s := range snapshots {
		if err == nil && s.Actor.Node == node && s.LocalTo == "" && s.Phase != record.Ready && s.CheckKnown() == nil {
			_, err = catalog.UpdateSnapshot(ctx, "inherited", s, func(s *record.Snapshot) error { s.Actor = m.Store.Self; return nil })
		}
	}
	if _, known = nodes[node]; err != nil {
		return known, err
	}
	return known, catalog.Save(ctx, "node-removed", "", kv.Delete(record.Members+node), kv.Delete(record.Silent+node), kv.Delete(record.Drained+node), kv.Delete(notificationKey(node)))
}
