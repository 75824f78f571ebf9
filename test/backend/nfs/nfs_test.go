//go:build backends

package nfs

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/dir"
	"github.com/berth-volumes/berth/plugins/nfs"
	"github.com/berth-volumes/berth/plugins/tmpfs"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// server is the guest's NFS server. It exports its directory as "/", to 127.0.0.1.
type server struct{ dir string }

func startServer(t *testing.T) server {
	s := server{"/run/export"} // it goes with the guest
	shell(t, `modprobe -a nfsd nfsv4 ext4; mount -t nfsd nfsd /proc/fs/nfsd; mount -t tmpfs nfs /var/lib/nfs; touch /var/lib/nfs/etab
		mkdir $1; truncate -s 1G $1.img; mkfs.ext4 -q $1.img; mount -o loop $1.img $1
		cd $1; mkdir suite imports doors gone squashed
		exportfs -o rw,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:$1
		rpc.mountd -N 3 >/dev/null 2>&1; rpc.nfsd -N 3 --grace-time 10 --lease-time 10 2; echo Y >/proc/fs/nfsd/v4_end_grace || :`, s.dir)
	return s
}

func config(export string) nfs.Config {
	return nfs.Config{Server: "127.0.0.1", Export: export, MountOptions: []string{"vers=4.2"}}
}

func (server) conformance(t *testing.T) {
	volumetest.Run(t, volumetest.Config{New: func() volume.Plugin { return nfs.New(config("/suite")) }})
}

func (s server) imports(t *testing.T) {
	n, export := newNode(t, nfs.New(config("/imports"))), s.dir+"/imports"
	tryImport := func(name, handle string) error {
		_, err := n.Import(t.Context(), manager.ImportRequest{Name: name, Handle: handle, Own: true})
		return err
	}
	made := n.create("made", "")
	shell(t, `cd $1; mkdir -p old/deep $2/part; ln -s /etc link; ln -s ../old $2/link`, export, made.Handle)
	berthcmd.PutData(t, export+"/old/deep", "kept")
	for _, handle := range []string{"/imports/old", "..", "link", "link/ssl", made.Handle + "/part"} {
		fails(t, tryImport("bad", handle), volume.ErrInvalid, "")
	}
	fails(t, tryImport("bad", "none"), volume.ErrNotFound, "127.0.0.1:/imports/none")
	ok(t, tryImport("deep", "old/deep/"))
	ok(t, tryImport("all", "."))
	berthcmd.WantData(t, n.mount("all")+"/old/deep", "kept")
	n.unmount("all")
	fails(t, n.tryDelete("all"), volume.ErrInUse, "lies inside it")
	fails(t, n.tryDelete("deep"), volume.ErrInvalid, "top of the export")

	// Two volumes of one export share a superblock, and must not hold each other up.
	path, elsewhere := n.mount("made"), testenv.Dir(t)
	berthcmd.WantData(t, n.mount("deep"), "kept")
	shell(t, `mount --bind $1 $2`, path, elsewhere)
	_, err := n.TearDown(t.Context(), manager.TearDownRequest{Volume: "made", Workload: "web"})
	ok(t, err)
	fails(t, n.tryDelete("made"), volume.ErrInUse, elsewhere)
	shell(t, `umount $1`, elsewhere)

	// To a client, a disk that the server has not mounted is an empty directory.
	shell(t, `mv $1 $1.away; mkdir $1`, export)
	fails(t, n.tryDelete("made"), volume.ErrUnavailable, "not mounted")
	shell(t, `rmdir $1; mv $1.away $1`, export)
	ok(t, n.tryDelete("made"))
	berthcmd.WantData(t, n.mount("deep"), "kept")
	n.unmount("deep")
	_, err = n.Forget(t.Context(), manager.ForgetRequest{Volume: "deep"})
	ok(t, err)
	fails(t, n.tryDelete("all"), volume.ErrInvalid, "top of the export")
	if left := shell(t, `ls $1`, export); left != "link\nold\n" {
		t.Errorf("the export has %q", left)
	}
}

