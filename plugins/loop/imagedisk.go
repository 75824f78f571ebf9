package loop

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/durable"
)

// imageDisk knows whether the disk that holds the directory of images is
// mounted. While it is not, its bare mount point looks like a directory from
// which every image has gone, and would hide a new one when the disk returns.
type imageDisk struct {
	// dir is the directory of images, and private the plugin's own.
	dir, private string

	mu    sync.Mutex
	noted bool
}

// diskNote is kept in the private directory, for images on another mount.
type diskNote struct {
	Dir        string `json:"dir"`
	MountPoint string `json:"mount_point"`
	// Identity is the directory's. Another mount namespace may show the same
	// directory without that mount point.
	Identity string `json:"identity"`
}

func (d *imageDisk) notePath() string { return filepath.Join(d.private, "image-disk.json") }

// read returns the zero note if there is none for this directory.
func (d *imageDisk) read() (diskNote, error) {
	var note diskNote
	data, err := os.ReadFile(d.notePath())
	if errors.Is(err, fs.ErrNotExist) {
		return note, nil
	} else if err != nil {
		return note, classify(err)
	}
	if err := json.Unmarshal(data, &note); err != nil {
		return diskNote{}, volume.Errorf(volume.ErrUnavailable, "%s is damaged (%w): make sure that the disk of %s is mounted, and remove that file", d.notePath(), err, d.dir)
	}
	if note.Dir != d.dir {
		return diskNote{}, nil
	}
	return note, nil
}

// check fails, with no effect, while the disk is not mounted.
func (d *imageDisk) check() error {
	note, err := d.read()
	if err != nil || note.Dir == "" || isMountPoint(note.MountPoint) {
		return volume.NoEffect(err)
	}
	then, _ := parseIdentity(note.Identity)
	if now, err := identifyPath(d.dir); err == nil && now.inode == then.inode && then.couldBe(now) {
		return nil
	}
	return volume.NoEffect(volume.Errorf(volume.ErrUnavailable,
		"the disk that holds the images in %s is not mounted: mount it at %s, or remove %s if the images have left it for good", d.dir, note.MountPoint, d.notePath()))
}

// explain replaces the error for a missing image if its disk is what is missing.
func (d *imageDisk) explain(err error) error {
	if errors.Is(err, volume.ErrNotFound) {
		if away := d.check(); away != nil {
			return away
		}
	}
	return err
}

// remember notes where the directory is mounted, if it exists. A later call
// does nothing unless again is set.
func (d *imageDisk) remember(again bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.noted && !again {
		return nil
	}
	d.noted = true
	if err := d.check(); err != nil {
		return err
	}
	point, err := filepath.EvalSymlinks(d.dir)
	if err != nil {
		return nil //nolint:nilerr // whoever needs the directory says what is wrong with it
	}
	for point != "/" && !isMountPoint(point) {
		point = filepath.Dir(point)
	}
	// A mount that holds the note too cannot go without it.
	if private, _ := filepath.EvalSymlinks(d.private); point == "/" || strings.HasPrefix(private+"/", point+"/") {
		return nil
	}
	id, err := identifyPath(d.dir)
	if err != nil {
		return err
	}
	note := diskNote{d.dir, point, id.String()}
	if old, _ := d.read(); old == note {
		return nil
	}
	data, err := json.Marshal(note)
	if err == nil {
		err = durable.WriteFile(d.notePath(), data)
	}
	return classify(err)
}

func isMountPoint(path string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_TYPE, &stat)
	return err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}

func identifyPath(path string) (identity, error) {
	dir, err := os.OpenFile(path, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if err != nil {
		return identity{}, err
	}
	defer dir.Close()
	return identify(dir)
}

// checkGone looks for evidence that a missing image was removed, and is not just
// out of sight: its tags are left, or its directory is on the image's filesystem.
func checkGone(vol volume.Volume) error {
	now, err := identifyPath(filepath.Dir(vol.Handle))
	then, known := parseIdentity(vol.Identity)
	if err == nil && (!known || then.filesystem == now.filesystem || readTags(vol.Handle).Token != "") {
		return nil
	}
	const cause = "there is no telling if the image %s is gone, since its directory is missing or on another filesystem than it was: mount its disk"
	if vol.Name == "" { // a snapshot
		return volume.NoEffect(volume.Errorf(volume.ErrUnavailable, cause+", or make the directory if that is lost for good", vol.Handle))
	}
	return volume.NoEffect(volume.Errorf(volume.ErrUnavailable, cause+", or %v if that is lost for good", vol.Handle, volume.Remedy{Action: volume.DoForget, Volume: vol.Name}))
}
