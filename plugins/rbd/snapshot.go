package rbd

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// snapshotAt is a snapshot of a located image. Its handle is IMAGE@NAME.
type snapshotAt struct {
	located
	name string
}

func (s snapshotAt) in(info ceph.ImageInfo) bool {
	return slices.ContainsFunc(info.Snapshots, func(other ceph.Snapshot) bool { return other.Name == s.name })
}

func (p *Plugin) locateSnapshot(snapshot volume.Snapshot) (at snapshotAt, err error) {
	if snapshot.Handle == "" {
		at.name, err = nameFor(snapshot.Tags.Token)
	} else {
		snapshot.Source.Handle, at.name, _ = strings.Cut(snapshot.Handle, "@")
	}
	if err != nil {
		return at, volume.NoEffect(err)
	}
	at.located, err = p.locate(snapshot.Source)
	return at, err
}

// CreateSnapshot implements [volume.Snapshotter].
func (p *Plugin) CreateSnapshot(ctx context.Context, req volume.CreateSnapshotRequest) (volume.Snapshot, error) {
	at, err := p.locateSnapshot(volume.Snapshot{Tags: req.Tags, Source: req.Volume})
	if err != nil {
		return volume.Snapshot{}, err
	}
	return p.takeSnapshot(ctx, at)
}

func (p *Plugin) takeSnapshot(ctx context.Context, at snapshotAt) (volume.Snapshot, error) {
	return change(ctx, p, at.located, func(client *ceph.Client, info ceph.ImageInfo) (volume.Snapshot, error) {
		taken := volume.Snapshot{Handle: info.String() + "@" + at.name, Size: info.Size, Ready: true}
		for _, existing := range info.Snapshots {
			if existing.Name == at.name {
				taken.Size = existing.Size
				return taken, nil
			}
		}
		if err := client.CheckRoom(info.Pool); err != nil {
			return volume.Snapshot{}, volume.NoEffect(err)
		}
		return taken, p.caller.Step("CreateSnapshot", func() error { return client.CreateSnapshot(info.Image, at.name) })
	})
}

// DeleteSnapshot implements [volume.Snapshotter]. Volumes that were restored
// from the snapshot keep their contents.
func (p *Plugin) DeleteSnapshot(ctx context.Context, req volume.DeleteSnapshotRequest) error {
	at, err := p.locateSnapshot(req.Snapshot)
	if err != nil {
		return err
	}
	return p.removeSnapshot(ctx, at)
}

func (p *Plugin) removeSnapshot(ctx context.Context, at snapshotAt) error {
	_, err := change(ctx, p, at.located, func(client *ceph.Client, info ceph.ImageInfo) (none struct{}, _ error) {
		if !at.in(info) {
			return none, nil
		}
		return none, p.caller.Step("RemoveSnapshot", func() error { return client.RemoveSnapshot(info.Image, at.name) })
	})
	if errors.Is(err, volume.ErrNotFound) {
		return nil
	}
	return err
}
