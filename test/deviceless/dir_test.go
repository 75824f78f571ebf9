package deviceless

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/dir"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func dirNode(t *testing.T, path string) node { return newNode(t, dir.New(dir.Config{Dir: path})) }

func TestDirConformance(t *testing.T) {
	path := testenv.Dir(t)
	volumetest.Run(t, volumetest.Config{New: func() volume.Plugin { return dir.New(dir.Config{Dir: path}) }})
}

func TestDirDeleteStaysInside(t *testing.T) {
	store, outside := testenv.Dir(t), testenv.Dir(t)
	n := dirNode(t, store)
	v := n.create("data")
	equal(t, "size not enforced", v.SizeNotEnforced, true)
	write(t, outside+"/file", "kept")
	shell(t, `cd $1; mkdir -p a/point; echo data >a/file; ln -s $2 link; ln -s $2/file a/link; mount --bind $2 a/point`, v.Handle, outside)
	fails(t, n.tryDelete("data"), volume.ErrInUse, "a/point")
	equal(t, "file", read(t, n.mount("data")+"/a/file"), "data\n")
	n.unmount("data")
	ok(t, unix.Unmount(v.Handle+"/a/point", 0))

	pid, stop := container(t, v.Handle+"/a")
	fails(t, n.tryDelete("data"), volume.ErrInUse, fmt.Sprint("process ", pid))
	stop()
	ok(t, n.tryDelete("data"))
	equal(t, "files left", count(t, store), 0)
	equal(t, "file outside", read(t, outside+"/file"), "kept")

	v = n.create("swapped")
	shell(t, `rmdir $1; ln -s $2 $1`, v.Handle, outside)
	fails(t, n.tryMount("swapped"), volume.ErrInvalid, "symbolic link")
	fails(t, n.tryDelete("swapped"), volume.ErrInvalid, "symbolic link")
	equal(t, "file outside", read(t, outside+"/file"), "kept")
}

// The walk stops by itself at a mount that appears after the first check.
func TestDirDeleteResumesWithoutCrossingAMount(t *testing.T) {
	store, outside := testenv.Dir(t), testenv.Dir(t)
	n := dirNode(t, store)
	v := n.create("data")
	write(t, outside+"/file", "kept")
	shell(t, `mv $1 $1.partial; mkdir $1.partial/point; mount --bind $2 $1.partial/point`, v.Handle, outside)
	if err := n.tryDelete("data"); err == nil || !strings.Contains(err.Error(), "something is mounted") {
		t.Fatalf("got %v", err)
	}
	equal(t, "file outside", read(t, outside+"/file"), "kept")
	ok(t, unix.Unmount(v.Handle+".partial/point", 0))
	ok(t, n.tryDelete("data"))
	equal(t, "files left", count(t, store), 0)
}

func TestDirOnADiskThatIsNotMounted(t *testing.T) {
	for _, below := range []string{"", "/volumes"} {
		point, unmount, mount := newDisk(t, "ext4")
		n := dirNode(t, point+below)
		n.create("data")
		write(t, n.mount("data")+"/file", "kept")
		n.unmount("data")
		unmount()
		_, err := n.Provision(t.Context(), manager.ProvisionRequest{Name: "new", Size: mib})
		for _, err := range []error{err, n.tryMount("data"), n.tryDelete("data")} {
			fails(t, err, volume.ErrUnavailable, "not mounted")
		}
		equal(t, "files on the bare mount point", count(t, point), 0)
		mount()
		equal(t, "file", read(t, n.mount("data")+"/file"), "kept")
	}
}

func TestImportedDirOnADiskThatIsNotMounted(t *testing.T) {
	for _, below := range []string{"", "/a", "/a/b"} {
		point, unmount, mount := newDisk(t, "ext4")
		ok(t, os.MkdirAll(point+below, 0o755))
		write(t, point+below+"/file", "kept")
		n := dirNode(t, "")
		ok(t, n.tryImport("data", point+below))
		unmount()
		fails(t, n.tryMount("data"), volume.ErrUnavailable, "not mounted")
		fails(t, n.tryDelete("data"), volume.ErrUnavailable, "not mounted")
		mount()
		equal(t, "file", read(t, n.mount("data")+"/file"), "kept")
		equal(t, "state", n.unmount("data").State, manager.StateCreated)
	}
}

