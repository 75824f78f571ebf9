package cinder

import (
	"context"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

func (c *cloud) snapshots() tagged[openstack.Snapshot] {
	return tagged[openstack.Snapshot]{cloud: c, kind: "snapshot", common: snapshotResource,
		get: c.Snapshot, search: c.SnapshotsWith, remove: c.DeleteSnapshot,
		checkFree: func(context.Context, openstack.Snapshot) error { return nil }} // only the backend knows
}

// CreateSnapshot implements [volume.Snapshotter]. It returns a snapshot that is
// ready, as Cinder tells of no earlier moment when the contents are fixed.
func (p *Plugin) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (_ volume.Snapshot, err error) {
	ctx, done := openstack.Track(ctx, &err)
	defer done()
	c := p.cloud(req.Volume.Secrets.Provision)
	made, err := c.snapshots().ensure(ctx, req.Tags.Token, func() (openstack.Snapshot, error) {
		return c.CreateSnapshot(ctx, snapshots.CreateOpts{Name: req.Tags.Name, VolumeID: req.Volume.Handle, Force: true, Metadata: metadataOf(req.Tags)})
	})
	if err != nil {
		return volume.Snapshot{}, err
	}
	return volume.Snapshot{Handle: made.ID, Size: bytesOf(made.Size), Ready: true}, nil
}

// DeleteSnapshot implements [volume.Snapshotter].
func (p *Plugin) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) (err error) {
	ctx, done := openstack.Track(ctx, &err)
	defer done()
	return p.cloud(req.Snapshot.Source.Secrets.Provision).snapshots().deleteAll(ctx, req.Snapshot.Handle, req.Snapshot.Tags.Token)
}
