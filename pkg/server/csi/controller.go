package csi

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

type controller struct {
	pb.UnimplementedControllerServer
	*driver
}

func (c controller) describe(v manager.Volume) *pb.Volume {
	out := &pb.Volume{VolumeId: c.idOf(v.ID), CapacityBytes: v.Size}
	places := v.Topology
	if !c.clustered() {
		places = []volume.Topology{{nodeKey: c.m.Node()}}
	} else if v.LocalTo != "" {
		places = []volume.Topology{{nodeKey: v.LocalTo}}
	}
	for _, place := range places {
		out.AccessibleTopology = append(out.AccessibleTopology, &pb.Topology{Segments: place})
	}
	if id := v.Labels[snapshotLabel]; id != "" {
		out.ContentSource = &pb.VolumeContentSource{Type: &pb.VolumeContentSource_Snapshot{Snapshot: &pb.VolumeContentSource_SnapshotSource{SnapshotId: id}}}
	} else if id := v.Labels[cloneLabel]; id != "" {
		out.ContentSource = &pb.VolumeContentSource{Type: &pb.VolumeContentSource_Volume{Volume: &pb.VolumeContentSource_VolumeSource{VolumeId: id}}}
	}
	return out
}

func (c controller) DeleteVolume(ctx context.Context, req *pb.DeleteVolumeRequest) (*pb.DeleteVolumeResponse, error) {
	v, err := c.find(ctx, req.GetVolumeId())
	if errors.Is(err, volume.ErrNotFound) {
		return &pb.DeleteVolumeResponse{}, nil
	} else if err != nil {
		return nil, err
	}
	result, err := c.m.Delete(ctx, manager.DeleteRequest{Volume: v.Name, ID: v.ID, Reclaim: true})
	if err == nil && !result.Existed { // it may have been renamed just now
		err = volume.Errorf(volume.ErrInProgress, "volume %s has just changed: try again", v.Name)
	}
	return &pb.DeleteVolumeResponse{}, err
}

func (c controller) ValidateVolumeCapabilities(ctx context.Context, req *pb.ValidateVolumeCapabilitiesRequest) (*pb.ValidateVolumeCapabilitiesResponse, error) {
	if len(req.GetVolumeCapabilities()) == 0 {
		return nil, require("volume_capabilities", "")
	}
	v, err := c.find(ctx, req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	for _, capability := range req.GetVolumeCapabilities() {
		if u, err := useOf(capability); err != nil {
			return nil, err
		} else if err := u.check(v); err != nil {
			return &pb.ValidateVolumeCapabilitiesResponse{Message: advice.Text(err)}, nil
		}
	}
	return &pb.ValidateVolumeCapabilitiesResponse{Confirmed: &pb.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeCapabilities: req.GetVolumeCapabilities(), VolumeContext: req.GetVolumeContext(),
	}}, nil
}

func (c controller) ControllerGetVolume(ctx context.Context, req *pb.ControllerGetVolumeRequest) (*pb.ControllerGetVolumeResponse, error) {
	v, err := c.find(ctx, req.GetVolumeId())
	return &pb.ControllerGetVolumeResponse{Volume: c.describe(v), Status: &pb.ControllerGetVolumeResponse_VolumeStatus{}}, err
}

func (c controller) ListVolumes(ctx context.Context, req *pb.ListVolumesRequest) (*pb.ListVolumesResponse, error) {
	all, err := c.m.List(ctx, manager.ListRequest{})
	if err != nil {
		return nil, err
	}
	lasting := slices.DeleteFunc(all.Volumes, func(v manager.Volume) bool {
		return v.ID == "" || v.Scratch || v.Inline || v.State == manager.StateCreating
	})
	volumes, next, err := page(lasting, func(v manager.Volume) string { return v.Name }, req.GetStartingToken(), req.GetMaxEntries())
	reply := &pb.ListVolumesResponse{NextToken: next}
	for _, v := range volumes {
		reply.Entries = append(reply.Entries, &pb.ListVolumesResponse_Entry{Volume: c.describe(v)})
	}
	return reply, err
}

// page returns one page of a list that is sorted by name. A token has the name to
// go on from, so it stays good whatever comes and goes.
func page[T any](all []T, name func(T) string, token string, most int32) (part []T, next string, err error) {
	const prefix = "from:"
	from, ours := strings.CutPrefix(token, prefix)
	if most < 0 {
		return nil, "", invalid("max_entries cannot be negative")
	} else if token != "" && !ours {
		return nil, "", status.Error(codes.Aborted, "starting_token is not one that a list gave: start again")
	}
	start, _ := slices.BinarySearchFunc(all, from, func(item T, from string) int { return cmp.Compare(name(item), from) })
	if part = all[start:]; most == 0 || len(part) <= int(most) {
		return part, "", nil
	}
	return part[:most], prefix + name(part[most]), nil
}

func (c controller) GetCapacity(ctx context.Context, req *pb.GetCapacityRequest) (*pb.GetCapacityResponse, error) {
	o, err := c.offer(ctx)
	if err != nil {
		return nil, err
	}
	r, err := o.parse(req.GetParameters())
	if err != nil {
		return nil, err
	}
	plugin, class := o.choose(r)
	if !slices.Contains(plugin.Capabilities, volume.CanCapacity) {
		return nil, invalid("the parameters name no class or plugin that can tell its capacity")
	} else if !o.reaches(plugin, req.GetAccessibleTopology()) {
		return &pb.GetCapacityResponse{}, nil
	}
	result, err := c.m.Capacity(ctx, manager.CapacityRequest{Class: class.Name})
	i := slices.IndexFunc(result.Classes, func(row manager.ClassCapacity) bool { return row.Plugin == plugin.Name })
	if i < 0 {
		return nil, cmp.Or(err, volume.Errorf(volume.ErrUnavailable, "the configuration has just changed: try again"))
	}
	row := result.Classes[i]
	if row.Error != "" {
		return nil, status.Error(codes.Unavailable, row.Error)
	} else if row.Unlimited {
		row.Available = math.MaxInt64
	}
	return &pb.GetCapacityResponse{AvailableCapacity: row.Available}, nil
}

// ControllerExpandVolume grows the filesystem too, on whichever node has it.
func (c controller) ControllerExpandVolume(ctx context.Context, req *pb.ControllerExpandVolumeRequest) (*pb.ControllerExpandVolumeResponse, error) {
	if req.GetCapacityRange() == nil {
		return nil, require("capacity_range", "")
	}
	v, err := c.find(ctx, req.GetVolumeId())
	if err == nil {
		v, err = c.grow(ctx, v, req.GetCapacityRange())
	}
	return &pb.ControllerExpandVolumeResponse{CapacityBytes: v.Size}, err
}

// grow leaves a volume that is large enough at its size.
func (d *driver) grow(ctx context.Context, v manager.Volume, sizes *pb.CapacityRange) (manager.Volume, error) {
	size := max(v.Size, sizes.GetRequiredBytes())
	if err := checkSize(size, sizes); err != nil {
		return v, err
	}
	v, err := d.m.Expand(ctx, manager.ExpandRequest{Volume: v.Name, Size: size})
	return v, withCode(withCode(err, volume.ErrInvalid, codes.OutOfRange), volume.ErrUnsupported, codes.InvalidArgument)
}
