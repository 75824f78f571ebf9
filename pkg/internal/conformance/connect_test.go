package conformance

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/loopdev"
)

// granting wraps the planted plugin, and adds grants and fences.
type granting struct {
	volume.Plugin
	p *planted
}

func (g granting) Unwrap() volume.Plugin { return g.p }

func (c *cloud) grant(v volume.Volume) string { return c.path(v.Handle) + ".grant" }

func (c *cloud) holder(v volume.Volume) string {
	node, _ := os.Readlink(c.grant(v))
	return node
}

// cutOff leaves the holder's device with an image that is no longer the volume.
func (c *cloud) cutOff(v volume.Volume, bug string) error {
	if image := c.path(v.Handle); !c.has(bug) {
		return cmp.Or(copyFile(image, image), os.RemoveAll(c.grant(v)))
	}
	return os.RemoveAll(c.grant(v))
}

func (g granting) Attach(ctx context.Context, req volume.AttachRequest) (none volume.Attachment, err error) {
	p, v := g.p, req.Volume
	if p.has("hangs once its context has ended") && ctx.Err() != nil {
		<-p.end
	}
	if _, err := p.describe(v.Handle); err != nil || ctx.Err() != nil {
		return none, volume.NoEffect(cmp.Or(err, ctx.Err()))
	}
	switch holder := p.holder(v); {
	case holder == req.NodeID && p.has("Attach fails when repeated"):
		return none, volume.Errorf(volume.ErrConflict, "it is attached already")
	case holder == req.NodeID:
		return none, nil
	case p.has("Attach is refused"):
		return none, errors.New("bad request")
	case holder == "":
	case req.TakeOver || p.has("Attach steals"):
		err = p.cutOff(v, "take-over does not fence")
	case p.has("holder is not named"):
		return none, volume.ErrConflict
	default:
		return none, volume.Errorf(volume.ErrConflict, "node %s has it", holder)
	}
	if p.has("Attach makes the device") {
		_, err = p.connect(ctx, volume.ConnectRequest{Volume: v})
	}
	return none, cmp.Or(err, os.Symlink(req.NodeID, p.grant(v)), ctx.Err())
}

func (g granting) Detach(_ context.Context, req volume.DetachRequest) error {
	p := g.p
	switch holder := p.holder(req.Volume); {
	case p.has("Detach fails when repeated") && holder == "":
		return volume.ErrNotFound
	case p.has("Detach does nothing"), holder != req.NodeID && !p.has("Detach drops any grant"):
		return nil
	}
	return os.RemoveAll(p.grant(req.Volume))
}

func (g granting) Fence(_ context.Context, req volume.FenceRequest) error {
	switch p := g.p; {
	case p.holder(req.Volume) == req.NodeID, p.has("Fence hits whoever has it"):
		return p.cutOff(req.Volume, "Fence only drops the grant")
	case p.has("Fence fails when repeated"):
		return volume.ErrNotFound
	}
	return nil
}

func (g granting) Connect(ctx context.Context, req volume.ConnectRequest) (volume.Device, error) {
	p := g.p
	if p.holder(req.Volume) != p.host.Node && !p.has("Connect does not see a take-over") {
		return volume.Device{}, volume.ErrFenced
	}
	if _, err := p.find(req.Volume); err != nil && p.has("Attach makes the device") {
		return volume.Device{}, err
	}
	return p.connect(ctx, req)
}

func (g granting) Disconnect(ctx context.Context, req volume.DisconnectRequest) error {
	return g.p.Disconnect(ctx, req)
}

func (p *planted) key(v volume.Volume) string { return p.host.Dir + v.Handle }

func (p *planted) find(v volume.Volume) (loopdev.Device, error) {
	return loopdev.Search(p.path(v.Handle), p.key(v))
}

