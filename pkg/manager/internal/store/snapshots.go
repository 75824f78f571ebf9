package store

import (
	"bytes"
	"context"
	"errors"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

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
	now, err := c.UpdateSnapshots(ctx, what, []*record.Snapshot{was}, func(_ int, s *record.Snapshot) error { return change(s) })
	if err != nil {
		return nil, err
	}
	return now[0], nil
}

// UpdateSnapshots is UpdateSnapshot for several records in one commit.
func (c *Catalog) UpdateSnapshots(ctx context.Context, what string, before []*record.Snapshot, change func(int, *record.Snapshot) error) (now []*record.Snapshot, err error) {
	var changes []kv.Change
	for i, was := range before {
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
		if err = change(i, s); errors.Is(err, ErrRemove) {
			err = c.store.Root.DropReceipt(s.Tags.Token)
		} else {
			stored = record.Encode(key, s)
		}
		if now = append(now, s); err != nil {
			return nil, err
		} else if !bytes.Equal(stored, old) {
			changes = append(changes, kv.Swap(key, old, stored))
		}
	}
	if len(changes) == 0 {
		return now, nil
	}
	return now, c.Save(ctx, what, before[0].Source.Name, changes...)
}
