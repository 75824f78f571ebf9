package csi

import (
	"cmp"
	"context"
	"slices"
	"unicode/utf8"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Validate implements [volume.Validator] with ValidateVolumeCapabilities. It
// fills in a missing size, context and topology where the driver tells them.
// With no controller there is nobody to ask, and the volume is taken as given.
func (p *Plugin) Validate(ctx context.Context, req volume.ValidateRequest) (volume.Volume, error) {
	v := req.Volume
	if v.Handle == "" || !utf8.ValidString(v.Handle) {
		return volume.Volume{}, volume.Errorf(volume.ErrInvalid, "%q is not a CSI volume id: give the driver's id as the handle", v.Handle)
	}
	s, err := p.controller.reach(ctx)
	if err != nil {
		return volume.Volume{}, err
	}
	if !s.hasController {
		return v, nil
	}
	if v.Size == 0 || len(v.Context) == 0 {
		found, err := p.controller.lookUp(ctx, s.abilities, v)
		if err != nil {
			return volume.Volume{}, err
		}
		v.Size = cmp.Or(found.Size, v.Size)
		if len(v.Context) == 0 {
			v.Context = found.Context
		}
		if len(v.Topology) == 0 {
			v.Topology = found.Topology
		}
	}
	refusal, err := p.controller.refusal(ctx, v)
	if codeOf(err) == codes.InvalidArgument { // some drivers refuse a use in this way
		refusal, err = err.Error(), nil
	}
	switch {
	case err != nil:
		return volume.Volume{}, err
	case refusal != "" && !req.Unconfirmed:
		return volume.Volume{}, volume.Errorf(volume.ErrInvalid, "the CSI driver does not confirm this use of %q (%s): check the access mode, the filesystem and raw block, or, as some drivers confirm less than they serve, %v",
			v.Handle, refusal, volume.DoNoValidate.Here())
	case s.has(canGet) || s.has(canList):
		return v, nil
	case len(v.Context) == 0:
		volume.Warn(ctx, "the volume has no context, and the CSI driver cannot tell it: a driver that mounts from the context needs the one that the volume was made with")
	}
	if p.controller.validatesAnyID(ctx, v) {
		volume.Warn(ctx, "the CSI driver does not check that a volume exists, so a wrong handle shows only at the first mount")
	}
	return v, nil
}

// validatesAnyID reports whether the driver answers for an id that it never gave out.
func (ctl controllerService) validatesAnyID(ctx context.Context, v volume.Volume) bool {
	v.Handle += "-absent"
	_, err := ctl.refusal(ctx, v)
	return err == nil
}

// refusal returns the driver's reason for not confirming the use of v, if it has one.
func (ctl controllerService) refusal(ctx context.Context, v volume.Volume) (string, error) {
	c, secret, err := ctl.callFor(ctx, "ValidateVolumeCapabilities", v, v.Secrets.Provision)
	if err != nil {
		return "", err
	}
	want := capabilityOf(v.Spec)
	reply, err := invokeAlone(ctx, ctl.link, v.Handle, c, func(ctx context.Context, s *session) (*pb.ValidateVolumeCapabilitiesResponse, error) {
		return s.ValidateVolumeCapabilities(ctx, &pb.ValidateVolumeCapabilitiesRequest{
			VolumeId: v.Handle, VolumeContext: v.Context, VolumeCapabilities: []*pb.VolumeCapability{want}, Parameters: v.Parameters, Secrets: secret,
		})
	})
	switch {
	case codeOf(err) == codes.Unimplemented:
		// The call is required, but Kubernetes never makes it, so drivers go without.
		ctl.host.Log.Warn("the CSI driver cannot validate volumes", "volume", v.Name)
		return "", nil
	case err != nil:
		return "", err
	case slices.ContainsFunc(reply.GetConfirmed().GetVolumeCapabilities(), func(got *pb.VolumeCapability) bool { return confirms(got, want) }):
		return "", nil
	}
	return cmp.Or(scrub(reply.GetMessage(), c.hidden), "it gave no reason"), nil
}

// confirms compares capabilities. A driver may leave the optional fields out.
func confirms(got, want *pb.VolumeCapability) bool {
	fs, wantFS := got.GetMount().GetFsType(), want.GetMount().GetFsType()
	return got.GetAccessMode().GetMode() == want.GetAccessMode().GetMode() &&
		(got.GetBlock() != nil) == (want.GetBlock() != nil) &&
		(fs == "" || wantFS == "" || fs == wantFS)
}
