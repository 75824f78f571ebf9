package cephdev

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
	"github.com/berth-volumes/berth/util/durable"
	"github.com/berth-volumes/berth/util/loopdev"
)

// fuseMapper puts a loop device on a file that a process of its own serves.
//
// The file's filesystem is mounted nowhere, and only the loop device keeps it
// alive. So no container inherits it, no search of the disk hangs on it, and
// the server ends when the device is detached, or never gets attached.
type fuseMapper struct {
	caller ceph.Caller
	helper Helper
}

func (f fuseMapper) recordPath(key string) string {
	return filepath.Join(f.caller.Host.Dir, "servers", key+".json")
}

func (f fuseMapper) server(key string) server {
	return server{log: filepath.Join(f.caller.Host.Dir, "servers", key+".log")}
}

func (f fuseMapper) check() error {
	if !f.helper.hooked {
		return volume.Errorf(volume.ErrUnsupported, "this program cannot serve images through FUSE: call rbd.RunHelper first in main, and put its result in the plugin's Config")
	}
	for _, path := range []string{"/dev/fuse", loopdev.Control} {
		if _, err := os.Stat(path); err != nil {
			return volume.Errorf(volume.ErrUnsupported, "serving images through FUSE needs %s: load the fuse and loop modules", path)
		}
	}
	return nil
}

func (f fuseMapper) find(key string) (mapping, error) {
	record, err := readServed(f.recordPath(key))
	if err != nil || record == (served{}) {
		return mapping{}, err
	}
	alive, err := f.server(key).running()
	refresh := func() error {
		if err := f.server(key).signal(refreshSignal); err != nil {
			return err
		}
		return record.refresh()
	}
	return mapping{mapper: FUSE, path: record.Device, client: record.Client, readOnly: isReadOnly(record.Device), alive: alive, refresh: refresh}, err
}

func (f fuseMapper) attach(ctx context.Context, client *ceph.Client, o order, announce func(string) error) (mapping, error) {
	// The server reads them too, but cannot give its refusal a class.
	if _, err := readMapOptions(client.Option); err != nil {
		return mapping{}, err
	}
	// A server without a device is on its way out, and has the lock until then.
	if err := f.detach(ctx, o.Key); err != nil {
		return mapping{}, err
	}
	child, record := o.standby, served{}
	err := f.caller.Step("StartServer", func() (err error) {
		if child == nil {
			if child, err = f.spawn(ctx, o.Login); err != nil {
				return err
			}
		}
		return child.assign(ctx, serverOrder{o.Key, o.Image, o.ReadOnly, f.server(o.Key).log}, func(address string) error {
			record = served{File: fileName(o.Key, o.Image, address), Client: address}
			return announce(address)
		})
	})
	if child != nil {
		defer child.leave()
	}
	if err != nil {
		return mapping{}, err
	}
	if err := record.write(f.recordPath(o.Key)); err != nil {
		return mapping{}, err
	}
	if err = f.caller.Step("AttachLoop", func() error { return record.attach(ctx, child.mount, o.ReadOnly) }); err == nil {
		err = record.write(f.recordPath(o.Key))
	}
	return mapping{mapper: FUSE, path: record.Device, client: record.Client, readOnly: o.ReadOnly, alive: true}, err
}

// fileName is what losetup shows. No two servers have the same.
func fileName(key string, image ceph.ImageInfo, address string) string {
	return fmt.Sprintf("%.100s.%s.rbd", image.Name, ceph.FileName(key+address))
}

func (f fuseMapper) detach(ctx context.Context, key string) error {
	record, err := readServed(f.recordPath(key))
	if err != nil {
		return err
	}
	if record != (served{}) {
		if err := f.caller.Step("DetachLoop", func() error { return record.detach(ctx) }); err != nil {
			return err
		}
	}
	if err := f.server(key).awaitExit(ctx, f.caller.RequestTimeout()); err != nil {
		return err
	}
	return errors.Join(removeFile(f.recordPath(key)), removeFile(f.recordPath(key)+durable.Draft), removeFile(f.server(key).log))
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// newFilesystem returns a FUSE connection and the root of its detached mount.
func newFilesystem() (connection, mount *os.File, err error) {
	// Not os.OpenFile, which would make the descriptor non-blocking.
	device, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, nil, &os.PathError{Op: "open", Path: "/dev/fuse", Err: err}
	}
	root, err := mountFUSE(device)
	if err != nil {
		_ = unix.Close(device)
		return nil, nil, fmt.Errorf("making a FUSE filesystem: %w", err)
	}
	return os.NewFile(uintptr(device), "/dev/fuse"), os.NewFile(uintptr(root), "FUSE mount"), nil
}

func mountFUSE(device int) (int, error) {
	config, err := unix.Fsopen("fuse", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, err
	}
	defer unix.Close(config)
	for _, option := range [][2]string{
		{"source", serverName}, {"fd", strconv.Itoa(device)}, {"rootmode", "40000"}, {"user_id", "0"}, {"group_id", "0"},
	} {
		if err := unix.FsconfigSetString(config, option[0], option[1]); err != nil {
			return -1, err
		}
	}
	// Nobody can reach the mount by path, but the loop driver acts for any caller.
	if err := errors.Join(unix.FsconfigSetFlag(config, "allow_other"), unix.FsconfigCreate(config)); err != nil {
		return -1, err
	}
	return unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, 0)
}
