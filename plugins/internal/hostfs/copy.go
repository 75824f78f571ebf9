package hostfs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

// CopyFile fills the empty file to: in one step by reflink where the
// filesystem can, and otherwise by a copy that keeps the holes.
func CopyFile(ctx context.Context, to, from *os.File) (atomic bool, err error) {
	if unix.IoctlFileClone(int(to.Fd()), int(from.Fd())) == nil {
		return true, nil
	}
	// A copy that fills the disk would fail the writes of every other volume.
	var stat unix.Stat_t
	if err := unix.Fstat(int(from.Fd()), &stat); err != nil {
		return false, &fs.PathError{Op: "stat", Path: from.Name(), Err: err}
	}
	dir, need := filepath.Dir(to.Name()), stat.Blocks*512
	if room, err := Capacity(dir); err != nil {
		return false, err
	} else if !room.Unlimited && need > room.Available {
		return false, volume.Errorf(volume.ErrNoSpace, "no space for a copy of %dMi in %s, which has %dMi free: free some", need>>20, dir, room.Available>>20)
	}
	size, err := from.Seek(0, io.SeekEnd)
	if err == nil {
		err = to.Truncate(size)
	}
	const step = 16 << 20
	var pending int64
	for offset := int64(0); err == nil && offset < size; {
		volume.ReportProgress(ctx, volume.Progress{Work: "copying", Done: offset, Total: size})
		start, end, seekErr := NextData(from, offset, size)
		offset = min(end, start+step)
		if err = cmp.Or(seekErr, ctx.Err()); err == nil {
			err = copyRange(to, from, start, offset-start)
		}
		if pending += offset - start; err == nil && pending >= step {
			err, pending = writeBack(to), 0
		}
	}
	return false, cmp.Or(err, ctx.Err())
}

// writeBack waits for the writes that its last call started, and starts the
// rest. Otherwise most of a copy's time would go to the last sync, which nothing
// can cancel.
func writeBack(file *os.File) error {
	err := unix.SyncFileRange(int(file.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE|unix.SYNC_FILE_RANGE_WRITE)
	if err == nil || errors.Is(err, unix.ENOSYS) {
		return nil
	}
	return &fs.PathError{Op: "write", Path: file.Name(), Err: err}
}

// NextData returns the first range of data at or after offset; an empty one at
// size if there is none.
func NextData(file *os.File, offset, size int64) (start, end int64, err error) {
	if start, err = unix.Seek(int(file.Fd()), offset, unix.SEEK_DATA); err == nil {
		end, err = unix.Seek(int(file.Fd()), start, unix.SEEK_HOLE)
	}
	switch {
	case errors.Is(err, unix.ENXIO):
		return size, size, nil
	case err != nil:
		return 0, 0, &fs.PathError{Op: "seek", Path: file.Name(), Err: err}
	}
	return min(start, size), min(end, size), nil
}

func copyRange(to, from *os.File, offset, length int64) error {
	for _, file := range []*os.File{to, from} {
		if _, err := file.Seek(offset, io.SeekStart); err != nil {
			return err
		}
	}
	_, err := io.CopyN(to, from, length) // copy_file_range, where it works
	return err
}
