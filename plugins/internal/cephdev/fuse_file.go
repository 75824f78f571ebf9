package cephdev

import (
	"context"
	"errors"
	"io"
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

	// swap is held for reading while disk is used.
	swap sync.RWMutex
	disk ceph.Disk
	// size is kept here so that losetup gets an answer during an outage.
	size   atomic.Int64
	failed atomic.Bool
}

var _ interface {
	fs.NodeOpener
	fs.NodeGetattrer
	fs.NodeReader
	fs.NodeWriter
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
	defer f.swap.Unlock()
	if f.disk != nil {
		_ = f.disk.Close() // every write is stored before it is answered
	}
	f.disk = disk
}

// do logs only the first failure, as a fenced client fails without end.
func (f *imageFile) do(what string, request func(ceph.Disk) error) syscall.Errno {
	f.swap.RLock()
	defer f.swap.RUnlock()
	err := request(f.disk)
	if err == nil || errors.Is(err, io.EOF) {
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

func (f *imageFile) Read(_ context.Context, _ fs.FileHandle, buffer []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	var n int
	errno := f.do("read", func(disk ceph.Disk) (err error) {
		n, err = disk.ReadAt(buffer, offset)
		return err
	})
	return fuse.ReadResultData(buffer[:n]), errno
}

func (f *imageFile) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	var n int
	errno := f.do("write", func(disk ceph.Disk) (err error) {
		n, err = disk.WriteAt(data, offset)
		return err
	})
	return uint32(n), errno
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
