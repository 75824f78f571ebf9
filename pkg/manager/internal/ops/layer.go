package ops

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/sparse"
)

func errLayerFixed(what string, asked volume.LayerSpec) error {
	return volume.Errorf(volume.ErrInvalid, "%s does not have the layer %.40q, and only a new, empty volume can get one: make such a volume, and copy the files", what, asked.Name)
}

// checkSecret fails unless this node has the volume's layer, and a secret that is fit for it.
func checkSecret(ctx context.Context, l *ladder.Ladder, v volume.Volume) error {
	layer, err := l.Layers.Get(v.Layer.Name)
	if err != nil {
		return err
	}
	return layer.CheckSecret(ctx, volume.LayerRequest{Volume: v, Secrets: l.Secrets})
}

// admitLayer checks the layer of a new record, and returns the size that it leaves for the
// contents. The manager's own spare is never opened, and so needs neither layer nor secret.
func admitLayer(ctx context.Context, locked *ladder.Volume, v volume.Volume, size int64) (int64, error) {
	if v.Layer == (volume.LayerSpec{}) || locked.Pinned {
		return size, nil
	}
	const least = 1 << 20
	if err := checkSecret(ctx, locked.Ladder, v); err != nil || size == 0 {
		return size, err
	} else if overhead := locked.Layers[v.Layer.Name].Overhead; size >= overhead+least {
		return size - overhead, nil
	}
	return 0, volume.Errorf(volume.ErrInvalid, "the layer %s takes %d of its %d bytes: give a larger size", v.Layer.Name, locked.Layers[v.Layer.Name].Overhead, size)
}

// fitLayer gives a copy the layer of its source, whose header it has.
func (from *source) fitLayer(ctx context.Context, class *backend.Class, asked volume.LayerSpec) error {
	has, wanted := from.options.Layer, cmp.Or(asked, class.Layer, from.options.Layer)
	switch {
	case wanted.Name != has.Name:
		return errLayerFixed("its source", wanted)
	case wanted != has && wanted == asked:
		return volume.Errorf(volume.ErrInvalid, "a copy opens with the secret of its source, %s: leave the secret out, and change it afterwards", has.Secret)
	case wanted != has:
		volume.Warn(ctx, fmt.Sprintf("it opens with the secret of its source, %s, and not with its class's", has.Secret))
	}
	class.Layer = has
	return nil
}

// withHeader refuses an image that is not of a volume with the layer, before any of it is
// written: a copy goes below the layer, which would leave plain text at the backend.
func withHeader(image sparse.Image, layer *backend.Layer) sparse.Image {
	return func(yield func(sparse.Chunk, error) bool) {
		first := true
		for chunk, err := range image {
			if first && err == nil && (chunk.Offset != 0 || !bytes.HasPrefix(chunk.Data, []byte(layer.Magic))) {
				err = errLayerFixed("the image", volume.LayerSpec{Name: layer.Name})
			}
			if first = false; !yield(chunk, err) {
				return
			}
		}
	}
}

// onHeader runs work while this node alone has the volume's device, mounted or not.
// Present says that the device has the layer's header.
func (j *job) onHeader(ctx context.Context, work func(layer *backend.Layer, request volume.LayerRequest, present bool) error) error {
	at := record.Connected
	if n := j.locked.State; n.Global.Path != "" && n.Volume.ID == j.Volume.ID {
		at = record.Mounted
	}
	if err := j.checkNotHeldElsewhere(); err != nil && !j.Volume.Access.ReadOnly() {
		return err
	}
	return j.locked.At(ctx, &j.Volume, at, func() error {
		layer, request, err := j.locked.Layer()
		if err := cmp.Or(err, j.reload(ctx)); err != nil {
			return err
		}
		request.Volume.Layer = j.Volume.Layer
		header, err := layer.Probe(ctx, request)
		if err != nil {
			return err
		}
		return work(layer, request, header == volume.HeaderPresent)
	})
}

// checkOpens keeps a disk from growing under a layer that could not follow for lack of its key.
func (j *job) checkOpens(ctx context.Context) error {
	if v := &j.Volume; !v.Layered() || v.Fresh || v.Contents != record.Formatted || len(j.Holds.Others(v)) > 0 {
		return nil
	}
	return j.onHeader(ctx, func(layer *backend.Layer, request volume.LayerRequest, present bool) error {
		if !present {
			return nil
		}
		return layer.CheckSecret(ctx, request)
	})
}
