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
	for _, attachment := range v.Attachments {
		if attachment.ServerID == server {
			return attachment.AttachmentID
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
	begun, err := request.settle(ctx)
	first := false
	if err == nil && !begun {
		first, err = n.beginAttach(ctx, c, request, req)
	}
	if err != nil {
		return volume.Attachment{}, err
	}
	// Nova answers before the hypervisor has acted, and tells nobody if that fails.
	var attachment string
	err = c.wait(ctx, "Nova to attach volume "+id, func() (bool, error) {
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
	if err == nil && begun {
		// Only the disk proves that an older attachment is this node's. Under a
		// serverId copied from another machine, undoing it would pull that one's disk.
		err = n.awaitDisk(ctx, id, func() error { return hasDisk(ctx, id) })
	}
	result := volume.Attachment{ID: attachment, Context: map[string]string{serverKey: server}}
	if first && err == nil {
		result.Context[firstKey] = "true"
	} else if first {
		c.renewStamp(ctx, id)
	}
	return result, err
}

// beginAttach asks Nova for the attachment, and reports whether that is the
// first of an encrypted volume that was made empty.
func (n *serverNode) beginAttach(ctx context.Context, c *cloud, request request, req volume.AttachRequest) (first bool, _ error) {
	id, server := req.Volume.Handle, req.NodeID
	v, holders, err := c.inspect(ctx, id)
	if err != nil {
		return false, err
	}
	if req.TakeOver { // take nothing from anyone for a server that is not there
		if err := n.checkServer(ctx, c, server); err != nil {
			return false, err
		}
	}
	if err := n.makeRoom(ctx, c, v, holders, req); err != nil {
		return false, err
	}
	if err := c.dropAttachments(ctx, id, holders, server); err != nil { // Nova does not know of them
		return false, err
	}
	err = request.ensure(ctx, func() error {
		if v.Encrypted { // The proof must be fresh for each request.
			now, err := c.Volume(ctx, id)
			if err != nil {
				return err
			}
			first = isUnwritten(req.Volume, now)
		}
		return c.AttachToServer(ctx, server, id)
	})
	if errors.Is(err, volume.ErrNotFound) {
		return false, cmp.Or(n.checkServer(ctx, c, server), err)
	}
	return first, c.explainRefusal(ctx, req, err)
}

// detachServer returns once neither Nova nor Cinder has the volume on the server.
func (c *cloud) detachServer(ctx context.Context, id, server string) error {
	attached, err := c.serverRequest(ctx, id, server).settle(ctx)
	if attached && err == nil {
		attached, err = c.awaitNova(ctx, id, server)
	}
	if attached && err == nil {
		attached, err = c.askToDetach(ctx, id, server)
	}
	if err != nil {
		return openstack.IgnoreNotFound(err)
	} else if attached {
		return volume.Errorf(volume.ErrUnavailable,
			"Nova accepted the detachment of volume %s and then rolled it back: see `openstack server event list %s`", id, server)
	}
	// Nova can leave Cinder's record behind, and the volume reserved.
	_, holders, err := c.inspect(ctx, id)
	if err != nil {
		return openstack.IgnoreNotFound(err)
	}
	return c.dropAttachments(ctx, id, holders, server)
}

// askToDetach asks Nova until it accepts, and never after that, for a late
// repeat would hit the next attachment. It reports whether the volume is still
// attached afterwards.
func (c *cloud) askToDetach(ctx context.Context, id, server string) (bool, error) {
	request := c.request("detach"+id+server, func() (bool, error) {
		v, err := c.Volume(ctx, id)
		// The status of a shared volume may be another server's doing.
		if err != nil || v.Status == openstack.Detaching && len(v.Attachments) == 1 && attachmentOn(v, server) != "" {
			return err == nil, err
		}
		has, err := c.ServerHas(ctx, server, id)
		return !has, err
	})
	err := c.inTurn(ctx, id, func() error {
		return request.ensure(ctx, func() error { return openstack.IgnoreNotFound(c.DetachFromServer(ctx, server, id)) })
	})
	if err != nil {
		return true, err
	}
	return c.awaitNova(ctx, id, server)
}

// awaitNova reports whether the volume is on the server, once Nova is done with it.
func (c *cloud) awaitNova(ctx context.Context, id, server string) (attached bool, err error) {
	err = c.wait(ctx, "Nova to finish with volume "+id, func() (bool, error) {
		if attached, err = c.ServerHas(ctx, server, id); !attached {
			return true, err
		}
		v, err := c.Volume(ctx, id)
		if err == nil && attachmentOn(v, server) == "" {
			return c.Shelved(ctx, server) // Its attachment stays incomplete until it is unshelved.
		}
		return !isChanging(v), err
	})
	return attached, err
}
