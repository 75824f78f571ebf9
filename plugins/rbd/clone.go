package rbd

import (
	"context"
	"encoding/json"
	"errors"
	"syscall"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

func findParent(client *ceph.Client, at located) (ceph.ImageInfo, error) {
	parent, err := client.Find(at.image, at.identity)
	if err == nil && parent.Features&ceph.Layering == 0 {
		err = volume.Errorf(volume.ErrUnsupported, "image %s lacks the feature layering, which copies need: use 'rbd cp', and import the result", at.image)
	}
	return parent, err
}

// copyOnWrite makes the image at as a child of one of parent's snapshots.
func copyOnWrite(client *ceph.Client, parent ceph.ImageInfo, snapshot string, at located, size int64) error {
	at.layout.Features |= ceph.Layering
	err := client.Clone(parent.Image, snapshot, at.image, at.layout)
	if errors.Is(err, syscall.ENOENT) {
		return volume.Errorf(volume.ErrNotFound, "image %s no longer has the snapshot %s: take another", parent.Image, snapshot)
	}
	if err != nil {
		return err
	}
	return client.Grow(at.image, size)
}

// A clone is made from a passing snapshot of its source. A Delete by token is
// not told the source, so a note beside the new image names it meanwhile.
type cloneNote struct {
	Handle   string `json:"handle"`
	Identity string `json:"identity"`
}

const noteAttribute = "berth.source"

func noteObject(at located) string      { return at.image.Name + ".cloning" }
func passingSnapshot(at located) string { return at.image.Name + ".source" }

func (p *Plugin) clone(ctx context.Context, at located, req volume.ProvisionRequest) (volume.Volume, error) {
	source, err := p.locate(*req.Clone)
	if err != nil {
		return volume.Volume{}, err
	}
	made, err := ceph.Get(ctx, p.caller, p.changing(at), func(_ context.Context, client *ceph.Client) (volume.Volume, error) {
		if made, err := survey(client, at, req.Tags); err != nil || made.Handle != "" {
			return made, volume.NoEffect(err)
		}
		parent, err := findParent(client, source)
		if err != nil {
			return volume.Volume{}, volume.NoEffect(err)
		}
		note, err := json.Marshal(cloneNote{parent.String(), parent.Identity()})
		if err != nil {
			return volume.Volume{}, err
		}
		return volume.Volume{}, client.WriteAttribute(at.place, noteObject(at), noteAttribute, note, 0)
	})
	if err != nil {
		return volume.Volume{}, err
	}
	if made.Handle == "" {
		source.settings = at.settings // one admin does it all, as in endClone
		from := snapshotAt{source, passingSnapshot(at)}
		// One from an earlier attempt may lack what was written since.
		if err = p.removeSnapshot(ctx, from); err == nil {
			_, err = p.takeSnapshot(ctx, from)
		}
		if err == nil {
			made, err = p.build(ctx, at, req, &from)
		}
	}
	if err == nil {
		err = p.endClone(ctx, at)
	}
	return made, ceph.HadEffect(err)
}

// endClone removes the passing snapshot and the note, if there is one.
func (p *Plugin) endClone(ctx context.Context, at located) error {
	note, err := ceph.Get(ctx, p.caller, p.changing(at), func(_ context.Context, client *ceph.Client) (note cloneNote, _ error) {
		attributes, _, err := client.ReadAttributes(at.place, noteObject(at))
		if err == nil {
			err = json.Unmarshal(attributes[noteAttribute], &note)
		}
		return note, err
	})
	if errors.Is(err, syscall.ENOENT) || errors.Is(err, ceph.ErrNoPool) {
		return nil
	} else if err != nil {
		return err
	}
	source, err := ceph.ParseImage(note.Handle)
	if err != nil {
		return err
	}
	if err := p.removeSnapshot(ctx, snapshotAt{located{at.settings, source, note.Identity}, passingSnapshot(at)}); err != nil {
		return err
	}
	return ceph.Do(ctx, p.caller, p.changing(at), func(_ context.Context, client *ceph.Client) error {
		return client.RemoveObject(at.place, noteObject(at))
	})
}
