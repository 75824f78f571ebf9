// Package cephdev turns an RBD image into a block device on this node, and
// keeps it to one writer across nodes. The rbd and cinder plugins share it.
package cephdev

import (
	"context"
	"errors"
	"time"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// Config is the argument of [New].
type Config struct {
	Host   volume.Host
	Mapper Mapper
	// Helper is needed for [FUSE].
	Helper Helper
	// Timeout bounds one request to Ceph. Zero means ten seconds.
	Timeout time.Duration
}

// Connector keeps no state in memory, so it finds what another process made.
type Connector struct {
	caller ceph.Caller
	choice Mapper
	kernel kernelMapper
	fuse   fuseMapper
}

// New checks the configuration. It does no I/O.
func New(config Config) (*Connector, error) {
	switch config.Mapper {
	case "", Auto, Kernel, FUSE:
	default:
		return nil, volume.Errorf(volume.ErrInvalid, "unknown mapper %q: use %s, %s or %s", config.Mapper, Auto, Kernel, FUSE)
	}
	if config.Timeout != 0 && config.Timeout < time.Second {
		return nil, volume.Errorf(volume.ErrInvalid, "the timeout %s is too short: use 1s or more", config.Timeout)
	}
	caller := ceph.Caller{Host: config.Host, Timeout: config.Timeout}
	return &Connector{
		caller: caller,
		choice: config.Mapper,
		kernel: kernelMapper{caller},
		fuse:   fuseMapper{caller, config.Helper},
	}, nil
}

// Target says which image a call is about.
type Target struct {
	// ID tells the image from all others that the plugin maps, for good.
	ID    string
	Image ceph.Image
	// Identity, if set, is the [ceph.ImageInfo.Identity] that Image must have.
	Identity string
	// Login is called only when Ceph is needed.
	Login func(context.Context) (ceph.Login, error)
}

// key marks the target's device as this plugin's, among all on the node.
func (c *Connector) key(t Target) string { return ceph.FileName(c.caller.Host.Dir + "\x00" + t.ID) }

// The entries of [volume.Device.Context].
const (
	mapperEntry = "mapper"
	clientEntry = "client"
	holdEntry   = "hold"
)

// Connect implements [volume.Connector]. It does not use req.Volume.
func (c *Connector) Connect(ctx context.Context, t Target, req volume.ConnectRequest) (volume.Device, error) {
	o := order{Key: c.key(t), ReadOnly: req.ReadOnly}
	remember := func(ctx context.Context) (_ ceph.Login, err error) {
		if o.Login, err = t.Login(ctx); err == nil {
			o.standby = c.anticipate(ctx, o.Key, o.Login)
		}
		return o.Login, err
	}
	return ceph.Get(ctx, c.caller, ceph.Call{Login: remember, Changes: t.Image}, func(ctx context.Context, client *ceph.Client) (volume.Device, error) {
		s, err := c.visit(client, t)
		if err != nil {
			return volume.Device{}, volume.NoEffect(err)
		}
		o.Image = s.image
		device, err := c.connect(ctx, s, o, req)
		if !s.changed {
			err = volume.NoEffect(err)
		}
		return device, err
	})
}

func (c *Connector) connect(ctx context.Context, s *site, o order, req volume.ConnectRequest) (volume.Device, error) {
	existing, err := c.find(o.Key)
	if err != nil {
		return volume.Device{}, err
	}
	switch usable, err := s.vet(existing, req); {
	case err != nil:
		return volume.Device{}, err
	case usable:
		return s.describe(existing)
	}
	mapper, err := c.choose(ctx, s.image)
	if err == nil && !o.ReadOnly {
		err = s.client.CheckRoom(s.image.Pool) // even opening an image for writing would wait for room
	}
	if err != nil {
		return volume.Device{}, err
	}
	if existing.exists() {
		s.changed = true
		if err := c.remove(ctx, o.Key); errors.Is(err, volume.ErrInUse) {
			return volume.Device{}, volume.Errorf(volume.ErrInUse, "%s no longer reaches its image, but is still in use: release all of the volume's claims, then mount it again", existing.path)
		} else if err != nil {
			return volume.Device{}, err
		}
	}
	announce := func(address string) error { return s.announce(ctx, address) }
	if o.ReadOnly {
		announce = func(address string) error { return s.announceReader(ctx, address) }
		err = s.admitReader(ctx, req.TakeOver)
	} else {
		err = s.acquire(ctx, req)
	}
	if err != nil {
		return volume.Device{}, err
	}
	s.changed = true
	made, err := c.attach(ctx, mapper, s.client, o, announce)
	if err != nil {
		_ = c.remove(ctx, o.Key) // Disconnect tries again, and reports
		return volume.Device{}, err
	}
	return s.describe(made)
}

// vet reports whether the device that exists is the one to return.
func (s *site) vet(existing mapping, req volume.ConnectRequest) (bool, error) {
	if req.ReadOnly {
		return s.vetReader(existing, req)
	}
	sound := existing.alive && !existing.readOnly
	if err := s.checkNotFenced(req); err != nil || !sound || !s.mine() || s.hold.Client != existing.client {
		return false, err
	}
	cutOff, err := s.client.Blocklisted(existing.client)
	if err == nil && cutOff && !req.TakeOver {
		err = volume.Errorf(volume.ErrFenced, "this node's client %s is on Ceph's blocklist: release the volume, and mount it again once it is free", existing.client)
	}
	return !cutOff, err
}

func (s *site) describe(m mapping) (volume.Device, error) {
	if !m.readOnly && !s.mine() {
		return volume.Device{}, s.fenced()
	}
	device, err := disk.Describe(m.path)
	device.Context = map[string]string{mapperEntry: string(m.mapper)}
	if !m.readOnly {
		device.Tenure = s.hold.Tenure
		device.Context[clientEntry], device.Context[holdEntry] = m.client, s.hold.ID
	} else if _, recorded := s.readers[s.owner]; recorded {
		device.Context[clientEntry] = m.client
	}
	return device, err
}

// Disconnect implements [volume.Connector]. The device goes first, which needs
// no login. If t.Login is nil, that is all.
func (c *Connector) Disconnect(ctx context.Context, t Target) error {
	err := ceph.Do(ctx, c.caller, ceph.Call{Changes: t.Image}, func(ctx context.Context, _ *ceph.Client) error {
		return c.remove(ctx, c.key(t))
	})
	if err != nil || t.Login == nil {
		return err
	}
	if err := c.onSite(ctx, t, (*site).release); !errors.Is(err, volume.ErrNotFound) {
		return ceph.HadEffect(err)
	}
	return nil
}

// Fence implements [volume.Fencer]. It does not use req.Volume. It returns
// [volume.ErrNotFound] for an absent image, which the caller must know to be
// deleted: else the login leads to the wrong cluster, and nobody was fenced.
func (c *Connector) Fence(ctx context.Context, t Target, req volume.FenceRequest) error {
	return c.onSite(ctx, t, func(s *site, ctx context.Context) error { return s.fence(ctx, req) })
}

// Evict is Fence for whichever other nodes have the image, as in a take-over.
func (c *Connector) Evict(ctx context.Context, t Target) error {
	return c.onSite(ctx, t, func(s *site, ctx context.Context) error {
		if err := s.evictWriter(ctx); err != nil {
			return err
		}
		return s.evictReaders(ctx, everyReader)
	})
}

// onSite runs work that must follow an image that was renamed.
func (c *Connector) onSite(ctx context.Context, t Target, work func(*site, context.Context) error) error {
	_, t.Image.ID = ceph.ParseIdentity(t.Identity)
	return ceph.Do(ctx, c.caller, ceph.Call{Login: t.Login, Changes: t.Image}, func(ctx context.Context, client *ceph.Client) error {
		s, err := c.visit(client, t)
		if err != nil {
			return err
		}
		return work(s, ctx)
	})
}

// Resize returns once the device has at least size, after some client has grown
// the image. It uses only t.ID.
func (c *Connector) Resize(ctx context.Context, t Target, size int64) error {
	return ceph.Do(ctx, c.caller, ceph.Call{}, func(ctx context.Context, _ *ceph.Client) error {
		return ceph.Await(ctx, func() (bool, error) {
			m, err := c.find(c.key(t))
			if err != nil {
				return false, err
			}
			if !m.alive {
				return false, volume.Errorf(volume.ErrUnavailable, "the image's device is gone or dead: %v", volume.Remedy{Action: volume.DoRecover})
			}
			if now, err := m.size(); err != nil || now >= size {
				return true, err
			}
			return false, m.refresh()
		})
	})
}
