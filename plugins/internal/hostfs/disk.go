package hostfs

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

// Disk knows whether the disk that holds a directory of volumes is
// mounted. While it is not, its bare mount point looks like a directory from
// which every volume has gone, and would hide a new one when the disk returns.
type Disk struct {
	Dir string
	// Note is a file in the plugin's private directory.
	Note string
	// Holds says in messages what Dir is for, such as "images".
	Holds string

	mu    sync.Mutex
	noted bool
}

// diskNote is kept in the private directory, for volumes on another mount.
type diskNote struct {
	Dir        string `json:"dir"`
	MountPoint string `json:"mount_point"`
	// Identity is the directory's. Another mount namespace may show the same
	// directory without that mount point.
	Identity string `json:"identity"`
}

// read returns the zero note if there is none for this directory.
func (d *Disk) read() (diskNote, error) {
	var note diskNote
	data, err := os.ReadFile(d.Note)
	if errors.Is(err, fs.ErrNotExist) {
		return note, nil
	} else if err != nil {
		return note, Classify(err)
	}
	if err := json.Unmarshal(data, &note); err != nil {
		return diskNote{}, volume.Errorf(volume.ErrConflict, "%s is damaged (%w): make sure that the disk of %s is mounted, and remove that file", d.Note, err, d.Dir)
	}
	if note.Dir != d.Dir {
		return diskNote{}, nil
	}
	return note, nil
}

// Check fails, with no effect, while the disk is not mounted.
func (d *Disk) Check() error {
	note, err := d.read()
	if err != nil || note.Dir == "" || isMountPoint(note.MountPoint) {
		return volume.NoEffect(err)
	}
	then, _ := ParseIdentity(note.Identity)
	if now, err := IdentifyPath(d.Dir); err == nil && now.Inode == then.Inode && then.CouldBe(now) {
		return nil
	}
	return volume.NoEffect(volume.Errorf(volume.ErrUnavailable,
		"the disk that holds the %s in %s is not mounted: mount it at %s, or remove %s if the %[1]s have left it for good", d.Holds, d.Dir, note.MountPoint, d.Note))
}

// CheckWritable is [Disk.Check], and also fails if nothing can be made in the directory.
func (d *Disk) CheckWritable() error {
	if err := d.Check(); err != nil {
		return err
	}
	dir := NearestDir(d.Dir)
	// The "." makes a file in the directory's place an error.
	if err := unix.Faccessat(unix.AT_FDCWD, dir+"/.", unix.W_OK, unix.AT_EACCESS); err != nil {
		return volume.Errorf(volume.ErrUnavailable, "cannot make %s in %s: %w", d.Holds, dir, err)
	}
	return nil
}

// Explain replaces the error for a missing volume if its disk is what is missing.
func (d *Disk) Explain(err error) error {
	if errors.Is(err, volume.ErrNotFound) {
		if away := d.Check(); away != nil {
			return away
		}
	}
	return err
}

// Remember notes where the directory is mounted, if it exists. A later call
// does nothing unless again is set.
func (d *Disk) Remember(again bool) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.noted && !again {
		return nil
	}
	d.noted = true
	if err := d.Check(); err != nil {
		return err
	}
	point, err := filepath.EvalSymlinks(d.Dir)
	if err != nil {
		return nil //nolint:nilerr // whoever needs the directory says what is wrong with it
	}
	for point != "/" && !isMountPoint(point) {
		point = filepath.Dir(point)
	}
	// A mount that holds the note too cannot go without it.
	if private, _ := filepath.EvalSymlinks(filepath.Dir(d.Note)); point == "/" || strings.HasPrefix(private+"/", point+"/") {
		return nil
	}
	id, err := IdentifyPath(d.Dir)
	if err != nil {
		return err
	}
	note := diskNote{d.Dir, point, id.String()}
	if old, _ := d.read(); old == note {
		return nil
	}
	data, err := json.Marshal(note)
	if err == nil {
		err = durable.WriteFile(d.Note, data)
	}
	return Classify(err)
}

func isMountPoint(path string) bool {
	var stat unix.Statx_t
	err := unix.Statx(unix.AT_FDCWD, path, 0, unix.STATX_TYPE, &stat)
	return err == nil && stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0
}
