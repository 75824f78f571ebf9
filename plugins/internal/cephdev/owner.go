package cephdev

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/durable"
)

// ownerID returns the random name under which a root holds images, making it
// on first use. Host names will not do: two roots or two machines may share one.
func ownerID(dir string) (string, error) {
	path := filepath.Join(dir, "owner")
	id, err := readAttribute(path)
	if errors.Is(err, fs.ErrNotExist) {
		if err = createDurably(path, rand.Text()+"\n"); err == nil {
			id, err = readAttribute(path)
		}
	}
	if err == nil && id == "" {
		err = volume.Errorf(volume.ErrNeedsRepair, "%s is empty: remove it, and for each image that this node held, %v", path, volume.Remedy{Action: volume.DoTakeOver})
	}
	return id, err
}

// createDurably makes a file appear whole, unless another call made it first.
// It links, because a rename would replace an id that is already in use.
func createDurably(path, text string) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".owner-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.WriteString(text)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Link(file.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}
