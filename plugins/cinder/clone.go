package cinder

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

// quickCopy is how long a caller who would rather not wait does wait for a copy.
const quickCopy = 10 * time.Second

// What a clone needs on its way has the clone's token with one of these endings.
const (
	instantSuffix   = ".instant"
	abandonedSuffix = ".abandoned"
)

// clone is the copy of one volume.
//
// Cinder does not tell when the contents of a clone are fixed, so its source
// must stay frozen until it is complete. A snapshot is fixed sooner, but on
// backends that share blocks it cannot be deleted before the volumes made from
// it. Those are the backends that clone quickly. So a clone is asked for first,
// and only one that turns out slow is abandoned and made again from a snapshot.
type clone struct {
	*cloud
	req  volume.ProvisionRequest
	want volumes.CreateOpts
}

func (c clone) run(ctx context.Context) (openstack.Volume, error) {
	token := c.req.Tags.Token
	instants, err := c.snapshots().find(ctx, token+instantSuffix)
	if err != nil {
		return openstack.Volume{}, err
	} else if len(instants) > 0 {
		return c.fromSnapshot(ctx, instants[0].ID)
	}
	if abandoned, err := c.volumes().find(ctx, token+abandonedSuffix); err != nil {
		return openstack.Volume{}, err
	} else if len(abandoned) > 0 {
		openstack.NoteEffect(ctx)
		return openstack.Volume{}, volume.Errorf(volume.ErrInvalid, "someone deleted the Cinder snapshot that the clone was to be made from: clone the volume again")
	}
	if !c.req.NoWait {
		return c.create(ctx, token, c.want)
	}
	made, err := c.briefly().create(ctx, token, c.want)
	if !errors.Is(err, errWaitedTooLong) {
		return made, err
	}
	return c.cutShort(ctx)
}

// cutShort fixes the source's contents in a snapshot, while the slow clone goes on.
func (c clone) cutShort(ctx context.Context) (openstack.Volume, error) {
	tags := volume.Tags{Token: c.req.Tags.Token + instantSuffix, Name: fmt.Sprintf("source of clone %.200s", c.req.Tags.Name)}
	_, refusal := c.snapshots().ensure(ctx, tags.Token, func() (openstack.Snapshot, error) {
		return c.CreateSnapshot(ctx, snapshots.CreateOpts{Name: tags.Name, VolumeID: c.want.SourceVolID, Force: true, Metadata: metadataOf(tags)})
	})
	if refusal == nil {
		if abandoned, err := c.abandon(ctx, func(v openstack.Volume) bool { return v.Status != openstack.Available }); err != nil {
			return openstack.Volume{}, err
		} else if abandoned {
			return openstack.Volume{}, c.inProgress()
		}
	} else {
		volume.Warn(ctx, "the source stayed frozen for the whole copy, as Cinder took no snapshot of it: "+refusal.Error())
	}
	// The clone is complete, or the only way, and the source is still frozen.
	if err := c.snapshots().deleteAll(ctx, "", tags.Token); err != nil {
		return openstack.Volume{}, openstack.Unsure(err)
	}
	return c.create(ctx, c.req.Tags.Token, c.want)
}

// abandon takes the token from the chosen copies that read the source itself.
// Later writes may reach those, and Cinder deletes none before it is complete.
func (c clone) abandon(ctx context.Context, chosen func(openstack.Volume) bool) (abandoned bool, _ error) {
	found, err := c.volumes().find(ctx, c.req.Tags.Token)
	for _, v := range found {
		if err == nil && v.SnapshotID == "" && chosen(v) {
			abandoned, err = true, c.SetMetadata(ctx, v.ID, tokenKey, c.req.Tags.Token+abandonedSuffix)
		}
	}
	return abandoned, openstack.Unsure(err)
}

// fromSnapshot goes on after cutShort. The source may be in use again.
func (c clone) fromSnapshot(ctx context.Context, snapshot string) (made openstack.Volume, err error) {
	openstack.NoteEffect(ctx)
	token, waiting := c.req.Tags.Token, c.cloud
	if c.req.NoWait {
		waiting = c.briefly()
	}
	if _, err := c.abandon(ctx, func(openstack.Volume) bool { return true }); err != nil {
		return made, err
	}
	want := c.want
	want.SourceVolID, want.SnapshotID = "", snapshot
	made, err = waiting.create(ctx, token, want)
	noRoom := errors.Is(err, volume.ErrNoSpace)
	if err == nil || noRoom {
		err = openstack.Unsure(waiting.volumes().deleteAll(ctx, "", token+abandonedSuffix))
	}
	if err == nil && noRoom { // There may be room for one copy at a time.
		made, err = waiting.create(ctx, token, want)
	}
	if err == nil {
		err = waiting.dropInstant(ctx, token)
	}
	if c.req.NoWait && errors.Is(err, errWaitedTooLong) {
		return made, c.inProgress()
	}
	return made, err
}

func (c clone) inProgress() error {
	return volume.Errorf(volume.ErrInProgress, "Cinder is still copying volume %s", c.want.SourceVolID)
}

// briefly returns the same cloud, with waits that end after quickCopy.
func (c cloud) briefly() *cloud {
	c.waitTimeout = min(c.waitTimeout, quickCopy)
	return &c
}

// dropInstant deletes the snapshot that a clone was made from, if there is one
// and the backend lets it go.
func (c *cloud) dropInstant(ctx context.Context, token string) error {
	err := c.snapshots().deleteAll(ctx, "", token+instantSuffix)
	if errors.Is(err, volume.ErrInUse) {
		volume.Warn(ctx, "Cinder keeps a snapshot of the clone's source while volumes depend on it, and until then that source cannot be deleted")
		return nil
	}
	return openstack.Unsure(err)
}