// named returns the device that now has a remembered name. It keeps to this
// test's own devices, so that a bug harms no stranger's.
func (p *planted) named(path string) (volume.Device, bool) {
	id, err := disk.Describe(path)
	return id, err == nil && strings.HasPrefix(imageOf(id), strings.TrimSuffix(p.dir, "backend"))
}

// Connect keeps a second writer out by looking for its device.
func (p *planted) Connect(ctx context.Context, req volume.ConnectRequest) (volume.Device, error) {
	others := loopsOn(func(image string) bool { return image == p.path(req.Volume.Handle) })
	if _, err := p.find(req.Volume); err != nil && len(others) > 0 && !p.has("no lock") {
		return volume.Device{}, volume.Errorf(volume.ErrConflict, "another node has it")
	}
	return p.connect(ctx, req)
}

func (p *planted) connect(ctx context.Context, req volume.ConnectRequest) (volume.Device, error) {
	v := req.Volume
	if id, ok := p.named(req.Previous.Path); ok && p.has("Connect trusts the recorded name") {
		return id, nil
	} else if id, ok := p.named(req.Previous.Context["path"]); ok && p.has("Connect trusts a name from before the reboot") {
		return id, nil
	} else if ok && p.has("a mounted device is dead") && req.Previous.Path != "" {
		return id, volume.ErrInUse
	}
	if p.has("two volumes confused") {
		if others := loopsOn(func(image string) bool { return strings.HasPrefix(image, p.dir) }); len(others) > 0 {
			return disk.Describe(others[0])
		}
	}
	device, err := p.find(v)
	if err == nil && p.has("no repeat after an interruption") && exists(p.path(v.Handle)+".half") {
		return volume.Device{}, volume.ErrConflict
	} else if err != nil || p.has("new device each time") {
		device, err = p.plug(ctx, v, p.key(v), req.ReadOnly && !p.has("device is always writable"))
		if err == nil && p.has("leaks a second device") {
			_, err = p.plug(ctx, v, "probe", true)
		}
		if err == nil && ctx.Err() != nil {
			return volume.Device{}, cmp.Or(os.WriteFile(p.path(v.Handle)+".half", nil, 0o600), ctx.Err())
		}
	}
	if err != nil {
		return volume.Device{}, err
	}
	id, err := disk.Describe(device.Path)
	switch id.Context = map[string]string{"path": id.Path}; p.bug {
	case "tenure never ends":
		id.Tenure = "for good"
	case "tenure is random":
		id.Tenure = rand.Text()
	case "device has no number":
		id.Number = 0
	}
	return id, err
}

func (p *planted) plug(ctx context.Context, v volume.Volume, key string, readOnly bool) (loopdev.Device, error) {
	image, err := os.OpenFile(p.path(v.Handle), os.O_RDWR, 0)
	if err != nil {
		return loopdev.Device{}, volume.Errorf(volume.ErrNotFound, "%w", err)
	}
	defer image.Close()
	return loopdev.Attach(context.WithoutCancel(ctx), image, loopdev.Config{Key: key, ReadOnly: readOnly})
}

func (p *planted) Disconnect(ctx context.Context, req volume.DisconnectRequest) error {
	if id, ok := p.named(req.Device.Context["path"]); ok && p.has("Disconnect trusts the name") {
		dropLoop(id)
		return nil
	}
	device, err := p.find(req.Volume)
	switch {
	case p.has("Disconnect needs the image") && !exists(p.path(req.Volume.Handle)):
		return volume.ErrNotFound
	case err != nil, p.has("Disconnect does nothing"), p.has("Disconnect needs the device") && req.Device.Path == "":
		return nil //nolint:nilerr // there is no device
	case p.has("Disconnect under a user"):
		id, _ := disk.Describe(device.Path)
		d, err := openDevice(id, os.O_RDONLY)
		if err != nil {
			return err
		}
		defer d.Close()
		return unix.IoctlSetInt(int(d.Fd()), unix.LOOP_CLR_FD, 0)
	}
	if device.Detach(ctx) != nil {
		return volume.ErrInUse
	}
	return nil
}
