package volumetest

import (
	"context"
	"os"
	"path/filepath"

	"github.com/berth-volumes/berth/pkg/volume"
)

func (w *walk) globalPath() string { return filepath.Join(w.host.Dir, "mounts", w.volume.Name) }
func (w *walk) claimPath() string  { return filepath.Join(w.dir, "steps-claim") }

// climb takes the volume from created to in-use.
func (w *walk) climb(format bool) {
	twice(w, "Attach", func(ctx context.Context, p volume.Attacher) error {
		got, err := p.Attach(ctx, volume.AttachRequest{Volume: w.volume, NodeID: w.info.NodeID})
		if err == nil {
			same(w, "attachment", w.attachment.ID, got.ID)
			w.attachment = got
		}
		return err
	})
	for _, recorded := range []bool{false, true} {
		twice(w, "Connect", func(ctx context.Context, p volume.Connector) error {
			req := volume.ConnectRequest{Volume: w.volume, Attachment: w.attachment}
			if recorded {
				req.Previous = w.device
			}
			got, err := p.Connect(ctx, req)
			if err == nil {
				same(w, "device number", w.device.Number, got.Number)
				same(w, "device sequence", w.device.Sequence, got.Sequence)
				same(w, "tenure", w.device.Tenure, got.Tenure)
				w.device = got
			}
			return err
		})
	}
	if format {
		w.format()
	}
	twice(w, "MountDevice", w.mountDevice(volume.GlobalMount{}))
	twice(w, "MountDevice", w.mountDevice(w.global))
	check(w.t, "mkdir", os.Mkdir(w.claimPath(), 0o700))
	twice(w, "SetUp", w.bind)
	wantMounts(w.t, w.claimPath(), 1)
}

func (w *walk) format() {
	if _, ok := w.plugin.(volume.Formatter); !ok || !w.connects() {
		return
	}
	probe := func() volume.Contents {
		contents, err := w.plugin.(volume.Formatter).Probe(w.ctx(w.t), volume.ProbeRequest{Volume: w.volume, Device: w.device})
		check(w.t, "Probe", err)
		return contents
	}
	switch contents := probe(); {
	case contents.FS != "" && !w.can(volume.CanProvision):
		return
	case !contents.Blank:
		w.t.Fatalf("Probe of a new volume gave %+v, want it blank", contents)
	}
	twice(w, "Format", func(ctx context.Context, p volume.Formatter) error {
		return p.Format(ctx, volume.FormatRequest{Volume: w.volume, Device: w.device})
	})
	if contents := probe(); contents.Blank || contents.FS == "" {
		w.t.Fatalf("Probe after Format gave %+v, want a filesystem", contents)
	}
}

func (w *walk) mountDevice(previous volume.GlobalMount) func(context.Context, volume.DeviceMounter) error {
	return func(ctx context.Context, p volume.DeviceMounter) error {
		got, err := p.MountDevice(ctx, volume.MountDeviceRequest{
			Volume: w.volume, Attachment: w.attachment, Device: w.device, Path: w.globalPath(), Previous: previous,
		})
		if err == nil {
			w.global = got
		}
		return err
	}
}

func (w *walk) bind(ctx context.Context, p volume.Mounter) error {
	_, err := p.SetUp(ctx, volume.SetUpRequest{Volume: w.volume, Global: w.global, Path: w.claimPath()})
	return err
}

// undo is one step down. Its call looks up the plugin and the results each time.
type undo struct {
	name string
	call func(context.Context) error
	// forget drops the result of the step that it undoes.
	forget func()
}

func undoOf[I any](w *walk, name string, forget func(), call func(context.Context, I) error) undo {
	return undo{name: name, forget: forget, call: func(ctx context.Context) error {
		if p, ok := w.plugin.(I); ok {
			return call(ctx, p)
		}
		return nil
	}}
}

func (w *walk) undos() []undo {
	return []undo{
		undoOf(w, "TearDown", func() {}, func(ctx context.Context, p volume.Unmounter) error {
			err := p.TearDown(ctx, volume.TearDownRequest{Volume: w.volume, Global: w.global, Path: w.claimPath()})
			if err == nil {
				wantMounts(w.t, w.claimPath(), 0)
				_ = os.Remove(w.claimPath()) // the repeat finds no path
			}
			return err
		}),
		undoOf(w, "UnmountDevice", func() { w.global = volume.GlobalMount{} }, w.unmountDevice),
		undoOf(w, "Disconnect", func() { w.device = volume.Device{} }, w.disconnect),
		undoOf(w, "Detach", func() { w.attachment = volume.Attachment{} }, func(ctx context.Context, p volume.Attacher) error {
			return p.Detach(ctx, volume.DetachRequest{Volume: w.volume, NodeID: w.info.NodeID, Attachment: w.attachment})
		}),
	}
}

func (w *walk) unmountDevice(ctx context.Context, p volume.DeviceMounter) error {
	return p.UnmountDevice(ctx, volume.UnmountDeviceRequest{
		Volume: w.volume, Attachment: w.attachment, Device: w.device, Global: w.global, Path: w.globalPath(),
	})
}

func (w *walk) disconnect(ctx context.Context, p volume.Connector) error {
	return p.Disconnect(ctx, volume.DisconnectRequest{Volume: w.volume, Attachment: w.attachment, Device: w.device})
}

// descend takes the volume from in-use to created, with the results of the
// steps up or without them.
func (w *walk) descend(withResults bool) {
	device := w.device
	for _, undo := range w.undos() {
		name := undo.name
		if withResults {
			w.refusals(name)
		} else {
			undo.forget()
			name += " without the result of the call that it undoes"
		}
		twice(w, name, func(ctx context.Context, _ volume.Plugin) error { return undo.call(ctx) })
		undo.forget()
	}
	wantMounts(w.t, w.host.Dir, 0)
	wantAbsent(w.t, w.globalPath())
	if device.Sequence != 0 && deviceExists(device) {
		w.t.Fatalf("%s is still connected", device.Path)
	}
}

// refusals checks what a block plugin must refuse just before the named undo.
func (w *walk) refusals(next string) {
	mounter, ok := w.plugin.(volume.DeviceMounter)
	if !ok || !w.connects() {
		return
	}
	switch next {
	case "TearDown":
		wantError(w.t, "UnmountDevice under a claim", w.unmountDevice(w.ctx(w.t), mounter), volume.ErrInUse)
		check(w.t, "MountDevice after a refused UnmountDevice", w.mountDevice(w.global)(w.ctx(w.t), mounter))
		wantSample(w.t, w.claimPath(), w.volume.Name)
	case "Disconnect":
		holder, err := os.Open(w.device.Path)
		check(w.t, "opening the device", err)
		defer holder.Close()
		wantError(w.t, "Disconnect of an open device", w.disconnect(w.ctx(w.t), w.plugin.(volume.Connector)), volume.ErrInUse)
		_, err = holder.Read(make([]byte, 4096))
		check(w.t, "reading the device after a refused Disconnect", err)
	}
}
