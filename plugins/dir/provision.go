package dir

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/dirstore"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
)

// Provision implements [volume.Provisioner].
func (p *Plugin) Provision(ctx context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	size, err := hostfs.RoundSize(req.Size)
	// The copy of a directory that has no size has none either.
	if err != nil && (req.Size != 0 || req.Snapshot == nil && req.Clone == nil) {
		return volume.Volume{}, err
	}
	return p.create(ctx, p.config.Dir, req.Tags, size, func(dir *os.File) (err error) {
		if p.hasQuotas() {
			err = assignProject(dir)
		}
		switch {
		case err != nil:
		case req.Snapshot != nil:
			err = p.copy(ctx, dir, volume.Volume{Handle: req.Snapshot.Handle})
		case req.Clone != nil:
			err = p.copy(ctx, dir, *req.Clone)
		}
		if err != nil {
			return err
		}
		return setLimit(dir, size)
	})
}

// create makes a volume or a snapshot, on the disk that it belongs on.
func (p *Plugin) create(ctx context.Context, in string, tags volume.Tags, size int64, fill func(*os.File) error) (volume.Volume, error) {
	err := p.disk.Check()
	if err == nil {
		err = hostfs.Classify(hostfs.MakeDir(in))
	}
	if err == nil {
		err = p.disk.Remember(true)
	}
	var store dirstore.Store
	if err == nil {
		store, err = openStore(in)
	}
	if err != nil {
		return volume.Volume{}, volume.NoEffect(err)
	}
	defer store.Close()
	name, err := store.Create(ctx, tags, size, fill)
	if err != nil {
		return volume.Volume{}, err
	}
	made, err := store.Describe(name)
	made.Handle = filepath.Join(store.Name(), name)
	return made, err
}

func (p *Plugin) copy(ctx context.Context, to *os.File, from volume.Volume) error {
	return p.withDirectory(from, func(store dirstore.Store, name string, _ *os.File) error { return store.Copy(ctx, to, name) })
}

func (p *Plugin) withDirectory(vol volume.Volume, use func(store dirstore.Store, name string, dir *os.File) error) error {
	return p.locate(vol, func(store dirstore.Store, name string) error {
		dir, err := store.OpenVolume(name, vol)
		if err != nil {
			return err
		}
		defer dir.Close()
		return use(store, name, dir)
	})
}

// Delete implements [volume.Deleter]. It refuses a directory that is mounted
// anywhere, or that has something mounted in it.
func (p *Plugin) Delete(ctx context.Context, req volume.DeleteRequest) error {
	return p.remove(ctx, p.config.Dir, req.Volume)
}

func (p *Plugin) remove(ctx context.Context, in string, vol volume.Volume) error {
	if err := p.disk.Check(); err != nil && (vol.Handle == "" || isWithin(vol.Handle, canonical(in))) {
		return err
	}
	if vol.Handle == "" {
		store, err := openStore(in)
		if errors.Is(err, volume.ErrNotFound) {
			return nil
		} else if err != nil {
			return err
		}
		defer store.Close()
		name, err := store.Find(vol.Tags.Token)
		if name == "" {
			return err
		}
		vol.Handle = filepath.Join(store.Name(), name)
	}
	return p.locate(vol, func(store dirstore.Store, name string) error {
		return store.Remove(ctx, name, vol, func(dir *os.File) error {
			if err := disk.CheckUnmounted(ctx, dir); err != nil || vol.Tags.Token == "" {
				return err
			}
			return setLimit(dir, 0)
		})
	})
}

// SetTags implements [volume.Tagger]. The directory keeps its name.
func (p *Plugin) SetTags(_ context.Context, req volume.SetTagsRequest) error {
	return p.locate(req.Volume, func(store dirstore.Store, name string) error { return store.SetTags(name, req.Volume) })
}

// Expand implements [volume.Expander].
func (p *Plugin) Expand(_ context.Context, req volume.ExpandRequest) (volume.ExpandResult, error) {
	size, err := hostfs.RoundSize(req.Size)
	if err == nil {
		err = p.withDirectory(req.Volume, func(store dirstore.Store, name string, dir *os.File) (err error) {
			size, err = store.Grow(name, size, func(size int64) error { return setLimit(dir, size) })
			return err
		})
	}
	if err != nil {
		return volume.ExpandResult{}, err
	}
	return volume.ExpandResult{Size: size, Complete: true}, nil
}

// CreateSnapshot implements [volume.Snapshotter]. A snapshot is a copy of the
// directory, and does not depend on it.
func (p *Plugin) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	made, err := p.create(ctx, filepath.Join(p.config.Dir, snapshotsName), req.Tags, req.Volume.Size, func(dir *os.File) error {
		return p.copy(ctx, dir, req.Volume)
	})
	if err != nil {
		return volume.Snapshot{}, err
	}
	return volume.Snapshot{Handle: made.Handle, Size: made.Size, Ready: true}, nil
}

// DeleteSnapshot implements [volume.Snapshotter].
func (p *Plugin) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	err := p.remove(ctx, filepath.Join(p.config.Dir, snapshotsName), volume.Volume{Handle: req.Snapshot.Handle, Tags: req.Snapshot.Tags})
	if errors.Is(err, volume.ErrNotFound) {
		return volume.NoEffect(volume.Errorf(volume.ErrUnavailable,
			"there is no telling if the snapshot is gone, since %v: mount its disk, or make that directory if it is lost for good", err))
	}
	return err
}
