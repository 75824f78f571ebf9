//go:build backends && ceph

package cinder_test

import (
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/snapshots"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/rig"
)

func withParameters(pairs ...string) volume.Spec {
	spec := volume.Spec{Parameters: map[string]string{}}
	for pair := range slices.Chunk(pairs, 2) {
		spec.Parameters[pair[0]] = pair[1]
	}
	return spec
}

func TestProvision(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	plugin := p.newNode("a", "").plugin()
	req := volume.ProvisionRequest{Tags: newTags("data"), Size: gib + 1,
		Spec: withParameters("type", "shared", "availability", "nova", "metadata", "team=blue, cost=a=b")}
	// The longest origin that a manager may give, in the form that it has.
	req.Tags.Origin = `{"defaults":{"subPath":"a%20b/` + strings.Repeat("x", 222) + `"}}`
	made := must(plugin.Provision(ctx(t), req)).get(t)
	got := p.volume(made.Handle)
	if made.Size != 2*gib || got.Size != 2 || got.Status != "available" || got.Name != "data" || got.VolumeType != "shared" ||
		got.AvailabilityZone != "nova" || got.Metadata["team"] != "blue" || got.Metadata["cost"] != "a=b" {
		t.Fatalf("Provision gave %+v, and Cinder has %+v", made, got)
	}
	validate := func(handle string) (volume.Volume, error) {
		return plugin.Validate(ctx(t), volume.ValidateRequest{Volume: volume.Volume{Handle: handle}})
	}
	if found := must(validate(strings.ToUpper(made.Handle))).get(t); found.Handle != made.Handle || found.Tags != req.Tags {
		t.Fatalf("Validate gave %+v, want %+v", found, made)
	}
	wantError(t, errorOf(validate(uuid.NewString())), volume.ErrNotFound)
	wantError(t, errorOf(validate("../limits")), volume.ErrNotFound, "UUID")

	// A class's own secret replaces the plugin's.
	n := p.newNode("b", "")
	config := n.config()
	config.Secret = "absent"
	if page := must(n.pluginWith(config).List(ctx(t), volume.ListRequest{Secrets: volume.SecretRefs{Provision: "cloud"}})).get(t); len(page.Volumes) != 1 {
		t.Fatalf("List gave %+v", page)
	}
}

func TestProvisionErrors(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	plugin := p.newNode("a", "").plugin()
	provision := func(size int64, spec volume.Spec) error {
		return errorOf(plugin.Provision(ctx(t), volume.ProvisionRequest{Tags: newTags("data"), Size: size, Spec: spec}))
	}
	p.setQuota("gigabytes", 3)
	for _, c := range []struct {
		err, class error
		says       string
	}{
		{provision(gib, withParameters("type", "gold")), volume.ErrInvalid, "gold could not be found: set the parameter type"},
		{provision(gib, withParameters("availability", "moon")), volume.ErrInvalid, "'moon' is invalid: set the parameter availability"},
		{provision(4*gib, volume.Spec{}), volume.ErrNoSpace, "quota"},
	} {
		wantError(t, c.err, c.class, c.says)
		wantError(t, c.err, volume.ErrNoEffect)
	}
	wantError(t, provision(gib, withParameters("type", "nowhere")), volume.ErrNoSpace, "Could not find any available weighted backend")
	wantError(t, provision(gib, volume.Spec{Access: volume.MultiNodeReaderOnly}), volume.ErrInvalid, "multiattach")
	p.wantVolumes("")
}

