package cinder

import (
	"context"
	"errors"
	"strings"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

// describe gives no topology: Cinder's zones need not be Nova's, and Nova
// itself refuses an attachment across zones where the cloud forbids it.
func describe(v openstack.Volume) volume.Volume {
	if strings.HasSuffix(v.Metadata[tokenKey], abandonedSuffix) { // It must never be adopted as the clone.
		v.Name, v.Metadata = "abandoned copy for "+v.Name, nil
	}
	return volume.Volume{
		Name:     v.Name,
		Handle:   v.ID,
		Identity: driver + ":" + v.ID,
		Size:     bytesOf(v.Size),
		Context:  map[string]string{typeParameter: v.VolumeType, zoneParameter: v.AvailabilityZone},
		Tags:     tagsOf(volumeResource(v)),
	}
}

// Validate implements [volume.Validator]. A handle is a volume's id.
func (p *Plugin) Validate(ctx context.Context, req volume.ValidateRequest) (volume.Volume, error) {
	id, err := uuid.Parse(req.Volume.Handle)
	if err != nil {
		return volume.Volume{}, volume.Errorf(volume.ErrNotFound, "%.60q is not the id of a Cinder volume: give a UUID; to see them, %v",
			req.Volume.Handle, volume.Remedy{Action: volume.DoDiscover})
	}
	found, err := p.cloud(req.Volume.Secrets.Provision).Volume(ctx, id.String())
	if err != nil {
		return volume.Volume{}, err
	}
	return describe(found), nil
}

// SetTags implements [volume.Tagger]. The volume keeps its name in Cinder.
func (p *Plugin) SetTags(ctx context.Context, req volume.SetTagsRequest) error {
	c, id, tags := p.cloud(req.Volume.Secrets.Provision), req.Volume.Handle, req.Volume.Tags
	found, err := c.Volume(ctx, id)
	if token := tagsOf(volumeResource(found)).Token; err != nil || token == "" || token != tags.Token {
		return err
	} else if err := c.SetMetadata(ctx, id, originKey, tags.Origin); err != nil {
		return err
	}
	return c.SetMetadata(ctx, id, nameKey, tags.Name)
}

// List implements [volume.Lister], with all of the project's volumes.
func (p *Plugin) List(ctx context.Context, req volume.ListRequest) (volume.ListResult, error) {
	found, next, err := p.cloud(req.Secrets.Provision).VolumePage(ctx, req.PageToken, req.PageSize)
	if req.PageToken != "" && (errors.Is(err, volume.ErrNotFound) || openstack.Refused(err)) {
		return volume.ListResult{}, volume.Errorf(volume.ErrConflict, "the volume that ended the last page is gone: list again from the start")
	} else if errors.Is(err, volume.ErrNotFound) {
		return volume.ListResult{}, openstack.Unsure(err)
	} else if err != nil {
		return volume.ListResult{}, err
	}
	result := volume.ListResult{NextPageToken: next}
	for _, v := range found {
		result.Volumes = append(result.Volumes, describe(v))
	}
	return result, nil
}

// Capacity implements [volume.CapacityReporter], with what is left of the
// project's quota. Only an operator can see what the backend has.
func (p *Plugin) Capacity(ctx context.Context, req volume.CapacityRequest) (volume.Capacity, error) {
	limits, err := p.cloud(req.Spec.Secrets.Provision).Limits(ctx)
	if err != nil {
		return volume.Capacity{}, err
	}
	room := volume.Capacity{Total: bytesOf(max(limits.MaxTotalVolumeGigabytes, 0))}
	switch {
	case limits.MaxTotalVolumes >= 0 && limits.TotalVolumesUsed >= limits.MaxTotalVolumes:
	case limits.MaxTotalVolumeGigabytes < 0:
		room.Unlimited = true
	default:
		room.Available = bytesOf(max(limits.MaxTotalVolumeGigabytes-limits.TotalGigabytesUsed, 0))
	}
	return room, nil
}
