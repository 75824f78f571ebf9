package disk

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestEveryStepRepeats(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).formatted(fs)
		v.FS = "" // as for an import
		path := v.target()
		for range 2 {
			ok(t, v.connect(false))
			ok(t, v.mount())
			ok(t, v.setUp(path, volume.MountSpec{}))
		}
		equal(t, "type", v.global.FS, fs)
		equal(t, "mounts", len(testenv.Mounts(t, v.dir)), 2)
		equal(t, "devices", len(testenv.Loops(t, v.dir)), 1)
		if stats := v.stats(); stats.Health != volume.Healthy || stats.Bytes.Total < v.Size/2 || stats.Bytes.Total > v.Size {
			t.Errorf("stats: %+v", stats)
		}
		inspected, err := disk.Inspect(v.path())
		ok(t, err)
		equal(t, "inspected", [3]uint64{inspected.Number, inspected.Device.Number, inspected.Device.Sequence},
			[3]uint64{v.global.Number, v.device.Number, v.device.Sequence})
		for range 2 {
			ok(t, v.tearDown(path))
			v.global = volume.GlobalMount{} // an undo works without the result
			ok(t, v.unmount())
			ok(t, v.disconnect())
		}
		equal(t, "left", len(testenv.Mounts(t, v.dir))+len(testenv.Loops(t, v.dir)), 0)
		_, err = disk.Inspect(v.path())
		fails(t, err, volume.ErrNotFound)
	})
}

func TestOtherFilesystemIsRefused(t *testing.T) {
	t.Parallel()
	v := newNode(t).formatted("ext4")
	v.FS = "xfs"
	fails(t, v.mount(), volume.ErrConflict, "ext4, not xfs")
}

func TestMountOptions(t *testing.T) {
	t.Parallel()
	v := newNode(t).formatted("ext4")
	for _, bad := range []string{"password=hunter2", "hunter2", "commit=hunter2"} {
		v.MountOptions = []string{"noatime", bad}
		_, early := v.Prepare(t.Context(), volume.PrepareRequest{Spec: v.Spec})
		for _, err := range []error{early, v.mount()} {
			fails(t, err, volume.ErrInvalid, "option 2")
			equal(t, "secret shown", strings.Contains(err.Error(), "hunter2"), false)
		}
	}
	v.MountOptions = []string{"dax=always"} // parses, and fails on this device
	fails(t, v.mount(), volume.ErrInvalid, "mount options")

	v.MountOptions = []string{"defaults,nosuid,nodev", "noexec", "noatime", "commit=17", "lazytime"}
	ok(t, v.mount())
	path := v.claim(volume.MountSpec{ReadOnly: true})
	options := strings.Split(run(t, "findmnt", "-no", "OPTIONS", path), ",")
	for _, want := range []string{"ro", "nosuid", "nodev", "noexec", "noatime", "commit=17", "lazytime"} {
		equal(t, want, slices.Contains(options, want), true)
	}
	fails(t, os.WriteFile(path+"/file", nil, 0o644), unix.EROFS)
	fails(t, v.setUp(path, volume.MountSpec{}), volume.ErrConflict)
	write(t, v.claim(volume.MountSpec{})+"/file", "writable")
}

func TestOnlyTheVolumeIsBound(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	v, other := n.mounted("ext4"), n.mounted("ext4")
	stale := *v
	stale.global.Device.Sequence-- // the same numbers, from an earlier attachment
	fails(t, stale.setUp(v.target(), volume.MountSpec{}), volume.ErrNotFound)

	eventually(t, "the unmount", func() bool { return unix.Unmount(v.path(), 0) == nil })
	fails(t, v.setUp(v.target(), volume.MountSpec{}), volume.ErrNotFound)
	equal(t, "health", v.stats().Health, volume.HealthDead)

	ok(t, unix.Mount(other.path(), v.path(), "", unix.MS_BIND, ""))
	fails(t, v.setUp(v.target(), volume.MountSpec{}), volume.ErrNotFound)
	fails(t, v.mount(), volume.ErrConflict)
	fails(t, v.unmount(), volume.ErrInUse)
	equal(t, "the stranger's mounts", len(testenv.Mounts(t, v.path())), 1)
}

func TestTargetIsRespected(t *testing.T) {
	t.Parallel()
	v := newNode(t).mounted("ext4")
	full := v.target()
	write(t, full+"/file", "mine")
	fails(t, v.setUp(full, volume.MountSpec{}), volume.ErrConflict, "holds files")
	ok(t, os.Symlink(v.target(), full+"/link"))
	fails(t, v.setUp(full+"/link", volume.MountSpec{}), volume.ErrConflict)

	foreign := scratch(t, "tmpfs", "")
	fails(t, v.setUp(foreign, volume.MountSpec{}), volume.ErrConflict)
	ok(t, v.tearDown(foreign))
	equal(t, "the stranger's mounts", len(testenv.Mounts(t, foreign)), 1)

	covered := v.claim(volume.MountSpec{})
	ok(t, unix.Mount("tmpfs", covered, "tmpfs", 0, ""))
	fails(t, v.tearDown(covered), volume.ErrInUse, "over the volume")
}

