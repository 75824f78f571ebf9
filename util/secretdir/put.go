package secretdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// staging holds a version that is not in place. No reference can name it.
const staging = ".new"

// Put makes or replaces a secret, durably and in one step: a reader or a crash
// sees all of the old version or all of the new. Folders get mode 0700 and
// files 0600.
func (d Dir) Put(ref string, values map[string]string) error {
	if err := checkRef(ref); err != nil {
		return err
	}
	if len(values) == 0 {
		return refuse(fs.ErrInvalid, "secret %s has no keys: give at least one", ref)
	}
	for key, value := range values {
		if !keyPattern.MatchString(key) || len(key) > unix.NAME_MAX {
			return refuse(fs.ErrInvalid, "secret %s has a key that cannot name a file: use letters, digits, '.', '_' and '-'", ref)
		}
		if len(value) > maxValue {
			return refuse(fs.ErrInvalid, "secret %s: key %s is over the limit of 1 MiB", ref, key)
		}
	}
	err := os.MkdirAll(string(d), 0o700)
	if err == nil {
		err = d.change(ref, func(root *os.Root, top *os.File) error {
			if err := stage(root, values); err != nil {
				return err
			}
			return swap(root, top, ref)
		})
	}
	if err != nil {
		return fmt.Errorf("store secret %s in %s: %w", ref, d, err)
	}
	return nil
}

// Remove deletes a secret in one step. One that is not there is a success.
func (d Dir) Remove(ref string) error {
	if err := checkRef(ref); err != nil {
		return err
	}
	err := d.change(ref, func(root *os.Root, _ *os.File) error {
		if err := root.Rename(ref, staging); err != nil {
			return err
		}
		return sync(root, path.Dir(ref))
	})
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove secret %s from %s: %w", ref, d, err)
	}
	return nil
}

// change runs work alone, and discards what it leaves in staging.
func (d Dir) change(ref string, work func(root *os.Root, top *os.File) error) error {
	root, err := os.OpenRoot(string(d))
	if err != nil {
		return err
	}
	defer root.Close()
	top, err := root.Open(".")
	if err != nil {
		return err
	}
	defer top.Close()
	if err := unix.Flock(int(top.Fd()), unix.LOCK_EX); err != nil {
		return err
	}
	// A killed writer may have left something staged.
	if err := errors.Join(checkReplaceable(root, ref), discardStaging(root)); err != nil {
		return err
	}
	return errors.Join(work(root, top), discardStaging(root), top.Sync())
}

// checkReplaceable refuses a folder that holds other secrets, or that
// Kubernetes keeps.
func checkReplaceable(root *os.Root, ref string) error {
	entries, err := fs.ReadDir(root.FS(), ref)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() || strings.HasPrefix(entry.Name(), "..") {
			return refuse(fs.ErrInvalid, "its folder is a namespace or a mounted secret: use another name")
		}
	}
	return err
}

func stage(root *os.Root, values map[string]string) error {
	if err := root.Mkdir(staging, 0o700); err != nil {
		return err
	}
	for key, value := range values {
		name := path.Join(staging, key)
		if err := root.WriteFile(name, []byte(value), 0o600); err != nil {
			return err
		}
		if err := sync(root, name); err != nil {
			return err
		}
	}
	return sync(root, staging)
}

// swap puts the staged folder in place, and any old version in its stead.
func swap(root *os.Root, top *os.File, ref string) error {
	if err := root.MkdirAll(path.Dir(ref), 0o700); err != nil {
		return err
	}
	parent, err := root.Open(path.Dir(ref))
	if err != nil {
		return err
	}
	defer parent.Close()
	from, to := int(top.Fd()), int(parent.Fd())
	err = unix.Renameat2(from, staging, to, path.Base(ref), unix.RENAME_EXCHANGE)
	if errors.Is(err, unix.ENOENT) {
		err = unix.Renameat(from, staging, to, path.Base(ref))
	}
	if err != nil {
		return err
	}
	return parent.Sync()
}

func discardStaging(root *os.Root) error {
	info, err := root.Lstat(staging)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && info.IsDir() { // not a link, whose target is someone else's
		entries, _ := fs.ReadDir(root.FS(), staging)
		for _, entry := range entries {
			_ = root.Remove(path.Join(staging, entry.Name())) // what stays fails the next line
		}
	}
	return root.Remove(staging)
}

func sync(root *os.Root, name string) error {
	file, err := root.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	return file.Sync()
}
