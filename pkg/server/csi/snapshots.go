package csi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (c controller) describeSnapshot(s manager.Snapshot) *pb.Snapshot {
	return &pb.Snapshot{
		SnapshotId: c.idOf(s.ID), SourceVolumeId: c.idOf(s.VolumeID), SizeBytes: s.Size,
		CreationTime: timestamppb.New(s.Created), ReadyToUse: s.State == manager.StateCreated,
	}
}

func (c controller) findSnapshot(ctx context.Context, id string) (manager.Snapshot, error) {
	all, err := c.m.ListSnapshots(ctx, manager.ListSnapshotsRequest{})
	if i := slices.IndexFunc(all.Snapshots, func(s manager.Snapshot) bool { return s.ID != "" && s.ID == bare(id) }); i >= 0 {
		return all.Snapshots[i], nil
	}
	return manager.Snapshot{}, cmp.Or(require("snapshot_id", id), err, c.absent("snapshot", id))
}

// CreateSnapshot gives its parameters to the plugin, but for "no-freeze".
func (c controller) CreateSnapshot(ctx context.Context, req *pb.CreateSnapshotRequest) (*pb.CreateSnapshotResponse, error) {
	_, parameters := splitKeys(req.GetParameters())
	noFreeze, err := strconv.ParseBool(cmp.Or(parameters["no-freeze"], "false"))
	if delete(parameters, "no-freeze"); err != nil {
		return nil, invalid("the parameter no-freeze must be true or false")
	}
	if err := require("name", req.GetName()); err != nil {
		return nil, err
	}
	// A snapshot has no labels, so its name keeps the request from being answered with an operator's.
	name := markedName(req.GetName())
	var s manager.Snapshot
	v, err := c.find(ctx, req.GetSourceVolumeId())
	if err == nil { // A long copy outlasts the orchestrator's patience, and its next call finds the result.
		s, err = c.m.CreateSnapshot(context.WithoutCancel(ctx), manager.CreateSnapshotRequest{Volume: v.Name, Name: name, Parameters: parameters, NoFreeze: noFreeze})
	}
	if err != nil {
		all, _ := c.m.ListSnapshots(ctx, manager.ListSnapshotsRequest{}) // if it fails, the first error stands
		i := slices.IndexFunc(all.Snapshots, func(s manager.Snapshot) bool { return s.Name == name })
		if i < 0 {
			return nil, withCode(err, volume.ErrUnsupported, codes.InvalidArgument)
		}
		// A repeat does not need the source to be there still.
		if s = all.Snapshots[i]; !errors.Is(err, volume.ErrNotFound) || s.VolumeID != bare(req.GetSourceVolumeId()) || s.State != manager.StateCreated {
			return nil, withCode(err, volume.ErrConflict, codes.AlreadyExists)
		}
	}
	made := c.describeSnapshot(s)
	made.SourceVolumeId = req.GetSourceVolumeId()
	return &pb.CreateSnapshotResponse{Snapshot: made}, nil
}

func (c controller) DeleteSnapshot(ctx context.Context, req *pb.DeleteSnapshotRequest) (*pb.DeleteSnapshotResponse, error) {
	s, err := c.findSnapshot(ctx, req.GetSnapshotId())
	if errors.Is(err, volume.ErrNotFound) {
		return &pb.DeleteSnapshotResponse{}, nil
	} else if err == nil {
		_, err = c.m.DeleteSnapshot(ctx, manager.DeleteSnapshotRequest{Name: s.Name, ID: s.ID})
	}
	return &pb.DeleteSnapshotResponse{}, err
}

func (c controller) GetSnapshot(ctx context.Context, req *pb.GetSnapshotRequest) (*pb.GetSnapshotResponse, error) {
	s, err := c.findSnapshot(ctx, req.GetSnapshotId())
	return &pb.GetSnapshotResponse{Snapshot: c.describeSnapshot(s)}, err
}

func (c controller) ListSnapshots(ctx context.Context, req *pb.ListSnapshotsRequest) (*pb.ListSnapshotsResponse, error) {
	all, err := c.m.ListSnapshots(ctx, manager.ListSnapshotsRequest{})
	if err != nil {
		return nil, err
	}
	wanted := slices.DeleteFunc(all.Snapshots, func(s manager.Snapshot) bool {
		return s.Handle == "" || bare(cmp.Or(req.GetSnapshotId(), s.ID)) != s.ID || bare(cmp.Or(req.GetSourceVolumeId(), s.VolumeID)) != s.VolumeID
	})
	snapshots, next, err := page(wanted, func(s manager.Snapshot) string { return s.Name }, req.GetStartingToken(), req.GetMaxEntries())
	reply := &pb.ListSnapshotsResponse{NextToken: next}
	for _, s := range snapshots {
		reply.Entries = append(reply.Entries, &pb.ListSnapshotsResponse_Entry{Snapshot: c.describeSnapshot(s)})
	}
	return reply, err
}
