package csi

import (
	"context"
	"errors"
	"slices"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	// maxListings bounds how often a search starts again on an expired page token.
	maxListings = 3
	// resumeAfter joins a driver's page token and the last id that List gave of that page.
	resumeAfter = "\x00"
)

// listing is what a driver tells of one volume.
type listing struct {
	volume.Volume
	// nodes has the ids of the nodes that it is published to.
	nodes []string
}

// List implements [volume.Lister] with ListVolumes. CSI lists no names or tags.
// It cuts the driver's own pages to size, as a driver that is asked for a short
// page may end the listing there.
func (p *Plugin) List(ctx context.Context, req volume.ListRequest) (volume.ListResult, error) {
	if err := p.controller.require(ctx, canList, "list volumes"); err != nil {
		return volume.ListResult{}, err
	}
	token, after, _ := strings.Cut(req.PageToken, resumeAfter)
	page, next, err := p.controller.listPage(ctx, token)
	slices.SortFunc(page, func(a, b listing) int { return strings.Compare(a.Handle, b.Handle) })
	page = slices.DeleteFunc(page, func(listed listing) bool { return listed.Handle <= after })
	if req.PageSize > 0 && len(page) > req.PageSize {
		page, next = page[:req.PageSize], token+resumeAfter+page[req.PageSize-1].Handle
	}
	result := volume.ListResult{NextPageToken: next}
	for _, listed := range page {
		result.Volumes = append(result.Volumes, listed.Volume)
	}
	return result, err
}

func (ctl controllerService) listPage(ctx context.Context, token string) (page []listing, next string, err error) {
	c := call{method: "ListVolumes", classes: classes{codes.NotFound: volume.ErrUnavailable}}
	if token != "" {
		c.classes[codes.Aborted] = volume.ErrConflict // the token has expired
	}
	reply, err := invoke(ctx, ctl.link, c, func(ctx context.Context, s *session) (*pb.ListVolumesResponse, error) {
		return s.ListVolumes(ctx, &pb.ListVolumesRequest{StartingToken: token})
	})
	for _, entry := range reply.GetEntries() {
		page = append(page, listing{volumeFrom(entry.GetVolume()), entry.GetStatus().GetPublishedNodeIds()})
	}
	return page, reply.GetNextToken(), err
}

// lookUp returns what the driver tells of v, which may be nothing: a listing
// can skip a volume that exists, and an advertised call may be missing.
func (ctl controllerService) lookUp(ctx context.Context, a *abilities, v volume.Volume) (found listing, err error) {
	switch {
	case a.has(canGet):
		var reply *pb.ControllerGetVolumeResponse
		reply, err = invokeAlone(ctx, ctl.link, v.Handle, call{method: "ControllerGetVolume", volume: v.Name}, func(ctx context.Context, s *session) (*pb.ControllerGetVolumeResponse, error) {
			return s.ControllerGetVolume(ctx, &pb.ControllerGetVolumeRequest{VolumeId: v.Handle})
		})
		found = listing{volumeFrom(reply.GetVolume()), reply.GetStatus().GetPublishedNodeIds()}
	case a.has(canList):
		found, err = ctl.search(ctx, v.Handle)
	}
	if codeOf(err) == codes.Unimplemented {
		return listing{}, nil
	}
	return found, err
}

func (ctl controllerService) search(ctx context.Context, id string) (listing, error) {
	seen := map[string]bool{}
	for token, listings := "", 1; !seen[token]; {
		seen[token] = true
		page, next, err := ctl.listPage(ctx, token)
		if errors.Is(err, volume.ErrConflict) && listings < maxListings {
			token, listings = "", listings+1
			clear(seen)
			continue
		}
		if err != nil {
			return listing{}, err
		}
		if i := slices.IndexFunc(page, func(listed listing) bool { return listed.Handle == id }); i >= 0 {
			return page[i], nil
		}
		token = next
	}
	return listing{}, nil
}

// Capacity implements [volume.CapacityReporter] with GetCapacity, for volumes
// that this node can reach.
func (p *Plugin) Capacity(ctx context.Context, req volume.CapacityRequest) (volume.Capacity, error) {
	if err := p.controller.require(ctx, canCapacity, "report its capacity"); err != nil {
		return volume.Capacity{}, err
	}
	here, err := p.here(ctx)
	if err != nil {
		return volume.Capacity{}, err
	}
	// A class's spec has not been through Prepare.
	spec, params := req.Spec, splitParameters(req.Spec.Parameters)
	spec.FS = params.fs(spec)
	c := call{method: "GetCapacity", hidden: hiddenText(spec.MountOptions)}
	reply, err := invoke(ctx, p.controller.link, c, func(ctx context.Context, s *session) (*pb.GetCapacityResponse, error) {
		return s.GetCapacity(ctx, &pb.GetCapacityRequest{VolumeCapabilities: []*pb.VolumeCapability{capabilityOf(spec)}, Parameters: params.driver, AccessibleTopology: here})
	})
	return volume.Capacity{Available: max(reply.GetAvailableCapacity(), 0)}, err
}
