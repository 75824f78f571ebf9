package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/rootdir"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Cluster is the shared store, checked before its first use. Each root counts its
// commits both there and at home, and every commit depends on the count not having
// gone back, so a catalog that was restored from a backup is never acted on.
type Cluster struct {
	kv.Shared
	// Rebuilding lets an older catalog be used, in order to bring it up to date.
	Rebuilding bool

	store   *Store
	checked atomic.Bool
	commits atomic.Uint64
	format  atomic.Int64
}

// OutOfReach reports whether an error says that the catalog cannot be used for now.
// Mounted volumes go on working without it.
func OutOfReach(err error) bool { return errs.IsAny(err, volume.ErrUnavailable, errOlder) }

var errOlder = volume.Errorf(volume.ErrNeedsRepair,
	"etcd has lost changes that this node made, as if it was restored from a backup: stop any agent here and %v", volume.DoRebuild.Here())

func count(n uint64) []byte { return fmt.Appendf(nil, "%016x", n) }

func (c *Cluster) markKey() string { return record.Marks + c.store.Self.Root }

// Join records that the root's catalog is in the cluster, without reaching it.
func (c *Cluster) Join() error {
	c.checked.Store(false)
	return c.store.changeIdentity(func(identity *rootdir.Identity) { identity.Clustered = true })
}

// Ready is Check, unless that has passed before.
func (c *Cluster) Ready(ctx context.Context) error {
	if c.checked.Load() {
		return nil
	}
	return c.Check(ctx)
}

// Check makes sure that the catalog has a known format, is the one that this root
// joined, and is not older than that root. An empty one must not pass for "deleted".
func (c *Cluster) Check(ctx context.Context) error {
	format, err := Read[record.Format](ctx, c.Shared, record.FormatKey)
	if err != nil {
		return err
	}
	c.store.mu.Lock()
	joined := c.store.identity.Cluster
	c.store.mu.Unlock()
	if format == nil && joined == "" {
		err := c.Shared.Commit(ctx, PutNew(record.FormatKey, record.Format{Version: record.Version, Cluster: uuid.NewString()}))
		if err := errs.Ignore(err, kv.ErrChanged); err != nil {
			return err
		}
		return c.Check(ctx)
	}
	c.checked.Store(false)
	if format == nil || joined != "" && joined != format.Cluster {
		return volume.Errorf(volume.ErrUnavailable, "etcd does not hold the catalog that this node joined: check the endpoints and the key prefix, or restore etcd from a backup. With none, start a new root and import the volumes")
	}
	if err := record.CheckVersion("the cluster's catalog", format.Version); err != nil {
		return err
	}
	c.format.Store(int64(format.Version))
	if older, err := c.Older(ctx); err != nil || older && !c.Rebuilding {
		return cmp.Or(err, errOlder)
	}
	err = c.store.changeIdentity(func(identity *rootdir.Identity) {
		if identity.Clustered {
			identity.Cluster = format.Cluster
		}
	})
	c.checked.Store(err == nil)
	return err
}

// Format returns the catalog's stored format, as Check last found it.
func (c *Cluster) Format() int { return int(c.format.Load()) }

// Older reports whether the catalog lacks a commit that this root has seen succeed.
func (c *Cluster) Older(ctx context.Context) (bool, error) {
	known := c.store.Root.Marks().Catalog
	stored, err := c.Shared.Get(ctx, c.markKey())
	there, _ := strconv.ParseUint(string(stored), 16, 64) // absent counts as zero
	if floor := max(there, known); floor > c.commits.Load() {
		c.commits.Add(floor - min(floor, c.commits.Load()))
	}
	return there < known, err
}

// Mark commits nothing but this root's count. That shows other nodes which release
// it runs, and after a rebuild it makes the catalog count as up to date.
func (c *Cluster) Mark(ctx context.Context) error {
	if !c.Rebuilding {
		return c.Commit(ctx)
	}
	c.Rebuilding = false
	return c.Shared.Commit(ctx, kv.Put(c.markKey(), count(c.commits.Load())))
}

// Get implements [kv.Store].
func (c *Cluster) Get(ctx context.Context, key string) ([]byte, error) {
	if err := c.Ready(ctx); err != nil {
		return nil, err
	}
	return c.Shared.Get(ctx, key)
}

// List implements [kv.Store].
func (c *Cluster) List(ctx context.Context, prefix string) ([]kv.Entry, error) {
	if err := c.Ready(ctx); err != nil {
		return nil, err
	}
	return c.Shared.List(ctx, prefix)
}

// Commit implements [kv.Store].
func (c *Cluster) Commit(ctx context.Context, changes ...kv.Change) error {
	if err := c.Ready(ctx); err != nil {
		return err
	}
	if c.Rebuilding {
		return c.Shared.Commit(ctx, changes...)
	}
	n := c.commits.Add(1)
	mark := kv.Change{Key: c.markKey(), Value: count(n), Floor: []byte{}}
	if known := c.store.Root.Marks().Catalog; known > 0 {
		mark.Floor = count(known)
	}
	err := c.Shared.Commit(ctx, append(slices.Clip(changes), mark)...)
	if err == nil {
		c.store.Root.RaiseMarks(rootdir.Marks{Catalog: n})
	} else if errors.Is(err, kv.ErrChanged) {
		return cmp.Or(c.Check(ctx), err)
	}
	return err
}

// checkMembersFollow names the nodes that could not read the newest format: those
// whose last agent said so, and those that have an agent, work or a volume and have
// left no mark. A silent agent counts, for it may only be cut off.
func (c *Cluster) checkMembersFollow(ctx context.Context) error {
	members, membersErr := c.List(ctx, record.Members)
	agents, agentsErr := c.List(ctx, record.Alive)
	marked, marksErr := c.store.Catalog.Parts(ctx, record.Marks, 1)
	volumes, _, volumesErr := c.store.Catalog.Volumes(ctx)
	if err := cmp.Or(membersErr, agentsErr, marksErr, volumesErr); err != nil {
		return err
	}
	behind := map[string]bool{}
	for _, entry := range members {
		if member, err := record.Decode[record.Member](entry.Key, entry.Value); err != nil || member.Format < record.Newest {
			behind[record.Part(entry.Key, 1)] = true
		}
	}
	for _, entry := range agents { // one that has just started is no member yet
		if root, err := record.Decode[string](entry.Key, entry.Value); err != nil || !slices.Contains(marked, *root) {
			behind[record.Part(entry.Key, 1)] = true
		}
	}
	for _, v := range volumes {
		if v.Phase != record.Ready && !slices.Contains(marked, v.Actor.Root) {
			behind[v.Actor.Node] = true
		}
		for node, hold := range v.Holds {
			if !slices.Contains(marked, hold.Root) {
				behind[node] = true
			}
		}
	}
	if delete(behind, c.store.Self.Node); len(behind) == 0 {
		return nil
	}
	nodes := "node"
	if len(behind) > 1 {
		nodes = "nodes"
	}
	return volume.Errorf(volume.ErrUnsupported, "this needs the cluster at stored format %d, which %s %s cannot read: upgrade Berth there, and then restart the agent or, where none runs, %v there",
		record.Newest, nodes, errs.List(slices.Sorted(maps.Keys(behind))), volume.DoRecover.Here())
}
