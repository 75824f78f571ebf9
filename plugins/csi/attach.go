package csi

import (
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Attach implements [volume.Attacher] with ControllerPublishVolume, and does
// nothing if the driver does not advertise that.
func (p *Plugin) Attach(ctx context.Context, req volume.AttachRequest) (volume.Attachment, error) {
	s, err := p.controller.reach(ctx)
	if err != nil || !s.has(canAttach) {
		return volume.Attachment{}, err
	}
	nodeID, err := p.ownNodeID(ctx, req.NodeID)
	if err != nil {
		return volume.Attachment{}, err
	}
	v := req.Volume
	c, secret, err := p.callFor(ctx, "ControllerPublishVolume", v, v.Secrets.Attach)
	if err != nil {
		return volume.Attachment{}, err
	}
	publish := func() (*pb.ControllerPublishVolumeResponse, error) {
		return invokeAlone(ctx, p.controller, v.Handle, c, func(ctx context.Context, s *session) (*pb.ControllerPublishVolumeResponse, error) {
			return s.ControllerPublishVolume(ctx, &pb.ControllerPublishVolumeRequest{
				VolumeId: v.Handle, NodeId: nodeID, VolumeCapability: capabilityOf(v.Spec),
				Readonly: req.ReadOnly && s.has(canAttachReadOnly), Secrets: secret, VolumeContext: v.Context,
			})
		})
	}
	reply, err := publish()
	if req.TakeOver && !v.Access.MultiNode() && codeOf(err) == codes.FailedPrecondition {
		// CSI does not name the one holder, but no node id means all of them.
		if err = p.unpublishFrom(ctx, v, "", pb.ControllerUnpublishVolumeRequest_UNKNOWN); err == nil {
			reply, err = publish()
		}
		err = afterEffects(err)
	}
	if err != nil {
		return volume.Attachment{}, err
	}
	return volume.Attachment{Context: reply.GetPublishContext()}, nil
}

// Detach implements [volume.Attacher] with ControllerUnpublishVolume, and does
// nothing if the driver does not advertise that.
func (p *Plugin) Detach(ctx context.Context, req volume.DetachRequest) error {
	s, err := p.controller.reach(ctx)
	if err != nil || !s.has(canAttach) {
		return err
	}
	nodeID, err := p.ownNodeID(ctx, req.NodeID)
	if err != nil {
		return err
	}
	return p.unpublishFrom(ctx, req.Volume, nodeID, pb.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED)
}

// Fence implements [volume.Fencer] with ControllerUnpublishVolume for the
// holder's node id. That stops the holder's writes only if the driver sees to it.
func (p *Plugin) Fence(ctx context.Context, req volume.FenceRequest) error {
	if err := p.require(ctx, canAttach, "take a volume from a node, as it has no controller publish"); err != nil {
		return err
	}
	if req.NodeID == "" { // to the driver, that would mean every node
		return volume.NoEffect(volume.Errorf(volume.ErrUnsupported, "node %s recorded no CSI node id, so it cannot be fenced", req.Node))
	}
	return p.unpublishFrom(ctx, req.Volume, req.NodeID, pb.ControllerUnpublishVolumeRequest_NODE_CLEANUP_TIMEOUT)
}

// ownNodeID returns the recorded id of this node, or else its present one.
func (p *Plugin) ownNodeID(ctx context.Context, recorded string) (string, error) {
	if recorded != "" {
		return recorded, nil
	}
	s, err := p.node.reach(ctx)
	if err != nil {
		return "", err
	}
	if s.nodeID == "" {
		return "", unsupported(s.abilities, "attach volumes here, as it gives this node no id: check the driver's settings")
	}
	return s.nodeID, nil
}

func (p *Plugin) unpublishFrom(ctx context.Context, v volume.Volume, nodeID string, reason pb.ControllerUnpublishVolumeRequest_Reason) error {
	c, secret, err := p.callFor(ctx, "ControllerUnpublishVolume", v, v.Secrets.Attach)
	if err != nil {
		return err
	}
	c.classes = undoClasses
	_, err = invokeAlone(ctx, p.controller, v.Handle, c, func(ctx context.Context, s *session) (*pb.ControllerUnpublishVolumeResponse, error) {
		return s.ControllerUnpublishVolume(ctx, &pb.ControllerUnpublishVolumeRequest{VolumeId: v.Handle, NodeId: nodeID, Secrets: secret, Reason: reason})
	})
	return err
}
