// Package store keeps the manager's records: this node's in the state file, and
// the catalog there too or in a cluster. It maintains their indexes, refuses a
// store that is not the latest, and has a feed of changes.
package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/rootdir"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/statefile"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/durable"
)

// Store is a locked root and its records.
type Store struct {
	Root *rootdir.Dir
	Self record.Actor
	// File is the state file under Local.
	File    *statefile.File
	Local   *Table
	Catalog *Catalog
	Feed    *Feed
	History *History
	// Cluster is nil on a single node.
	Cluster *Cluster

	mu       sync.Mutex
	identity rootdir.Identity
}

// New returns a store whose state file is not open yet. Shared may be nil.
func New(root *rootdir.Dir, shared kv.Shared, workers *sched.Workers, observe Observer) *Store {
	s := &Store{Root: root, Feed: &Feed{workers: workers, cluster: shared}, History: newHistory(filepath.Join(root.Path, "events"))}
	s.Local = &Table{marked{s}, observe, s.Feed}
	s.Catalog = &Catalog{s.Local, s}
	if shared != nil {
		s.Cluster = &Cluster{Shared: shared, store: s}
		s.Catalog.Table = &Table{s.Cluster, observe, s.Feed}
	}
	return s
}

// marked is the state file. After each commit it notes the file's generation
// beside it, by which an older copy is known if it is ever put back.
type marked struct{ s *Store }

func (m marked) Get(ctx context.Context, key string) ([]byte, error) { return m.s.File.Get(ctx, key) }

func (m marked) List(ctx context.Context, prefix string) ([]kv.Entry, error) {
	return m.s.File.List(ctx, prefix)
}

func (m marked) Commit(ctx context.Context, changes ...kv.Change) error {
	err := m.s.File.Commit(ctx, changes...)
	m.s.Root.RaiseMarks(rootdir.Marks{State: m.s.File.Generation()})
	return err
}

// Open opens the state file, making it only in a root that was never used. Node
// may be empty, for the name that the root last had.
func (s *Store) Open(ctx context.Context, node string) error {
	identity, err := s.Root.Identity()
	if err != nil {
		return err
	}
	if s.Root.Used() {
		s.File, err = statefile.Open(s.Root.StateFile())
	} else {
		err = s.Replace(nil, record.Version, 0)
	}
	if err != nil {
		return err
	}
	format, err := Read[record.Format](ctx, s.Local, record.FormatKey)
	if format == nil {
		return cmp.Or(err, record.Damaged(record.FormatKey))
	}
	if err := record.CheckVersion("the state file "+s.Root.StateFile(), format.Version); err != nil {
		return err
	}
	if former := FormerPath(s.Root, identity); former != "" {
		return volume.Errorf(volume.ErrNeedsRepair, "the root %s was moved or copied from %s, and its records still point there: %v", s.Root.Path, former, volume.DoRebuild.Here())
	}
	if s.File.Generation() < s.Root.Marks().State {
		return volume.Errorf(volume.ErrNeedsRepair, "the state file %s is older than the rest of the root, as if it came from a backup: %v", s.Root.StateFile(), volume.DoRebuild.Here())
	}
	// Backends and other nodes know what this node holds by its name.
	if node != "" && identity.Node != "" && node != identity.Node {
		if held, err := s.Local.List(ctx, record.Held); err != nil {
			return err
		} else if identity.Clustered || len(held) > 0 {
			return volume.Errorf(volume.ErrConflict, "the root %s belongs to node %q, not %q: keep the name, or outside a cluster %v under the old name first",
				s.Root.Path, identity.Node, node, volume.DoDrain.Here())
		}
	}
	if err := s.Assume(identity, node); err != nil || s.identity == identity {
		return err
	}
	return s.Settle()
}

// FormerPath returns where a root was made, if it has been moved or copied since.
func FormerPath(root *rootdir.Dir, identity rootdir.Identity) string {
	former := identity.Path
	if former == "" {
		// The first release noted no path, but its images lie under the root that made them.
		receipts, _ := root.Receipts()
		for id, receipt := range receipts {
			if v := receipt.Volume; v != nil && v.LocalTo != "" && v.Tags.Token == id {
				if end := strings.LastIndex(v.Handle, "/plugins/"+v.Plugin+"/images/"); end > 0 {
					former = v.Handle[:end]
				}
			}
		}
	}
	here, _ := os.Stat(root.Path)
	there, _ := os.Stat(former)
	if former == root.Path || os.SameFile(here, there) {
		return ""
	}
	return former
}

