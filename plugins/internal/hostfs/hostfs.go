// Package hostfs has what the plugins share that keep volumes in the host's files.
package hostfs

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/durable"
)

// Classify gives a class and a way out to the errors of the host's filesystem.
func Classify(err error) error {
	switch {
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return volume.Errorf(volume.ErrNoSpace, "%w: free some space on the host's disk", err)
	case errors.Is(err, unix.EFBIG):
		return volume.Errorf(volume.ErrInvalid, "%w: give a size that the host's filesystem allows", err)
	case errors.Is(err, fs.ErrPermission) && os.Geteuid() != 0:
		return volume.Errorf(volume.ErrUnsupported, "%w: run as root (with sudo)", err)
	}
	return disk.Classify(err)
}

func IsAbsent(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

// MakeDir is a durable MkdirAll.
func MakeDir(dir string) error {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := MakeDir(filepath.Dir(dir)); err != nil {
		return err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.SyncDir(filepath.Dir(dir))
}

// NearestDir returns dir, or the closest of its ancestors that exists.
func NearestDir(dir string) string {
	for dir != filepath.Dir(dir) {
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		dir = filepath.Dir(dir)
	}
	return dir
}

func Capacity(dir string) (volume.Capacity, error) {
	var usage unix.Statfs_t
	if err := unix.Statfs(dir, &usage); err != nil {
		return volume.Capacity{}, Classify(&fs.PathError{Op: "statfs", Path: dir, Err: err})
	}
	unit := uint64(usage.Frsize)
	return volume.Capacity{Available: int64(usage.Bavail * unit), Total: int64(usage.Blocks * unit), Unlimited: usage.Blocks == 0}, nil
}

// RoundSize rounds a volume's size up to whole blocks of any filesystem.
func RoundSize(size int64) (int64, error) {
	const unit, limit = 4096, 1 << 60
	if size <= 0 || size > limit {
		return 0, volume.Errorf(volume.ErrInvalid, "a volume cannot have %d bytes: give a size such as 1Gi", size)
	}
	return (size + unit - 1) &^ (unit - 1), nil
}
