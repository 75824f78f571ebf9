package csi

import (
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-volumes/berth/pkg/volume"
)

// fenceReason tells a driver that the node may still be writing. The safer
// NODE_OUT_OF_SERVICE asserts that it is off, which no caller of the plugin knows.
const fenceReason = pb.ControllerUnpublishVolumeRequest_NODE_CLEANUP_TIMEOUT

// Attach implements [volume.Attacher] with ControllerPublishVolume, and does
// nothing if the driver does not advertise that. A take-over first unpublishes
// the volume from the other nodes, or warns that it cannot.
func (p *Plugin) Attach(ctx context.Context, req volume.AttachRequest) (volume.Attachment, error) {
	s, err := p.controller.reach(ctx)
	if err != nil {
		return volume.Attachment{}, err
	}
	if !s.has(canAttach) {
		if req.TakeOver {
			volume.Warn(ctx, "no node was fenced, as CSI driver "+s.name+" cannot take a volume away: "+checkOthers)
		}
		return volume.Attachment{}, nil
	}
	nodeID, err := p.node.ownID(ctx, req.NodeID)
	if err != nil {
		return volume.Attachment{}, err
	}
	v := req.Volume
	c, secret, err := p.caller.callFor(ctx, "ControllerPublishVolume", v, v.Secrets.Attach)
	if err != nil {
		return volume.Attachment{}, err
	}
	takesOver := req.TakeOver && !v.Access.MultiNode()
	if takesOver {
		if err := p.controller.takeOver(ctx, s.abilities, v, nodeID, p.node.has); err != nil {
			return volume.Attachment{}, err
		}
	} else if req.TakeOver {
		volume.Warn(ctx, "no node was fenced, as the volume's access mode lets several nodes have it")
	}
	reply, err := invokeAlone(ctx, p.controller.link, v.Handle, c, func(ctx context.Context, s *session) (*pb.ControllerPublishVolumeResponse, error) {
		return s.ControllerPublishVolume(ctx, &pb.ControllerPublishVolumeRequest{
			VolumeId: v.Handle, NodeId: nodeID, VolumeCapability: capabilityOf(v.Spec),
			Readonly: req.ReadOnly && s.has(canAttachReadOnly), Secrets: secret, VolumeContext: v.Context,
		})
	})
	if takesOver {
		err = afterEffects(err)
	} else if !v.Access.MultiNode() {
		err = p.controller.nameHolder(ctx, s.abilities, v, nodeID, err)
	}
	return volume.Attachment{Context: reply.GetPublishContext()}, err
}

// Detach implements [volume.Attacher] with ControllerUnpublishVolume, and does
// nothing if the driver does not advertise that.
func (p *Plugin) Detach(ctx context.Context, req volume.DetachRequest) error {
	s, err := p.controller.reach(ctx)
	if err != nil || !s.has(canAttach) {
		return err
	}
	nodeID, err := p.node.ownID(ctx, req.NodeID)
	if err != nil {
		return err
	}
	return p.controller.unpublishFrom(ctx, req.Volume, nodeID, pb.ControllerUnpublishVolumeRequest_NODE_CLEANUP_SUCCEEDED)
}

// Fence implements [volume.Fencer] with ControllerUnpublishVolume for the
// holder's node id. That stops the holder's writes only if the driver sees to it.
func (p *Plugin) Fence(ctx context.Context, req volume.FenceRequest) error {
	if err := p.controller.require(ctx, canAttach, "take a volume from a node, as it has no controller publish"); err != nil {
		return err
	}
	if req.NodeID == "" { // to the driver, that would mean every node
		return volume.NoEffect(volume.Errorf(volume.ErrUnsupported, "node %s recorded no CSI node id, so it cannot be fenced", req.Node))
	}
	return p.controller.unpublishFrom(ctx, req.Volume, req.NodeID, fenceReason)
}

// ownID returns the recorded id of this node, or else its present one.
func (n nodeService) ownID(ctx context.Context, recorded string) (string, error) {
	if recorded != "" {
		return recorded, nil
	}
	s, err := n.reach(ctx)
	if err != nil {
		return "", err
	}
	if s.nodeID == "" {
		return "", unsupported(s.abilities, "attach volumes here, as it gives this node no id: check the driver's settings")
	}
	return s.nodeID, nil
}

func (ctl controllerService) unpublishFrom(ctx context.Context, v volume.Volume, nodeID string, reason pb.ControllerUnpublishVolumeRequest_Reason) error {
	c, secret, err := ctl.callFor(ctx, "ControllerUnpublishVolume", v, v.Secrets.Attach)
	if err != nil {
		return err
	}
	c.classes = undoClasses
	_, err = invokeAlone(ctx, ctl.link, v.Handle, c, func(ctx context.Context, s *session) (*pb.ControllerUnpublishVolumeResponse, error) {
		return s.ControllerUnpublishVolume(ctx, &pb.ControllerUnpublishVolumeRequest{VolumeId: v.Handle, NodeId: nodeID, Secrets: secret, Reason: reason})
	})
	return err
}
