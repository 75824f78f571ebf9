package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func ownership(t testing.TB, path string) string {
	t.Helper()
	s := stat(t, path)
	return fmt.Sprintf("%d:%d %o", s.Uid, s.Gid, s.Mode&0o7777)
}

func TestSubPathStaysInside(t *testing.T) {
	t.Parallel()
	v, outside := newNode(t).mounted("ext4"), testenv.Dir(t)
	write(t, v.claim(volume.MountSpec{SubPath: "a/b"})+"/file", "inside")
	for name, to := range map[string]string{"absolute": outside, "relative": "../..", "within": "a", "cycle": "cycle", "dangling": "none"} {
		ok(t, os.Symlink(to, v.path()+"/"+name))
	}
	equal(t, "file", read(t, v.claim(volume.MountSpec{SubPath: "within/b"})+"/file"), "inside")
	for _, sub := range []string{"absolute", "absolute/new", "relative", "relative/new", "..", "/etc", "cycle", "dangling/x", "a/b/file/x"} {
		fails(t, v.setUp(v.target(), volume.MountSpec{SubPath: sub, Mode: new(uint32(0o777))}), volume.ErrInvalid, "sub-path")
	}

	// A workload swaps a directory and a symlink as fast as it can.
	ctx, cancel := context.WithCancel(t.Context())
	var swapper sync.WaitGroup
	swapper.Go(func() {
		for ctx.Err() == nil {
			_ = unix.Renameat2(unix.AT_FDCWD, v.path()+"/a", unix.AT_FDCWD, v.path()+"/absolute", unix.RENAME_EXCHANGE)
		}
	})
	defer swapper.Wait()
	defer cancel()
	path := v.target()
	for range 100 {
		if err := v.setUp(path, volume.MountSpec{SubPath: "a/b"}); !errors.Is(err, volume.ErrInvalid) {
			ok(t, err)
			equal(t, "file", read(t, path+"/file"), "inside")
			ok(t, v.tearDown(path))
		}
	}
	entries, err := os.ReadDir(outside)
	ok(t, err)
	equal(t, "files made outside", len(entries), 0)
	equal(t, "outside", ownership(t, outside), "0:0 700")
}

func TestSubPathIsASubvolume(t *testing.T) {
	t.Parallel()
	v := newNode(t).mounted("btrfs")
	run(t, "btrfs", "subvolume", "create", v.path()+"/sub")
	path := v.claim(volume.MountSpec{SubPath: "sub"})
	ok(t, v.setUp(path, volume.MountSpec{SubPath: "sub"}))
	ok(t, v.tearDown(path))
	ok(t, v.unmount())
}

func TestOwnerAndMode(t *testing.T) {
	t.Parallel()
	v := newNode(t).mounted("ext4")
	spec := volume.MountSpec{ReadOnly: true, SubPath: "data", Owner: &volume.Owner{UID: 70, GID: 70}, Mode: new(uint32(0o700))}
	equal(t, "claim", ownership(t, v.claim(spec)), "70:70 700")
	equal(t, "root", ownership(t, v.path()), "0:0 755")
}

func TestFSGroup(t *testing.T) {
	t.Parallel()
	v, outside := newNode(t).mounted("ext4"), testenv.Dir(t)
	root := v.path()
	ok(t, os.Mkdir(root+"/dir", 0o700))
	ok(t, os.WriteFile(root+"/dir/file", nil, 0o400))
	ok(t, os.Symlink(outside, root+"/link"))
	ok(t, unix.Mknod(root+"/null", unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))))
	for i := range 600 {
		ok(t, os.WriteFile(fmt.Sprint(root, "/dir/", i), nil, 0o600))
	}
	spec := volume.MountSpec{FSGroup: new(uint32(2000)), SubPath: "new"}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := v.SetUp(volume.WithProgress(ctx, func(volume.Progress) { cancel() }),
		volume.SetUpRequest{Volume: v.Volume, Global: v.global, Path: v.target(), MountSpec: spec})
	fails(t, err, context.Canceled)
	equal(t, "root after half a walk", ownership(t, root), "0:0 755")

	v.claim(spec)
	for path, want := range map[string]string{
		root: "0:2000 2775", root + "/new": "0:2000 2775", root + "/dir": "0:2000 2770", root + "/dir/file": "0:2000 660",
		root + "/null": "0:0 600", outside: "0:0 700",
	} {
		equal(t, path, ownership(t, path), want)
	}
	ok(t, os.Chown(root+"/dir/file", 0, 0))
	v.claim(spec)
	equal(t, "file after a second claim", ownership(t, root+"/dir/file"), "0:0 660")
}

func TestClaimsDoNotShareSubmounts(t *testing.T) {
	t.Parallel()
	v := newNode(t).mounted("ext4")
	ok(t, unix.Mount("", v.path(), "", unix.MS_SHARED, ""))
	one, two := v.claim(volume.MountSpec{}), v.claim(volume.MountSpec{})
	ok(t, unix.Mount("tmpfs", one+"/lost+found", "tmpfs", 0, ""))
	equal(t, "mounts in the other claim", len(testenv.Mounts(t, two)), 1)
}
