package cinder

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

// Cinder shows whose an attachment is only once it is complete. So a direct
// node puts an intent in the volume's metadata before it asks for one, and
// removes that when the attachment is complete or gone. Only a node that finds
// its own intent looks into attachments that have no name.
const intentPrefix = keyPrefix + "attaching."

const (
	modeReadWrite = "rw"
	modeReadOnly  = "ro"
)

func intentKey(nodeID string) string {
	return fmt.Sprintf("%s%.8x", intentPrefix, sha256.Sum256([]byte(nodeID)))
}

// attempt is one direct node's work to attach or detach one volume.
type attempt struct {
	*cloud
	id, nodeID string

	// What look last saw.
	volume  openstack.Volume
	holders []holder
}

func (c *attempt) intends() bool { return c.volume.Metadata[intentKey(c.nodeID)] != "" }

// look reports whether the node has a complete attachment. While the node has
// an intent, it completes any nameless one to learn whose it is. That harms no
// other owner, whose next step it would have been.
func (c *attempt) look(ctx context.Context) (attached bool, err error) {
	if c.volume, c.holders, err = c.inspect(ctx, c.id); err != nil {
		return false, err
	}
	if c.intends() {
		openstack.NoteEffect(ctx)
		nameless := slices.IndexFunc(c.holders, func(h holder) bool {
			return h.Server == "" && h.Status == openstack.Attaching && h.Connection.Transport != ""
		})
		if nameless >= 0 {
			if err := openstack.IgnoreNotFound(c.CompleteAttachment(ctx, c.holders[nameless].ID)); err != nil {
				return false, err
			}
			if c.volume, c.holders, err = c.inspect(ctx, c.id); err != nil {
				return false, err
			}
		}
	}
	own, _ := split(c.holders, c.nodeID)
	return len(own) > 0, nil
}

func (c *attempt) request(ctx context.Context) request {
	return c.cloud.request(c.id+c.nodeID, func() (bool, error) { return c.look(ctx) })
}

// dropFailed deletes what is left when Cinder's driver fails the node's
// request: an attachment with no name and no connection, whose id was told to
// nobody. One that was reserved on purpose has a mode.
func (c *attempt) dropFailed(ctx context.Context) (err error) {
	for key := range c.volume.Metadata {
		if strings.HasPrefix(key, intentPrefix) && key != intentKey(c.nodeID) {
			return nil // it may be that node's, and the last to give up deletes it
		}
	}
	c.holders = slices.DeleteFunc(c.holders, func(h holder) bool {
		failed := c.intends() && h.Server == "" && h.Status != openstack.Attached && h.Mode == "" && h.Connection.Transport == ""
		if failed && err == nil {
			err = c.DeleteAttachment(ctx, h.ID)
		}
		return failed
	})
	return err
}

func (c *attempt) dropIntent(ctx context.Context) error {
	if !c.intends() {
		return nil
	}
	return openstack.IgnoreNotFound(c.DeleteMetadata(ctx, c.id, intentKey(c.nodeID)))
}

func (n *directNode) attach(ctx context.Context, cloud *cloud, req volume.AttachRequest) (volume.Attachment, error) {
	if err := n.checkCeph(ctx, req.Volume); err != nil {
		return volume.Attachment{}, err
	}
	c := &attempt{cloud: cloud, id: req.Volume.Handle, nodeID: req.NodeID}
	attached, err := c.request(ctx).settle(ctx)
	if err == nil && !attached {
		err = n.create(ctx, c, req)
	}
	if err != nil {
		return volume.Attachment{}, err
	}
	openstack.NoteEffect(ctx) // if not by this call, then by an earlier one
	own, _ := split(c.holders, c.nodeID)
	if len(own) == 0 {
		return volume.Attachment{}, volume.Errorf(volume.ErrUnavailable, "the new attachment of Cinder volume %s was deleted at once: try again", c.id)
	}
	attachment, err := recordOf(own[0].Attachment)
	if err != nil {
		return volume.Attachment{}, cmp.Or(c.detachDirect(ctx, c.id, c.nodeID), err)
	}
	return attachment, c.dropIntent(ctx)
}

// create makes the node's attachment, and looks at the result.
func (n *directNode) create(ctx context.Context, c *attempt, req volume.AttachRequest) error {
	if c.volume.Encrypted {
		return volume.Errorf(volume.ErrUnsupported, "Cinder volume %s is encrypted, which attach: direct cannot read: use it on a server, with attach: nova", c.id)
	}
	if err := c.dropFailed(ctx); err != nil {
		return err
	}
	if err := n.makeRoom(ctx, c.cloud, c.volume, c.holders, req); err != nil {
		return err
	}
	if err := c.SetMetadata(ctx, c.id, intentKey(c.nodeID), c.nodeID); err != nil {
		return err
	}
	want := openstack.NewAttachment{Volume: c.id, Mode: modeReadWrite,
		Connector: openstack.Connector{Host: c.nodeID, Mountpoint: mountpointPrefix + c.nodeID}}
	if req.ReadOnly {
		want.Mode = modeReadOnly
	}
	sent := 0
	err := c.request(ctx).ensure(ctx, func() error {
		sent++
		if err := c.dropFailed(ctx); err != nil {
			return err
		}
		made, err := c.CreateAttachment(ctx, want)
		if err != nil {
			return err
		}
		return c.CompleteAttachment(ctx, made.ID)
	})
	if openstack.Refused(err) && sent == 1 { // so whatever is there is not this node's
		return cmp.Or(c.dropIntent(ctx), c.explainRefusal(ctx, req, err))
	} else if err != nil {
		return c.explainRefusal(ctx, req, err)
	}
	_, err = c.look(ctx)
	return err
}

// detachDirect returns once the direct node has no attachment of the volume.
func (c *cloud) detachDirect(ctx context.Context, id, nodeID string) error {
	own := &attempt{cloud: c, id: id, nodeID: nodeID}
	if _, err := own.request(ctx).settle(ctx); errors.Is(err, volume.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	if err := c.dropAttachments(ctx, id, own.holders, nodeID); err != nil {
		return err
	}
	if err := own.dropFailed(ctx); err != nil {
		return err
	}
	return own.dropIntent(ctx)
}