// Assume completes an identity and works under it, without storing it.
func (s *Store) Assume(identity rootdir.Identity, node string) error {
	if identity.Node = cmp.Or(node, identity.Node); identity.Node == "" {
		identity.Node, _ = os.Hostname() // an empty name is refused below
	}
	if err := volume.CheckName("node", identity.Node); err != nil {
		return fmt.Errorf("%w: set the node's name in the configuration", err)
	}
	identity.ID, identity.Path = cmp.Or(identity.ID, uuid.NewString()), cmp.Or(identity.Path, s.Root.Path)
	s.identity, s.Self = identity, record.Actor{Node: identity.Node, Root: identity.ID}
	return nil
}

// Settle stores the assumed identity, with the place where the root now is.
func (s *Store) Settle() error {
	s.identity.Path = s.Root.Path
	return s.Root.SetIdentity(s.identity)
}

func (s *Store) changeIdentity(change func(*rootdir.Identity)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	identity := s.identity
	if change(&identity); identity == s.identity {
		return nil
	}
	err := s.Root.SetIdentity(identity)
	if err == nil {
		s.identity = identity
	}
	return err
}

// CheckMembership refuses to mix a single node's catalog with a cluster's.
func (s *Store) CheckMembership(ctx context.Context) error {
	if s.Cluster == nil {
		if s.identity.Cluster != "" {
			return s.ErrNeedsCluster()
		}
		// A root that never reached its cluster has nothing there.
		return s.changeIdentity(func(identity *rootdir.Identity) { identity.Clustered = false })
	}
	for _, prefix := range []string{record.Names, record.Snapshots} {
		if entries, err := s.Local.List(ctx, prefix); err != nil {
			return err
		} else if len(entries) > 0 {
			return volume.Errorf(volume.ErrConflict, "the root %s has volumes or snapshots that the cluster does not know: %v", s.Root.Path, volume.DoJoin.Here())
		}
	}
	return s.Cluster.Join()
}

// ErrNeedsCluster is the error for a clustered root that is opened alone.
func (s *Store) ErrNeedsCluster() error {
	return volume.Errorf(volume.ErrInvalid, "the root %s keeps its catalog in a cluster, and none is configured: restore the cluster key of the configuration", s.Root.Path)
}

// Replace atomically puts a state file with the given entries in place, and opens it.
func (s *Store) Replace(entries []kv.Entry, version int, generation uint64) error {
	entries = append(entries, kv.Entry{Key: record.FormatKey, Value: record.Encode(record.FormatKey, record.Format{Version: version})})
	err := durable.Replace(s.Root.StateFile(), func(draft string) error { return statefile.Create(draft, entries, generation) })
	if err == nil {
		s.identity.Version = max(s.identity.Version, version) // which Settle stores
		s.File, err = statefile.Open(s.Root.StateFile())
		s.Root.RaiseMarks(rootdir.Marks{State: generation})
	}
	return err
}

// RaiseFormat takes a table's store to the newest format, which the first release
// refuses. It must come before a record that lists a feature.
func (s *Store) RaiseFormat(ctx context.Context, table *Table) error {
	old, err := table.Get(ctx, record.FormatKey)
	if err != nil {
		return err
	}
	format, err := record.Decode[record.Format](record.FormatKey, old)
	if err != nil || format.Version >= record.Newest {
		return err
	}
	if table != s.Local {
		err = s.Cluster.checkMembersFollow(ctx)
	} else { // the identity still tells if the state file is lost
		err = s.changeIdentity(func(identity *rootdir.Identity) { identity.Version = record.Newest })
	}
	if err != nil {
		return err
	}
	format.Version = record.Newest
	err = table.Save(ctx, "format-raised", "", kv.Swap(record.FormatKey, old, record.Encode(record.FormatKey, format)))
	if errors.Is(err, kv.ErrChanged) {
		return s.RaiseFormat(ctx, table)
	}
	return err
}

// KeepReceipt stores what a rebuild needs. A cluster's catalog needs none.
func (s *Store) KeepReceipt(id string, receipt record.Receipt) error {
	if s.Cluster != nil {
		return nil
	}
	return s.Root.SetReceipt(id, receipt)
}

// Close closes the state file and gives up the root.
func (s *Store) Close() (err error) {
	if s.History.close(); s.File != nil {
		err = s.File.Close()
	}
	return errors.Join(err, s.Root.Unlock())
}
