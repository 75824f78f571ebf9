package disk

import (
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

func restrictions(t testing.TB, path string) int64 {
	t.Helper()
	var usage unix.Statfs_t
	ok(t, unix.Statfs(path, &usage))
	return usage.Flags & (unix.ST_NOEXEC | unix.ST_NOSUID | unix.ST_NODEV)
}

func TestClaimFlags(t *testing.T) {
	t.Parallel()
	v := newNode(t).mounted("ext4")
	ok(t, os.WriteFile(v.path()+"/program", []byte("#!/bin/sh\n"), 0o755))
	for want, spec := range map[int64]volume.MountSpec{
		0: {}, unix.ST_NOEXEC: {NoExec: true}, unix.ST_NOSUID: {NoSuid: true}, unix.ST_NODEV: {NoDev: true, SubPath: "a"},
	} {
		path := v.claim(spec)
		ok(t, v.setUp(path, spec))
		equal(t, "flags", restrictions(t, path), want)
	}
	equal(t, "flags of the global mount", restrictions(t, v.path()), 0)
	fails(t, exec.Command(v.claim(volume.MountSpec{NoExec: true})+"/program").Run(), unix.EACCES)
	fails(t, v.setUp(v.claim(volume.MountSpec{}), volume.MountSpec{NoSuid: true}), volume.ErrConflict, "nosuid")

	raw := newNode(t).raw()
	fails(t, raw.setUp(raw.target(), volume.MountSpec{NoDev: true}), volume.ErrInvalid, "nodev")
}

// A copy that propagation makes keeps the flags that the bind had when it appeared.
func TestClaimFlagsHoldFromTheFirstMoment(t *testing.T) {
	t.Parallel()
	v, shared, peer := newNode(t).mounted("ext4"), scratch(t, "tmpfs", ""), scratch(t, "tmpfs", "")
	ok(t, unix.Mount("", shared, "", unix.MS_SHARED, ""))
	ok(t, unix.Mount(shared, peer, "", unix.MS_BIND, ""))
	ok(t, os.Mkdir(shared+"/claim", 0o755))
	ok(t, v.setUp(shared+"/claim", volume.MountSpec{NoExec: true, NoSuid: true, NoDev: true}))
	equal(t, "flags of the copy", restrictions(t, peer+"/claim"), unix.ST_NOEXEC|unix.ST_NOSUID|unix.ST_NODEV)
}
