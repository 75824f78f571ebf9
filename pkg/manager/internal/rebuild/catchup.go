package rebuild

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// catchUp gives a catalog that was restored from a backup what this node knows
// better: the volumes that it has or has made, and that its intents are void.
func (r *Rebuild) catchUp(ctx context.Context) error {
	catalog := r.Store.Catalog
	r.warn("the cluster's catalog was older than this node: what was deleted since shows as missing, and what was imported or snapshotted since is not listed")
	volumes, _, err := catalog.Volumes(ctx)
	if err != nil {
		return err
	}
	known, newer, holds := r.knownHere(ctx, volumes)
	for id := range holds { // the catalog may still have a held volume's storage as the spare that it was
		token := known[id].Tags.Token
		if token != id && slices.ContainsFunc(volumes, func(v *record.Volume) bool { return v.ID == token && r.isSpare(v) }) {
			if err := catalog.Remove(ctx, token, false, nil); err != nil {
				return err
			}
			delete(known, token)
		}
	}
	if err := r.followChanges(ctx, newer); err != nil {
		return err
	}
	for id, v := range known {
		if _, _, err := catalog.ByID(ctx, id); !errors.Is(err, store.ErrNoVolume) {
			continue // any other error comes again below
		} else if err := catalog.Admit(ctx, v); err != nil {
			return err
		} else if err := catalog.Save(ctx, "rebuilt", v.Name, store.Insertion(v)...); errors.Is(err, kv.ErrChanged) {
			r.warn("%q was volume %s, but the catalog has that name or that storage for another: import it under a new name", v.Handle, v.Name)
		} else if err != nil {
			return err
		} else if !v.Owned && v.Request.Handle == "" {
			r.warn("volume %s is known only by its tags, and is not owned: forget it and import it as owned to let it be deleted", v.Name)
		}
	}
	const cause = "the catalog was restored from a backup"
	volumes, _, err = catalog.Volumes(ctx)
	for _, was := range volumes {
		if err != nil || was.CheckKnown() != nil {
			continue
		}
		if was.Phase == record.Creating && was.Actor.Root == r.Store.Self.Root && known[was.ID] == nil {
			r.warnUnfinished("volume", was.Plugin, was.Tags)
			err = catalog.Remove(ctx, was.ID, false, nil)
			continue
		}
		// A recovery would destroy it, and it may have become a volume's storage since.
		spare := r.isSpare(was)
		if spare {
			r.warn("volume %s was being filled to become %s, and is kept: if that rollback, move or create had ended, it has the data", was.Name, was.Tags.Name)
		}
		_, err = catalog.Set(ctx, "rebuilt", was.ID, func(v *record.Volume) {
			if v.Fresh = false; spare {
				v.ScratchOf = ""
			}
			hold, held := holds[v.ID]
			if now := known[v.ID]; now != nil {
				if now.Tags.Token != v.Tags.Token { // it was rolled back or moved since
					v.TakeStorage(now)
					v.Class, v.Spec = now.Class, now.Spec
				}
				v.Learn(now.Volume, r.Store.Self.Root)
				r.refresh(ctx, v)
				v.Contents = record.Formatted
			} else if r.Holds.Mine(v) && v.Contents == record.Wiping {
				v.Contents = record.Formatted
			} else if v.Actor.Root == r.Store.Self.Root && v.Phase != record.Ready {
				v.Error, v.Attempts = cause, record.Attempts{Stalled: true}
			}
			if held {
				v.Holds = maps.Collect(maps.All(v.Holds))
				v.Holds[r.Store.Self.Node] = r.newHold(v, hold)
			}
		})
	}
	return cmp.Or(err, r.changeSnapshots(ctx, func(s *record.Snapshot) error {
		if s.Actor.Root == r.Store.Self.Root && s.Phase == record.Creating {
			r.warnUnfinished("snapshot", s.Plugin, s.Tags)
			return store.ErrRemove
		} else if s.Actor.Root == r.Store.Self.Root && s.Phase == record.Deleting {
			s.Error, s.Attempts = cause, record.Attempts{Stalled: true}
		}
		return nil
	}))
}

