package openstack

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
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

// Volume is a Cinder volume.
type Volume struct {
	Resource
	Type        string `json:"volume_type"`
	Zone        string `json:"availability_zone"`
	Multiattach bool   `json:"multiattach"`
	Encrypted   bool   `json:"encrypted"`
	// Attached lists the complete attachments only.
	Attached []struct {
		ID         string `json:"attachment_id"`
		Server     string `json:"server_id"`
		Mountpoint string `json:"device"`
	} `json:"attachments"`
}

// NewVolume describes a volume to create.
type NewVolume struct {
	Name     string            `json:"name"`
	GiB      int64             `json:"size"`
	Type     string            `json:"volume_type,omitempty"`
	Zone     string            `json:"availability_zone,omitempty"`
	Snapshot string            `json:"snapshot_id,omitempty"`
	Source   string            `json:"source_volid,omitempty"`
	Metadata map[string]string `json:"metadata"`
}

func volumePath(id string) string { return "volumes/" + url.PathEscape(id) }

// CreateVolume asks for a volume. Each call makes another.
func (c *Client) CreateVolume(ctx context.Context, v NewVolume) (Volume, error) {
	return fetch[Volume](ctx, c, call{name: "cinder.CreateVolume", to: cinder, method: http.MethodPost, path: "volumes",
		body: map[string]NewVolume{"volume": v}, once: true}, "volume")
}

// Volume returns one volume.
func (c *Client) Volume(ctx context.Context, id string) (Volume, error) {
	return fetch[Volume](ctx, c, call{name: "cinder.GetVolume", to: cinder, method: http.MethodGet, path: volumePath(id)}, "volume")
}

// VolumesWith returns every volume that has the given metadata.
func (c *Client) VolumesWith(ctx context.Context, key, value string) ([]Volume, error) {
	return search[Volume](ctx, c, "cinder.ListVolumes", "volumes", withMetadata(key, value))
}

// VolumePage returns the volumes after marker, and the marker of the next page.
// A limit of 0 leaves the page's size to Cinder.
func (c *Client) VolumePage(ctx context.Context, marker string, limit int) ([]Volume, string, error) {
	query := url.Values{}
	if marker != "" {
		query.Set("marker", marker)
	}
	if limit > 0 {
		query.Set("limit", strconv.Itoa(limit))
	}
	return page[Volume](ctx, c, "cinder.ListVolumes", "volumes", query)
}

// DeleteVolume starts to delete a volume.
func (c *Client) DeleteVolume(ctx context.Context, id string) error {
	return c.do(ctx, call{name: "cinder.DeleteVolume", to: cinder, method: http.MethodDelete, path: volumePath(id)})
}

// ExtendVolume starts to grow a volume to the given size.
func (c *Client) ExtendVolume(ctx context.Context, id string, gib int64) error {
	return c.do(ctx, call{name: "cinder.ExtendVolume", to: cinder, method: http.MethodPost, path: volumePath(id) + "/action",
		body: map[string]map[string]int64{"os-extend": {"new_size": gib}}})
}

// SetMetadata sets one key of a volume's metadata, and leaves the others.
func (c *Client) SetMetadata(ctx context.Context, id, key, value string) error {
	return c.do(ctx, call{name: "cinder.SetMetadata", to: cinder, method: http.MethodPost, path: volumePath(id) + "/metadata",
		body: map[string]map[string]string{"metadata": {key: value}}})
}

// DeleteMetadata removes one key of a volume's metadata.
func (c *Client) DeleteMetadata(ctx context.Context, id, key string) error {
	return c.do(ctx, call{name: "cinder.DeleteMetadata", to: cinder, method: http.MethodDelete,
		path: volumePath(id) + "/metadata/" + url.PathEscape(key)})
}

// Snapshot is a Cinder snapshot.
type Snapshot struct {
	Resource
	Volume string `json:"volume_id"`
}

// NewSnapshot describes a snapshot to take.
type NewSnapshot struct {
	Name   string `json:"name"`
	Volume string `json:"volume_id"`
	// Force allows a volume that is attached.
	Force    bool              `json:"force"`
	Metadata map[string]string `json:"metadata"`
}

// CreateSnapshot asks for a snapshot. Each call makes another.
func (c *Client) CreateSnapshot(ctx context.Context, s NewSnapshot) (Snapshot, error) {
	return fetch[Snapshot](ctx, c, call{name: "cinder.CreateSnapshot", to: cinder, method: http.MethodPost, path: "snapshots",
		body: map[string]NewSnapshot{"snapshot": s}, once: true}, "snapshot")
}

// Snapshot returns one snapshot.
func (c *Client) Snapshot(ctx context.Context, id string) (Snapshot, error) {
	return fetch[Snapshot](ctx, c, call{name: "cinder.GetSnapshot", to: cinder, method: http.MethodGet,
		path: "snapshots/" + url.PathEscape(id)}, "snapshot")
}

// SnapshotsWith returns every snapshot that has the given metadata.
func (c *Client) SnapshotsWith(ctx context.Context, key, value string) ([]Snapshot, error) {
	return search[Snapshot](ctx, c, "cinder.ListSnapshots", "snapshots", withMetadata(key, value))
}

// SnapshotsOf returns every snapshot of a volume.
func (c *Client) SnapshotsOf(ctx context.Context, id string) ([]Snapshot, error) {
	return search[Snapshot](ctx, c, "cinder.ListSnapshots", "snapshots", url.Values{"volume_id": {id}})
}

// DeleteSnapshot starts to delete a snapshot.
func (c *Client) DeleteSnapshot(ctx context.Context, id string) error {
	return c.do(ctx, call{name: "cinder.DeleteSnapshot", to: cinder, method: http.MethodDelete, path: "snapshots/" + url.PathEscape(id)})
}

// Message is Cinder's account of a failure.
type Message struct {
	// Event ends in the number of the cause.
	Event string `json:"event_id"`
	Text  string `json:"user_message"`
}

// Messages returns what Cinder has to say of a volume or a snapshot, newest first.
func (c *Client) Messages(ctx context.Context, id string) ([]Message, error) {
	return fetch[[]Message](ctx, c, call{name: "cinder.ListMessages", to: cinder, method: http.MethodGet,
		path: "messages?" + url.Values{"resource_uuid": {id}, "sort": {"created_at:desc"}}.Encode()}, "messages")
}

// Limits are a project's quota and use. A negative maximum means no limit.
type Limits struct {
	MaxGiB      int64 `json:"maxTotalVolumeGigabytes"`
	UsedGiB     int64 `json:"totalGigabytesUsed"`
	MaxVolumes  int64 `json:"maxTotalVolumes"`
	UsedVolumes int64 `json:"totalVolumesUsed"`
}

// Limits returns the project's limits.
func (c *Client) Limits(ctx context.Context) (Limits, error) {
	limits, err := fetch[struct{ Absolute Limits }](ctx, c, call{name: "cinder.GetLimits", to: cinder, method: http.MethodGet, path: "limits"}, "limits")
	return limits.Absolute, err
}
