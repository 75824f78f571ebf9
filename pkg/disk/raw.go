package disk

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/mountopt"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

// The global mount of a raw block volume is a node store: a tiny tmpfs with one
// device node per claim. So each claim has its own owner, /dev is untouched,
// and no node outlives the boot in which its number meant this volume.
const (
	// storeMark is a symlink whose text identifies the device.
	storeMark = "berth-device"
	// storeBacking is the node under the loop device that serves read-only
	// claims: a read-only bind of a node still lets writes through.
	storeBacking = "read-only"
	claimPrefix  = "claim-"
)

func markText(id volume.Device) string {
	return fmt.Sprintf("%d:%d#%d", unix.Major(id.Number), unix.Minor(id.Number), id.Sequence)
}

func readMark(store int) string {
	var text [64]byte
	n, _ := unix.Readlinkat(store, storeMark, text[:])
	return string(text[:max(n, 0)])
}

func isNodeStore(fd int, id volume.Device) bool { return readMark(fd) == markText(id) }

func nodeName(claimPath string) string {
	sum := sha256.Sum256([]byte(claimPath))
	return claimPrefix + hex.EncodeToString(sum[:16])
}

func newNodeStore(ctx context.Context, req volume.MountDeviceRequest) (int, error) {
	// Only with a limit on inodes does tmpfs count them.
	params := []mountopt.Param{stringParam("size", "64k"), stringParam("nr_inodes", "64k"), stringParam("mode", "0700")}
	fd, err := newMount(ctx, "tmpfs", nil, append(params, labelParams(req.SELinuxLabel)...), unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOEXEC)
	if err != nil {
		return -1, err
	}
	if err := unix.Symlinkat(markText(req.Device), fd, storeMark); err != nil {
		unix.Close(fd)
		return -1, failed(err, "mark %s", req.Path)
	}
	return fd, nil
}

// retarget gives a store over to the volume's new device. Nothing holds an idle
// raw device open, so it can go while its claims stay.
func retarget(ctx context.Context, store int, id volume.Device) error {
	if mark := readMark(store); mark == "" || mark == markText(id) {
		return nil
	}
	if err := detachReadOnlyView(ctx, store); err != nil {
		return err
	}
	const next = storeMark + ".new"
	for _, name := range []string{storeBacking, next} {
		if err := unix.Unlinkat(store, name, 0); err != nil && !errors.Is(err, unix.ENOENT) {
			return failed(err, "remove an old device node")
		}
	}
	err := unix.Symlinkat(markText(id), store, next)
	if err == nil {
		err = unix.Renameat(store, next, store, storeMark)
	}
	return failed(err, "mark the volume's device nodes")
}

// dropStaleNode unmounts a claim's node that is for an earlier device.
func dropStaleNode(ctx context.Context, store *source, number uint64, req volume.SetUpRequest) error {
	stat, err := peek(req.Path, unix.AT_SYMLINK_NOFOLLOW)
	if err != nil || !stat.mountRoot || stat.number != store.stat.number || stat.rdev == number {
		return nil
	}
	var usage unix.Statfs_t
	if unix.Statfs(req.Path, &usage) != nil || (usage.Flags&unix.ST_RDONLY != 0) != req.ReadOnly {
		return nil // not stale, but made for other options
	}
	return unmount(ctx, req.Path)
}

