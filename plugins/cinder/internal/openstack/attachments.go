package openstack

import (
	"bytes"
	"context"
	"net/url"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/attachments"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"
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
// of rbd; whatever else Cinder sends, passwords too, is dropped.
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
// Gophercloud's own options always send an instance id. Cinder refuses an empty
// one, and asks Nova about any other before it lets the attachment be deleted.
type NewAttachment struct {
	Volume    string    `json:"volume_uuid"`
	Mode      string    `json:"mode"`
	Connector Connector `json:"connector"`
}

// ToAttachmentCreateMap implements [attachments.CreateOptsBuilder].
func (a NewAttachment) ToAttachmentCreateMap() (map[string]any, error) {
	return gophercloud.BuildRequestBody(a, "attachment")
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
	return attachmentList.all(ctx, c, query{"volume_id": {volumeID}})
}

// CreateAttachment reserves a volume and exports it.
func (c *Client) CreateAttachment(ctx context.Context, a NewAttachment) (Attachment, error) {
	return fetch(ctx, c, call{"cinder.CreateAttachment", cinder, writesOnce}, func(ctx context.Context, api *gophercloud.ServiceClient) (*Attachment, error) {
		made := new(Attachment)
		return made, attachments.Create(ctx, api, a).ExtractInto(made)
	})
}

// CompleteAttachment marks an attachment as in use.
func (c *Client) CompleteAttachment(ctx context.Context, id string) error {
	return c.act(ctx, call{"cinder.CompleteAttachment", cinder, writes}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		return attachments.Complete(ctx, api, url.PathEscape(id)).Err
	})
}

// DeleteAttachment deletes an attachment. One that is gone is a success.
func (c *Client) DeleteAttachment(ctx context.Context, id string) error {
	return IgnoreNotFound(c.act(ctx, call{"cinder.DeleteAttachment", cinder, writes}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		return attachments.Delete(ctx, api, url.PathEscape(id)).Err
	}))
}

// CheckServer fails unless Nova knows the server.
func (c *Client) CheckServer(ctx context.Context, server string) error {
	return c.do(ctx, call{"nova.ListAttachments", nova, reads}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		_, err := volumeattach.List(api, url.PathEscape(server)).AllPages(ctx)
		return err
	})
}

// Shelved reports whether the server has been taken off its hypervisor, and is
// not on its way back. Nova keeps the volumes of such a server reserved.
func (c *Client) Shelved(ctx context.Context, server string) (bool, error) {
	found, err := fetch(ctx, c, call{"nova.GetServer", nova, reads}, func(ctx context.Context, api *gophercloud.ServiceClient) (*servers.Server, error) {
		return servers.Get(ctx, api, url.PathEscape(server)).Extract()
	})
	return found.Status == "SHELVED_OFFLOADED" && found.TaskState == "", IgnoreNotFound(err)
}

// ServerHas reports whether Nova has the volume on the server, or is attaching
// or detaching it. A server that is gone has none.
func (c *Client) ServerHas(ctx context.Context, server, volumeID string) (bool, error) {
	_, err := fetch(ctx, c, call{"nova.GetAttachment", nova, reads}, func(ctx context.Context, api *gophercloud.ServiceClient) (*volumeattach.VolumeAttachment, error) {
		return volumeattach.Get(ctx, api, url.PathEscape(server), url.PathEscape(volumeID)).Extract()
	})
	return err == nil, IgnoreNotFound(err)
}

// AttachToServer starts to attach a volume. The device name in Nova's reply is
// a guess, and is never read.
func (c *Client) AttachToServer(ctx context.Context, server, volumeID string) error {
	return c.act(ctx, call{"nova.Attach", nova, writesOnce}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		return volumeattach.Create(ctx, api, url.PathEscape(server), volumeattach.CreateOpts{VolumeID: volumeID}).Err
	})
}

// DetachFromServer starts to detach a volume.
func (c *Client) DetachFromServer(ctx context.Context, server, volumeID string) error {
	return c.act(ctx, call{"nova.Detach", nova, writesOnce}, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		return volumeattach.Delete(ctx, api, url.PathEscape(server), url.PathEscape(volumeID)).Err
	})
}
