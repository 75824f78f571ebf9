package csi

import (
	"cmp"
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

var expandClasses = classes{
	codes.FailedPrecondition: volume.ErrInUse,
	codes.ResourceExhausted:  volume.ErrNoSpace,
	codes.Internal:           errUnexplained,
	codes.Unknown:            errUnexplained,
}

// Expand implements [volume.Expander] with ControllerExpandVolume. If only the
// node service grows volumes, it uses NodeExpandVolume on one that is mounted,
// and leaves any other to ExpandNode.
func (p *Plugin) Expand(ctx context.Context, req volume.ExpandRequest) (volume.ExpandResult, error) {
	controller, err := p.controller.reach(ctx)
	if err != nil {
		return volume.ExpandResult{}, err
	}
	if !controller.has(canExpand) {
		return p.node.expandAlone(ctx, req)
	}
	v := req.Volume
	c, secret, err := p.caller.callFor(ctx, "ControllerExpandVolume", v, v.Secrets.Expand)
	if err != nil {
		return volume.ExpandResult{}, err
	}
	c.classes = expandClasses
	reply, err := invokeAlone(ctx, p.controller.link, v.Handle, c, func(ctx context.Context, s *session) (*pb.ControllerExpandVolumeResponse, error) {
		return s.ControllerExpandVolume(ctx, &pb.ControllerExpandVolumeRequest{
			VolumeId: v.Handle, CapacityRange: &pb.CapacityRange{RequiredBytes: req.Size}, Secrets: secret, VolumeCapability: capabilityOf(v.Spec),
		})
	})
	if err != nil {
		return volume.ExpandResult{}, err
	}
	size, err := grownSize(c.method, reply.GetCapacityBytes(), req.Size)
	if err != nil || reply.GetNodeExpansionRequired() {
		return volume.ExpandResult{Size: size}, err
	}
	s, err := p.node.siteOf(v, "")
	return volume.ExpandResult{Size: size, Complete: err == nil && s.checkDeviceSize(size) == nil}, nil
}

// grownSize returns the size after a call that succeeded, unless that is too small.
func grownSize(method string, given, asked int64) (int64, error) {
	size := cmp.Or(given, asked) // a share may have no size to tell
	if size < asked {
		return 0, volume.Errorf(volume.ErrUnavailable, "CSI %s succeeded, but gave %d of %d bytes: see the driver's log", method, size, asked)
	}
	return size, nil
}

// expandAlone is Expand with no controller's help. It asks the driver at once
// where it can, so that a size is not recorded before the driver has given it.
func (n nodeService) expandAlone(ctx context.Context, req volume.ExpandRequest) (volume.ExpandResult, error) {
	node, err := n.reach(ctx)
	if err != nil {
		return volume.ExpandResult{}, err
	}
	if !node.expandsAlone() {
		return volume.ExpandResult{}, unsupported(node.abilities, "grow volumes")
	}
	s, err := n.siteOf(req.Volume, "")
	if err != nil {
		return volume.ExpandResult{}, err
	}
	if found, err := s.look(); err != nil || s.Releasing || !s.shows(found) {
		return volume.ExpandResult{Size: req.Size}, nil
	}
	size, err := n.expandAt(ctx, req.Volume, s, req.Size)
	if err == nil {
		size, err = grownSize("NodeExpandVolume", size, req.Size)
	}
	return volume.ExpandResult{Size: size, Complete: true}, cmp.Or(err, s.checkDeviceSize(req.Size))
}

// ExpandNode implements [volume.NodeExpander] with NodeExpandVolume, if the driver
// advertises that. A device behind the volume must then have the volume's size.
func (p *Plugin) ExpandNode(ctx context.Context, req volume.ExpandNodeRequest) error {
	node, err := p.node.reach(ctx)
	if err != nil {
		return err
	}
	v := req.Volume
	s, err := p.node.siteOf(v, req.Global.Path)
	switch {
	case err != nil:
		return err
	case !node.nodeHas(nodeCanExpand):
		return s.checkDeviceSize(v.Size)
	case req.Global.Path == "":
		return volume.NoEffect(volume.Errorf(volume.ErrInUse, "a CSI driver grows only a mounted filesystem: mount the volume to finish"))
	}
	size, err := p.node.expandAt(ctx, v, s, v.Size)
	if err != nil {
		return err
	}
	controller, err := p.controller.describe(ctx)
	// Where a controller has vouched for the size, this may be the filesystem's.
	if err == nil && !controller.has(canExpand) {
		_, err = grownSize("NodeExpandVolume", size, v.Size)
	}
	return cmp.Or(afterEffects(err), s.checkDeviceSize(v.Size))
}

// expandAt calls NodeExpandVolume, and returns the size that it tells, if any.
func (n nodeService) expandAt(ctx context.Context, v volume.Volume, s *site, size int64) (int64, error) {
	c, secret, err := n.callFor(ctx, "NodeExpandVolume", v, cmp.Or(v.Secrets.ExpandNode, v.Secrets.Expand))
	if err != nil {
		return 0, err
	}
	c.classes = expandClasses
	expand := func(ctx context.Context, driver *session) (*pb.NodeExpandVolumeResponse, error) {
		return driver.NodeExpandVolume(ctx, &pb.NodeExpandVolumeRequest{
			VolumeId: v.Handle, VolumePath: n.config.forDriver(s.Target), StagingTargetPath: n.config.stagingFor(driver.abilities, s),
			CapacityRange: &pb.CapacityRange{RequiredBytes: size}, VolumeCapability: capabilityOf(v.Spec), Secrets: secret,
		})
	}
	wasSmall := s.checkDeviceSize(size) != nil
	reply, err := invokeAlone(ctx, n.link, v.Handle, c, expand)
	if err == nil && wasSmall && !s.block && s.checkDeviceSize(size) == nil {
		// A hypervisor may have grown the device just after the driver looked at it.
		reply, err = invokeAlone(ctx, n.link, v.Handle, c, expand)
		err = afterEffects(err)
	}
	return reply.GetCapacityBytes(), err
}
