//go:build backends

package nfs

import (
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// fullDisk writes across the point where a full xfs has no room to unshare an image's
// blocks. Under direct I/O, the guest's loop driver reports such a write as done.
func fullDisk(t *testing.T) {
	host := testenv.Dir(t)
	shell(t, `cd $1; modprobe xfs; truncate -s 320M image; mkfs.xfs -q image; mkdir disk; mount -o loop image disk`, host)
	n := newNode(t, loop.New(loop.Config{Dir: host + "/disk"}))
	_, err := n.Provision(t.Context(), manager.ProvisionRequest{Name: "raw", Size: 4 * mib, Options: manager.Options{Spec: volume.Spec{Block: true}}})
	ok(t, err)
	device := n.mount("raw")
	shell(t, `dd if=/dev/zero of=$1 bs=1M count=4 oflag=direct conv=fsync`, device)
	_, err = n.CreateSnapshot(t.Context(), manager.CreateSnapshotRequest{Volume: "raw", Name: "before"})
	ok(t, err)
	shell(t, `cd $2; dd if=/dev/zero of=$1 bs=256K count=1 oflag=direct conv=fsync
		fallocate -l 300M disk/filler || :
		dd if=/dev/zero of=disk/rest bs=64K || dd if=/dev/zero of=disk/last bs=4K || :
		head -c 512K /dev/urandom >data
		dd if=data of=$1 bs=512K seek=512 oflag=direct,seek_bytes conv=fsync || exit 0
		dd if=$1 bs=512K count=1 skip=512 iflag=direct,skip_bytes | cmp - data`, device, host)
	shell(t, `rm $1/disk/filler $1/disk/rest`, host)
	n.unmount("raw")
}
