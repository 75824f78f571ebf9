package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// Describe identifies the block device that path leads to now.
func Describe(path string) (volume.Device, error) {
	dev, err := openPath(path, os.O_RDONLY)
	if err != nil {
		return volume.Device{}, err
	}
	dev.close()
	return dev.Device, nil
}

// CheckUnused returns [volume.ErrInUse] while a filesystem on the device is
// alive in any mount namespace, or a process that /proc shows has it open. It
// looks at every process, so it is for devices whose removal the kernel does
// not refuse by itself. A device that is gone is unused.
func CheckUnused(id volume.Device) error {
	return retry.On(context.Background(), retry.Brief, volume.ErrInUse, func() error {
		switch err := probeExclusive(id); {
		case errors.Is(err, volume.ErrNotFound):
			return nil
		case err != nil:
			return err
		}
		holders, err := search{device: id}.openers(context.Background())
		if err != nil || len(holders) == 0 {
			return err
		}
		return volume.Errorf(volume.ErrInUse, "%s is open in process %d (%s): close it there first", id.Path, holders[0].PID, holders[0].Command)
	})
}

// awaitExclusive is probeExclusive, with time for a passing holder to go.
func awaitExclusive(ctx context.Context, id volume.Device) error {
	return retry.On(ctx, retry.Brief, volume.ErrInUse, func() error { return probeExclusive(id) })
}

// probeExclusive gets ErrInUse exactly while a filesystem on the device is
// alive, or something else has claimed it. The mount table does not show that.
func probeExclusive(id volume.Device) error {
	// Looking first keeps the claim off a stranger that now has the path.
	dev, err := openDevice(id, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer dev.close()
	fd, err := unix.Open(fdPath(dev.fd()), unix.O_RDONLY|unix.O_EXCL|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.EBUSY) {
		return volume.Errorf(volume.ErrInUse, "%s is still mounted or held, perhaps in another mount namespace: stop what uses it", id.Path)
	} else if err != nil {
		return failed(err, "open %s", id.Path)
	}
	return unix.Close(fd)
}

// device is an open block device whose identity was read from the descriptor.
type device struct {
	volume.Device
	file   *os.File
	locked bool
}

// openDevice opens id.Path, and gets ErrNotFound unless that is still the device.
func openDevice(id volume.Device, flags int) (*device, error) {
	dev, err := openPath(id.Path, flags)
	if err != nil {
		return nil, err
	}
	if !sameDevice(dev.Device, id) {
		dev.close()
		return nil, volume.Errorf(volume.ErrNotFound, "%s is no longer this volume's device: %v", id.Path, volume.Remedy{Action: volume.DoRecover})
	}
	dev.Device = id
	return dev, nil
}

func sameDevice(a, b volume.Device) bool {
	return a.Number != 0 && a.Number == b.Number && (a.Sequence == b.Sequence || a.Sequence == 0 || b.Sequence == 0)
}

func openPath(path string, flags int) (*device, error) {
	// Opening anything else could block, or have an effect.
	if info, err := os.Stat(path); err == nil && info.Mode().Type() != fs.ModeDevice {
		return nil, volume.Errorf(volume.ErrInvalid, "%s is not a block device", path)
	}
	file, err := os.OpenFile(path, flags, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENXIO), errors.Is(err, unix.ENODEV):
		return nil, volume.Errorf(volume.ErrNotFound, "the device %q is gone: %v", path, volume.Remedy{Action: volume.DoRecover})
	case err != nil:
		return nil, failed(err, "open %s", path)
	}
	dev := &device{Device: volume.Device{Path: path}, file: file}
	var stat unix.Stat_t
	if err := unix.Fstat(dev.fd(), &stat); err != nil {
		dev.close()
		return nil, failed(err, "stat %s", path)
	}
	dev.Number = stat.Rdev
	_ = ioctl(dev.fd(), unix.BLKGETDISKSEQ, unsafe.Pointer(&dev.Sequence)) // stays 0 before Linux 5.15
	return dev, nil
}

func (d *device) fd() int { return int(d.file.Fd()) }

func (d *device) close() {
	if d.locked {
		_ = unix.Flock(d.fd(), unix.LOCK_UN) // a fork would keep it past the close
	}
	d.file.Close()
}

// toolWait is how long to wait for a tool that an earlier process left running.
const toolWait = time.Minute

// lock takes the flock that tools inherit, so that none left by a killed process
// is still writing. While it is exclusive, udev also keeps off the device.
func (d *device) lock(ctx context.Context, how int) error {
	err := retry.On(ctx, toolWait, unix.EWOULDBLOCK, func() error { return unix.Flock(d.fd(), how|unix.LOCK_NB) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		return volume.Errorf(volume.ErrUnavailable, "another program is at work on %s and has it locked: try again when it ends", d.Path)
	}
	d.locked = true
	return failed(err, "lock %s", d.Path)
}

// openIdle opens a device for a tool to work on: locked, and not mounted.
func openIdle(ctx context.Context, id volume.Device, flags int) (*device, error) {
	dev, err := openDevice(id, flags)
	if err != nil {
		return nil, err
	}
	if err = dev.lock(ctx, unix.LOCK_EX); err == nil {
		err = awaitExclusive(ctx, id)
	}
	if err != nil {
		dev.close()
		return nil, err
	}
	return dev, nil
}

func (d *device) size() (int64, error) {
	size, err := d.file.Seek(0, io.SeekEnd)
	return size, failed(err, "read the size of %s", d.Path)
}

func (d *device) readOnly() bool {
	flag, err := unix.IoctlGetUint32(d.fd(), unix.BLKROGET)
	return err != nil || flag != 0
}

// headroom is the free space that any tool gets on top of what it is known to write.
const headroom = 4 << 20

// checkRoom refuses work that may write more than the disk under a loop device
// has free. Such a device takes the writes and loses them later, which a tool
// does not expect. Other devices do not tell.
func (d *device) checkRoom(work string, writes int64) error {
	name, err := os.ReadFile(sysfsPath(d.Number) + "/loop/backing_file")
	image := strings.TrimSuffix(string(name), "\n")
	var usage unix.Statfs_t
	if err != nil || unix.Statfs(image, &usage) != nil || usage.Blocks == 0 {
		return nil //nolint:nilerr // there is nothing to go by
	}
	if free := usage.Bavail * uint64(usage.Frsize); free < uint64(writes+headroom) {
		return volume.Errorf(volume.ErrNoSpace, "%s takes up to %dMi of space on the disk that holds %s, which has %dMi free: free some and try again",
			work, (writes+headroom+1<<20-1)>>20, image, free>>20)
	}
	return nil
}

// describeNumber identifies a device through sysfs, without opening it.
func describeNumber(number uint64) (volume.Device, bool) {
	link, err := os.Readlink(sysfsPath(number))
	if err != nil {
		return volume.Device{}, false
	}
	return volume.Device{Path: "/dev/" + filepath.Base(link), Number: number, Sequence: sequenceOf(number)}, true
}

// sequenceOf returns the diskseq of a device number, or 0 if it is unknown.
func sequenceOf(number uint64) uint64 {
	fd, err := unix.Open(sysfsPath(number)+"/diskseq", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	var text [24]byte
	n, _ := unix.Read(fd, text[:])
	sequence, _ := strconv.ParseUint(strings.TrimSpace(string(text[:max(n, 0)])), 10, 64)
	return sequence
}

func sysfsPath(number uint64) string {
	return fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(number), unix.Minor(number))
}

func fdPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func ioctl(fd int, request uintptr, arg unsafe.Pointer) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(arg)); errno != 0 {
		return errno
	}
	return nil
}
