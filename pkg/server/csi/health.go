package csi

import (
	"cmp"
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (n *node) NodeGetVolumeStats(ctx context.Context, req *pb.NodeGetVolumeStatsRequest) (*pb.NodeGetVolumeStatsResponse, error) {
	v, err := n.volumeAt(ctx, req.GetVolumeId(), req.GetVolumePath(), true)
	if err != nil {
		return nil, err
	}
	stats := cmp.Or(v.Stats, &volume.Stats{Health: volume.Healthy, Bytes: volume.Usage{Total: v.Size}})
	if stats.Bytes.Total == 0 && stats.Health != volume.Healthy {
		return nil, volume.Errorf(volume.ErrUnavailable, "volume %s is %s: %s", v.Name, stats.Health, stats.Detail)
	}
	usage := func(unit pb.VolumeUsage_Unit, u volume.Usage) *pb.VolumeUsage {
		return &pb.VolumeUsage{Unit: unit, Total: u.Total, Used: u.Used, Available: u.Available}
	}
	reply := &pb.NodeGetVolumeStatsResponse{Usage: []*pb.VolumeUsage{usage(pb.VolumeUsage_BYTES, stats.Bytes)}}
	if stats.Inodes.Total > 0 {
		reply.Usage = append(reply.Usage, usage(pb.VolumeUsage_INODES, stats.Inodes))
	}
	return reply, nil
}

func (n *node) NodeGetVolumeHealth(ctx context.Context, req *pb.NodeGetVolumeHealthRequest) (*pb.NodeGetVolumeHealthResponse, error) {
	health, err := n.healthOf(ctx, req.GetVolumeId(), manager.GetRequest{Stats: true})
	return &pb.NodeGetVolumeHealthResponse{VolumeHealth: health}, err
}

func (c controller) ControllerGetVolumeHealth(ctx context.Context, req *pb.ControllerGetVolumeHealthRequest) (*pb.ControllerGetVolumeHealthResponse, error) {
	health, err := c.healthOf(ctx, req.GetVolumeId(), manager.GetRequest{CheckBackend: true})
	return &pb.ControllerGetVolumeHealthResponse{VolumeHealth: health}, err
}

// healthOf reports a volume's condition, as far as the question finds it out.
func (d *driver) healthOf(ctx context.Context, id string, question manager.GetRequest) (*pb.VolumeHealth, error) {
	v, err := d.find(ctx, id)
	if question.Volume = v.Name; err == nil {
		v, err = d.m.Get(ctx, question)
	}
	health, stats := &pb.VolumeHealth{VolumeId: id}, cmp.Or(v.Stats, &volume.Stats{})
	report := func(status pb.VolumeHealthErrorType, reason string) {
		message := advice.Reword(cmp.Or(stats.Detail, v.LastError), v.Remedies...)
		health.HealthStatuses = []*pb.VolumeHealth_VolumeHealthEntry{{Status: status, Reason: reason, Message: message}}
	}
	switch {
	case v.State == manager.StateMissing || stats.Health == volume.HealthMissing:
		report(pb.VolumeHealthErrorType_DATA_LOSS, "Missing")
	case v.State == manager.StateNeedsRepair:
		report(pb.VolumeHealthErrorType_INACCESSIBLE, "NeedsRepair")
	case v.State == manager.StateDamaged || v.State == manager.StateUnsupported:
		report(pb.VolumeHealthErrorType_INACCESSIBLE, "UnusableRecord")
	case stats.Health == volume.HealthDead:
		report(pb.VolumeHealthErrorType_INACCESSIBLE, "Dead")
	case stats.Health == volume.HealthReadOnly:
		report(pb.VolumeHealthErrorType_DEGRADED, "ReadOnly")
	case stats.Health == volume.HealthUnknown:
		err = volume.Errorf(volume.ErrUnavailable, "cannot tell how volume %s is: %s", v.Name, stats.Detail)
	}
	return health, err
}
