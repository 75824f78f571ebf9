//go:build backends && ceph

package rbd_test

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

func deviceSize(t *testing.T, device volume.Device) int64 {
	t.Helper()
	file, err := os.Open(device.Path)
	must(t, err)
	defer file.Close()
	size, err := file.Seek(0, io.SeekEnd)
	must(t, err)
	return size
}

func rangeIoctl(t *testing.T, device volume.Device, request uintptr, offset, length uint64) {
	t.Helper()
	file, err := os.OpenFile(device.Path, os.O_WRONLY, 0)
	must(t, err)
	defer file.Close()
	span := [2]uint64{offset, length}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(unsafe.Pointer(&span))); errno != 0 {
		t.Fatal(errno)
	}
}

func TestDeviceFlushDiscardAndZero(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a")
	v := n.create()
	device := n.connect(volume.ConnectRequest{Volume: v})
	if got := device.Context["mapper"]; got != string(mapper()) {
		t.Fatalf("mapped by %q, want %q", got, mapper())
	}
	must(t, writeSynced(device.Path, strings.Repeat("x", 5*mib)))

	image, _ := c.open(v, false)
	stored := func(offset int64, length int) string {
		data := make([]byte, length)
		_, err := image.ReadAt(data, offset)
		must(t, err)
		return string(data)
	}
	if got := stored(5*mib-1, 2); got != "x\x00" {
		t.Fatalf("after fsync Ceph has %q where the data ends", got)
	}
	rangeIoctl(t, device, unix.BLKZEROOUT, 4096, 4096)
	if got := stored(4095, 4098); got != "x"+strings.Repeat("\x00", 4096)+"x" {
		t.Fatalf("a zeroed block reads as %.20q", got)
	}
	before := len(c.dataObjects(v))
	rangeIoctl(t, device, unix.BLKDISCARD, 0, 16*mib)
	if after := c.dataObjects(v); before != 2 || len(after) != 0 {
		t.Fatalf("a discard of %d objects left %v", before, after)
	}
}

func TestDeviceIsFoundAgainAndKeptWhileOpen(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a")
	v := n.create()
	first := n.connect(volume.ConnectRequest{Volume: v})
	n = n.with(config(c.Ceph))
	if again := n.connect(volume.ConnectRequest{Volume: v}); again.Path != first.Path || again.Sequence != first.Sequence || again.Tenure != first.Tenure || first.Tenure == "" {
		t.Fatalf("Connect gave %+v, and then %+v", first, again)
	}

	opener, err := os.Open(first.Path)
	must(t, err)
	wantError(t, n.Disconnect(t.Context(), volume.DisconnectRequest{Volume: v}), volume.ErrInUse, first.Path)
	must(t, opener.Close())
	must(t, writeSynced(first.Path, "still attached"))

	n.disconnect(v)
	c.wantFree(v)
	if left := devices(v); len(left) > 0 || len(servers(n.host.Dir)) > 0 || c.blocklisted(first.Context["client"]) {
		t.Fatalf("Disconnect left %v or a server, or blocklisted a client that had gone in good order", left)
	}
	if next := n.connect(volume.ConnectRequest{Volume: v}); next.Tenure == first.Tenure {
		t.Fatal("the tenure outlasted a release")
	}
}

func TestDeviceGrows(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a")
	for _, readOnly := range []bool{false, true} {
		v := n.create()
		v.Block = true
		device := n.connect(volume.ConnectRequest{Volume: v, ReadOnly: readOnly})
		if !readOnly {
			must(t, writeSynced(device.Path, "takes the exclusive lock"))
		}
		grown, err := n.Expand(t.Context(), volume.ExpandRequest{Volume: v, Size: 20*mib + 1})
		must(t, err)
		v.Size = grown.Size
		must(t, n.ExpandNode(t.Context(), volume.ExpandNodeRequest{Volume: v, Device: device}))
		if got := deviceSize(t, device); got != 21*mib {
			t.Fatalf("read-only %v: the device has %d bytes, want 21 MiB", readOnly, got)
		}
		if less, err := n.Expand(t.Context(), volume.ExpandRequest{Volume: v, Size: mib}); err != nil || less.Size != 21*mib {
			t.Fatalf("Expand to less gave %+v, %v", less, err)
		}
	}
}

func TestDeviceManyReaders(t *testing.T) {
	c := sharedCluster(t)
	writer := c.node("writer")
	v := writer.create()
	must(t, writeSynced(writer.connect(volume.ConnectRequest{Volume: v}).Path, "for all"))
	_, err := c.node("early").tryConnect(volume.ConnectRequest{Volume: v, ReadOnly: true})
	wantError(t, err, volume.ErrConflict, "node writer")
	writer.disconnect(v)

	for _, name := range []string{"a", "b", "c"} {
		device := c.node(name).connect(volume.ConnectRequest{Volume: v, ReadOnly: true})
		wantText(t, device.Path, "for all")
		if err := writeSynced(device.Path, "no"); !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EROFS) {
			t.Fatalf("a write to a read-only device gave %v", err)
		}
	}
	if got := devices(v); len(got) != 3 {
		t.Fatalf("three readers have the devices %v", got)
	}
}

func TestDeviceShowsNoKey(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a")
	n.connect(volume.ConnectRequest{Volume: n.create()})
	var read int
	for _, pattern := range []string{
		"/sys/bus/rbd/devices/*/config_info", "/proc/[0-9]*/cmdline", n.host.Dir + "/*", n.host.Dir + "/*/*",
	} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			text, _ := os.ReadFile(path)
			if read += len(text); strings.Contains(string(text), c.UserKey) {
				t.Errorf("%s has the key", path)
			}
		}
	}
	if read == 0 {
		t.Error("found nothing to search")
	}
}
