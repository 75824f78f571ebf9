package dir

import (
	"context"
	"errors"
	"path/filepath"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/dirstore"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
)

// Validate implements [volume.Validator]. The handle is the path of a directory,
// anywhere on the host.
func (p *Plugin) Validate(ctx context.Context, req volume.ValidateRequest) (found volume.Volume, err error) {
	vol := req.Volume
	if vol.Handle == "" || strings.ContainsRune(vol.Handle, 0) {
		return found, volume.Errorf(volume.ErrInvalid, "handle %q is not a path: give that of a directory", vol.Handle)
	}
	if vol.Handle, err = filepath.Abs(vol.Handle); err != nil {
		return found, err
	}
	if vol.Identity == "" { // an import
		vol.Handle = canonical(vol.Handle)
		if err := p.checkImport(vol.Handle); err != nil {
			return found, err
		}
	}
	err = p.locate(vol, func(store dirstore.Store, name string) (err error) {
		found, err = store.Validate(name, vol)
		found.Handle = filepath.Join(store.Name(), name)
		return err
	})
	if err == nil && vol.Identity == "" && vol.Size > 0 && found.Size == 0 {
		volume.Warn(ctx, "the size of an imported directory is not enforced")
	}
	return found, err
}

// canonical resolves the symbolic links in as much of a path as exists.
func canonical(path string) string {
	exists := hostfs.NearestDir(path)
	resolved, err := filepath.EvalSymlinks(exists)
	if err != nil {
		return path
	}
	return filepath.Join(resolved, strings.TrimPrefix(path, exists))
}

func isWithin(path, dir string) bool {
	return strings.HasPrefix(path+"/", strings.TrimSuffix(dir, "/")+"/")
}

// checkImport refuses a directory that holds other volumes, or is a part of one.
func (p *Plugin) checkImport(path string) error {
	volumes, private := canonical(p.config.Dir), canonical(p.private)
	switch {
	case isWithin(volumes, path), isWithin(private, path), isWithin(path, private) && !isWithin(path, volumes):
		return volume.Errorf(volume.ErrInvalid, "%s holds the plugin's other volumes or its own files: import a directory with only the volume's data", path)
	case isWithin(path, filepath.Join(volumes, snapshotsName)):
		return volume.Errorf(volume.ErrInvalid, "%s belongs to the plugin's snapshots: make a volume from the snapshot, or move the directory first", path)
	case !isWithin(path, volumes):
		return nil
	}
	store, err := openStore(volumes)
	if err != nil {
		return p.disk.Explain(err)
	}
	defer store.Close()
	return store.CheckOutside(strings.TrimPrefix(path, volumes+"/"))
}

// List implements [volume.Lister]. It lists the directories in Config.Dir.
func (p *Plugin) List(ctx context.Context, req volume.ListRequest) (volume.ListResult, error) {
	if err := p.disk.Check(); err != nil {
		return volume.ListResult{}, err
	}
	store, err := openStore(p.config.Dir)
	if errors.Is(err, volume.ErrNotFound) {
		return volume.ListResult{}, nil
	} else if err != nil {
		return volume.ListResult{}, err
	}
	defer store.Close()
	result, err := store.List(ctx, req, snapshotsName)
	for i, vol := range result.Volumes {
		result.Volumes[i].Handle = filepath.Join(store.Name(), vol.Handle)
	}
	return result, err
}

// Capacity implements [volume.CapacityReporter]. It is the filesystem's free
// space, which the unused parts of volumes do not count against.
func (p *Plugin) Capacity(context.Context, volume.CapacityRequest) (volume.Capacity, error) {
	if err := p.disk.Check(); err != nil {
		return volume.Capacity{}, err
	}
	return hostfs.Capacity(hostfs.NearestDir(p.config.Dir))
}
