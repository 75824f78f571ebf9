//go:build backends && ceph

package rbd_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	librbd "github.com/ceph/go-ceph/rbd"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// In a guest root has CAP_SYS_RESOURCE, so the suite grows ext4 while it is mounted.
func TestDeviceConformance(t *testing.T) {
	c := sharedCluster(t)
	testenv.Eventually(t, "there are usage figures", func() bool {
		reply, _, _ := c.conn.MonCommand([]byte(`{"prefix": "df", "format": "json"}`))
		return strings.Contains(string(reply), "max_avail")
	})
	// The other tests leave RADOS namespaces out, and their images need no listing.
	inNamespace := config(c.Ceph)
	inNamespace.RadosNamespace = newTags().Token
	must(t, librbd.NamespaceCreate(c.pool("rbd"), inNamespace.RadosNamespace))
	volumetest.Run(t, volumetest.Config{
		New:     func() volume.Plugin { return rbd.New(inNamespace) },
		Size:    32 * mib,
		Secrets: secrets(c.Ceph),
	})
}

func managerConfig(ceph *rig.Ceph, root string, plugin rbd.Config) manager.Config {
	return manager.Config{
		Root: root, Node: filepath.Base(root), Secrets: secrets(ceph),
		Plugins: []volume.Plugin{rbd.New(plugin), loop.New(loop.Config{})},
	}
}

// root is a node with a manager, whose volume is called "db".
type root struct {
	*manager.Manager
	t   *testing.T
	dir string
}

func openRoot(t *testing.T, config manager.Config) root {
	t.Helper()
	m, err := manager.Open(t.Context(), config)
	must(t, err)
	t.Cleanup(func() {
		_, _ = m.Drain(context.Background(), manager.DrainRequest{}) // it may be closed already
		_ = m.Close()
	})
	return root{m, t, config.Root}
}

func (c *cluster) root(t *testing.T, name string) root {
	return openRoot(t, managerConfig(c.Ceph, filepath.Join(testenv.Dir(t), name), config(c.Ceph)))
}

func (r root) create() volume.Volume {
	r.t.Helper()
	v, err := r.Provision(r.t.Context(), manager.ProvisionRequest{Name: "db", Size: 32 * mib})
	must(r.t, err)
	return volume.Volume{Handle: v.Handle}
}

func (r root) tryMount(takeOver bool) (string, error) {
	mount, err := r.SetUp(r.t.Context(), manager.SetUpRequest{Volume: "db", Workload: "w", TakeOver: takeOver})
	return filepath.Join(mount.Path, "file"), err
}

// mount returns the path of a file in the volume.
func (r root) mount() string {
	r.t.Helper()
	file, err := r.tryMount(false)
	must(r.t, err)
	return file
}

func (r root) unmount() {
	r.t.Helper()
	result, err := r.TearDown(r.t.Context(), manager.TearDownRequest{Workload: "w"})
	if err != nil || len(result.Releasing) > 0 {
		r.t.Fatalf("TearDown gave %+v, %v", result, err)
	}
}

func (r root) recover() manager.RecoverResult {
	r.t.Helper()
	result, err := r.Recover(r.t.Context(), manager.RecoverRequest{})
	if err != nil || len(result.Failed)+len(result.Releasing) > 0 {
		r.t.Fatalf("Recover gave %+v, %v", result, err)
	}
	return result
}

func TestDeviceMovesBetweenRoots(t *testing.T) {
	c := sharedCluster(t)
	a, b := c.root(t, "a"), c.root(t, "b")
	v := a.create()
	must(t, writeSynced(a.mount(), "from a"))
	_, err := b.Import(t.Context(), manager.ImportRequest{Name: "db", Handle: v.Handle})
	must(t, err)
	_, err = b.tryMount(false)
	wantError(t, err, volume.ErrConflict, "node a")

	a.unmount()
	onB := b.mount()
	wantText(t, onB, "from a")
	must(t, writeSynced(onB, "synced by b"))

	onA, err := a.tryMount(true)
	must(t, err)
	if writeSynced(onB, "written too late") == nil {
		t.Fatal("the old writer's fsync succeeded")
	}
	wantText(t, onA, "synced by b")
	a.unmount()
	if lost := b.recover().Lost; len(lost) != 1 || len(devices(v)) > 0 {
		t.Fatalf("the fenced node lost %v and kept the devices %v", lost, devices(v))
	}
	c.wantFree(v)
	wantText(t, b.mount(), "synced by b")
}

func TestDeviceGrowsMountedFilesystem(t *testing.T) {
	r := sharedCluster(t).root(t, "a")
	options, size := manager.Options{Spec: params("FSTYPE", "xfs")}, int64(320*mib)
	if rig.InGuest() { // ext4 needs CAP_SYS_RESOURCE, which a container's root lacks
		options, size = manager.Options{Spec: params("FSTYPE", "ext4")}, 32*mib
	}
	v, err := r.Provision(t.Context(), manager.ProvisionRequest{Name: "db", Size: size, Options: options})
	if err != nil || v.FS != options.Parameters["FSTYPE"] {
		t.Fatalf("Provision gave %+v, %v", v, err)
	}
	file, err := os.Create(r.mount())
	must(t, err)
	defer file.Close()
	_, err = r.Expand(t.Context(), manager.ExpandRequest{Volume: "db", Size: 2 * size})
	must(t, err)
	var usage unix.Statfs_t
	must(t, unix.Fstatfs(int(file.Fd()), &usage))
	if got := int64(usage.Blocks) * usage.Bsize; got <= size {
		t.Fatalf("the mounted %s has %d bytes, want more than %d", v.FS, got, size)
	}
}

