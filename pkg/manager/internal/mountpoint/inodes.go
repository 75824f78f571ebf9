package mountpoint

import (
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Inodes holds directories open across their removal. That puts off its slow part,
// the freeing of their blocks, which some filesystems discard before they return.
type Inodes struct{ fds []int }

// Hold holds an unmounted path and its parents up to top, unless it has many already.
func (h *Inodes) Hold(path, top string) {
	const most = 32
	for ; top != "" && Within(path, top) && len(h.fds) < most; path = filepath.Dir(path) {
		if fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err == nil {
			h.fds = append(h.fds, fd)
		}
	}
}

// Free lets go of them all.
func (h *Inodes) Free() {
	for _, fd := range h.fds {
		unix.Close(fd)
	}
	h.fds = nil
}
