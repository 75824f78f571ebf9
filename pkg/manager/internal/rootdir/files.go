package rootdir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/durable"
)

// Identity says whose root this is. It is kept apart from the state file, so
// that it survives that file's loss.
type Identity struct {
	Version int    `json:"version"`
	ID      string `json:"id"`
	Node    string `json:"node"`
	// Clustered says that the catalog is in a cluster, and Cluster in which,
	// once that has been reached.
	Clustered bool   `json:"clustered,omitempty"`
	Cluster   string `json:"cluster,omitempty"`
	// Path is where the root was when it was last opened or rebuilt.
	Path string `json:"path,omitempty"`
}

func (d *Dir) identityFile() string { return d.join("identity") }

// Identity returns the root's identity, or a zero one if it has none yet.
func (d *Dir) Identity() (Identity, error) {
	identity, err := read[Identity](d.identityFile())
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{}, nil
	} else if err != nil {
		return Identity{}, err
	}
	return *identity, record.CheckVersion("the root "+d.Path, identity.Version)
}

// SetIdentity stores the root's identity, with at least the present version.
func (d *Dir) SetIdentity(identity Identity) error {
	identity.Version = max(identity.Version, record.Version)
	err := write(d.identityFile(), identity)
	if identity.Path = ""; errors.Is(err, volume.ErrNoSpace) {
		// The first release noted no path. Adding one can wait, so that a delete can make room.
		if stored, _ := d.Identity(); stored == identity {
			return nil
		}
	}
	return err
}

// SetReceipt stores the receipt for a volume's or a snapshot's id.
func (d *Dir) SetReceipt(id string, receipt record.Receipt) error {
	return write(d.join("receipts", id), receipt)
}

// DropReceipt removes a receipt, if there is one.
func (d *Dir) DropReceipt(id string) error {
	path := d.join("receipts", id)
	_ = os.Remove(path + durable.Draft) // left by a crash
	if err := os.Remove(path); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}

// Receipt returns the receipt for a volume's or a snapshot's id, or nil if there is none.
func (d *Dir) Receipt(id string) (*record.Receipt, error) {
	receipt, err := read[record.Receipt](d.join("receipts", id))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return receipt, err
}

// Receipts returns the readable receipts by id, and an error for each other one.
func (d *Dir) Receipts() (map[string]record.Receipt, []error) {
	files, err := os.ReadDir(d.join("receipts"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, []error{err}
	}
	receipts := map[string]record.Receipt{}
	var failures []error
	for _, file := range files {
		if strings.HasSuffix(file.Name(), durable.Draft) {
			continue
		}
		if receipt, err := read[record.Receipt](d.join("receipts", file.Name())); err != nil {
			failures = append(failures, err)
		} else {
			receipts[file.Name()] = *receipt
		}
	}
	return receipts, failures
}

func read[T any](path string) (*T, error) {
	stored, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return record.Decode[T](filepath.Base(path), stored)
}

func write[T any](path string, value T) error {
	err := makeDurably(filepath.Dir(path), 0o700)
	if err == nil {
		err = durable.WriteFile(path, record.Encode(filepath.Base(path), value))
	}
	if errors.Is(err, unix.ENOSPC) {
		return volume.Errorf(volume.ErrNoSpace, "cannot write %s: no space left on device: free some space on that disk", path)
	}
	return err
}

// makeDurably is os.MkdirAll for directories that must survive a power cut.
func makeDurably(path string, mode fs.FileMode) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeDurably(filepath.Dir(path), mode); err != nil {
		return err
	}
	if err := os.Mkdir(path, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return errors.Join(os.Chmod(path, mode), durable.SyncDir(filepath.Dir(path)))
}
