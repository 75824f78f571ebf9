package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// ImportRequest is the argument of [Import].
type ImportRequest struct {
	record.Request
	// Known has the size, the context and the topology, where the backend does not tell them.
	Known                      volume.Volume
	Inline, DryRun, NoValidate bool
}

// Import gives an existing backend volume a record. That takes one commit, so it is never pending.
func Import(ctx context.Context, locked *ladder.Volume, request ImportRequest) (Result, error) {
	if err := cmp.Or(backend.Normalize(&request.Request), backend.CheckText("a handle", request.Handle), backend.CheckPairs("the context", request.Known.Context)); err != nil {
		return Result{}, err
	} else if request.Handle == "" {
		return Result{}, volume.Errorf(volume.ErrInvalid, "a handle is required: %v to see what there is", volume.DoDiscover.Here())
	}
	for {
		if v, existed, err := tryImport(ctx, locked, request); err == nil {
			return Result{Subject: Subject{Volume: *v}, Existed: existed}, nil
		} else if !errors.Is(err, kv.ErrChanged) { // else another node took the name just now
			return Result{}, err
		}
	}
}

func tryImport(ctx context.Context, locked *ladder.Volume, request ImportRequest) (v *record.Volume, existed bool, err error) {
	s := locked.Store
	have, err := s.Catalog.Volume(ctx, locked.Name)
	if err == nil {
		err = have.CheckReady()
	}
	if err := errs.Ignore(err, store.ErrNoVolume); err != nil {
		return nil, false, err
	}
	if have != nil && have.Inline == request.Inline && !have.Updated && record.Same(have.Request, request.Request) && hasContext(have, request.Known.Context) {
		return have, true, nil
	}
	if v, err = validate(ctx, locked, request); err != nil {
		return nil, false, err
	} else if have != nil {
		return have, true, checkSameImport(have, v, request.Known.Context)
	} else if err := checkUntracked(ctx, s.Catalog, v); err != nil || request.DryRun {
		return v, false, err
	} else if err := insertImport(ctx, s, v); err != nil {
		return nil, false, err
	}
	locked.Log.Info("imported", "volume", v.Name, "plugin", v.Plugin, "handle", v.Handle)
	return v, false, nil
}

// insertImport stores a record and its receipt. A volume that Berth made gets the id
// that it had, by which its snapshots and an orchestrator know it.
func insertImport(ctx context.Context, s *store.Store, v *record.Volume) error {
	former := record.TaggedID(v.Tags)
	if !v.Inline && volume.CheckName("id", former) == nil {
		receipt, _ := s.Root.Receipt(former) // one that cannot be read is of no use
		if _, _, err := s.Catalog.ByID(ctx, former); store.OutOfReach(err) {
			return err
		} else if errors.Is(err, store.ErrNoVolume) && (receipt == nil || receipt.Snapshot == nil) {
			v.ID = former
		}
	}
	if err := s.Catalog.Admit(ctx, v); err != nil {
		return err
	} else if err := s.KeepReceipt(v.ID, record.Receipt{Volume: v}); err != nil {
		return err
	}
	err := s.Catalog.Save(ctx, "imported", v.Name, store.Insertion(v)...)
	if err == nil {
		return nil
	} else if v.ID != former {
		return cmp.Or(s.Root.DropReceipt(v.ID), err)
	}
	// The id is that of another import which was quicker, or is still a forgotten one.
	winner, _, _ := s.Catalog.ByID(context.WithoutCancel(ctx), v.ID)
	return cmp.Or(s.KeepReceipt(v.ID, record.Receipt{Volume: winner}), err)
}

func hasContext(v *record.Volume, given map[string]string) bool {
	for key, value := range given {
		if v.Context[key] != value {
			return false
		}
	}
	return true
}

func checkSameImport(have, want *record.Volume, given map[string]string) error {
	switch {
	case have.Plugin != want.Plugin || have.Handle != want.Handle:
		return volume.Errorf(volume.ErrConflict, "that name belongs to %q of plugin %s: choose another", have.Handle, have.Plugin)
	case !record.Same(have.Spec, want.Spec) || !record.Same(have.Defaults, want.Defaults) || have.Owned != want.Owned || have.Inline != want.Inline || !maps.Equal(have.Labels, want.Labels) || have.Policy != want.Policy ||
		have.Request.FormatIfBlank != want.Request.FormatIfBlank:
		return volume.Errorf(volume.ErrConflict, "it is known with other settings: to change them, %v and import it again", volume.DoForget.On(have.Name))
	case !hasContext(have, given) && !maps.Equal(have.Context, want.Context):
		return volume.Errorf(volume.ErrConflict, "it is known with another context: to change that, %v", volume.DoUpdate.On(have.Name))
	}
	return nil
}

