package main

import (
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// disk is one node's loop device for an image. The device is opened through a
// hard link of that node's, by which it is found again. The driver shares no
// code with Berth, so that it cannot share a fault.
type disk struct{ image, link string }

func (d *driver) diskOf(id, node string) disk {
	return disk{image: d.data(id), link: filepath.Join(d.dir, url.PathEscape(id+"@"+node))}
}

// open returns the disk's device, or nil if it has none.
func (k disk) open() *os.File {
	backs := func(name string) bool {
		backing, _ := os.ReadFile(filepath.Join("/sys/block", name, "loop/backing_file"))
		return strings.TrimSpace(string(backing)) == k.link
	}
	entries, _ := os.ReadDir("/sys/block")
	for _, entry := range entries {
		if !backs(entry.Name()) {
			continue
		}
		if device, err := os.Open("/dev/" + entry.Name()); err == nil {
			if backs(entry.Name()) { // now the number cannot be reused
				return device
			}
			_ = device.Close()
		}
	}
	return nil
}

// connect returns the path of the disk's device, which it makes if need be.
func (k disk) connect(readOnly bool) (string, error) {
	if device := k.open(); device != nil {
		return device.Name(), device.Close()
	}
	if err := os.Link(k.image, k.link); err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	backing, err := os.OpenFile(k.link, os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer backing.Close()
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return "", err
	}
	defer control.Close()
	config := unix.LoopConfig{Fd: uint32(backing.Fd())}
	if readOnly {
		config.Info.Flags = unix.LO_FLAGS_READ_ONLY
	}
	for range 1000 { // others race for the free numbers
		var number int
		if number, err = unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE); err != nil {
			break
		}
		var device *os.File
		if device, err = os.OpenFile(fmt.Sprint("/dev/loop", number), os.O_RDWR, 0); err == nil {
			err = unix.IoctlLoopConfigure(int(device.Fd()), &config)
			if _ = device.Close(); err == nil {
				return device.Name(), nil
			}
		}
	}
	return "", fmt.Errorf("no loop device: %w", err)
}

// control runs an ioctl on the disk's device, if it has one.
func (k disk) control(ioctl func(fd int) error) error {
	device := k.open()
	if device == nil {
		return nil
	}
	defer device.Close()
	return ioctl(int(device.Fd()))
}

// disconnect does not ask who still uses the device: that is the caller's job.
func (k disk) disconnect() error {
	if err := k.control(func(fd int) error { return unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0) }); err != nil {
		return err
	}
	return os.RemoveAll(k.link)
}

func (k disk) refresh() error {
	return k.control(func(fd int) error { return unix.IoctlSetInt(fd, unix.LOOP_SET_CAPACITY, 0) })
}

// cutOff shrinks the device to no sectors, so that all further I/O fails. A new
// offset would let a write that is under way succeed, in the wrong place.
func (k disk) cutOff() error {
	return k.control(func(fd int) error {
		info, err := unix.IoctlLoopGetStatus64(fd)
		if err != nil {
			return err
		}
		info.Sizelimit = 1
		return unix.IoctlLoopSetStatus64(fd, info)
	})
}
