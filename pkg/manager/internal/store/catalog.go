package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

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
	changes := []kv.Change{PutNew(record.Volumes+v.ID, v)}
	for key, value := range v.Indexes() {
		changes = append(changes, PutNew(key, value))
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
	records, err := c.update(ctx, what, []string{id}, func(records []*record.Volume) error { return change(records[0]) }, also)
	if err != nil {
		return nil, err
	}
	return records[0], nil
}

// Exchange is Update for two records in one commit.
func (c *Catalog) Exchange(ctx context.Context, a, b string, change func(a, b *record.Volume) error) error {
	_, err := c.update(ctx, "exchanged", []string{a, b}, func(records []*record.Volume) error { return change(records[0], records[1]) }, nil)
	return err
}

func (c *Catalog) update(ctx context.Context, what string, ids []string, change func([]*record.Volume) error, also []kv.Change) ([]*record.Volume, error) {
	for ctx.Err() == nil {
		records, changes := make([]*record.Volume, len(ids)), make([]kv.Change, len(ids))
		before, after := map[string]string{}, map[string]string{}
		for i, id := range ids {
			v, old, err := c.ByID(ctx, id)
			if err != nil {
				return nil, err
			}
			records[i], changes[i] = v, kv.Swap(record.Volumes+id, old, nil)
			maps.Copy(before, v.Indexes())
		}
		err := change(records)
		for i := 0; err == nil && i < len(ids); i++ {
			err = c.admitNew(ctx, records[i])
			changes[i].Value = record.Encode(changes[i].Key, records[i])
			maps.Copy(after, records[i].Indexes())
		}
		if errs.Ignore(err, ErrRemove) != nil {
			return nil, err
		} else if !slices.ContainsFunc(changes, func(change kv.Change) bool { return !bytes.Equal(change.Value, change.Old) }) {
			return records, nil
		}
		indexes, err := c.reindex(ctx, records[0], before, after)
		if err == nil {
			err = c.Save(ctx, what, records[0].Name, slices.Concat(changes, indexes, also)...)
		}
		if !errors.Is(err, kv.ErrChanged) {
			return records, err
		}
	}
	return nil, ctx.Err()
}

// reindex returns the changes from one set of index entries to another, or fails if
// a name or a backend volume is another record's.
func (c *Catalog) reindex(ctx context.Context, v *record.Volume, before, after map[string]string) (changes []kv.Change, err error) {
	for key := range before {
		if _, stays := after[key]; !stays {
			changes = append(changes, kv.Delete(key))
		}
	}
	for key, value := range after {
		if was, known := before[key]; known && was != value || !known && strings.HasPrefix(key, record.Timed) {
			changes = append(changes, Put(key, value))
		} else if !known {
			if err := c.CheckAliases(ctx, v.Handle, key); errors.Is(err, ErrAliased) && strings.HasPrefix(key, record.Names) {
				return nil, volume.Errorf(volume.ErrConflict, "the name %s is taken: choose another", record.Part(key, 1))
			} else if err != nil {
				return nil, err
			}
			changes = append(changes, PutNew(key, value))
		}
	}
	return changes, nil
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
		// After a rollback or a move, the tags have another id, which may be a record's.
		if survives && v.Owned && volume.CheckName("token", v.Tags.Token) == nil {
			if _, _, err := c.ByID(ctx, v.Tags.Token); errors.Is(err, ErrNoVolume) {
				return cmp.Or(c.store.KeepReceipt(v.Tags.Token, record.Receipt{}), c.store.Root.DropReceipt(id), ErrRemove)
			}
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
		changes = append(changes, kv.Delete(record.Volumes+*id), kv.Delete(record.Timed+*id))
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
