package rbd

import (
	"context"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// maxAncestors keeps reads quick, and chains well within the kernel's 16.
const maxAncestors = 8

// copy makes a clone or restores a snapshot, which takes a moment and fixes the
// contents. A copy with too many ancestors is then flattened, which takes long
// but asks nothing of the source.
func (p *Plugin) copy(ctx context.Context, at located, req volume.ProvisionRequest) (volume.Volume, error) {
	if !req.NoWait {
		p.flattening.stop(at.image)
	} else if err := p.flattening.poll(ctx, at.image); err != nil {
		return volume.Volume{}, ceph.HadEffect(err)
	}
	made, err := p.share(ctx, at, req)
	if err != nil {
		return volume.Volume{}, err
	}
	deep, err := p.hasTooManyAncestors(ctx, at)
	switch {
	case deep && req.NoWait:
		err = p.flattening.start(at.image, func(ctx context.Context) error { return p.flatten(ctx, at) })
	case deep:
		err = p.flatten(ctx, at)
	}
	if err != nil {
		return volume.Volume{}, ceph.HadEffect(err)
	}
	return made, nil
}

// share makes an image that shares its source's data, unless that is done.
func (p *Plugin) share(ctx context.Context, at located, req volume.ProvisionRequest) (volume.Volume, error) {
	if req.Clone != nil {
		return p.clone(ctx, at, req)
	}
	from, err := p.locateSnapshot(*req.Snapshot)
	if err != nil {
		return volume.Volume{}, err
	}
	return p.build(ctx, at, req, &from)
}

func (p *Plugin) hasTooManyAncestors(ctx context.Context, at located) (bool, error) {
	return ceph.Get(ctx, p.caller, ceph.Call{Login: p.login(at.settings, asAdmin)}, func(_ context.Context, client *ceph.Client) (bool, error) {
		image := at.image
		for range maxAncestors + 1 {
			info, err := client.Stat(image)
			if image = info.Parent; err != nil || image == (ceph.Image{}) {
				return false, err
			}
		}
		return true, nil
	})
}

// flatten gives the image its own data.
func (p *Plugin) flatten(ctx context.Context, at located) error {
	call := p.changing(at)
	call.Long = true
	return ceph.Do(ctx, p.caller, call, func(ctx context.Context, client *ceph.Client) error {
		return p.caller.Step("FlattenImage", func() error { return client.Flatten(ctx, at.image) })
	})
}
