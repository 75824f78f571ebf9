package luks

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	magic = "LUKS\xba\xbe"
	// secondMagic starts LUKS2's second header, which is at headerSize unless asked otherwise.
	secondMagic = "SKUL\xba\xbe"
	headerSize  = 16 << 10
	// dataOffset is where the cipher's first sector lies on a volume that Format made.
	dataOffset = 16 << 20
	// unfinished is written at dataOffset before anything else. Cryptsetup leaves it alone,
	// and the last write of Format, through the cipher, replaces it. So while it is there,
	// the device itself shows that it holds no data, whatever became of the records.
	unfinished = "berth: this LUKS volume is not finished, and holds no data\n"
	// block is a multiple of every sector size.
	block = 4096
)

func errDamaged(detail string) error {
	return volume.Errorf(volume.ErrNeedsRepair,
		"its LUKS header is damaged (%.300s), and was left as it is: restore a snapshot, or a backup of the header with cryptsetup luksHeaderRestore", detail)
}

// withBuffer gives work zeroed memory that suits O_DIRECT.
func withBuffer(size int, work func([]byte) error) error {
	buffer, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Munmap(buffer) }()
	return work(buffer)
}

// read returns zeros for what is past the device's end.
func (d *device) read(offset int64, size int) (data []byte, err error) {
	err = withBuffer(size, func(buffer []byte) error {
		if _, err := d.file.ReadAt(buffer, offset); err != nil && err != io.EOF {
			return volume.Errorf(volume.ErrUnavailable, "cannot tell what %s holds: %w", d.Path, err)
		}
		data = bytes.Clone(buffer)
		return nil
	})
	return data, err
}

func (d *device) flush() error {
	if err := d.file.Sync(); err != nil {
		return volume.Errorf(volume.ErrUnavailable, "%w: check whether the volume's backend is full or down", err)
	}
	return nil
}

// probe also returns the start of the device, which has the header's settings.
func (d *device) probe() (volume.HeaderState, []byte, error) {
	start, startErr := d.read(0, 2*headerSize)
	mark, err := d.read(dataOffset, block)
	switch err = cmp.Or(startErr, err); {
	case err != nil:
		return volume.HeaderAbsent, nil, err
	case bytes.HasPrefix(mark, []byte(unfinished)):
		return volume.HeaderUnfinished, start, nil
	case bytes.HasPrefix(start, []byte(magic)), bytes.HasPrefix(start[headerSize:], []byte(secondMagic)):
		return volume.HeaderPresent, start, nil
	}
	return volume.HeaderAbsent, start, nil
}

// checkHeader refuses a device that cryptsetup is not to be run on.
func (d *device) checkHeader(name string) error {
	switch header, start, err := d.probe(); {
	case err != nil:
		return err
	case header != volume.HeaderPresent:
		return volume.Errorf(volume.ErrNeedsRepair,
			"it has no complete LUKS header, and was left as it is: if it had one, restore a snapshot or a backup of the header; if it is not encrypted, %v and import it as it is", volume.DoForget.On(name))
	case bytes.Contains(start, []byte(`"integrity":`)), bytes.Contains(start, []byte(`"mandatory":`)):
		return volume.Errorf(volume.ErrUnsupported,
			"its LUKS header asks for dm-integrity, or for more than dm-crypt, as in a reencryption: import it as a raw block volume with no secret, and open it with cryptsetup")
	}
	return nil
}

// Probe implements [volume.Layer].
func (*Layer) Probe(ctx context.Context, req volume.LayerRequest) (volume.HeaderState, error) {
	d, err := openDevice(ctx, req.Device, os.O_RDONLY)
	if err != nil {
		return volume.HeaderAbsent, err
	}
	defer d.close()
	header, _, err := d.probe()
	return header, err
}

// Format implements [volume.Layer]. It leaves the device above open.
func (l *Layer) Format(ctx context.Context, req volume.LayerRequest) error {
	p, err := resolve(ctx, req.Secrets, req.Volume.Layer.Secret)
	if err != nil {
		return err
	}
	// An earlier attempt's device has that attempt's volume key.
	if err := cmp.Or(checkCanMap(), l.Close(ctx, req)); err != nil {
		return err
	}
	d, err := openDevice(ctx, req.Device, os.O_RDWR)
	if err != nil {
		return err
	}
	defer d.close()
	if err := d.writeHeader(ctx, l.config, p.spellings[0]); err != nil {
		return err
	}
	above, err := d.activate(ctx, req, p)
	if err != nil {
		return err
	}
	return disk.MakeBlank(ctx, above)
}

// writeHeader leaves the device marked as unfinished.
func (d *device) writeHeader(ctx context.Context, config Config, k key) error {
	derivation, err := config.derivation()
	size, sizeErr := d.file.Seek(0, io.SeekEnd)
	// Larger sectors than the device's own could be torn, and would not suit every size.
	sector, sectorErr := unix.IoctlGetUint32(int(d.file.Fd()), unix.BLKSSZGET)
	if err := cmp.Or(err, sizeErr, sectorErr); err != nil {
		return err
	} else if size < dataOffset+2*block {
		return volume.Errorf(volume.ErrInvalid, "it has %d bytes, and a LUKS header takes 16Mi: expand it", size)
	}
	err = withBuffer(block, func(buffer []byte) error {
		copy(buffer, unfinished)
		if _, err := d.file.WriteAt(buffer, dataOffset); err != nil {
			return volume.Errorf(volume.ErrUnavailable, "%w: check whether the volume's backend is full or down", err)
		}
		return d.flush()
	})
	if err != nil {
		return err
	}
	volume.ReportProgress(ctx, volume.Progress{Work: "writing the LUKS header"})
	_, err = d.cryptsetup(ctx, []key{k}, slices.Concat([]string{
		"luksFormat", "--type", "luks2", "--cipher", "aes-xts-plain64", "--key-size", "512", "--offset", strconv.Itoa(dataOffset / 512),
		"--sector-size", strconv.Itoa(int(sector)), "--key-file", keyFile,
	}, derivation, []string{deviceFile})...)
	if err != nil {
		return err
	}
	return d.flush()
}
