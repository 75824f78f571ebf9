package main

import (
	"context"
	"os"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth-volumes/berth/test/internal/csistate"
)

// CreateSnapshot says "ready" only when it is asked again.
func (d *driver) CreateSnapshot(_ context.Context, req *pb.CreateSnapshotRequest) (*pb.CreateSnapshotResponse, error) {
	id, source := idFor("snap", req.GetName()), req.GetSourceVolumeId()
	snapshot, ready := d.Snapshots[id]
	if !ready {
		v, err := d.volume(source)
		if err == nil {
			err = copyImage(d.data(source), d.data(id))
		}
		if err != nil {
			return nil, err
		}
		snapshot = &csistate.Snapshot{Source: source, Size: v.Size}
		d.Snapshots[id] = snapshot
	}
	if snapshot.Source != source {
		return nil, status.Error(codes.AlreadyExists, "the name is taken by another volume's snapshot")
	}
	info, err := os.Stat(d.data(id))
	if err != nil {
		return nil, err
	}
	return &pb.CreateSnapshotResponse{Snapshot: &pb.Snapshot{
		SnapshotId: id, SourceVolumeId: source, SizeBytes: snapshot.Size, CreationTime: timestamppb.New(info.ModTime()), ReadyToUse: ready,
	}}, nil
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
