package rebuild

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Several backend volumes may have one name in their tags: the storage from before a
// rollback or a move keeps it, the storage that is being filled for one has it already, and
// a volume whose plugin cannot change tags keeps its first.

// findTagged returns records for the backend volumes that this root made, newest first.
func (r *Rebuild) findTagged(ctx context.Context) (volumes []*record.Volume) {
	self := r.Store.Self
	for _, plugin := range r.set.Plugins {
		p, listed, err := r.set.ListEverywhere(ctx, plugin)
		if errs.Ignore(err, volume.ErrUnsupported) != nil {
			r.warn("cannot read the tags of plugin %s: %v", plugin.Name, err)
		}
		for _, found := range listed {
			origin := record.ParseOrigin(found.Tags)
			ours := origin.Root == self.Root || r.newRoot && origin.Node == record.NodeDigest(self.Node)
			if !ours || cmp.Or(volume.CheckName("volume", found.Tags.Name), volume.CheckName("token", found.Tags.Token)) != nil {
				continue
			}
			options := backend.Options{Spec: volume.Spec{Block: origin.Block, Access: origin.Access, FS: origin.FS, Layer: origin.Layer}}.Over(backend.Options{})
			v := &record.Volume{
				Volume: volume.Volume{ID: found.Tags.Token, Name: found.Tags.Name, Spec: options.Spec, Tags: found.Tags}, Plugin: plugin.Name,
				Phase: record.Ready, Contents: record.Formatted, Defaults: origin.Defaults, Owned: true, Maker: self.Node, Created: time.Now(),
				Policy: origin.Policy(), SizeNotEnforced: p.Info.SizeNotEnforced, Ephemeral: p.Info.Ephemeral,
			}
			if p.Info.Local {
				v.LocalTo = self.Node
			}
			v.Learn(found, self.Root)
			volumes = append(volumes, v)
		}
	}
	slices.SortStableFunc(volumes, func(a, b *record.Volume) int {
		return cmp.Compare(record.ParseOrigin(b.Tags).Named, record.ParseOrigin(a.Tags).Named)
	})
	return volumes
}

// addTagged gives a record to each of the volumes, which only their tags tell of and
// which come newest first. Of those that have stood for one volume, the one with
// its name gets its id. Used reports whether any other record has an id, or had it.
func (r *Rebuild) addTagged(volumes []*record.Volume, used func(id string) bool) {
	var names, unset []string
	given, doubtful := map[string]bool{}, r.nameTagged(volumes, r.volumes)
	for _, v := range volumes {
		if doubtful[v] {
			v.ID = uuid.NewString() // so that no orchestrator reaches the wrong data by its id
		} else if id := record.TaggedID(v.Tags); !given[id] {
			given[id] = true
			if i := slices.IndexFunc(volumes, func(first *record.Volume) bool { return first.ID == id }); i >= 0 {
				volumes[i].ID, v.ID = v.ID, id
			} else if !used(id) {
				v.ID = id
			}
		}
		if v.NoteFeatures() {
			r.version = record.Newest
		}
		if names = append(names, v.Name); !v.Block && !record.ParseOrigin(v.Tags).Settings {
			unset = append(unset, v.Name)
		}
	}
	if len(names) > 0 {
		r.warn("these volumes are known only by their tags, so they have lost their labels, mount options, secrets and schedules: %s", errs.List(names))
	}
	if len(unset) > 0 {
		r.warn("the tags of these volumes do not say whether they had a sub-path, an owner or a mode, so give them any that they had before they are mounted: %s", errs.List(unset))
	}
}

// nameTagged enters each of the volumes, which come newest first, in named under a name of
// its own. The name in the tags goes to the storage that had it last, and to none if the
// tags cannot tell which that is. It returns those that may not have the id in their tags.
func (r *Rebuild) nameTagged(volumes []*record.Volume, named map[string]*record.Volume) (doubtful map[*record.Volume]bool) {
	doubtful = map[*record.Volume]bool{}
	rivals := map[string][]record.Origin{}
	for _, v := range volumes {
		if origin := record.ParseOrigin(v.Tags); !unnamed(origin) {
			rivals[v.Name] = append(rivals[v.Name], origin)
		}
	}
	for _, v := range volumes {
		name, origin := v.Name, record.ParseOrigin(v.Tags)
		aside := func(as string) string { return fmt.Sprintf("%.200s.%s-%.8s", name, as, v.Tags.Token) }
		switch other, all := named[name], rivals[name]; {
		case unnamed(origin):
			v.Name = aside("copy")
			r.warn("%q was made to become %s, and its tags do not say that it did: it is volume %s, and may be incomplete. If that rollback, move or create had ended, it is the one to rename to %[2]s", v.Handle, name, v.Name)
		case other != nil:
			v.Name, doubtful[v] = aside("older"), record.ParseOrigin(other.Tags).ID == record.NoRoom
			r.warn("%q and %q are both tagged as %s: the first has that name, and the second is volume %s", other.Handle, v.Handle, name, v.Name)
		case len(all) > 1 && (all[0].Spare || all[0].Named == all[1].Named):
			v.Name, doubtful[v] = aside("rival"), true
			r.warn("%q is one of %d that are tagged as %s, and the tags cannot tell which had that name last: it is volume %s. Look at each, and rename the right one", v.Handle, len(all), name, v.Name)
		case origin.Spare:
			r.warn("volume %s was made by a rollback, a move or from a file, and its tags cannot say whether that had ended: check its contents", name)
		}
		named[v.Name] = v
	}
	return doubtful
}

// unnamed reports whether storage was still waiting for its name when it was last tagged.
func unnamed(o record.Origin) bool { return o.Spare && o.Named == 0 }
