package csi

import (
	"context"
	"math"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

// List implements [volume.Lister] with ListVolumes. CSI lists no names or tags.
func (p *Plugin) List(ctx context.Context, req volume.ListRequest) (volume.ListResult, error) {
	if err := p.require(ctx, canList, "list volumes"); err != nil {
		return volume.ListResult{}, err
	}
	c := call{method: "ListVolumes", classes: classes{codes.NotFound: volume.ErrUnavailable}}
	if req.PageToken != "" {
		c.classes[codes.Aborted] = volume.ErrConflict // the token has expired
	}
	reply, err := invoke(ctx, p.controller, c, func(ctx context.Context, s *session) (*pb.ListVolumesResponse, error) {
		return s.ListVolumes(ctx, &pb.ListVolumesRequest{MaxEntries: int32(min(max(req.PageSize, 0), math.MaxInt32)), StartingToken: req.PageToken})
	})
	result := volume.ListResult{NextPageToken: reply.GetNextToken()}
	for _, entry := range reply.GetEntries() {
		if v := volumeFrom(entry.GetVolume()); v.Handle != "" {
			result.Volumes = append(result.Volumes, v)
		}
	}
	return result, err
}

// Capacity implements [volume.CapacityReporter] with GetCapacity, for volumes
// that this node can reach.
func (p *Plugin) Capacity(ctx context.Context, req volume.CapacityRequest) (volume.Capacity, error) {
	if err := p.require(ctx, canCapacity, "report its capacity"); err != nil {
		return volume.Capacity{}, err
	}
	here, err := p.here(ctx)
	if err != nil {
		return volume.Capacity{}, err
	}
	// A class's spec has not been through Prepare.
	spec, params := req.Spec, splitParameters(req.Spec.Parameters)
	spec.FS = params.fs(spec)
	c := call{method: "GetCapacity", hidden: hiddenText(spec.MountOptions)}
	reply, err := invoke(ctx, p.controller, c, func(ctx context.Context, s *session) (*pb.GetCapacityResponse, error) {
		return s.GetCapacity(ctx, &pb.GetCapacityRequest{VolumeCapabilities: []*pb.VolumeCapability{capabilityOf(spec)}, Parameters: params.driver, AccessibleTopology: here})
	})
	return volume.Capacity{Available: max(reply.GetAvailableCapacity(), 0)}, err
}
