package ops

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// source is what a copy starts from.
type source struct {
	plugin, localTo string
	size            int64
	behind          bool
	options         backend.Options
	needs           volume.Capability
}

// findSource returns the source that the request names, if any, and notes it in v.
func findSource(ctx context.Context, catalog *store.Catalog, v *record.Volume) (*source, error) {
	switch asked := v.Request; {
	case asked.FromSnapshot != "" && asked.Clone != "":
		return nil, volume.Errorf(volume.ErrInvalid, "give a snapshot or a volume to copy, not both")
	case asked.FromSnapshot != "":
		s, err := catalog.Snapshot(ctx, asked.FromSnapshot)
		if s == nil || err != nil {
			return nil, cmp.Or(err, volume.Errorf(volume.ErrNotFound, "there is no snapshot %s: %v", asked.FromSnapshot, volume.DoListSnapshots.Here()))
		} else if s.Phase != record.Ready {
			return nil, volume.Errorf(volume.ErrUnavailable, "snapshot %s is not ready: its state is %s", asked.FromSnapshot, s.Phase)
		}
		v.FromSnapshot, v.Quiesced, v.Fresh = &s.Snapshot, s.Quiesced, s.Fresh
		return &source{s.Plugin, s.LocalTo, s.Size, s.Behind, backend.Options{Spec: s.Source.Spec, ClaimDefaults: s.Defaults}, volume.CanSnapshot}, nil
	case asked.Clone != "":
		if err := volume.CheckName("volume", asked.Clone); err != nil {
			return nil, err
		}
		o, err := catalog.Volume(ctx, asked.Clone)
		if err == nil {
			err = cmp.Or(o.CheckReady(), o.CheckNotWiping())
		}
		if err != nil {
			return nil, fmt.Errorf("cannot clone %s: %w", asked.Clone, err)
		}
		v.FromClone = &o.Volume
		return &source{o.Plugin, o.LocalTo, o.Size, o.Behind, backend.Options{Spec: o.Spec, ClaimDefaults: o.Defaults}, volume.CanClone}, nil
	}
	return nil, nil
}

// plan returns the record of the volume that a request describes, and whether
// the request or its class allows an untracked one to be adopted.
func plan(ctx context.Context, locked *ladder.Volume, request CreateRequest) (v *record.Volume, adopt bool, err error) {
	v = newRecord(locked, record.Creating, request.Request)
	from, err := findSource(ctx, locked.Store.Catalog, v)
	if err != nil {
		return nil, false, err
	}
	var class backend.Class
	if from != nil && request.Class == "" {
		class = backend.Class{Plugin: cmp.Or(request.Plugin, from.plugin), Options: from.options}
	} else if v.Class, class, err = locked.Set.ClassFor(request.Class, request.Plugin); err != nil {
		return nil, false, err
	}
	needs := []volume.Capability{volume.CanProvision}
	v.Owned, v.Asked, v.Contents = true, cmp.Or(request.Size, class.Size), record.Blank
	if from != nil {
		v.Asked, v.Contents = cmp.Or(request.Size, from.size, class.Size), record.Formatted
		v.Behind = !from.options.Block && (from.behind || v.Asked > from.size && from.size > 0)
		needs = append(needs, from.needs)
		if err := cmp.Or(from.fit(&class, request.Spec, v.Asked), from.fitLayer(ctx, &class, request.Spec.Layer), locked.Holds.CheckReach(from.localTo)); err != nil {
			return nil, false, err
		}
	}
	if v.Asked <= 0 && from == nil {
		return nil, false, volume.Errorf(volume.ErrInvalid, "a size above zero is required: give one such as 1Gi, or use a class that has one")
	}
	p, err := locked.Set.Describe(ctx, class.Plugin, needs...)
	if err != nil {
		return nil, false, err
	} else if v.Asked == 0 && p.Connect != nil { // a directory can do without
		return nil, false, volume.Errorf(volume.ErrInvalid, "a copy needs a size, and its source was imported without one: make the copy as a new volume with a size, or forget the source and import it with one")
	}
	if err := resolve(ctx, locked, p, v, class.Options, volume.PrepareRequest{Name: request.tag, Size: v.Asked, Blank: from == nil}); err != nil {
		return nil, false, err
	}
	if from == nil {
		v.Fresh, v.Filled = p.Probe != nil, true
	}
	origin := record.NewOrigin(v.Actor, v.Spec, v.Defaults, cmp.Or(request.replaces, v).Policy)
	origin.Spare = request.replaces != nil || request.tag != "" && from == nil // the latter is filled from a file
	switch {
	case origin.Spare && p.SetTags != nil: // mirror completes the tags once it has the name
	case request.replaces != nil:
		origin.Named, origin.ID = v.Created.UnixMicro(), request.replaces.ID
	case origin.Spare || !request.Scratch:
		origin.Named = v.Created.UnixMicro()
	default: // it never becomes a lasting volume
		origin.Guards = ""
	}
	if request.Scratch {
		v.ScratchOf, v.Policy = v.Actor.Root, record.Policy{}
	}
	v.Quiesced = v.Quiesced && v.Access.ReadOnly()
	v.Tags = volume.Tags{Token: v.ID, Name: cmp.Or(request.tag, v.Name), Origin: origin.Tag()}
	return v, request.Adopt || class.Adopt, nil
}

