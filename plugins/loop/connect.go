package loop

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
	"github.com/berth-volumes/berth/util/loopdev"
)

// Connect implements [volume.Connector]. It cannot take a volume over: nothing
// can cut a loop device off from its file.
func (p *Plugin) Connect(ctx context.Context, req volume.ConnectRequest) (volume.Device, error) {
	readOnly := req.ReadOnly || req.Volume.Access.ReadOnly()
	// A device outlives its image's name, and stays the volume.
	if device, err := p.recorded(req.Volume, req.Previous); err == nil && device.ReadOnly == readOnly {
		return connected(device, req.Previous.Tenure)
	}
	flags := os.O_RDWR
	if readOnly {
		flags = os.O_RDONLY
	}
	image, err := openVolume(req.Volume, flags)
	if err != nil {
		return volume.Device{}, p.imageDisk.Explain(err)
	}
	defer image.Close()
	if strings.HasPrefix(req.Volume.Handle, p.config.Dir+"/") {
		_ = p.imageDisk.Remember(false) // for images from before there were notes; the volume works without
	}

	device, err := loopdev.Find(image, p.key(req.Volume))
	switch {
	case err == nil && device.ReadOnly == readOnly:
		return connected(device, p.tenure(image))
	case err == nil:
		err = detach(ctx, device)
	case errors.Is(err, loopdev.ErrNotAttached):
		err = nil
	}
	if err != nil {
		return volume.Device{}, hostfs.Classify(err)
	}
	if device, err = p.attach(ctx, image, req.Volume, readOnly); err != nil {
		return volume.Device{}, err
	}
	return connected(device, p.tenure(image))
}

func (p *Plugin) attach(ctx context.Context, image *os.File, vol volume.Volume, readOnly bool) (loopdev.Device, error) {
	if err := checkControl(); err != nil {
		return loopdev.Device{}, volume.NoEffect(err)
	}
	if err := hold(ctx, image, useFor(vol.Access, readOnly)); errors.Is(err, errHeld) {
		return loopdev.Device{}, volume.NoEffect(volume.Errorf(volume.ErrConflict, "%w: release it there first", err))
	} else if err != nil {
		return loopdev.Device{}, hostfs.Classify(err)
	}
	if !readOnly {
		p.beginTenure(image)
	}
	direct := suitsDirectIO(image)
	if direct {
		dropCache(image)
	}
	device, err := loopdev.Attach(ctx, image, loopdev.Config{Key: p.key(vol), ReadOnly: readOnly, Direct: direct})
	if err != nil {
		unlock(image)
	}
	return device, classifyLoop(err)
}

// classifyLoop knows the races for a loop device that another try can win.
func classifyLoop(err error) error {
	if errors.Is(err, loopdev.ErrTaken) || errors.Is(err, loopdev.ErrNotAttached) || errors.Is(err, loopdev.ErrBusy) {
		return volume.Errorf(volume.ErrUnavailable, "%w: try again", err)
	}
	return hostfs.Classify(err)
}

func connected(device loopdev.Device, tenure string) (volume.Device, error) {
	if err := device.Keep(); err != nil {
		return volume.Device{}, classifyLoop(err)
	}
	id, err := disk.Describe(device.Path)
	id.Tenure = tenure
	return id, err
}

// Disconnect implements [volume.Connector].
func (p *Plugin) Disconnect(ctx context.Context, req volume.DisconnectRequest) error {
	device, err := p.find(req.Volume, req.Device)
	if errors.Is(err, loopdev.ErrNotAttached) {
		return nil
	} else if err != nil {
		return hostfs.Classify(err)
	}
	return detach(ctx, device)
}

func detach(ctx context.Context, device loopdev.Device) error {
	err := device.Detach(ctx)
	if errors.Is(err, loopdev.ErrBusy) {
		return volume.Errorf(volume.ErrInUse, "%s is still mounted or open: stop what uses it", device.Path)
	}
	return hostfs.Classify(err)
}

// key is what this root attaches a volume under.
func (p *Plugin) key(vol volume.Volume) string { return p.root + ":" + vol.Handle }

// recorded returns the device that id names, if it is still the volume's.
func (p *Plugin) recorded(vol volume.Volume, id volume.Device) (loopdev.Device, error) {
	// Asking a stranger's device for its key would hang if its file does.
	if now, err := disk.Describe(id.Path); err != nil || now.Number != id.Number || now.Sequence != id.Sequence {
		return loopdev.Device{}, loopdev.ErrNotAttached
	}
	return loopdev.At(id.Path, p.key(vol))
}

// find returns this root's device for the volume. Id may be zero or stale.
func (p *Plugin) find(vol volume.Volume, id volume.Device) (loopdev.Device, error) {
	if device, err := p.recorded(vol, id); !errors.Is(err, loopdev.ErrNotAttached) {
		return device, err
	}
	image, err := openVolume(vol, os.O_RDONLY)
	if err != nil { // deleted or replaced under the device, perhaps
		return loopdev.Search(vol.Handle, p.key(vol))
	}
	defer image.Close()
	return loopdev.Find(image, p.key(vol))
}

// tenureAttr names the root that last connected the image to write, with a
// nonce that is new each time that this changes hands.
const tenureAttr = "user.berth.tenure"

func (p *Plugin) tenurePrefix() string {
	sum := sha256.Sum256([]byte(p.node))
	return fmt.Sprintf("%x-", sum[:8])
}

// tenure is empty if another root wrote last, or if the filesystem cannot tell.
func (p *Plugin) tenure(image *os.File) string {
	if tenure := readAttr(image, tenureAttr); strings.HasPrefix(tenure, p.tenurePrefix()) {
		return tenure
	}
	return ""
}

func (p *Plugin) beginTenure(image *os.File) {
	if p.tenure(image) != "" {
		return
	}
	if unix.Fsetxattr(int(image.Fd()), tenureAttr, []byte(p.tenurePrefix()+rand.Text()[:16]), 0) != nil {
		_ = unix.Fremovexattr(int(image.Fd()), tenureAttr) // at least end the other root's
	}
	_ = image.Sync() // a failing disk fails the volume's own writes too
}
