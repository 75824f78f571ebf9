package loop

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/loopdev"
	"github.com/berth-volumes/berth/util/retry"
)

// use is what one holder does with an image, and what it lets others do.
type use struct {
	writes bool
	// alone allows no other holder, and noWriters no other that writes.
	alone, noWriters bool
}

func useFor(access volume.AccessMode, readOnly bool) use {
	return use{
		writes:    !readOnly,
		alone:     !access.MultiNode(),
		noWriters: access == volume.MultiNodeReaderOnly || access == volume.MultiNodeSingleWriter && !readOnly,
	}
}

// Holders that share the flock declare their use with OFD locks on these bytes,
// beyond any data.
const (
	byteWrites    = 1 << 61
	byteNoWriters = byteWrites + 2
)

var errHeld = errors.New("is in use")

// hold locks an image for a use, or gets errHeld. The locks belong to the open
// file, so a loop device on it keeps them until it is detached.
func hold(ctx context.Context, image *os.File, u use) error {
	return retry.On(ctx, retry.Brief, errHeld, func() error {
		err := lock(image, u)
		if errors.Is(err, unix.EWOULDBLOCK) {
			err = fmt.Errorf("the image %s %w by another Berth root or program%s", image.Name(), errHeld, whereAttached(image))
		} else if err != nil {
			err = &fs.PathError{Op: "lock", Path: image.Name(), Err: err}
		} else {
			err = checkForeign(image, u)
		}
		if err != nil {
			unlock(image)
		}
		return err
	})
}

func lock(image *os.File, u use) error {
	if u.alone {
		return unix.Flock(int(image.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	}
	err := unix.Flock(int(image.Fd()), unix.LOCK_SH|unix.LOCK_NB)
	if err == nil && u.writes {
		err = declare(image, byteWrites, byteNoWriters)
	}
	if err == nil && u.noWriters {
		err = declare(image, byteNoWriters, byteWrites)
	}
	return err
}

// declare locks one byte and then looks at its opposite. Of two rivals, at
// least one sees the other.
func declare(image *os.File, own, opposite int64) error {
	if err := unix.FcntlFlock(image.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: own, Len: 1}); err != nil {
		return err
	}
	rival := unix.Flock_t{Type: unix.F_WRLCK, Start: opposite, Len: 1}
	if err := unix.FcntlFlock(image.Fd(), unix.F_OFD_GETLK, &rival); err != nil || rival.Type == unix.F_UNLCK {
		return err
	}
	return unix.EWOULDBLOCK
}

func unlock(image *os.File) {
	_ = unix.FcntlFlock(image.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK, Start: byteWrites, Len: byteNoWriters - byteWrites + 1})
	_ = unix.Flock(int(image.Fd()), unix.LOCK_UN)
}

// release unlocks and closes an image that no device has. A close alone would
// leave the locks with any child that is being forked.
func release(image *os.File) {
	unlock(image)
	image.Close()
}

// checkForeign looks for a device made by losetup, which holds no lock.
func checkForeign(image *os.File, u use) error {
	// The kernel grants a write lease only to a file's sole opener, which
	// spares the usual case a look at every device.
	if _, err := unix.FcntlInt(image.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err == nil {
		_, err = unix.FcntlInt(image.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
		return err
	}
	devices, err := loopdev.List(image.Name())
	for _, device := range devices {
		if device.Foreign() && (u.alone && u.writes || (u.alone || u.noWriters) && !device.ReadOnly) {
			return fmt.Errorf("the image %s %w as %s, which Berth did not attach (see `losetup -l`)", image.Name(), errHeld, device.Path)
		}
	}
	return err
}

func whereAttached(image *os.File) string {
	if devices, _ := loopdev.List(image.Name()); len(devices) > 0 {
		return ", as " + devices[0].Path
	}
	return ""
}
