package volumetest

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/volume"
)

// walk takes one volume through a plugin with no manager in between. It makes
// every call again on a new plugin, as a manager does that was killed before
// it could record the result.
type walk struct {
	*suite
	t      *testing.T
	host   volume.Host
	plugin volume.Plugin

	volume     volume.Volume
	attachment volume.Attachment
	device     volume.Device
	global     volume.GlobalMount
}

func (s *suite) steps(t *testing.T) {
	w := &walk{suite: s, t: t, host: volume.Host{
		Node: s.Node, Dir: filepath.Join(s.dir, "steps"), Log: slog.New(slog.DiscardHandler),
		Secrets: s.Secrets, Observe: func(volume.Event) {},
	}}
	if w.host.Secrets == nil {
		w.host.Secrets = func(_ context.Context, ref string) (volume.Secret, error) {
			return nil, volume.Errorf(volume.ErrInvalid, "no secret %q: set Config.Secrets", ref)
		}
	}
	check(t, "mkdir", os.MkdirAll(filepath.Join(w.host.Dir, "mounts"), 0o700))
	w.renew()
	t.Cleanup(w.close)

	w.create()
	w.climb(true)
	writeSample(t, w.claimPath(), w.volume.Name)
	w.validate()
	w.freeze()
	w.takeSnapshot()
	w.descend(true)

	grown := w.enlarge()
	w.climb(false)
	if grown {
		w.enlargeNode()
	}
	wantSample(t, w.claimPath(), w.volume.Name)
	w.descend(false)
	w.remove()
}

// renew replaces the plugin with one that remembers nothing.
func (w *walk) renew() {
	w.t.Helper()
	w.close()
	w.plugin = w.New()
	check(w.t, "Init", w.plugin.Init(w.host))
}

func (w *walk) close() {
	if closer, ok := w.plugin.(io.Closer); ok {
		check(w.t, "Close", closer.Close())
	}
}

// twice makes a call of interface I, if the plugin has it, and again after a restart.
func twice[I any](w *walk, name string, call func(context.Context, I) error) {
	w.t.Helper()
	if _, ok := w.plugin.(I); !ok {
		return
	}
	check(w.t, name, call(w.ctx(w.t), w.plugin.(I)))
	w.renew()
	check(w.t, "repeated "+name, call(w.ctx(w.t), w.plugin.(I)))
}

// same fails a repeat whose result differs from the first call's, if that had one.
func same[T comparable](w *walk, what string, first, got T) {
	w.t.Helper()
	var none T
	if first != none && first != got {
		w.t.Errorf("a repeated call changed the %s from %v to %v", what, first, got)
	}
}

func (w *walk) create() {
	name, spec := w.prefix+"steps", w.Options.Spec
	access, err := volume.ParseAccessMode(string(cmp.Or(spec.Access, volume.SingleNodeWriter)))
	check(w.t, "Config.Options", err)
	spec.Access = access
	if preparer, ok := w.plugin.(volume.Preparer); ok {
		spec, err = preparer.Prepare(w.ctx(w.t), volume.PrepareRequest{Name: name, Spec: spec, Size: w.Size, Blank: true})
		check(w.t, "Prepare", err)
	}
	w.volume = volume.Volume{ID: uuid.NewString(), Name: name, Spec: spec}
	w.t.Cleanup(w.abandon)
	if !w.can(volume.CanProvision) {
		w.volume.Handle = w.Handle
		if validator, ok := w.plugin.(volume.Validator); ok {
			w.keep(w.lookUp(validator, w.volume))
		}
		return
	}
	w.volume.Tags = volume.Tags{Token: uuid.NewString(), Name: name, Origin: "volumetest"}
	twice(w, "Provision", w.provisionOnce)
	if w.volume.Handle == "" || w.volume.Size != 0 && w.volume.Size < w.Size {
		w.t.Fatalf("Provision of %d bytes gave the handle %q and %d bytes", w.Size, w.volume.Handle, w.volume.Size)
	}
}

func (w *walk) provisionOnce(ctx context.Context, p volume.Provisioner) error {
	made, err := p.Provision(ctx, volume.ProvisionRequest{Tags: w.volume.Tags, Size: w.Size, Spec: w.volume.Spec})
	if err == nil {
		same(w, "handle", w.volume.Handle, made.Handle)
		w.keep(made)
	}
	return err
}

func (w *walk) keep(v volume.Volume) {
	w.volume.Handle, w.volume.Identity, w.volume.Size = v.Handle, v.Identity, v.Size
	w.volume.Context, w.volume.Topology = v.Context, v.Topology
}

// validate checks that the backend describes a volume in use as Provision did.
func (w *walk) validate() {
	want := w.volume
	wantSame := func(call string, got volume.Volume) {
		if got.Handle != want.Handle || got.Identity != want.Identity && got.Identity != "" {
			w.t.Errorf("%s gave the handle %q and the identity %q, want %q and %q", call, got.Handle, got.Identity, want.Handle, want.Identity)
		}
		if got.Tags != (volume.Tags{}) && want.Tags != (volume.Tags{}) && got.Tags != want.Tags {
			w.t.Errorf("%s gave the tags %+v, want %+v", call, got.Tags, want.Tags)
		}
	}
	if validator, ok := w.plugin.(volume.Validator); ok {
		wantSame("Validate", w.lookUp(validator, volume.Volume{Spec: want.Spec, Handle: want.Handle, Context: want.Context}))
	}
	if w.can(volume.CanList) {
		wantSame("List", w.listAll(w.t, w.plugin.(volume.Lister), 0)[want.Handle])
	}
}

