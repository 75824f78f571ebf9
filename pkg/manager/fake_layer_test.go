package manager

import (
	"context"
	"slices"

	"github.com/berth-volumes/berth/pkg/volume"
)

// fakeLayer is one process's layer for a world. A secret's name stands for its key.
type fakeLayer struct{ *fake }

// fakeHeader is a value: its keys are replaced, and never changed.
type fakeHeader struct {
	state volume.HeaderState
	keys  []string
}

const fakeAbove = "/dev/above"

func under(secret string) volume.LayerSpec { return volume.LayerSpec{Name: "cipher", Secret: secret} }

func (w *world) options() Options { return Options{Spec: volume.Spec{Layer: w.layer}} }

// belowLayer reports whether a call for a volume's contents would go past its layer.
func belowLayer(v volume.Volume, device volume.Device, at *presence) bool {
	return v.Layer.Name != "" && (device.Path != fakeAbove || !at.opened)
}

func (h fakeHeader) check(secret string) error {
	if h.state != volume.HeaderPresent {
		return volume.Errorf(volume.ErrNeedsRepair, "no header")
	} else if !slices.Contains(h.keys, secret) {
		return volume.Errorf(volume.ErrInvalid, "wrong key")
	}
	return nil
}

func (fakeLayer) Info() volume.LayerInfo { return volume.LayerInfo{Name: "cipher"} }

// on is do for a call that needs the device below.
func (l fakeLayer) on(ctx context.Context, call string, r volume.LayerRequest, effect func(*fakeDisk, *presence) error) error {
	return l.do(ctx, call, r.Volume, func(disk *fakeDisk, at *presence) error {
		if at.device == 0 || at.device != r.Device.Sequence || r.Device.Path == fakeAbove {
			return l.w.violate("%s: %s on a stale device", r.Volume.Name, call)
		}
		return effect(disk, at)
	})
}

func (l fakeLayer) CheckSecret(ctx context.Context, r volume.LayerRequest) error {
	if r.Device.Path == "" {
		return nil
	}
	return l.on(ctx, "CheckSecret", r, func(disk *fakeDisk, _ *presence) error { return disk.header.check(r.Volume.Layer.Secret) })
}

func (l fakeLayer) Probe(ctx context.Context, r volume.LayerRequest) (state volume.HeaderState, err error) {
	err = l.on(ctx, "ProbeLayer", r, func(disk *fakeDisk, _ *presence) error {
		state = disk.header.state
		return nil
	})
	return state, err
}

// Format takes two steps, so that a fault can leave it unfinished.
func (l fakeLayer) Format(ctx context.Context, r volume.LayerRequest) (err error) {
	for _, state := range []volume.HeaderState{volume.HeaderUnfinished, volume.HeaderPresent} {
		err = l.on(ctx, "FormatLayer", r, func(disk *fakeDisk, at *presence) error {
			if disk.content != "" || disk.header.state == volume.HeaderPresent {
				return l.w.violate("%s: a header was written over data", r.Volume.Name)
			}
			disk.header, at.opened = fakeHeader{state, []string{r.Volume.Layer.Secret}}, true
			return nil
		})
		if err != nil {
			break
		}
	}
	return err
}

func (l fakeLayer) Open(ctx context.Context, r volume.LayerRequest) (volume.Device, error) {
	return volume.Device{Path: fakeAbove, Number: 2, Sequence: r.Device.Sequence}, l.on(ctx, "OpenLayer", r, func(disk *fakeDisk, at *presence) (err error) {
		if !at.opened {
			err = disk.header.check(r.Volume.Layer.Secret)
			at.opened = err == nil
		}
		return err
	})
}

func (l fakeLayer) Grow(ctx context.Context, r volume.LayerRequest) (int64, error) {
	return r.Volume.Size, l.on(ctx, "GrowLayer", r, func(disk *fakeDisk, _ *presence) error { return disk.header.check(r.Volume.Layer.Secret) })
}

func (l fakeLayer) Close(ctx context.Context, r volume.LayerRequest) error {
	return l.do(ctx, "CloseLayer", r.Volume, func(_ *fakeDisk, at *presence) error {
		if at.mounted {
			return volume.ErrInUse
		}
		at.opened = false
		return nil
	})
}

func (l fakeLayer) AddKey(ctx context.Context, r volume.RekeyRequest) error {
	return l.on(ctx, "AddKey", r.LayerRequest, func(disk *fakeDisk, _ *presence) error {
		err := disk.header.check(r.Volume.Layer.Secret)
		if err == nil && !slices.Contains(disk.header.keys, r.OtherSecret) {
			disk.header.keys = append(slices.Clone(disk.header.keys), r.OtherSecret)
		}
		return err
	})
}

func (l fakeLayer) RemoveKey(ctx context.Context, r volume.RekeyRequest) error {
	return l.on(ctx, "RemoveKey", r.LayerRequest, func(disk *fakeDisk, _ *presence) error {
		if disk.header.keys = slices.DeleteFunc(slices.Clone(disk.header.keys), func(key string) bool { return key == r.OtherSecret }); disk.header.check(r.Volume.Layer.Secret) != nil {
			return l.w.violate("%s: its only key was removed", r.Volume.Name)
		}
		return nil
	})
}
