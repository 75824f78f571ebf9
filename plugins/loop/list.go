package loop

import (
	"cmp"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/hostfs"
	"github.com/berth-volumes/berth/util/durable"
)

// Validate implements [volume.Validator]. The handle is the path of a raw disk
// image, anywhere on the host.
func (p *Plugin) Validate(_ context.Context, req volume.ValidateRequest) (volume.Volume, error) {
	handle := req.Volume.Handle
	if handle == "" || strings.ContainsRune(handle, 0) {
		return volume.Volume{}, volume.Errorf(volume.ErrInvalid, "handle %q is not a path: give that of a disk image", handle)
	}
	path, err := filepath.Abs(handle)
	if err != nil {
		return volume.Volume{}, err
	}
	if canonical, err := filepath.EvalSymlinks(path); err == nil { // else describe says why
		path = canonical
	}
	vol, err := describe(path)
	if err != nil {
		return volume.Volume{}, p.imageDisk.Explain(err)
	}
	if vol.Size == 0 {
		return volume.Volume{}, volume.Errorf(volume.ErrInvalid, "%s is too small to be a disk image: give it a size first, as with `truncate -s 1G`", path)
	}
	// A known volume is missing if another file has its place.
	image, err := openVolume(volume.Volume{Handle: path, Identity: req.Volume.Identity, Tags: req.Volume.Tags}, os.O_RDONLY)
	if errors.Is(err, volume.ErrConflict) {
		return volume.Volume{}, volume.Errorf(volume.ErrNotFound, "%s", err.Error())
	} else if err != nil {
		return volume.Volume{}, err
	}
	return vol, image.Close()
}

// SetTags implements [volume.Tagger]. The image keeps its file name.
func (p *Plugin) SetTags(_ context.Context, req volume.SetTagsRequest) error {
	vol := req.Volume
	if _, err := describe(vol.Handle); err != nil {
		return p.imageDisk.Explain(err)
	} else if token := readTags(vol.Handle).Token; token == "" || token != vol.Tags.Token {
		return nil
	}
	return hostfs.Classify(durable.Replace(vol.Handle+tagsSuffix, func(draft string) error { return writeTags(draft, vol.Tags) }))
}

// List implements [volume.Lister]. It lists the files named *.img and *.raw in
// the directory of images.
func (p *Plugin) List(ctx context.Context, req volume.ListRequest) (volume.ListResult, error) {
	if err := p.imageDisk.Check(); err != nil {
		return volume.ListResult{}, err
	}
	dir, entries, err := p.volumes().entries()
	if err != nil {
		return volume.ListResult{}, err
	}
	var result volume.ListResult
	for _, entry := range entries {
		name, suffix := entry.Name(), filepath.Ext(entry.Name())
		if name <= req.PageToken || !entry.Type().IsRegular() || suffix != imageSuffix && suffix != ".raw" {
			continue
		}
		if n := len(result.Volumes); n > 0 && n == req.PageSize {
			result.NextPageToken = filepath.Base(result.Volumes[n-1].Handle)
			break
		}
		vol, err := describe(filepath.Join(dir, name))
		if errors.Is(err, volume.ErrNotFound) {
			continue // deleted meanwhile
		} else if err = cmp.Or(err, ctx.Err()); err != nil {
			return volume.ListResult{}, err
		}
		vol.Name = cmp.Or(vol.Tags.Name, strings.TrimSuffix(name, suffix))
		result.Volumes = append(result.Volumes, vol)
	}
	return result, nil
}