func TestBusyClaimStays(t *testing.T) {
	t.Parallel()
	v := newNode(t).mounted("ext4")
	path := v.claim(volume.MountSpec{})
	file := open(t, path+"/file", os.O_WRONLY|os.O_CREATE)
	fails(t, v.tearDown(path), volume.ErrInUse)
	equal(t, "opener named", slices.ContainsFunc(v.holders(), func(h volume.Holder) bool {
		return h.PID == os.Getpid() && h.Path == file.Name()
	}), true)
	ok(t, file.Close())
	ok(t, v.tearDown(path))
}

func TestOtherNamespaceHoldsTheVolume(t *testing.T) {
	for _, fs := range []string{"ext4", "btrfs"} {
		v := newNode(t).mounted(fs)
		path, inside := v.claim(volume.MountSpec{}), v.target()
		pid, stop := container(t, path, inside)
		ok(t, v.tearDown(path))
		ok(t, os.Remove(path))
		fails(t, v.unmount(), volume.ErrInUse)
		want := volume.Holder{PID: pid, Command: "sh", Path: inside, Mount: true}
		if got := v.holders(); !slices.Equal(got, []volume.Holder{want}) {
			t.Errorf("holders: got %v, want %v", got, want)
		}
		ok(t, v.mount())
		stop()
		ok(t, v.unmount())
		ok(t, v.disconnect())
	}
}

func TestDeadMount(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).mounted(fs)
		path := v.claim(volume.MountSpec{})
		write(t, path+"/file", "kept")
		file := open(t, path+"/file", os.O_RDONLY)
		v.shutDown()
		equal(t, "opener named", slices.ContainsFunc(v.holders(), func(h volume.Holder) bool { return h.Path == file.Name() }), true)
		ok(t, file.Close())
		equal(t, "health", v.stats().Health, volume.HealthDead)
		fails(t, v.setUp(path, volume.MountSpec{}), volume.ErrNotFound)
		fails(t, v.mount(), volume.ErrConflict, "shut down")
		fails(t, v.mount(), volume.ErrConflict, "shut down")
		ok(t, v.tearDown(path))
		ok(t, v.mount())
		equal(t, "file", read(t, v.claim(volume.MountSpec{})+"/file"), "kept")
	}, "ext4", "xfs")
}

func TestReadOnlyAfterErrors(t *testing.T) {
	t.Parallel()
	v := newNode(t).formatted("ext4")
	v.MountOptions = []string{"errors=remount-ro"}
	ok(t, v.mount())
	first := v.claim(volume.MountSpec{})
	ok(t, os.WriteFile("/sys/fs/ext4/"+strings.TrimPrefix(v.device.Path, "/dev/")+"/trigger_fs_error", []byte("test"), 0))
	equal(t, "health", v.stats().Health, volume.HealthReadOnly)
	fails(t, v.setUp(v.target(), volume.MountSpec{}), volume.ErrConflict, "read-only", "release")
	ok(t, v.setUp(first, volume.MountSpec{}))
	ok(t, v.tearDown(first))
	ok(t, v.tearDown(v.claim(volume.MountSpec{ReadOnly: true})))
	ok(t, v.unmount())
	ok(t, v.mount())
	equal(t, "health", v.stats().Health, volume.Healthy)
}

func TestErrorsThatStopNothing(t *testing.T) {
	t.Parallel()
	v := newNode(t).formatted("ext4")
	v.MountOptions = []string{"errors=continue"}
	ok(t, v.mount())
	sys := "/sys/fs/ext4/" + filepath.Base(v.device.Path)
	ok(t, os.WriteFile(sys+"/trigger_fs_error", []byte("test"), 0))
	eventually(t, "the error to count", func() bool { return read(t, sys+"/errors_count") != "0\n" })
	equal(t, "health", v.stats().Health, volume.Healthy)
	write(t, v.claim(volume.MountSpec{})+"/file", "writable")
}

