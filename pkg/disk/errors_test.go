package disk

import (
	"context"
	"errors"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestOnlyWhatCanPassIsUnavailable(t *testing.T) {
	for cause, class := range map[error]error{
		unix.EMFILE: volume.ErrUnavailable, unix.ENOMEM: volume.ErrUnavailable, unix.EIO: volume.ErrUnavailable, unix.EDQUOT: volume.ErrNoSpace,
		unix.EPERM: volume.ErrUnsupported, unix.EACCES: volume.ErrUnsupported, unix.EOPNOTSUPP: volume.ErrUnsupported, unix.EROFS: volume.ErrUnsupported,
		unix.ENAMETOOLONG: volume.ErrInvalid, unix.ELOOP: volume.ErrInvalid, unix.ENOTDIR: volume.ErrInvalid, unix.EUCLEAN: volume.ErrNeedsRepair,
		context.Canceled: context.Canceled, volume.Errorf(volume.ErrConflict, "%w", unix.EIO): volume.ErrConflict,
	} {
		err := failed(cause, "try")
		if !errors.Is(err, class) || !errors.Is(err, cause) || errors.Is(err, volume.ErrUnavailable) != errors.Is(class, volume.ErrUnavailable) {
			t.Errorf("%v: got %v, want the class %v", cause, err, class)
		}
	}
}
