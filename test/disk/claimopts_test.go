package disk

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
)

func TestFSGroupWalksUnlessTheRootShowsAWalk(t *testing.T) {
	t.Parallel()
	v := newNode(t).mounted("ext4")
	file := v.path() + "/file"
	write(t, file, "data")
	for name, c := range map[string]struct {
		rootGroup, rootMode, group uint32
		mode                       *uint32
		root, file                 string
		walksAgain                 bool
	}{
		"only the group":      {rootGroup: 2000, rootMode: 0o700, group: 2000, root: "0:2000 2770", file: "0:2000 660"},
		"no setgid":           {rootGroup: 2000, rootMode: 0o775, group: 2000, root: "0:2000 2775", file: "0:2000 660"},
		"only the mode":       {rootMode: 0o2775, group: 2000, root: "0:2000 2775", file: "0:2000 660"},
		"group 0":             {rootMode: 0o755, root: "0:0 2775", file: "0:0 660"},
		"a mode":              {rootMode: 0o755, group: 2000, mode: new(uint32(0o750)), root: "0:2000 750", file: "0:2000 660"},
		"a mode with group 0": {rootMode: 0o755, mode: new(uint32(0o755)), root: "0:0 755", file: "0:0 660", walksAgain: true},
	} {
		reset := func() { ok(t, errors.Join(os.Chown(file, 0, 1), os.Chmod(file, 0o600))) }
		reset()
		ok(t, errors.Join(os.Chown(v.path(), 0, int(c.rootGroup)), unix.Chmod(v.path(), c.rootMode)))
		spec := volume.MountSpec{FSGroup: &c.group, Mode: c.mode}
		equal(t, name+": root", ownership(t, v.claim(spec)), c.root)
		equal(t, name+": file", ownership(t, file), c.file)
		reset()
		equal(t, name+": root after a second claim", ownership(t, v.claim(spec)), c.root)
		equal(t, name+": a second walk", ownership(t, file) == c.file, c.walksAgain)
	}
}

// Each list must give the mount that mount(8) makes of it.
func TestMountOptionsMeanWhatTheyDoInFstab(t *testing.T) {
	t.Parallel()
	v := newNode(t).formatted("ext4")
	optionsAt := func(path string) string {
		mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
		ok(t, err)
		return mounts[0].Options + " " + mounts[0].VFSOptions
	}
	for _, options := range []string{
		"defaults,user,noatime,nofail,_netdev,x-systemd.device-timeout=30,comment=data",
		"users", "user,exec", "exec,user", "owner", "group,dev", "user=ann", "nouser,nousers,noowner,nogroup",
		"X-mount.mkdir,X-mount.mkdir=0700,X-app.note=1,x-gvfs-show,noauto,silent,loud",
		`comment="a,ro",sync,dirsync,lazytime,strictatime`,
		`context="system_u:object_r:tmp_t:s0:c10,c20",nodev`,
		"rw,seclabel,relatime,errors=remount-ro",
	} {
		target := v.target()
		run(t, "mount", "--no-mtab", "-t", "ext4", "-o", options, v.device.Path, target)
		want := optionsAt(target)
		ok(t, unix.Unmount(target, 0))

		v.MountOptions = []string{options}
		_, err := v.Prepare(t.Context(), volume.PrepareRequest{Spec: v.Spec})
		ok(t, errors.Join(err, v.mount()))
		equal(t, options, optionsAt(v.path()), want)
		ok(t, v.unmount())
	}
}

