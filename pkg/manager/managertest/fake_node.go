package managertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/volume"
)

var errBroken = volume.Errorf(volume.ErrConflict, "its filesystem has shut down: release all of its claims, then mount it again")

func (f *fake) Connect(_ context.Context, req volume.ConnectRequest) (device volume.Device, err error) {
	err = f.with(req.Volume, func(disk *fakeDisk) error {
		if disk.device == 0 {
			f.sequence++
			disk.device = f.sequence
		}
		device = volume.Device{Path: fmt.Sprint("/dev/fake", disk.device), Sequence: disk.device, Tenure: "unbroken"}
		return nil
	})
	return device, err
}

func (f *fake) Disconnect(_ context.Context, req volume.DisconnectRequest) error {
	return errs.Ignore(f.with(req.Volume, func(disk *fakeDisk) error { disk.device = 0; return nil }), volume.ErrNotFound)
}

func (f *fake) Probe(_ context.Context, req volume.ProbeRequest) (found volume.Contents, err error) {
	err = f.with(req.Volume, func(disk *fakeDisk) error {
		if found.Blank = !disk.formatted; disk.formatted {
			found.FS = cmp.Or(disk.FS, "ext4")
		}
		return nil
	})
	return found, err
}

// Format makes lost+found, which surprises many a workload on a real ext4.
func (f *fake) Format(_ context.Context, req volume.FormatRequest) error {
	return f.with(req.Volume, func(disk *fakeDisk) error {
		if disk.formatted = true; cmp.Or(disk.FS, "ext4") != "ext4" {
			return nil
		}
		return os.MkdirAll(filepath.Join(disk.Handle, "lost+found"), 0o700)
	})
}

func (f *fake) Wipe(_ context.Context, req volume.WipeRequest) error {
	return f.with(req.Volume, func(disk *fakeDisk) error {
		disk.formatted = false
		return makeContents(disk.Volume, "")
	})
}

func (f *fake) MountDevice(_ context.Context, req volume.MountDeviceRequest) (global volume.GlobalMount, err error) {
	err = f.with(req.Volume, func(disk *fakeDisk) error {
		if disk.broken {
			return errBroken
		}
		disk.mounted, global = true, volume.GlobalMount{Path: req.Path, FS: disk.FS, Device: req.Device}
		return nil
	})
	return global, err
}

func (f *fake) UnmountDevice(_ context.Context, req volume.UnmountDeviceRequest) error {
	return errs.Ignore(f.with(req.Volume, func(disk *fakeDisk) error { disk.mounted, disk.broken = false, false; return nil }), volume.ErrNotFound)
}

func (f *fake) SetUp(_ context.Context, req volume.SetUpRequest) (volume.Mount, error) {
	return volume.Mount{Path: req.Path}, f.with(req.Volume, func(disk *fakeDisk) error {
		if !disk.mounted || disk.broken {
			return volume.Errorf(volume.ErrNotFound, "its global mount is gone")
		}
		source := filepath.Join(disk.Handle, req.SubPath)
		if linked, _ := os.Readlink(req.Path); linked == source {
			return nil
		}
		if _, err := os.Stat(source); errors.Is(err, fs.ErrNotExist) {
			if err := os.MkdirAll(source, 0o755); err != nil {
				return err
			}
		}
		if req.Mode != nil {
			if err := unix.Chmod(source, *req.Mode); err != nil {
				return err
			}
		}
		if err := os.Remove(req.Path); err != nil {
			return volume.Errorf(volume.ErrConflict, "the volume would hide what is at its path: %w", err)
		}
		f.links[req.Path] = disk
		return os.Symlink(source, req.Path)
	})
}

func (f *fake) TearDown(_ context.Context, req volume.TearDownRequest) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.unlink(req.Path)
}

// unlink puts the empty mount point back in the place of a link.
func (f *fake) unlink(path string) error {
	if f.links[path] == nil {
		return nil
	}
	delete(f.links, path)
	source, err := os.Stat(path)
	if removeErr := os.Remove(path); err != nil || removeErr != nil {
		return errs.Ignore(removeErr, fs.ErrNotExist)
	}
	return mountpoint.Make(path, !source.IsDir())
}

// These steps have nothing to do in a directory. They are here to take faults.
func (*fake) ExpandNode(context.Context, volume.ExpandNodeRequest) error { return nil }
func (*fake) Freeze(context.Context, volume.FreezeRequest) error         { return nil }
func (*fake) Thaw(context.Context, volume.FreezeRequest) error           { return nil }

func (f *fake) Stats(_ context.Context, req volume.StatsRequest) (stats volume.Stats, err error) {
	err = f.with(req.Volume, func(disk *fakeDisk) error {
		if !disk.mounted || disk.broken {
			stats = volume.Stats{Health: volume.HealthDead, Detail: errBroken.Error()}
			return nil
		}
		var used int64
		_ = filepath.Walk(disk.Handle, func(_ string, file fs.FileInfo, err error) error {
			if err == nil && file.Mode().IsRegular() && !disk.Block { // a workload may remove files meanwhile
				used += file.Size()
			}
			return nil
		})
		stats = volume.Stats{Health: volume.Healthy, Bytes: volume.Usage{Total: disk.Size, Used: used, Available: max(disk.Size-used, 0)}}
		return nil
	})
	return stats, err
}

func (f *fake) held([]string) ([]string, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	held := slices.Sorted(maps.Keys(f.links))
	for _, disk := range f.disks {
		if disk.device != 0 || disk.mounted {
			held = append(held, fmt.Sprint("/dev/fake", disk.device))
		}
	}
	return held, nil
}

func (f *fake) powerOff([]string) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for path := range f.links {
		err = errors.Join(err, f.unlink(path))
	}
	for _, disk := range f.disks {
		disk.device, disk.mounted, disk.broken = 0, false, false
	}
	return err
}

func (f *fake) breakMount(v manager.Volume) error {
	return f.with(volume.Volume{Handle: v.Handle}, func(disk *fakeDisk) error { disk.broken = true; return nil })
}
