// Package statefile keeps a node's records in one bbolt file. Concurrent
// writers share commits, and damage gives an error and never a crash.
package statefile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"io/fs"
	"os"
	"runtime/debug"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/volume"
)

var bucket = []byte("records")

// headroom is reserved at creation, so that a full disk still allows the
// commits that release and delete volumes.
const headroom = 1 << 20

// Create makes a file with the given entries and generation at path, replacing any that is there.
func Create(path string, entries []kv.Entry, generation uint64) error {
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	db, err := bbolt.Open(path, 0o600, nil)
	if err != nil {
		return writeError(path, err)
	}
	if file, err := os.OpenFile(path, os.O_WRONLY, 0); err == nil {
		_ = unix.Fallocate(int(file.Fd()), unix.FALLOC_FL_KEEP_SIZE, 0, headroom) // not every filesystem can
		_ = file.Close()
	}
	err = db.Update(func(tx *bbolt.Tx) error {
		records, err := tx.CreateBucket(bucket)
		if err == nil {
			err = records.SetSequence(generation)
		}
		for _, entry := range entries {
			if err == nil {
				err = records.Put([]byte(entry.Key), entry.Value)
			}
		}
		return err
	})
	return writeError(path, errors.Join(err, db.Close()))
}

// Open opens a file that [Create] made. One that is missing, empty or damaged
// gets [volume.ErrNeedsRepair].
func Open(path string) (*File, error) {
	if err := checkHeader(path); err != nil {
		return nil, err
	}
	return open(path, false)
}

// Salvage returns the entries that can still be read from a damaged file.
func Salvage(path string) (entries []kv.Entry, generation uint64) {
	file, err := open(path, true)
	if err != nil {
		return nil, 0
	}
	defer file.Close()
	entries, _ = file.list("")
	return entries, file.Generation()
}

func open(path string, readOnly bool) (*File, error) {
	f := &File{path: path, writing: make(chan struct{}, 1)}
	var opened *os.File
	err := f.guard(func() (err error) {
		f.db, err = bbolt.Open(path, 0o600, &bbolt.Options{
			ReadOnly: readOnly,
			// The root's lock keeps others out, but a fork can hold bbolt's own for a moment.
			Timeout: 10 * time.Second,
			OpenFile: func(name string, flag int, mode fs.FileMode) (file *os.File, err error) {
				opened, err = os.OpenFile(name, flag&^os.O_CREATE, mode)
				return opened, err
			},
		})
		if err != nil {
			return err
		}
		if f.opened, err = opened.Stat(); err != nil {
			return err
		}
		return f.view(func(records *bbolt.Bucket) { f.generation.Store(records.Sequence()) })
	})
	if err == nil {
		return f, nil
	}
	if opened != nil {
		// After a panic bbolt leaves the file mapped, and so locked.
		_ = unix.Flock(int(opened.Fd()), unix.LOCK_UN)
		_ = opened.Close()
	}
	return nil, fmt.Errorf("open %s: %w", path, err)
}

// checkHeader verifies both of bbolt's meta pages. bbolt itself takes an empty
// file for a new one, and drops the last commit if the newer page is damaged.
// A meta record lies within one sector, so a power cut cannot tear it.
func checkHeader(path string) error {
	const pageHeader, pageSizeAt, pagesAt, sumAt = 16, 8, 40, 56
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return damaged(path, "is missing")
	} else if err != nil {
		return err
	}
	defer file.Close()
	stat, err := file.Stat()
	if err != nil {
		return err
	}
	if stat.Size() == 0 {
		return damaged(path, "is empty")
	}
	var meta [sumAt + 8]byte
	var pageSize int64
	for page := range int64(2) {
		_, err := file.ReadAt(meta[:], page*pageSize+pageHeader)
		hash := fnv.New64a()
		hash.Write(meta[:sumAt])
		if err != nil || hash.Sum64() != binary.NativeEndian.Uint64(meta[sumAt:]) {
			return damaged(path, "has a damaged header")
		}
		pageSize = int64(binary.NativeEndian.Uint32(meta[pageSizeAt:]))
		if int64(binary.NativeEndian.Uint64(meta[pagesAt:]))*pageSize > stat.Size() {
			return damaged(path, "is cut short")
		}
	}
	return nil
}

// guard turns the panics and faults of a damaged file into an error.
func (f *File) guard(use func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = damaged(f.path, "is damaged")
		}
	}()
	return use()
}

func damaged(path, how string) error {
	return volume.Errorf(volume.ErrNeedsRepair, "the state file %s %s: %v", path, how, volume.Remedy{Action: volume.DoRebuild})
}

func writeError(path string, err error) error {
	switch {
	case err == nil || errors.Is(err, volume.ErrNeedsRepair):
		return err
	case errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT):
		return volume.Errorf(volume.ErrNoSpace, "cannot write %s: %w: free some space on that disk", path, err)
	}
	return volume.Errorf(volume.ErrUnavailable, "cannot write %s: %w", path, err)
}
