//go:build backends && ceph

package rbd_test

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	librbd "github.com/ceph/go-ceph/rbd"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func (n *node) validate(spec volume.Spec, handle string) (volume.Volume, error) {
	v, err := n.Validate(n.t.Context(), volume.ValidateRequest{Volume: volume.Volume{Spec: spec, Handle: handle}})
	v.Spec = spec
	return v, err
}

func (n *node) snapshot(v volume.Volume) volume.Snapshot {
	n.t.Helper()
	snapshot, err := n.CreateSnapshot(n.t.Context(), volume.CreateSnapshotRequest{Tags: newTags(), Volume: v})
	must(n.t, err)
	snapshot.Source = v
	return snapshot
}

func TestPlacementAndFeatures(t *testing.T) {
	c := emptyCluster(t)
	c.newPool("meta")
	c.newPool("data")
	c.run("rbd", "namespace", "create", "meta/tenant")
	n := c.node("a").with(rbd.Config{Monitors: c.Monitors, Secret: "admin", Helper: helper, Timeout: config(c.Ceph).Timeout})
	spec := params("pool", "meta", "radosNamespace", "tenant", "dataPool", "data", "imageFormat", "2", "imageFeatures", "Layering, exclusive-lock")
	v := n.provision(volume.ProvisionRequest{Size: mib + 1, Spec: spec})
	if v.Handle != "meta/tenant/berth-"+v.Tags.Token || v.Size != 2*mib {
		t.Fatalf("got %+v", v)
	}
	if info := c.run("rbd", "info", v.Handle); !strings.Contains(info, "features: layering, exclusive-lock, data-pool\n") || !strings.Contains(info, "data_pool: data") {
		t.Fatal(info)
	}
	n.store(v, "in the data pool")
	if objects := c.run("rados", "-p", "data", "-N", "tenant", "ls"); !strings.Contains(objects, "rbd_data.") {
		t.Fatalf("the data pool has %q", objects)
	}
	page, err := n.List(t.Context(), volume.ListRequest{Parameters: spec.Parameters})
	if err != nil || len(page.Volumes) != 1 || page.Volumes[0].Tags != v.Tags {
		t.Fatalf("List gave %+v, %v", page, err)
	}
	must(t, n.delete(v))

	_, err = n.tryProvision(volume.ProvisionRequest{Size: mib, Spec: params("radosNamespace", "absent")})
	wantError(t, err, volume.ErrInvalid, "rbd namespace create rbd/absent")
	_, err = n.tryProvision(volume.ProvisionRequest{Size: 1 << 60})
	wantError(t, err, volume.ErrInvalid)
	c.wantEmpty()
}

func TestKubernetesIdentities(t *testing.T) {
	c := sharedCluster(t)
	bare := c.node("a").with(rbd.Config{Helper: helper, Timeout: config(c.Ceph).Timeout})
	class := params("monitors", c.Monitors[0]+", 192.0.2.1:3301",
		"adminSecretName", "admin", "adminSecretNamespace", "system",
		"userId", "user", "userSecretName", "user", "userSecretNamespace", "apps")
	v := bare.provision(volume.ProvisionRequest{Size: mib, Spec: class})
	bare.store(v, "by the user")

	// A PersistentVolume has only a user, here with a keyring and the msgr1 port.
	keyring := filepath.Join(testenv.Dir(t), "keyring")
	must(t, os.WriteFile(keyring, []byte(c.run("ceph", "auth", "get", "client.user")), 0o600))
	imported, err := bare.validate(params("monitors", "192.0.2.1:3301", "userId", "user", "keyring", keyring), v.Handle)
	must(t, err)
	bare.wantStored(imported, "by the user")

	// The admin may use any pool, and the user only "rbd".
	c.newPool("admins-only")
	class.Parameters = maps.Clone(class.Parameters)
	class.Parameters["pool"] = "admins-only"
	v = bare.provision(volume.ProvisionRequest{Size: mib, Spec: class})
	_, err = bare.tryConnect(volume.ConnectRequest{Volume: v})
	wantError(t, err, volume.ErrInvalid, "client.user", "profile rbd pool=admins-only")
	must(t, bare.delete(v))
}

// The capabilities are those that docs/rbd.md asks for.
func TestLeastPrivilege(t *testing.T) {
	c := sharedCluster(t)
	c.run("rbd", "namespace", "create", "rbd/confined")
	keyring := filepath.Join(testenv.Dir(t), "keyring")
	c.run("ceph", "auth", "get-or-create", "client.confined", "mon", "profile rbd", "osd", "profile rbd pool=rbd namespace=confined", "-o", keyring)
	confined := rbd.Config{Monitors: c.Monitors, RadosNamespace: "confined", User: "confined", Keyring: keyring, Helper: helper, Timeout: config(c.Ceph).Timeout}
	a, b := c.node("a").with(confined), c.node("b").with(confined)

	must(t, a.CheckHealth(t.Context(), volume.CheckHealthRequest{}))
	testenv.Eventually(t, "there are usage figures", func() bool {
		room, err := a.Capacity(t.Context(), volume.CapacityRequest{})
		return err == nil && room.Available > 0
	})
	v := a.create()
	must(t, writeSynced(a.connect(volume.ConnectRequest{Volume: v}).Path, "confined"))
	clone := a.provision(volume.ProvisionRequest{Size: 32 * mib, Clone: &v})
	b.connect(volume.ConnectRequest{Volume: v, TakeOver: true})
	a.disconnect(v)
	b.disconnect(v)
	must(t, a.delete(v))
	a.wantStored(clone, "confined")
	must(t, a.delete(clone))
}

