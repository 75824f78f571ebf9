package sparse

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/berth-volumes/berth/pkg/volume"
)

// grantOf names a file's grant: a symbolic link whose text is the holder's id.
// Making one either takes the volume or fails, and it outlives a reboot.
func grantOf(file string) string { return file + ".node" }

// Attach succeeds for the node that has the grant already.
func (p *Plugin) Attach(_ context.Context, req volume.AttachRequest) (volume.Attachment, error) {
	file, err := p.open(req.Volume.Handle, os.O_RDONLY)
	if err != nil {
		return volume.Attachment{}, volume.NoEffect(err)
	}
	defer file.Close()
	if err := os.Symlink(req.NodeID, grantOf(file.Name())); err != nil && !errors.Is(err, fs.ErrExist) {
		return volume.Attachment{}, err
	}
	holder, err := os.Readlink(grantOf(file.Name()))
	if err == nil && holder != req.NodeID {
		return volume.Attachment{}, volume.Errorf(volume.ErrConflict, "node %s has it attached: release it there", holder)
	}
	return volume.Attachment{}, errors.Join(err, p.syncDir())
}

// Detach also follows an Attach that was refused, so the grant may be another node's.
func (p *Plugin) Detach(_ context.Context, req volume.DetachRequest) error {
	grant := grantOf(p.path(req.Volume.Handle))
	switch holder, err := os.Readlink(grant); {
	case errors.Is(err, fs.ErrNotExist), err == nil && holder != req.NodeID:
		return nil
	case err != nil:
		return err
	}
	return errors.Join(os.Remove(grant), p.syncDir())
}
