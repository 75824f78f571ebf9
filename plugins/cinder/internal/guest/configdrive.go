package guest

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// IDFromDrive reads this server's id from the config drive at path, which is
// its device or a folder where it is mounted. An empty path searches the disks.
func (s Sysfs) IDFromDrive(path string) (string, error) {
	if path == "" {
		return s.searchDrive()
	}
	if info, err := os.Stat(path); err != nil {
		return "", err
	} else if !info.IsDir() {
		return idFromDevice(path)
	}
	file, err := os.Open(filepath.Join(path, metadataPath))
	if err != nil {
		return "", err
	}
	defer file.Close()
	return parseID(file)
}

var errNoDrive = errors.New("no disk has the label config-2")

func (s Sysfs) searchDrive() (string, error) {
	disks, err := s.disks()
	if err != nil {
		return "", err
	}
	for _, disk := range disks {
		// No volume is smaller than 1 GiB, so no workload can pose as the drive.
		if size := disk.Size(); size == 0 || size >= 1<<30 {
			continue
		}
		if id, err := idFromDevice(disk.Node()); !errors.Is(err, errNoDrive) {
			return id, err
		}
	}
	return "", errNoDrive
}

func idFromDevice(path string) (string, error) {
	device, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return "", fmt.Errorf("%w: %w", errNoDrive, err)
	}
	fs := driveFormat(device)
	_ = device.Close()
	if fs == "" {
		return "", errNoDrive
	}
	file, err := openInside(path, fs, metadataPath)
	if err != nil {
		return "", fmt.Errorf("reading %s as %s: %w", path, fs, err)
	}
	defer file.Close()
	return parseID(file)
}

// driveFormat returns the type of a filesystem that is labelled config-2, or "".
func driveFormat(device io.ReaderAt) string {
	has := func(offset int64, want string) bool {
		got := make([]byte, len(want))
		_, err := device.ReadAt(got, offset)
		return err == nil && strings.EqualFold(string(got), want)
	}
	const label = "config-2   "
	switch {
	case has(0x8001, "CD001") && has(0x8028, label):
		return "iso9660"
	case has(43, label+"FAT"), has(71, label+"FAT32"):
		return "vfat"
	}
	return ""
}

// openInside opens a file of a device through a mount that has no mount point,
// and so ends with the file, however this process ends.
func openInside(device, fs, name string) (*os.File, error) {
	config, err := unix.Fsopen(fs, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, err
	}
	defer unix.Close(config)
	if err := errors.Join(unix.FsconfigSetString(config, "source", device), unix.FsconfigSetFlag(config, "ro")); err != nil {
		return nil, err
	}
	if err := unix.FsconfigCreate(config); err != nil {
		return nil, err
	}
	root, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_RDONLY|unix.MOUNT_ATTR_NODEV)
	if err != nil {
		return nil, err
	}
	defer unix.Close(root)
	fd, err := unix.Openat(root, name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}
