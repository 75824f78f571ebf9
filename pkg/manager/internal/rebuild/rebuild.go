// Package rebuild makes a root's records agree with the world again, after its
// state was lost, damaged, put back from a backup, moved or copied. It also moves
// a root's catalog into a cluster. All of it needs the root to itself.
package rebuild

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/rootdir"
	"github.com/berth-volumes/berth/pkg/manager/internal/statefile"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Rebuild collects the records of a new state file.
type Rebuild struct {
	Result
	*ladder.Ladder
	set *backend.Set

	old        []kv.Entry // what could be read of the old file
	version    int
	generation uint64
	// newRoot says that the root's id is lost too, so tags are matched by node name.
	newRoot bool
	// stale says that the old file is not the latest, so its records prove nothing.
	stale bool
	// former is where the root was, if elsewhere. Copied says that it is still there too.
	former string
	copied bool

	volumes   map[string]*record.Volume // by name
	snapshots map[string]*record.Snapshot
	entries   []kv.Entry
}

// Result says what was rebuilt.
type Result struct {
	KeptAside                  string
	Volumes, Snapshots, Claims int
	Warnings                   []error
}

// Begin reads what is left of the state, and has the store assume the root's identity.
func Begin(l *ladder.Ladder, node string) (*Rebuild, error) {
	s := l.Store
	r := &Rebuild{Ladder: l, volumes: map[string]*record.Volume{}, snapshots: map[string]*record.Snapshot{}}
	identity, err := s.Root.Identity()
	if errors.Is(err, record.ErrDamaged) {
		identity = rootdir.Identity{}
	} else if err != nil {
		return nil, err
	}
	r.old, r.generation = statefile.Salvage(s.Root.StateFile())
	r.version, r.newRoot = max(identity.Version, record.Version), identity.ID == ""
	r.stale, r.generation = r.generation != 0 && r.generation < s.Root.Marks().State, max(r.generation, s.Root.Marks().State)+1
	for _, format := range salvaged[record.Format](r, record.FormatKey) {
		r.version = max(r.version, format.Version)
	}
	if r.former = store.FormerPath(s.Root, identity); r.former != "" {
		original, _ := (&rootdir.Dir{Path: r.former}).Identity()
		r.copied = !r.newRoot && original.ID == identity.ID
	}
	switch err := record.CheckVersion("the state file "+s.Root.StateFile(), r.version); {
	case err != nil:
		return nil, err
	case r.copied && identity.Clustered:
		return nil, volume.Errorf(volume.ErrConflict, "the root %s is a copy of the cluster member at %s: give another node an empty root, or remove the original to finish a move", s.Root.Path, r.former)
	case identity.Clustered && s.Cluster == nil:
		return nil, s.ErrNeedsCluster()
	case s.Cluster != nil && !identity.Clustered && !r.newRoot:
		return nil, volume.Errorf(volume.ErrConflict, "the root %s has not joined the cluster: rebuild it without the cluster key, then %v", s.Root.Path, volume.DoJoin.Here())
	case r.copied:
		identity.ID = ""
		r.warn("this root is a copy of %s, and from now on a root of its own: it keeps only the volumes whose data was copied with it", r.former)
	}
	identity.Clustered = s.Cluster != nil
	return r, s.Assume(identity, node)
}

func (r *Rebuild) warn(format string, args ...any) {
	r.Warnings = append(r.Warnings, volume.Errorf(volume.ErrNeedsRepair, format, args...))
}

// warnUnfinished names what is dropped because its record cannot say whether it is whole.
func (r *Rebuild) warnUnfinished(kind, plugin string, tags volume.Tags) {
	r.warn("%s %s was on record as unfinished: plugin %s may have it, whole or in part, under that name or the token %s, and it is left as it is", kind, tags.Name, plugin, tags.Token)
}

func (r *Rebuild) add(changes ...kv.Change) {
	for _, change := range changes {
		r.entries = append(r.entries, kv.Entry{Key: change.Key, Value: change.Value})
	}
}

// salvaged returns the sound records under a prefix of the old file.
func salvaged[T any](r *Rebuild, prefix string) (records []*T) {
	for _, entry := range r.old {
		if strings.HasPrefix(entry.Key, prefix) {
			if value, err := record.Decode[T](entry.Key, entry.Value); err == nil {
				records = append(records, value)
			}
		}
	}
	return records
}

// relocate gives a path that lay under the root's former place its new one.
func (r *Rebuild) relocate(path *string) (moved bool) {
	if r.former != "" && mountpoint.Within(*path, r.former) && !mountpoint.Within(*path, r.Store.Root.Path) {
		*path = r.Store.Root.Path + strings.TrimPrefix(*path, r.former)
	}
	return r.former != "" && mountpoint.Within(*path, r.Store.Root.Path)
}

// Finish collects the records, keeps the old file aside and puts the new one in its place.
func (r *Rebuild) Finish(ctx context.Context) error {
	var done func()
	r.set, done = r.Plugins.Use()
	defer done()
	s, find := r.Store, r.findOwn
	if s.Cluster != nil {
		find = r.findInCluster
	}
	if err := find(ctx); err != nil {
		return err
	} else if err := cmp.Or(r.findClaims(ctx), ctx.Err()); err != nil {
		return err
	}
	r.Volumes, r.Snapshots = len(r.volumes), len(r.snapshots)
	aside := s.Root.StateFile() + ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
	if err := os.Link(s.Root.StateFile(), aside); err == nil {
		r.KeptAside = aside
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	err := s.Replace(r.entries, r.version, r.generation)
	for _, v := range r.volumes {
		if err == nil && v.CheckKnown() == nil {
			err = s.KeepReceipt(v.ID, record.Receipt{Volume: v})
		}
	}
	for _, snapshot := range r.snapshots {
		if err == nil && r.former != "" && snapshot.CheckKnown() == nil {
			err = s.KeepReceipt(snapshot.Tags.Token, record.Receipt{Snapshot: snapshot})
		}
	}
	if err != nil {
		return err
	}
	// This comes last, so that a moved root is refused until all of it is in order.
	return s.Settle()
}
