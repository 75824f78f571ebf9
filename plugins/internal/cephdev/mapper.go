package cephdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// Mapper names a way from an image to a block device.
type Mapper string

// The mappers. The zero value means Auto.
const (
	// Auto is Kernel where the kernel can map the image, and else FUSE.
	Auto Mapper = "auto"
	// Kernel is the rbd module.
	Kernel Mapper = "kernel"
	// FUSE is a loop device over a file that a process serves from librbd.
	FUSE Mapper = "fuse"
)

type mapper interface {
	// find returns the device that has the key, or a zero mapping.
	find(key string) (mapping, error)
	// attach makes a device. It gives announce the address of the device's
	// client before that can write, and stops if announce fails.
	attach(ctx context.Context, client *ceph.Client, o order, announce func(address string) error) (mapping, error)
	// detach removes the device that has the key, and all that attach left.
	detach(ctx context.Context, key string) error
}

// order says what to map.
type order struct {
	Key      string
	Login    ceph.Login
	Image    ceph.ImageInfo
	ReadOnly bool
	// standby is a server that has signed in with Login, or nil.
	standby *standby
}

// mapping is a device that a mapper made.
type mapping struct {
	mapper Mapper
	path   string
	// client is the address that the cluster knows it by.
	client   string
	readOnly bool
	// alive is false once nothing serves the device.
	alive bool
	// refresh asks it to take the image's present size, which may take a moment.
	refresh func() error
}

func (m mapping) exists() bool { return m.path != "" }

func (m mapping) size() (int64, error) {
	text, err := readAttribute("/sys/block", filepath.Base(m.path), "size")
	if err != nil {
		return 0, err
	}
	sectors, err := strconv.ParseInt(text, 10, 64)
	return sectors * 512, err
}

// find asks both mappers, as the configuration may have changed.
func (c *Connector) find(key string) (mapping, error) {
	if m, err := c.kernel.find(key); err != nil || m.exists() {
		return m, err
	}
	return c.fuse.find(key)
}

// remove returns nil only once it has seen that the device is gone.
func (c *Connector) remove(ctx context.Context, key string) error {
	if err := errors.Join(c.kernel.detach(ctx, key), c.fuse.detach(ctx, key)); err != nil {
		return err
	}
	left, err := c.find(key)
	if left.exists() {
		return inUse(left.path)
	}
	return err
}

func (c *Connector) choose(ctx context.Context, image ceph.ImageInfo) (mapper, error) {
	switch c.choice {
	case Kernel:
		return c.kernel, c.kernel.prepare(ctx, image)
	case FUSE:
		return c.fuse, c.fuse.check()
	}
	kernelErr := c.kernel.prepare(ctx, image)
	if kernelErr == nil {
		return c.kernel, nil
	}
	if err := c.fuse.check(); err != nil {
		return nil, volume.Errorf(volume.ErrUnsupported, "%w; and %w", kernelErr, err)
	}
	return c.fuse, nil
}

// anticipate starts a server if the call will probably need one, so that its
// start runs beside the call's own work. It returns nil otherwise.
func (c *Connector) anticipate(ctx context.Context, key string, login ceph.Login) *standby {
	if c.choice == Kernel || c.choice != FUSE && moduleLoaded() || c.fuse.check() != nil {
		return nil
	}
	if existing, err := c.find(key); err != nil || existing.alive {
		return nil
	}
	child, _ := c.fuse.spawn(ctx, login) // attach tries again, and reports
	return child
}

// attach makes the device with the chosen mapper. Only the attempt shows whether
// the kernel can use a cluster's keys and addresses, so [Auto] may yet turn to FUSE.
func (c *Connector) attach(ctx context.Context, chosen mapper, client *ceph.Client, o order, announce func(string) error) (mapping, error) {
	made, err := chosen.attach(ctx, client, o, announce)
	if !errors.Is(err, errKernelRefused) || c.choice == Kernel || ctx.Err() != nil {
		return made, err
	}
	if fuseErr := c.fuse.check(); fuseErr != nil {
		return mapping{}, fmt.Errorf("%w; and %s", err, fuseErr.Error())
	}
	made, fuseErr := c.fuse.attach(ctx, client, o, announce)
	if fuseErr == nil {
		c.caller.Host.Log.Warn("serving an image through FUSE", "error", err)
		volume.Warn(ctx, fmt.Sprintf("the image is served through FUSE, because %v", err))
	}
	return made, fuseErr
}

// Checks says whether this program and node can map images. It changes nothing.
func (c *Connector) Checks() []volume.Check {
	grade := func(name, found string, err error, failure volume.CheckStatus) volume.Check {
		if err != nil {
			return volume.Check{Name: name, Status: failure, Detail: err.Error()}
		}
		return volume.Check{Name: name, Status: volume.CheckOK, Detail: found}
	}
	library := grade("Ceph support", ceph.Version(), ceph.Available(), volume.CheckFailed)
	kernelErr, fuseErr := c.kernel.check(), c.fuse.check()
	kernel := grade("rbd module", "present", kernelErr, volume.CheckFailed)
	fuse := grade("rbd over FUSE", "possible", fuseErr, volume.CheckFailed)
	switch {
	case c.choice == FUSE:
		return []volume.Check{library, fuse}
	case c.choice == Kernel, kernelErr == nil:
		return []volume.Check{library, kernel}
	case fuseErr == nil:
		kernel.Status, kernel.Detail = volume.CheckWarning, "the kernel has no rbd module, so images are served through FUSE"
	}
	return []volume.Check{library, kernel, fuse}
}

func inUse(path string) error {
	return volume.Errorf(volume.ErrInUse, "%s is still open or mounted: stop what uses it", path)
}

func readAttribute(path ...string) (string, error) {
	text, err := os.ReadFile(filepath.Join(path...))
	return strings.TrimSpace(string(text)), err
}

func writeAttribute(path, value string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = file.WriteString(value)
	return err
}

func isReadOnly(device string) bool {
	flag, _ := readAttribute("/sys/block", filepath.Base(device), "ro")
	return flag == "1"
}