func TestSubPathIsAFile(t *testing.T) {
	eachFS(t, func(t *testing.T, fs string) {
		v := newNode(t).mounted(fs)
		file, point := v.path()+"/app.conf", v.dir+"/point"
		write(t, file, "one")
		write(t, point, "")
		spec := volume.MountSpec{SubPath: "app.conf", Owner: &volume.Owner{UID: 70, GID: 70}, Mode: new(uint32(0o640))}
		fails(t, v.setUp(v.target(), spec), volume.ErrNeedsFile, "app.conf")
		equal(t, "the file after a refusal", stat(t, file).Uid, 0)

		ok(t, v.setUp(point, spec))
		ok(t, v.setUp(point, spec))
		write(t, point, "two")
		equal(t, "the file", read(t, file)+" "+ownership(t, file), "two 70:70 640")

		write(t, file+".new", "three")
		ok(t, os.Rename(file+".new", file))
		var warning string
		_, err := v.SetUp(volume.WithWarnings(t.Context(), func(text string) { warning = text }),
			volume.SetUpRequest{Volume: v.Volume, Global: v.global, Path: point, MountSpec: spec})
		ok(t, err)
		equal(t, "a warning of the old file", strings.Contains(warning, "old file"), true)
		ok(t, v.tearDown(point))
		equal(t, "the mount point", read(t, point), "")

		ok(t, v.setUp(point, volume.MountSpec{SubPath: "app.conf", ReadOnly: true}))
		equal(t, "the new file", read(t, point), "three")
		fails(t, os.WriteFile(point, nil, 0), unix.EROFS)
		ok(t, v.tearDown(point))
		ok(t, v.unmount())
	})
}

func TestSubPathAndMountPointMustBeOfOneKind(t *testing.T) {
	t.Parallel()
	v := newNode(t).mounted("ext4")
	empty, full := v.dir+"/empty", v.dir+"/full"
	write(t, empty, "")
	write(t, full, "the host's")
	write(t, v.path()+"/file", "")
	ok(t, unix.Mknod(v.path()+"/null", unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))))
	for _, sub := range []string{"", "lost+found", "missing"} {
		fails(t, v.setUp(empty, volume.MountSpec{SubPath: sub}), volume.ErrConflict, "not a directory")
	}
	fails(t, unix.Access(v.path()+"/missing", unix.F_OK), unix.ENOENT)
	fails(t, v.setUp(full, volume.MountSpec{SubPath: "file"}), volume.ErrConflict, "empty file")
	fails(t, v.setUp(empty, volume.MountSpec{SubPath: "null"}), volume.ErrInvalid, "device")
}

func TestAnExpectedSubPathIsNotMadeBesideData(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		has          []string // a directory ends in a slash
		subPath, why string
	}{
		"new":               {subPath: "data"},
		"housekeeping":      {has: []string{"lost+found/#12", "aquota.user", ".Trash-1000/x", "app/.snapshot/x"}, subPath: "app/data"},
		"empty directories": {has: []string{"pgdata/base/", "app/"}, subPath: "app/data"},
		"there":             {has: []string{"data/", "other"}, subPath: "data"},
		"another directory": {has: []string{"pgdata/base/1/2", "empty/"}, subPath: "data", why: `("pgdata")`},
		"in the root":       {has: []string{"a", "b", "c", "d", "e", "f", ".g"}, subPath: "data", why: `(".g", "a", "b", "c", "d", 2 more)`},
		"a sibling":         {has: []string{"pg/15/main/x"}, subPath: "pg/16/main", why: `("pg/15")`},
		"above":             {has: []string{"pg/", "PG_VERSION"}, subPath: "pg/16", why: `("PG_VERSION")`},
		"not UTF-8":         {has: []string{"caf\xe9/x"}, subPath: "data", why: `("caf\xe9")`},
	} {
		t.Run(name, func(t *testing.T) {
			v := newNode(t).mounted("ext4")
			for _, path := range c.has {
				dir, file := filepath.Split(v.path() + "/" + path)
				ok(t, os.MkdirAll(dir, 0o755))
				if file != "" {
					write(t, dir+file, "data")
				}
			}
			spec := volume.MountSpec{SubPath: c.subPath, FSGroup: new(uint32(2000))}
			_, err := v.SetUp(t.Context(), volume.SetUpRequest{Volume: v.Volume, Global: v.global, Path: v.target(), MountSpec: spec, SubPathExpected: true})
			if c.why == "" {
				ok(t, err)
				return
			}
			fails(t, err, volume.ErrConflict, c.why)
			fails(t, err, volume.ErrConflict, "give the claim the sub-path that holds the data")
			fails(t, unix.Access(v.path()+"/"+c.subPath, unix.F_OK), unix.ENOENT)
			equal(t, "the root after a refusal", ownership(t, v.path()), "0:0 755")
			v.claim(spec)
		})
	}
}
