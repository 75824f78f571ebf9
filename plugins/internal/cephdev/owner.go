package cephdev

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/berth-volumes/berth/pkg/volume"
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
		err = volume.Errorf(volume.ErrNeedsRepair, "%s is empty: remove it, and use --take-over for the images that this node held", path)
	}
	return id, err
}

// createDurably makes a file appear whole, unless another call made it first.
func createDurably(path, text string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	file, err := os.CreateTemp(dir.Name(), ".owner-")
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
	return dir.Sync()
}
