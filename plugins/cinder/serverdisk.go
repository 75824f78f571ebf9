package cinder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/guest"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

const (
	// plugTime limits the wait for the kernel to see what the hypervisor did.
	plugTime = 2 * time.Minute
	// announceTime is how long a SCSI bus gets to announce that by itself.
	announceTime = 3 * time.Second
)

// Connect finds the disk by its serial.
func (n *serverNode) Connect(ctx context.Context, req volume.ConnectRequest) (volume.Device, error) {
	id := req.Volume.Handle
	found, device, err := findDevice(ctx, id)
	if err == nil && device.Sequence != 0 && device.Sequence == req.Previous.Sequence {
		if err := recheck(ctx, req, n.confirm); err != nil {
			return volume.Device{}, err
		}
		// The very same disk cannot have been away.
		device.Tenure, device.Context = req.Previous.Tenure, req.Previous.Context
		return device, setReadOnly(found, device, req.ReadOnly)
	}
	attachment, err := n.confirm(ctx, req)
	if err != nil {
		return volume.Device{}, volume.NoEffect(err)
	}
	err = n.awaitDisk(ctx, id, func() (err error) {
		found, device, err = findDevice(ctx, id)
		return err
	})
	if err != nil {
		return volume.Device{}, volume.NoEffect(err)
	}
	if req.Volume.Access != volume.MultiNodeMultiWriter {
		device.Tenure = attachment
	}
	if attachment == req.Attachment.ID && req.Attachment.Context[firstKey] != "" && !req.ReadOnly {
		device.Context = map[string]string{firstKey: "true"}
	}
	return device, setReadOnly(found, device, req.ReadOnly)
}

// awaitDisk repeats look for as long as that gives [volume.ErrNotFound].
func (n *serverNode) awaitDisk(ctx context.Context, id string, look func() error) error {
	start := time.Now()
	var absent error
	err := poll(ctx, min(plugTime, n.config.WaitTimeout), "the disk of volume "+id, func() (bool, error) {
		if time.Since(start) > announceTime {
			sysfs.ScanSCSI()
		}
		absent = look()
		return absent == nil, openstack.IgnoreNotFound(absent)
	})
	if errors.Is(err, errWaitedTooLong) {
		return fmt.Errorf("%w: %s", err, absent.Error())
	}
	return err
}

var errNoDisk = volume.Errorf(volume.ErrNotFound, "no disk has its serial: check that serverId is this server's")

func hasDisk(ctx context.Context, id string) error {
	found, err := sysfs.Find(ctx, id)
	if err == nil && len(found) == 0 {
		return errNoDisk
	}
	return err
}

// confirm returns the id of this server's attachment. That may differ from the
// recorded one, as a migration of the server replaces it.
func (n *serverNode) confirm(ctx context.Context, req volume.ConnectRequest) (string, error) {
	server, err := n.id(ctx)
	if err != nil {
		return "", err
	}
	v, err := n.attachingCloud(req.Volume).volumes().await(ctx, req.Volume.Handle, openstack.Detaching)
	if err != nil {
		return "", err
	}
	if attachment := attachmentOn(v, server); attachment != "" {
		return attachment, nil
	}
	return "", attachmentGone(v.ID)
}

// findDevice returns the volume's one disk, or [volume.ErrNotFound].
func findDevice(ctx context.Context, id string) (guest.Disk, volume.Device, error) {
	found, err := sysfs.Find(ctx, id)
	switch {
	case err != nil:
		return "", volume.Device{}, err
	case len(found) == 0:
		return "", volume.Device{}, errNoDisk
	case len(found) > 1:
		return "", volume.Device{}, volume.Errorf(volume.ErrConflict,
			"both %s and %s have the serial of Cinder volume %s: remove the disk that is not the volume", found[0].Node(), found[1].Node(), id)
	}
	device, err := describeDisk(found[0], id)
	return found[0], device, err
}

