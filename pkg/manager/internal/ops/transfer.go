package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/sparse"
)

// checkDevice refuses a plugin whose volumes cannot be copied as disks.
func (j *job) checkDevice(plugin string) error {
	p, err := j.locked.Set.Plugin(plugin)
	if err == nil && p.Connect == nil {
		err = volume.Errorf(volume.ErrUnsupported, "plugin %s gives Berth no device to copy: mount the volume, and copy its files with a tool such as rsync or tar", plugin)
	}
	return err
}

// withDevice runs work on the volume's device, which nothing else on this node has.
func (j *job) withDevice(ctx context.Context, flag int, work func(*backend.Plugin, *os.File) error) error {
	p, err := j.locked.Set.Plugin(j.Volume.Plugin)
	if err != nil {
		return err
	}
	return j.locked.At(ctx, &j.Volume, record.Connected, func() error {
		if err := j.reload(ctx); err != nil {
			return err
		} else if err := j.checkNotHeldElsewhere(); err != nil && !j.Volume.Access.ReadOnly() {
			return err
		}
		device, err := os.OpenFile(j.locked.State.Device.Path, flag|unix.O_EXCL, 0)
		if errors.Is(err, unix.EBUSY) {
			return volume.Errorf(volume.ErrInUse, "something else has its device: %w", err)
		} else if err != nil {
			return err
		}
		defer device.Close()
		return work(p, device)
	})
}

// read runs use on the volume's contents. A mount meanwhile is refused, and does not wait.
func (j *job) read(ctx context.Context, use func(sparse.Image, *os.File) error) error {
	return j.withDevice(ctx, os.O_RDONLY|unix.O_DIRECT, func(p *backend.Plugin, device *os.File) error {
		size, err := device.Seek(0, io.SeekEnd)
		found := []volume.Extent{{Length: size}}
		if err == nil && p.Extents != nil {
			found, err = p.Extents(ctx, volume.ExtentsRequest{Volume: j.Volume.Volume, Device: j.locked.State.Device})
		}
		if err != nil {
			return err
		}
		extents := make([]sparse.Extent, len(found))
		for i, extent := range found {
			extents[i] = sparse.Extent(extent)
		}
		return j.locked.Exclusively(func() error { return use(sparse.Read(device, size, extents), device) })
	})
}

// write fills a new volume with an image, and reads that back. SectorSize is the
// largest that the contents are known to suit, or 0.
func (j *job) write(ctx context.Context, image sparse.Image, sectorSize int) error {
	return j.withDevice(ctx, os.O_RDWR, func(p *backend.Plugin, device *os.File) error {
		probe := func() (found volume.Contents, err error) {
			if p.Probe == nil {
				return volume.Contents{Blank: true}, nil
			}
			return p.Probe(ctx, volume.ProbeRequest{Volume: j.Volume.Volume, Device: j.locked.State.Device})
		}
		start := make([]byte, 4096)
		room, seekErr := device.Seek(0, io.SeekEnd)
		_, readErr := device.ReadAt(start, 0)
		switch found, err := probe(); {
		case cmp.Or(seekErr, readErr, err) != nil:
			return cmp.Or(seekErr, readErr, err)
		case !found.Blank:
			return ladder.ErrNotCleared
		case sectorSize != 0 && sectorsOf(device) > sectorSize:
			return volume.Errorf(volume.ErrUnsupported, "the new disk has sectors of %d bytes, and the contents were made for %d: copy the files instead", sectorsOf(device), sectorSize)
		case !sparse.IsZero(start): // a backend's cipher makes noise of what is not written
			image = sparse.Dense(image)
		}
		var size int64
		err := p.Work(ctx, "Copy", func(ctx context.Context) (err error) {
			size, err = sparse.Write(device, watched(ctx, image, room, true))
			return err
		})
		if errs.IsAny(err, unix.ENOSPC, unix.EIO) {
			return volume.Errorf(volume.ErrNoSpace, "the copy failed, as it does when the destination is full: %w", err)
		} else if errors.Is(err, sparse.ErrCutShort) || err == nil && (size == 0 || size%512 != 0) {
			return volume.Errorf(volume.ErrInvalid, "the image is empty, cut short or no raw disk image: give a whole one, whose size is a multiple of 512 bytes")
		} else if err != nil {
			return err
		}
		found, err := probe()
		if err == nil && !j.Volume.Block && found.FS == "" && found.Foreign == "" && !found.Blank {
			volume.Warn(ctx, "the copy holds no filesystem that Berth knows, and will not mount: an image that is compressed, or in a format such as qcow2, must be made raw first")
		}
		if err == nil && found.Size > size {
			err = volume.Errorf(volume.ErrInvalid, "the image is cut short: it has %d bytes, and its filesystem %d", size, found.Size)
		} else if err == nil && j.Volume.Request.Spec.FS == "" && !j.Volume.Block {
			if j.Volume.FS = cmp.Or(found.FS, j.Volume.FS); j.Volume.Layered() {
				j.Volume.FS = "" // which shows only once the layer is open
			}
		}
		j.Volume.Behind = size < room && !j.Volume.Block
		return err
	})
}

