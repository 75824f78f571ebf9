//go:build backends && ceph

package rbd_test

import (
	"bytes"
	"crypto/rand"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// aligned returns memory that direct I/O accepts.
func aligned(t testing.TB, size int) []byte {
	t.Helper()
	buffer, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	must(t, err)
	t.Cleanup(func() { _ = unix.Munmap(buffer) })
	return buffer
}

// The server uses its buffers again, so no reply may carry another request's data.
func TestServerKeepsRequestsApart(t *testing.T) {
	const callers, share = 16, 3 * mib // some shares span two objects
	c := sharedCluster(t)
	n := c.node("a")
	v := n.provision(volume.ProvisionRequest{Size: callers * share})
	device, err := os.OpenFile(n.connect(volume.ConnectRequest{Volume: v}).Path, os.O_RDWR|unix.O_DIRECT, 0)
	must(t, err)
	defer device.Close()

	want, got := aligned(t, callers*share), aligned(t, callers*share)
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() {
			offset := caller * share
			for _, size := range []int{512, 4096, 68 << 10, mib + 512, 4096, 512} {
				// The hole after each write is read with it.
				end := offset + 2*size
				_, _ = rand.Read(want[offset : offset+size])
				_, err := device.WriteAt(want[offset:offset+size], int64(offset))
				if err == nil {
					_, err = device.ReadAt(got[offset:end], int64(offset))
				}
				if err != nil || !bytes.Equal(got[offset:end], want[offset:end]) {
					t.Errorf("%d bytes at %d did not read back: %v", size, offset, err)
				}
				offset = end
			}
		})
	}
	group.Wait()

	// A write is answered only once it is stored, so this needs no flush.
	image, _ := c.open(v, false)
	if _, err := image.ReadAt(got, 0); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("Ceph does not have what was written: %v", err)
	}
}

func TestRefusedConnectLeavesNoServer(t *testing.T) {
	c := sharedCluster(t)
	holder, late := c.node("holder"), c.node("late")
	v := holder.create()
	holder.connect(volume.ConnectRequest{Volume: v})
	_, err := late.tryConnect(volume.ConnectRequest{Volume: v})
	wantError(t, err, volume.ErrConflict, "node holder")
	wantNoServer(t, late.host.Dir)
	if left, _ := filepath.Glob(late.host.Dir + "/servers/*"); len(left) > 0 {
		t.Fatal("left", left)
	}
}

// A server starts before the image is locked, and may end before it is needed.
func TestServerThatEndsBeforeItsOrder(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a")
	v := n.create()
	kill := sync.OnceFunc(func() {
		testenv.Eventually(t, "a server is killed", func() bool {
			pids := standbys()
			return len(pids) == 1 && unix.Kill(pids[0], unix.SIGKILL) == nil
		})
	})
	n.host.Observe = func(e volume.Event) {
		if e.Name == "Lock" {
			kill()
		}
	}
	n = n.with(config(c.Ceph))
	if _, err := n.tryConnect(volume.ConnectRequest{Volume: v}); err == nil || !strings.Contains(err.Error(), "ended as it started") {
		t.Fatalf("Connect gave %v", err)
	}
	n.store(v, "at the second try")
	c.wantFree(v)
}
