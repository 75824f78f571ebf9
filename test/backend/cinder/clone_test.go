//go:build backends && ceph

package cinder_test

import (
	"errors"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"github.com/berth-volumes/berth/pkg/volume"
)

// slowSource makes a volume whose copies do not start until release is called.
func (p *project) slowSource() (source volume.Volume, release func()) {
	id := p.createVolume(volumes.CreateOpts{Metadata: map[string]string{"slow-copy": "yes"}})
	return existing(id), func() {
		check(p.t, volumes.Update(ctx(p.t), p.cinder, id, volumes.UpdateOpts{Metadata: map[string]string{"fast": "yes"}}).Err)
	}
}

func (p *project) wantSnapshots(id string, want int) {
	p.t.Helper()
	if got := p.snapshots(id); len(got) != want {
		p.t.Fatalf("the volume has the snapshots %+v, want %d", got, want)
	}
}

func TestSlowCloneFreesItsSource(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	n := p.newNode("a", "")
	source, release := p.slowSource()
	device := n.hold(source).fence.Device
	before := writeSynced(t, device.Path)

	req := volume.ProvisionRequest{Tags: newTags("copy"), Size: gib, Clone: &source, CloneDevice: device, NoWait: true}
	wantError(t, errorOf(n.plugin().Provision(ctx(t), req)), volume.ErrInProgress)
	writeSynced(t, device.Path)
	release()
	var made volume.Volume
	eventually(t, "the clone is complete", func() bool {
		var err error
		if made, err = n.plugin().Provision(ctx(t), req); !errors.Is(err, volume.ErrInProgress) {
			check(t, err)
		}
		return err == nil
	})
	if again := must(n.plugin().Provision(ctx(t), req)).get(t); again.Handle != made.Handle {
		t.Fatalf("a repeat gave %s, want %s", again.Handle, made.Handle)
	}
	p.wantVolumes("", source.Handle, made.Handle)
	t.Run("contents", func(t *testing.T) {
		wantText(t, p.in(t).newNode("b", "").hold(existing(made.Handle)).fence.Device.Path, before)
	})

	// Ceph keeps the snapshot for as long as the clone.
	check(t, n.plugin().Delete(ctx(t), volume.DeleteRequest{Volume: made}))
	p.wantSnapshots(source.Handle, 0)
}

func TestCancelledSlowCloneLeavesNothing(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	plugin := p.newNode("a", "").plugin()
	source, release := p.slowSource()
	req := volume.ProvisionRequest{Tags: newTags("copy"), Size: gib, Clone: &source, NoWait: true}
	wantError(t, errorOf(plugin.Provision(ctx(t), req)), volume.ErrInProgress)
	release()
	check(t, plugin.Delete(ctx(t), volume.DeleteRequest{Volume: volume.Volume{Tags: req.Tags}}))
	p.wantVolumes("", source.Handle)
	p.wantSnapshots(source.Handle, 0)
}

func TestSlowRestoreIsInProgress(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	plugin := p.newNode("a", "").plugin()
	source, release := p.slowSource()
	snapshot := must(plugin.CreateSnapshot(ctx(t), volume.CreateSnapshotRequest{Tags: newTags("snap"), Volume: source})).get(t)
	req := volume.ProvisionRequest{Tags: newTags("copy"), Size: gib, Snapshot: &snapshot, NoWait: true}
	wantError(t, errorOf(plugin.Provision(ctx(t), req)), volume.ErrInProgress)
	release()
	req.NoWait = false
	p.wantVolumes("copy", must(plugin.Provision(ctx(t), req)).get(t).Handle)
}