func TestServerFoundDead(t *testing.T) {
	c := sharedCluster(t)
	r := c.root(t, "a")
	v := r.create()
	must(t, writeSynced(r.mount(), "synced"))

	// Recovery never passes a dead volume for a good one.
	killServers(t, r.dir)
	result, err := r.Recover(t.Context(), manager.RecoverRequest{})
	must(t, err)
	if len(result.Failed) > 0 {
		if !strings.Contains(result.Failed[0].Error, "release all of the volume's claims") {
			t.Fatalf("Recover gave %+v, which lacks the way out", result)
		}
		r.unmount()
	}
	wantText(t, r.mount(), "synced")
	must(t, writeSynced(r.mount(), "writable again"))

	// With its mounts gone too, as after a reboot, the claim is restored.
	file := r.mount()
	killServers(t, r.dir)
	testenv.Drop(t, r.dir)
	r.recover()
	wantText(t, file, "writable again")

	killServers(t, r.dir)
	r.unmount()
	c.wantFree(v)
	if left := devices(v); len(left) > 0 {
		t.Fatal("left", left)
	}
}

func TestFrozenOSD(t *testing.T) {
	t.Parallel()
	testenv.RequireRoot(t)
	own, err := rig.StartCeph(rig.CephConfig{Port: 3320})
	must(t, err)
	t.Cleanup(own.Stop)
	c := inspect(t, own)
	dir := filepath.Join(testenv.Dir(t), "a")
	r := openRoot(t, managerConfig(c.Ceph, dir, config(c.Ceph)))
	busy, err := r.Provision(t.Context(), manager.ProvisionRequest{Name: "busy", Size: 32 * mib})
	must(t, err)
	mount, err := r.SetUp(t.Context(), manager.SetUpRequest{Volume: "busy", Workload: "other"})
	must(t, err)
	v := r.create()
	must(t, r.Close())

	// Each call meets the frozen OSD halfway, with a write of its own on the way.
	impatient := config(c.Ceph)
	impatient.Timeout = 3 * time.Second
	frozen := managerConfig(c.Ceph, dir, impatient)
	reached := make(chan struct{}, 2)
	arrived := make(chan struct{})
	frozen.Observe = func(e volume.Event) {
		if e.Kind == volume.EventBackend && !e.Done && (e.Name == "CreateImage" || e.Name == "Lock") {
			reached <- struct{}{}
			<-arrived
		}
	}
	r = openRoot(t, frozen)
	failures, written := make(chan error, 2), make(chan error, 1)
	go func() {
		_, err := r.Provision(t.Context(), manager.ProvisionRequest{Name: "new", Size: 32 * mib})
		failures <- err
	}()
	go func() {
		_, err := r.tryMount(false)
		failures <- err
	}()
	for range 2 {
		select {
		case <-reached:
		case err := <-failures:
			close(arrived)
			t.Fatal("a call ended before the OSD froze:", err)
		}
	}
	must(t, c.FreezeOSD())
	t.Cleanup(func() { _ = c.ThawOSD() })
	close(arrived)
	go func() { written <- writeSynced(filepath.Join(mount.Path, "file"), "waits") }()

	_, err = r.Provision(t.Context(), manager.ProvisionRequest{Name: "local", Plugin: "loop", Size: 32 * mib})
	must(t, err)
	local, err := r.SetUp(t.Context(), manager.SetUpRequest{Volume: "local", Workload: "other"})
	must(t, err)
	must(t, writeSynced(filepath.Join(local.Path, "file"), "unaffected"))
	_, err = r.TearDown(t.Context(), manager.TearDownRequest{Volume: "local", Workload: "other"})
	must(t, err)
	for range 2 {
		wantError(t, <-failures, volume.ErrUnavailable, "ceph health")
	}
	if len(written) > 0 {
		t.Fatal("a write did not wait for the OSD:", <-written)
	}

	must(t, c.ThawOSD())
	must(t, <-written)
	must(t, r.Close())
	r = openRoot(t, managerConfig(c.Ceph, dir, config(c.Ceph)))
	r.recover()
	c.wantFree(v)
	_, err = r.Drain(t.Context(), manager.DrainRequest{})
	must(t, err)
	r.wantNothingLeft(c, v, volume.Volume{Handle: busy.Handle})
}

// wantNothingLeft deletes every volume that has a record, and checks that the
// node and the cluster then have nothing else.
func (r root) wantNothingLeft(c *cluster, known ...volume.Volume) {
	r.t.Helper()
	snapshots, err := r.ListSnapshots(r.t.Context(), manager.ListSnapshotsRequest{})
	must(r.t, err)
	for _, snapshot := range snapshots.Snapshots {
		_, err := r.DeleteSnapshot(r.t.Context(), manager.DeleteSnapshotRequest{Name: snapshot.Name})
		must(r.t, err)
	}
	all, err := r.List(r.t.Context(), manager.ListRequest{})
	must(r.t, err)
	for _, v := range all.Volumes {
		if v.Plugin == "rbd" && v.Handle != "" {
			known = append(known, volume.Volume{Handle: v.Handle})
		}
		_, err := r.Delete(r.t.Context(), manager.DeleteRequest{Volume: v.Name})
		must(r.t, err)
	}
	for _, v := range known {
		if left := devices(v); len(left) > 0 {
			r.t.Fatal("left", left)
		}
	}
	wantNoServer(r.t, r.dir)
	c.wantEmpty()
}
