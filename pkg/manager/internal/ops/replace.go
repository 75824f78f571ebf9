package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// replacement puts a new backend volume under an existing name, for a rollback or a move.
// The new one is made and filled as a scratch volume, which a recovery destroys, and then
// trades places with the old one in one commit. So it is never pending after a crash.
type replacement struct {
	// request describes the new volume. Fill, if set, gives it its contents.
	request record.Request
	fill    func(ctx context.Context, j, spare *job) error
}

// Rollback gives a volume the contents of one of its snapshots.
func (r *Runner) Rollback(ctx context.Context, name, snapshot string) (Result, error) {
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		s, err := j.Store.Catalog.Snapshot(ctx, snapshot)
		if err := cmp.Or(j.use(j.locked.Find(ctx)), err); err != nil {
			return nil, err
		}
		v := &j.Volume
		if s != nil && (s.Source.ID != v.ID || s.Plugin != v.Plugin) {
			return nil, volume.Errorf(volume.ErrConflict, "snapshot %s is of another volume, or from before a move: %v", snapshot, volume.Remedy{Action: volume.DoRestore, Volume: name + "-restored", Snapshot: snapshot})
		}
		// A rollback would trade storage that opens for storage that nothing does.
		if s != nil && s.Source.Layer != v.Layer && s.Source.Layer.Name != "" {
			if err := checkSecret(ctx, j.Ladder, s.Source); err != nil {
				return nil, fmt.Errorf("snapshot %s opens with the earlier secret %s: %w", snapshot, s.Source.Layer.Secret, err)
			}
		}
		op := replacement{request: record.Request{FromSnapshot: snapshot, Size: max(v.Size, cmp.Or(s, &record.Snapshot{}).Size), Spec: v.Spec, Defaults: ownDefaults(v)}}
		op.request.Spec.Layer = volume.LayerSpec{} // the snapshot has the header, and so the secret, of its own time
		return op, cmp.Or(v.CheckUnprotected(), op.checkReplaceable(ctx, j))
	})
}

// Move copies a volume to the backend of another class or plugin.
func (r *Runner) Move(ctx context.Context, name, class, plugin string) (Result, error) {
	if class == "" && plugin == "" {
		return Result{}, volume.Errorf(volume.ErrInvalid, "name the class or the plugin to move it to")
	}
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		_, to, err := j.locked.Set.ClassFor(class, plugin)
		if err := cmp.Or(j.use(j.locked.Find(ctx)), err); err != nil {
			return nil, err
		}
		v := &j.Volume
		if j.Unchanged = to.Plugin == v.Plugin && (class == "" || class == v.Class); j.Unchanged {
			return nil, nil
		} else if to.Block && !v.Block {
			return nil, volume.Errorf(volume.ErrInvalid, "class %s is for raw block volumes, and this one has a filesystem: choose another", class)
		} else if to.Layer.Name != "" && to.Layer.Name != v.Layer.Name {
			return nil, fmt.Errorf("it cannot move to class %s: %w", class, errLayerFixed("it", to.Layer))
		}
		spec := volume.Spec{Block: v.Block, FS: v.FS, Access: v.Access, MountOptions: v.MountOptions, MkfsOptions: v.MkfsOptions, Layer: v.Layer}
		op := replacement{record.Request{Class: class, Plugin: plugin, Size: v.Size, Spec: spec, Defaults: ownDefaults(v)}, copyDevice}
		return op, cmp.Or(j.checkDevice(v.Plugin), j.checkDevice(to.Plugin), v.CheckNotWiping(), op.checkReplaceable(ctx, j))
	})
}

// ownDefaults returns what puts v's sub-path, and no class's, in the tags of its new storage.
func ownDefaults(v *record.Volume) record.ClaimDefaults {
	defaults := v.Defaults
	if !v.Block {
		defaults.SubPath = cmp.Or(defaults.SubPath, ".")
	}
	return defaults
}

func (replacement) checkReplaceable(ctx context.Context, j *job) error {
	if j.Volume.Temporary() {
		return volume.Errorf(volume.ErrConflict, "it lasts only as long as its claims: clone it instead")
	}
	return cmp.Or(j.Holds.CheckReach(j.Volume.LocalTo), j.checkIdle(ctx), j.reload(ctx), ownership.CheckUnheld(&j.Volume))
}

func (replacement) pending(*Subject) bool { return false }

func (replacement) abort(context.Context, *job) (string, error) { return "", nil }