// This is how btrfs stops after errors, and ext4 on older kernels.
func TestReadOnlyUnderAWritableMount(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).mounted(fs)
		other := v.claim(volume.MountSpec{})
		eventually(t, "the remount", func() bool { return unix.Mount("", other, "", unix.MS_REMOUNT|unix.MS_RDONLY, "") == nil })
		equal(t, "health", v.stats().Health, volume.HealthReadOnly)
		fails(t, v.setUp(v.target(), volume.MountSpec{}), volume.ErrConflict, "read-only")
		ok(t, v.tearDown(other))
		ok(t, v.unmount())

		v.MountOptions = []string{"ro"}
		ok(t, v.mount())
		v.claim(volume.MountSpec{})
	})
}

func TestFlushDoesNotFreeze(t *testing.T) {
	t.Parallel()
	v := newNode(t).mounted("ext4")
	ok(t, os.WriteFile(v.path()+"/file", []byte("not synced"), 0o600))
	ok(t, v.Flush(t.Context(), volume.FreezeRequest{Volume: v.Volume, Global: v.global}))
	equal(t, "in the image", strings.Contains(read(t, v.Handle), "not synced"), true)
	equal(t, "frozen", frozen(t, v.path()), false)
}

// frozen reports whether the filesystem at path was frozen, and leaves it thawed.
func frozen(t *testing.T, path string) bool {
	const thaw = 0xc0045878
	dir := open(t, path, os.O_RDONLY)
	defer dir.Close()
	return unix.IoctlSetInt(int(dir.Fd()), thaw, 0) == nil
}

func TestFreeze(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).mounted(fs)
		path, req := v.claim(volume.MountSpec{}), volume.FreezeRequest{Volume: v.Volume, Global: v.global}
		ok(t, v.Freeze(t.Context(), req))
		ok(t, v.Freeze(t.Context(), req))
		equal(t, "frozen", frozen(t, path), true)
		ok(t, v.Freeze(t.Context(), req))
		ok(t, v.Thaw(t.Context(), req))
		ok(t, v.Thaw(t.Context(), req))
		equal(t, "frozen", frozen(t, path), false)

		ok(t, v.Freeze(t.Context(), req))
		eventually(t, "the unmount", func() bool { return unix.Unmount(v.path(), 0) == nil })
		err := v.Thaw(t.Context(), req)
		equal(t, "frozen without its global mount", frozen(t, path), false)
		ok(t, err)

		ok(t, v.tearDown(path))
		ok(t, v.mount())
		req.Global = v.global
		ok(t, v.Freeze(t.Context(), req))
		ok(t, v.unmount())
	})
}

func TestPartOfAnotherFilesystem(t *testing.T) {
	t.Parallel()
	host := newNode(t).mounted("ext4")
	for _, name := range []string{"part", "partner", "inner"} {
		ok(t, os.Mkdir(host.path()+"/"+name, 0o755))
	}
	v := &vol{node: host.node}
	for _, bind := range [][2]string{{host.path(), host.path() + "/inner"}, {host.path() + "/part", v.target()}} {
		ok(t, unix.Mount(bind[0], bind[1], "", unix.MS_BIND, ""))
		var err error
		v.global, err = disk.Inspect(bind[1])
		ok(t, err)
		equal(t, "device", v.global.Device.Number, 0)
		ok(t, v.Freeze(t.Context(), volume.FreezeRequest{Global: v.global}))
		equal(t, "frozen", frozen(t, host.path()), false)
	}

	open(t, host.claim(volume.MountSpec{SubPath: "partner"}), os.O_RDONLY)
	equal(t, "holders", len(v.holders()), 0)
	path := v.claim(volume.MountSpec{SubPath: "sub"})
	open(t, path, os.O_RDONLY)
	holders := slices.DeleteFunc(v.holders(), func(h volume.Holder) bool { return h.PID != os.Getpid() && !h.Mount })
	equal(t, "holders", len(holders), 2)
	equal(t, "their paths", holders[0].Path+holders[1].Path, path+path)
}

func TestCheckNode(t *testing.T) {
	t.Parallel()
	dir := scratch(t, "tmpfs", "")
	status := func(name string) volume.CheckStatus {
		result, err := loop.New(loop.Config{}).CheckNode(t.Context(), volume.CheckNodeRequest{Dir: dir + "/not/yet"})
		ok(t, err)
		return result.Checks[slices.IndexFunc(result.Checks, func(c volume.Check) bool { return c.Name == name })].Status
	}
	for _, name := range []string{"privileges", "kernel", "ext4", "loop devices"} {
		equal(t, name, status(name), volume.CheckOK)
	}
	if _, err := os.Readlink("/proc/1/ns/mnt"); err == nil { // else nothing shows that this namespace is private
		equal(t, "private", status("mount propagation"), volume.CheckWarning)
	}
	ok(t, unix.Mount("", dir, "", unix.MS_SHARED, ""))
	equal(t, "shared", status("mount propagation"), volume.CheckOK)
}
