package cinder

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

const gib = 1 << 30

func roundUpToGiB(size int64) int64 { return (max(size, 1)-1)/gib + 1 }

func bytesOf(size int) int64 { return int64(size) * gib }

func (c *cloud) volumes() tagged[openstack.Volume] {
	return tagged[openstack.Volume]{cloud: c, kind: "volume", common: volumeResource,
		get: c.Volume, search: c.VolumesWith, remove: c.DeleteVolume, checkFree: c.checkDeletable}
}

// Provision implements [volume.Provisioner]. Sizes are rounded up to GiB.
func (p *Plugin) Provision(ctx context.Context, req volume.ProvisionRequest) (_ volume.Volume, err error) {
	ctx, done := openstack.Track(ctx, &err)
	defer done()
	want, err := newVolume(req)
	if err != nil {
		return volume.Volume{}, err
	}
	c := p.cloud(req.Spec.Secrets.Provision)
	var made openstack.Volume
	var stamp string
	switch {
	case want.SourceVolID != "":
		made, err = clone{c, req, want}.run(ctx)
	case want.SnapshotID != "":
		made, err = c.restore(ctx, req, want)
	default:
		made, stamp, err = c.createEmpty(ctx, req.Tags.Token, want)
	}
	if err != nil {
		return volume.Volume{}, err
	}
	if err := checkShareable(made, req.Spec.Access); err != nil {
		return volume.Volume{}, cmp.Or(openstack.Unsure(c.volumes().delete(ctx, made.ID)), err)
	}
	result := describe(made)
	if stamp != "" {
		result.Context[stampKey] = stamp
	}
	return result, nil
}

// create returns the volume with the token once it is ready, and makes it if need be.
func (c *cloud) create(ctx context.Context, token string, want volumes.CreateOpts) (openstack.Volume, error) {
	return c.volumes().ensure(ctx, token, func() (openstack.Volume, error) { return c.requestVolume(ctx, want) })
}

// createEmpty also returns a stamp if the volume is encrypted and this very call
// made it. One that it finds may have been in use for long, for all that an
// older state file knows.
func (c *cloud) createEmpty(ctx context.Context, token string, want volumes.CreateOpts) (made openstack.Volume, stamp string, err error) {
	isNew := false
	made, err = c.volumes().ensure(ctx, token, func() (openstack.Volume, error) {
		isNew = true
		return c.requestVolume(ctx, want)
	})
	if err != nil || !isNew || !made.Encrypted {
		return made, "", err
	}
	stamp, err = c.stamp(ctx, made.ID)
	return made, stamp, openstack.Unsure(err)
}

// restore makes a volume from a snapshot, which no later write can change.
func (c *cloud) restore(ctx context.Context, req volume.ProvisionRequest, want volumes.CreateOpts) (openstack.Volume, error) {
	if !req.NoWait {
		return c.create(ctx, req.Tags.Token, want)
	}
	made, err := c.briefly().create(ctx, req.Tags.Token, want)
	if errors.Is(err, errWaitedTooLong) {
		err = volume.Errorf(volume.ErrInProgress, "Cinder is still restoring snapshot %s", want.SnapshotID)
	}
	return made, err
}

func newVolume(req volume.ProvisionRequest) (volumes.CreateOpts, error) {
	metadata, err := parseMetadata(req.Spec.Parameters[metadataParameter])
	if err != nil {
		return volumes.CreateOpts{}, err
	}
	maps.Copy(metadata, metadataOf(req.Tags))
	want := volumes.CreateOpts{
		Name:             req.Tags.Name,
		Size:             int(roundUpToGiB(req.Size)),
		VolumeType:       req.Spec.Parameters[typeParameter],
		AvailabilityZone: req.Spec.Parameters[zoneParameter],
		Metadata:         metadata,
	}
	if req.Snapshot != nil {
		want.SnapshotID = req.Snapshot.Handle
	} else if req.Clone != nil {
		want.SourceVolID = req.Clone.Handle
	}
	return want, nil
}

// requestVolume asks for a volume, and names the parameter that Cinder finds fault with.
func (c *cloud) requestVolume(ctx context.Context, want volumes.CreateOpts) (openstack.Volume, error) {
	made, err := c.CreateVolume(ctx, want)
	if err == nil {
		return made, nil
	}
	switch text := strings.ToLower(err.Error()); {
	case want.VolumeType != "" && strings.Contains(text, "volume type") && openstack.IgnoreNotFound(err) == nil:
		err = volume.Errorf(volume.ErrInvalid, "%s: set the parameter %s to one of `openstack volume type list`", err.Error(), typeParameter)
	case want.AvailabilityZone != "" && strings.Contains(text, "availability zone") && openstack.Refused(err):
		err = volume.Errorf(volume.ErrInvalid, "%s: set the parameter %s to one of `openstack availability zone list --volume`", err.Error(), zoneParameter)
	}
	return made, err
}

func checkShareable(v openstack.Volume, access volume.AccessMode) error {
	if access.MultiNode() && !v.Multiattach {
		return volume.Errorf(volume.ErrInvalid, "access mode %s needs a volume type with multiattach, which %q is not: choose another type, or a single-node mode", access, v.VolumeType)
	}
	return nil
}

// Delete implements [volume.Deleter]. It refuses a volume that is attached or
// has snapshots.
func (p *Plugin) Delete(ctx context.Context, req volume.DeleteRequest) (err error) {
	ctx, done := openstack.Track(ctx, &err)
	defer done()
	c, id, token := p.cloud(req.Volume.Secrets.Provision), req.Volume.Handle, req.Volume.Tags.Token
	if err := c.volumes().deleteAll(ctx, id, token); err != nil || token == "" {
		return err
	}
	openstack.NoteEffect(ctx) // The volume is gone, so a failure from here on is no refusal.
	if id == "" {             // It may be a clone that was left half-way.
		if err := c.volumes().deleteAll(ctx, "", token+abandonedSuffix); err != nil {
			return openstack.Unsure(err)
		}
	}
	return c.dropInstant(ctx, token)
}

// checkDeletable tells apart the cases that Cinder has one message for.
func (c *cloud) checkDeletable(ctx context.Context, v openstack.Volume) error {
	if v.Status != openstack.Available {
		_, holders, err := c.inspect(ctx, v.ID)
		if err != nil {
			return err
		} else if len(holders) > 0 {
			return volume.Errorf(volume.ErrInUse, "Cinder volume %s is attached to %s: detach it there first", v.ID, holders[0])
		}
	}
	snapshots, err := c.SnapshotsOf(ctx, v.ID)
	if len(snapshots) > 0 {
		return volume.Errorf(volume.ErrInUse, "Cinder volume %s has snapshots, such as %q: delete them first", v.ID, cmp.Or(snapshots[0].Name, snapshots[0].ID))
	}
	return err
}