// describeDisk returns [volume.ErrNotFound] for a disk that is still arriving,
// or has left.
func describeDisk(found guest.Disk, id string) (volume.Device, error) {
	device, err := disk.Describe(found.Node())
	if errors.Is(err, os.ErrPermission) {
		return volume.Device{}, err
	}
	// The name may have passed to another disk since the search.
	if err != nil || found.Size() == 0 || !found.Is(id) ||
		found.Number() != fmt.Sprintf("%d:%d", unix.Major(device.Number), unix.Minor(device.Number)) {
		return volume.Device{}, volume.Errorf(volume.ErrNotFound, "%s is not the node of its disk: /dev must be the host's", found.Node())
	}
	return device, nil
}

// setReadOnly has the kernel refuse writes, for Nova has no read-only attachment.
func setReadOnly(found guest.Disk, device volume.Device, readOnly bool) error {
	if found.ReadOnly() == readOnly {
		return nil
	}
	if err := disk.CheckUnused(device); err != nil {
		return err
	}
	file, err := os.Open(device.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	flag := 0
	if readOnly {
		flag = 1
	}
	if err := unix.IoctlSetPointerInt(int(file.Fd()), unix.BLKROSET, flag); err != nil {
		return fmt.Errorf("setting the read-only flag of %s: %w", device.Path, err)
	}
	if found.ReadOnly() != readOnly {
		return volume.Errorf(volume.ErrConflict, "the hypervisor attached %s read-only: use a reader-only access mode", device.Path)
	}
	return nil
}

// Disconnect only makes sure that the disk can go: Detach takes it away.
func (n *serverNode) Disconnect(ctx context.Context, req volume.DisconnectRequest) error {
	_, err := n.quiesce(ctx, req.Volume.Handle)
	return err
}

// quiesce flushes the volume's disks, unless one is in use. The hypervisor
// would pull a disk from under anyone.
func (p *Plugin) quiesce(ctx context.Context, id string) ([]guest.Disk, error) {
	disks, err := sysfs.Find(ctx, id)
	if err != nil {
		return nil, err
	}
	for _, found := range disks {
		device, err := describeDisk(found, id)
		if errors.Is(err, volume.ErrNotFound) {
			continue
		} else if err == nil {
			err = disk.CheckUnused(device)
		}
		if err != nil {
			return nil, err
		}
		flushed := make(chan error, 1)
		go func() { flushed <- flush(device.Path) }()
		select {
		case err := <-flushed:
			if err != nil { // keeping a disk that fails would save nothing
				p.host.Log.Warn("cannot flush a disk before its detachment", "device", device.Path, "error", err)
			}
		case <-ctx.Done():
			return nil, fmt.Errorf("flushing %s: %w", device.Path, ctx.Err())
		}
	}
	return disks, nil
}

func flush(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return cmp.Or(file.Sync(), file.Close())
}

// unplug detaches a volume from this server. It checks the disk again, since
// Disconnect may be long past, or never have been needed.
func (p *Plugin) unplug(ctx context.Context, c *cloud, id, server string) error {
	disks, err := p.quiesce(ctx, id)
	if err != nil {
		return err
	}
	if err := c.detachServer(ctx, id, server); err != nil || len(disks) != 1 {
		return err
	}
	// A disk that lingers could pass for the volume when it is next attached.
	start := time.Now()
	return poll(ctx, min(plugTime, p.config.WaitTimeout), "the kernel to drop "+disks[0].Node(), func() (bool, error) {
		if time.Since(start) > announceTime {
			disks[0].Remove(id)
		}
		left, err := sysfs.Find(ctx, id)
		return !slices.Contains(left, disks[0]), err
	})
}

func (n *serverNode) awaitSize(ctx context.Context, req volume.ExpandNodeRequest) error {
	found, _, err := findDevice(ctx, req.Volume.Handle)
	if err != nil {
		return openstack.Unsure(err)
	}
	err = poll(ctx, min(plugTime, n.config.WaitTimeout), found.Node()+" to grow", func() (bool, error) {
		if found.Size() >= req.Volume.Size {
			return true, nil
		}
		return false, found.Rescan()
	})
	if errors.Is(err, errWaitedTooLong) {
		return fmt.Errorf("%w: if this cloud cannot grow an attached disk, release the volume and mount it again", err)
	}
	return err
}
