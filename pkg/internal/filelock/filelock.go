// Package filelock keeps a file lock that ends when its process is killed or
// exits, even if a thread of that process is stuck in the kernel.
//
// An flock lasts until its descriptor is closed, and a process's descriptors
// are closed only when its last thread ends. A thread that waits for a frozen
// filesystem or a dead disk does not end. So the descriptor is moved to a thread
// that has a descriptor table of its own and does nothing else.
package filelock

import (
	"errors"
	"math"
	"os"
	"strconv"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/internal/osthread"
)

// Keep takes over file and the flock that it holds, until release is first called.
// Where a sandbox denies the thread its own table, the lock is an ordinary one.
func Keep(file *os.File) (release func() error) {
	fd, results, stop := int(file.Fd()), make(chan error), make(chan struct{})
	// Closing alone would leave the lock with a child that has not run exec yet.
	unlock := func() error { return unix.Flock(fd, unix.LOCK_UN) }
	osthread.Go(func() {
		err := keepOnly(fd)
		if results <- err; err == nil {
			<-stop
			results <- errors.Join(unlock(), unix.Close(fd))
		}
	})
	if <-results != nil {
		return sync.OnceValue(func() error { return errors.Join(unlock(), file.Close()) })
	}
	_ = file.Close()
	return sync.OnceValue(func() error {
		close(stop)
		return <-results
	})
}

// keepOnly gives this thread its own descriptor table, with little but fd in it.
func keepOnly(fd int) error {
	// With an empty range this is unshare(CLONE_FILES), which containers may forbid.
	if err := unix.CloseRange(math.MaxUint32, math.MaxUint32, unix.CLOSE_RANGE_UNSHARE); err != nil {
		return err
	}
	const table = "/proc/thread-self/fd/"
	entries, err := os.ReadDir(table)
	for _, entry := range entries {
		// The Go runtime may use its poller's descriptors on any thread.
		target, _ := os.Readlink(table + entry.Name())
		if other, _ := strconv.Atoi(entry.Name()); other != fd && target != "anon_inode:[eventpoll]" && target != "anon_inode:[eventfd]" {
			_ = unix.Close(other)
		}
	}
	return err
}
