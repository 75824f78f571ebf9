package rebuild

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Several backend volumes may have one name in their tags: the storage from before a
// rollback or a move keeps it, and so does any volume whose plugin cannot change tags.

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
// which come newest first. Of those that have stood for one volume, the newest gets
// its name and its id. Used reports whether any other record has an id, or had it.
func (r *Rebuild) addTagged(volumes []*record.Volume, used func(id string) bool) {
	var names []string
	given := map[string]bool{}
	for _, v := range volumes {
		if other := r.volumes[v.Name]; other != nil {
			v.Name = fmt.Sprintf("%.200s.older-%.8s", v.Name, v.Tags.Token)
			r.warn("%q and %q are both tagged as %s: the first has that name, and the second is volume %s", other.Handle, v.Handle, other.Name, v.Name)
		}
		if id := record.TaggedID(v.Tags); !given[id] {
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
		r.volumes[v.Name], names = v, append(names, v.Name)
	}
	if len(names) > 0 {
		r.warn("these volumes are known only by their tags, so they have lost their labels, mount options, secrets and schedules: %s", errs.List(names))
	}
}
