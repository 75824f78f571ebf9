package statefile

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/volume"
)

// File is an open state file. It implements [kv.Store], and ignores contexts:
// a call on a local disk is brief, and is better finished than left in doubt.
type File struct {
	path   string
	file   *os.File // bbolt's, which closes it
	opened fileID
	db     *bbolt.DB
	unlock func() error

	generation atomic.Uint64
	reserve    reserve

	writing chan struct{} // filled by whoever commits the queue
	mu      sync.Mutex
	queue   []*write
}

var errClosed = volume.Errorf(volume.ErrUnavailable, "the manager is closed")

type write struct {
	changes []kv.Change
	done    chan struct{}
	err     error // set before done is closed
}

// Close waits for the calls under way, and makes later ones fail.
func (f *File) Close() error {
	f.writing <- struct{}{}
	defer func() { <-f.writing }()
	return errors.Join(f.db.Close(), f.unlock())
}

// Generation counts the commits, and is never ahead of what is durable.
func (f *File) Generation() uint64 { return f.generation.Load() }

// Check fails if the file is gone, was replaced, or cannot be written.
func (f *File) Check() error {
	var behind error
	known := f.Generation()
	err := f.view(func(records *bbolt.Bucket) { behind = f.overwritten(records, known) })
	return cmp.Or(f.inPlace(), err, behind, CheckPath(f.path))
}

// CheckPath fails if there is no file at path, or it cannot be written.
func CheckPath(path string) error {
	file, err := openForWriting(path)
	if err != nil {
		return err
	}
	return file.Close()
}

// overwritten notices an older copy that was written over the open file.
func (f *File) overwritten(records *bbolt.Bucket, known uint64) error {
	if records.Sequence() < known {
		return damaged(f.path, "was replaced by an older copy while in use")
	}
	return nil
}

// fileID tells a file from any other.
type fileID struct{ device, inode uint64 }

// identify asks for no times. Once they have been read, the next write must change
// them, and its sync then has the inode to write too.
func identify(dir int, path string) (fileID, error) {
	var st unix.Statx_t
	err := unix.Statx(dir, path, unix.AT_EMPTY_PATH, unix.STATX_INO, &st)
	return fileID{unix.Mkdev(st.Dev_major, st.Dev_minor), st.Ino}, err
}

func (f *File) inPlace() error {
	now, err := identify(unix.AT_FDCWD, f.path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && now != f.opened {
		return damaged(f.path, "was deleted or replaced while in use")
	}
	return writeError(f.path, err)
}

// Get implements [kv.Store].
func (f *File) Get(_ context.Context, key string) (value []byte, err error) {
	err = f.view(func(records *bbolt.Bucket) { value = clone(records.Get([]byte(key))) })
	return value, err
}

// List implements [kv.Store].
func (f *File) List(_ context.Context, prefix string) (entries []kv.Entry, err error) {
	err = f.view(func(records *bbolt.Bucket) {
		cursor, start := records.Cursor(), []byte(prefix)
		for key, value := cursor.Seek(start); key != nil && bytes.HasPrefix(key, start); key, value = cursor.Next() {
			entries = append(entries, kv.Entry{Key: string(clone(key)), Value: clone(value)})
		}
	})
	return entries, err
}

// clone copies data out of the file's mapping. It touches the last byte first,
// so that a damaged length faults before it is allocated.
func clone(data []byte) []byte {
	if len(data) > 0 {
		runtime.KeepAlive(data[len(data)-1])
	}
	return bytes.Clone(data)
}

func (f *File) view(read func(*bbolt.Bucket)) error {
	err := f.guard(func() error {
		return f.db.View(func(tx *bbolt.Tx) error {
			read(tx.Bucket(bucket))
			return nil
		})
	})
	if errors.Is(err, bolterrors.ErrDatabaseNotOpen) {
		return errClosed
	}
	return err
}

// Commit implements [kv.Store]. Whoever gets to write commits for all who are
// waiting, so a lone caller never waits for company.
func (f *File) Commit(_ context.Context, changes ...kv.Change) error {
	own := &write{changes: changes, done: make(chan struct{})}
	f.mu.Lock()
	f.queue = append(f.queue, own)
	f.mu.Unlock()

	select {
	case <-own.done:
	case f.writing <- struct{}{}:
		f.mu.Lock()
		batch := f.queue
		f.queue = nil
		f.mu.Unlock()
		if len(batch) > 0 {
			f.commit(batch)
		}
		<-f.writing
	}
	return own.err
}

func (f *File) commit(batch []*write) {
	var next uint64
	update := func(tx *bbolt.Tx) error {
		records := tx.Bucket(bucket)
		if err := f.overwritten(records, f.Generation()); err != nil {
			return err
		} else if next != 0 && records.Sequence() == next {
			return nil // the last try failed only in its sync
		}
		for _, w := range batch {
			if !guardsHold(records, w.changes) {
				w.err = kv.ErrChanged
			} else if err := apply(records, w.changes); err != nil {
				return err
			}
		}
		next = records.Sequence() + 1
		return records.SetSequence(next)
	}
	err := f.flock(unix.LOCK_SH)
	if errors.Is(err, unix.EBADF) {
		err = errClosed
	} else if err == nil {
		err = f.reserve.spend(func() error { return f.guard(func() error { return f.db.Update(update) }) })
		_ = f.flock(unix.LOCK_UN)
	}
	if err = writeError(f.path, err); err == nil {
		f.generation.Store(next)
		err = f.inPlace()
	}
	for _, w := range batch {
		if err != nil {
			w.err = err
		}
		close(w.done)
	}
}

func guardsHold(records *bbolt.Bucket, changes []kv.Change) bool {
	for _, change := range changes {
		if change.Guarded && !bytes.Equal(records.Get([]byte(change.Key)), change.Old) {
			return false
		}
	}
	return true
}

func apply(records *bbolt.Bucket, changes []kv.Change) (err error) {
	for _, change := range changes {
		if change.Value == nil {
			err = records.Delete([]byte(change.Key))
		} else {
			err = records.Put([]byte(change.Key), change.Value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
