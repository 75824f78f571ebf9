package manager

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/rootdir"
	"github.com/berth-volumes/berth/pkg/manager/internal/statefile"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/durable"
)

// openState opens the state file, making it only in a root that was never used.
func (m *Manager) openState(ctx context.Context, config Config) error {
	identity, err := m.root.Identity()
	if err != nil {
		return err
	}
	if !m.root.Used() {
		if err := m.replaceState(nil); err != nil {
			return err
		}
	}
	if m.state, err = statefile.Open(m.root.StateFile()); err != nil {
		return err
	}
	stored, err := m.state.Get(ctx, record.FormatKey)
	if err != nil {
		return err
	}
	format, err := record.Decode[record.Format](record.FormatKey, stored)
	if err != nil {
		return err
	}
	if err := record.CheckVersion("the state file "+m.root.StateFile(), format.Version); err != nil {
		return err
	}
	holding, err := m.renamedWhileHolding(ctx, identity, config.Node)
	if err != nil {
		return err
	}
	if holding {
		return volume.Errorf(volume.ErrConflict, "the root %s belongs to node %q, not %q: keep the name, or outside a cluster run `berth drain` under the old name first",
			m.root.Path, identity.Node, config.Node)
	}
	return m.assume(identity, config.Node)
}

// renamedWhileHolding reports whether a new name would orphan what backends
// and other nodes know under the old one.
func (m *Manager) renamedWhileHolding(ctx context.Context, identity rootdir.Identity, name string) (bool, error) {
	if name == "" || identity.Node == "" || name == identity.Node {
		return false, nil
	}
	held, err := m.state.List(ctx, record.Held)
	return identity.Clustered || len(held) > 0, err
}

// assume completes and stores the root's identity, and sets up the catalog.
func (m *Manager) assume(stored rootdir.Identity, name string) error {
	identity := stored
	if identity.Node = cmp.Or(name, stored.Node); identity.Node == "" {
		identity.Node, _ = os.Hostname() // an empty name is refused below
	}
	if err := volume.CheckName("node", identity.Node); err != nil {
		return fmt.Errorf("%w: set the node's name in the configuration", err)
	}
	if identity.ID == "" {
		identity.ID = uuid.NewString()
	}
	m.self = record.Actor{Node: identity.Node, Root: identity.ID}
	m.catalog = &catalog{m: m, store: m.state, identity: identity}
	if m.cluster != nil {
		m.catalog.store = m.cluster
	}
	if identity == stored {
		return nil
	}
	return m.root.SetIdentity(identity)
}

// checkMembership refuses to mix a single node's catalog with a cluster's.
func (m *Manager) checkMembership(ctx context.Context) error {
	if m.cluster == nil {
		if m.catalog.identity.Cluster != "" {
			return errNeedsCluster(m.root.Path)
		}
		// A root that never reached its cluster has nothing there.
		return m.catalog.setIdentity(func(identity *rootdir.Identity) { identity.Clustered = false })
	}
	for _, prefix := range []string{record.Names, record.Snapshots} {
		if entries, err := m.state.List(ctx, prefix); err != nil {
			return err
		} else if len(entries) > 0 {
			return volume.Errorf(volume.ErrConflict, "the root %s has volumes or snapshots that the cluster does not know: run `berth cluster join`", m.root.Path)
		}
	}
	return m.catalog.markClustered()
}

func errNeedsCluster(root string) error {
	return volume.Errorf(volume.ErrInvalid, "the root %s keeps its catalog in a cluster, and none is configured: restore the cluster key of the configuration", root)
}

// replaceState atomically puts a state file with the given entries in place.
func (m *Manager) replaceState(entries []kv.Entry) error {
	entries = append(entries, kv.Entry{Key: record.FormatKey, Value: record.Encode(record.FormatKey, record.Format{Version: record.Version})})
	return durable.Replace(m.root.StateFile(), func(draft string) error { return statefile.Create(draft, entries, 0) })
}

// commit writes to a store and reports the write as a checkpoint.
func (m *Manager) commit(ctx context.Context, store kv.Store, what, name string, changes ...kv.Change) error {
	done := m.observe(volume.EventCheckpoint, what, "", name)
	return done(store.Commit(ctx, changes...))
}

// read returns the record at key, or nil if there is none.
func read[T any](ctx context.Context, store kv.Store, key string) (*T, error) {
	stored, err := store.Get(ctx, key)
	if stored == nil || err != nil {
		return nil, err
	}
	return record.Decode[T](key, stored)
}

// readAll returns the records under a prefix, and the keys of the damaged ones.
func readAll[T any](ctx context.Context, store kv.Store, prefix string) (records []*T, damaged []string, err error) {
	entries, err := store.List(ctx, prefix)
	for _, entry := range entries {
		if value, err := record.Decode[T](entry.Key, entry.Value); err != nil {
			damaged = append(damaged, entry.Key)
		} else {
			records = append(records, value)
		}
	}
	return records, damaged, err
}

func put[T any](key string, value T) kv.Change { return kv.Put(key, record.Encode(key, value)) }

// putNew is a put that fails the commit if the key exists.
func putNew[T any](key string, value T) kv.Change {
	return kv.Swap(key, nil, record.Encode(key, value))
}

func bootID() (string, error) {
	id, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", volume.Errorf(volume.ErrUnsupported, "cannot tell one boot from the next: %w: mount /proc", err)
	}
	return strings.TrimSpace(string(id)), nil
}
