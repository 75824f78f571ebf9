// Package durable replaces files so that a crash or a power cut leaves either
// the old contents or the new.
package durable

import (
	"errors"
	"os"
	"path/filepath"
)

// Draft ends the name of a file that is still being written. The name is fixed,
// so that the next attempt replaces what a crash left.
const Draft = ".new"

// Replace has fill write and sync a draft, and then durably renames it to path.
// Calls for one path must not overlap.
func Replace(path string, fill func(draft string) error) error {
	if err := fill(path + Draft); err != nil {
		_ = os.Remove(path + Draft)
		return err
	}
	if err := os.Rename(path+Draft, path); err != nil {
		return err
	}
	return SyncDir(filepath.Dir(path))
}

// WriteFile is [Replace] for contents in memory. Only the owner may read the file.
func WriteFile(path string, data []byte) error {
	return Replace(path, func(draft string) error {
		file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		_, err = file.Write(data)
		return errors.Join(err, file.Sync(), file.Close())
	})
}

// SyncDir makes the names in a directory durable.
func SyncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
