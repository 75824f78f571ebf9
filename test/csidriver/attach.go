package main

import (
	"context"
	"maps"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/test/internal/csistate"
)

func publishContext(id, node string) map[string]string {
	return map[string]string{"grant": id + " for " + node}
}

// use returns what the node has of v, which may be nothing yet.
func use(v *csistate.Volume, node string) *csistate.Use {
	if v.Uses == nil {
		v.Uses = map[string]*csistate.Use{}
	}
	if v.Uses[node] == nil {
		v.Uses[node] = new(csistate.Use)
	}
	return v.Uses[node]
}

// holder names a node, other than the given one, that has v.
func holder(v *csistate.Volume, except string) string {
	for node, u := range v.Uses {
		if node != except && u.Active() {
			return node
		}
	}
	return ""
}

// publishedTo returns the nodes that have v, if the driver tells them.
func (d *driver) publishedTo(v *csistate.Volume) (nodes []string) {
	for node, u := range v.Uses {
		if u.Attached && d.has("LIST_VOLUMES_PUBLISHED_NODES") {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func exclusive(c *pb.VolumeCapability) bool {
	return c.GetAccessMode().GetMode() <= pb.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
}

func readerOnly(c *pb.VolumeCapability) bool {
	mode := c.GetAccessMode().GetMode()
	return mode == pb.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY || mode == pb.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
}

// forced reports whether the request takes the volume away with no cleanup.
func forced(req *pb.ControllerUnpublishVolumeRequest) bool {
	return req.GetNodeId() == "" || req.GetReason() > pb.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED
}

func (d *driver) nodesOf(v *csistate.Volume, req *pb.ControllerUnpublishVolumeRequest) []string {
	if req.GetNodeId() == "" && !d.Options.NeedsNodeID {
		return slices.Collect(maps.Keys(v.Uses))
	}
	return []string{req.GetNodeId()}
}

func (d *driver) ControllerPublishVolume(_ context.Context, req *pb.ControllerPublishVolumeRequest) (*pb.ControllerPublishVolumeResponse, error) {
	v, err := d.volume(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	node := req.GetNodeId()
	u := use(v, node)
	var attached int64
	for _, other := range d.Volumes {
		if other != v && use(other, node).Attached {
			attached++
		}
	}
	switch other := holder(v, node); {
	case !slices.Contains(d.Nodes, node):
		return nil, status.Errorf(codes.NotFound, "no node %s", node)
	case u.Attached && u.ReadOnly != req.GetReadonly():
		return nil, status.Error(codes.AlreadyExists, "published with another readonly flag")
	case other != "" && exclusive(req.GetVolumeCapability()) && !d.Options.Trusting:
		return nil, d.refuse(codes.FailedPrecondition, "published to node %s", other)
	case d.Options.MaxVolumes > 0 && attached >= d.Options.MaxVolumes:
		return nil, status.Errorf(codes.ResourceExhausted, "node %s has all the volumes it can take", node)
	}
	u.Attached, u.Fenced, u.ReadOnly, u.Exclusive = true, false, req.GetReadonly(), exclusive(req.GetVolumeCapability())
	return &pb.ControllerPublishVolumeResponse{PublishContext: publishContext(req.GetVolumeId(), node)}, nil
}

// ControllerUnpublishVolume fails all further I/O of a node that still has the device.
func (d *driver) ControllerUnpublishVolume(_ context.Context, req *pb.ControllerUnpublishVolumeRequest) (*pb.ControllerUnpublishVolumeResponse, error) {
	if v := d.Volumes[req.GetVolumeId()]; v != nil {
		for _, node := range d.nodesOf(v, req) {
			if err := d.diskOf(req.GetVolumeId(), node).cutOff(); err != nil {
				return nil, err
			}
			u := use(v, node)
			u.Attached, u.Fenced = false, u.Fenced || forced(req)
		}
	}
	return &pb.ControllerUnpublishVolumeResponse{}, nil
}