func sectorsOf(device *os.File) int {
	size, _ := unix.IoctlGetInt(int(device.Fd()), unix.BLKSSZGET) // 0 for what is no block device
	return size
}

// watched reports an image's progress, and stops it when ctx ends or, with limit, it outgrows its room.
func watched(ctx context.Context, image sparse.Image, room int64, limit bool) sparse.Image {
	return func(yield func(sparse.Chunk, error) bool) {
		for chunk, err := range image {
			if err = cmp.Or(err, ctx.Err()); err == nil && limit && chunk.Offset+int64(len(chunk.Data)) > room {
				err = volume.Errorf(volume.ErrInvalid, "the image is larger than the volume's %d bytes: give a larger size", room)
			}
			if volume.ReportProgress(ctx, volume.Progress{Done: chunk.Offset, Total: room}); !yield(chunk, err) {
				return
			}
		}
	}
}

// interruptible ends an image when ctx does, even if its source has stalled, as a pipe may.
func interruptible(ctx context.Context, image sparse.Image) sparse.Image {
	type step struct {
		chunk sparse.Chunk
		err   error
	}
	return func(yield func(sparse.Chunk, error) bool) {
		steps, more := make(chan step, 1), make(chan bool)
		defer close(more)
		go func() {
			defer close(steps)
			for chunk, err := range image {
				if steps <- (step{chunk, err}); !<-more {
					return
				}
			}
		}()
		for {
			select {
			case <-ctx.Done():
				yield(sparse.Chunk{}, ctx.Err())
				return
			case next, ok := <-steps:
				if !ok || !yield(next.chunk, next.err) {
					return
				}
				more <- true
			}
		}
	}
}

// copyDevice fills a spare volume with the contents of the job's.
func copyDevice(ctx context.Context, j, spare *job) error {
	return j.read(ctx, func(image sparse.Image, device *os.File) error { return spare.write(ctx, image, sectorsOf(device)) })
}

