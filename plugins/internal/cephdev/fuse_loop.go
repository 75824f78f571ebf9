package cephdev

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// backs reports whether the served file of that name is behind the loop device.
// It asks sysfs, which answers also if the server is dead or stopped.
func backs(file, device string) bool {
	backing, _ := readAttribute("/sys/block", filepath.Base(device), "loop/backing_file")
	return strings.TrimSuffix(backing, " (deleted)") == "/"+file
}

// attachLoop puts a loop device on a file of mount. It passes each device to
// intend before it tries it.
func attachLoop(mount *os.File, name string, readOnly bool, intend func(device string) error) error {
	config := unix.LoopConfig{Size: 512, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_DIRECT_IO}}
	mode := unix.O_RDWR
	if readOnly {
		mode = unix.O_RDONLY
		config.Info.Flags |= unix.LO_FLAGS_READ_ONLY
	}
	file, err := unix.Openat(int(mount.Fd()), name, mode|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening the served image: %w", err)
	}
	defer unix.Close(file)
	config.Fd = uint32(file)
	copy(config.Info.File_name[:unix.LO_NAME_SIZE-1], name)

	control, err := os.OpenFile("/dev/loop-control", os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer control.Close()
	for range 1000 { // others race for the same free device
		var number int
		if number, err = unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE); err != nil {
			break
		}
		device := fmt.Sprintf("/dev/loop%d", number)
		if err := intend(device); err != nil {
			return err
		}
		if err = configureLoop(device, &config); !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("attaching a loop device: %w", err)
	}
	return nil
}

func configureLoop(path string, config *unix.LoopConfig) error {
	device, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer device.Close()
	if err := unix.IoctlLoopConfigure(int(device.Fd()), config); err != nil {
		return err
	}
	// These two settings are left over from the number's last user.
	queue := filepath.Join("/sys/block", filepath.Base(path), "queue")
	if most, err := readAttribute(queue, "discard_max_hw_bytes"); err == nil {
		_ = writeAttribute(filepath.Join(queue, "discard_max_bytes"), most) // sysfs may be read-only
	}
	return unix.IoctlSetPointerInt(int(device.Fd()), unix.BLKROSET, 0)
}

// withLoop runs do on the device, unless it is no longer the recorded one.
func withLoop(record served, do func(fd int) error) error {
	device, err := os.Open(record.Device)
	if errors.Is(err, unix.ENXIO) {
		return nil
	} else if err != nil {
		return err
	}
	defer device.Close()
	if !backs(record.File, record.Device) {
		return nil
	}
	return do(int(device.Fd()))
}

func refreshLoop(record served) error {
	return withLoop(record, func(fd int) error {
		// Asking for the status makes the kernel fetch the file's size again.
		if _, err := unix.IoctlLoopGetStatus64(fd); err != nil {
			return err
		}
		return unix.IoctlSetInt(fd, unix.LOOP_SET_CAPACITY, 0)
	})
}

// detachLoop detaches the device unless it is open. The kernel never refuses:
// it marks an open device to go with its last user, and that mark is taken back.
// A dead device keeps it, as its status cannot be read.
func detachLoop(ctx context.Context, record served) error {
	return whileBusy(ctx, func() error {
		return withLoop(record, func(fd int) error {
			if err := unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0); err != nil {
				return os.NewSyscallError("detaching "+record.Device, err)
			}
			status, err := unix.IoctlLoopGetStatus64(fd)
			if errors.Is(err, unix.ENXIO) {
				return nil
			}
			if err == nil {
				status.Flags &^= unix.LO_FLAGS_AUTOCLEAR
				if err := unix.IoctlLoopSetStatus64(fd, status); err != nil {
					return volume.Errorf(volume.ErrInUse, "%w, and will go with its last user: %w", inUse(record.Device), err)
				}
			}
			return inUse(record.Device)
		})
	})
}
