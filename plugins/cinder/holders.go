package cinder

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

// mountpointPrefix starts the mount point that a direct node gives Cinder. The
// node's id follows, as no other part of an attachment is shown to users.
const mountpointPrefix = "berth:"

// holder is an attachment, with what can be told of whose it is.
type holder struct {
	openstack.Attachment
	mountpoint string
	// shelved is set by obstacles only.
	shelved bool
}

// is reports whether the holder is the server or the direct node with this id.
func (h holder) is(nodeID string) bool {
	if h.Server != "" {
		return h.Server == nodeID
	}
	return h.mountpoint == mountpointPrefix+nodeID
}

func (h holder) String() string {
	if h.shelved {
		return "the shelved server " + h.Server
	}
	if h.Server != "" {
		return "server " + h.Server
	}
	if node, ok := strings.CutPrefix(h.mountpoint, mountpointPrefix); ok {
		return "node " + node
	}
	return fmt.Sprintf("a host that Cinder does not name (attachment %s, %s)", h.ID, h.Status)
}

// split returns the holders that are the given node, and the others.
func split(holders []holder, nodeID string) (own, others []holder) {
	for _, h := range holders {
		if h.is(nodeID) {
			own = append(own, h)
		} else {
			others = append(others, h)
		}
	}
	return own, others
}

// inspect returns a volume and all of its attachments, complete or not.
func (c *cloud) inspect(ctx context.Context, id string) (openstack.Volume, []holder, error) {
	attachments, err := c.Attachments(ctx, id)
	if err != nil {
		return openstack.Volume{}, nil, err
	}
	// The volume is read last, so it names whatever the list shows complete.
	v, err := c.Volume(ctx, id)
	holders := make([]holder, len(attachments))
	for i, attachment := range attachments {
		holders[i].Attachment = attachment
		for _, complete := range v.Attachments {
			if complete.AttachmentID == attachment.ID {
				holders[i].Status, holders[i].mountpoint = openstack.Attached, complete.Device
			}
		}
	}
	return v, holders, err
}

// rivals returns the holders that the request's access mode cannot share with.
func rivals(v openstack.Volume, holders []holder, req volume.AttachRequest) []holder {
	_, others := split(holders, req.NodeID)
	if !v.Multiattach || !req.Volume.Access.MultiNode() {
		return others
	}
	// Nova's attachments do not say if the server writes.
	return slices.DeleteFunc(others, func(h holder) bool {
		return !req.Volume.Access.ReadOnly() || h.Server != "" || h.Mode != modeReadWrite
	})
}

// obstacles returns the rivals, and the shelved servers that keep a shared
// volume reserved. Cinder attaches such a volume to nobody else.
func (c *cloud) obstacles(ctx context.Context, v openstack.Volume, holders []holder, req volume.AttachRequest) (found []holder, err error) {
	_, others := split(holders, req.NodeID)
	for _, h := range others {
		if h.Server != "" && v.Status == openstack.Reserved {
			if h.shelved, err = c.Shelved(ctx, h.Server); err != nil {
				return nil, err
			}
		}
		if h.shelved || len(rivals(v, []holder{h}, req)) > 0 {
			found = append(found, h)
		}
	}
	return found, nil
}

// dropAttachments deletes one node's attachments at Cinder.
func (c *cloud) dropAttachments(ctx context.Context, id string, holders []holder, nodeID string) error {
	own, _ := split(holders, nodeID)
	for _, h := range own {
		if err := c.dropAttachment(ctx, id, h.ID); err != nil {
			return err
		}
	}
	return nil
}

// dropAttachment returns once Cinder no longer lists the attachment.
func (c *cloud) dropAttachment(ctx context.Context, id, attachment string) error {
	if err := c.DeleteAttachment(ctx, attachment); err != nil {
		return err
	}
	left, err := c.Attachments(ctx, id)
	if slices.ContainsFunc(left, func(a openstack.Attachment) bool { return a.ID == attachment }) {
		return volume.Errorf(volume.ErrUnavailable, "Cinder accepted the deletion of attachment %s of volume %s, and still has it: ask the operator of the cloud", attachment, id)
	}
	return err
}

func heldBy(v openstack.Volume, rival holder) error {
	return volume.Errorf(volume.ErrConflict, "Cinder volume %s is attached to %s: release it there, or %v", v.ID, rival, volume.Remedy{Action: volume.DoTakeOver})
}
