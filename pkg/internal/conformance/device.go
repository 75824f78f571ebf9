package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/mountns"
)

const block = 4096

// device is an open block device. Its reads and writes bypass the page cache.
type device struct {
	*os.File
	size int64
}

// openDevice fails unless the path leads to the very device that id describes.
func openDevice(id volume.Device, flags int) (device, error) {
	file, err := os.OpenFile(id.Path, flags|unix.O_DIRECT, 0)
	if err != nil {
		return device{}, err
	}
	var stat unix.Stat_t
	err = unix.Fstat(int(file.Fd()), &stat)
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFBLK || uint64(stat.Rdev) != id.Number || id.Sequence != 0 && !deviceExists(id) { //nolint:unconvert // Rdev is narrower on some platforms
		file.Close()
		return device{}, fmt.Errorf("%s is not the block device with the number %#x and the sequence %d", id.Path, id.Number, id.Sequence)
	}
	size, err := file.Seek(0, io.SeekEnd)
	return device{file, size}, err
}

// onDevice works on the volume's device, and blames the rule if it cannot be opened.
func (r rule) onDevice(id volume.Device, flags int, work func(device)) {
	d, err := openDevice(id, flags)
	r.must("opening the device", err)
	defer d.Close()
	work(d)
}

// aligned runs transfer on a buffer that direct I/O accepts, and returns its contents.
func aligned(data []byte, transfer func([]byte) (int, error)) ([]byte, error) {
	buffer, err := unix.Mmap(-1, 0, len(data), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	copy(buffer, data)
	_, err = transfer(buffer)
	copy(data, buffer)
	return data, errors.Join(err, unix.Munmap(buffer))
}

func (d device) read(offset int64, size int) []byte {
	data, err := aligned(make([]byte, size), func(buffer []byte) (int, error) { return d.ReadAt(buffer, offset) })
	connects.must("reading the device", err)
	return data
}

func (d device) write(offset int64, data []byte) error {
	_, err := aligned(data, func(buffer []byte) (int, error) { return d.WriteAt(buffer, offset) })
	return errors.Join(err, d.Sync())
}

// spots are the offsets of blocks from the first to the last.
func (d device) spots() (offsets []int64) {
	const gaps = 8
	for i := range int64(gaps + 1) {
		offsets = append(offsets, (d.size/block-1)*i/gaps*block)
	}
	return offsets
}

// excerpt returns the start of the device, where signatures are, and its spots.
func (d device) excerpt() []byte {
	data := d.read(0, 128<<10)
	for _, offset := range d.spots() {
		data = append(data, d.read(offset, block)...)
	}
	return data
}

func (d device) isZero() bool { return len(bytes.Trim(d.excerpt(), "\x00")) == 0 }

func sysfs(id volume.Device, name string) string {
	text, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/%s", unix.Major(id.Number), unix.Minor(id.Number), name))
	return strings.TrimSpace(string(text))
}

// deviceExists reports whether the kernel still has the very same disk.
func deviceExists(id volume.Device) bool {
	return sysfs(id, "diskseq") == strconv.FormatUint(id.Sequence, 10)
}

// imageOf returns the file behind a loop device, and "" for any other.
func imageOf(id volume.Device) string { return sysfs(id, "loop/backing_file") }

// loopsOn lists the loop devices whose file matches.
func loopsOn(match func(image string) bool) (paths []string) {
	return slices.DeleteFunc(mountns.Loops(""), func(path string) bool {
		image, _ := os.ReadFile(filepath.Join("/sys/block", filepath.Base(path), "loop/backing_file"))
		return len(image) == 0 || !match(strings.TrimSpace(string(image)))
	})
}

// dropLoop removes a loop device behind the plugin's back, and reports whether it went.
func dropLoop(id volume.Device) bool {
	if id.Sequence == 0 || imageOf(id) == "" {
		return false
	}
	d, err := openDevice(id, os.O_RDONLY)
	if err != nil {
		return false
	}
	err = unix.IoctlSetInt(int(d.Fd()), unix.LOOP_CLR_FD, 0) // takes effect with the last close
	d.Close()
	return err == nil && eventually(func() bool { return !deviceExists(id) })
}

// squat gives the name of a loop device that has gone to a disk of the suite's
// own. The result is zero if another program was quicker.
func (s *suite) squat(old volume.Device) volume.Device {
	image, err := os.CreateTemp(s.dir, "squatter-")
	need("making a file", err)
	defer image.Close()
	need("sizing a file", image.Truncate(1<<20))
	loop, err := os.OpenFile(old.Path, os.O_RDWR, 0)
	if err != nil {
		return volume.Device{}
	}
	defer loop.Close()
	if unix.IoctlLoopConfigure(int(loop.Fd()), &unix.LoopConfig{Fd: uint32(image.Fd())}) != nil {
		return volume.Device{}
	}
	id := volume.Device{Path: old.Path, Number: old.Number}
	id.Sequence, _ = strconv.ParseUint(sysfs(id, "diskseq"), 10, 64)
	s.later(func() { dropLoop(id) })
	return id
}

// openers lists the other processes that have the device open.
func openers(id volume.Device) (pids []string) {
	path, _ := filepath.EvalSymlinks(id.Path)
	links, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, link := range links {
		pid := strings.Split(link, "/")[2]
		if target, err := os.Readlink(link); err == nil && target == path && pid != strconv.Itoa(os.Getpid()) {
			pids = append(pids, pid)
		}
	}
	return slices.Compact(pids)
}
