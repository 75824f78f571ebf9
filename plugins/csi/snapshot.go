package csi

import (
	"cmp"
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-volumes/berth/pkg/volume"
)

// CreateSnapshot implements [volume.Snapshotter].
func (p *Plugin) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	if err := p.require(ctx, canSnapshot, "take snapshots"); err != nil {
		return volume.Snapshot{}, err
	}
	v := req.Volume
	c, secret, err := p.callFor(ctx, "CreateSnapshot", v, snapshotSecret(v))
	if err != nil {
		return volume.Snapshot{}, err
	}
	c.classes = createClasses
	reply, err := invokeAlone(ctx, p.controller, v.Handle, c, func(ctx context.Context, s *session) (*pb.CreateSnapshotResponse, error) {
		return s.CreateSnapshot(ctx, &pb.CreateSnapshotRequest{SourceVolumeId: v.Handle, Name: backendName(req.Tags), Secrets: secret})
	})
	if err != nil {
		return volume.Snapshot{}, err
	}
	made := reply.GetSnapshot()
	if made.GetSnapshotId() == "" {
		return volume.Snapshot{}, volume.Errorf(volume.ErrUnavailable, "CSI CreateSnapshot gave no snapshot id: see the driver's log")
	}
	return volume.Snapshot{Handle: made.GetSnapshotId(), Size: max(made.GetSizeBytes(), 0), Ready: made.GetReadyToUse()}, nil
}

// DeleteSnapshot implements [volume.Snapshotter]. An empty handle gets
// [volume.ErrUnsupported], as in [Plugin.Delete].
func (p *Plugin) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	snapshot := req.Snapshot
	if snapshot.Handle == "" {
		return volume.NoEffect(volume.Errorf(volume.ErrUnsupported, "CSI cannot delete a snapshot without its id"))
	}
	if err := p.require(ctx, canSnapshot, "delete snapshots"); err != nil {
		return err
	}
	c, secret, err := p.callFor(ctx, "DeleteSnapshot", snapshot.Source, snapshotSecret(snapshot.Source))
	if err != nil {
		return err
	}
	c.classes = deleteClasses
	_, err = invoke(ctx, p.controller, c, func(ctx context.Context, s *session) (*pb.DeleteSnapshotResponse, error) {
		return s.DeleteSnapshot(ctx, &pb.DeleteSnapshotRequest{SnapshotId: snapshot.Handle, Secrets: secret})
	})
	return err
}

func snapshotSecret(source volume.Volume) string {
	return cmp.Or(source.Secrets.Snapshot, source.Secrets.Provision)
}
