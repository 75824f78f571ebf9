package csi

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-volumes/berth/pkg/volume"
)

// secretKey is where a snapshot's context keeps the secret that its parameters named.
const secretKey = "secret"

// CreateSnapshot implements [volume.Snapshotter]. Its parameters are those of a
// VolumeSnapshotClass, so they may name a secret.
func (p *Plugin) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	if err := p.controller.require(ctx, canSnapshot, "take snapshots"); err != nil {
		return volume.Snapshot{}, err
	}
	v, params := req.Volume, splitParameters(req.Parameters)
	named, err := params.snapshotSecret(v.Name)
	if err = cmp.Or(err, checkSpec(volume.Spec{Parameters: params.driver})); err != nil {
		return volume.Snapshot{}, volume.NoEffect(err)
	}
	c, secret, err := p.caller.callFor(ctx, "CreateSnapshot", v, snapshotSecret(named, v))
	if err != nil {
		return volume.Snapshot{}, err
	}
	c.classes = createClasses
	reply, err := invokeAlone(ctx, p.controller.link, v.Handle, c, func(ctx context.Context, s *session) (*pb.CreateSnapshotResponse, error) {
		return s.CreateSnapshot(ctx, &pb.CreateSnapshotRequest{SourceVolumeId: v.Handle, Name: backendName(req.Tags), Parameters: params.driver, Secrets: secret})
	})
	if err != nil {
		return volume.Snapshot{}, err
	}
	made := reply.GetSnapshot()
	if made.GetSnapshotId() == "" {
		return volume.Snapshot{}, volume.Errorf(volume.ErrUnavailable, "CSI CreateSnapshot gave no snapshot id: see the driver's log")
	}
	// Some drivers give the size of an archive, in which the data would not fit.
	snapshot := volume.Snapshot{Handle: made.GetSnapshotId(), Size: max(made.GetSizeBytes(), v.Size), Ready: made.GetReadyToUse()}
	if named != "" {
		snapshot.Context = map[string]string{secretKey: named}
	}
	return snapshot, nil
}

// DeleteSnapshot implements [volume.Snapshotter]. An empty handle gets
// [volume.ErrUnsupported], as in [Plugin.Delete].
func (p *Plugin) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	snapshot := req.Snapshot
	if snapshot.Handle == "" {
		return volume.NoEffect(volume.Errorf(volume.ErrUnsupported, "CSI cannot delete a snapshot without its id"))
	}
	if err := p.controller.require(ctx, canSnapshot, "delete snapshots"); err != nil {
		return err
	}
	c, secret, err := p.caller.callFor(ctx, "DeleteSnapshot", snapshot.Source, snapshotSecret(snapshot.Context[secretKey], snapshot.Source))
	if err != nil {
		return err
	}
	c.classes = deleteClasses
	_, err = invoke(ctx, p.controller.link, c, func(ctx context.Context, s *session) (*pb.DeleteSnapshotResponse, error) {
		return s.DeleteSnapshot(ctx, &pb.DeleteSnapshotRequest{SnapshotId: snapshot.Handle, Secrets: secret})
	})
	return err
}

// hasSnapshots reports whether the driver is known to have snapshots of v, whoever took them.
func (ctl controllerService) hasSnapshots(ctx context.Context, v volume.Volume) bool {
	c, secret, err := ctl.callFor(ctx, "ListSnapshots", v, snapshotSecret("", v))
	if err != nil || ctl.require(ctx, canListSnapshots, "list snapshots") != nil {
		return false
	}
	reply, _ := invoke(ctx, ctl.link, c, func(ctx context.Context, s *session) (*pb.ListSnapshotsResponse, error) {
		return s.ListSnapshots(ctx, &pb.ListSnapshotsRequest{SourceVolumeId: v.Handle, Secrets: secret})
	})
	return slices.ContainsFunc(reply.GetEntries(), func(entry *pb.ListSnapshotsResponse_Entry) bool {
		return entry.GetSnapshot().GetSourceVolumeId() == v.Handle
	})
}

func snapshotSecret(named string, source volume.Volume) string {
	return cmp.Or(named, source.Secrets.Snapshot, source.Secrets.Provision)
}

// snapshotSecret returns the secret that a snapshot's parameters name, if any.
func (p parameters) snapshotSecret(volumeName string) (string, error) {
	for _, key := range slices.Sorted(maps.Keys(p.reserved)) {
		if !strings.HasPrefix(key, "snapshotter-list-secret-") && key != "snapshotter-secret-name" && key != "snapshotter-secret-namespace" {
			return "", volume.Errorf(volume.ErrInvalid, "unknown parameter %q: a snapshot's reserved ones are snapshotter-secret-name and snapshotter-secret-namespace", reservedPrefix+key)
		}
	}
	return p.secretRef("snapshotter-secret", volumeName)
}
