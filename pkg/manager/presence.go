package manager

import (
	"bytes"
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
)

// What nodes tell each other besides the catalog: who is alive, how their
// plugins are, and which workloads use a volume. None of it ever moves a volume.

const (
	bellPoll     = time.Second
	healthPeriod = 30 * time.Second
	// publishGrace is how long a closing manager still tries to publish its claims.
	publishGrace = 2 * time.Second
)

func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// announce shows this node as alive until ctx ends.
func (m *Manager) announce(ctx context.Context) {
	key := record.Alive + m.self.Node
	for {
		err := m.catalog.ready(ctx)
		if err == nil {
			err = m.cluster.Announce(ctx, key, record.Encode(key, m.self.Root))
		}
		if !sleep(ctx, bellPoll) {
			return
		}
		m.log.Debug("this node is not shown as alive", "error", err)
	}
}

func (m *Manager) alive(ctx context.Context, node string) (bool, error) {
	stored, err := m.catalog.store.Get(ctx, record.Alive+node)
	return stored != nil, err
}

func bell(node string) kv.Change { return put(record.Bells+node, uuid.NewString()) }

// ring asks another node's agent to look at its volumes. It may fail, for that
// node also finds out when it next recovers.
func (m *Manager) ring(ctx context.Context, node string) {
	if m.cluster == nil {
		return
	}
	if err := m.cluster.Commit(ctx, bell(node)); err != nil {
		m.log.Warn("cannot notify a node", "node", node, "error", err)
	}
}

// listen has this node's volumes looked at when its bell rings, when the cluster
// comes back within reach, and after claims could not be published.
func (m *Manager) listen(ctx context.Context) {
	var heard []byte
	for inTouch := false; ; {
		rung, err := m.cluster.Get(ctx, record.Bells+m.self.Node)
		if err == nil && (m.uses.failed.Swap(false) || !inTouch || !bytes.Equal(rung, heard)) {
			heard = rung
			err = m.review(ctx)
		}
		inTouch = err == nil
		if !sleep(ctx, bellPoll) {
			return
		}
	}
}

// review hands Run the volumes here that the catalog has news of.
func (m *Manager) review(ctx context.Context) error {
	if err := m.catalog.check(ctx); err != nil { // etcd may have come back as another
		return err
	}
	nodes, _, err := readAll[record.Node](ctx, m.state, record.Nodes)
	for _, n := range nodes {
		if n.Top == record.Ground {
			continue
		}
		v, _, err := m.catalog.byID(ctx, n.Volume.ID)
		if err != nil && !isAny(err, errNoVolume, record.ErrDamaged) {
			return err
		}
		if v == nil || v.Growing || n.LastError != "" || !m.holds(v, n.Epoch) {
			m.retries.hurry(n.Volume.Name)
		} else {
			m.publishUses(n.Volume.Name)
		}
	}
	return err
}

// reportHealth keeps this node's entry among the members up to date.
func (m *Manager) reportHealth(ctx context.Context) {
	key := record.Members + m.self.Node
	var reported []byte
	for wait := time.Duration(0); sleep(ctx, wait); {
		var member record.Member
		for _, plugin := range m.pluginViews(ctx, m.setup.Load().plugins) {
			member.Plugins = append(member.Plugins, record.PluginHealth{Name: plugin.Name, Error: plugin.Error})
		}
		wait = healthPeriod
		if stored := record.Encode(key, member); !bytes.Equal(stored, reported) {
			if m.catalog.ready(ctx) == nil && m.cluster.Commit(ctx, kv.Put(key, stored)) == nil {
				reported = stored
			} else {
				wait = 5 * bellPoll
			}
		}
	}
}

// withdraw stops a drained node with no agent from being expected.
func (m *Manager) withdraw(ctx context.Context) {
	if m.cluster != nil {
		_ = m.cluster.Commit(ctx, kv.Swap(record.Alive+m.self.Node, nil, nil), kv.Delete(record.Members+m.self.Node)) // only a count is at stake
	}
}

