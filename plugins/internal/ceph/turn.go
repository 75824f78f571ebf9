package ceph

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// turn is the right to change one image from this node: a locked file, which
// holds the address of the client at work and is removed when there is none.
type turn struct{ file *os.File }

// FileName turns free text into a name that is safe in a path.
func FileName(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}

func awaitTurn(ctx context.Context, dir string, image Image) (*turn, error) {
	path := filepath.Join(dir, "calls", FileName(image.String()))
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	var own *turn
	err := Await(ctx, func() (_ bool, err error) {
		own, err = tryTurn(path)
		return own != nil, err
	})
	return own, err
}

// tryTurn returns nil if another call has the turn, or has just removed its file.
func tryTurn(path string) (*turn, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err = unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err == nil {
		err = unix.Fstat(int(file.Fd()), &stat)
	}
	if err == nil && stat.Nlink > 0 {
		return &turn{file}, nil
	}
	_ = file.Close()
	if err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return nil, nil
}

func (t *turn) client() string {
	address, _ := io.ReadAll(io.NewSectionReader(t.file, 0, 256))
	return string(address)
}

// setClient does not sync: by the end of a reboot the client has timed out.
func (t *turn) setClient(address string) error {
	if err := t.file.Truncate(0); err != nil {
		return err
	}
	_, err := t.file.WriteAt([]byte(address), 0)
	return err
}

func (t *turn) end() {
	if t.client() == "" {
		_ = os.Remove(t.file.Name())
	}
	_ = t.file.Close()
}
