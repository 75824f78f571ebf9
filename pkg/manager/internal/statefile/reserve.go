package statefile

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// reserve is a file that holds space for the commits that release and delete
// volumes on a full disk. Where writes are copied, as on btrfs, even an overwrite
// needs free space. It is given up in slices, as whoever filled the disk takes
// what a commit leaves.
type reserve struct {
	path string
	size int64
}

const reserveSize, reserveSlice = 2 << 20, 256 << 10

// fill takes as much of the reserve as there is room for.
func (r *reserve) fill() {
	if r.size >= reserveSize {
		return
	}
	file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return
	}
	defer file.Close()
	r.size, _ = file.Seek(0, unix.SEEK_END)
	for ; r.size < reserveSize && err == nil; r.size, _ = file.Seek(0, unix.SEEK_END) {
		err = unix.Fallocate(int(file.Fd()), 0, r.size, reserveSlice)
	}
}

// spend repeats write, with one slice given up each time, while it lacks space.
func (r *reserve) spend(write func() error) error {
	defer r.fill()
	err := write()
	for noSpace(err) && r.size > 0 {
		if r.size = max(r.size-reserveSlice, 0); os.Truncate(r.path, r.size) != nil {
			// Removal needs no space where even a truncation does.
			r.size, _ = 0, os.Remove(r.path)
		}
		err = write()
	}
	return err
}

// noSpace also reads the text, as bbolt does not wrap a failure to grow its file.
func noSpace(err error) bool {
	return errors.Is(err, unix.EDQUOT) || err != nil && strings.Contains(err.Error(), unix.ENOSPC.Error())
}
