package csi

import (
	"cmp"
	"context"
	"errors"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// ControllerPublishVolume only checks. The node attaches the volume itself when it
// stages it, under a hold that no other node can take without a fence.
func (c controller) ControllerPublishVolume(ctx context.Context, req *pb.ControllerPublishVolumeRequest) (*pb.ControllerPublishVolumeResponse, error) {
	to := req.GetNodeId()
	u, err := useOf(req.GetVolumeCapability())
	if err := cmp.Or(require("node_id", to), err); err != nil {
		return nil, err
	}
	v, err := c.find(ctx, req.GetVolumeId())
	if err != nil {
		return nil, err
	} else if err := cmp.Or(u.check(v), c.checkNode(ctx, to)); err != nil {
		return nil, withCode(err, volume.ErrUnsupported, codes.InvalidArgument)
	} else if v.LocalTo != "" && v.LocalTo != to {
		return nil, volume.Errorf(volume.ErrConflict, "volume %s is stored on node %s, and only that node can reach it", v.Name, v.LocalTo)
	}
	for _, hold := range v.Nodes {
		if failsOver := hold.Silent && v.Failover > 0; hold.Node != to && !v.Access.MultiNode() && !failsOver {
			return nil, volume.Errorf(volume.ErrConflict, "node %s holds volume %s: unpublish it from there first", hold.Node, v.Name)
		}
	}
	return &pb.ControllerPublishVolumeResponse{}, nil
}

func (c controller) checkNode(ctx context.Context, name string) error {
	if name == c.m.Node() {
		return nil
	}
	known, err := c.m.ListNodes(ctx, manager.ListNodesRequest{})
	if err == nil && !slices.ContainsFunc(known.Nodes, func(n manager.Node) bool { return n.Name == name }) {
		err = volume.Errorf(volume.ErrNotFound, "no node named %.128q shares this node's catalog", name)
	}
	return err
}

// ControllerUnpublishVolume has nothing to do after an orderly unstage. A node that
// still holds the volume is fenced, unless its agent is alive and has claims.
func (c controller) ControllerUnpublishVolume(ctx context.Context, req *pb.ControllerUnpublishVolumeRequest) (*pb.ControllerUnpublishVolumeResponse, error) {
	v, err := c.find(ctx, req.GetVolumeId())
	if errors.Is(err, volume.ErrNotFound) {
		return &pb.ControllerUnpublishVolumeResponse{}, nil
	}
	// Where the plugin cannot fence, the node must be known to be off, or be in nobody's way.
	harmless := req.GetReason() == pb.ControllerUnpublishVolumeRequest_NODE_OUT_OF_SERVICE || v.Access == volume.MultiNodeMultiWriter || v.Access == volume.MultiNodeReaderOnly
	for _, hold := range v.Nodes {
		// What lies on a dead node's own disk is of no use to another.
		if err == nil && cmp.Or(req.GetNodeId(), hold.Node) == hold.Node && (v.LocalTo == "" || v.LocalTo == c.m.Node()) {
			_, err = c.m.Detach(ctx, manager.DetachRequest{Volume: v.Name, Node: hold.Node, Force: hold.Silent && harmless})
		}
	}
	return &pb.ControllerUnpublishVolumeResponse{}, err
}
