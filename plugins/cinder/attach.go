package cinder

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

// Attach implements [volume.Attacher].
func (p *Plugin) Attach(ctx context.Context, req volume.AttachRequest) (_ volume.Attachment, err error) {
	ctx, done := openstack.Track(ctx, &err)
	defer done()
	if req.NodeID, err = p.nodeID(ctx, req.NodeID); err != nil {
		return volume.Attachment{}, err
	}
	c := p.attachingCloud(req.Volume)
	v, err := c.volumes().await(ctx, req.Volume.Handle, openstack.Creating, openstack.Downloading, openstack.Extending, openstack.Detaching)
	if err != nil {
		return volume.Attachment{}, err
	}
	if strings.EqualFold(v.Metadata[readOnlyKey], "true") && !req.ReadOnly {
		return volume.Attachment{}, volume.Errorf(volume.ErrConflict,
			"Cinder volume %s is read-only: import it with a reader-only access mode, or run `openstack volume set --read-write`", v.ID)
	}
	var attachment volume.Attachment
	err = c.inTurn(ctx, v.ID, func() (err error) {
		attachment, err = p.node.attach(ctx, c, req)
		return err
	})
	if err != nil || !v.Multiattach {
		return attachment, err
	}
	// Cinder lets every racer attach such a volume, so whoever sees a rival fails.
	v, holders, err := c.inspect(ctx, v.ID)
	if found := rivals(v, holders, req); err == nil && len(found) > 0 {
		return volume.Attachment{}, heldBy(v, found[0])
	}
	return attachment, err
}

// inTurn repeats a request that Cinder refuses only because it is attaching or
// detaching a shared volume for another node. It does one of those at a time.
func (c *cloud) inTurn(ctx context.Context, id string, request func() error) error {
	return c.wait(ctx, "other nodes to finish attaching or detaching volume "+id, func() (bool, error) {
		refusal := request()
		if openstack.RefusedForStatus(refusal) {
			if v, err := c.Volume(ctx, id); err == nil && v.Multiattach && isUsable(v) {
				return false, nil
			}
		}
		return true, refusal
	})
}

// isUsable reports whether the volume can be attached now, or once Cinder has finished with it.
func isUsable(v openstack.Volume) bool {
	return v.Status == openstack.Available || v.Status == openstack.InUse || isChanging(v)
}

// Detach implements [volume.Attacher].
func (p *Plugin) Detach(ctx context.Context, req volume.DetachRequest) (err error) {
	ctx, done := openstack.Track(ctx, &err)
	defer done()
	if req.NodeID, err = p.nodeID(ctx, req.NodeID); err != nil {
		return err
	}
	// The recorded id decides, as the attach mode may have been changed since.
	c := p.attachingCloud(req.Volume)
	if isServer(req.NodeID) {
		return p.unplug(ctx, c, req.Volume.Handle, req.NodeID)
	}
	return c.detachDirect(ctx, req.Volume.Handle, req.NodeID)
}

func (p *Plugin) nodeID(ctx context.Context, recorded string) (string, error) {
	if recorded != "" {
		return recorded, nil
	}
	return p.node.id(ctx)
}

// isServer tells a server's id from a direct node's.
func isServer(nodeID string) bool { return uuid.Validate(nodeID) == nil }

// Connect implements [volume.Connector]. It returns [volume.ErrFenced] if this
// node's attachment is gone.
func (p *Plugin) Connect(ctx context.Context, req volume.ConnectRequest) (volume.Device, error) {
	return p.node.Connect(ctx, req)
}

// Disconnect implements [volume.Connector].
func (p *Plugin) Disconnect(ctx context.Context, req volume.DisconnectRequest) error {
	return p.node.Disconnect(ctx, req)
}

// recheckTime is how long a volume that is connected already waits for the cloud.
const recheckTime = 5 * time.Second

// recheck is confirm for a volume that is connected already. That goes on
// working while the cloud is down, so only a clear answer counts against it.
func recheck[T any](ctx context.Context, req volume.ConnectRequest, confirm func(context.Context, volume.ConnectRequest) (T, error)) error {
	brief, cancel := context.WithTimeout(ctx, recheckTime)
	defer cancel()
	if _, err := confirm(brief, req); errors.Is(err, volume.ErrFenced) || errors.Is(err, volume.ErrNotFound) {
		return volume.NoEffect(err)
	}
	return ctx.Err()
}

