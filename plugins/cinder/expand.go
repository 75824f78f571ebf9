package cinder

import (
	"context"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

// Expand implements [volume.Expander], also for a volume in use.
func (p *Plugin) Expand(ctx context.Context, req volume.ExpandRequest) (_ volume.ExpandResult, err error) {
	ctx, done := openstack.Track(ctx, &err)
	defer done()
	c, id, want := p.cloud(req.Volume.Secrets.Expand, req.Volume.Secrets.Provision), req.Volume.Handle, int(roundUpToGiB(req.Size))
	v, err := c.volumes().await(ctx, id, openstack.Extending)
	if err != nil {
		return volume.ExpandResult{}, err
	}
	var refusal error
	if v.Size < want {
		if isUnwritten(req.Volume, v) {
			defer c.renewStamp(ctx, id)
		}
		// A refusal may be the answer to the repeat of a request that worked.
		if refusal = c.ExtendVolume(ctx, id, want); refusal != nil && !openstack.Refused(refusal) {
			return volume.ExpandResult{}, refusal
		}
		if v, err = c.volumes().await(ctx, id, openstack.Extending); err != nil {
			return volume.ExpandResult{}, openstack.Unsure(err)
		}
	}
	switch {
	case v.Size >= want:
		return volume.ExpandResult{Size: bytesOf(v.Size)}, nil
	case v.Status == openstack.ErrorExtending:
		return volume.ExpandResult{}, volume.Errorf(volume.ErrNeedsRepair, "%s; an operator of the cloud must reset the state of %s", c.failure(ctx, "grow the volume", id).Error(), id)
	case openstack.RefusedForStatus(refusal):
		return volume.ExpandResult{}, volume.Errorf(volume.ErrConflict, "Cinder volume %s is %s, and can grow only while it is available or in use: %s", id, v.Status, refusal.Error())
	case refusal != nil:
		return volume.ExpandResult{}, refusal
	}
	// Cinder accepted the request, and has finished with it at the old size.
	return volume.ExpandResult{}, volume.NoEffect(c.failure(ctx, "grow the volume", id))
}

// ExpandNode implements [volume.NodeExpander].
func (p *Plugin) ExpandNode(ctx context.Context, req volume.ExpandNodeRequest) error {
	if err := p.node.awaitSize(ctx, req); err != nil {
		return err
	}
	return p.Mounter.ExpandNode(ctx, req)
}
