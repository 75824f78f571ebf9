package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Expand grows a volume, in use or not, and never shrinks one. It succeeds only
// once the device and the filesystem have the size. Growth that has begun is
// finished by a repeat, by Recover or by Run. If another node holds the volume,
// that node's agent does the work and Expand waits for it.
func (m *Manager) Expand(ctx context.Context, request ExpandRequest) (Volume, error) {
	return operate(ctx, m, "Expand", request.Volume, func(t *task) (Volume, error) {
		return t.current(t.expand(request.Size))
	})
}

func (t *task) expand(size int64) error {
	v, p, err := t.findToRewrite(volume.CanExpand)
	if err != nil {
		return err
	}
	// A size that the backend rounded up may be asked for again.
	if size <= 0 || size < v.Size && size != v.Asked {
		return volume.Errorf(volume.ErrInvalid, "it has %d bytes, and a volume never shrinks: give a larger size", v.Size)
	}
	if size <= v.Size && !v.Growing && !v.Behind {
		return nil
	}
	if size > v.Size && !p.can(volume.CanExpandOnline) {
		if err := t.vacate(); err != nil {
			return fmt.Errorf("plugin %s grows only volumes that are not in use: %w", p.Name(), err)
		}
	}
	others := t.m.otherHolders(v)
	if len(others) > 0 && (len(v.Holds) > 1 || !p.can(volume.CanExpandOnline)) {
		return checkUnheld(v)
	}
	if len(others) > 0 {
		if alive, err := t.m.alive(t.ctx, others[0]); err != nil {
			return err
		} else if !alive {
			return volume.Errorf(volume.ErrInUse, "node %s holds it and runs no agent: expand it there", others[0])
		}
	}
	v, err = t.m.catalog.update(t.ctx, "growing", v.ID, func(v *record.Volume) error {
		v.Asked, v.Growing, v.Actor, v.Error = size, true, t.m.self, ""
		return checkReady(v)
	})
	if err != nil {
		return err
	}
	if others = t.m.otherHolders(v); len(others) > 0 {
		return t.awaitGrowth(v.ID, others[0])
	}
	return t.grow(v)
}

// awaitGrowth has the node that holds a volume grow it.
func (t *task) awaitGrowth(id, node string) error {
	t.m.retries.add(t.name) // should that node let go first
	t.m.ring(t.ctx, node)
	for try := 0; pause(t.ctx, try); try++ {
		v, _, err := t.m.catalog.byID(t.ctx, id)
		switch {
		case err != nil:
			return err
		case v.Error != "":
			return volume.Errorf(volume.ErrUnavailable, "on node %s: %s", node, v.Error)
		case !v.Growing:
			return nil
		case len(t.m.otherHolders(v)) == 0:
			return t.grow(v)
		}
		if alive, err := t.m.alive(t.ctx, node); err != nil || !alive {
			return cmp.Or(err, volume.Errorf(volume.ErrUnavailable, "node %s's agent has stopped: the volume grows when that node recovers", node))
		}
	}
	return t.ctx.Err()
}

// grow finishes the growth that the record asks for, and records how it went.
func (t *task) grow(v *record.Volume) error {
	id := v.ID
	v, err := t.growBackend(v)
	givenUp := isAny(err, volume.ErrInvalid, volume.ErrUnsupported, volume.ErrNoSpace)
	if err == nil && v.Behind {
		err = t.borrow(v, record.Mounted, func() error { return t.growFilesystem(len(t.live) == 0) })
	}
	if !givenUp {
		t.m.retryAfter(t.name, err)
	}
	return cmp.Or(err, t.regardless(func() error {
		_, saveErr := t.m.catalog.set(t.ctx, "grown", id, func(v *record.Volume) {
			if v.Error = ""; err != nil {
				v.Error = err.Error()
			}
			if givenUp {
				v.Asked = v.Size
			}
			v.Growing = v.Behind || v.Asked > v.Size
		})
		return saveErr
	}))
}

func (t *task) growBackend(v *record.Volume) (*record.Volume, error) {
	if v.Asked <= v.Size {
		return v, nil
	}
	p, err := t.setup.describe(t.ctx, v.Plugin, volume.CanExpand)
	if err != nil {
		return nil, err
	}
	if !p.can(volume.CanExpandOnline) && t.onLadder() {
		return nil, volume.Errorf(volume.ErrInUse, "plugin %s grows only volumes that are not in use: unmount it", p.Name())
	}
	request := volume.ExpandRequest{Volume: v.Volume, Size: v.Asked}
	if t.node.Volume.ID == v.ID {
		request.Attachment, request.Device = t.node.Attachment, t.liveDevice()
	}
	var result volume.ExpandResult
	if err := ask(t, p, "Expand", p.Plugin.(volume.Expander).Expand, request, &result); err != nil {
		return nil, err
	}
	if result.Size < request.Size {
		return nil, fmt.Errorf("the backend gave %d bytes of the %d asked for", result.Size, request.Size)
	}
	return t.m.catalog.set(t.ctx, "expanded", v.ID, func(v *record.Volume) {
		// A device that is yet to be connected comes up with its new size.
		empty := v.Contents != record.Formatted && v.Request.Handle == "" // an import may have a filesystem not yet seen
		nothingToGrow := len(v.Holds) == 0 && implements[volume.Formatter](p.Plugin) && (v.Block || empty)
		v.Size = max(v.Size, result.Size)
		v.Behind = v.Behind || implements[volume.NodeExpander](p.Plugin) && !result.Complete && !nothingToGrow
	})
}

// liveDevice returns the volume's device if this node has one in this boot.
func (t *task) liveDevice() volume.Device {
	if t.node.Device.Path == "" {
		return volume.Device{}
	}
	return t.node.Device
}

// growFilesystem brings a mounted volume's filesystem to the record's size. If
// that cannot be done online and mayUnmount is set, it leaves it unmounted.
func (t *task) growFilesystem(mayUnmount bool) error {
	plugin, err := t.plugin()
	if err != nil {
		return err
	}
	n := &t.node
	size := n.Volume.Size
	if expander, ok := plugin.(volume.NodeExpander); ok && !n.ReadOnly {
		expand := func() error {
			request := volume.ExpandNodeRequest{Volume: n.Volume.Volume, Attachment: n.Attachment, Device: n.Device, Global: n.Global}
			return tell(t, plugin, "ExpandNode", expander.ExpandNode, request)
		}
		err := expand()
		if errors.Is(err, volume.ErrInUse) && implements[volume.Connector](plugin) {
			if !mayUnmount {
				return fmt.Errorf("the disk has grown, but not yet the filesystem: %w", err)
			}
			if err = t.descend(record.Connected); err == nil {
				err = expand()
			}
		}
		if err != nil {
			return err
		}
	}
	return t.updateHeld("filesystem-grown", func(v *record.Volume, _ *record.Hold) {
		v.Behind = v.Size > size
		if v.Growing = v.Growing && (v.Behind || v.Asked > v.Size); !v.Growing {
			v.Error = ""
		}
	})
}
