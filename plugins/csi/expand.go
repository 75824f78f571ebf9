package csi

import (
	"cmp"
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

var expandClasses = classes{codes.FailedPrecondition: volume.ErrInUse, codes.ResourceExhausted: volume.ErrNoSpace}

// Expand implements [volume.Expander] with ControllerExpandVolume. If only the
// node service grows volumes, it leaves the work to ExpandNode.
func (p *Plugin) Expand(ctx context.Context, req volume.ExpandRequest) (volume.ExpandResult, error) {
	controller, err := p.controller.reach(ctx)
	if err != nil {
		return volume.ExpandResult{}, err
	}
	if !controller.has(canExpand) {
		node, err := p.node.reach(ctx)
		if err == nil && !node.expandsAlone() {
			err = unsupported(node.abilities, "grow volumes")
		}
		return volume.ExpandResult{Size: req.Size}, err
	}
	v := req.Volume
	c, secret, err := p.callFor(ctx, "ControllerExpandVolume", v, v.Secrets.Expand)
	if err != nil {
		return volume.ExpandResult{}, err
	}
	c.classes = expandClasses
	reply, err := invokeAlone(ctx, p.controller, v.Handle, c, func(ctx context.Context, s *session) (*pb.ControllerExpandVolumeResponse, error) {
		return s.ControllerExpandVolume(ctx, &pb.ControllerExpandVolumeRequest{
			VolumeId: v.Handle, CapacityRange: &pb.CapacityRange{RequiredBytes: req.Size}, Secrets: secret, VolumeCapability: capabilityOf(v.Spec),
		})
	})
	if err != nil {
		return volume.ExpandResult{}, err
	}
	size := cmp.Or(reply.GetCapacityBytes(), req.Size) // a share may have no size to tell
	if size < req.Size {
		return volume.ExpandResult{}, volume.Errorf(volume.ErrUnavailable, "CSI ControllerExpandVolume succeeded, but gave %d of %d bytes: see the driver's log", size, req.Size)
	}
	return volume.ExpandResult{Size: size, Complete: !reply.GetNodeExpansionRequired()}, nil
}

// ExpandNode implements [volume.NodeExpander] with NodeExpandVolume, and does
// nothing if the driver does not advertise that.
func (p *Plugin) ExpandNode(ctx context.Context, req volume.ExpandNodeRequest) error {
	node, err := p.node.reach(ctx)
	if err != nil || !node.nodeHas(nodeCanExpand) {
		return err
	}
	if req.Global.Path == "" {
		return volume.NoEffect(volume.Errorf(volume.ErrInUse, "a CSI driver grows only a mounted filesystem: mount the volume to finish"))
	}
	v := req.Volume
	s, err := p.siteOf(v, req.Global.Path)
	if err != nil {
		return err
	}
	c, secret, err := p.callFor(ctx, "NodeExpandVolume", v, v.Secrets.Expand)
	if err != nil {
		return err
	}
	c.classes = expandClasses
	_, err = invokeAlone(ctx, p.node, v.Handle, c, func(ctx context.Context, driver *session) (*pb.NodeExpandVolumeResponse, error) {
		return driver.NodeExpandVolume(ctx, &pb.NodeExpandVolumeRequest{
			VolumeId: v.Handle, VolumePath: p.forDriver(s.Target), StagingTargetPath: p.stagingFor(driver.abilities, s),
			CapacityRange: &pb.CapacityRange{RequiredBytes: v.Size}, VolumeCapability: capabilityOf(v.Spec), Secrets: secret,
		})
	})
	return err
}