func setUpNode(ctx context.Context, store *source, req volume.SetUpRequest) (volume.Mount, error) {
	if req.SubPath != "" {
		return volume.Mount{}, volume.Errorf(volume.ErrInvalid, "a raw block volume has no sub-path: leave it out")
	}
	if req.NoDev {
		return volume.Mount{}, volume.Errorf(volume.ErrInvalid, "nodev would keep a raw block volume from being opened: leave it out")
	}
	dev, err := openDevice(req.Global.Device, os.O_RDONLY)
	if err != nil {
		return volume.Mount{}, err
	}
	defer dev.close()
	number, readOnly := dev.Number, dev.readOnly()
	if req.ReadOnly && !readOnly {
		if number, err = ensureReadOnlyView(ctx, store.fd, dev); err != nil {
			return volume.Mount{}, err
		}
		readOnly = true
	}
	if err := dropStaleNode(ctx, store, number, req); err != nil {
		return volume.Mount{}, err
	}
	point, err := openMountPoint(req.Path, true)
	if err != nil {
		return volume.Mount{}, err
	}
	defer unix.Close(point.fd)
	if !point.mountRoot {
		err = bindNode(store.fd, number, point, req.MountSpec)
	} else if !point.is(unix.S_IFBLK) || point.rdev != number {
		err = point.occupied()
	}
	if err != nil {
		return volume.Mount{}, err
	}
	return volume.Mount{Path: req.Path, ReadOnly: readOnly}, nil
}

func bindNode(store int, number uint64, point mountPoint, spec volume.MountSpec) error {
	name := nodeName(point.path)
	_ = unix.Unlinkat(store, name, 0) // an earlier attempt's; if it stays, mknod fails
	if err := unix.Mknodat(store, name, unix.S_IFBLK, int(number)); err != nil {
		return failed(err, "make a device node for %s", point.path)
	}
	node, err := unix.Openat(store, name, pathFlags, 0)
	if err != nil {
		return failed(err, "open the device node for %s", point.path)
	}
	defer unix.Close(node)
	owner, mode := spec.Owner, uint32(0o660)
	if owner == nil && spec.FSGroup != nil {
		owner = &volume.Owner{GID: *spec.FSGroup}
	}
	if spec.Mode != nil {
		mode = *spec.Mode
	}
	if err := setOwnership(node, owner, &mode); err != nil {
		return err
	}
	return bind(node, point, attributesOf(spec))
}

// removeNode unlinks a claim's node. The inode lives on while anything refers to it.
func removeNode(global volume.GlobalMount, claimPath string) error {
	store, err := openSource(global, true)
	if errors.Is(err, volume.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	defer store.close()
	if err := unix.Unlinkat(store.fd, nodeName(claimPath), 0); !errors.Is(err, unix.ENOENT) {
		return failed(err, "remove the device node of %s", claimPath)
	}
	return nil
}

// unmountNodeStore leaves the store mounted while anything refers to a node,
// because only the store can tell when that ends.
func unmountNodeStore(ctx context.Context, global volume.GlobalMount) error {
	store, err := unix.Open(global.Path, pathFlags, 0)
	if errors.Is(err, unix.ENOENT) {
		return nil
	} else if err != nil {
		return failed(err, "open %s", global.Path)
	}
	stat, err := statFD(store)
	if err != nil || !stat.mountRoot || readMark(store) == "" {
		return unix.Close(store) // a stranger's mount shows when the directory is removed
	}
	err = retry.On(ctx, retry.Brief, volume.ErrInUse, func() error { return dropNodes(store) })
	if err == nil {
		err = detachReadOnlyView(ctx, store)
	}
	unix.Close(store)
	if err != nil {
		return err
	}
	return unmount(ctx, global.Path)
}

// dropNodes unlinks the claims' nodes. Any inode that the store then has beyond
// its entries is kept by a bind, in whatever namespace, or by an open file.
func dropNodes(store int) error {
	entries, err := os.ReadDir(fdPath(store))
	if err != nil {
		return failed(err, "list the volume's device nodes")
	}
	linked := uint64(1) // the root
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), claimPrefix) {
			linked++
		} else if err := unix.Unlinkat(store, entry.Name(), 0); err != nil {
			return failed(err, "remove a device node")
		}
	}
	var usage unix.Statfs_t
	if err := unix.Fstatfs(store, &usage); err != nil {
		return failed(err, "count the volume's device nodes")
	}
	if usage.Files-usage.Ffree > linked {
		return volume.Errorf(volume.ErrInUse, "its device node is still open or mounted, perhaps in another mount namespace: stop what uses it")
	}
	return nil
}