// validate asks the backend about the volume and returns a record for it.
func validate(ctx context.Context, locked *ladder.Volume, request ImportRequest) (*record.Volume, error) {
	v := newRecord(locked, record.Ready, request.Request)
	name, class, err := locked.Set.ClassFor(request.Class, request.Plugin)
	if err != nil {
		return nil, err
	}
	p, err := locked.Set.Describe(ctx, class.Plugin)
	if err != nil {
		return nil, err
	} else if err := resolve(ctx, locked, p, v, class.Options, volume.PrepareRequest{Blank: request.FormatIfBlank}); err != nil {
		return nil, err
	}
	if v.Class, v.Owned, v.Inline, v.Contents = name, request.Own, request.Inline, record.Formatted; request.FormatIfBlank {
		v.Contents = record.Blank
	}
	if v.Inline {
		v.Policy = record.Policy{Failover: v.Policy.Failover}
	}
	given := v.Volume
	given.Handle, given.Size, given.Context, given.Topology = request.Handle, request.Known.Size, maps.Clone(request.Known.Context), slices.Clone(request.Known.Topology)
	found := given
	if p.Validate != nil {
		if found, err = p.Validate(ctx, volume.ValidateRequest{Volume: given, Unconfirmed: request.NoValidate}); err != nil {
			return nil, err
		}
	}
	found.Handle, found.Size = cmp.Or(found.Handle, given.Handle), cmp.Or(found.Size, given.Size)
	if len(found.Context) == 0 {
		found.Context = given.Context
	}
	if len(found.Topology) == 0 {
		found.Topology = given.Topology
	}
	v.Learn(found, v.Actor.Root)
	v.Tags = found.Tags
	applyOrigin(ctx, v)
	return v, nil
}

// applyOrigin gives a volume that Berth made the settings in its tags, where the
// request has none. They say where its data is, which a class cannot know.
func applyOrigin(ctx context.Context, v *record.Volume) {
	origin, asked := record.ParseOrigin(v.Tags), v.Request.Defaults
	if !v.Layered() && v.Block == origin.Block { // else the caller wants the device below
		v.Layer = origin.Layer
	}
	if !origin.Settings || origin.Block || v.Block {
		return
	}
	had := origin.Defaults
	v.Defaults = record.ClaimDefaults{SubPath: cmp.Or(asked.SubPath, had.SubPath), Owner: cmp.Or(asked.Owner, had.Owner, v.Defaults.Owner), Mode: cmp.Or(asked.Mode, had.Mode, v.Defaults.Mode)}
	if now, then := cmp.Or(v.Defaults.SubPath, "."), cmp.Or(had.SubPath, "."); now != then {
		volume.Warn(ctx, fmt.Sprintf("it was made with the sub-path %q, where its data may be, and now has %q", then, now))
	}
	if v.Request.Spec.FS == "" && v.FS != "" && origin.FS != "" && v.FS != origin.FS {
		v.FS, v.MountOptions, v.MkfsOptions = origin.FS, v.Request.Spec.MountOptions, v.Request.Spec.MkfsOptions
	}
}

// checkUntracked fails if a record has v's backend volume, or is about to.
func checkUntracked(ctx context.Context, catalog *store.Catalog, v *record.Volume) error {
	if err := catalog.CheckAliases(ctx, v.Handle, v.Aliases...); err != nil || v.Tags.Token == "" {
		return err
	}
	snapshot, err := catalog.Snapshot(ctx, v.Tags.Name)
	if snapshot != nil && snapshot.Tags.Token == v.Tags.Token && snapshot.Plugin == v.Plugin {
		return volume.Errorf(volume.ErrConflict, "%q is snapshot %s: to make a volume of it, %v", v.Handle, v.Tags.Name,
			volume.Remedy{Action: volume.DoRestore, Volume: v.Name, Snapshot: v.Tags.Name})
	} else if err != nil && !errs.IsAny(err, volume.ErrInvalid, record.ErrNewer) {
		return err
	}
	maker, _, err := catalog.ByID(ctx, v.Tags.Token)
	if err == nil && maker.Handle == "" {
		return volume.Errorf(volume.ErrConflict, "%q belongs to the unfinished volume %s: %v", v.Handle, maker.Name, volume.DoRecover.Here())
	}
	return errs.Ignore(err, store.ErrNoVolume)
}
