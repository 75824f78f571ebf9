// Package guest looks at an OpenStack server from the inside: which server it
// is, and which of its disks is which volume. It needs no udev.
package guest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	// virtioSerialLength is all that virtio-blk passes on of a serial.
	virtioSerialLength = 20
	// serialTimeout gives up on a disk that hangs: virtio asks the device itself.
	serialTimeout = 10 * time.Second
)

// Sysfs is the path where sysfs is mounted.
type Sysfs string

// Disk is a whole disk's folder in sysfs.
type Disk string

// Node is the path of the disk's device node.
func (d Disk) Node() string { return "/dev/" + filepath.Base(string(d)) }

func (d Disk) read(attribute string) string {
	text, _ := os.ReadFile(filepath.Join(string(d), attribute)) // each bus has its own few
	return string(text)
}

// disks lists the disks that have hardware behind them, unlike loop devices.
func (s Sysfs) disks() ([]Disk, error) {
	entries, err := os.ReadDir(filepath.Join(string(s), "block"))
	var disks []Disk
	for _, entry := range entries {
		disk := Disk(filepath.Join(string(s), "block", entry.Name()))
		if _, err := os.Lstat(filepath.Join(string(disk), "device")); err == nil && !strings.HasPrefix(disk.read("hidden"), "1") {
			disks = append(disks, disk)
		}
	}
	return disks, err
}

// Find returns the disks whose serial is the volume's: one, if all is well.
func (s Sysfs) Find(ctx context.Context, volumeID string) ([]Disk, error) {
	disks, err := s.disks()
	if err != nil {
		return nil, fmt.Errorf("listing the disks: %w", err)
	}
	answers := make(chan Disk, len(disks))
	for _, disk := range disks {
		go func() {
			if !disk.Is(volumeID) {
				disk = ""
			}
			answers <- disk
		}()
	}
	var found []Disk
	deadline, cancel := context.WithTimeout(context.WithoutCancel(ctx), serialTimeout)
	defer cancel()
	for range disks {
		select {
		case disk := <-answers:
			if disk != "" {
				found = append(found, disk)
			}
		case <-deadline.Done():
			if len(found) == 0 {
				return nil, volume.Errorf(volume.ErrUnavailable, "cannot tell which disk is Cinder volume %s: a disk does not give its serial", volumeID)
			}
			return found, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	slices.Sort(found)
	return found, nil
}

// Is reports whether the disk is the given volume.
func (d Disk) Is(volumeID string) bool {
	return slices.ContainsFunc([]string{
		d.read("serial"),        // virtio
		d.read("device/serial"), // NVMe
		unitSerial(d.read("device/vpd_pg80")),
		wwidSerial(d.read("device/wwid")),
	}, func(serial string) bool { return names(serial, volumeID) })
}

// names reports whether serial is the volume's id: whole, cut as by virtio, or
// without its dashes.
func names(serial, volumeID string) bool {
	serial = strings.ToLower(strings.Trim(serial, " \n\x00"))
	return len(serial) >= virtioSerialLength && (serial == volumeID ||
		len(serial) == virtioSerialLength && strings.HasPrefix(volumeID, serial) ||
		serial == strings.ReplaceAll(volumeID, "-", ""))
}

// unitSerial reads SCSI's unit serial number page, which has a four-byte header.
func unitSerial(page string) string {
	if len(page) < 4 || page[1] != 0x80 {
		return ""
	}
	return page[4:min(len(page), 4+int(page[2])<<8+int(page[3]))]
}

// wwidSerial reads "naa.HEX" or "t10.VENDOR MODEL SERIAL".
func wwidSerial(wwid string) string {
	_, name, _ := strings.Cut(strings.TrimSpace(wwid), ".")
	return name[strings.LastIndexByte(name, ' ')+1:]
}

// Number is the disk's device number, as MAJOR:MINOR.
func (d Disk) Number() string { return strings.TrimSpace(d.read("dev")) }

// Size is the disk's size in bytes; 0 if it is gone.
func (d Disk) Size() int64 {
	sectors, _ := strconv.ParseInt(strings.TrimSpace(d.read("size")), 10, 64)
	return sectors * 512
}

// ReadOnly reports whether the kernel refuses writes to the disk.
func (d Disk) ReadOnly() bool { return strings.HasPrefix(d.read("ro"), "1") }

// Rescan makes a SCSI disk read its size again. Other disks learn it unasked.
func (d Disk) Rescan() error { return poke(filepath.Join(string(d), "device", "rescan"), "1") }

// Remove makes the kernel forget a SCSI disk, if it still is the given volume.
func (d Disk) Remove(volumeID string) {
	// The open file stays with this disk, even if another takes its name.
	if file, err := os.OpenFile(filepath.Join(string(d), "device", "delete"), os.O_WRONLY, 0); err == nil {
		defer file.Close()
		if d.Is(volumeID) {
			_, _ = file.WriteString("1") // it may be leaving by itself
		}
	}
}

// ScanSCSI looks for new disks on buses that do not announce them.
func (s Sysfs) ScanSCSI() {
	hosts, _ := os.ReadDir(filepath.Join(string(s), "class", "scsi_host"))
	for _, host := range hosts {
		_ = poke(filepath.Join(string(s), "class", "scsi_host", host.Name(), "scan"), "- - -") // not every bus can scan
	}
}

// poke writes to an attribute, if there is one.
func poke(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	_, err = file.WriteString(text)
	return errors.Join(err, file.Close())
}
