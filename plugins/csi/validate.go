package csi

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"unicode/utf8"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

// maxListings bounds how often a search starts again on an expired page token.
const maxListings = 3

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
		found, err := p.lookUp(ctx, s.abilities, v)
		if err != nil && codeOf(err) != codes.Unimplemented {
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
	if err := p.confirm(ctx, v); err != nil {
		return volume.Volume{}, err
	}
	return v, nil
}

func (p *Plugin) confirm(ctx context.Context, v volume.Volume) error {
	c, secret, err := p.callFor(ctx, "ValidateVolumeCapabilities", v, v.Secrets.Provision)
	if err != nil {
		return err
	}
	want := capabilityOf(v.Spec)
	reply, err := invokeAlone(ctx, p.controller, v.Handle, c, func(ctx context.Context, s *session) (*pb.ValidateVolumeCapabilitiesResponse, error) {
		return s.ValidateVolumeCapabilities(ctx, &pb.ValidateVolumeCapabilitiesRequest{
			VolumeId: v.Handle, VolumeContext: v.Context, VolumeCapabilities: []*pb.VolumeCapability{want}, Parameters: v.Parameters, Secrets: secret,
		})
	})
	switch {
	case codeOf(err) == codes.Unimplemented:
		// The call is required, but Kubernetes never makes it, so drivers go without.
		p.host.Log.Warn("the CSI driver cannot validate volumes", "volume", v.Name)
		return nil
	case err != nil:
		return err
	case slices.ContainsFunc(reply.GetConfirmed().GetVolumeCapabilities(), func(got *pb.VolumeCapability) bool { return confirms(got, want) }):
		return nil
	}
	return volume.Errorf(volume.ErrInvalid, "the CSI driver does not confirm this use of %q (%s): check the access mode, the filesystem and raw block",
		v.Handle, cmp.Or(scrub(reply.GetMessage(), c.hidden), "it gave no reason"))
}

// confirms compares capabilities. A driver may leave the optional fields out.
func confirms(got, want *pb.VolumeCapability) bool {
	fs, wantFS := got.GetMount().GetFsType(), want.GetMount().GetFsType()
	return got.GetAccessMode().GetMode() == want.GetAccessMode().GetMode() &&
		(got.GetBlock() != nil) == (want.GetBlock() != nil) &&
		(fs == "" || wantFS == "" || fs == wantFS)
}

// lookUp returns what the driver tells of v, which may be nothing: a listing
// can skip a volume that exists.
func (p *Plugin) lookUp(ctx context.Context, a *abilities, v volume.Volume) (volume.Volume, error) {
	if a.has(canGet) {
		reply, err := invokeAlone(ctx, p.controller, v.Handle, call{method: "ControllerGetVolume", volume: v.Name}, func(ctx context.Context, s *session) (*pb.ControllerGetVolumeResponse, error) {
			return s.ControllerGetVolume(ctx, &pb.ControllerGetVolumeRequest{VolumeId: v.Handle})
		})
		return volumeFrom(reply.GetVolume()), err
	}
	seen := map[string]bool{}
	for token, listings := "", 1; a.has(canList) && !seen[token]; {
		seen[token] = true
		page, err := p.List(ctx, volume.ListRequest{PageToken: token})
		if errors.Is(err, volume.ErrConflict) && listings < maxListings {
			token, listings = "", listings+1
			clear(seen)
			continue
		}
		if err != nil {
			return volume.Volume{}, err
		}
		if i := slices.IndexFunc(page.Volumes, func(listed volume.Volume) bool { return listed.Handle == v.Handle }); i >= 0 {
			return page.Volumes[i], nil
		}
		token = page.NextPageToken
	}
	return volume.Volume{}, nil
}