// isSpare reports whether the record is of storage that this root was filling for another name.
func (r *Rebuild) isSpare(v *record.Volume) bool {
	return v.ScratchOf == r.Store.Self.Root && record.ParseOrigin(v.Tags).Spare
}

// knownHere returns, by id, the volumes that tags or this node's records tell of, those
// of them that may have changed since the catalog's volumes, and this node's holds.
func (r *Rebuild) knownHere(ctx context.Context, volumes []*record.Volume) (known, newer map[string]*record.Volume, holds map[string]record.Hold) {
	known, newer, holds = map[string]*record.Volume{}, map[string]*record.Volume{}, map[string]record.Hold{}
	listed := func(id string) bool {
		return slices.ContainsFunc(volumes, func(have *record.Volume) bool { return have.ID == id })
	}
	tagged, held := r.findTagged(ctx), map[string]*record.Volume{}
	for _, v := range tagged {
		// After a rollback or a move, the token of a record's storage is not its id.
		if i := slices.IndexFunc(volumes, func(have *record.Volume) bool { return have.Tags.Token == v.ID }); i >= 0 {
			if known[volumes[i].ID] = v; volumes[i].Tags != v.Tags {
				newer[volumes[i].ID] = v
			}
		} else if !listed(v.ID) {
			v.Owned, known[v.ID] = false, v // it may have been forgotten on purpose
		}
	}
	for _, n := range salvaged[record.Node](r, record.Nodes) {
		if n.Top > record.Ground && n.Lost == "" && n.CheckKnown() == nil {
			if !listed(n.Volume.Tags.Token) {
				delete(known, n.Volume.Tags.Token) // it is this volume's storage
			}
			known[n.Volume.ID], holds[n.Volume.ID] = &n.Volume, record.Hold{NodeID: n.NodeID, Attachment: n.Attachment, Device: n.Device, ReadOnly: n.ReadOnly}
			newer[n.Volume.ID] = cmp.Or(newer[n.Volume.ID], &n.Volume)
			newer[n.Volume.ID].Name = n.Volume.Name // a volume that is held keeps its name
			held[n.Volume.Name] = &n.Volume
		}
	}
	r.nameTagged(slices.DeleteFunc(tagged, func(v *record.Volume) bool { return known[v.ID] != v || listed(v.ID) }), held)
	return known, newer, holds
}

// followChanges gives the catalog's records the names and the guards that they have got
// since the backup. It adds guards and lifts none, as it cannot tell which are the latest.
func (r *Rebuild) followChanges(ctx context.Context, newer map[string]*record.Volume) error {
	for id, now := range newer {
		_, err := r.Store.Catalog.Set(ctx, "rebuilt", id, func(v *record.Volume) {
			if v.Policy, v.Unmirrored = now.Policy.Guards().Over(v.Policy), true; v.Name != now.Name {
				v.Deleted = nil // it may have been undeleted
			}
		})
		if errs.IsAny(err, store.ErrNoVolume, record.ErrNewer, record.ErrDamaged) {
			delete(newer, id)
		} else if err != nil {
			return err
		}
	}
	// One volume may have taken the name that another has given up.
	for left := -1; left != len(newer); {
		left = len(newer)
		for id, now := range newer {
			if _, err := r.Store.Catalog.Set(ctx, "rebuilt", id, func(v *record.Volume) { v.Name = now.Name }); err == nil {
				delete(newer, id)
			} else if !errors.Is(err, volume.ErrConflict) {
				return err
			}
		}
	}
	for _, now := range newer {
		r.warn("%q was renamed to %s, but the catalog has that name for another: it keeps its earlier name", now.Handle, now.Name)
	}
	return nil
}