// fit refuses a copy that could not hold the source, and has the class take the
// kind of contents from that source.
func (from *source) fit(class *backend.Class, asked volume.Spec, size int64) error {
	switch {
	case class.Plugin != from.plugin:
		return volume.Errorf(volume.ErrInvalid, "its source belongs to plugin %s, so the copy must too", from.plugin)
	case size < from.size:
		return volume.Errorf(volume.ErrInvalid, "its source has %d bytes, and the copy cannot be smaller: give a larger size, or none", from.size)
	case asked.Block && !from.options.Block, asked.FS != "" && from.options.FS != "" && asked.FS != from.options.FS:
		return volume.Errorf(volume.ErrInvalid, "a copy has the filesystem of its source: leave the filesystem and raw block options out")
	}
	if class.FS != from.options.FS {
		class.MountOptions, class.MkfsOptions = nil, nil
	}
	// The data is under the source's sub-path, whatever the class would give a new volume.
	class.Block, class.FS, class.SubPath = from.options.Block, from.options.FS, from.options.SubPath
	return nil
}

func newRecord(locked *ladder.Volume, phase record.Phase, asked record.Request) *record.Volume {
	self := locked.Store.Self
	return &record.Volume{Volume: volume.Volume{ID: uuid.NewString(), Name: locked.Name}, Phase: phase, Actor: self, Maker: self.Node, Request: asked, Created: time.Now()}
}

// resolve gives a new record its plugin, and the settings that follow from its request and class.
func resolve(ctx context.Context, locked *ladder.Volume, p backend.Described, v *record.Volume, class backend.Options, prepare volume.PrepareRequest) (err error) {
	prepare.Name, v.Layer = cmp.Or(prepare.Name, v.Name), cmp.Or(v.Request.Spec.Layer, class.Layer)
	whole := prepare
	if prepare.Size, err = admitLayer(ctx, locked, v.Volume, prepare.Size); err != nil {
		return err
	}
	options, err := p.Resolve(ctx, backend.OptionsOf(&v.Request), class, prepare)
	if err != nil && prepare.Size < whole.Size {
		if _, other := p.Resolve(ctx, backend.OptionsOf(&v.Request), class, whole); other == nil { // so it is the size
			err = fmt.Errorf("%w, and %dMi more for the layer %s", err, (whole.Size-prepare.Size)>>20, v.Layer.Name)
		}
	}
	v.Policy = options.Policy
	v.Labels, v.SizeNotEnforced, v.Ephemeral = options.Labels, p.Info.SizeNotEnforced, p.Info.Ephemeral
	if v.Plugin, v.Spec, v.Defaults = p.Name, options.Spec, options.ClaimDefaults; p.Info.Local {
		v.LocalTo = v.Actor.Node
	}
	return err
}

// equivalent reports whether two differently worded requests mean one volume.
func equivalent(have, want *record.Volume, adopt bool) bool {
	if adopt && have.Request.Handle != "" { // an earlier request imported it
		return have.Plugin == want.Plugin && have.Block == want.Block && have.Access == want.Access && (!want.Layered() || have.Layer.Name == want.Layer.Name)
	}
	sizeFits := want.Asked == have.Asked || want.Asked == have.Size || want.Request.Size != 0 && want.Asked == have.Request.Size
	return have.Plugin == want.Plugin && sizeFits && record.Same(have.Spec, want.Spec) && record.Same(have.Defaults, want.Defaults) &&
		have.Request.FromSnapshot == want.Request.FromSnapshot && have.Request.Clone == want.Request.Clone && have.Owned == want.Owned &&
		maps.Equal(have.Labels, want.Labels) && have.ScratchOf == want.ScratchOf && have.Policy == want.Policy
}

// findTwin looks for an untracked backend volume with the name of the one about
// to be made. It returns its handle if it is to be adopted, and otherwise refuses.
func findTwin(ctx context.Context, locked *ladder.Volume, v *record.Volume, adopt bool) (string, error) {
	p, err := locked.Set.Describe(ctx, v.Plugin)
	if err != nil || !p.Can(volume.CanList) {
		return "", err
	}
	listed, err := p.ListAll(ctx, volume.ListRequest{Parameters: v.Parameters, Secrets: v.Secrets})
	var twins []string
	for handle, found := range listed {
		if cmp.Or(found.Name, found.Tags.Name) != v.Name {
			continue
		} else if known := locked.Store.Catalog.CheckAliases(ctx, handle, record.AliasKeys(v.Plugin, p.Info.Local, v.Actor.Root, found)...); known == nil {
			twins = append(twins, handle)
		} else {
			err = cmp.Or(err, errs.Ignore(known, store.ErrAliased))
		}
	}
	if err != nil || len(twins) == 0 {
		return "", err
	} else if !adopt || len(twins) > 1 || v.Contents != record.Blank {
		return "", volume.Errorf(volume.ErrConflict, "the backend has %d untracked volume(s) of that name: choose another name, or %v",
			len(twins), volume.Remedy{Action: volume.DoImport, Volume: v.Name, Plugin: v.Plugin, Handle: slices.Min(twins)})
	}
	return twins[0], nil
}
