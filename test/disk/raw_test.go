package disk

import (
	"io"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestRawClaims(t *testing.T) {
	t.Parallel()
	v := newNode(t).raw()
	before := ownership(t, v.device.Path)
	writer := v.claim(volume.MountSpec{Owner: &volume.Owner{UID: 107, GID: 107}, Mode: new(uint32(0o600))})
	reader, second := v.claim(volume.MountSpec{ReadOnly: true}), v.claim(volume.MountSpec{ReadOnly: true})
	ok(t, v.mount())
	ok(t, v.setUp(reader, volume.MountSpec{ReadOnly: true}))
	fails(t, v.setUp(writer, volume.MountSpec{ReadOnly: true}), volume.ErrConflict)
	equal(t, "mounts", len(testenv.Mounts(t, v.dir)), 4)
	equal(t, "devices", len(testenv.Loops(t, v.dir)), 2)
	equal(t, "writer", ownership(t, writer), "107:107 600")
	equal(t, "reader", ownership(t, reader), "0:0 660")
	equal(t, "the node in /dev", ownership(t, v.device.Path), before)

	write(t, writer, "data")
	equal(t, "read", read(t, reader)[:4], "data")
	if err := os.WriteFile(reader, []byte("evil"), 0); err == nil {
		t.Error("a read-only claim took a write")
	}
	v.grow(2 * small)
	ok(t, v.expandNode(v.global))
	file := open(t, reader, os.O_RDONLY)
	size, err := file.Seek(0, io.SeekEnd)
	ok(t, err)
	equal(t, "the reader's size", size, 2*small)
	equal(t, "size in stats", v.stats().Bytes.Total, 2*small)
	ok(t, file.Close())

	for _, path := range []string{writer, reader, second} {
		ok(t, v.tearDown(path))
	}
	v.global = volume.GlobalMount{}
	ok(t, v.unmount())
	ok(t, v.disconnect())
	equal(t, "left", len(testenv.Mounts(t, v.dir))+len(testenv.Loops(t, v.dir)), 0)
}

func TestRawNodeInAnotherNamespace(t *testing.T) {
	v := newNode(t).raw()
	path := v.claim(volume.MountSpec{})
	pid, stop := container(t, path, v.target())
	ok(t, v.tearDown(path))
	ok(t, os.Remove(path))
	fails(t, v.unmount(), volume.ErrInUse) // a bind that nothing has open
	equal(t, "holder named", slices.ContainsFunc(v.holders(), func(h volume.Holder) bool { return h.PID == pid }), true)
	ok(t, v.mount())
	ok(t, v.tearDown(v.claim(volume.MountSpec{})))
	stop()
	ok(t, v.unmount())
}

func TestRawNodeOpenWithoutAMount(t *testing.T) {
	t.Parallel()
	v := newNode(t).raw()
	path := v.claim(volume.MountSpec{})
	file := open(t, path, os.O_RDWR)
	ok(t, unix.Unmount(path, unix.MNT_DETACH))
	ok(t, v.tearDown(path))
	fails(t, v.unmount(), volume.ErrInUse)
	ok(t, file.Close())
	ok(t, v.unmount())
}

func TestRawOpenerKeepsTheDevice(t *testing.T) {
	t.Parallel()
	v := newNode(t).connected(volume.Spec{Block: true}, small)
	file := open(t, v.device.Path, os.O_RDONLY)
	fails(t, disk.CheckUnused(v.device), volume.ErrInUse)
	fails(t, v.disconnect(), volume.ErrInUse)
	ok(t, file.Close())
	eventually(t, "the device to be unused", func() bool { return disk.CheckUnused(v.device) == nil })
	equal(t, "devices once the opener has gone", len(testenv.Loops(t, v.dir)), 1)
	ok(t, v.disconnect())
	ok(t, disk.CheckUnused(v.device))
}

func TestRawClaimFollowsANewDevice(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	v := n.raw()
	path := v.claim(volume.MountSpec{})
	write(t, path, "mine")
	ok(t, v.disconnect()) // behind the claim's back
	n.raw()               // likely to get the number
	fails(t, v.setUp(path, volume.MountSpec{}), volume.ErrNotFound)
	equal(t, "health", v.stats().Health, volume.HealthDead)

	ok(t, v.connect(false))
	ok(t, v.mount())
	ok(t, v.setUp(path, volume.MountSpec{}))
	equal(t, "read", read(t, path)[:4], "mine")
	equal(t, "mounts", len(testenv.Mounts(t, path)), 1)
	ok(t, v.tearDown(path))
	ok(t, v.unmount())
}
