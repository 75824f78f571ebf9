//go:build ceph && cgo

package ceph

/*
#cgo LDFLAGS: -lrbd
#include <stdlib.h>
#include <rbd/librbd.h>

extern int berthFlattenProgress(uint64_t, uint64_t, void *);
*/
import "C"

import (
	"context"
	"runtime/cgo"
	"syscall"
	"unsafe"

	"github.com/ceph/go-ceph/rados"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Flatten calls librbd itself, because go-ceph lacks the form that can be stopped.
func (n *native) Flatten(ctx context.Context, image Image) error {
	name := C.CString(image.Name)
	defer C.free(unsafe.Pointer(name))
	handle := cgo.NewHandle(ctx)
	defer handle.Delete()
	err := n.in(image.Place, func(ioctx *rados.IOContext) error {
		var opened C.rbd_image_t
		result := C.rbd_open(C.rados_ioctx_t(ioctx.Pointer()), name, &opened, nil)
		if result == 0 {
			result = C.rbd_flatten_with_progress(opened, C.librbd_progress_fn_t(C.berthFlattenProgress), unsafe.Pointer(&handle))
			C.rbd_close(opened)
		}
		return errnoOf(result)
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return explainLock(err, image)
}

// berthFlattenProgress is called before each object is copied. An error ends the copy.
//
//export berthFlattenProgress
func berthFlattenProgress(done, total C.uint64_t, handle unsafe.Pointer) C.int {
	ctx := (*cgo.Handle)(handle).Value().(context.Context)
	if ctx.Err() != nil {
		return -C.int(syscall.ECANCELED)
	}
	volume.ReportProgress(ctx, volume.Progress{Work: "copying", Done: int64(done), Total: int64(total)})
	return 0
}
