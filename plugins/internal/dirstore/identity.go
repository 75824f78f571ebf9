package dirstore

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
)

// A disk that is not mounted leaves a bare mount point, which looks like an empty
// volume, or like a store from which every volume has gone. So a volume's Context
// has the identities of its directory and of that one's parent, under these keys.
const (
	directoryKey = "directory"
	parentKey    = "parent"
)

// Describe returns the volume in a directory. Its Handle is the name, and its
// Identity holds on this host.
func (s Store) Describe(name string) (volume.Volume, error) {
	dir, err := s.Open(name)
	if err != nil {
		return volume.Volume{}, err
	}
	defer dir.Close()
	own, ownErr := hostfs.Identify(dir)
	parent, parentErr := hostfs.Identify(s.File)
	n, err := s.readNote(name)
	return volume.Volume{
		Handle: name, Identity: own.String(), Size: n.Size, Tags: n.Tags,
		Context: map[string]string{directoryKey: own.String(), parentKey: parent.String()},
	}, errors.Join(err, ownErr, parentErr)
}

// Validate is Describe for a [volume.Validator]. A known volume is missing if
// another directory has its place.
func (s Store) Validate(name string, known volume.Volume) (volume.Volume, error) {
	dir, err := s.OpenVolume(name, known)
	if errors.Is(err, volume.ErrConflict) {
		return volume.Volume{}, volume.Errorf(volume.ErrNotFound, "%s", err.Error())
	} else if errors.Is(err, volume.ErrNotFound) && unix.Faccessat(s.fd(), name+partialSuffix, unix.F_OK, 0) == nil {
		// If this passed for gone, the rest of its files would stay for good.
		return volume.Volume{}, volume.Errorf(volume.ErrConflict, "it is partly deleted, and the rest is in %s: %v again", s.path(name+partialSuffix), volume.DoDelete.On(known.Name))
	} else if err != nil {
		return volume.Volume{}, err
	}
	dir.Close()
	return s.Describe(name)
}

// OpenVolume opens the volume's own directory and no other. It returns
// [volume.ErrNotFound] only on evidence that the directory was removed.
func (s Store) OpenVolume(name string, vol volume.Volume) (*os.File, error) {
	dir, err := s.Open(name)
	if errors.Is(err, volume.ErrNotFound) {
		parent, known := hostfs.ParseIdentity(vol.Context[parentKey])
		now, _ := hostfs.Identify(s.File)
		if n, _ := s.readNote(name); known && !same(parent, now) && n.Tags.Token == "" {
			return nil, OutOfSight(s.path(name), vol)
		}
	}
	then, known := hostfs.ParseIdentity(vol.Context[directoryKey])
	// A name with the token in it stays the volume's through a move to another disk.
	if err != nil || !known || isNameOf(name, vol.Tags.Token) {
		return dir, err
	}
	now, err := hostfs.Identify(dir)
	if err == nil && same(then, now) {
		return dir, nil
	}
	dir.Close()
	if err != nil {
		return nil, hostfs.Classify(err)
	} else if then.Filesystem != now.Filesystem {
		return nil, OutOfSight(dir.Name(), vol)
	}
	return nil, volume.Errorf(volume.ErrConflict, "another directory has taken the place of %s: put it back, or %v and import that one", dir.Name(), volume.DoForget.On(vol.Name))
}

func same(a, b hostfs.Identity) bool { return a.Inode == b.Inode && a.CouldBe(b) }

// OutOfSight is the error for a directory that may be on a disk that is not mounted.
func OutOfSight(path string, vol volume.Volume) error {
	return volume.NoEffect(volume.Errorf(volume.ErrUnavailable,
		"the directory %s is not where it was, as when its disk is not mounted: mount that disk, or %v if it is lost for good", path, volume.DoForget.On(vol.Name)))
}

// CheckOutside refuses a relative path that leads into a directory that Berth made,
// or to an unfinished one. It would go when that one is deleted.
func (s Store) CheckOutside(path string) error {
	first, _, inside := strings.Cut(path, "/")
	n, err := s.readNote(strings.TrimSuffix(first, partialSuffix))
	if n.Tags.Token != "" && (inside || strings.HasSuffix(first, partialSuffix)) {
		return volume.Errorf(volume.ErrInvalid, "%s is a part of volume %s: give a claim of that volume a sub-path", s.path(path), n.Tags.Name)
	}
	return err
}
