package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/berth-volumes/berth/pkg/volume"
)

// failed describes a system call's error, and classes it where the cause is plain.
func failed(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	what := fmt.Sprintf(format, args...)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	switch {
	case errors.Is(err, fs.ErrPermission) && !hasCapability(unix.CAP_SYS_ADMIN):
		return volume.Errorf(volume.ErrUnsupported, "%s: %w: %s", what, err, needRoot)
	case errors.Is(err, unix.ENOSYS):
		return volume.Errorf(volume.ErrUnsupported, "%s: %w: %s", what, err, needKernel)
	case errors.Is(err, unix.ENOSPC), errors.Is(err, unix.EDQUOT):
		return volume.Errorf(volume.ErrNoSpace, "%s: %w: free some space and try again", what, err)
	}
	return fmt.Errorf("%s: %w", what, err)
}

const (
	needRoot   = "run as root, or with CAP_SYS_ADMIN"
	needKernel = "Linux 5.12 or later is needed, with its mount calls allowed"
)

// isDead reports whether err comes from a mount that no longer works.
func isDead(err error) bool {
	// A refusal is an answer: NFS gives it to a squashed root.
	errno, ok := errors.AsType[unix.Errno](err)
	return ok && errno != unix.EACCES && mount.IsCorruptedMnt(os.NewSyscallError("", errno))
}

func needsRepair(vol volume.Volume, format string, args ...any) error {
	return volume.Errorf(volume.ErrNeedsRepair, "%s: take a snapshot or a copy if its data matters, and then %v", fmt.Sprintf(format, args...), repairOf(vol))
}

func repairOf(vol volume.Volume) volume.Remedy {
	return volume.Remedy{Action: volume.DoRepair, Volume: vol.Name}
}