// addOtherNodes adds to each plugin its health on the other members.
func (m *Manager) addOtherNodes(ctx context.Context, plugins []Plugin) error {
	if m.cluster == nil {
		return nil
	}
	members, err := m.cluster.List(ctx, record.Members)
	if err != nil {
		return err
	}
	agents, err := m.cluster.List(ctx, record.Alive)
	if err != nil {
		return err
	}
	alive := map[string]bool{}
	for _, agent := range agents {
		alive[record.Part(agent.Key, 1)] = true
	}
	for _, entry := range members {
		node := record.Part(entry.Key, 1)
		member, err := record.Decode[record.Member](entry.Key, entry.Value)
		if err != nil || node == m.self.Node {
			continue
		}
		for _, health := range member.Plugins {
			if !alive[node] {
				health.Error = "the node's agent is not alive"
			}
			if i := slices.IndexFunc(plugins, func(p Plugin) bool { return p.Name == health.Name }); i >= 0 {
				plugins[i].Nodes = append(plugins[i].Nodes, PluginNode{Node: node, Healthy: health.Error == "", Error: health.Error})
			}
		}
	}
	for _, plugin := range plugins {
		slices.SortFunc(plugin.Nodes, func(a, b PluginNode) int { return cmp.Compare(a.Node, b.Node) })
	}
	return nil
}

func usesKey(id, node string) string { return record.Uses + id + "/" + node }

// usesUnder returns the published claims under a prefix, by volume id and node.
func (m *Manager) usesUnder(ctx context.Context, prefix string) (map[string]map[string][]Claim, error) {
	if m.cluster == nil {
		return nil, nil
	}
	entries, err := m.cluster.List(ctx, record.Uses+prefix)
	uses := map[string]map[string][]Claim{}
	for _, entry := range entries {
		id, node := record.Part(entry.Key, 1), record.Part(entry.Key, 2)
		if claims, err := record.Decode[[]*record.Claim](entry.Key, entry.Value); err == nil {
			if uses[id] == nil {
				uses[id] = map[string][]Claim{}
			}
			uses[id][node] = claimViews(node, *claims)
		}
	}
	return uses, err
}

// usesPublisher copies claims to the cluster in the background, so that a claim
// on a mounted volume never waits for it.
type usesPublisher struct {
	mu      sync.Mutex
	dirty   map[string]bool
	running bool
	// failed asks for a review, which publishes everything again.
	failed atomic.Bool
}

func (m *Manager) publishUses(name string) {
	if m.cluster == nil {
		return
	}
	p := &m.uses
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dirty == nil {
		p.dirty = map[string]bool{}
	}
	p.dirty[name] = true
	p.running = p.running || m.spawn(m.publishDirty) == nil
}

func (m *Manager) publishDirty() {
	ctx, cancel := context.WithCancel(m.closed)
	defer cancel()
	defer context.AfterFunc(m.closing, func() { time.AfterFunc(publishGrace, cancel) })()
	p := &m.uses
	for {
		p.mu.Lock()
		names := slices.Collect(maps.Keys(p.dirty))
		clear(p.dirty)
		p.running = len(names) > 0
		p.mu.Unlock()
		if len(names) == 0 {
			return
		}
		for _, name := range names {
			if err := m.publish(ctx, name); err != nil && !isAny(err, errNoVolume, record.ErrDamaged) {
				p.failed.Store(true)
				m.log.Debug("cannot publish claims", "volume", name, "error", err)
			}
		}
	}
}

// mostPublished keeps one node's list of claims within etcd's limit on a value.
const mostPublished = 200

func (m *Manager) publish(ctx context.Context, name string) error {
	n, err := read[record.Node](ctx, m.state, record.Nodes+name)
	if n == nil || n.Top == record.Ground {
		return err
	}
	claims, _, err := readAll[record.Claim](ctx, m.state, record.Claims+name+"/")
	if err != nil {
		return err
	}
	claims = claims[:min(len(claims), mostPublished)]
	for _, claim := range claims {
		claim.Labels = nil
	}
	for {
		v, stored, err := m.catalog.byID(ctx, n.Volume.ID)
		if err != nil || !m.holds(v, n.Epoch) {
			return err
		}
		// The guard keeps a late list from outliving the hold.
		err = m.cluster.Commit(ctx, kv.Swap(record.Volumes+v.ID, stored, stored), put(usesKey(v.ID, m.self.Node), claims))
		if !isAny(err, kv.ErrChanged) {
			return err
		}
	}
}
