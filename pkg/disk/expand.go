package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/bytesize"
	"github.com/berth-volumes/berth/util/loopdev"
	"github.com/berth-volumes/berth/util/retry"
)

// sizeWait is how long a device gets to show the size that its backend gave it.
const sizeWait = 10 * time.Second

// ExpandNode implements [volume.NodeExpander]. It waits briefly for the device
// to have the volume's size, and then grows the filesystem to fill the device.
// One that fills it already is left as it is.
func (Mounter) ExpandNode(ctx context.Context, req volume.ExpandNodeRequest) error {
	// Through the page cache, for that is where a mounted ext4 keeps its superblock.
	dev, err := openDevice(req.Device, os.O_RDONLY)
	if err != nil {
		return err
	}
	defer dev.close()
	g := growth{vol: req.Volume, dev: dev}
	err = retry.On(ctx, sizeWait, volume.ErrUnavailable, func() error {
		size, err := dev.size()
		if err == nil && size < req.Volume.Size {
			return volume.Errorf(volume.ErrUnavailable, "%s still has %d bytes, not %d: try again, or release the volume so that it reconnects", dev.Path, size, req.Volume.Size)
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

// CheckGrowth says ahead of time why the volume in an image file cannot grow to
// the given size: [volume.ErrInvalid] if its filesystem cannot address that much,
// and [volume.ErrUnsupported] if its contents are foreign. It only reads.
func CheckGrowth(ctx context.Context, vol volume.Volume, image *os.File, size int64) error {
	if vol.Block || vol.Layer.Name != "" {
		return nil
	}
	dev := &device{Device: volume.Device{Path: image.Name()}, file: image}
	c, err := dev.readEnds()
	if err == nil && c.Type == "" {
		if used, err := dev.usedRegions(ctx); err != nil || len(used) == 0 {
			return err
		}
	}
	if err == nil {
		err = dev.checkOwn(ctx, c)
	}
	return cmp.Or(err, c.checkLimit(size))
}

func (c contents) checkLimit(size int64) error {
	if !c.isExt() { // xfs and btrfs reach further than any device
		return nil
	}
	if limit := superblock.ExtAt(c.head).Limit(); size > limit {
		return volume.Errorf(volume.ErrInvalid, "its %s filesystem can address at most %s, not %s: ask for less, or copy the files to a new volume",
			c.Type, bytesize.Format(limit), bytesize.Format(size))
	}
	return nil
}

// filled reports whether growth has nothing to gain. The tools round down to pages.
func (c contents) filled() bool {
	page := int64(os.Getpagesize())
	reach := c.size &^ (page - 1)
	if c.isExt() {
		reach = superblock.ExtAt(c.head).Reach(reach)
	}
	return reach-c.Size < page
}

// growth is the growth of one filesystem to the size of its device.
type growth struct {
	vol volume.Volume
	dev *device
	// mounted is nil for offline growth.
	mounted *source
}

func (g growth) run(ctx context.Context) error {
	if err := g.dev.lock(ctx, unix.LOCK_EX); err != nil {
		return err
	}
	c, err := g.dev.readEnds()
	if err == nil && g.mounted == nil {
		err = g.dev.checkOwn(ctx, c)
	}
	if err != nil {
		return err
	}
	if c.Type == "" {
		return needsRepair(g.vol, "%s holds no filesystem to grow", g.dev.Path)
	}
	kind, err := matchFS(g.vol, c.Type)
	switch {
	case err != nil:
		return err
	case c.Size > c.size:
		return c.cutShort()
	case c.filled() && (g.mounted != nil || c.LastMounted != growthMark):
		return nil
	case g.dev.readOnly():
		return volume.Errorf(volume.ErrUnsupported, "its filesystem cannot grow on a read-only device: use the volume with an access mode that writes")
	case g.mounted != nil && g.mounted.readOnly():
		return volume.Errorf(volume.ErrInUse, "its filesystem cannot grow while mounted read-only: it grows once its claims are released")
	}
	volume.ReportProgress(ctx, volume.Progress{Work: "growing the filesystem"})
	var done bool
	if kind.driver == "ext4" {
		if err = g.ext(ctx, c); err == nil {
			c, err = g.dev.readEnds()
			done = c.Type != "" && c.filled()
		}
	} else {
		c.Size, err = g.inKernel(ctx, c)
		done = c.size-c.Size < c.Slack
	}
	if err == nil && !done {
		return fmt.Errorf("its filesystem has only %d of the device's %d bytes after growth: the kernel log may say why", c.Size, c.size)
	}
	return err
}

// inKernel grows xfs or btrfs, which grow only while mounted. Their tools take
// a path, which may have come to mean another filesystem; an ioctl cannot miss.
func (g growth) inKernel(ctx context.Context, c contents) (int64, error) {
	if err := g.dev.checkRoom("growth", 0); err != nil {
		return 0, err
	}
	driver := c.Type
	var root int
	if g.mounted != nil {
		root = g.mounted.fd
	} else {
		var err error
		if root, err = newMount(ctx, driver, g.dev, ownParams(driver, false), 0); err != nil {
			return 0, explainMount(err, g.vol, c, g.dev)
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
	size, err := grow(dir, c.size)
	if err == nil {
		err = unix.Syncfs(dir)
	}
	if errors.Is(err, unix.EFBIG) {
		return 0, volume.Errorf(volume.ErrInvalid, "this kernel cannot address %s of %s: copy the files to a smaller volume", bytesize.Format(c.size), driver)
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
