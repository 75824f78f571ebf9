// Package loopdev attaches files to loop devices by ioctl.
//
// Each device is attached under a key of the caller's choice. The key tells it
// from other devices on the same file and from a later use of the same number,
// and lets any process find it again without a look at every device.
package loopdev

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/util/retry"
)

var (
	// ErrNotAttached says that there is no such device, or no longer.
	ErrNotAttached = errors.New("not attached to a loop device")
	// ErrBusy says that a device is mounted or open, and was left attached.
	ErrBusy = errors.New("mounted or open")
)

// Control is the node through which loop devices are allocated.
const Control = "/dev/loop-control"

// labelPrefix starts the file name field of every device that Attach made.
const labelPrefix = "berth:"

// Device is an attached loop device.
type Device struct {
	Path     string
	ReadOnly bool

	label     string
	autoclear bool
}

// Config is the argument of [Attach].
type Config struct {
	Key      string
	ReadOnly bool
	// BlockSize is the logical block size; 0 for 512 bytes.
	BlockSize uint32
	// Direct makes the device bypass the file's page cache. The kernel ignores it
	// if the file cannot do direct I/O in blocks of BlockSize.
	Direct bool
}

// Attach puts file on a free loop device. The device shares file's open file
// description, so flock and OFD locks on it last until the device is detached,
// whatever becomes of the process. The caller may close file.
func Attach(ctx context.Context, file *os.File, config Config) (Device, error) {
	control, err := os.OpenFile(Control, os.O_RDWR, 0)
	if err != nil {
		return Device{}, err
	}
	defer control.Close()

	var device Device
	err = retry.On(ctx, 20*retry.Brief, ErrTaken, func() error {
		number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
		if err != nil {
			return fmt.Errorf("allocate a loop device: %w", err)
		}
		device, err = configure(file, number, config)
		return err
	})
	return device, err
}

// ErrTaken means that Attach lost every race for a free device.
var ErrTaken = errors.New("other processes keep taking each free loop device")

func configure(file *os.File, number int, config Config) (Device, error) {
	device := Device{Path: nodePath(number), ReadOnly: config.ReadOnly, label: label(config.Key)}
	node, err := openNode(device.Path, os.O_RDWR)
	if errors.Is(err, unix.ENXIO) {
		return Device{}, ErrTaken
	} else if err != nil {
		return Device{}, err
	}
	defer node.Close()

	// The mark comes first, so that no crash leaves a device that Find misses.
	if err := setMark(file, config.Key, number, unix.F_RDLCK); err != nil {
		return Device{}, err
	}
	request := unix.LoopConfig{Fd: uint32(file.Fd()), Size: config.BlockSize}
	if config.Direct {
		// Given no block size, a direct device would take that of the file's disk.
		request.Size, request.Info.Flags = cmp.Or(config.BlockSize, 512), unix.LO_FLAGS_DIRECT_IO
	}
	copy(request.Info.File_name[:], device.label)
	if config.ReadOnly {
		request.Info.Flags |= unix.LO_FLAGS_READ_ONLY
	}
	if err := unix.IoctlLoopConfigure(int(node.Fd()), &request); err != nil {
		_ = setMark(file, config.Key, number, unix.F_UNLCK) // Find sees through a stale mark
		if errors.Is(err, unix.EBUSY) {
			return Device{}, ErrTaken
		}
		return Device{}, fmt.Errorf("attach %s to %s: %w", file.Name(), device.Path, err)
	}
	if !config.ReadOnly {
		// A BLKROSET from the number's last use is still in force. If this
		// fails, the first write says so.
		_ = unix.IoctlSetPointerInt(int(node.Fd()), unix.BLKROSET, 0)
	}
	return device, nil
}

// Refresh makes the device as large as its file now is.
func (d Device) Refresh() error {
	return d.use(0, func(fd int, _ *unix.LoopInfo64) error {
		return unix.IoctlSetInt(fd, unix.LOOP_SET_CAPACITY, 0)
	})
}

