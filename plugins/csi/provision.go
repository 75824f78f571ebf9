package csi

import (
	"context"
	"errors"
	"maps"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

// require fails with ErrUnsupported unless the controller has the capability.
func (ctl controllerService) require(ctx context.Context, capability pb.ControllerServiceCapability_RPC_Type, what string) error {
	s, err := ctl.reach(ctx)
	if err == nil && !s.has(capability) {
		return unsupported(s.abilities, what)
	}
	return err
}

// here returns this node's topology, or nil if the driver has none.
func (p *Plugin) here(ctx context.Context) (*pb.Topology, error) {
	controller, err := p.controller.reach(ctx)
	if err != nil || !controller.hasTopology {
		return nil, err
	}
	node, err := p.node.reach(ctx)
	if err != nil || len(node.topology) == 0 {
		return nil, err
	}
	return &pb.Topology{Segments: node.topology}, nil
}

// Provision implements [volume.Provisioner] with CreateVolume. It asks for a
// volume that this node can reach. One that is not what was asked for is
// returned beside the error, for the manager to delete. With NoWait, a copy that
// the driver answers with ABORTED is in progress.
func (p *Plugin) Provision(ctx context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	if err := p.controller.require(ctx, canCreate, "create volumes: import an existing one"); err != nil {
		return volume.Volume{}, err
	}
	source, err := p.controller.sourceOf(ctx, req)
	if err != nil {
		return volume.Volume{}, err
	}
	here, err := p.here(ctx)
	if err != nil {
		return volume.Volume{}, err
	}
	c, secret, err := p.caller.callFor(ctx, "CreateVolume", volume.Volume{Name: req.Tags.Name, Spec: req.Spec}, req.Spec.Secrets.Provision)
	if err != nil {
		return volume.Volume{}, err
	}
	if c.classes = createClasses; req.NoWait && source != nil {
		c.classes = maps.Clone(createClasses)
		c.classes[codes.Aborted] = volume.ErrInProgress
	}
	request := &pb.CreateVolumeRequest{
		Name:                backendName(req.Tags),
		VolumeCapabilities:  []*pb.VolumeCapability{capabilityOf(req.Spec)},
		Parameters:          withNames(req.Spec.Parameters, req.Tags),
		Secrets:             secret,
		VolumeContentSource: source,
	}
	if req.Size > 0 {
		request.CapacityRange = &pb.CapacityRange{RequiredBytes: req.Size}
	}
	if here != nil {
		request.AccessibilityRequirements = &pb.TopologyRequirement{Requisite: []*pb.Topology{here}, Preferred: []*pb.Topology{here}}
	}
	busy := request.Name
	if req.Clone != nil {
		busy = req.Clone.Handle
	}
	reply, err := invokeAlone(ctx, p.controller.link, busy, c, func(ctx context.Context, s *session) (*pb.CreateVolumeResponse, error) {
		return s.CreateVolume(ctx, request)
	})
	if errors.Is(err, volume.ErrInProgress) && req.Clone != nil && p.node.isMountedDisk(*req.Clone) {
		volume.Warn(ctx, "the source took writes again while the CSI driver was still copying it: the clone is of one instant only if the driver copies from a snapshot")
	}
	if err != nil {
		return volume.Volume{}, err
	}
	made := volumeFrom(reply.GetVolume())
	made.Name, made.Spec, made.Tags = req.Tags.Name, req.Spec, req.Tags
	switch {
	case made.Handle == "":
		return volume.Volume{}, volume.Errorf(volume.ErrUnavailable, "CSI CreateVolume gave no volume id: see the driver's log")
	case made.Size != 0 && made.Size < req.Size:
		return made, volume.Errorf(volume.ErrUnsupported, "the CSI driver made a volume of %d bytes, and not the %d asked for: see its log", made.Size, req.Size)
	case source != nil && reply.GetVolume().GetContentSource() == nil:
		return made, volume.Errorf(volume.ErrUnsupported, "the CSI driver ignored the source and made an empty volume: copy the data yourself")
	}
	return made, nil
}

func (ctl controllerService) sourceOf(ctx context.Context, req volume.ProvisionRequest) (*pb.VolumeContentSource, error) {
	switch {
	case req.Snapshot != nil:
		from := &pb.VolumeContentSource_Snapshot{Snapshot: &pb.VolumeContentSource_SnapshotSource{SnapshotId: req.Snapshot.Handle}}
		return &pb.VolumeContentSource{Type: from}, ctl.require(ctx, canSnapshot, "restore snapshots")
	case req.Clone != nil:
		from := &pb.VolumeContentSource_Volume{Volume: &pb.VolumeContentSource_VolumeSource{VolumeId: req.Clone.Handle}}
		return &pb.VolumeContentSource{Type: from}, ctl.require(ctx, canClone, "clone volumes")
	}
	return nil, nil
}

// Delete implements [volume.Deleter] with DeleteVolume. CSI cannot search by
// token, so an empty handle gets [volume.ErrUnsupported].
func (p *Plugin) Delete(ctx context.Context, req volume.DeleteRequest) error {
	v := req.Volume
	if v.Handle == "" {
		return volume.NoEffect(volume.Errorf(volume.ErrUnsupported, "CSI cannot delete a volume without its id"))
	}
	if err := p.controller.require(ctx, canCreate, "delete volumes"); err != nil {
		return err
	}
	c, secret, err := p.caller.callFor(ctx, "DeleteVolume", v, v.Secrets.Provision)
	if err != nil {
		return err
	}
	c.classes = deleteClasses
	_, err = invokeAlone(ctx, p.controller.link, v.Handle, c, func(ctx context.Context, s *session) (*pb.DeleteVolumeResponse, error) {
		return s.DeleteVolume(ctx, &pb.DeleteVolumeRequest{VolumeId: v.Handle, Secrets: secret})
	})
	if isVague(err) {
		return p.controller.explainDelete(ctx, v, err)
	}
	return err
}

// explainDelete looks for the cause of a failure that names none. Some drivers
// refuse in that way to delete the source of a snapshot.
func (ctl controllerService) explainDelete(ctx context.Context, v volume.Volume, failed error) error {
	if ctl.hasSnapshots(ctx, v) {
		return volume.Errorf(volume.ErrInUse, "%s: delete the volume's snapshots first", failed.Error())
	}
	if a, err := ctl.describe(ctx); err == nil {
		if _, err := ctl.lookUp(ctx, a, v); errors.Is(err, volume.ErrNotFound) {
			return failed // the volume has gone, so a repeat can only tidy up
		}
	}
	return volume.Errorf(errUnexplained, "%s", failed.Error())
}