func (o replacement) step(ctx context.Context, j *job) error {
	var old Result
	err := j.withSpare(ctx, CreateRequest{Request: o.request, replaces: &j.Volume}, func(ctx context.Context, spare *job) error {
		if o.fill != nil {
			if err := o.fill(ctx, j, spare); err != nil {
				return err
			}
		}
		if err := cmp.Or(j.locked.Vacate(ctx), spare.locked.Vacate(ctx), j.locked.Clear(ctx), spare.locked.Clear(ctx)); err != nil {
			return err
		}
		// A crash after the commit must not leave a receipt by which a rebuild would destroy the new storage.
		lasting := spare.Volume
		lasting.ScratchOf = ""
		if err := j.keepReceipt(&lasting); err != nil {
			return err
		}
		err := j.Store.Catalog.Exchange(ctx, j.Volume.ID, spare.Volume.ID, func(v, other *record.Volume) error {
			if v.Epoch != j.Volume.Epoch || v.Name != j.Volume.Name || v.Growing || v.Size != j.Volume.Size || v.Layer != j.Volume.Layer {
				return volume.Errorf(volume.ErrConflict, "another node has used or changed it meanwhile, so it stays as it is")
			} else if err := cmp.Or(v.CheckReady(), other.CheckReady(), ownership.CheckUnheld(v)); err != nil {
				return err
			}
			if o.fill == nil && v.Policy.Protect { // which another node may just have set
				return v.CheckUnprotected()
			}
			o.exchange(v, other)
			j.Volume, old.Volume = *v, *other
			return nil
		})
		if err != nil {
			return err
		}
		return cmp.Or(j.keepReceipt(&j.Volume), j.keepReceipt(&old.Volume), j.mirror(ctx))
	})
	if err != nil {
		return err
	}
	snapshots, _, _ := j.Store.Catalog.Snapshots(ctx) // only for a warning
	if slices.ContainsFunc(snapshots, func(s *record.Snapshot) bool {
		return s.Source.ID == j.Volume.ID && s.Plugin == old.Volume.Plugin && s.Plugin != j.Volume.Plugin
	}) {
		volume.Warn(ctx, fmt.Sprintf("its snapshots stay with plugin %s: they can be restored as new volumes, but it cannot be rolled back to them", old.Volume.Plugin))
	}
	if now := j.Volume.Layer; now != old.Volume.Layer {
		volume.Warn(ctx, fmt.Sprintf("it opens with secret %s again, as the snapshot does", now.Secret))
	}
	if left := &old.Volume; !left.Owned {
		volume.Warn(ctx, fmt.Sprintf("its former storage, %q of plugin %s, is not Berth's to destroy, and is left as it is", left.Handle, left.Plugin))
	} else if left.Policy.KeepDeleted > 0 {
		return nil
	}
	if err := j.destroyDeleted(ctx, &old.Volume); err != nil {
		volume.Warn(ctx, fmt.Sprintf("its former storage is kept as %s until it can be destroyed: %v", old.Volume.Name, err))
	}
	return nil
}

// exchange gives v the spare's storage, and leaves the spare with v's as a deleted volume.
func (o replacement) exchange(v, spare *record.Volume) {
	was := *v
	if o.fill != nil { // the contents are a copy, byte for byte
		v.Class, v.Parameters, v.Secrets = spare.Class, spare.Parameters, spare.Secrets
		spare.Contents, spare.Fresh, spare.Quiesced, spare.Repair, spare.Filled = v.Contents, v.Fresh, v.Quiesced, v.Repair, v.Filled
		spare.Behind = v.Behind || spare.Size > v.Size && !v.Block && v.Contents == record.Formatted
	}
	v.NoteNamed()
	v.TakeStorage(spare)
	v.Layer = spare.Layer
	spare.TakeStorage(&was)
	spare.Spec, spare.Class, spare.Defaults, spare.Labels, spare.ScratchOf = was.Spec, was.Class, was.Defaults, was.Labels, ""
	if spare.Policy = (record.Policy{KeepDeleted: was.Policy.KeepDeleted}); !was.Owned {
		spare.Policy.KeepDeleted = 0
	}
	spare.Bury(was.Name, spare.Policy.KeepDeleted)
}

// withSpare makes a scratch volume, tagged with the job's name, and runs work under its
// lock too. It is destroyed afterwards, unless work has made it something else.
func (j *job) withSpare(ctx context.Context, request CreateRequest, work func(context.Context, *job) error) error {
	request.tag = j.locked.Name
	name := fmt.Sprintf("%.200s.spare-%.8s", j.locked.Name, j.Store.Self.Root) // so that a repeat finds what a crash left
	return j.WithOther(ctx, name, func(_ context.Context, locked *ladder.Volume) error {
		locked.Pinned = true
		v, err := j.Scratch(ctx, locked, request)
		if err != nil {
			j.Retries.Add(name)
			return err
		}
		spare := &job{Runner: j.Runner, locked: locked, Result: Result{Subject: Subject{Volume: *v}}}
		err = work(ctx, spare)
		ctx, cancel := j.Workers.Detach(ctx)
		defer cancel()
		if locked.Vacate(ctx) != nil || spare.dispose(ctx) != nil {
			j.Retries.Add(name)
		}
		return err
	})
}
