package nfs

import (
	"context"
	"path"
	"path/filepath"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/dirstore"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
)

// identified gives a volume the identity that it has on every node.
func (p *Plugin) identified(vol volume.Volume) volume.Volume {
	vol.Identity = "nfs:" + strings.ToLower(p.config.Server) + ":" + path.Join(p.config.Export, vol.Handle)
	return vol
}

// Provision implements [volume.Provisioner].
func (p *Plugin) Provision(ctx context.Context, req volume.ProvisionRequest) (volume.Volume, error) {
	size, err := hostfs.RoundSize(req.Size)
	if err != nil {
		return volume.Volume{}, err
	}
	ctx, cancel := p.patient(ctx)
	defer cancel()
	return manage(ctx, p, req.Tags.Token, func(store dirstore.Store) (volume.Volume, error) {
		name, err := store.Create(ctx, req.Tags, size, nil)
		if err != nil {
			return volume.Volume{}, err
		}
		made, err := store.Describe(name)
		return p.identified(made), err
	})
}

// Delete implements [volume.Deleter]. NFS cannot tell if another node has the
// volume mounted: only a cluster can.
func (p *Plugin) Delete(ctx context.Context, req volume.DeleteRequest) error {
	vol := req.Volume
	if vol.Handle == "." || strings.Contains(vol.Handle, "/") {
		return volume.NoEffect(volume.Errorf(volume.ErrInvalid, "only a directory at the top of the export can be deleted: %v, and remove its files on the server", volume.DoForget.On(vol.Name)))
	}
	_, err := manage(ctx, p, vol.Tags.Token, func(store dirstore.Store) (name string, err error) {
		if name = vol.Handle; name == "" {
			if name, err = store.Find(vol.Tags.Token); name == "" {
				return "", err
			}
		}
		return name, store.Remove(ctx, name, vol, nil)
	})
	return err
}

// Expand implements [volume.Expander]. It only notes the size.
func (p *Plugin) Expand(ctx context.Context, req volume.ExpandRequest) (volume.ExpandResult, error) {
	size, err := hostfs.RoundSize(req.Size)
	if err != nil {
		return volume.ExpandResult{}, err
	}
	ctx, cancel := p.patient(ctx)
	defer cancel()
	size, err = manage(ctx, p, req.Volume.Tags.Token, func(store dirstore.Store) (int64, error) {
		if _, err := store.Validate(req.Volume.Handle, req.Volume); err != nil {
			return 0, err
		}
		return store.Grow(req.Volume.Handle, size, nil)
	})
	return volume.ExpandResult{Size: size, Complete: true}, err
}

// SetTags implements [volume.Tagger]. The directory keeps its name.
func (p *Plugin) SetTags(ctx context.Context, req volume.SetTagsRequest) error {
	ctx, cancel := p.patient(ctx)
	defer cancel()
	_, err := manage(ctx, p, req.Volume.Tags.Token, func(store dirstore.Store) (struct{}, error) {
		return struct{}{}, store.SetTags(req.Volume.Handle, req.Volume)
	})
	return err
}

// Validate implements [volume.Validator]. The handle is a directory's path within
// the export, or "." for all of it.
func (p *Plugin) Validate(ctx context.Context, req volume.ValidateRequest) (volume.Volume, error) {
	handle := req.Volume.Handle
	if !filepath.IsLocal(handle) || strings.ContainsRune(handle, 0) {
		return volume.Volume{}, volume.Errorf(volume.ErrInvalid, `handle %q is not within %s: give a relative path, or "." for the whole export`, handle, p.source)
	}
	handle = path.Clean(handle)
	ctx, cancel := p.patient(ctx)
	defer cancel()
	return manage(ctx, p, "", func(store dirstore.Store) (volume.Volume, error) {
		found, err := store.Validate(handle, req.Volume)
		if err == nil {
			err = store.CheckOutside(handle)
		}
		return p.identified(found), err
	})
}

// List implements [volume.Lister]. It lists the directories at the top of the export.
func (p *Plugin) List(ctx context.Context, req volume.ListRequest) (volume.ListResult, error) {
	ctx, cancel := p.patient(ctx)
	defer cancel()
	return manage(ctx, p, "", func(store dirstore.Store) (volume.ListResult, error) {
		result, err := store.List(ctx, req)
		for i, vol := range result.Volumes {
			result.Volumes[i] = p.identified(vol)
		}
		return result, err
	})
}

// Capacity implements [volume.CapacityReporter]. It is the export's free space.
func (p *Plugin) Capacity(ctx context.Context, _ volume.CapacityRequest) (volume.Capacity, error) {
	ctx, cancel := p.patient(ctx)
	defer cancel()
	return manage(ctx, p, "", func(store dirstore.Store) (volume.Capacity, error) { return store.Capacity() })
}

// CheckHealth implements [volume.HealthChecker]. It mounts the export.
func (p *Plugin) CheckHealth(ctx context.Context, _ volume.CheckHealthRequest) error {
	_, err := p.Capacity(ctx, volume.CapacityRequest{})
	return err
}
