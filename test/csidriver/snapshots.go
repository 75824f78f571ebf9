package main

import (
	"cmp"
	"context"
	"maps"
	"os"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth-volumes/berth/test/internal/csistate"
)

// CreateSnapshot says "ready" only when it is asked again, unless it is ready at once.
func (d *driver) CreateSnapshot(_ context.Context, req *pb.CreateSnapshotRequest) (*pb.CreateSnapshotResponse, error) {
	id, source := idFor("snap", req.GetName()), req.GetSourceVolumeId()
	snapshot, ready := d.Snapshots[id]
	if !ready {
		v, err := d.volume(source)
		if err == nil {
			err = d.cut(v, req, id)
		}
		if err != nil {
			return nil, err
		}
		snapshot = &csistate.Snapshot{Source: source, Size: v.Size, Parameters: req.GetParameters()}
		d.Snapshots[id], ready = snapshot, d.Options.ReadyAtOnce
	}
	if snapshot.Source != source || !maps.Equal(snapshot.Parameters, req.GetParameters()) {
		return nil, status.Error(codes.AlreadyExists, "the name is taken by a snapshot of another volume, or with other parameters")
	}
	info, err := os.Stat(d.data(id))
	if err != nil {
		return nil, err
	}
	size := snapshot.Size
	if d.Options.ArchiveSizes {
		size = cmp.Or(info.Size(), 1)
	}
	return &pb.CreateSnapshotResponse{Snapshot: &pb.Snapshot{
		SnapshotId: id, SourceVolumeId: source, SizeBytes: size, CreationTime: timestamppb.New(info.ModTime()), ReadyToUse: ready,
	}}, nil
}

// cut copies v to the snapshot with the given id.
func (d *driver) cut(v *csistate.Volume, req *pb.CreateSnapshotRequest, id string) error {
	needs := d.Options.SnapshotNeeds
	if needs == nil && holder(v, "") != "" {
		needs = d.Options.AttachedSnapshotNeeds
	}
	for key, value := range needs {
		if req.GetParameters()[key] != value {
			return d.refuse(codes.InvalidArgument, "the snapshot needs the parameter %s", key)
		}
	}
	if target := use(v, d.node).Target; d.Options.Freezes && target != "" {
		if err := freeze(target); err != nil {
			return err
		}
	}
	return copyData(d.data(req.GetSourceVolumeId()), d.data(id))
}

// snapshotsOf returns the snapshots of the volume with the given id.
func (d *driver) snapshotsOf(source string) (entries []*pb.ListSnapshotsResponse_Entry) {
	for id, snapshot := range d.Snapshots {
		if snapshot.Source == source {
			entries = append(entries, &pb.ListSnapshotsResponse_Entry{Snapshot: &pb.Snapshot{SnapshotId: id, SourceVolumeId: source, ReadyToUse: true}})
		}
	}
	return entries
}

// ListSnapshots lists only by source volume.
func (d *driver) ListSnapshots(_ context.Context, req *pb.ListSnapshotsRequest) (*pb.ListSnapshotsResponse, error) {
	return &pb.ListSnapshotsResponse{Entries: d.snapshotsOf(req.GetSourceVolumeId())}, nil
}

func (d *driver) DeleteSnapshot(_ context.Context, req *pb.DeleteSnapshotRequest) (*pb.DeleteSnapshotResponse, error) {
	if id := req.GetSnapshotId(); d.Snapshots[id] != nil {
		if err := os.RemoveAll(d.data(id)); err != nil {
			return nil, err
		}
		delete(d.Snapshots, id)
	}
	return &pb.DeleteSnapshotResponse{}, nil
}
