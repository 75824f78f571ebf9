//go:build backends && ceph

package cinder_test

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// slowSource makes a volume whose copies wait for speedUp.
func (p *project) slowSource() volume.Volume {
	return existing(p.createVolume(volumes.CreateOpts{Metadata: map[string]string{"slow-copy": "yes"}}))
}

func (p *project) speedUp(id string) {
	check(p.t, errorOf(p.cinder.Delete(ctx(p.t), p.cinder.ServiceURL("volumes", id, "metadata", "slow-copy"), //nolint:bodyclose // Delete closes it
		&gophercloud.RequestOpts{OkCodes: []int{http.StatusOK}})))
}

func (p *project) wantSnapshots(id string, want int) {
	p.t.Helper()
	if got := p.snapshots(id); len(got) != want {
		p.t.Fatalf("the volume has the snapshots %+v, want %d", got, want)
	}
}

func TestSlowCloneThawsItsSource(t *testing.T) {
	t.Parallel()
	for name, quota := range map[string]int{"room for both copies": 3, "room for one": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProject(t)
			p.setQuota("volumes", quota)
			n := p.newNode("a", "").open()
			source := n.create("source", withParameters("metadata", "slow-copy=yes"))
			file := filepath.Join(n.mount("source"), "file")
			before := writeSynced(t, file)

			cloned := make(chan result[manager.Volume], 1)
			go func() {
				cloned <- must(n.Provision(t.Context(), manager.ProvisionRequest{Name: "copy", Clone: "source"}))
			}()
			eventually(t, "the copy has begun", func() bool { return n.proxy.count(createVolume) > 1 })
			// Both return while Cinder is still held up.
			writeSynced(t, file)
			must(n.SetUp(ctx(t), manager.SetUpRequest{Volume: "source", Workload: "other"})).get(t)
			eventually(t, "the second copy is asked for", func() bool { return n.proxy.count(createVolume) > 2 })
			p.speedUp(source)

			p.wantVolumes("", source, (<-cloned).get(t).Handle)
			wantText(t, filepath.Join(n.mount("copy"), "file"), before)
			n.unmount("copy")
			// Ceph keeps the snapshot for as long as the clone.
			must(n.Delete(ctx(t), manager.DeleteRequest{Volume: "copy"})).get(t)
			p.wantSnapshots(source, 0)
		})
	}
}

func TestCancelledSlowCloneLeavesNothing(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	plugin := p.newNode("a", "").plugin()
	source := p.slowSource()
	req := volume.ProvisionRequest{Tags: newTags("copy"), Size: gib, Clone: &source, NoWait: true}
	wantError(t, errorOf(plugin.Provision(ctx(t), req)), volume.ErrInProgress)
	for _, v := range must(plugin.List(ctx(t), volume.ListRequest{})).get(t).Volumes {
		if v.Name == "copy" || v.Tags != (volume.Tags{}) {
			t.Fatalf("the abandoned copy could be adopted: %+v", v)
		}
	}
	p.speedUp(source.Handle)
	check(t, plugin.Delete(ctx(t), volume.DeleteRequest{Volume: volume.Volume{Tags: req.Tags}}))
	p.wantVolumes("", source.Handle)
	p.wantSnapshots(source.Handle, 0)
}

func TestSlowRestoreIsInProgress(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	plugin := p.newNode("a", "").plugin()
	source := p.slowSource()
	snapshot := must(plugin.CreateSnapshot(ctx(t), volume.CreateSnapshotRequest{Tags: newTags("snap"), Volume: source})).get(t)
	req := volume.ProvisionRequest{Tags: newTags("copy"), Size: gib, Snapshot: &snapshot, NoWait: true}
	wantError(t, errorOf(plugin.Provision(ctx(t), req)), volume.ErrInProgress)
	p.speedUp(source.Handle)
	req.NoWait = false
	p.wantVolumes("copy", must(plugin.Provision(ctx(t), req)).get(t).Handle)
}
