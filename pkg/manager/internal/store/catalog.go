package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Catalog has the records of volumes and snapshots. Every write is guarded, as
// other nodes do not share this one's locks. A record of a later release is
// returned together with [record.ErrNewer], and is never written.
type Catalog struct {
	*Table
	store *Store
}

var (
	// ErrNoVolume is the [volume.ErrNotFound] of the catalog, as opposed to a backend's.
	ErrNoVolume = volume.Errorf(volume.ErrNotFound, "no such volume: %v to see what there is", volume.DoList.Here())
	// ErrAliased says that another record has the same backend volume.
	ErrAliased = volume.Errorf(volume.ErrConflict, "two names for one backend volume")
	// ErrRemove, from the function given to an update, removes the record.
	ErrRemove = errors.New("remove the record")
)

// Volume returns the record with the given name, or ErrNoVolume.
func (c *Catalog) Volume(ctx context.Context, name string) (*record.Volume, error) {
	id, err := Read[string](ctx, c, record.Names+name)
	if id == nil {
		return nil, cmp.Or(err, ErrNoVolume)
	}
	v, _, err := c.ByID(ctx, *id)
	return v, err
}

// ByID returns a record and its stored form, or ErrNoVolume.
func (c *Catalog) ByID(ctx context.Context, id string) (v *record.Volume, stored []byte, err error) {
	if stored, err = c.Get(ctx, record.Volumes+id); stored == nil {
		return nil, nil, cmp.Or(err, ErrNoVolume)
	}
	if v, err = record.Decode[record.Volume](record.Volumes+id, stored); err != nil {
		return nil, nil, err
	}
	return v, stored, v.CheckKnown()
}

// Volumes returns every readable record, and the keys of the others.
func (c *Catalog) Volumes(ctx context.Context) ([]*record.Volume, []string, error) {
	return ReadAll[record.Volume](ctx, c, record.Volumes)
}

// Insertion returns the changes that add v, unless its name or storage is taken.
func Insertion(v *record.Volume) []kv.Change {
	changes := []kv.Change{PutNew(record.Volumes+v.ID, v), PutNew(record.Names+v.Name, v.ID)}
	for _, alias := range v.Aliases {
		changes = append(changes, PutNew(alias, v.Name))
	}
	return changes
}

// Admit has a record list the features that it uses, and raises the format if need be.
func (c *Catalog) Admit(ctx context.Context, r interface{ NoteFeatures() bool }) error {
	if !r.NoteFeatures() {
		return nil
	}
	return c.store.RaiseFormat(ctx, c.Table)
}

// CheckAliases fails with ErrAliased if a record has reserved one of the keys.
func (c *Catalog) CheckAliases(ctx context.Context, handle string, aliases ...string) error {
	for _, alias := range aliases {
		if name, err := Read[string](ctx, c, alias); err != nil {
			return err
		} else if name != nil {
			return volume.Errorf(ErrAliased, "%q is already known as volume %s: use that name, or forget it first", handle, *name)
		}
	}
	return nil
}

