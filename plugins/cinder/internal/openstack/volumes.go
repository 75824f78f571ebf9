package openstack

import (
	"context"
	"net/url"
	"strconv"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/limits"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
)

// The statuses that the plugin acts on, of volumes, snapshots and attachments.
const (
	Available      = "available"
	Creating       = "creating"
	Downloading    = "downloading"
	Reserved       = "reserved"
	Attaching      = "attaching"
	Attached       = "attached"
	InUse          = "in-use"
	Detaching      = "detaching"
	Extending      = "extending"
	BackingUp      = "backing-up"
	Deleting       = "deleting"
	Error          = "error"
	ErrorExtending = "error_extending"
	ErrorDeleting  = "error_deleting"
)

// Volume is a Cinder volume. Its Attachments are the complete ones only.
type Volume = volumes.Volume

// Snapshot is a Cinder snapshot.
type Snapshot = snapshots.Snapshot

// CreateVolume asks for a volume. Each call makes another.
func (c *Client) CreateVolume(ctx context.Context, opts volumes.CreateOpts) (Volume, error) {
	return fetch(ctx, c, call{"cinder.CreateVolume", cinder, writesOnce}, func(ctx context.Context, api *gophercloud.ServiceClient) (*Volume, error) {
		return volumes.Create(ctx, api, opts, nil).Extract()
	})
}

// Volume returns one volume.
func (c *Client) Volume(ctx context.Context, id string) (Volume, error) {
	return fetch(ctx, c, call{"cinder.GetVolume", cinder, reads}, func(ctx context.Context, api *gophercloud.ServiceClient) (*Volume, error) {
		return volumes.Get(ctx, api, url.PathEscape(id)).Extract()
	})
}

// VolumesWith returns every volume that has the given metadata.
func (c *Client) VolumesWith(ctx context.Context, key, value string) ([]Volume, error) {
	return volumeList.all(ctx, c, withMetadata(key, value))
}

// VolumePage returns the volumes after marker, and the marker of the next page.
// A limit of 0 leaves the page's size to Cinder.
func (c *Client) VolumePage(ctx context.Context, marker string, limit int) ([]Volume, string, error) {
	filter := query{}
	if limit > 0 {
		filter["limit"] = []string{strconv.Itoa(limit)}
	}
	return volumeList.page(ctx, c, filter, marker)
}

// DeleteVolume starts to delete a volume.
func (c *Client) DeleteVolume(ctx context.Context, id string) error {
	return c.act(ctx, call{"cinder.DeleteVolume", cinder, writes}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		return volumes.Delete(ctx, api, url.PathEscape(id), nil).Err
	})
}

// ExtendVolume starts to grow a volume to the given size.
func (c *Client) ExtendVolume(ctx context.Context, id string, gib int) error {
	return c.act(ctx, call{"cinder.ExtendVolume", cinder, writes}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		return volumes.ExtendSize(ctx, api, url.PathEscape(id), volumes.ExtendSizeOpts{NewSize: gib}).Err
	})
}

// SetMetadata sets one key of a volume's metadata. Gophercloud's only call for
// that replaces all keys, and so would undo what other nodes set meanwhile.
func (c *Client) SetMetadata(ctx context.Context, id, key, value string) error {
	return c.act(ctx, call{"cinder.SetMetadata", cinder, writes}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		body := volumes.UpdateOpts{Metadata: map[string]string{key: value}}
		_, err := api.Post(ctx, api.ServiceURL("volumes", url.PathEscape(id), "metadata"), body, nil, nil) //nolint:bodyclose // Post closes it
		return err
	})
}

// DeleteMetadata removes one key of a volume's metadata.
func (c *Client) DeleteMetadata(ctx context.Context, id, key string) error {
	return c.act(ctx, call{"cinder.DeleteMetadata", cinder, writes}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		_, err := api.Delete(ctx, api.ServiceURL("volumes", url.PathEscape(id), "metadata", url.PathEscape(key)), nil) //nolint:bodyclose // Delete closes it
		return err
	})
}

// CreateSnapshot asks for a snapshot. Each call makes another.
func (c *Client) CreateSnapshot(ctx context.Context, opts snapshots.CreateOpts) (Snapshot, error) {
	return fetch(ctx, c, call{"cinder.CreateSnapshot", cinder, writesOnce}, func(ctx context.Context, api *gophercloud.ServiceClient) (*Snapshot, error) {
		return snapshots.Create(ctx, api, opts).Extract()
	})
}

// Snapshot returns one snapshot.
func (c *Client) Snapshot(ctx context.Context, id string) (Snapshot, error) {
	return fetch(ctx, c, call{"cinder.GetSnapshot", cinder, reads}, func(ctx context.Context, api *gophercloud.ServiceClient) (*Snapshot, error) {
		return snapshots.Get(ctx, api, url.PathEscape(id)).Extract()
	})
}

// SnapshotsWith returns every snapshot that has the given metadata.
func (c *Client) SnapshotsWith(ctx context.Context, key, value string) ([]Snapshot, error) {
	return snapshotList.all(ctx, c, withMetadata(key, value))
}

// SnapshotsOf returns every snapshot of a volume.
func (c *Client) SnapshotsOf(ctx context.Context, id string) ([]Snapshot, error) {
	return snapshotList.all(ctx, c, query{"volume_id": {id}})
}

// DeleteSnapshot starts to delete a snapshot.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	return c.act(ctx, call{"cinder.DeleteSnapshot", cinder, writes}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		return snapshots.Delete(ctx, api, url.PathEscape(id)).Err
	})
}

// Message is Cinder's account of a failure.
type Message struct {
	// Event ends in the number of the cause.
	Event string `json:"event_id"`
	Text  string `json:"user_message"`
}

// Messages returns what Cinder has to say of a volume or a snapshot, newest first.
func (c *Client) Messages(ctx context.Context, id string) ([]Message, error) {
	var reply struct{ Messages []Message }
	err := c.do(ctx, call{"cinder.ListMessages", cinder, reads}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		filter := url.Values{"resource_uuid": {id}, "sort": {"created_at:desc"}}
		_, err := api.Get(ctx, api.ServiceURL("messages")+"?"+filter.Encode(), &reply, nil) //nolint:bodyclose // Get closes it
		return err
	})
	return reply.Messages, err
}

// Limits returns the project's quota and use. A negative maximum means no limit.
func (c *Client) Limits(ctx context.Context) (limits.Absolute, error) {
	found, err := fetch(ctx, c, call{"cinder.GetLimits", cinder, reads}, func(ctx context.Context, api *gophercloud.ServiceClient) (*limits.Limits, error) {
		return limits.Get(ctx, api).Extract()
	})
	return found.Absolute, err
}
