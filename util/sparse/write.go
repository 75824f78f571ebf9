package sparse

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
)

// Write puts an image into an empty file or onto a device that reads as zeros, makes
// it durable, and reads it back. It returns the image's size.
func Write(to *os.File, image Image) (int64, error) {
	info, err := to.Stat()
	if err != nil {
		return 0, err
	}
	buffer := newBuffer(depth * MaxChunk)
	w := newWriter(to, buffer)
	defer w.endDirect()
	var written []Extent
	table := crc32.MakeTable(crc32.Castagnoli)
	sent, found := crc32.New(table), crc32.New(table)
	size, err := each(image, func(chunk Chunk) error {
		if last := len(written) - 1; last >= 0 && written[last].Offset+written[last].Length == chunk.Offset {
			written[last].Length += int64(len(chunk.Data))
		} else {
			written = append(written, Extent{chunk.Offset, int64(len(chunk.Data))})
		}
		sent.Write(chunk.Data)
		return w.write(chunk)
	})
	if err = cmp.Or(w.pending.Wait(), err); err == nil && info.Mode().IsRegular() {
		err = to.Truncate(size)
	}
	if err != nil {
		return 0, err
	} else if err := cmp.Or(to.Sync(), unix.Fadvise(int(to.Fd()), 0, 0, unix.FADV_DONTNEED)); err != nil {
		return 0, err
	}
	for _, extent := range written {
		if _, err := io.CopyBuffer(found, io.NewSectionReader(to, extent.Offset, extent.Length), buffer); err != nil {
			return 0, err
		}
	}
	if found.Sum32() != sent.Sum32() {
		return 0, fmt.Errorf("%s does not read back what was written to it", to.Name())
	}
	return size, nil
}

// depth is the most chunks that the disk is given at once.
const depth = 4

// writer keeps the disk at work while the next chunk is read. It bypasses the
// page cache, which costs as much as the disk, until a chunk is not in whole blocks.
type writer struct {
	to *os.File
	// block is what a direct write must be a multiple of, or 0 if writes are buffered.
	block int64
	// flags are those that the file came with.
	flags   int
	free    chan []byte
	pending *errgroup.Group
	failed  context.Context
}

// newWriter turns on direct I/O, through the given memory, if the kernel says what that takes.
func newWriter(to *os.File, memory []byte) *writer {
	w := &writer{to: to, free: make(chan []byte, len(memory)/MaxChunk)}
	w.pending, w.failed = errgroup.WithContext(context.Background())
	for buffer := range slices.Chunk(memory, MaxChunk) {
		w.free <- buffer
	}
	var stat unix.Statx_t
	err := unix.Statx(int(to.Fd()), "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &stat)
	if err != nil || stat.Dio_offset_align == 0 {
		return w
	}
	if w.flags, err = unix.FcntlInt(to.Fd(), unix.F_GETFL, 0); err == nil {
		_, err = unix.FcntlInt(to.Fd(), unix.F_SETFL, w.flags|unix.O_DIRECT)
	}
	if err == nil {
		w.block = int64(stat.Dio_offset_align)
	}
	return w
}

// write may return before the chunk is written, but keeps no reference to its data.
func (w *writer) write(chunk Chunk) error {
	if w.block != 0 && (chunk.Offset%w.block != 0 || int64(len(chunk.Data))%w.block != 0) {
		// Waiting ends w.failed, so direct writes must not begin again.
		if err := w.pending.Wait(); err != nil {
			return err
		}
		w.endDirect()
	}
	if w.block == 0 {
		_, err := w.to.WriteAt(chunk.Data, chunk.Offset)
		_ = unix.SyncFileRange(int(w.to.Fd()), chunk.Offset, int64(len(chunk.Data)), unix.SYNC_FILE_RANGE_WRITE) // the sync reports a failure
		return err
	}
	next := chunk.Offset
	for data := range slices.Chunk(chunk.Data, MaxChunk) {
		buffer, at := <-w.free, next
		if w.failed.Err() != nil {
			return context.Cause(w.failed)
		}
		buffer, next = append(buffer[:0], data...), at+int64(len(data))
		w.pending.Go(func() error {
			_, err := w.to.WriteAt(buffer, at)
			w.free <- buffer
			return err
		})
	}
	return nil
}

// endDirect gives the file its flags back. No write may be under way.
func (w *writer) endDirect() {
	if w.block != 0 {
		_, _ = unix.FcntlInt(w.to.Fd(), unix.F_SETFL, w.flags) // which took them before
		w.block = 0
	}
}
