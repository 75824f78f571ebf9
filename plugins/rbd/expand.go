package rbd

import (
	"cmp"
	"context"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// Expand implements [volume.Expander].
func (p *Plugin) Expand(ctx context.Context, req volume.ExpandRequest) (volume.ExpandResult, error) {
	size, err := roundSize(req.Size)
	if err != nil {
		return volume.ExpandResult{}, volume.NoEffect(err)
	}
	at, err := p.locate(req.Volume)
	if err != nil {
		return volume.ExpandResult{}, err
	}
	at.admin.secret = cmp.Or(req.Volume.Secrets.Expand, at.admin.secret)
	return change(ctx, p, at, func(client *ceph.Client, info ceph.ImageInfo) (volume.ExpandResult, error) {
		if info.Size >= size {
			return volume.ExpandResult{Size: info.Size}, nil
		}
		if err := client.CheckRoom(info.Pool, at.layout.DataPool); err != nil {
			return volume.ExpandResult{}, volume.NoEffect(err)
		}
		return volume.ExpandResult{Size: size}, p.caller.Step("ResizeImage", func() error { return client.Grow(info.Image, size) })
	})
}

// ExpandNode implements [volume.NodeExpander].
func (p *Plugin) ExpandNode(ctx context.Context, req volume.ExpandNodeRequest) error {
	target, err := p.target(req.Volume)
	if err != nil {
		return err
	}
	if err := p.connector.Resize(ctx, target, req.Volume.Size); err != nil {
		return err
	}
	return p.Mounter.ExpandNode(ctx, req)
}