// Flush writes the device's cached blocks to its file.
func (d Device) Flush() error {
	return d.use(0, func(fd int, _ *unix.LoopInfo64) error { return unix.Fsync(fd) })
}

// Keep cancels a detach that is pending for when the last user goes, such as
// losetup -d or an interrupted [Device.Detach] leaves.
func (d Device) Keep() error {
	if !d.autoclear {
		return nil
	}
	return d.use(0, keep)
}

func keep(fd int, status *unix.LoopInfo64) error {
	status.Flags &^= unix.LO_FLAGS_AUTOCLEAR
	return unix.IoctlLoopSetStatus64(fd, status)
}

// Detach removes the device, or returns [ErrBusy] and leaves it as it was. A
// device that is already gone is a success.
func (d Device) Detach(ctx context.Context) error {
	err := retry.On(ctx, retry.Brief, ErrBusy, func() error {
		return d.use(unix.O_EXCL, func(fd int, status *unix.LoopInfo64) error {
			if err := unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0); err != nil {
				return err
			}
			// With another opener the call succeeds too, but only defers.
			if _, err := unix.IoctlLoopGetStatus64(fd); errors.Is(err, unix.ENXIO) {
				return nil
			}
			if err := keep(fd, status); err != nil {
				return err
			}
			return ErrBusy
		})
	})
	if errors.Is(err, ErrNotAttached) {
		return nil
	}
	return err
}

// use calls do with a descriptor that is verified to be this device.
func (d Device) use(flags int, do func(fd int, status *unix.LoopInfo64) error) error {
	node, status, err := openStatus(d.Path, flags)
	if err != nil {
		return err
	}
	defer node.Close()
	if unix.ByteSliceToString(status.File_name[:]) != d.label {
		return ErrNotAttached
	}
	if err := do(int(node.Fd()), status); err != nil {
		return fmt.Errorf("%s: %w", d.Path, err)
	}
	return nil
}

func openStatus(path string, flags int) (*os.File, *unix.LoopInfo64, error) {
	node, err := openNode(path, os.O_RDONLY|flags)
	switch {
	case errors.Is(err, unix.ENXIO), errors.Is(err, fs.ErrNotExist):
		return nil, nil, ErrNotAttached
	case errors.Is(err, unix.EBUSY):
		return nil, nil, fmt.Errorf("%s: %w", path, ErrBusy)
	case err != nil:
		return nil, nil, err
	}
	status, err := unix.IoctlLoopGetStatus64(int(node.Fd()))
	if err == nil {
		return node, status, nil
	}
	node.Close()
	if errors.Is(err, unix.ENXIO) || errors.Is(err, unix.ENOTTY) { // the second is no loop device at all
		return nil, nil, ErrNotAttached
	}
	return nil, nil, fmt.Errorf("read the status of %s: %w", path, err)
}

// openNode makes the node if need be: a container's /dev is often a copy that
// does not gain new devices.
func openNode(path string, flags int) (*os.File, error) {
	node, err := os.OpenFile(path, flags, 0)
	if !errors.Is(err, fs.ErrNotExist) {
		return node, err
	}
	text, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(path), "dev"))
	if err != nil {
		return nil, err
	}
	var major, minor uint32
	if _, err := fmt.Sscanf(string(text), "%d:%d", &major, &minor); err != nil {
		return nil, fmt.Errorf("read the number of %s: %w", path, err)
	}
	if err := unix.Mknod(path, unix.S_IFBLK|0o600, int(unix.Mkdev(major, minor))); err != nil && !errors.Is(err, unix.EEXIST) {
		return nil, &fs.PathError{Op: "mknod", Path: path, Err: err}
	}
	return os.OpenFile(path, flags, 0)
}

func nodePath(number int) string { return "/dev/loop" + strconv.Itoa(number) }

func label(key string) string {
	sum := sha256.Sum256([]byte(key))
	return labelPrefix + hex.EncodeToString(sum[:16])
}
