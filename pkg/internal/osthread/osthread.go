// Package osthread runs work that changes its thread for good.
package osthread

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// Go starts work on a thread that ends with it. That is never the main
// thread, whose descriptors are the ones in /proc/self, nor one that has started
// a child, which may have asked to be killed when that thread ends.
func Go(work func()) {
	placed := make(chan struct{})
	go func() {
		runtime.LockOSThread()
		children := unix.Waitid(unix.P_ALL, 0, new(unix.Siginfo), unix.WEXITED|unix.WNOHANG|unix.WNOWAIT|unix.WNOTHREAD, nil)
		if children == nil || unix.Gettid() == unix.Getpid() {
			Go(work)
			runtime.UnlockOSThread()
			close(placed)
			return
		}
		close(placed)
		work()
	}()
	<-placed
}
