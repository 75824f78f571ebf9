package loopdev

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// A device marks its file with a one-byte OFD lock, far beyond any data. The
// key picks a range of offsets, and the device's number the byte within it.
const (
	markBase  = 1 << 62
	markRange = 1 << 20 // the kernel's limit on minor numbers
)

func markStart(key string) int64 {
	sum := sha256.Sum256([]byte(key))
	return markBase + int64(binary.BigEndian.Uint64(sum[:])>>24)*markRange
}

func setMark(file *os.File, key string, number int, kind int16) error {
	lock := unix.Flock_t{Type: kind, Start: markStart(key) + int64(number), Len: 1}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock); err != nil {
		return fmt.Errorf("lock %s: %w", file.Name(), err)
	}
	return nil
}

// Find returns the device that has file under key, or [ErrNotAttached]. Its
// cost does not depend on the number of devices. The file must have been opened
// apart from the one given to [Attach].
func Find(file *os.File, key string) (Device, error) {
	return findBetween(file, key, 0, markRange)
}

func findBetween(file *os.File, key string, low, high int64) (Device, error) {
	if low >= high {
		return Device{}, ErrNotAttached
	}
	start := markStart(key)
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: start + low, Len: high - low}
	if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock); err != nil {
		return Device{}, fmt.Errorf("read the locks of %s: %w", file.Name(), err)
	}
	if lock.Type == unix.F_UNLCK {
		return Device{}, ErrNotAttached
	}
	if lock.Len != 1 { // someone's lock on the whole file hides the marks
		return Search(file.Name(), key)
	}
	number := lock.Start - start
	device, err := At(nodePath(int(number)), key)
	// A forked child can keep a mark for a moment after its device has gone.
	if errors.Is(err, ErrNotAttached) {
		device, err = findBetween(file, key, low, number)
	}
	if errors.Is(err, ErrNotAttached) {
		device, err = findBetween(file, key, number+1, high)
	}
	return device, err
}

// Shared reports whether [Attach] has put file on a device under any other key,
// through whatever path and in whatever namespace.
func Shared(file *os.File, key string) (bool, error) {
	own := markStart(key)
	// A length of zero reaches to the last offset.
	for _, lock := range []unix.Flock_t{{Start: markBase - 1, Len: own - markBase + 1}, {Start: own + markRange}} {
		lock.Type = unix.F_WRLCK
		if err := unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, &lock); err != nil {
			return false, fmt.Errorf("read the locks of %s: %w", file.Name(), err)
		}
		if lock.Type != unix.F_UNLCK && lock.Len == 1 {
			return true, nil
		}
	}
	return false, nil
}

// At returns the device at path if it was attached under key, and otherwise
// [ErrNotAttached]. It blocks while that device's file is on a hung filesystem.
func At(path, key string) (Device, error) {
	device, err := describe(path)
	if err == nil && device.label != label(key) {
		return Device{}, ErrNotAttached
	}
	return device, err
}

// Search is [Find] for a file that may have been deleted. It costs as much as [List].
func Search(file, key string) (Device, error) {
	devices, err := list(file, file+" (deleted)")
	if err != nil {
		return Device{}, err
	}
	for _, device := range devices {
		if device.label == label(key) {
			return device, nil
		}
	}
	return Device{}, ErrNotAttached
}

// List returns the devices on the file with the given canonical path, whoever
// attached them. It looks at every device, but does not block on another's file.
func List(file string) ([]Device, error) { return list(file, file) }

// Foreign reports whether the device was attached by other means than [Attach].
func (d Device) Foreign() bool { return !strings.HasPrefix(d.label, labelPrefix) }

func list(name, otherName string) ([]Device, error) {
	entries, err := os.ReadDir("/sys/block")
	if err != nil {
		return nil, err
	}
	var devices []Device
	for _, entry := range entries {
		text, err := os.ReadFile(filepath.Join("/sys/block", entry.Name(), "loop/backing_file"))
		if backing := strings.TrimSuffix(string(text), "\n"); err != nil || backing != name && backing != otherName {
			continue
		}
		switch device, err := describe("/dev/" + entry.Name()); {
		case err == nil:
			devices = append(devices, device)
		case !errors.Is(err, ErrNotAttached):
			return nil, err
		}
	}
	return devices, nil
}

func describe(path string) (Device, error) {
	node, status, err := openStatus(path, 0)
	if err != nil {
		return Device{}, err
	}
	node.Close()
	return Device{
		Path:      path,
		ReadOnly:  status.Flags&unix.LO_FLAGS_READ_ONLY != 0,
		label:     unix.ByteSliceToString(status.File_name[:]),
		autoclear: status.Flags&unix.LO_FLAGS_AUTOCLEAR != 0,
	}, nil
}
