package rbd

import (
	"cmp"
	"context"
	"errors"
	"syscall"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// CheckHealth implements [volume.HealthChecker], for the configured cluster and
// pool. Both users must be able to sign in, read the pool and blocklist a client.
// If only classes name monitors, there is nothing to ask.
func (p *Plugin) CheckHealth(ctx context.Context, _ volume.CheckHealthRequest) error {
	s, err := p.config.resolve(volume.Spec{})
	if err = cmp.Or(err, ceph.Available()); err != nil || s.checkMonitors() != nil {
		return err
	}
	admin, adminErr := p.login(s, asAdmin)(ctx)
	user, userErr := p.login(s, asUser)(ctx)
	if err := cmp.Or(adminErr, userErr); err != nil {
		return err
	}
	if err := p.checkLogin(ctx, admin, s.place); err != nil || user.User == admin.User && user.Key == admin.Key {
		return err
	}
	return p.checkLogin(ctx, user, s.place)
}

func (p *Plugin) checkLogin(ctx context.Context, login ceph.Login, place ceph.Place) error {
	call := ceph.Call{Login: func(context.Context) (ceph.Login, error) { return login, nil }, Fresh: true}
	return ceph.Do(ctx, p.caller, call, func(_ context.Context, client *ceph.Client) error {
		if err := client.CheckRoom(place.Pool); err != nil {
			return err
		}
		// An OSD must answer this, if only to say that there is no such object.
		if _, _, err := client.ReadAttributes(place, "rbd_info"); err != nil && !errors.Is(err, syscall.ENOENT) {
			return err
		}
		return client.CheckMayEvict()
	})
}

// CheckNode implements [volume.NodeChecker].
func (p *Plugin) CheckNode(ctx context.Context, req volume.CheckNodeRequest) (volume.CheckNodeResult, error) {
	if p.connector == nil { // Init has not been called
		p = New(p.config)
		if err := p.Init(volume.Host{Dir: req.Dir}); err != nil {
			return volume.CheckNodeResult{}, err
		}
	}
	result, err := p.Mounter.CheckNode(ctx, req)
	result.Checks = append(result.Checks, p.connector.Checks()...)
	return result, err
}
