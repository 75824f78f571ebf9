package disk

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk/internal/superblock"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Probe implements [volume.Formatter]. Its reads bypass the page cache, which
// may date from before another node wrote.
func (Mounter) Probe(ctx context.Context, req volume.ProbeRequest) (volume.Contents, error) {
	dev, err := openDevice(req.Device, os.O_RDONLY|unix.O_DIRECT)
	if err != nil {
		return volume.Contents{}, err
	}
	defer dev.close()
	if err := dev.lock(ctx, unix.LOCK_SH); err != nil {
		return volume.Contents{}, err
	}
	c, err := dev.readEnds()
	if err != nil {
		return volume.Contents{}, err
	}
	if c.Type == "" {
		if used, err := dev.usedRegions(ctx); err != nil || len(used) == 0 {
			return volume.Contents{Blank: err == nil && !dev.readOnly()}, err
		}
	}
	err = dev.checkOwn(ctx, c)
	if found, ok := errors.AsType[foreign](err); ok {
		return volume.Contents{Foreign: found.name()}, nil
	} else if err != nil {
		return volume.Contents{}, err
	}
	used, err := superblock.Used(c.head, dev, c.size)
	return volume.Contents{FS: c.Type, Size: c.Size, Used: used}, err
}

// nonZeroSize refuses the size that a device has once its storage is gone.
func (d *device) nonZeroSize() (int64, error) {
	size, err := d.size()
	if err == nil && size == 0 {
		err = volume.Errorf(volume.ErrUnavailable, "%s has a size of zero: check that its storage is still there", d.Path)
	}
	return size, err
}

// usedRegions returns the blocks of the telling regions that are not all zeros.
// Zeroing just those takes no new space on a thin disk.
func (d *device) usedRegions(ctx context.Context) ([]superblock.Region, error) {
	size, err := d.nonZeroSize()
	if err != nil {
		return nil, err
	}
	return d.usedAmong(ctx, superblock.Regions(size))
}

func (d *device) usedAmong(ctx context.Context, regions []superblock.Region) ([]superblock.Region, error) {
	var used []superblock.Region
	var buffer []byte
	sector, _ := unix.IoctlGetUint32(d.fd(), unix.BLKSSZGET)
	blockSize := max(int(sector), 4096)
	for _, region := range regions {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if int64(len(buffer)) < region.Length {
			buffer = alignedBuffer(region.Length)
		}
		data := buffer[:region.Length]
		if err := d.read(data, region.Offset); err != nil {
			return nil, err
		}
		offset := region.Offset
		for block := range slices.Chunk(data, blockSize) {
			length, last := int64(len(block)), len(used)-1
			switch {
			case superblock.IsZero(block):
			case last >= 0 && used[last].Offset+used[last].Length == offset:
				used[last].Length += length
			default:
				used = append(used, superblock.Region{Offset: offset, Length: length})
			}
			offset += length
		}
	}
	return used, nil
}

func (d *device) read(data []byte, offset int64) error {
	_, err := d.file.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	if err != nil {
		return volume.Errorf(volume.ErrUnavailable, "cannot tell what %s holds: %w", d.Path, err)
	}
	return nil
}

// ReadAt implements [io.ReaderAt] without the alignment that O_DIRECT demands.
func (d *device) ReadAt(data []byte, offset int64) (int, error) {
	sector, _ := unix.IoctlGetUint32(d.fd(), unix.BLKSSZGET)
	unit := max(int64(sector), 512)
	skip := offset % unit
	buffer := alignedBuffer((skip + int64(len(data)) + unit - 1) / unit * unit)
	if err := d.read(buffer, offset-skip); err != nil {
		return 0, err
	}
	return copy(data, buffer[skip:]), nil
}

// alignedBuffer returns zeroed memory that suits O_DIRECT.
func alignedBuffer(size int64) []byte {
	const align = 4096
	buffer := make([]byte, size+align)
	skip := -uintptr(unsafe.Pointer(&buffer[0])) % align
	return buffer[skip:][:size]
}
