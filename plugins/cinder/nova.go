package cinder

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

// serverKey holds the server's id in the context of an attachment.
const serverKey = "server"

// serverRequest is the request to attach a volume to a server.
func (c *cloud) serverRequest(ctx context.Context, id, server string) request {
	return c.request(id+server, func() (bool, error) { return c.ServerHas(ctx, server, id) })
}

// attachmentOn returns the id of the volume's complete attachment to a server, or "".
func attachmentOn(v openstack.Volume, server string) string {
	for _, attachment := range v.Attached {
		if attachment.Server == server {
			return attachment.ID
		}
	}
	return ""
}

// isChanging reports whether Nova or Cinder is at work on the volume.
func isChanging(v openstack.Volume) bool {
	return slices.Contains([]string{openstack.Reserved, openstack.Attaching, openstack.Detaching, openstack.Extending, openstack.BackingUp}, v.Status)
}

func (n *serverNode) attach(ctx context.Context, c *cloud, req volume.AttachRequest) (volume.Attachment, error) {
	id, server := req.Volume.Handle, req.NodeID
	request := c.serverRequest(ctx, id, server)
	if begun, err := request.settle(ctx); err != nil {
		return volume.Attachment{}, err
	} else if !begun {
		if err := n.beginAttach(ctx, c, request, req); err != nil {
			return volume.Attachment{}, err
		}
	}
	openstack.NoteEffect(ctx) // if not by this call, then by an earlier one
	// Nova answers before the hypervisor has acted, and tells nobody if that fails.
	var attachment string
	err := c.wait(ctx, "Nova to attach volume "+id, func() (bool, error) {
		v, err := c.Volume(ctx, id)
		if attachment = attachmentOn(v, server); err != nil || attachment != "" {
			return v.Status != openstack.Attaching, err
		}
		if has, err := c.ServerHas(ctx, server, id); has || err != nil {
			return false, err
		}
		return false, volume.Errorf(volume.ErrUnavailable,
			"Nova accepted the attachment of volume %s and then rolled it back: see `openstack server event list %s`", id, server)
	})
	return volume.Attachment{ID: attachment, Context: map[string]string{serverKey: server}}, err
}

func (n *serverNode) beginAttach(ctx context.Context, c *cloud, request request, req volume.AttachRequest) error {
	id, server := req.Volume.Handle, req.NodeID
	v, holders, err := c.inspect(ctx, id)
	if err != nil {
		return err
	}
	if req.TakeOver { // take nothing from anyone for a server that is not there
		if err := n.checkServer(ctx, c, server); err != nil {
			return err
		}
	}
	if err := n.makeRoom(ctx, c, v, holders, req); err != nil {
		return err
	}
	if err := c.dropAttachments(ctx, holders, server); err != nil { // Nova does not know of them
		return err
	}
	err = request.ensure(ctx, func() error { return c.AttachToServer(ctx, server, id) })
	if errors.Is(err, volume.ErrNotFound) {
		return cmp.Or(n.checkServer(ctx, c, server), err)
	}
	return c.explainRefusal(ctx, req, err)
}

// dropAttachments deletes one node's attachments at Cinder.
func (c *cloud) dropAttachments(ctx context.Context, holders []holder, nodeID string) error {
	own, _ := split(holders, nodeID)
	for _, h := range own {
		if err := c.DeleteAttachment(ctx, h.ID); err != nil {
			return err
		}
	}
	return nil
}

// detachServer returns once neither Nova nor Cinder has the volume on the server.
func (c *cloud) detachServer(ctx context.Context, id, server string) error {
	if _, err := c.serverRequest(ctx, id, server).settle(ctx); err != nil {
		return err
	}
	var asked bool
	var refusal error
	err := c.wait(ctx, "Nova to detach volume "+id, func() (bool, error) {
		if has, err := c.ServerHas(ctx, server, id); !has {
			return true, err
		}
		v, err := c.Volume(ctx, id)
		switch {
		case err != nil || isChanging(v) || attachmentOn(v, server) == "":
			return false, err
		case refusal != nil:
			return false, refusal
		case asked:
			return false, volume.Errorf(volume.ErrUnavailable,
				"Nova accepted the detachment of volume %s and then rolled it back: see `openstack server event list %s`", id, server)
		}
		// A refusal may be the answer to the repeat of a request that worked.
		asked, refusal = true, openstack.IgnoreNotFound(c.DetachFromServer(ctx, server, id))
		if openstack.Refused(refusal) {
			return false, nil
		}
		return false, refusal
	})
	if err != nil {
		return openstack.IgnoreNotFound(err)
	}
	// Nova can leave Cinder's record behind, and the volume reserved.
	_, holders, err := c.inspect(ctx, id)
	if err != nil {
		return openstack.IgnoreNotFound(err)
	}
	return c.dropAttachments(ctx, holders, server)
}
