//go:build ceph && cgo

package ceph

/*
#cgo LDFLAGS: -lrbd
#include <stdlib.h>
#include <rbd/librbd.h>

extern void berthTransferDone(rbd_completion_t, uintptr_t);

static inline int start_transfer(rbd_image_t image, bool write, uint64_t offset, size_t length, char *buffer, uintptr_t handle) {
	rbd_completion_t completion;
	int result = rbd_aio_create_completion((void *)handle, (rbd_callback_t)berthTransferDone, &completion);
	if (result < 0)
		return result;
	result = write ? rbd_aio_write(image, offset, length, buffer, completion) : rbd_aio_read(image, offset, length, buffer, completion);
	if (result < 0)
		rbd_aio_release(completion);
	return result;
}
*/
import "C"

import (
	"errors"
	"runtime"
	"runtime/cgo"
	"sync"
	"syscall"
	"unsafe"
)

// nativeDisk calls librbd itself, because go-ceph has only reads and writes that
// keep a thread waiting.
type nativeDisk struct {
	image     C.rbd_image_t
	transfers sync.WaitGroup
}

func (n *native) Open(image ImageInfo, readOnly bool) (Disk, error) {
	// The connection may be older than the blocklist entry of the image's last
	// writer. An OSD honours that entry before it serves a client that knows of it.
	if err := n.awaitLatestMap(); err != nil {
		return nil, err
	}
	ioctx, err := n.enter(image.Place)
	if err != nil {
		return nil, err
	}
	id := C.CString(image.ID)
	defer C.free(unsafe.Pointer(id))
	var opened C.rbd_image_t
	if readOnly {
		err = errnoOf(C.rbd_open_by_id_read_only(C.rados_ioctx_t(ioctx.Pointer()), id, &opened, nil))
	} else {
		err = errnoOf(C.rbd_open_by_id(C.rados_ioctx_t(ioctx.Pointer()), id, &opened, nil))
	}
	if errors.Is(err, syscall.ENOENT) {
		return nil, missingImage(image.Image)
	} else if err != nil {
		return nil, explain(err, n.user, image.Place)
	}
	return &nativeDisk{image: opened}, nil
}

// errnoOf reads a result of librbd, which is negative for a failure.
func errnoOf[T C.int | C.ssize_t](result T) error {
	if result < 0 {
		return syscall.Errno(-result)
	}
	return nil
}

func (d *nativeDisk) StartRead(buffer []byte, offset int64, done func(int, error)) {
	d.start(false, buffer, offset, done)
}

func (d *nativeDisk) StartWrite(data []byte, offset int64, done func(error)) {
	d.start(true, data, offset, func(_ int, err error) { done(err) })
}

// transfer is a read or a write that librbd has begun.
type transfer struct {
	disk   *nativeDisk
	buffer runtime.Pinner
	done   func(int, error)
}

func (d *nativeDisk) start(write bool, buffer []byte, offset int64, done func(int, error)) {
	t, first := &transfer{disk: d, done: done}, unsafe.SliceData(buffer)
	t.buffer.Pin(first)
	d.transfers.Add(1)
	handle := cgo.NewHandle(t)
	result := C.start_transfer(d.image, C.bool(write), C.uint64_t(offset), C.size_t(len(buffer)), (*C.char)(unsafe.Pointer(first)), C.uintptr_t(handle))
	if result < 0 {
		finishTransfer(handle, C.ssize_t(result))
	}
}

//export berthTransferDone
func berthTransferDone(completion C.rbd_completion_t, handle C.uintptr_t) {
	result := C.rbd_aio_get_return_value(completion)
	C.rbd_aio_release(completion)
	finishTransfer(cgo.Handle(handle), result)
}

func finishTransfer(handle cgo.Handle, result C.ssize_t) {
	t := handle.Value().(*transfer)
	handle.Delete()
	t.buffer.Unpin()
	t.done(int(max(result, 0)), errnoOf(result))
	t.disk.transfers.Done()
}

// Zero has librbd write zeros, which it does by freeing the range. A discard
// would not do: the image's or the pool's options can make it skip small parts.
func (d *nativeDisk) Zero(offset, length int64) error {
	var sector [512]C.char
	const most = 1 << 30 // librbd returns the count as an int
	for end := offset + length; offset < end; offset += most {
		if err := errnoOf(C.rbd_writesame(d.image, C.uint64_t(offset), C.size_t(min(most, end-offset)), &sector[0], C.size_t(len(sector)), 0)); err != nil {
			return err
		}
	}
	return nil
}

func (d *nativeDisk) Flush() error { return errnoOf(C.rbd_flush(d.image)) }

func (d *nativeDisk) Size() (int64, error) {
	var size C.uint64_t
	err := errnoOf(C.rbd_get_size(d.image, &size))
	return int64(size), err
}

func (d *nativeDisk) Close() error {
	d.transfers.Wait()
	return errnoOf(C.rbd_close(d.image))
}
