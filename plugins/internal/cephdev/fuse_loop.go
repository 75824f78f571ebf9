package cephdev

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/util/durable"
	"github.com/berth-volumes/berth/util/loopdev"
	"github.com/berth-volumes/berth/util/retry"
)

// served records a loop device on a served file. It is checked against sysfs,
// which, unlike the device, answers also if the server is dead.
type served struct {
	File   string `json:"file"`
	Client string `json:"client"`
	// Device is empty while it is being attached.
	Device string `json:"device,omitempty"`
}

// readServed returns a zero record unless its device is attached.
func readServed(path string) (record served, err error) {
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return served{}, nil
	}
	// Only a power loss tears a record, and no device survives that.
	if err != nil || json.Unmarshal(text, &record) != nil {
		return served{}, err
	}
	candidates := []string{record.Device}
	if record.Device == "" {
		candidates, err = filepath.Glob("/sys/block/loop*")
	}
	for _, candidate := range candidates {
		if record.Device = "/dev/" + filepath.Base(candidate); record.attached() {
			return record, nil
		}
	}
	return served{}, err
}

// write replaces the record in one step. It does not sync, as the record is of
// no use after a power loss.
func (s served) write(path string) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+durable.Draft, text, 0o600); err != nil {
		return err
	}
	return os.Rename(path+durable.Draft, path)
}

func (s served) attached() bool {
	backing, _ := readAttribute("/sys/block", filepath.Base(s.Device), "loop/backing_file")
	return strings.TrimSuffix(backing, " (deleted)") == "/"+s.File
}

// attach puts a loop device on the file, which is in mount.
func (s *served) attach(ctx context.Context, mount *os.File, readOnly bool) error {
	mode := unix.O_RDWR
	if readOnly {
		mode = unix.O_RDONLY
	}
	// With O_DIRECT the device passes requests on whole, and many at a time.
	fd, err := unix.Openat(int(mount.Fd()), s.File, mode|unix.O_DIRECT|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("opening the served image: %w", err)
	}
	file := os.NewFile(uintptr(fd), s.File)
	defer file.Close()
	device, err := loopdev.Attach(ctx, file, loopdev.Config{Key: s.File, ReadOnly: readOnly, BlockSize: 512})
	if err != nil {
		return err
	}
	s.Device = device.Path
	// The number's last user may have turned discards off. Writing the limit
	// freezes the queue, which takes tens of milliseconds.
	queue := filepath.Join("/sys/block", filepath.Base(s.Device), "queue")
	now, _ := readAttribute(queue, "discard_max_bytes")
	if most, err := readAttribute(queue, "discard_max_hw_bytes"); err == nil && most != now {
		_ = writeAttribute(filepath.Join(queue, "discard_max_bytes"), most) // sysfs may be read-only
	}
	return nil
}

// refresh also makes the kernel ask the server for the file's size.
func (s served) refresh() error {
	device, err := loopdev.At(s.Device, s.File)
	if err != nil {
		return err
	}
	return device.Refresh()
}

func (s served) detach(ctx context.Context) error {
	device, err := loopdev.At(s.Device, s.File)
	if err == nil {
		err = device.Detach(ctx)
	}
	if errors.Is(err, unix.ENOTCONN) || errors.Is(err, unix.ECONNABORTED) {
		err = retry.On(ctx, retry.Brief, loopdev.ErrBusy, s.detachDead)
	}
	switch {
	case errors.Is(err, loopdev.ErrNotAttached):
		return nil
	case errors.Is(err, loopdev.ErrBusy):
		return inUse(s.Device)
	}
	return err
}

// detachDead detaches a device whose status cannot be read for lack of a
// server. One that is open goes with its last user.
func (s served) detachDead() error {
	node, err := os.OpenFile(s.Device, os.O_RDONLY|unix.O_EXCL, 0)
	switch {
	case !s.attached():
		err = nil
	case errors.Is(err, unix.EBUSY), errors.Is(err, unix.ENXIO):
		err = nil // mounted, or on its way out
	case err == nil:
		err = unix.IoctlSetInt(int(node.Fd()), unix.LOOP_CLR_FD, 0)
	}
	_ = node.Close()
	if err == nil && s.attached() {
		return loopdev.ErrBusy
	}
	return err
}