// Update applies change to the newest record, again if another node wrote
// meanwhile. It commits also with the record, unless the record is unchanged.
func (c *Catalog) Update(ctx context.Context, what, id string, change func(*record.Volume) error, also ...kv.Change) (*record.Volume, error) {
	key := record.Volumes + id
	for ctx.Err() == nil {
		v, old, err := c.ByID(ctx, id)
		if err != nil {
			return nil, err
		}
		reserved, changes := slices.Clone(v.Aliases), slices.Clone(also)
		var stored []byte
		if err := change(v); errors.Is(err, ErrRemove) {
			v.Aliases, changes = nil, append(changes, kv.Delete(record.Names+v.Name))
		} else if err != nil {
			return nil, err
		} else if err := c.admitNew(ctx, v); err != nil {
			return nil, err
		} else if stored = record.Encode(key, v); bytes.Equal(stored, old) {
			return v, nil
		}
		for _, alias := range slices.Concat(reserved, v.Aliases) {
			if !slices.Contains(v.Aliases, alias) {
				changes = append(changes, kv.Delete(alias))
			} else if !slices.Contains(reserved, alias) {
				if err := c.CheckAliases(ctx, v.Handle, alias); err != nil {
					return nil, err
				}
				changes = append(changes, PutNew(alias, v.Name))
			}
		}
		if err := c.Save(ctx, what, v.Name, append(changes, kv.Swap(key, old, stored))...); err == nil {
			return v, nil
		} else if !errors.Is(err, kv.ErrChanged) {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

// admitNew is Admit for a stored record, whose features have raised the format if it had any.
func (c *Catalog) admitNew(ctx context.Context, v *record.Volume) error {
	if len(v.Features) > 0 {
		v.NoteFeatures()
		return nil
	}
	return c.Admit(ctx, v)
}

// Set is Update for a change that cannot be refused.
func (c *Catalog) Set(ctx context.Context, what, id string, change func(*record.Volume), also ...kv.Change) (*record.Volume, error) {
	return c.Update(ctx, what, id, func(v *record.Volume) error {
		change(v)
		return nil
	}, also...)
}

// Remove drops a volume's record and receipt, unless check refuses. If its tags
// survive at the backend, an empty receipt keeps a rebuild from owning it again.
func (c *Catalog) Remove(ctx context.Context, id string, survives bool, check func(*record.Volume) error) error {
	_, err := c.Update(ctx, "removed", id, func(v *record.Volume) error {
		if check != nil {
			if err := check(v); err != nil {
				return err
			}
		}
		if survives && v.Tags.Token == id {
			return cmp.Or(c.store.KeepReceipt(id, record.Receipt{}), ErrRemove)
		}
		return cmp.Or(c.store.Root.DropReceipt(id), ErrRemove)
	})
	return errs.Ignore(err, ErrNoVolume)
}

// RemoveDamaged drops a volume's record that cannot be read.
func (c *Catalog) RemoveDamaged(ctx context.Context, name string) error {
	changes, aliasesErr := c.unindex(ctx, record.Aliases, func(text string) bool { return text == name })
	id, idErr := Read[string](ctx, c, record.Names+name)
	if err := cmp.Or(aliasesErr, idErr); err != nil {
		return err
	}
	if id != nil {
		changes = append(changes, kv.Delete(record.Volumes+*id))
		if err := c.store.KeepReceipt(*id, record.Receipt{}); err != nil {
			return err
		}
	}
	return c.Save(ctx, "forgotten", name, append(changes, kv.Delete(record.Names+name))...)
}

// NameOfDamaged finds the name of a record that cannot be read, or else returns its id.
func (c *Catalog) NameOfDamaged(ctx context.Context, key string) string {
	id := record.Part(key, 1)
	if names, _ := c.unindex(ctx, record.Names, func(named string) bool { return named == id }); len(names) > 0 {
		return record.Part(names[0].Key, 1)
	}
	return id
}

// Snapshot returns the named record, or nil.
func (c *Catalog) Snapshot(ctx context.Context, name string) (*record.Snapshot, error) {
	if err := volume.CheckName("snapshot", name); err != nil {
		return nil, err
	}
	s, err := Read[record.Snapshot](ctx, c, record.Snapshots+name)
	if s == nil {
		return nil, err
	}
	return s, s.CheckKnown()
}

// Snapshots returns every readable snapshot, and the keys of the others.
func (c *Catalog) Snapshots(ctx context.Context) ([]*record.Snapshot, []string, error) {
	return ReadAll[record.Snapshot](ctx, c, record.Snapshots)
}

// UpdateSnapshot changes a record that still has the token and the phase of was.
func (c *Catalog) UpdateSnapshot(ctx context.Context, what string, was *record.Snapshot, change func(*record.Snapshot) error) (*record.Snapshot, error) {
	key := record.Snapshots + was.Tags.Name
	old, err := c.Get(ctx, key)
	if err != nil {
		return nil, err
	}
	s, err := record.Decode[record.Snapshot](key, old)
	if err != nil || s.Tags.Token != was.Tags.Token || s.Phase != was.Phase {
		return nil, volume.Errorf(volume.ErrConflict, "another node has changed snapshot %s meanwhile: try again", was.Tags.Name)
	}
	var stored []byte
	if err = change(s); errors.Is(err, ErrRemove) {
		err = c.store.Root.DropReceipt(s.Tags.Token)
	} else {
		stored = record.Encode(key, s)
	}
	if err != nil || bytes.Equal(stored, old) {
		return s, err
	}
	return s, c.Save(ctx, what, s.Source.Name, kv.Swap(key, old, stored))
}