func attachmentGone(id string) error {
	return volume.Errorf(volume.ErrFenced, "Cinder volume %s was detached from this node, so another may have written to it", id)
}

// Fence implements [volume.Fencer], for a holder in either attach mode.
func (p *Plugin) Fence(ctx context.Context, req volume.FenceRequest) error {
	if req.NodeID == "" {
		return volume.NoEffect(volume.Errorf(volume.ErrInvalid, "the record of node %s has no OpenStack id to fence", req.Node))
	}
	c := p.attachingCloud(req.Volume)
	if isServer(req.NodeID) {
		return c.detachServer(ctx, req.Volume.Handle, req.NodeID)
	}
	if req.Attachment.ID == "" { // so it never connected
		return c.detachDirect(ctx, req.Volume.Handle, req.NodeID)
	}
	target, err := p.target(req.Volume, req.Attachment)
	if err != nil {
		return err
	}
	// Once before, so that Cinder offers nobody a volume that is being written
	// to; and once after, for a holder that connected in between.
	if err := p.ceph.Fence(ctx, target, req); err != nil {
		return c.explainFence(ctx, req.Volume.Handle, err)
	}
	if err := c.dropAttachment(ctx, req.Volume.Handle, req.Attachment.ID); err != nil {
		return err
	}
	return c.explainFence(ctx, req.Volume.Handle, p.ceph.Fence(ctx, target, req))
}

// explainFence takes an absent image for a success only if the volume is gone too.
func (c *cloud) explainFence(ctx context.Context, id string, failure error) error {
	if !errors.Is(failure, volume.ErrNotFound) {
		return failure
	}
	if _, err := c.Volume(ctx, id); err != nil {
		return openstack.IgnoreNotFound(err)
	}
	return volume.Errorf(volume.ErrInvalid, "cannot fence the holder of Cinder volume %s, as this Ceph cluster lacks its image: check cephMonitors", id)
}

// makeRoom refuses a volume that has a rival holder, or takes it from them.
func (p *Plugin) makeRoom(ctx context.Context, c *cloud, v openstack.Volume, holders []holder, req volume.AttachRequest) error {
	found, err := c.obstacles(ctx, v, holders, req)
	if err != nil {
		return err
	}
	for _, rival := range found {
		if !req.TakeOver {
			return heldBy(v, rival)
		}
		p.host.Log.Info("taking a volume over", "volume", req.Volume.Name, "from", rival.String())
		if err := p.evict(ctx, c, req.Volume, rival); err != nil {
			return fmt.Errorf("taking the volume from %s: %w", rival, err)
		}
	}
	return nil
}

func (p *Plugin) evict(ctx context.Context, c *cloud, v volume.Volume, rival holder) error {
	if rival.Server != "" {
		return c.detachServer(ctx, v.Handle, rival.Server)
	}
	if rival.Connection.Transport != "" { // without one it cannot have reached the volume
		attachment, err := recordOf(rival.Attachment)
		if err != nil {
			return err
		}
		target, err := p.target(v, attachment)
		if err != nil {
			return err
		}
		if err := p.ceph.Evict(ctx, target); err != nil {
			return c.explainFence(ctx, v.Handle, err)
		}
		openstack.NoteEffect(ctx)
	}
	return c.dropAttachment(ctx, v.Handle, rival.ID)
}

// explainRefusal names the holder or the state behind a refused attachment.
func (c *cloud) explainRefusal(ctx context.Context, req volume.AttachRequest, refusal error) error {
	if !openstack.Refused(refusal) {
		return refusal
	}
	v, holders, err := c.inspect(ctx, req.Volume.Handle)
	switch found := rivals(v, holders, req); {
	case err != nil:
		return refusal
	case len(found) > 0:
		return heldBy(v, found[0])
	case v.Multiattach && openstack.RefusedForStatus(refusal) && isUsable(v): // It is another node's turn.
		return refusal
	case v.Status != openstack.Available && v.Status != openstack.InUse:
		return volume.Errorf(volume.ErrUnavailable, "Cinder volume %s is %s, and cannot be attached until it is available", v.ID, v.Status)
	}
	return refusal
}
