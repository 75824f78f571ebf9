package csi

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/durable"
)

// site is where the driver puts one volume on this node. It is noted in a file
// from before the first call that mounts until after the last that unmounts.
type site struct {
	// Staging and Target are paths on this node. Target is the global path,
	// except for raw block and under a path root.
	Staging string `json:"staging"`
	Target  string `json:"target"`
	// Published is what the driver put at Target; zero while that is uncertain.
	Published volume.GlobalMount `json:"published,omitzero"`
	// Standing lists the mount points that showed the volume before any claim
	// did. They are the driver's or the host's, and not users. The first is the
	// global path.
	Standing []string `json:"standing,omitempty"`
	// Workload is the one whose pod information the driver was given.
	Workload string `json:"workload,omitempty"`
	// Releasing says that the driver may have begun to take the volume down.
	Releasing bool `json:"releasing,omitempty"`

	file  string
	noted bool
	block bool
}

// siteOf returns the noted site of v, or else the one that it would get.
func (n nodeService) siteOf(v volume.Volume, globalPath string) (*site, error) {
	// By handle, so that a new volume never inherits from an old one of its name.
	key := fmt.Sprintf("%.12x", sha256.Sum256([]byte(v.Handle)))
	s := &site{file: filepath.Join(n.host.Dir, "sites", key), block: v.Block}
	if err := s.load(); err != nil || s.noted {
		return s, volume.NoEffect(err)
	}
	base := n.host.Dir
	if n.config.PathRoot != "" {
		base = filepath.Join(n.config.PathRoot, n.config.Name)
	}
	s.Staging, s.Target = filepath.Join(base, "staging", key), globalPath
	if v.Block || n.config.PathRoot != "" {
		s.Target = filepath.Join(base, "targets", key)
	}
	return s, nil
}

// has reports whether the driver has staged or published v here.
func (n nodeService) has(v volume.Volume) bool {
	s, err := n.siteOf(v, "")
	return err == nil && s.noted && (s.published() || s.staged())
}

// isMountedDisk reports whether v has a filesystem of its own here, which can be frozen.
func (n nodeService) isMountedDisk(v volume.Volume) bool {
	s, err := n.siteOf(v, "")
	return err == nil && !s.block && s.Published.Device.Number != 0
}

// load reads the site's file, if there is a sound one.
func (s *site) load() error {
	text, err := os.ReadFile(s.file)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if noted := *s; json.Unmarshal(text, &noted) == nil && filepath.IsAbs(noted.Staging) && filepath.IsAbs(noted.Target) {
		*s = noted
		s.noted = true
	}
	return nil
}

func (s *site) save() error {
	text, err := json.Marshal(s)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(s.file), 0o700)
	}
	if err == nil {
		err = durable.WriteFile(s.file, text)
	}
	s.noted = s.noted || err == nil
	return err
}

func (s *site) forget() error {
	s.Published, s.Standing, s.Releasing, s.noted = volume.GlobalMount{}, nil, false, false
	return cmp.Or(removeIfThere(s.file+durable.Draft), removeIfThere(s.file))
}

// look identifies what is at the target, or returns [volume.ErrNotFound].
func (s *site) look() (volume.GlobalMount, error) {
	if !s.block {
		return disk.Inspect(s.Target)
	}
	info, err := os.Stat(s.Target)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().Type() != fs.ModeDevice {
		return volume.GlobalMount{}, volume.Errorf(volume.ErrNotFound, "no block device is at %s", s.Target)
	}
	device, err := disk.Describe(s.Target)
	return volume.GlobalMount{Path: s.Target, Device: device}, err
}

// published reports whether anything at all is at the target.
func (s *site) published() bool {
	_, err := s.look()
	return !errors.Is(err, volume.ErrNotFound) || s.block && isMounted(s.Target)
}

// staged reports whether anything is mounted at the staging path, or just below
// it, where some drivers put the volume.
func (s *site) staged() bool {
	if isMounted(s.Staging) {
		return true
	}
	entries, _ := os.ReadDir(s.Staging)
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return isMounted(filepath.Join(s.Staging, entry.Name())) })
}

// shows reports whether found is what the driver published.
func (s *site) shows(found volume.GlobalMount) bool {
	known := s.Published
	if s.block {
		return known.Path != "" && found.Device.Number == known.Device.Number && found.Device.Sequence == known.Device.Sequence
	}
	return known.Path != "" && found.Number == known.Number && found.Inode == known.Inode
}

// forDriver returns the driver's name for a path on this node.
func (c Config) forDriver(path string) string {
	if c.DriverPathRoot != "" {
		if inside, err := filepath.Rel(c.PathRoot, path); err == nil && filepath.IsLocal(inside) {
			return filepath.Join(c.DriverPathRoot, inside)
		}
	}
	return path
}

// stagingFor returns the staging path to send, which is empty if the driver does not stage.
func (c Config) stagingFor(a *abilities, s *site) string {
	if !a.nodeHas(nodeCanStage) {
		return ""
	}
	return c.forDriver(s.Staging)
}

func isMounted(path string) bool {
	_, err := disk.Inspect(path)
	return !errors.Is(err, volume.ErrNotFound)
}

// removeIfThere removes a file or an empty directory, and never through a mount.
func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