func (w *walk) lookUp(validator volume.Validator, v volume.Volume) volume.Volume {
	found, err := validator.Validate(w.ctx(w.t), volume.ValidateRequest{Volume: v})
	if unconfirmed(err) {
		found, err = validator.Validate(w.ctx(w.t), volume.ValidateRequest{Volume: v, Unconfirmed: true})
	}
	check(w.t, "Validate", err)
	return found
}

func (w *walk) freeze() {
	twice(w, "Flush", func(ctx context.Context, p volume.Flusher) error {
		return p.Flush(ctx, volume.FreezeRequest{Volume: w.volume, Global: w.global})
	})
	if freezer, ok := w.plugin.(volume.Freezer); ok {
		req := volume.FreezeRequest{Volume: w.volume, Global: w.global}
		err := errors.Join(freezer.Freeze(w.ctx(w.t), req), freezer.Freeze(w.ctx(w.t), req))
		twice(w, "Thaw", func(ctx context.Context, p volume.Freezer) error { return p.Thaw(ctx, req) })
		check(w.t, "Freeze and its repeat", err)
	}
}

// takeSnapshot takes one, and deletes it by its token where the plugin can.
func (w *walk) takeSnapshot() {
	if !w.can(volume.CanSnapshot) {
		return
	}
	tags := volume.Tags{Token: uuid.NewString(), Name: w.prefix + "steps-snapshot", Origin: "volumetest"}
	byToken := volume.Snapshot{Tags: tags, Source: w.volume}
	snapshot := byToken
	defer twice(w, "DeleteSnapshot", func(ctx context.Context, p volume.Snapshotter) error {
		return p.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{Snapshot: snapshot})
	})
	twice(w, "CreateSnapshot", func(ctx context.Context, p volume.Snapshotter) error {
		for {
			got, err := p.CreateSnapshot(ctx, volume.CreateSnapshotRequest{Tags: tags, Volume: w.volume, Device: w.device, Parameters: w.SnapshotParameters})
			if err != nil {
				return err
			}
			same(w, "snapshot", snapshot.Handle, got.Handle)
			got.Tags, got.Source = tags, w.volume
			if snapshot = got; got.Ready || ctx.Err() != nil {
				return ctx.Err()
			}
			time.Sleep(100 * time.Millisecond)
		}
	})
	err := w.plugin.(volume.Snapshotter).DeleteSnapshot(w.ctx(w.t), volume.DeleteSnapshotRequest{Snapshot: byToken})
	if !errors.Is(err, volume.ErrUnsupported) {
		check(w.t, "DeleteSnapshot by token", err)
	}
}

// enlarge grows the detached volume, and reports whether the node has work left.
func (w *walk) enlarge() bool {
	if !w.can(volume.CanExpand) {
		return false
	}
	var result volume.ExpandResult
	req := volume.ExpandRequest{Volume: w.volume, Size: max(w.volume.Size, w.Size) + w.Size}
	twice(w, "Expand", func(ctx context.Context, p volume.Expander) (err error) {
		result, err = p.Expand(ctx, req)
		return err
	})
	if result.Size < req.Size {
		w.t.Fatalf("Expand to %d bytes gave %d", req.Size, result.Size)
	}
	w.volume.Size = result.Size
	return !result.Complete
}

func (w *walk) enlargeNode() {
	online := growsOnline(w.t, w.claimPath())
	twice(w, "ExpandNode", func(ctx context.Context, p volume.NodeExpander) error {
		err := p.ExpandNode(ctx, volume.ExpandNodeRequest{Volume: w.volume, Attachment: w.attachment, Device: w.device, Global: w.global})
		if !online && errors.Is(err, volume.ErrInUse) {
			return nil
		}
		return err
	})
}

// remove deletes the volume as if Provision had given no result.
func (w *walk) remove() {
	if !w.can(volume.CanProvision) || !w.can(volume.CanDelete) {
		w.t.Logf("left out Delete: %q stays", w.volume.Handle)
		return
	}
	byToken := volume.Volume{ID: w.volume.ID, Name: w.volume.Name, Spec: w.volume.Spec, Tags: w.volume.Tags}
	err := w.plugin.(volume.Deleter).Delete(w.ctx(w.t), volume.DeleteRequest{Volume: byToken})
	if !errors.Is(err, volume.ErrUnsupported) {
		check(w.t, "Delete by token", err)
		w.wantGone(w.t, w.plugin, w.volume)
	}
	twice(w, "Delete", w.deleteOnce)
	w.wantGone(w.t, w.plugin, w.volume)
}

func (w *walk) deleteOnce(ctx context.Context, p volume.Deleter) error {
	return p.Delete(ctx, volume.DeleteRequest{Volume: w.volume})
}

// abandon undoes every step after a failure, and stops at the first that fails.
func (w *walk) abandon() {
	if !w.t.Failed() {
		return
	}
	left := "cleaning up " + w.volume.Name + ", which the backend may still hold"
	if w.volume.Handle != "" {
		for _, undo := range w.undos() {
			check(w.t, left, undo.call(w.ctx(w.t)))
		}
	}
	if w.can(volume.CanProvision) && w.can(volume.CanDelete) {
		err := w.deleteOnce(w.ctx(w.t), w.plugin.(volume.Deleter))
		if errors.Is(err, volume.ErrUnsupported) {
			check(w.t, left, w.provisionOnce(w.ctx(w.t), w.plugin.(volume.Provisioner)))
			err = w.deleteOnce(w.ctx(w.t), w.plugin.(volume.Deleter))
		}
		check(w.t, left, err)
	}
}
