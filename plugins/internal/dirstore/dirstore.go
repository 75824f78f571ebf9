// Package dirstore keeps volumes as the directories of one directory, for the
// dir and nfs plugins. It works by descriptor, follows no symbolic link and
// crosses no mount.
package dirstore

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
	"github.com/berth-volumes/berth/plugins/internal/token"
	"github.com/berth-volumes/berth/util/durable"
)

// Store is an open directory, whose name is for messages. What Berth makes there is
// named NAME.TOKEN, so a new volume never meets an old one.
type Store struct{ *os.File }

// These follow a directory's name.
const (
	noteSuffix = ".berth"
	// partialSuffix marks a directory that is being made or removed.
	partialSuffix = ".partial"
)

// note is kept beside each directory that Berth made.
type note struct {
	Tags volume.Tags `json:"tags"`
	Size int64       `json:"size"`
}

// nameFor returns the name of the directory with the given tags.
func nameFor(tags volume.Tags) (string, error) {
	if err := token.Check(tags.Token); err != nil {
		return "", err
	}
	return fmt.Sprintf("%.128s.%s", tags.Name, tags.Token), volume.CheckName("volume", tags.Name)
}

func (s Store) fd() int { return int(s.Fd()) }

func (s Store) path(name string) string { return filepath.Join(s.Name(), name) }

func fdPath(fd int, name string) string { return "/proc/self/fd/" + strconv.Itoa(fd) + "/" + name }

// failed describes and classes a system call's error.
func failed(err error, op, path string) error {
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return hostfs.Classify(&fs.PathError{Op: op, Path: path, Err: errno})
	}
	return err
}

// Open opens the directory at a relative path, or returns [volume.ErrNotFound].
func (s Store) Open(name string) (*os.File, error) {
	fd, err := unix.Openat2(s.fd(), name, &unix.OpenHow{
		Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	})
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ESTALE):
		return nil, volume.Errorf(volume.ErrNotFound, "the directory %s does not exist", s.path(name))
	case errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ELOOP):
		return nil, volume.Errorf(volume.ErrInvalid, "%s is a file or a symbolic link, and a volume must be a directory", s.path(name))
	case err != nil:
		return nil, failed(err, "open", s.path(name))
	}
	return os.NewFile(uintptr(fd), s.path(name)), nil
}

// Create makes the directory with the given tags, whole or not at all, and returns
// its name. Fill may be nil, and is not called if an earlier attempt came to its end.
func (s Store) Create(ctx context.Context, tags volume.Tags, size int64, fill func(*os.File) error) (string, error) {
	name, err := nameFor(tags)
	if err != nil {
		return "", err
	}
	dir, err := s.Open(name)
	if err == nil {
		dir.Close()
	} else if errors.Is(err, volume.ErrNotFound) {
		if err = s.build(ctx, name, note{tags, size}, fill); err != nil {
			_ = s.removeRemains(ctx, name) // Delete by token tries again
		}
	}
	if err != nil {
		return "", err
	}
	return name, failed(s.Sync(), "sync", s.Name())
}

func (s Store) build(ctx context.Context, name string, n note, fill func(*os.File) error) error {
	partial := name + partialSuffix
	if err := s.removeTree(ctx, partial); err != nil {
		return err
	}
	if err := s.writeNote(name, n); err != nil {
		return err
	}
	if err := unix.Mkdirat(s.fd(), partial, 0o700); err != nil {
		return failed(err, "make", s.path(partial))
	}
	dir, err := s.Open(partial)
	if err != nil {
		return err
	}
	defer dir.Close()
	if err = dir.Chmod(0o755); err == nil && fill != nil {
		err = fill(dir)
	}
	if err == nil {
		err = dir.Sync()
	}
	if err != nil {
		return hostfs.Classify(err)
	}
	return failed(unix.Renameat(s.fd(), partial, s.fd(), name), "rename", dir.Name())
}

func (s Store) writeNote(name string, n note) error {
	text, err := json.Marshal(n)
	if err == nil {
		err = durable.WriteFile(fdPath(s.fd(), name+noteSuffix), text)
	}
	return failed(err, "write", s.path(name+noteSuffix))
}

