package cephdev

import (
	"errors"
	"fmt"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"
)

// These are from the kernel's FUSE protocol, and go-fuse does not export them.
const (
	opRead  = 15
	opWrite = 16

	writeHeaderSize = int(unsafe.Sizeof(fuse.WriteIn{}))
	replyHeaderSize = int(unsafe.Sizeof(fuse.OutHeader{}))
)

// maxTransfer is the largest read or write that the kernel sends.
const maxTransfer = 1 << 20

// request holds one message from the kernel, and then the reply to it.
type request [maxTransfer + 4096]byte

// dispatcher answers the kernel's requests on the FUSE connection.
//
// go-fuse's own server keeps a thread waiting for each request, and switching
// among those costs more than librbd does. So here one goroutine starts all
// reads and writes, and the thread of librbd that completes one replies to it.
// Only the other requests go to go-fuse.
type dispatcher struct {
	file   *imageFile
	others *fuse.ProtocolServer
	spare  sync.Pool
}

func newDispatcher(root *directory) *dispatcher {
	options := &fs.Options{
		AttrTimeout: new(time.Duration(0)),
		MountOptions: fuse.MountOptions{
			MaxWrite: maxTransfer,
			// Together they stay below the 100 MiB in flight at which librados
			// would keep the dispatcher waiting.
			MaxBackground: 64,
			DisableXAttrs: true,
			// Lets the loop device keep many requests in flight.
			ExtraCapabilities: fuse.CAP_ASYNC_DIO,
		},
	}
	return &dispatcher{
		file:   root.file,
		others: fuse.NewProtocolServer(fs.NewNodeFS(root, options), &options.MountOptions),
		spare:  sync.Pool{New: func() any { return new(request) }},
	}
}

// run returns nil once the filesystem is gone.
func (d *dispatcher) run() error {
	for {
		r := d.spare.Get().(*request)
		length, err := unix.Read(connectionFD, r[:])
		switch {
		case err == nil:
			d.dispatch(r, length)
		case errors.Is(err, unix.EINTR), errors.Is(err, unix.ENOENT): // the second is a request that was withdrawn
			d.spare.Put(r)
		case errors.Is(err, unix.ENODEV):
			return nil
		default:
			return fmt.Errorf("reading a FUSE request: %w", err)
		}
	}
}

func (d *dispatcher) dispatch(r *request, length int) {
	header := (*fuse.InHeader)(unsafe.Pointer(r))
	id := header.Unique
	switch header.Opcode {
	case opRead:
		in := (*fuse.ReadIn)(unsafe.Pointer(r))
		d.file.startRead(r[replyHeaderSize:][:in.Size], int64(in.Offset), func(n int, errno syscall.Errno) {
			d.reply(r, id, errno, n)
		})
	case opWrite:
		in := (*fuse.WriteIn)(unsafe.Pointer(r))
		out := fuse.WriteOut{Size: in.Size}
		d.file.startWrite(r[writeHeaderSize:length], int64(in.Offset), func(errno syscall.Errno) {
			*(*fuse.WriteOut)(unsafe.Pointer(&r[replyHeaderSize])) = out
			d.reply(r, id, errno, int(unsafe.Sizeof(out)))
		})
	default:
		go func() {
			in, out := r[:length], r[length:]
			if n, status := d.others.HandleRequest([][]byte{in}, [][]byte{out}); status.Ok() {
				d.send(r, out[:n])
			} else {
				d.reply(r, id, syscall.Errno(status), 0)
			}
		}()
	}
}

// reply sends an error, or else the length bytes that follow the reply's header in r.
func (d *dispatcher) reply(r *request, id uint64, errno syscall.Errno, length int) {
	if errno != 0 {
		length = 0
	}
	length += replyHeaderSize
	*(*fuse.OutHeader)(unsafe.Pointer(r)) = fuse.OutHeader{Length: uint32(length), Status: -int32(errno), Unique: id}
	d.send(r, r[:length])
}

// send ends a request. The message is empty for one that takes no reply.
func (d *dispatcher) send(r *request, message []byte) {
	if len(message) > 0 {
		_, _ = unix.Write(connectionFD, message) // it fails only if nobody waits for the reply
	}
	d.spare.Put(r)
}
