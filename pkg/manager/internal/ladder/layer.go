package ladder

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// A layer is the half step between Connected and Mounted. It is opened when the
// contents are first needed, and closed before the device below is disconnected.
// So work on that device's bytes, such as a wipe or a move, needs no secret.

// Layer returns the layer of the volume on this node's ladder, and the request for it.
func (v *Volume) Layer() (*backend.Layer, volume.LayerRequest, error) {
	n := v.State
	// A handle, unlike an id or a name, is the same after any rebuild.
	digest := sha256.Sum256(fmt.Appendf(nil, "%q%q%q", v.Store.Root.Path, n.Volume.Plugin, n.Volume.Handle))
	layer, err := v.Layers.Get(n.Volume.Layer.Name)
	return layer, volume.LayerRequest{Volume: n.Volume.Volume, Name: fmt.Sprintf("berth-%x", digest[:16]), Device: n.Device, ReadOnly: n.ReadOnly, Secrets: v.Secrets}, err
}

// intendLayer is Layer for a call that may open it, which is on record first.
func (v *Volume) intendLayer(ctx context.Context) (*backend.Layer, volume.LayerRequest, error) {
	layer, request, err := v.Layer()
	if err != nil {
		return nil, request, err
	}
	v.State.Opened = true
	return layer, request, v.State.Checkpoint(ctx, "OpenLayer")
}

// OpenLayer opens the layer of a connected volume that has one, or verifies that it is open.
func (v *Volume) OpenLayer(ctx context.Context) error {
	if !v.State.Volume.Layered() {
		return nil
	}
	layer, request, err := v.intendLayer(ctx)
	if err != nil {
		return err
	}
	above, err := layer.Open(ctx, request)
	if err == nil {
		v.State.Above = above
	} else if errors.Is(err, volume.ErrNeedsRepair) {
		return v.NeedsRepair(ctx, err)
	}
	return err
}

func (v *Volume) closeLayer(ctx context.Context) error {
	n := v.State
	if !n.Opened {
		return nil
	}
	layer, request, err := v.Layer()
	if err == nil {
		err = layer.Close(ctx, request)
	}
	if err == nil {
		n.Opened, n.Above = false, volume.Device{}
	}
	return err
}

// prepareLayer is OpenLayer on the way to a mount, which gives a new volume its header.
func (c climber) prepareLayer(ctx context.Context) error {
	r := &c.State.Volume
	if !r.Layered() {
		return nil
	}
	if r.Contents != record.Formatted || r.Fresh {
		if err := c.ensureHeader(ctx); err != nil {
			return err
		}
	}
	if err := c.OpenLayer(ctx); err != nil || !r.Block || r.Contents == record.Formatted {
		return err
	}
	return c.SetContents(ctx, record.Formatted, "") // a header that is lost from now on is never made anew
}

// ensureHeader is the only place that writes a new header. It takes the device's own
// word that it holds nothing: the plugin's, that it is blank, or the layer's, that a
// format of it was cut short. Any other device is left for Open to accept or refuse.
func (c climber) ensureHeader(ctx context.Context) error {
	n := c.State
	layer, request, err := c.intendLayer(ctx)
	if err != nil {
		return err
	}
	header, err := layer.Probe(ctx, request)
	if err != nil || header == volume.HeaderPresent && !n.Volume.Fresh {
		return err
	} else if n.ReadOnly || c.plugin.Probe == nil {
		return volume.Errorf(volume.ErrInvalid, "it is read-only and has no header of the layer %s: make read-only volumes from a snapshot, a clone or an import", layer.Name)
	}
	if header != volume.HeaderUnfinished || n.Volume.Fresh {
		switch found, err := c.plugin.Probe(ctx, volume.ProbeRequest{Volume: n.Volume.Volume, Device: n.Device}); {
		case err != nil:
			return err
		case found.Blank && header == volume.HeaderAbsent:
			if n.Volume.Contents == record.Formatted && !n.Volume.Block {
				return c.errBlankCopy(ctx)
			}
		case !n.Volume.Fresh:
			return nil
		case found.FS != "" || found.Foreign != "":
			return c.errStranger(found)
		default:
			return c.NeedsRepair(ctx, ErrNotCleared)
		}
	}
	request.Device = volume.Device{}
	if err := layer.CheckSecret(ctx, request); err != nil {
		return err
	} else if err := c.SetContents(ctx, record.Blank, ""); err != nil {
		return err
	}
	request.Device = n.Device
	return layer.Format(ctx, request)
}

// expandNode grows the plugin's device, then the layer's if there is one, and then the filesystem.
func (c climber) expandNode(ctx context.Context) error {
	n := c.State
	request := volume.ExpandNodeRequest{Volume: n.Volume.Volume, Attachment: n.Attachment, Device: n.Device}
	if n.Volume.Layered() {
		raw := request
		raw.Volume.Block = true
		layer, below, err := c.Layer()
		if err := cmp.Or(err, c.plugin.ExpandNode(ctx, raw)); err != nil {
			return err
		} else if request.Volume.Size, err = layer.Grow(ctx, below); err != nil {
			return err
		}
	}
	request.Device, request.Global = n.TopDevice(), n.Global
	return c.plugin.ExpandNode(ctx, request)
}
