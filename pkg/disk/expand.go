package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	mount "k8s.io/mount-utils"
	"k8s.io/utils/exec"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/loopdev"
	"github.com/berth-volumes/berth/util/retry"
)

// sizeWait is how long a device gets to show the size that its backend gave it.
const sizeWait = 10 * time.Second

// ExpandNode implements [volume.NodeExpander]. It waits briefly for the device
// to have the volume's size, and then grows the filesystem to fill the device.
func (Mounter) ExpandNode(ctx context.Context, req volume.ExpandNodeRequest) error {
	// Through the page cache, for that is where a mounted ext4 keeps its superblock.
	dev, err := openDevice(req.Device, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer dev.close()
	g := growth{vol: req.Volume, dev: dev}
	err = retry.On(ctx, sizeWait, volume.ErrUnavailable, func() (err error) {
		if g.size, err = dev.size(); err == nil && g.size < req.Volume.Size {
			return volume.Errorf(volume.ErrUnavailable, "%s still has %d bytes, not %d: try again, or release the volume so that it reconnects", dev.Path, g.size, req.Volume.Size)
		}
		return err
	})
	if err != nil {
		return err
	}
	if req.Global.Path != "" {
		if g.mounted, err = openSource(req.Global, req.Volume.Block); err != nil {
			return err
		}
		defer g.mounted.close()
	}
	switch {
	case !req.Volume.Block:
		return g.run(ctx)
	case g.mounted != nil:
		return withReadOnlyView(g.mounted.fd, loopdev.Device.Refresh)
	}
	return nil
}

// growth is the growth of one filesystem to the size of its device.
type growth struct {
	vol  volume.Volume
	dev  *device
	size int64
	// mounted is nil for offline growth.
	mounted *source
}

// covered reports whether a filesystem of the given size fills the device.
func (g growth) covered(size int64) bool { return g.size-size < 4096 }

func (g growth) run(ctx context.Context) error {
	if err := g.dev.lock(ctx, unix.LOCK_EX); err != nil {
		return err
	}
	super, err := g.dev.superblock()
	if err != nil {
		return err
	}
	if super.Type == "" {
		return needsRepair(g.vol, "%s holds no filesystem to grow", g.dev.Path)
	}
	kind, err := matchFS(g.vol, super.Type)
	if err != nil || g.covered(super.Size) && (g.mounted != nil || super.LastMounted != growthMark) {
		return err
	}
	if g.dev.readOnly() {
		return volume.Errorf(volume.ErrUnsupported, "its filesystem cannot grow on a read-only device: use the volume with an access mode that writes")
	}
	if g.mounted != nil && g.mounted.readOnly() {
		return volume.Errorf(volume.ErrInUse, "its filesystem cannot grow while mounted read-only: it grows once its claims are released")
	}
	volume.ReportProgress(ctx, volume.Progress{Work: "growing the filesystem"})
	var size int64
	if kind.driver == "ext4" {
		size, err = g.ext(ctx, super)
	} else {
		size, err = g.inKernel(ctx, kind.driver)
	}
	if err == nil && g.size-size >= super.Slack {
		return fmt.Errorf("its filesystem has only %d of the device's %d bytes after growth: the kernel log may say why", size, g.size)
	}
	return err
}

func (g growth) ext(ctx context.Context, super superblock.Info) (int64, error) {
	const later = "it grows once its claims are released"
	if g.mounted != nil && !hasCapability(unix.CAP_SYS_RESOURCE) {
		return 0, volume.Errorf(volume.ErrInUse, "%s cannot grow while mounted without CAP_SYS_RESOURCE: %s", super.Type, later)
	}
	if g.mounted == nil {
		if err := awaitExclusive(ctx, g.dev.Device); err != nil {
			return 0, err
		}
		if err := preen(ctx, g.vol, g.dev, super, "-f"); err != nil { // resize2fs insists
			return 0, err
		}
		if err := g.mark(ctx, growthMark); err != nil {
			return 0, err
		}
		volume.ReportProgress(ctx, volume.Progress{Work: "growing the filesystem"})
	}
	runner := &resizeRunner{Interface: exec.New(), run: func(t tool) (outcome, error) { return t.run(ctx, g.dev) }}
	if _, err := mount.NewResizeFs(runner).Resize(toolDevice, ""); err != nil {
		if runner.err != nil {
			err = runner.err
		}
		if g.mounted != nil && !errors.Is(err, volume.ErrUnsupported) && !errors.Is(err, volume.ErrNoSpace) {
			return 0, volume.Errorf(volume.ErrInUse, "%s cannot grow while mounted (%s): %s", super.Type, err.Error(), later)
		}
		return 0, err
	}
	if err := g.dev.file.Sync(); err != nil {
		return 0, failed(err, "flush %s", g.dev.Path)
	}
	if g.mounted == nil {
		if err := g.mark(ctx, ""); err != nil {
			return 0, err
		}
	}
	super, err := g.dev.superblock()
	return super.Size, err
}

// growthMark stands in an ext superblock's "last mounted" field from a clean
// check until the end of offline growth, and any use of the filesystem
// overwrites it. So damage under the mark is that of an interrupted resize2fs,
// which e2fsck mends, but only when told to.
const growthMark = "berth: growing"

func (g growth) mark(ctx context.Context, text string) error {
	result, err := tool{name: "tune2fs", pkg: "e2fsprogs", args: []string{"-M", text, toolDevice}, finish: true}.run(ctx, g.dev)
	if err == nil && result.status != 0 {
		return result.failure("tune2fs")
	}
	return err
}

// resizeRunner has the resizer's programs run as tools, on the verified descriptor.
type resizeRunner struct {
	exec.Interface
	run func(tool) (outcome, error)
	// err is the last failure, whose class the resizer would drop.
	err error
}

func (r *resizeRunner) Command(name string, args ...string) exec.Cmd {
	// A resize2fs that is killed halfway leaves damage behind.
	t := tool{name: name, pkg: "e2fsprogs", args: args, finish: true}
	if name == "blkid" {
		t.pkg = "util-linux"
	}
	return resizeCommand{r.Interface.Command(name, args...), r, t}
}

type resizeCommand struct {
	exec.Cmd
	runner *resizeRunner
	tool   tool
}

func (c resizeCommand) CombinedOutput() ([]byte, error) {
	result, err := c.runner.run(c.tool)
	if err == nil && result.status != 0 {
		err = result.failure(c.tool.name)
	}
	c.runner.err = err
	return []byte(result.output), err
}

// inKernel grows xfs or btrfs, which grow only while mounted. Their tools take
// a path, which may have come to mean another filesystem; an ioctl cannot miss.
func (g growth) inKernel(ctx context.Context, driver string) (int64, error) {
	var root int
	if g.mounted != nil {
		root = g.mounted.fd
	} else {
		var err error
		if root, err = newMount(ctx, driver, g.dev, ownParams(driver, false), 0); err != nil {
			return 0, explainMount(err, g.vol, filesystem{driver: driver}, g.dev)
		}
		defer unix.Close(root)
	}
	dir, err := reopen(root)
	if err != nil {
		return 0, failed(err, "open the filesystem")
	}
	defer unix.Close(dir)
	grow := growXFS
	if driver == "btrfs" {
		grow = growBtrfs
	}
	size, err := grow(dir, g.size)
	if err == nil {
		err = unix.Syncfs(dir)
	}
	return size, failed(err, "grow %s on %s", driver, g.dev.Path)
}

func growXFS(dir int, size int64) (int64, error) {
	var geometry xfsGeometry
	if err := ioctl(dir, xfsIocGeometry, unsafe.Pointer(&geometry)); err != nil {
		return 0, err
	}
	request := xfsGrowData{blocks: uint64(size) / uint64(geometry.blockSize), inodePercent: geometry.inodePercent}
	if request.blocks > geometry.dataBlocks {
		// EINVAL may only mean that the gain is too small to use. The size tells.
		if err := ioctl(dir, xfsIocGrowData, unsafe.Pointer(&request)); err != nil && !errors.Is(err, unix.EINVAL) {
			return 0, err
		}
	}
	err := ioctl(dir, xfsIocGeometry, unsafe.Pointer(&geometry))
	return int64(geometry.dataBlocks) * int64(geometry.blockSize), err
}

func growBtrfs(dir int, _ int64) (int64, error) {
	var info btrfsInfo
	if err := ioctl(dir, btrfsIocFSInfo, unsafe.Pointer(&info)); err != nil {
		return 0, err
	}
	if info.devices != 1 {
		return 0, volume.Errorf(volume.ErrUnsupported, "it spans %d devices: use btrfs filesystem resize", info.devices)
	}
	var request btrfsResize
	copy(request.spec[:], fmt.Sprintf("%d:max", info.lastDevice))
	if err := ioctl(dir, btrfsIocResize, unsafe.Pointer(&request)); err != nil {
		return 0, err
	}
	member := btrfsDevice{id: info.lastDevice}
	err := ioctl(dir, btrfsIocDevInfo, unsafe.Pointer(&member))
	return int64(member.size), err
}
