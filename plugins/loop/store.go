package loop

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
	"github.com/berth-volumes/berth/plugins/internal/token"
	"github.com/berth-volumes/berth/util/durable"
)

// store is a directory of images, each named NAME.TOKEN.img. With the token in
// the name, a new image never meets an old one, and needs no index to be found.
type store string

const (
	imageSuffix = ".img"
	// These follow an image's full name.
	tagsSuffix    = ".tags"
	partialSuffix = ".partial"
)

func (p *Plugin) volumes() store   { return store(p.config.Dir) }
func (p *Plugin) snapshots() store { return store(filepath.Join(p.config.Dir, "snapshots")) }

// create is [store.create] on the disk that the images belong on.
func (p *Plugin) create(in store, tags volume.Tags, fill func(*os.File) error) (string, error) {
	err := p.imageDisk.Check()
	if err == nil {
		err = hostfs.Classify(hostfs.MakeDir(p.config.Dir))
	}
	if err == nil {
		err = p.imageDisk.Remember(true)
	}
	if err != nil {
		return "", volume.NoEffect(err)
	}
	return in.create(tags, fill)
}

// create makes the image with the given tags, whole or not at all, and returns
// its canonical path. Fill is not called if an earlier attempt came to its end.
func (s store) create(tags volume.Tags, fill func(*os.File) error) (string, error) {
	if err := token.Check(tags.Token); err != nil {
		return "", err
	}
	if err := volume.CheckName("volume", tags.Name); err != nil {
		return "", err
	}
	if err := hostfs.MakeDir(string(s)); err != nil {
		return "", hostfs.Classify(err)
	}
	dir, err := filepath.EvalSymlinks(string(s))
	if err != nil {
		return "", hostfs.Classify(err)
	}
	path := filepath.Join(dir, fmt.Sprintf("%.128s.%s%s", tags.Name, tags.Token, imageSuffix))
	if _, err = os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		if err = writeImage(path, tags, fill); err != nil {
			_ = removeFiles(path+partialSuffix, path+tagsSuffix) // Delete by token tries again
		}
	}
	if err == nil {
		err = durable.SyncDir(dir)
	}
	return path, hostfs.Classify(err)
}

func writeImage(path string, tags volume.Tags, fill func(*os.File) error) error {
	// A file of its own, because not every filesystem has extended attributes.
	err := writeTags(path+tagsSuffix, tags)
	if err != nil {
		return err
	}
	err = writeFile(path+partialSuffix, func(file *os.File) error {
		_ = unix.Fsetxattr(int(file.Fd()), tokenAttr, []byte(tags.Token), 0)
		return fill(file)
	})
	if err != nil {
		return err
	}
	return os.Rename(path+partialSuffix, path)
}

// writeFile makes a durable file, in place of an interrupted attempt's.
func writeFile(path string, fill func(*os.File) error) error {
	if err := removeFiles(path); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	defer dropCache(file)
	if err := fill(file); err != nil {
		return err
	}
	return file.Sync()
}

func writeTags(path string, tags volume.Tags) error {
	return writeFile(path, func(file *os.File) error { return json.NewEncoder(file).Encode(tags) })
}

// readTags returns an image's tags, or none if Berth did not make it.
func readTags(image string) volume.Tags {
	file, err := openImage(image+tagsSuffix, os.O_RDONLY)
	if err != nil {
		return volume.Tags{}
	}
	defer file.Close()
	var tags volume.Tags
	if json.NewDecoder(io.LimitReader(file, 16<<10)).Decode(&tags) != nil || !strings.HasSuffix(image, "."+tags.Token+imageSuffix) {
		return volume.Tags{}
	}
	return tags
}

// entries returns the store's canonical path and its files, sorted by name.
func (s store) entries() (string, []fs.DirEntry, error) {
	dir, err := filepath.EvalSymlinks(string(s))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil, nil
	} else if err != nil {
		return "", nil, hostfs.Classify(err)
	}
	entries, err := os.ReadDir(dir)
	return dir, entries, hostfs.Classify(err)
}

// find returns the path that the image with the token has or was to have, or ""
// if there is no trace of it.
func (s store) find(id string) (string, error) {
	if token.Check(id) != nil {
		return "", nil
	}
	dir, entries, err := s.entries()
	for _, entry := range entries {
		name := strings.TrimSuffix(strings.TrimSuffix(entry.Name(), tagsSuffix), partialSuffix)
		if strings.HasSuffix(name, "."+id+imageSuffix) {
			return filepath.Join(dir, name), nil
		}
	}
	return "", err
}

// remove deletes an image durably, and with it the files that create put beside it.
func remove(path, token string) error {
	paths := []string{path}
	if token != "" && strings.HasSuffix(path, "."+token+imageSuffix) {
		paths = append(paths, path+partialSuffix, path+tagsSuffix+durable.Draft, path+tagsSuffix)
	}
	err := removeFiles(paths...)
	if err == nil {
		err = durable.SyncDir(filepath.Dir(path))
	}
	if hostfs.IsAbsent(err) {
		return nil
	}
	return hostfs.Classify(err)
}

func removeFiles(paths ...string) error {
	for _, path := range paths {
		if err := unix.Unlink(path); err != nil && !hostfs.IsAbsent(err) {
			return &fs.PathError{Op: "remove", Path: path, Err: err}
		}
	}
	return nil
}
