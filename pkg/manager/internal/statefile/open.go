// Package statefile keeps a node's records in one bbolt file. Concurrent
// writers share commits, and damage gives an error and never a crash.
package statefile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"time"

	"go.etcd.io/bbolt"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/internal/filelock"
	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/retry"
)

var bucket = []byte("records")

// headroom is allocated at creation, so that a small file needs no [reserve]
// where writes are made in place.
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
	file, err := openForWriting(path)
	if err != nil {
		return nil, err
	}
	f := &File{path: path, file: file, writing: make(chan struct{}, 1), reserve: reserve{path: filepath.Join(filepath.Dir(path), "reserve")}}
	if err = f.load(); err != nil {
		_ = f.flock(unix.LOCK_UN) // a mapping would keep it
		_ = file.Close()
		return nil, err
	}
	f.reserve.fill()
	return f, nil
}

func openForWriting(path string) (*os.File, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, damaged(path, "is missing")
	}
	return file, writeError(path, err)
}

// load locks the file, checks it and gives it to bbolt.
func (f *File) load() (err error) {
	err = retry.On(context.Background(), 10*time.Second, unix.EWOULDBLOCK, func() error { return f.flock(unix.LOCK_EX) })
	if errors.Is(err, unix.EWOULDBLOCK) {
		return volume.Errorf(volume.ErrInUse, "another process is using the state file %s: wait for it or stop it", f.path)
	} else if err != nil {
		return fmt.Errorf("lock %s: %w", f.path, err)
	}
	if err := f.verify(); err != nil {
		return err
	}
	if f.opened, err = identify(int(f.file.Fd()), ""); err != nil {
		return err
	}
	f.db, err = bbolt.Open(f.path, 0o600, &bbolt.Options{OpenFile: func(string, int, fs.FileMode) (*os.File, error) { return f.file, nil }})
	if err != nil {
		return fmt.Errorf("open %s: %w", f.path, err)
	}
	if f.unlock, err = f.tradeLock(); err != nil {
		return errors.Join(err, f.db.Close())
	}
	return nil
}

// tradeLock gives up bbolt's exclusive lock, which its mapping would keep for as
// long as a killed process is stuck in the kernel. Two shared locks keep the next
// owner out in its place: one that ends with a kill, and one around each commit,
// which lasts while a write may still land.
func (f *File) tradeLock() (unlock func() error, err error) {
	second, err := os.Open(f.path)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(f.flock(unix.LOCK_SH), unix.Flock(int(second.Fd()), unix.LOCK_SH|unix.LOCK_NB), f.flock(unix.LOCK_UN)); err != nil {
		return nil, errors.Join(err, second.Close())
	}
	return filelock.Keep(second), nil
}

func (f *File) flock(how int) error { return unix.Flock(int(f.file.Fd()), how|unix.LOCK_NB) }

// verify refuses a file in which damage may hide a record. A record whose value
// alone is damaged is left for its reader to find.
func (f *File) verify() error {
	suspects := map[string]bool{}
	generation, damage, err := walk(f.file, func(key, value []byte) {
		if !record.Sound(key, value) {
			suspects[string(key)] = true
		}
	})
	if err == nil && damage == "" && len(suspects) > 0 {
		_, damage, err = walk(f.file, func(key, value []byte) {
			for _, vouched := range record.Vouches(string(key), value) {
				delete(suspects, vouched)
			}
		})
	}
	switch f.generation.Store(generation); {
	case err != nil:
		return fmt.Errorf("read %s: %w", f.path, err)
	case damage != "":
		return damaged(f.path, damage)
	case len(suspects) > 0:
		return damaged(f.path, fmt.Sprintf("has a damaged record at %.100q", slices.Min(slices.Collect(maps.Keys(suspects)))))
	}
	return nil
}

// Salvage returns the sound records that can still be reached in a damaged file.
func Salvage(path string) (entries []kv.Entry, generation uint64) {
	file, err := os.Open(path)
	if err != nil {
		return nil, 0
	}
	defer file.Close()
	generation, _, _ = walk(file, func(key, value []byte) {
		if record.Sound(key, value) {
			entries = append(entries, kv.Entry{Key: string(key), Value: bytes.Clone(value)})
		}
	})
	return entries, generation
}

// survives reports whether use ended without a panic or a memory fault.
func survives(use func()) (ok bool) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { ok = recover() == nil }()
	use()
	return true
}

// guard turns damage that came after [Open] into an error.
func (f *File) guard(use func() error) (err error) {
	if !survives(func() { err = use() }) {
		return damaged(f.path, "is damaged")
	}
	return err
}

func damaged(path, how string) error {
	return volume.Errorf(volume.ErrNeedsRepair, "the state file %s %s: %v", path, how, volume.Remedy{Action: volume.DoRebuild})
}

func writeError(path string, err error) error {
	switch {
	case err == nil || errors.Is(err, volume.ErrNeedsRepair):
		return err
	case noSpace(err):
		return volume.Errorf(volume.ErrNoSpace, "cannot write %s: %w: free some space on that disk", path, err)
	}
	return volume.Errorf(volume.ErrUnavailable, "cannot write %s: %w", path, err)
}