// CreateFrom makes a volume with the contents of an image. It gets its name only once they are whole.
func (r *Runner) CreateFrom(ctx context.Context, name string, request CreateRequest, image sparse.Image) (Result, error) {
	if err := backend.Normalize(&request.Request); err != nil {
		return Result{}, err
	} else if request.Clone != "" || request.FromSnapshot != "" {
		return Result{}, volume.Errorf(volume.ErrInvalid, "give a file, a snapshot or a volume to copy, and only one")
	}
	return ladder.With(ctx, r.Ladder, name, func(ctx context.Context, locked *ladder.Volume) (_ Result, err error) {
		ctx, end := r.track(ctx, name, "create")
		defer func() { end(err) }()
		j := &job{Runner: r, locked: locked}
		_, class, classErr := locked.Set.ClassFor(request.Class, request.Plugin)
		if _, err := r.Store.Catalog.Volume(ctx, name); !errors.Is(err, store.ErrNoVolume) {
			return Result{}, cmp.Or(err, volume.Errorf(volume.ErrConflict, "that name is taken: choose another"))
		} else if err := cmp.Or(classErr, j.checkDevice(class.Plugin)); err != nil {
			return Result{}, err
		}
		if spec := cmp.Or(request.Spec.Layer, class.Layer); spec != (volume.LayerSpec{}) {
			layer, err := r.Layers.Get(spec.Name)
			if err != nil {
				return Result{}, err
			}
			image = withHeader(image, layer)
		}
		err = j.withSpare(ctx, CreateRequest{Request: request.Request}, func(ctx context.Context, spare *job) error {
			if err := cmp.Or(spare.write(ctx, interruptible(ctx, image), 0), spare.locked.Vacate(ctx)); err != nil {
				return err
			}
			filled := spare.Volume
			err := spare.rename(ctx, "created", func(v *record.Volume) error {
				v.Name, v.ScratchOf, v.Policy, v.Request.Scratch, v.Request.FromFile = name, "", request.Policy.Over(class.Policy), false, true
				v.Contents, v.Fresh, v.Filled, v.Behind, v.FS = record.Formatted, false, false, filled.Behind, filled.FS
				return v.Policy.Check()
			})
			j.Volume = spare.Volume
			return err
		})
		return j.Result, err
	})
}

// Export passes the contents of a volume, as of one instant, to use. One that is in
// use is cloned first, and a snapshot is restored.
func (r *Runner) Export(ctx context.Context, name, snapshot string, use func(context.Context, sparse.Image) error) (err error) {
	ctx, end := r.track(ctx, name, "export")
	defer func() { end(err) }()
	export := func(ctx context.Context, j *job) error {
		p, _ := j.locked.Set.Plugin(j.Volume.Plugin) // read has found it
		return j.read(ctx, func(image sparse.Image, _ *os.File) error {
			return p.Work(ctx, "Copy", func(ctx context.Context) error { return use(ctx, watched(ctx, image, j.Volume.Size, false)) })
		})
	}
	request, err := ladder.With(ctx, r.Ladder, name, func(ctx context.Context, locked *ladder.Volume) (*record.Request, error) {
		j := &job{Runner: r, locked: locked}
		if err := j.use(locked.Find(ctx)); err != nil {
			return nil, err
		} else if err := cmp.Or(j.checkDevice(j.Volume.Plugin), j.Holds.CheckReach(j.Volume.LocalTo)); err != nil {
			return nil, err
		} else if snapshot != "" {
			s, err := r.Store.Catalog.Snapshot(ctx, snapshot)
			if s != nil && s.Source.ID != j.Volume.ID {
				err = volume.Errorf(volume.ErrConflict, "snapshot %s is of volume %s: name that one", snapshot, s.Source.Name)
			}
			return &record.Request{FromSnapshot: snapshot}, err
		} else if err := j.Volume.CheckNotWiping(); err != nil || locked.State.OnLadder() || len(j.Volume.Holds) > 0 {
			return &record.Request{Clone: name}, err
		}
		return nil, export(ctx, j)
	})
	if request == nil || err != nil {
		return err
	}
	// The source's own lock is free meanwhile, but for the clone's instant.
	_, err = ladder.With(ctx, r.Ladder, fmt.Sprintf("%.200s.export-%.8s", name, uuid.NewString()), func(ctx context.Context, locked *ladder.Volume) (struct{}, error) {
		return struct{}{}, (&job{Runner: r, locked: locked}).withSpare(ctx, CreateRequest{Request: *request}, export)
	})
	return err
}
