package rbd

import (
	"cmp"
	"context"
	"errors"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/cephdev"
)

func (p *Plugin) target(v volume.Volume) (cephdev.Target, error) {
	at, err := p.locate(v)
	return cephdev.Target{
		ID:       cmp.Or(v.Identity, v.Handle),
		Image:    at.image,
		Identity: at.identity,
		Login:    p.login(at.settings, asUser),
	}, err
}

// Connect implements [volume.Connector].
func (p *Plugin) Connect(ctx context.Context, req volume.ConnectRequest) (volume.Device, error) {
	target, err := p.target(req.Volume)
	if err != nil {
		return volume.Device{}, err
	}
	return p.connector.Connect(ctx, target, req)
}

// Disconnect implements [volume.Connector].
func (p *Plugin) Disconnect(ctx context.Context, req volume.DisconnectRequest) error {
	target, err := p.target(req.Volume)
	if err != nil {
		return err
	}
	return p.connector.Disconnect(ctx, target)
}

// Fence implements [volume.Fencer].
func (p *Plugin) Fence(ctx context.Context, req volume.FenceRequest) error {
	target, err := p.target(req.Volume)
	if err != nil {
		return err
	}
	// The volume's identity vouches for the cluster, so an absent image is gone.
	if err := p.connector.Fence(ctx, target, req); !errors.Is(err, volume.ErrNotFound) {
		return err
	}
	return nil
}
