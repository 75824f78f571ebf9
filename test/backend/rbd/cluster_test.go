//go:build backends && ceph

package rbd_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/ceph/go-ceph/rados"
	librbd "github.com/ceph/go-ceph/rbd"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// cluster looks at Ceph by other means than the plugin's.
type cluster struct {
	*rig.Ceph
	t    testing.TB
	conn *rados.Conn
}

var sharedConn = sync.OnceValues(func() (*rados.Conn, error) { return dialAdmin(shared) })

func sharedCluster(t testing.TB) *cluster {
	t.Helper()
	testenv.RequireRoot(t)
	conn, err := sharedConn()
	must(t, err)
	return &cluster{shared, t, conn}
}

// spare is a second cluster, for one test at a time.
var spare struct {
	sync.Mutex
	ceph *rig.Ceph
}

// emptyCluster is for a test that must know all that the pool "rbd" holds.
func emptyCluster(t testing.TB) *cluster {
	t.Helper()
	testenv.RequireRoot(t)
	spare.Lock()
	t.Cleanup(spare.Unlock)
	if spare.ceph == nil {
		var err error
		spare.ceph, err = rig.StartCeph(rig.CephConfig{Port: 3310})
		must(t, err)
	}
	c := inspect(t, spare.ceph)
	must(t, c.conn.DeletePool("rbd"))
	c.newPool("rbd")
	return c
}

// inspect makes a new client of the cluster.
func inspect(t testing.TB, ceph *rig.Ceph) *cluster {
	t.Helper()
	conn, err := dialAdmin(ceph)
	must(t, err)
	t.Cleanup(conn.Shutdown)
	return &cluster{ceph, t, conn}
}

func dialAdmin(ceph *rig.Ceph) (*rados.Conn, error) {
	conn, err := rados.NewConnWithClusterAndUser("ceph", "client.admin")
	for name, value := range map[string]string{"mon_host": ceph.Monitors[0], "key": ceph.AdminKey, "keyring": "/dev/null", "err_to_stderr": "false"} {
		if err == nil {
			err = conn.SetConfigOption(name, value)
		}
	}
	if err != nil {
		return nil, err
	}
	return conn, conn.Connect()
}

func (c *cluster) run(program string, args ...string) string {
	c.t.Helper()
	printed, err := c.Run(program, args...)
	must(c.t, err)
	return printed
}

func (c *cluster) pool(name string) *rados.IOContext {
	c.t.Helper()
	must(c.t, c.conn.WaitForLatestOSDMap())
	ioctx, err := c.conn.OpenIOContext(name)
	must(c.t, err)
	c.t.Cleanup(ioctx.Destroy)
	return ioctx
}

func (c *cluster) newPool(name string) {
	c.t.Helper()
	_, _, err := c.conn.MonCommand(fmt.Appendf(nil, `{"prefix": "osd pool create", "pool": %q, "pg_num": 1}`, name))
	must(c.t, err)
	must(c.t, librbd.PoolInit(c.pool(name), false))
}

func imageName(v volume.Volume) string { return v.Handle[strings.LastIndex(v.Handle, "/")+1:] }

// open opens an image of the pool "rbd", until the returned function is called.
func (c *cluster) open(v volume.Volume, writable bool) (*librbd.Image, func()) {
	c.t.Helper()
	open := librbd.OpenImageReadOnly
	if writable {
		open = librbd.OpenImage
	}
	image, err := open(c.pool("rbd"), imageName(v), librbd.NoSnapshot)
	must(c.t, err)
	done := sync.OnceFunc(func() { _ = image.Close() })
	c.t.Cleanup(done)
	return image, done
}

func (c *cluster) address() string {
	address, err := c.conn.GetAddrs()
	must(c.t, err)
	return strings.TrimPrefix(address, "v2:")
}

// blocklistedUntil is empty for a client that is not on the list.
func (c *cluster) blocklistedUntil(address string) string {
	c.t.Helper()
	reply, _, err := c.conn.MonCommand([]byte(`{"prefix": "osd blocklist ls", "format": "json"}`))
	must(c.t, err)
	var entries []struct{ Addr, Until string }
	must(c.t, json.NewDecoder(strings.NewReader(string(reply))).Decode(&entries))
	for _, entry := range entries {
		if entry.Addr == address {
			return entry.Until
		}
	}
	return ""
}

func (c *cluster) blocklisted(address string) bool { return c.blocklistedUntil(address) != "" }

// objects lists the objects of the pool "rbd" whose names have the text.
func (c *cluster) objects(text string) (names []string) {
	c.t.Helper()
	must(c.t, c.pool("rbd").ListObjects(func(name string) {
		if strings.Contains(name, text) {
			names = append(names, name)
		}
	}))
	return names
}

func (c *cluster) dataObjects(v volume.Volume) []string {
	image, done := c.open(v, false)
	defer done()
	id, err := image.GetId()
	must(c.t, err)
	return c.objects("rbd_data." + id)
}

// wantFree checks that the image has no hold, lock or watcher.
func (c *cluster) wantFree(v volume.Volume) {
	c.t.Helper()
	image, done := c.open(v, false)
	defer done()
	id, err := image.GetId()
	must(c.t, err)
	attributes, err := c.pool("rbd").ListXattrs("rbd_header." + id)
	must(c.t, err)
	_, lockers, err := image.ListLockers()
	must(c.t, err)
	watchers, err := image.ListWatchers()
	must(c.t, err)
	if hold := string(attributes["berth.hold"]) + string(attributes["berth.readers"]); strings.Trim(hold, "{}") != "" || len(lockers)+len(watchers) > 0 {
		c.t.Fatalf("%s has the hold %s, the lockers %v and the watchers %v", v.Handle, hold, lockers, watchers)
	}
}

// wantEmpty checks that the pool "rbd" has nothing of any image.
func (c *cluster) wantEmpty(when ...any) {
	c.t.Helper()
	left := slices.DeleteFunc(c.objects(""), func(name string) bool {
		return slices.Contains([]string{"rbd_directory", "rbd_info", "rbd_trash", "rbd_children"}, name)
	})
	names, err := librbd.GetImageNames(c.pool("rbd"))
	must(c.t, err)
	trash, err := librbd.GetTrashList(c.pool("rbd"))
	must(c.t, err)
	if len(left)+len(names)+len(trash) > 0 {
		c.t.Fatalf("%s: the pool has the images %v, the trash %v and the objects %v", fmt.Sprint(when...), names, trash, left)
	}
}
