package cinder

import (
	"bytes"
	"context"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/cinder/internal/openstack"
)

// The hypervisor decrypts the zeros of a new encrypted volume into noise, which
// no read can tell from data that its owner encrypted again. So the proof that
// such a volume is unwritten comes from Cinder, which sets a volume's time of
// change whenever anyone attaches, detaches, restores or reverts it:
//
//  1. The call that makes the volume empty returns that time, as its stamp.
//  2. Attach marks an attachment as the first if the volume still has that time
//     when Nova is asked for it. Cinder never shares an encrypted volume.
//  3. Connect passes the mark on while that very attachment lasts.
//  4. Probe calls a marked device blank if it reads as nothing but noise.
//
// A stamp counts only by being equal to what Cinder says now, so a stale copy,
// in an older state file or on another node, proves nothing.
const (
	// stampKey holds the stamp in a volume's context, and renewedKey a later one
	// in its metadata.
	stampKey   = "emptyAt"
	renewedKey = keyPrefix + stampKey
	// firstKey is the mark, in the context of an attachment and of its device.
	firstKey = "first"

	// stillTime is how long a volume must stay unchanged to get a stamp. Cinder's
	// times may be whole seconds, and it saves a new volume once more just after
	// that has become available.
	stillTime = 2 * time.Second
	// noiseSize is how much of each end of a device must be noise.
	noiseSize = 4 << 20
)

func stampOf(v openstack.Volume) string {
	changed := v.UpdatedAt
	if changed.IsZero() {
		changed = v.CreatedAt
	}
	return changed.Format(time.RFC3339Nano)
}

// isUnwritten reports whether Cinder has left the volume alone since it was stamped.
func isUnwritten(recorded volume.Volume, v openstack.Volume) bool {
	if !v.Encrypted || v.Status != openstack.Available || v.CreatedAt.IsZero() || recorded.Context[stampKey] == "" {
		return false
	}
	return stampOf(v) == recorded.Context[stampKey] || stampOf(v) == v.Metadata[renewedKey]
}

// stamp returns the stamp of a volume that the caller knows to be unwritten, or
// "" if someone else is at it.
func (c *cloud) stamp(ctx context.Context, id string) (stamp string, _ error) {
	var since time.Time
	err := c.wait(ctx, "Cinder to finish with volume "+id, func() (bool, error) {
		v, err := c.Volume(ctx, id)
		if err != nil || v.Status != openstack.Available {
			stamp = ""
			return true, err
		}
		if stampOf(v) != stamp {
			stamp, since = stampOf(v), time.Now()
		}
		return time.Since(since) >= stillTime, nil
	})
	return stamp, err
}

// renewStamp keeps the proof for an unwritten volume that the plugin itself has
// just changed. Metadata does not count as a change. A failure only loses the proof.
func (c *cloud) renewStamp(ctx context.Context, id string) {
	if stamp, err := c.stamp(ctx, id); err == nil && stamp != "" {
		_ = c.SetMetadata(ctx, id, renewedKey, stamp)
	}
}

// Probe implements [volume.Formatter]. An encrypted volume that has never been
// attached before counts as blank, although it reads as noise.
func (p Plugin) Probe(ctx context.Context, req volume.ProbeRequest) (volume.Contents, error) {
	// This comes first, as noise can pass for a weak signature, such as Atari's partition table.
	if req.Device.Context[firstKey] != "" {
		if noise, err := isNoise(req.Device); err != nil {
			return volume.Contents{}, volume.Errorf(volume.ErrUnavailable, "cannot tell what %s holds: %s", req.Device.Path, err.Error())
		} else if noise {
			return volume.Contents{Blank: true}, nil
		}
	}
	return p.Mounter.Probe(ctx, req)
}

// isNoise reports whether both ends of a device lack a run of zeros. Every
// header, table and filesystem has such runs, however damaged it is.
func isNoise(device volume.Device) (bool, error) {
	file, err := os.OpenFile(device.Path, os.O_RDONLY|unix.O_DIRECT, 0)
	if err != nil {
		return false, err
	}
	defer file.Close()
	size, err := file.Seek(0, unix.SEEK_END)
	if err != nil {
		return false, err
	}
	// Direct reads need memory that starts at a page.
	data, err := unix.Mmap(-1, 0, noiseSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return false, err
	}
	defer func() { _ = unix.Munmap(data) }()
	for _, offset := range []int64{0, size - noiseSize} {
		if _, err := file.ReadAt(data, offset); err != nil || bytes.Contains(data, make([]byte, 16)) {
			return false, err
		}
	}
	// The name may have passed to another disk before it was opened.
	now, err := disk.Describe(device.Path)
	return err == nil && now.Number == device.Number && now.Sequence == device.Sequence, err
}
