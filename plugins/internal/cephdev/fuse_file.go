package cephdev

import (
	"context"
	"log"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// directory is the root of the served filesystem, and holds one file.
type directory struct {
	fs.Inode
	name string
	file *imageFile
}

func (d *directory) OnAdd(ctx context.Context) {
	d.AddChild(d.name, d.NewPersistentInode(ctx, d.file, fs.StableAttr{}), false)
}

// Statfs gives the loop driver the unit of discards, without which it sends none.
func (*directory) Statfs(_ context.Context, out *fuse.StatfsOut) syscall.Errno {
	out.Bsize, out.Frsize, out.NameLen = 4096, 4096, 255
	return 0
}

// imageFile serves an image as a file.
type imageFile struct {
	fs.Inode
	readOnly bool
	open     func() (ceph.Disk, error)

	// swap is held for reading during each call of disk.
	swap sync.RWMutex
	disk ceph.Disk
	// size is kept here so that losetup gets an answer during an outage.
	size   atomic.Int64
	failed atomic.Bool
}

var _ interface {
	fs.NodeOpener
	fs.NodeGetattrer
	fs.NodeFsyncer
	fs.NodeAllocater
} = (*imageFile)(nil)

// refresh reads the size. A reader is told of no change, so it opens the image anew.
func (f *imageFile) refresh() error {
	if f.disk == nil || f.readOnly {
		disk, err := f.open()
		if err != nil {
			return err
		}
		f.replace(disk)
	}
	size, err := f.disk.Size()
	if err == nil {
		f.size.Store(size)
	}
	return err
}

func (f *imageFile) close() { f.replace(nil) }

func (f *imageFile) replace(disk ceph.Disk) {
	f.swap.Lock()
	old := f.disk
	f.disk = disk
	f.swap.Unlock()
	if old != nil {
		_ = old.Close() // every write is stored before it is answered
	}
}

// do runs a request that waits for Ceph.
func (f *imageFile) do(what string, request func(ceph.Disk) error) syscall.Errno {
	f.swap.RLock()
	defer f.swap.RUnlock()
	if f.disk == nil {
		return syscall.EIO // the filesystem is gone
	}
	return f.outcome(what, request(f.disk))
}

// outcome logs only the first failure, as a fenced client fails without end.
func (f *imageFile) outcome(what string, err error) syscall.Errno {
	if err == nil {
		return 0
	}
	if !f.failed.Swap(true) {
		log.Printf("%s failed: %v", what, err)
	}
	return syscall.EIO
}

func (f *imageFile) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_DIRECT_IO, 0
}

func (f *imageFile) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Mode, out.Size = 0o600, uint64(f.size.Load())
	return 0
}

func (f *imageFile) startRead(buffer []byte, offset int64, done func(int, syscall.Errno)) {
	f.swap.RLock()
	defer f.swap.RUnlock()
	f.disk.StartRead(buffer, offset, func(n int, err error) { done(n, f.outcome("read", err)) })
}

func (f *imageFile) startWrite(data []byte, offset int64, done func(syscall.Errno)) {
	f.swap.RLock()
	defer f.swap.RUnlock()
	f.disk.StartWrite(data, offset, func(err error) { done(f.outcome("write", err)) })
}

func (f *imageFile) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	return f.do("flush", ceph.Disk.Flush)
}

// Allocate serves the device's discards, and its requests to write zeros.
func (f *imageFile) Allocate(_ context.Context, _ fs.FileHandle, offset, length uint64, mode uint32) syscall.Errno {
	if mode&(unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_ZERO_RANGE) == 0 {
		return syscall.EOPNOTSUPP
	}
	return f.do("discard", func(disk ceph.Disk) error { return disk.Zero(int64(offset), int64(length)) })
}
