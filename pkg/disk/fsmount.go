package disk

import (
	"context"
	"errors"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/mountopt"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// ownParams are the options that Berth adds to the user's.
func ownParams(driver string, readOnly bool) []mountopt.Param {
	var params []mountopt.Param
	if driver == "xfs" {
		params = append(params, mountopt.Param{Key: "nouuid"}) // a clone has its source's UUID
	}
	if readOnly {
		params = append(params, mountopt.Param{Key: "ro"})
	}
	return params
}

// labelParams gives a mount its SELinux context. A kernel without SELinux has
// nothing to enforce, and would refuse the option.
func labelParams(label string) []mountopt.Param {
	if label == "" {
		return nil
	}
	if _, err := os.Stat("/sys/fs/selinux/enforce"); err != nil {
		return nil
	}
	return []mountopt.Param{stringParam("context", label)}
}

func stringParam(key, value string) mountopt.Param {
	return mountopt.Param{Key: key, Value: value, HasValue: true}
}

// newContext returns a filesystem context that has taken the options.
func newContext(driver string, params []mountopt.Param) (int, error) {
	fd, err := unix.Fsopen(driver, unix.FSOPEN_CLOEXEC)
	if errors.Is(err, unix.ENODEV) {
		return -1, volume.Errorf(volume.ErrUnsupported, "this kernel has no %s (%w): load its module, or use another filesystem", driver, err)
	} else if err != nil {
		return -1, failed(err, "mount %s", driver)
	}
	for _, param := range params {
		if param.HasValue {
			err = unix.FsconfigSetString(fd, param.Key, param.Value)
		} else {
			err = unix.FsconfigSetFlag(fd, param.Key)
		}
		if err != nil {
			unix.Close(fd)
			// The kernel's own message is left unread: it quotes the value.
			return -1, volume.Errorf(volume.ErrInvalid, "%s does not take %v: correct it or leave it out", driver, param)
		}
	}
	return fd, nil
}

// newMount returns a mount that is attached nowhere yet, and that vanishes with
// its descriptor or this process. Dev is nil for a filesystem without a device.
func newMount(ctx context.Context, driver string, dev *device, params []mountopt.Param, attributes int) (int, error) {
	// The source goes by name, so that df shows one. The open descriptor keeps
	// the name from being reused, and the result is checked all the same.
	source := "berth"
	if dev != nil {
		source = dev.Path
	}
	return mountFrom(ctx, driver, source, params, attributes)
}

func mountFrom(ctx context.Context, driver, source string, params []mountopt.Param, attributes int) (int, error) {
	params = append([]mountopt.Param{stringParam("source", source)}, params...)
	mountFD := -1
	err := retry.On(ctx, retry.Brief, unix.EBUSY, func() error {
		fd, err := newContext(driver, params)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		if err = unix.FsconfigCreate(fd); err == nil {
			mountFD, err = unix.Fsmount(fd, unix.FSMOUNT_CLOEXEC, attributes)
		}
		return failed(err, "mount %s as %s", source, driver)
	})
	return mountFD, err
}

// attach moves a mount onto a mount point, complete with its flags.
func attach(mountFD, pointFD int, path string) error {
	err := unix.MoveMount(mountFD, "", pointFD, "", unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_EMPTY_PATH)
	return failed(err, "mount at %s", path)
}

// unmount takes away the top mount at path, and never lazily.
func unmount(ctx context.Context, path string) error {
	err := retry.On(ctx, retry.Brief, unix.EBUSY, func() error { return unix.Unmount(path, unix.UMOUNT_NOFOLLOW) })
	if errors.Is(err, unix.EBUSY) {
		return volume.Errorf(volume.ErrInUse, "%s is busy: stop what has files open or mounts under it", path)
	}
	return failed(err, "unmount %s", path)
}