func TestIdentityHasClusterAndImage(t *testing.T) {
	first, second := emptyCluster(t), sharedCluster(t)
	a, b := first.node("a"), second.node("b")
	req := volume.ProvisionRequest{Size: mib, Tags: newTags()}
	v, twin := a.provision(req), b.provision(req)
	if v.Handle != twin.Handle || v.Identity == twin.Identity {
		t.Fatalf("two clusters gave %+v and %+v", v, twin)
	}
	wantError(t, b.delete(v), volume.ErrInvalid, "the monitors lead to cluster")
	_, err := b.tryConnect(volume.ConnectRequest{Volume: v})
	wantError(t, err, volume.ErrInvalid, "the monitors lead to cluster")

	// The volume follows the plugin's monitors to their new address.
	moved := config(first.Ceph)
	moved.Monitors = []string{"v1:192.0.2.1:3311"}
	a.with(moved).store(v, "moved")

	// Another image takes the name while the node holds the first.
	a.connect(volume.ConnectRequest{Volume: v})
	first.run("rbd", "rename", v.Handle, "rbd/renamed")
	first.run("rbd", "create", "--size", "1M", v.Handle)
	a.disconnect(v)
	first.wantFree(volume.Volume{Handle: "rbd/renamed"})
	_, err = a.tryConnect(volume.ConnectRequest{Volume: v})
	wantError(t, err, volume.ErrNotFound, "another now has its name")
	must(t, a.delete(v))
	first.wantFree(v) // the newcomer is still there
}

func TestUntrackedImagesAreLeftAlone(t *testing.T) {
	c := emptyCluster(t)
	n := c.node("a")
	c.run("rbd", "create", "--size", "4M", "rbd/data")
	untracked, err := n.validate(volume.Spec{}, "rbd/data")
	must(t, err)
	n.store(untracked, "somebody's")

	v := n.create() // also named "data"
	n.wantStored(v, "\x00\x00\x00\x00")
	c.run("rbd", "cp", v.Handle, "rbd/copy")
	if copied, err := n.validate(volume.Spec{}, "rbd/copy"); err != nil || copied.Tags != (volume.Tags{}) || untracked.Tags != (volume.Tags{}) {
		t.Fatalf("a copy is %+v, %v", copied, err)
	}

	squatter := newTags()
	c.run("rbd", "rename", v.Handle, "rbd/berth-"+squatter.Token)
	_, err = n.tryProvision(volume.ProvisionRequest{Size: mib, Tags: squatter})
	wantError(t, err, volume.ErrConflict, "another volume")
	must(t, n.delete(volume.Volume{Name: "data", Tags: squatter}))
	if names := strings.Fields(c.run("rbd", "ls")); len(names) != 3 {
		t.Fatalf("the pool has %v", names)
	}
	n.wantStored(untracked, "somebody's")
}

// librbd makes an image in several writes, and a kill can land between any two.
func TestHalfMadeImages(t *testing.T) {
	c := emptyCluster(t)
	n, pool := c.node("a"), c.pool("rbd")
	for undone := range 4 {
		for _, finish := range []bool{false, true} {
			tags := newTags()
			v := volume.Volume{Handle: "rbd/berth-" + tags.Token}
			_, err := librbd.Create(pool, imageName(v), mib, 22, librbd.FeatureLayering|librbd.FeatureExclusiveLock|librbd.FeatureObjectMap)
			must(t, err)
			id := strings.TrimPrefix(c.objects("rbd_header.")[0], "rbd_header.")
			for _, undo := range []func() error{
				func() error { return pool.Delete("rbd_object_map." + id) },
				func() error { return pool.Delete("rbd_header." + id) },
				func() error { return pool.Delete("rbd_id." + imageName(v)) },
			}[:undone] {
				must(t, undo())
			}
			if finish {
				v = n.provision(volume.ProvisionRequest{Size: mib, Tags: tags})
				n.store(v, "whole")
			}
			must(t, n.delete(volume.Volume{Tags: tags}))
			c.wantEmpty("with steps missing: ", undone)
		}
	}
}

func TestCopiesOutliveTheirSources(t *testing.T) {
	c := emptyCluster(t)
	n := c.node("a")
	v := n.create()
	n.store(v, "first")
	snapshot := n.snapshot(v)
	n.store(v, "second")
	restored := n.provision(volume.ProvisionRequest{Size: 32 * mib, Snapshot: &snapshot})
	clone := n.provision(volume.ProvisionRequest{Size: v.Size, Clone: &v})
	if restored.Size != 32*mib || restored.Tags == v.Tags {
		t.Fatalf("restored %+v", restored)
	}

	wantError(t, n.delete(v), volume.ErrInUse, "snapshots")
	must(t, n.DeleteSnapshot(t.Context(), volume.DeleteSnapshotRequest{Snapshot: snapshot}))
	_, err := n.tryProvision(volume.ProvisionRequest{Size: v.Size, Snapshot: &snapshot})
	wantError(t, err, volume.ErrNotFound, "snapshot")
	must(t, n.delete(v))
	must(t, n.delete(v))
	n.wantStored(restored, "first")
	must(t, n.delete(restored))

	// A long line of clones is cut before the kernel's limit.
	line := []volume.Volume{clone}
	for range 8 {
		line = append(line, n.provision(volume.ProvisionRequest{Size: v.Size, Clone: &line[len(line)-1]}))
	}
	if info := c.run("rbd", "info", line[8].Handle); strings.Contains(info, "parent:") {
		t.Error("the clone with nine ancestors was not flattened:", info)
	}
	for _, v := range line[:8] {
		must(t, n.delete(v))
	}
	n.wantStored(line[8], "second")
	must(t, n.delete(line[8]))
	c.wantEmpty()
}