func TestCapacityAndQuota(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	plugin := p.newNode("a", "").plugin()
	want := func(want volume.Capacity) {
		t.Helper()
		if got := must(plugin.Capacity(ctx(t), volume.CapacityRequest{})).get(t); got != want {
			t.Fatalf("the capacity is %+v, want %+v", got, want)
		}
	}
	id := p.createVolume(volumes.CreateOpts{})
	p.setQuota("gigabytes", 5)
	want(volume.Capacity{Total: 5 * gib, Available: 4 * gib})
	wantRefusal(t, errorOf(plugin.Expand(ctx(t), volume.ExpandRequest{Volume: existing(id), Size: 6 * gib})), volume.ErrNoSpace, "quota")
	p.setQuota("gigabytes", -1)
	want(volume.Capacity{Unlimited: true})
	// The hollow backend has 10 GiB, so Cinder accepts this and then declines it.
	small := existing(p.createVolume(volumes.CreateOpts{VolumeType: "iscsi"}))
	wantRefusal(t, errorOf(plugin.Expand(ctx(t), volume.ExpandRequest{Volume: small, Size: 500 * gib})), volume.ErrNoSpace, "weighted backend")
	p.setQuota("volumes", 2)
	want(volume.Capacity{})
}

func TestRefusalsInEachStatus(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	n := p.newNode("a", "")
	plugin, v := n.plugin(), existing(p.createVolume(volumes.CreateOpts{}))
	remove := func() error { return plugin.Delete(ctx(t), volume.DeleteRequest{Volume: v}) }
	expand := func() error { return errorOf(plugin.Expand(ctx(t), volume.ExpandRequest{Volume: v, Size: 2 * gib})) }
	reset := func(status string) {
		admin := asAdmin(t, "http://"+rig.CinderAddress+"/v3")
		check(t, volumes.ResetStatus(ctx(t), admin, v.Handle, volumes.ResetStatusOpts{Status: status}).Err)
	}

	n.proxy.inject(deleteVolume, 1, refuse(http.StatusForbidden))
	wantRefusal(t, remove(), volume.ErrInvalid)
	reset("maintenance")
	wantRefusal(t, remove(), volume.ErrConflict, "is maintenance")
	wantRefusal(t, expand(), volume.ErrConflict, "is maintenance")
	reset("error_deleting")
	err := remove()
	if wantError(t, err, volume.ErrNeedsRepair, "reset the state"); errors.Is(err, volume.ErrNoEffect) {
		t.Fatal("a volume that may be half deleted passes for intact")
	}
	reset("available")
	check(t, expand())
	check(t, remove())
}

// The rig's Cinder gives at most five items a page.
func TestTwinsAndPages(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	plugin := p.newNode("a", "").plugin()
	req := volume.ProvisionRequest{Tags: newTags("data"), Size: gib}
	twin := volumes.CreateOpts{Name: "data", VolumeType: "iscsi", Metadata: map[string]string{"berth.token": req.Tags.Token}}
	var twins []string
	for range 6 {
		twins = append(twins, p.createVolume(twin))
	}
	restored := p.createVolume(volumes.CreateOpts{Name: "data", Metadata: map[string]string{"berth.token": req.Tags.Token, "src_backup_id": uuid.NewString()}})

	first := must(plugin.List(ctx(t), volume.ListRequest{})).get(t)
	second := must(plugin.List(ctx(t), volume.ListRequest{PageToken: first.NextPageToken})).get(t)
	listed := map[string]bool{}
	for _, v := range slices.Concat(first.Volumes, second.Volumes) {
		listed[v.Handle] = true
	}
	if len(first.Volumes) != 5 || second.NextPageToken != "" {
		t.Fatalf("the pages are %+v and %+v", first, second)
	}
	p.wantVolumes("", slices.Collect(maps.Keys(listed))...)
	wantError(t, errorOf(plugin.List(ctx(t), volume.ListRequest{PageToken: uuid.NewString()})), volume.ErrConflict)

	made := must(plugin.Provision(ctx(t), req)).get(t)
	if !slices.Contains(twins, made.Handle) {
		t.Fatal("Provision made yet another volume")
	}
	p.wantVolumes("", made.Handle, restored)

	p.createVolume(twin)
	check(t, plugin.Delete(ctx(t), volume.DeleteRequest{Volume: made}))
	p.wantVolumes("", restored)

	p.createVolume(twin)
	p.createVolume(twin)
	check(t, plugin.Delete(ctx(t), volume.DeleteRequest{Volume: volume.Volume{Tags: req.Tags}}))
	check(t, plugin.Delete(ctx(t), volume.DeleteRequest{}))
	p.wantVolumes("", restored)
}

