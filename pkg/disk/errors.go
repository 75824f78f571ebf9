package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"

	"github.com/berth-volumes/berth/pkg/volume"
)

// failed describes a system call's error, and classes it where the cause is plain.
func failed(err error, format string, args ...any) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return Classify(fmt.Errorf("%s: %w", fmt.Sprintf(format, args...), err))
}

var classes = []error{
	volume.ErrInvalid, volume.ErrNotFound, volume.ErrConflict, volume.ErrInUse, volume.ErrUnsupported, volume.ErrUnavailable, volume.ErrNeedsRepair,
}

// Classify gives a system call's error a class and a way out, unless it has a class.
// Only what can pass by itself is [volume.ErrUnavailable]. Codes whose meaning
// depends on the call, such as ENOENT, EBUSY and EINVAL, are the caller's to class.
func Classify(err error) error {
	errno, ok := errors.AsType[unix.Errno](err)
	if !ok || slices.ContainsFunc(classes, func(class error) bool { return errors.Is(err, class) }) {
		return err
	}
	class, advice := volume.ErrUnsupported, ""
	switch errno { //nolint:exhaustive // the rest have no one meaning
	case unix.EPERM, unix.EACCES:
		if advice = needRoot; hasCapability(unix.CAP_SYS_ADMIN) {
			advice = "even root is refused, as by an immutable file, a file server, a security module or a container's limits"
		}
	case unix.ENOSYS:
		advice = needKernel
	case unix.EOPNOTSUPP:
		advice = "use a filesystem or a device that can do this"
	case unix.EROFS:
		advice = "make that filesystem writable"
	case unix.ENAMETOOLONG, unix.ELOOP, unix.ENOTDIR:
		class, advice = volume.ErrInvalid, "correct the path"
	case unix.EUCLEAN, unix.EBADMSG:
		class, advice = volume.ErrNeedsRepair, "that filesystem is damaged, and the kernel log says more"
	case unix.ENOSPC, unix.EDQUOT:
		class, advice = volume.ErrNoSpace, "free some space and try again"
	case unix.ENOMEM, unix.EMFILE, unix.ENFILE, unix.ENOLCK, unix.EAGAIN, unix.EINTR:
		class, advice = volume.ErrUnavailable, "try again when the node is less busy"
	case unix.EIO, unix.ETIMEDOUT, unix.ESTALE, unix.ENOTCONN, unix.EHOSTDOWN:
		class, advice = volume.ErrUnavailable, "check whether the volume's backend is full or down"
	default:
		return err
	}
	return volume.Errorf(class, "%w: %s", err, advice)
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
