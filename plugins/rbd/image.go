package rbd

import (
	"cmp"
	"context"
	"encoding/json"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
	"github.com/berth-volumes/berth/plugins/internal/token"
)

// tagsKey is the entry of an image's metadata that holds its tags. It is
// written last, so an image that has it is complete.
const tagsKey = "berth.tags"

type storedTags struct {
	volume.Tags
	// ImageID tells an image's own tags from those that a clone or copy inherits.
	ImageID string `json:"image_id"`
}

func tagsOf(info ceph.ImageInfo) volume.Tags {
	var stored storedTags
	if json.Unmarshal([]byte(info.Metadata[tagsKey]), &stored) != nil || stored.ImageID != info.ID {
		return volume.Tags{}
	}
	return stored.Tags
}

func writeTags(client *ceph.Client, info ceph.ImageInfo, tags volume.Tags) error {
	value, err := json.Marshal(storedTags{tags, info.ID})
	if err != nil {
		return err
	}
	return client.SetMetadata(info.Image, tagsKey, string(value))
}

// SetTags implements [volume.Tagger].
func (p *Plugin) SetTags(ctx context.Context, req volume.SetTagsRequest) error {
	at, err := p.locate(req.Volume)
	if err != nil {
		return err
	}
	_, err = change(ctx, p, at, func(client *ceph.Client, info ceph.ImageInfo) (none struct{}, _ error) {
		if token := tagsOf(info).Token; token == "" || token != req.Volume.Tags.Token {
			return none, nil
		}
		return none, writeTags(client, info, req.Volume.Tags)
	})
	return err
}

// nameFor names an image or snapshot after its token. So it can be found from
// its first instant, and never has the name of one that somebody else made.
func nameFor(id string) (string, error) {
	if err := token.Check(id); err != nil {
		return "", err
	}
	return "berth-" + id, nil
}

func describe(info ceph.ImageInfo) volume.Volume {
	tags := tagsOf(info)
	return volume.Volume{
		Name:     cmp.Or(tags.Name, info.Name),
		Handle:   info.String(),
		Identity: info.Identity(),
		Size:     info.Size,
		Tags:     tags,
	}
}

// roundSize rounds up to whole MiB.
func roundSize(size int64) (int64, error) {
	const mebibyte, most = 1 << 20, 1 << 60
	if size <= 0 || size > most {
		return 0, volume.Errorf(volume.ErrInvalid, "an image cannot have %d bytes: give a size from 1 byte to 1Ei", size)
	}
	return (size + mebibyte - 1) / mebibyte * mebibyte, nil
}

// located is a volume's image with the settings that lead to it.
type located struct {
	settings
	image ceph.Image
	// identity is empty if the image has not been seen yet.
	identity string
}

// locate goes by the volume's handle, or by its token if it has none yet.
func (p *Plugin) locate(v volume.Volume) (at located, err error) {
	if at.settings, err = p.config.resolve(v.Spec); err != nil {
		return at, volume.NoEffect(err)
	}
	if v.Handle == "" && v.Tags.Token != "" {
		at.image.Place = at.place
		at.image.Name, err = nameFor(v.Tags.Token)
	} else {
		at.image, err = ceph.ParseImage(v.Handle)
		at.identity = v.Identity
	}
	return at, volume.NoEffect(err)
}

// changing describes a call in which the admin changes the image.
func (p *Plugin) changing(at located) ceph.Call {
	return ceph.Call{Login: p.login(at.settings, asAdmin), Changes: at.image}
}

// change runs work on the image, which must exist.
func change[T any](ctx context.Context, p *Plugin, at located, work func(*ceph.Client, ceph.ImageInfo) (T, error)) (T, error) {
	return ceph.Get(ctx, p.caller, p.changing(at), func(_ context.Context, client *ceph.Client) (none T, _ error) {
		info, err := client.Find(at.image, at.identity)
		if err != nil {
			return none, volume.NoEffect(err)
		}
		return work(client, info)
	})
}
