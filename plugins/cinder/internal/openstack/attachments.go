package openstack

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"net/url"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Attachment is Cinder's record of a grant, complete or not.
type Attachment struct {
	ID     string `json:"id"`
	Status string `json:"status"`
	// Server is empty unless Nova made the attachment.
	Server string `json:"instance"`
	// Mode is "rw" or "ro". It is empty until the request that made the
	// attachment has succeeded.
	Mode       string     `json:"attach_mode"`
	Connection Connection `json:"connection_info"`
}

// Connection says how to reach a volume. The fields after Transport are those
// of rbd; whatever else Cinder sends, passwords too, is never decoded.
type Connection struct {
	Transport string   `json:"driver_volume_type"`
	Image     string   `json:"name"`
	Hosts     []string `json:"hosts"`
	Ports     []Port   `json:"ports"`
	User      string   `json:"auth_username"`
}

// Port is a port number, which drivers send as a string or as a number.
type Port string

// UnmarshalJSON takes either form.
func (p *Port) UnmarshalJSON(data []byte) error {
	*p = Port(bytes.Trim(data, `"`))
	return nil
}

// NewAttachment describes an attachment to a host that Nova does not manage.
// It has no instance id: Cinder would ask Nova before it let that be deleted.
type NewAttachment struct {
	Volume    string    `json:"volume_uuid"`
	Mode      string    `json:"mode"`
	Connector Connector `json:"connector"`
}

// Connector describes the host. Of its fields, only Mountpoint is shown to
// users, and only once the attachment is complete.
type Connector struct {
	Host       string `json:"host"`
	Mountpoint string `json:"mountpoint"`
	Multipath  bool   `json:"multipath"`
}

// Attachments returns all of a volume's attachments.
func (c *Client) Attachments(ctx context.Context, volumeID string) ([]Attachment, error) {
	all, err := fetch[[]Attachment](ctx, c, call{name: "cinder.ListAttachments", to: cinder, method: http.MethodGet,
		path: "attachments/detail?" + url.Values{"volume_id": {volumeID}}.Encode()}, "attachments")
	return all, searchFailed(err)
}

// CreateAttachment reserves a volume and exports it.
func (c *Client) CreateAttachment(ctx context.Context, a NewAttachment) (Attachment, error) {
	return fetch[Attachment](ctx, c, call{name: "cinder.CreateAttachment", to: cinder, method: http.MethodPost, path: "attachments",
		body: map[string]NewAttachment{"attachment": a}, once: true}, "attachment")
}

// CompleteAttachment marks an attachment as in use.
func (c *Client) CompleteAttachment(ctx context.Context, id string) error {
	return c.do(ctx, call{name: "cinder.CompleteAttachment", to: cinder, method: http.MethodPost,
		path: "attachments/" + url.PathEscape(id) + "/action", body: map[string]*string{"os-complete": nil}})
}

// DeleteAttachment deletes an attachment. One that is gone is a success.
func (c *Client) DeleteAttachment(ctx context.Context, id string) error {
	return IgnoreNotFound(c.do(ctx, call{name: "cinder.DeleteAttachment", to: cinder, method: http.MethodDelete,
		path: "attachments/" + url.PathEscape(id)}))
}

func serverPath(server string) string {
	return "servers/" + url.PathEscape(server) + "/os-volume_attachments"
}

// CheckServer fails unless Nova knows the server.
func (c *Client) CheckServer(ctx context.Context, server string) error {
	return c.do(ctx, call{name: "nova.ListAttachments", to: nova, method: http.MethodGet, path: serverPath(server)})
}

// ServerHas reports whether Nova has the volume on the server, or is attaching
// or detaching it. A server that is gone has none.
func (c *Client) ServerHas(ctx context.Context, server, volumeID string) (bool, error) {
	_, err := fetch[struct{}](ctx, c, call{name: "nova.GetAttachment", to: nova, method: http.MethodGet,
		path: serverPath(server) + "/" + url.PathEscape(volumeID)}, "volumeAttachment")
	return err == nil, IgnoreNotFound(err)
}

// AttachToServer starts to attach a volume. The device name in Nova's reply is
// a guess, and is never read.
func (c *Client) AttachToServer(ctx context.Context, server, volumeID string) error {
	return c.do(ctx, call{name: "nova.Attach", to: nova, method: http.MethodPost, path: serverPath(server),
		body: map[string]map[string]string{"volumeAttachment": {"volumeId": volumeID}}, once: true})
}

// DetachFromServer starts to detach a volume.
func (c *Client) DetachFromServer(ctx context.Context, server, volumeID string) error {
	return c.do(ctx, call{name: "nova.Detach", to: nova, method: http.MethodDelete,
		path: serverPath(server) + "/" + url.PathEscape(volumeID), once: true})
}

// IgnoreNotFound returns err, unless it is [volume.ErrNotFound].
func IgnoreNotFound(err error) error {
	if errors.Is(err, volume.ErrNotFound) {
		return nil
	}
	return err
}
