package cinder

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
	"github.com/berth-volumes/berth/plugins/internal/cephdev"
)

// The context of a direct attachment.
const (
	imageKey    = "image"
	monitorsKey = "monitors"
	userKey     = "user"
)

// directNode is this node as a client of Cinder's Ceph cluster.
type directNode struct {
	*Plugin

	idMu   sync.Mutex
	selfID string
}

// id is the node's name and a random suffix that stays with the root, so that
// two machines with one name do not take each other's attachment for their own.
func (n *directNode) id(context.Context) (string, error) {
	n.idMu.Lock()
	defer n.idMu.Unlock()
	if n.selfID != "" {
		return n.selfID, nil
	}
	// A link is made whole or not at all.
	path := filepath.Join(n.host.Dir, "node-id")
	id, err := os.Readlink(path)
	if errors.Is(err, os.ErrNotExist) {
		id = fmt.Sprintf("%.200s@%s", n.host.Node, strings.ToLower(rand.Text()[:8]))
		if err = os.Symlink(id, path); err == nil {
			err = flush(n.host.Dir)
		}
	}
	if err != nil {
		return "", fmt.Errorf("keeping this node's id: %w", err)
	}
	n.selfID = id
	return id, nil
}

// recordOf returns what a node stores of its attachment.
func recordOf(a openstack.Attachment) (volume.Attachment, error) {
	connection := a.Connection
	if connection.Transport != "rbd" {
		return volume.Attachment{}, volume.Errorf(volume.ErrUnsupported,
			"Cinder offers the volume over %q, and direct attachments work only over rbd: use a volume type on Ceph, or attach: nova", connection.Transport)
	}
	monitors := slices.Clone(connection.Hosts)
	for i := range min(len(monitors), len(connection.Ports)) {
		monitors[i] = net.JoinHostPort(strings.Trim(monitors[i], "[]"), string(connection.Ports[i]))
	}
	return volume.Attachment{ID: a.ID, Context: map[string]string{
		imageKey: connection.Image, monitorsKey: strings.Join(monitors, ","), userKey: connection.User,
	}}, nil
}

// target describes an attachment's image to the connector.
func (p *Plugin) target(v volume.Volume, attachment volume.Attachment) (cephdev.Target, error) {
	image, err := ceph.ParseImage(attachment.Context[imageKey])
	if err != nil {
		return cephdev.Target{}, err
	}
	return cephdev.Target{ID: v.Handle, Image: image, Login: func(ctx context.Context) (login ceph.Login, err error) {
		if login.Key, err = p.cephKey(ctx, v); err != nil {
			return login, err
		}
		if login.User, err = ceph.ParseUser(cmp.Or(p.config.CephUser, attachment.Context[userKey], "admin")); err != nil {
			return login, err
		}
		login.Monitors, err = ceph.ParseMonitors(cmp.Or(strings.Join(p.config.CephMonitors, ","), attachment.Context[monitorsKey]))
		return login, err
	}}, nil
}

func (p *Plugin) cephKey(ctx context.Context, v volume.Volume) (ceph.Key, error) {
	name := cmp.Or(v.Secrets.Stage, p.config.CephSecret)
	if name == "" {
		return "", volume.Errorf(volume.ErrUnsupported, "fencing a direct attachment needs a Ceph key: set cephSecret, or release the volume there")
	}
	secret, err := p.host.Secrets(ctx, name)
	if err != nil {
		return "", volume.Errorf(volume.ErrInvalid, "cannot read the Ceph key: %s", err.Error())
	}
	return ceph.KeyFromSecret(secret)
}

// checkCeph fails if this node could not use an attachment.
func (n *directNode) checkCeph(ctx context.Context, v volume.Volume) error {
	if err := ceph.Available(); err != nil {
		return err
	}
	_, err := n.cephKey(ctx, v)
	return err
}

// Connect maps the image, but only while Cinder says that this node has it.
func (n *directNode) Connect(ctx context.Context, req volume.ConnectRequest) (_ volume.Device, err error) {
	if req.Previous.Path != "" && req.Attachment.ID != "" {
		err = recheck(ctx, req, n.confirm)
	} else {
		req.Attachment, err = n.confirm(ctx, req)
	}
	if err != nil {
		return volume.Device{}, volume.NoEffect(err)
	}
	target, err := n.target(req.Volume, req.Attachment)
	if err != nil {
		return volume.Device{}, volume.NoEffect(err)
	}
	device, err := n.ceph.Connect(ctx, target, req)
	if err != nil || device.Sequence != 0 && device.Sequence == req.Previous.Sequence {
		return device, err
	}
	// Whoever took the volume meanwhile found nothing to fence.
	if _, err := n.confirm(ctx, req); err != nil {
		return volume.Device{}, err
	}
	return device, nil
}

// confirm returns this node's attachment if Cinder still has it.
func (n *directNode) confirm(ctx context.Context, req volume.ConnectRequest) (volume.Attachment, error) {
	v, recorded := req.Volume, req.Attachment
	nodeID, err := n.id(ctx)
	if err != nil {
		return volume.Attachment{}, err
	}
	_, holders, err := n.attachingCloud(v).inspect(ctx, v.Handle)
	if err != nil {
		return volume.Attachment{}, err
	}
	for _, h := range holders {
		if h.ID == recorded.ID || recorded.ID == "" && h.is(nodeID) {
			return recordOf(h.Attachment)
		}
	}
	return volume.Attachment{}, attachmentGone(v.Handle)
}

// Disconnect unmaps the image. With a record of the attachment it needs no cloud.
func (n *directNode) Disconnect(ctx context.Context, req volume.DisconnectRequest) (err error) {
	attachment := req.Attachment
	if attachment.ID == "" {
		attachment, err = n.confirm(ctx, volume.ConnectRequest{Volume: req.Volume})
		if errors.Is(err, volume.ErrFenced) || errors.Is(err, volume.ErrNotFound) || errors.Is(err, volume.ErrUnsupported) {
			return n.ceph.Disconnect(ctx, cephdev.Target{ID: req.Volume.Handle})
		} else if err != nil {
			return err
		}
	}
	target, err := n.target(req.Volume, attachment)
	if err != nil {
		return err
	}
	return n.ceph.Disconnect(ctx, target)
}

func (n *directNode) awaitSize(ctx context.Context, req volume.ExpandNodeRequest) error {
	return n.ceph.Resize(ctx, cephdev.Target{ID: req.Volume.Handle}, req.Volume.Size)
}

func (n *directNode) checkHealth(ctx context.Context) error { return n.checkCeph(ctx, volume.Volume{}) }

func (n *directNode) checks(ctx context.Context) []volume.Check {
	if n.host.Secrets == nil {
		return n.ceph.Checks()
	}
	_, err := n.cephKey(ctx, volume.Volume{})
	return append(n.ceph.Checks(), check("Ceph key", "found", err))
}