func (server) refusals(t *testing.T) {
	for _, c := range []struct {
		export, option string
		class          error
		words          string
	}{
		{"/none", "vers=4.2", volume.ErrInvalid, "correct export"},
		{"/", "vers=4.2,no-such-option", volume.ErrInvalid, "mount options"},
		{"/", "vers=4.2,port=2050", volume.ErrUnavailable, "check the server"},
	} {
		plugin := nfs.New(nfs.Config{Server: "127.0.0.1", Export: c.export, MountOptions: []string{c.option}})
		ok(t, plugin.Init(volume.Host{Dir: testenv.Dir(t)}))
		fails(t, plugin.CheckHealth(t.Context(), volume.CheckHealthRequest{}), c.class, c.words)
	}
	shell(t, `exportfs -o rw,root_squash,no_subtree_check,fsid=0 127.0.0.1:/run/export`)
	defer shell(t, `exportfs -o rw,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:/run/export`)
	_, err := newNode(t, nfs.New(config("/squashed"))).tryCreate("data", "")
	fails(t, err, volume.ErrUnsupported, "no_root_squash")
}

func (s server) frontDoors(t *testing.T) {
	n := berthcmd.NewWith(t, os.Getenv(binaryVar), `
plugins:
  nas: {type: nfs, server: 127.0.0.1, export: /doors}
  typo: {type: nfs, server: 127.0.0.1, export: /none}
serve: {docker: $DIR/docker.sock}
`)
	if result := n.Try("create", "data", "--plugin", "typo", "--size", "1Mi"); strings.Count(result.Stderr, "\n") != 1 {
		t.Errorf("want one line of error, got %q", result.Stderr)
	}
	n.Run("create", "data", "--size", "1Mi")
	berthcmd.PutData(t, n.Run("mount", "data", "--workload", "web"), "kept")
	agent := n.StartAgent()
	defer agent.Stop()
	docker := func(call string) string {
		_, reply := berthcmd.Request(t, n.Dir+"/docker.sock", "POST", "/VolumeDriver."+call, `{"Name": "data", "ID": "abc"}`)
		return reply
	}
	_, path, _ := strings.Cut(docker("Mount"), `"Mountpoint":"`)
	path, _, _ = strings.Cut(path, `"`)
	berthcmd.WantData(t, path, "kept")
	docker("Unmount")
	n.Run("unmount", "data", "--workload", "web") // through the agent's API
	docker("Remove")
	if left, _ := filepath.Glob(s.dir + "/doors/*"); len(left)+len(testenv.Mounts(t, n.Root)) > 0 {
		t.Errorf("left %v and the mounts %v", left, testenv.Mounts(t, n.Root))
	}
}

func (server) gone(t *testing.T) {
	impatient := config("/gone")
	impatient.Timeout = 3 * time.Second
	n := newNode(t, nfs.New(impatient), dir.New(dir.Config{}), tmpfs.New(tmpfs.Config{}))
	for _, name := range []string{"busy", "leaving", "idle"} {
		n.create(name, "nfs")
	}
	path := n.mount("busy")
	berthcmd.PutData(t, path, "kept")
	n.mount("leaving")

	shell(t, `ip link set lo down`)
	defer shell(t, `ip link set lo up`)
	_, err := n.tryMount("busy", "second")
	fails(t, err, volume.ErrUnavailable, "did not answer")
	_, err = n.tryMount("idle", "web")
	fails(t, err, volume.ErrUnavailable, "127.0.0.1:/gone")
	v, err := n.Get(t.Context(), manager.GetRequest{Volume: "busy", Stats: true})
	if err != nil || v.Stats == nil || v.Stats.Health != volume.HealthUnknown {
		t.Errorf("got the stats %+v and %v", v.Stats, err)
	}
	for _, plugin := range []string{"dir", "tmpfs"} {
		n.create(plugin, plugin)
		berthcmd.PutData(t, n.mount(plugin), "other")
		n.unmount(plugin)
		ok(t, n.tryDelete(plugin))
	}
	_, err = n.List(t.Context(), manager.ListRequest{})
	ok(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	_, err = n.TearDown(ctx, manager.TearDownRequest{Volume: "leaving", Workload: "web", Wait: true})
	ok(t, err)

	shell(t, `ip link set lo up`)
	berthcmd.WantData(t, path, "kept")
	testenv.Eventually(t, "a mount once the server is back", func() bool {
		_, err := n.tryMount("idle", "web")
		return err == nil
	})
	n.unmount("idle")
	n.unmount("busy")
	if left := testenv.Mounts(t, n.Root()); len(left) > 0 {
		t.Errorf("left the mounts %v", left)
	}
}
