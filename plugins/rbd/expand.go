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
		return p.grow(client, info, size)
	})
}

// grow goes by the size that the image has afterwards. The work is done by
// whichever client has the image's lock, whose answer says little.
func (p *Plugin) grow(client *ceph.Client, before ceph.ImageInfo, size int64) (volume.ExpandResult, error) {
	err := p.caller.Step("ResizeImage", func() error { return client.Grow(before.Image, size) })
	if ceph.TimedOut(err) {
		return volume.ExpandResult{}, err
	}
	after, statErr := client.Stat(before.Image)
	switch {
	case statErr != nil:
		return volume.ExpandResult{}, volume.Errorf(volume.ErrUnavailable, "cannot tell whether image %s has grown: %s", before.Image, cmp.Or(err, statErr).Error())
	case after.Size >= size:
		return volume.ExpandResult{Size: after.Size}, nil
	case err != nil && after.Size == before.Size:
		return volume.ExpandResult{}, volume.NoEffect(err)
	}
	return volume.ExpandResult{}, volume.Errorf(volume.ErrUnavailable, "image %s has %d bytes after growing to %d: stop whatever else resizes it, and try again", before.Image, after.Size, size)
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
