//go:build ceph && cgo

package ceph

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>

// librbd brings librados with it.
static inline char *load_librbd(void) { return dlopen("librbd.so.1", RTLD_LAZY | RTLD_GLOBAL) ? 0 : dlerror(); }
*/
import "C"

import (
	"runtime"
	"sync"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Available returns nil if this program can reach Ceph, and else the way out.
//
// It must come before any call of librados or librbd. Their start-up takes as long
// as a whole command, so 'make build' leaves them out of the link, to be loaded here.
// In a program that is linked with them this finds them loaded.
//
// Symbols that are bound this late have no version, and get a function's oldest form.
// Check that before calling one that librados has in two forms, such as rados_ioctx_pool_stat.
func Available() error { return load() }

var load = sync.OnceValue(func() error {
	runtime.LockOSThread() // the error's text belongs to the thread
	defer runtime.UnlockOSThread()
	if text := C.load_librbd(); text != nil {
		return volume.Errorf(volume.ErrUnsupported, "cannot load Ceph's libraries (%s): install librbd1 and librados2, and restart any agent", C.GoString(text))
	}
	return nil
})
