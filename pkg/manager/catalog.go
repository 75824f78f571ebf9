package manager

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/rootdir"
	"github.com/berth-volumes/berth/pkg/volume"
)

// catalog reads and writes the records of volumes, in the state file or in a
// cluster. Every write is guarded, as other nodes do not share this one's locks.
type catalog struct {
	m     *Manager
	store kv.Store

	checked  atomic.Bool
	mu       sync.Mutex
	identity rootdir.Identity
}

// errNoVolume is the [volume.ErrNotFound] of the catalog, as opposed to a backend's.
var errNoVolume = volume.Errorf(volume.ErrNotFound, "no such volume: `berth ls` lists them")

// ready checks a cluster's catalog before its first use.
func (c *catalog) ready(ctx context.Context) error {
	if c.m.cluster == nil || c.checked.Load() {
		return nil
	}
	return c.check(ctx)
}

// check makes sure that a cluster's catalog has a known format, and is the one
// that this root joined. An empty or foreign one must not pass for "deleted".
func (c *catalog) check(ctx context.Context) error {
	if c.m.cluster == nil {
		return nil
	}
	format, err := read[record.Format](ctx, c.store, record.FormatKey)
	if err != nil {
		return err
	}
	c.mu.Lock()
	identity := c.identity
	c.mu.Unlock()
	if format == nil && identity.Cluster == "" {
		err := c.store.Commit(ctx, putNew(record.FormatKey, record.Format{Version: record.Version, Cluster: uuid.NewString()}))
		if err != nil && !errors.Is(err, kv.ErrChanged) {
			return err
		}
		return c.check(ctx)
	}
	c.checked.Store(false)
	if format == nil || identity.Cluster != "" && identity.Cluster != format.Cluster {
		return volume.Errorf(volume.ErrUnavailable, "etcd does not hold the catalog that this node joined: check the endpoints and the key prefix, or restore etcd from a backup")
	}
	if err := record.CheckVersion("the cluster's catalog", format.Version); err != nil {
		return err
	}
	err = c.setIdentity(func(identity *rootdir.Identity) {
		if identity.Clustered {
			identity.Cluster = format.Cluster
		}
	})
	c.checked.Store(err == nil)
	return err
}

func (c *catalog) markClustered() error {
	c.checked.Store(false)
	return c.setIdentity(func(identity *rootdir.Identity) { identity.Clustered = true })
}

func (c *catalog) setIdentity(change func(*rootdir.Identity)) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	identity := c.identity
	if change(&identity); identity == c.identity {
		return nil
	}
	if err := c.m.root.SetIdentity(identity); err != nil {
		return err
	}
	c.identity = identity
	return nil
}

// get returns the record with the given name, or errNoVolume.
func (c *catalog) get(ctx context.Context, name string) (*record.Volume, error) {
	if err := c.ready(ctx); err != nil {
		return nil, err
	}
	id, err := read[string](ctx, c.store, record.Names+name)
	if err != nil {
		return nil, err
	} else if id == nil {
		return nil, errNoVolume
	}
	v, _, err := c.byID(ctx, *id)
	return v, err
}

func (c *catalog) byID(ctx context.Context, id string) (v *record.Volume, stored []byte, err error) {
	if err := c.ready(ctx); err != nil {
		return nil, nil, err
	}
	if stored, err = c.store.Get(ctx, record.Volumes+id); err != nil {
		return nil, nil, err
	} else if stored == nil {
		return nil, nil, errNoVolume
	}
	v, err = record.Decode[record.Volume](record.Volumes+id, stored)
	return v, stored, err
}

// list returns every readable record, and the keys of the others.
func (c *catalog) list(ctx context.Context) ([]*record.Volume, []string, error) {
	if err := c.ready(ctx); err != nil {
		return nil, nil, err
	}
	return readAll[record.Volume](ctx, c.store, record.Volumes)
}

// insertion returns the changes that add v, unless its name or storage is taken.
func insertion(v *record.Volume) []kv.Change {
	changes := []kv.Change{putNew(record.Volumes+v.ID, v), putNew(record.Names+v.Name, v.ID)}
	for _, alias := range v.Aliases {
		changes = append(changes, putNew(alias, v.Name))
	}
	return changes
}

func (c *catalog) insert(ctx context.Context, what string, v *record.Volume) error {
	return c.m.commit(ctx, c.store, what, v.Name, insertion(v)...)
}

// errAliased says that another record has the same backend volume.
var errAliased = volume.Errorf(volume.ErrConflict, "two names for one backend volume")

// checkAliases fails if a record has reserved one of v's aliases.
func (c *catalog) checkAliases(ctx context.Context, v *record.Volume) error {
	for _, alias := range v.Aliases {
		name, err := read[string](ctx, c.store, alias)
		if err != nil {
			return err
		}
		if name != nil {
			return volume.Errorf(errAliased, "%q is already known as volume %s: use that name, or forget it first", v.Handle, *name)
		}
	}
	return nil
}

// errRemove, from the function given to update, removes the record.
var errRemove = errors.New("remove the record")

// update applies change to the newest record, again if another node wrote
// meanwhile. It commits also with the record, unless the record is unchanged.
func (c *catalog) update(ctx context.Context, what, id string, change func(*record.Volume) error, also ...kv.Change) (*record.Volume, error) {
	key := record.Volumes + id
	for ctx.Err() == nil {
		v, old, err := c.byID(ctx, id)
		if err != nil {
			return nil, err
		}
		reserved := slices.Clone(v.Aliases)
		changes := slices.Clone(also)
		switch err := change(v); {
		case errors.Is(err, errRemove):
			changes = append(changes, kv.Swap(key, old, nil), kv.Delete(record.Names+v.Name))
			for _, alias := range reserved {
				changes = append(changes, kv.Delete(alias))
			}
		case err != nil:
			return nil, err
		default:
			stored := record.Encode(key, v)
			if bytes.Equal(stored, old) {
				return v, nil
			}
			changes = append(changes, kv.Swap(key, old, stored))
			if len(reserved) == 0 {
				if err := c.checkAliases(ctx, v); err != nil {
					return nil, err
				}
				for _, alias := range v.Aliases {
					changes = append(changes, putNew(alias, v.Name))
				}
			}
		}
		if err := c.m.commit(ctx, c.store, what, v.Name, changes...); err == nil {
			return v, nil
		} else if !errors.Is(err, kv.ErrChanged) {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

// set is update for a change that cannot be refused.
func (c *catalog) set(ctx context.Context, what, id string, change func(*record.Volume), also ...kv.Change) (*record.Volume, error) {
	return c.update(ctx, what, id, func(v *record.Volume) error {
		change(v)
		return nil
	}, also...)
}

// remove drops a record, if it is there.
func (c *catalog) remove(ctx context.Context, what, id string) error {
	_, err := c.update(ctx, what, id, func(*record.Volume) error { return errRemove })
	return ignore(err, errNoVolume)
}

func ignore(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}

func isAny(err error, classes ...error) bool {
	return slices.ContainsFunc(classes, func(class error) bool { return errors.Is(err, class) })
}