func TestDirImport(t *testing.T) {
	host := testenv.Dir(t)
	n := dirNode(t, host+"/srv/volumes")
	v := n.create("made")
	shell(t, `cd $1; mkdir old $2/part; touch file; ln -s old link`, host, v.Handle)
	for _, path := range []string{"/", host + "/srv", host + "/srv/volumes", host + "/file", v.Handle + "/part", filepath.Dir(n.Root())} {
		fails(t, n.tryImport("bad", path), volume.ErrInvalid, "")
	}
	fails(t, n.tryImport("bad", host+"/none"), volume.ErrNotFound, "does not exist")
	ok(t, n.tryImport("old", host+"/link"))
	fails(t, n.tryImport("again", host+"/old/"), volume.ErrConflict, "old")
	_, err := n.Expand(t.Context(), manager.ExpandRequest{Volume: "old", Size: mib})
	fails(t, err, volume.ErrUnsupported, "imported")

	shell(t, `cd $1; mv old away; mkdir old`, host)
	fails(t, n.tryMount("old"), volume.ErrConflict, "taken the place")
	fails(t, n.tryDelete("old"), volume.ErrConflict, "taken the place")
	shell(t, `cd $1; rmdir old; mv away old`, host)
	ok(t, n.tryDelete("old"))
	_, err = os.Stat(host + "/old")
	fails(t, err, os.ErrNotExist, "")
}

func TestDirCopies(t *testing.T) {
	const listing = `cd $1; find . -printf '%p %y %m %U:%G %T@ %l\n' ! -type d -printf '%p %n %s\n' | sort; find . -type f ! -name hole | sort | xargs cksum`
	for _, fs := range []string{"ext4", "xfs", "btrfs"} {
		point, _, _ := newDisk(t, fs)
		n := dirNode(t, point+"/volumes")
		n.create("data")
		path := n.mount("data")
		shell(t, `cd $1; mkdir -p a/b; head -c 40M /dev/zero >a/big; truncate -s 1G hole; echo x >a/b/program; ln a/b/program hard
			ln -s /etc soft; mkfifo pipe; chown -h 70:71 . a/b/program soft; chmod 4750 hard; chmod 500 a/b; sync -f .`, path)
		ok(t, unix.Setxattr(path+"/a/big", "user.kind", []byte("zeros"), 0))
		var before, after unix.Statfs_t
		ok(t, unix.Statfs(point, &before))
		_, err := n.CreateSnapshot(t.Context(), manager.CreateSnapshotRequest{Volume: "data", Name: "then"})
		ok(t, err)
		copied, err := n.Provision(t.Context(), manager.ProvisionRequest{Name: "copy", FromSnapshot: "then"})
		ok(t, err)
		ok(t, unix.Statfs(point, &after))
		used := (int64(before.Bfree) - int64(after.Bfree)) * before.Bsize
		equal(t, fs+" shares blocks", used < 20*mib, fs != "ext4")
		equal(t, fs+" keeps holes", used < 100*mib, true)
		equal(t, "files", shell(t, listing, copied.Handle), shell(t, listing, path))
		value := make([]byte, 5)
		_, err = unix.Getxattr(copied.Handle+"/a/big", "user.kind", value)
		ok(t, err)
		equal(t, "attribute", string(value), "zeros")
	}
}

func TestDirCopyIsNeverTorn(t *testing.T) {
	point, _, _ := newDisk(t, "ext4")
	plugin := dir.New(dir.Config{Dir: point})
	ok(t, plugin.Init(volume.Host{Dir: testenv.Dir(t)}))
	v, err := plugin.Provision(t.Context(), volume.ProvisionRequest{Tags: volume.Tags{Name: "data", Token: "a"}, Size: mib})
	ok(t, err)
	write(t, v.Handle+"/a", "old")
	write(t, v.Handle+"/b", "old")
	text := "new"
	during := func(ctx context.Context) context.Context {
		return volume.WithProgress(ctx, func(volume.Progress) { text += "er"; write(t, v.Handle+"/a", text) })
	}
	_, err = plugin.CreateSnapshot(during(t.Context()), volume.CreateSnapshotRequest{Tags: volume.Tags{Name: "then", Token: "b"}, Volume: v})
	fails(t, err, volume.ErrInUse, "changed during the copy")
	equal(t, "files left", count(t, point+"/snapshots"), 0)
}

func TestDirNamesItsHoldersAfterTheUnmount(t *testing.T) {
	n := dirNode(t, "")
	n.create("data")
	n.create("other")
	n.mount("other")
	pid, stop := container(t, n.mount("data"))
	v := n.unmount("data")
	equal(t, "state", v.State, manager.StateReleasing)
	equal(t, v.LastError, strings.Count(v.LastError, fmt.Sprint("process ", pid)), 1)
	equal(t, "global mounts", len(testenv.Mounts(t, n.Root()+"/plugins")), 1)
	equal(t, "state of the other volume", n.unmount("other").State, manager.StateCreated)
	stop()
	ok(t, n.tryDelete("data"))
}

func TestDirLeavesANeighboursMountAlone(t *testing.T) {
	n := dirNode(t, "")
	n.create("data")
	path := n.mount("data")
	ok(t, unix.Mount(n.create("other").Handle, path, "", unix.MS_BIND, ""))
	_, err := n.TearDown(t.Context(), manager.TearDownRequest{Volume: "data", Workload: "web"})
	fails(t, err, volume.ErrInUse, "something else")
	equal(t, "mounts", len(testenv.Mounts(t, path)), 2)
}

