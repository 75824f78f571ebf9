package rbd

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
	"github.com/berth-volumes/berth/plugins/internal/cephdev"
)

// Provision implements [volume.Provisioner].
func (p *Plugin) Provision(ctx context.Context, req volume.ProvisionRequest) (_ volume.Volume, err error) {
	if req.Size, err = roundSize(req.Size); err != nil {
		return volume.Volume{}, volume.NoEffect(err)
	}
	at, err := p.locate(volume.Volume{Spec: req.Spec, Tags: req.Tags})
	if err != nil {
		return volume.Volume{}, err
	}
	if req.Clone != nil || req.Snapshot != nil {
		return p.copy(ctx, at, req)
	}
	return p.build(ctx, at, req, nil)
}

// build makes the image, as a copy of from if that is not nil.
func (p *Plugin) build(ctx context.Context, at located, req volume.ProvisionRequest, from *snapshotAt) (volume.Volume, error) {
	return ceph.Get(ctx, p.caller, p.changing(at), func(_ context.Context, client *ceph.Client) (volume.Volume, error) {
		if made, err := survey(client, at, req.Tags); err != nil || made.Handle != "" {
			return made, volume.NoEffect(err)
		}
		create := func() error { return client.Create(at.image, req.Size, at.layout) }
		if from != nil {
			parent, err := findParent(client, from.located)
			if err != nil {
				return volume.Volume{}, volume.NoEffect(err)
			}
			create = func() error { return copyOnWrite(client, parent, from.name, at, req.Size) }
		}
		// An image without tags was never handed out, so it holds nothing.
		if err := client.Remove(at.image); err != nil {
			return volume.Volume{}, err
		}
		if err := p.caller.Step("CreateImage", create); errors.Is(err, syscall.EINVAL) {
			return volume.Volume{}, volume.Errorf(volume.ErrInvalid, "Ceph makes no image of %d bytes with the features %s in %s: change one of them", req.Size, at.layout.Features, at.place)
		} else if err != nil {
			return volume.Volume{}, err
		}
		info, err := client.Stat(at.image)
		if err != nil {
			return volume.Volume{}, err
		}
		made := describe(info)
		made.Name, made.Tags = req.Tags.Name, req.Tags
		return made, p.caller.Step("TagImage", func() error { return writeTags(client, info, req.Tags) })
	})
}

// survey returns the finished volume that has the token. If there is none, it
// checks that one can be made. It changes nothing.
func survey(client *ceph.Client, at located, tags volume.Tags) (volume.Volume, error) {
	info, err := client.Stat(at.image)
	switch token := tagsOf(info).Token; {
	case err != nil && !errors.Is(err, volume.ErrNotFound):
		return volume.Volume{}, err
	case token == tags.Token:
		return describe(info), nil
	case token != "":
		return volume.Volume{}, volume.Errorf(volume.ErrConflict, "image %s belongs to another volume: rename it", at.image)
	}
	return volume.Volume{}, client.CheckRoom(at.place.Pool, at.layout.DataPool)
}

// Delete implements [volume.Deleter]. An image's clones do not keep it, but its
// snapshots do.
func (p *Plugin) Delete(ctx context.Context, req volume.DeleteRequest) error {
	at, err := p.locate(req.Volume)
	if err != nil {
		return err
	}
	p.flattening.stop(at.image)
	byToken := req.Volume.Handle == ""
	call := p.changing(at)
	call.Long = true
	err = ceph.Do(ctx, p.caller, call, func(_ context.Context, client *ceph.Client) error {
		info, err := client.Find(at.image, at.identity)
		switch token := tagsOf(info).Token; {
		case errors.Is(err, ceph.ErrReplaced), errors.Is(err, ceph.ErrNoPool) && byToken:
			return nil
		case errors.Is(err, ceph.ErrNoPool):
			return volume.NoEffect(volume.Errorf(volume.ErrConflict, "pool %s is gone or renamed: restore its name, or forget the volume", at.image.Pool))
		case errors.Is(err, volume.ErrNotFound):
			return p.remove(client, at.image) // whatever a kill left of it
		case err != nil:
			return volume.NoEffect(err)
		case byToken && token != "" && token != req.Volume.Tags.Token:
			return nil
		}
		if err := checkRemovable(client, info); err != nil {
			return volume.NoEffect(err)
		}
		return settleRemoval(client, info, p.remove(client, at.image))
	})
	if err != nil || !byToken {
		return err
	}
	return ceph.HadEffect(p.endClone(ctx, at))
}

func checkRemovable(client *ceph.Client, info ceph.ImageInfo) error {
	if n := len(info.Snapshots); n > 0 {
		return volume.Errorf(volume.ErrInUse, "image %s still has snapshots (%d), which Ceph keeps inside it: delete them first", info.Image, n)
	}
	return cephdev.CheckUnheld(client, info)
}

// settleRemoval tells a removal that Ceph refused from one that it began.
func settleRemoval(client *ceph.Client, info ceph.ImageInfo, err error) error {
	if !errors.Is(err, volume.ErrInUse) && !errors.Is(err, volume.ErrInvalid) {
		return err
	}
	if _, findErr := client.Find(ceph.Image{Place: info.Place, Name: info.Name}, info.Identity()); findErr == nil {
		return volume.NoEffect(err)
	}
	// It is not wrapped, because its class would say that the image is intact.
	return fmt.Errorf("image %s may be partly removed: %s", info.Image, err.Error())
}

func (p *Plugin) remove(client *ceph.Client, image ceph.Image) error {
	err := p.caller.Step("RemoveImage", func() error { return client.Remove(image) })
	if errors.Is(err, syscall.EBUSY) || errors.Is(err, syscall.ENOTEMPTY) {
		return volume.Errorf(volume.ErrInUse, "image %s has a client or a snapshot: see 'rbd status' and 'rbd snap ls --all'", image)
	}
	return err
}
