package ownership

import (
	"bytes"
	"cmp"
	"context"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
)

// Members is what the nodes of a cluster show each other of themselves: who is
// alive, and how their plugins are. None of it ever moves a volume.
type Members struct {
	Store   *store.Store
	Workers *sched.Workers
	Log     *slog.Logger

	mu sync.Mutex
	// announcing counts the calls of Announce that are under way.
	announcing int
}

// Announce shows this node as alive until ctx ends.
func (m *Members) Announce(ctx context.Context) {
	count := func(n int) {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.announcing += n
	}
	count(1)
	defer count(-1)
	key := record.Alive + m.Store.Self.Node
	for again := true; again; again = m.Workers.Sleep(ctx, time.Second) {
		err := m.Store.Cluster.Commit(ctx, kv.Delete(record.Silent+m.Store.Self.Node)) // an earlier silence must not count towards the next
		if err == nil {
			err = m.Store.Cluster.Announce(ctx, key, record.Encode(key, m.Store.Self.Root))
		}
		m.Log.Debug("this node is not shown as alive", "error", err)
	}
}

// Alive reports whether a node's agent runs.
func (m *Members) Alive(ctx context.Context, node string) (bool, error) {
	stored, err := m.Store.Catalog.Get(ctx, record.Alive+node)
	return stored != nil, err
}

func notificationKey(node string) string { return record.Bells + node }

func notification(node string) kv.Change { return store.Put(notificationKey(node), uuid.NewString()) }

// Notify asks another node's agent to look at its volumes. It may fail, for that
// node also finds out when it next recovers.
func (m *Members) Notify(ctx context.Context, node string) {
	if err := m.Store.Catalog.Commit(ctx, notification(node)); err != nil {
		m.Log.Warn("cannot notify a node", "node", node, "error", err)
	}
}

// Notifications yields when this node is notified, and when the cluster goes or returns.
func (m *Members) Notifications(ctx context.Context) iter.Seq[struct{}] {
	return m.Store.Feed.Follow(ctx, notificationKey(m.Store.Self.Node))
}

// Report keeps this node's entry among the members up to date, until ctx ends.
func (m *Members) Report(ctx context.Context, health func() []record.PluginHealth) {
	key := record.Members + m.Store.Self.Node
	var reported []byte
	for wait := time.Duration(0); m.Workers.Sleep(ctx, wait); {
		wait = 30 * time.Second
		if stored := record.Encode(key, record.Member{Plugins: health(), Format: record.Newest}); bytes.Equal(stored, reported) {
			continue
		} else if m.Store.Cluster.Commit(ctx, kv.Put(key, stored)) == nil {
			reported = stored
		} else {
			wait = 5 * time.Second
		}
	}
}

// Supersede shows the cluster that this release now has the node's root. The root's
// lock proves that the agent of an earlier release no longer runs on it.
func (m *Members) Supersede(ctx context.Context) error {
	if err := m.Store.Cluster.Mark(ctx); err != nil {
		return err
	}
	key := record.Members + m.Store.Self.Node
	stored, err := m.Store.Cluster.Get(ctx, key)
	if stored == nil {
		return err
	}
	member, err := record.Decode[record.Member](key, stored)
	if err != nil || member.Format >= record.Newest {
		return err
	}
	member.Format = record.Newest
	return m.Store.Cluster.Commit(ctx, kv.Swap(key, stored, record.Encode(key, member)))
}

// Withdraw shows this node as drained, and unless it has an agent as no longer expected.
func (m *Members) Withdraw(ctx context.Context) {
	node, cluster := m.Store.Self.Node, m.Store.Cluster
	if cluster == nil || cluster.Commit(ctx, store.Put(record.Drained+node, time.Now())) != nil { // only a display is at stake
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.announcing > 0 {
		return
	}
	// An agent that had this root before may have left its lease behind, which can run out at any moment.
	key := record.Alive + node
	for _, lease := range [][]byte{record.Encode(key, m.Store.Self.Root), nil} {
		if cluster.Commit(ctx, kv.Swap(key, lease, nil), kv.Delete(record.Members+node), kv.Delete(record.Silent+node)) == nil {
			return
		}
	}
}

// Others returns the health of the other members' plugins, by node.
func (m *Members) Others(ctx context.Context) (map[string][]record.PluginHealth, error) {
	if m.Store.Cluster == nil {
		return nil, nil
	}
	members, err := m.Store.Cluster.List(ctx, record.Members)
	if err != nil {
		return nil, err
	}
	alive, err := m.Store.Catalog.Parts(ctx, record.Alive, 1)
	others := map[string][]record.PluginHealth{}
	for _, entry := range members {
		node := record.Part(entry.Key, 1)
		member, decodeErr := record.Decode[record.Member](entry.Key, entry.Value)
		if cmp.Or(err, decodeErr) != nil || node == m.Store.Self.Node {
			continue
		}
		for _, health := range member.Plugins {
			if !slices.Contains(alive, node) {
				health.Error = "the node's agent is not alive"
			}
			others[node] = append(others[node], health)
		}
	}
	return others, err
}