func TestDirOptions(t *testing.T) {
	n := dirNode(t, "")
	create := func(spec volume.Spec) error {
		_, err := n.Provision(t.Context(), manager.ProvisionRequest{Name: "data", Size: mib, Options: manager.Options{Spec: spec}})
		return err
	}
	fails(t, create(volume.Spec{FS: "xfs"}), volume.ErrInvalid, "formats nothing")
	fails(t, create(volume.Spec{Block: true}), volume.ErrUnsupported, "block")
	fails(t, create(volume.Spec{MountOptions: []string{"discard"}}), volume.ErrInvalid, "whole filesystem")
	ok(t, create(volume.Spec{MountOptions: []string{"noexec,noatime"}}))
	var usage unix.Statfs_t
	ok(t, unix.Statfs(n.mount("data"), &usage))
	equal(t, "flags", usage.Flags&(unix.ST_NOEXEC|unix.ST_NOATIME), unix.ST_NOEXEC|unix.ST_NOATIME)
}

func TestDirDeleteSparesAVolumeInsideAnImportedOne(t *testing.T) {
	host := testenv.Dir(t)
	n := dirNode(t, "")
	shell(t, `cd $1; mkdir -p data/db data2; echo kept >data/db/file`, host)
	for name, path := range map[string]string{"outer": "/data", "inner": "/data/db", "beside": "/data2"} {
		ok(t, n.tryImport(name, host+path))
	}
	fails(t, n.tryDelete("outer"), volume.ErrInUse, "inner")
	equal(t, "state", n.get("outer").State, manager.StateCreated)
	equal(t, "file", read(t, host+"/data/db/file"), "kept\n")
	ok(t, n.tryDelete("inner"))
	ok(t, n.tryDelete("outer"))
	equal(t, "directories left", count(t, host), 1)
}

func TestDirDeleteSparesASnapshotInsideAnImportedOne(t *testing.T) {
	host := testenv.Dir(t)
	n := newNode(t, dir.New(dir.Config{}), dir.New(dir.Config{Name: "other", Dir: host + "/other"}))
	_, err := n.Provision(t.Context(), manager.ProvisionRequest{Name: "data", Plugin: "other", Size: 1 << 20})
	ok(t, err)
	_, err = n.CreateSnapshot(t.Context(), manager.CreateSnapshotRequest{Volume: "data", Name: "then"})
	ok(t, err)
	ok(t, n.tryDelete("data"))
	ok(t, n.tryImport("outer", host))
	fails(t, n.tryDelete("outer"), volume.ErrInUse, "snapshot then")
	_, err = n.Provision(t.Context(), manager.ProvisionRequest{Name: "restored", FromSnapshot: "then"})
	ok(t, err)
}

func TestADirImportedWithNoSizeIsRolledBack(t *testing.T) {
	host := testenv.Dir(t)
	n := dirNode(t, "")
	write(t, host+"/file", "then")
	ok(t, n.tryImport("data", host))
	_, err := n.CreateSnapshot(t.Context(), manager.CreateSnapshotRequest{Volume: "data", Name: "then"})
	ok(t, err)
	write(t, host+"/file", "now")
	v, err := n.Rollback(t.Context(), manager.RollbackRequest{Volume: "data", Snapshot: "then"})
	ok(t, err)
	equal(t, "size", v.Size, 0)
	_, err = n.Provision(t.Context(), manager.ProvisionRequest{Name: "copy", Clone: "data"})
	ok(t, err)
	for _, name := range []string{"data", "copy"} {
		equal(t, "file", read(t, n.mount(name)+"/file"), "then")
		n.unmount(name)
	}
}

func TestDirDeleteSparesALayerOfAnOverlay(t *testing.T) {
	store, other := testenv.Dir(t), testenv.Dir(t)
	ok(t, unix.Mount("tmpfs", store, "tmpfs", 0, "")) // a container's own overlay cannot hold another's changes
	n := dirNode(t, store+"/with space")
	v := n.create("data")
	shell(t, `mkdir "$1/upper" "$1/work" $2/point $2/lower`, v.Handle, other)
	for _, layers := range []string{"lowerdir=%[2]s/lower:%[1]s", "lowerdir=%[2]s/lower,upperdir=%[1]s/upper,workdir=%[1]s/work"} {
		ok(t, unix.Mount("overlay", other+"/point", "overlay", 0, fmt.Sprintf(layers, v.Handle, other)))
		fails(t, n.tryDelete("data"), volume.ErrInUse, other+"/point")
		ok(t, unix.Unmount(other+"/point", 0))
	}
	ok(t, n.tryDelete("data"))
}