func (p *project) snapshots(id string) []snapshots.Snapshot {
	return must(snapshots.ExtractSnapshots(must(snapshots.List(p.cinder, snapshots.ListOpts{VolumeID: id}).AllPages(ctx(p.t))).get(p.t))).get(p.t)
}

func TestSnapshotTwinsAndDependents(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	plugin := p.newNode("a", "").plugin()
	source, tags := existing(p.createVolume(volumes.CreateOpts{})), newTags("snap")
	for range 2 {
		check(t, snapshots.Create(ctx(t), p.cinder, snapshots.CreateOpts{VolumeID: source.Handle, Name: "snap", Metadata: map[string]string{"berth.token": tags.Token}}).Err)
	}
	snapshot := must(plugin.CreateSnapshot(ctx(t), volume.CreateSnapshotRequest{Tags: tags, Volume: source})).get(t)
	if all := p.snapshots(source.Handle); len(all) != 1 || all[0].ID != snapshot.Handle || all[0].Status != "available" {
		t.Fatalf("Cinder has the snapshots %+v, want only %s", all, snapshot.Handle)
	}
	err := plugin.Delete(ctx(t), volume.DeleteRequest{Volume: source})
	wantError(t, err, volume.ErrInUse, `snapshots, such as "snap"`)
	wantError(t, err, volume.ErrNoEffect)

	child := must(plugin.Provision(ctx(t), volume.ProvisionRequest{Tags: newTags("child"), Size: gib, Snapshot: &snapshot})).get(t)
	wantRefusal(t, plugin.DeleteSnapshot(ctx(t), volume.DeleteSnapshotRequest{Snapshot: snapshot}), volume.ErrInUse, "depend")
	check(t, plugin.Delete(ctx(t), volume.DeleteRequest{Volume: child}))
	check(t, plugin.DeleteSnapshot(ctx(t), volume.DeleteSnapshotRequest{Snapshot: volume.Snapshot{Tags: tags}}))
	check(t, plugin.Delete(ctx(t), volume.DeleteRequest{Volume: source}))
	p.wantVolumes("")
}

func TestFailedSearchIsNotAbsence(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	n := p.newNode("a", "")
	plugin := n.plugin()
	req := volume.ProvisionRequest{Tags: newTags("data"), Size: gib}
	made := must(plugin.Provision(ctx(t), req)).get(t)
	empty := func(w http.ResponseWriter, _ *http.Request, _ func(http.ResponseWriter)) {
		_, _ = w.Write([]byte("{}"))
	}

	for _, broken := range []fault{refuse(http.StatusInternalServerError), empty} {
		n.proxy.inject(searchVolumes, always, broken)
		err := errorOf(plugin.Provision(ctx(t), req))
		wantError(t, err, volume.ErrUnavailable, "Cinder")
		wantError(t, err, volume.ErrNoEffect)
		n.proxy.heal(t)
	}
	n.proxy.inject("^GET ", always, refuse(http.StatusNotFound))
	wantError(t, errorOf(plugin.Validate(ctx(t), volume.ValidateRequest{Volume: made})), volume.ErrUnavailable, "404")
	wantError(t, errorOf(plugin.List(ctx(t), volume.ListRequest{})), volume.ErrUnavailable)
	wantError(t, plugin.Delete(ctx(t), volume.DeleteRequest{Volume: volume.Volume{Tags: req.Tags}}), volume.ErrUnavailable)
	wantError(t, plugin.Delete(ctx(t), volume.DeleteRequest{Volume: existing(made.Handle)}), volume.ErrUnavailable)
	wantError(t, plugin.Detach(ctx(t), volume.DetachRequest{Volume: made}), volume.ErrUnavailable)
	p.wantVolumes("", made.Handle)
}