// readNote returns the zero note for a directory that Berth did not make.
func (s Store) readNote(name string) (note, error) {
	fd, err := unix.Openat(s.fd(), name+noteSuffix, unix.O_RDONLY|unix.O_NOFOLLOW|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if slices.Contains([]error{unix.ENOENT, unix.ELOOP, unix.ENAMETOOLONG}, err) {
		return note{}, nil
	} else if err != nil {
		return note{}, failed(err, "open", s.path(name+noteSuffix))
	}
	file := os.NewFile(uintptr(fd), name)
	defer file.Close()
	var n note
	if json.NewDecoder(io.LimitReader(file, 16<<10)).Decode(&n) == nil && isNameOf(name, n.Tags.Token) {
		return n, nil
	}
	return note{}, nil
}

func isNameOf(name, token string) bool { return token != "" && strings.HasSuffix(name, "."+token) }

// Grow notes a larger size for a directory that Berth made, and returns the size on
// note. Apply may be nil. It gets that size first.
func (s Store) Grow(name string, size int64, apply func(int64) error) (int64, error) {
	n, err := s.readNote(name)
	if err != nil {
		return 0, err
	} else if n.Tags.Token == "" {
		return 0, volume.Errorf(volume.ErrUnsupported, "%s was imported, and has no size to change: it holds as much as its filesystem does", s.path(name))
	}
	if n.Size = max(n.Size, size); apply != nil {
		err = apply(n.Size)
	}
	if err != nil {
		return 0, err
	}
	return n.Size, s.writeNote(name, n)
}

// SetTags notes the volume's tags, if its directory was made with their token.
func (s Store) SetTags(name string, vol volume.Volume) error {
	found, err := s.Validate(name, vol)
	if err != nil || found.Tags.Token == "" || found.Tags.Token != vol.Tags.Token {
		return err
	}
	return s.writeNote(name, note{vol.Tags, found.Size})
}

// Capacity returns the room on the store's filesystem.
func (s Store) Capacity() (volume.Capacity, error) {
	room, err := hostfs.Capacity(fdPath(s.fd(), ""))
	return room, failed(err, "statfs", s.Name())
}

func (s Store) entries() ([]fs.DirEntry, error) {
	entries, err := os.ReadDir(fdPath(s.fd(), ""))
	return entries, failed(err, "read", s.Name())
}

// Find returns the name that the directory with the token has or was to have, or
// "" if there is no trace of it.
func (s Store) Find(token string) (string, error) {
	entries, err := s.entries()
	for _, entry := range entries {
		name := entry.Name()
		for _, suffix := range []string{durable.Draft, noteSuffix, partialSuffix} {
			name = strings.TrimSuffix(name, suffix)
		}
		if isNameOf(name, token) {
			return name, nil
		}
	}
	return "", err
}

// List returns a page of the directories, each as [Store.Describe] does. It leaves
// out those that are hidden, unfinished, or named in skip.
func (s Store) List(ctx context.Context, req volume.ListRequest, skip ...string) (volume.ListResult, error) {
	entries, err := s.entries()
	if err != nil {
		return volume.ListResult{}, err
	}
	var result volume.ListResult
	for _, entry := range entries {
		name := entry.Name()
		if name <= req.PageToken || !entry.IsDir() || name[0] == '.' || name == "lost+found" || strings.HasSuffix(name, partialSuffix) || slices.Contains(skip, name) {
			continue
		}
		if n := len(result.Volumes); n > 0 && n == req.PageSize {
			result.NextPageToken = result.Volumes[n-1].Handle
			break
		}
		vol, err := s.Describe(name)
		if errors.Is(err, volume.ErrNotFound) {
			continue // deleted meanwhile
		} else if err = cmp.Or(err, ctx.Err()); err != nil {
			return volume.ListResult{}, err
		}
		vol.Name = cmp.Or(vol.Tags.Name, name)
		result.Volumes = append(result.Volumes, vol)
	}
	return result, nil
}

// Remove destroys the volume's directory, or finishes an earlier attempt. Check may
// be nil. It sees the directory first, and may refuse.
func (s Store) Remove(ctx context.Context, name string, vol volume.Volume, check func(*os.File) error) error {
	dir, err := s.OpenVolume(name, vol)
	if err == nil {
		defer dir.Close()
		if err = s.checkNoMounts(name); err == nil && check != nil {
			err = check(dir)
		}
		if err != nil {
			return volume.NoEffect(err)
		}
		// The new name keeps half of a volume from being mounted.
		if !isNameOf(name, vol.Tags.Token) {
			err = s.removeTree(ctx, name)
		} else if err := unix.Renameat(s.fd(), name, s.fd(), name+partialSuffix); err != nil {
			return failed(err, "rename", dir.Name())
		}
	} else if errors.Is(err, volume.ErrNotFound) {
		err = nil
	} else {
		return volume.NoEffect(err)
	}
	if err == nil && isNameOf(name, vol.Tags.Token) {
		err = s.removeRemains(ctx, name)
	}
	if err == nil {
		err = failed(s.Sync(), "sync", s.Name())
	}
	if err != nil && ctx.Err() == nil && !errors.Is(err, volume.ErrUnavailable) {
		return errors.New(err.Error()) // most classes would say that the volume is intact
	}
	return err
}

// removeRemains removes what lies beside a directory that Berth made.
func (s Store) removeRemains(ctx context.Context, name string) error {
	if err := s.removeTree(ctx, name+partialSuffix); err != nil {
		return err
	}
	for _, file := range []string{name + noteSuffix + durable.Draft, name + noteSuffix} {
		if err := unix.Unlinkat(s.fd(), file, 0); err != nil && !errors.Is(err, unix.ENOENT) {
			return failed(err, "remove", s.path(file))
		}
	}
	return nil
}
