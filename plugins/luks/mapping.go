package luks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

const mapperDir = "/dev/mapper/"

func openControl() (*os.File, error) {
	control, err := os.OpenFile(mapperDir+"control", os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENXIO) {
		return nil, volume.Errorf(volume.ErrUnsupported,
			"this node has no device mapper, which encrypted volumes need: run modprobe dm-crypt, and give a container the host's /dev")
	}
	return control, err
}

// checkCanMap keeps a node that could not open a volume from writing its header.
func checkCanMap() error {
	control, err := openControl()
	if err == nil {
		control.Close()
		_, err = findCryptsetup()
	}
	return err
}

// askMapper makes a request of the device mapper about one device, and gets ENXIO if there is
// none. Unlike cryptsetup, it never reads the device below, which may be dead or hung, and it
// knows a device that a killed cryptsetup left without a table.
func askMapper(request uintptr, name string) (unix.DmIoctl, error) {
	message := unix.DmIoctl{Version: [3]uint32{unix.DM_VERSION_MAJOR}, Data_size: unix.SizeofDmIoctl, Data_start: unix.SizeofDmIoctl}
	copy(message.Name[:], name)
	control, err := openControl()
	if err != nil {
		return message, err
	}
	defer control.Close()
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), request, uintptr(unsafe.Pointer(&message))); errno != 0 {
		return message, fmt.Errorf("%s%s: %w", mapperDir, name, errno)
	}
	return message, nil
}

// errNotOpen says that there is no device above, or not the one that the request asks for.
var errNotOpen = volume.Errorf(volume.ErrNotFound, "its encrypted device is not open: %v", volume.DoRecover.Here())

// findAbove returns the device that decrypts the request's.
func findAbove(req volume.LayerRequest) (volume.Device, error) {
	status, err := askMapper(unix.DM_DEV_STATUS, req.Name)
	if errors.Is(err, unix.ENXIO) {
		return volume.Device{}, errNotOpen
	} else if err != nil {
		return volume.Device{}, err
	}
	name := fmt.Sprint("dm-", unix.Minor(status.Dev))
	_, err = os.Lstat(fmt.Sprintf("/sys/dev/block/%d:%d/holders/%s", unix.Major(req.Device.Number), unix.Minor(req.Device.Number), name))
	if err != nil || status.Flags&unix.DM_ACTIVE_PRESENT_FLAG == 0 || req.ReadOnly != (status.Flags&unix.DM_READONLY_FLAG != 0) {
		return volume.Device{}, errNotOpen
	}
	return disk.Describe("/dev/" + name)
}

// Open implements [volume.Layer].
func (l *Layer) Open(ctx context.Context, req volume.LayerRequest) (volume.Device, error) {
	above, err := findAbove(req)
	if !errors.Is(err, errNotOpen) {
		return above, err
	}
	err = withKey(ctx, req, func(d *device, p passphrase) error {
		if err = l.Close(ctx, req); err == nil {
			above, err = d.activate(ctx, req, p)
		}
		return err
	})
	return above, err
}

func (d *device) activate(ctx context.Context, req volume.LayerRequest, p passphrase) (volume.Device, error) {
	// After a reboot all volumes are opened at once, and each derivation of a key takes much memory.
	args := []string{"open", "--type", "luks", "--disable-external-tokens", "--serialize-memory-hard-pbkdf", "--key-file", keyFile}
	if req.ReadOnly {
		args = append(args, "--readonly")
	}
	err := p.try(func(k key) error {
		_, err := d.cryptsetup(ctx, []key{k}, append(args, deviceFile, req.Name)...)
		return err
	})
	if err != nil && strings.Contains(err.Error(), "ioctl") {
		err = cmp.Or(checkKernel(), err)
	}
	if err != nil {
		return volume.Device{}, err
	}
	return findAbove(req)
}

// Grow implements [volume.Layer].
func (*Layer) Grow(ctx context.Context, req volume.LayerRequest) (size int64, err error) {
	if _, err := findAbove(req); err != nil {
		return 0, err
	}
	err = withKey(ctx, req, func(d *device, p passphrase) error {
		var unused int64
		if size, unused, err = d.measure(ctx, req.Name); err != nil || unused == 0 {
			return err
		}
		err = p.try(func(k key) error {
			_, err := d.cryptsetup(ctx, []key{k}, "resize", "--disable-external-tokens", "--key-file", keyFile, req.Name)
			return err
		})
		if err != nil {
			return err
		} else if size, unused, err = d.measure(ctx, req.Name); err == nil && unused > 0 {
			return fmt.Errorf("its encrypted device leaves %d bytes of the disk unused after growth", unused)
		}
		return err
	})
	return size, err
}

// measure returns the size of the device above, and how much of this one lies beyond it.
func (d *device) measure(ctx context.Context, name string) (size, unused int64, err error) {
	whole, seekErr := d.file.Seek(0, io.SeekEnd)
	text, err := d.cryptsetup(ctx, nil, "status", name)
	if err := cmp.Or(seekErr, err); err != nil {
		return 0, 0, err
	}
	sectors := func(field string) (n int64) {
		if _, scanErr := fmt.Sscan(text[strings.LastIndex(text, field)+len(field):], &n); scanErr != nil {
			err = fmt.Errorf("cryptsetup status did not give the%s %.300s", field, text)
		}
		return n * 512
	}
	size = sectors(" size:") // the last, after those of the key and of a sector
	unused = whole - sectors(" offset:") - size
	return size, unused, err
}

// Close implements [volume.Layer]. The kernel wipes the volume key as the device goes.
func (*Layer) Close(ctx context.Context, req volume.LayerRequest) error {
	if _, err := os.Stat("/sys/class/misc/device-mapper"); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	err := retry.On(ctx, retry.Brief, unix.EBUSY, func() error {
		_, err := askMapper(unix.DM_DEV_REMOVE, req.Name)
		return err
	})
	if errors.Is(err, unix.EBUSY) {
		return volume.Errorf(volume.ErrInUse, "%s%s is still mounted or open: stop what uses it", mapperDir, req.Name)
	} else if err != nil && !errors.Is(err, unix.ENXIO) {
		return err
	}
	// Cryptsetup made this node, as udev was kept out.
	if err := os.Remove(mapperDir + req.Name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
