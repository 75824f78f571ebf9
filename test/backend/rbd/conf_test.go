//go:build backends && ceph

package rbd_test

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// fromConf returns a configuration that has nothing but client.user and a
// ceph.conf, in whose section [client] the lines stand.
func (c *cluster) fromConf(lines ...string) rbd.Config {
	dir := testenv.Dir(c.t)
	conf := fmt.Sprintf("[global]\nmon host = %s\nkeyring = %s/$cluster.$name.keyring\n[client]\n%s\n", c.Monitors[0], dir, strings.Join(lines, "\n"))
	must(c.t, os.WriteFile(filepath.Join(dir, "ceph.conf"), []byte(conf), 0o600))
	must(c.t, os.WriteFile(filepath.Join(dir, "ceph.client.user.keyring"), []byte("[client.user]\n\tkey = "+c.UserKey+"\n"), 0o600))
	return rbd.Config{CephConf: filepath.Join(dir, "ceph.conf"), User: "user", Mapper: mapper(), Timeout: time.Minute, Helper: helper}
}

func (n *node) health() error { return n.CheckHealth(n.t.Context(), volume.CheckHealthRequest{}) }

// addUser returns a configuration for a new user with the given capabilities.
func (c *cluster) addUser(name, mon, osd string) rbd.Config {
	c.t.Helper()
	keyring, _, err := c.conn.MonCommand(fmt.Appendf(nil, `{"prefix": "auth get-or-create", "entity": "client.%s", "caps": ["mon", %q, "osd", %q]}`, name, mon, osd))
	must(c.t, err)
	path := filepath.Join(testenv.Dir(c.t), "keyring")
	must(c.t, os.WriteFile(path, keyring, 0o600))
	return rbd.Config{Monitors: c.Monitors, User: name, Keyring: path, Mapper: mapper(), Timeout: time.Minute, Helper: helper}
}

// A name with an empty label fails to resolve without a query to any server.
func TestCephConfGivesMonitorsKeyAndOptions(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a").with(c.fromConf(
		`mon_host = "no..name; [v2:192.0.2.1:3300/0,v1:192.0.2.1:3301/0] 192.0.2.1:1"`,
		"rbd default order = 20", "an option of a later release = 1", "osd_memory_target = not for clients"))
	must(t, n.health())
	v := n.create()
	n.store(v, "by a ceph.conf")
	n.wantStored(v, "by a ceph.conf")
	image, _ := c.open(v, false)
	if stat, err := image.Stat(); err != nil || stat.Obj_size != mib {
		t.Fatalf("with order 20 the image is %+v, %v", stat, err)
	}

	wantError(t, n.with(c.fromConf("rbd_default_order = many")).health(), volume.ErrInvalid, "rbd_default_order")
	wantError(t, n.with(c.fromConf("mon_host = no..name", "key = "+c.UserKey[:8])).health(), volume.ErrInvalid, "ceph.conf", "malformed")
}

func TestTakeOverAcrossAddressFamilies(t *testing.T) {
	t.Parallel()
	testenv.RequireRoot(t)
	own, err := rig.StartCeph(rig.CephConfig{Port: 3330, DualStack: true})
	must(t, err)
	t.Cleanup(own.Stop)
	c := inspect(t, own)
	a := c.node("a").with(c.fromConf("mon_host = [::1]:3330"))
	b := c.node("b").with(c.fromConf("mon_host = [v2:[::1]:3330/0,v1:[::1]:3331/0,v2:192.0.2.1:3330/0,v1:192.0.2.1:3331/0]"))
	v := a.create("imageFeatures", "layering")
	must(t, a.health())
	old := a.connect(volume.ConnectRequest{Volume: v})
	must(t, writeSynced(old.Path, "by a"))
	wantText(t, b.connect(volume.ConnectRequest{Volume: v, TakeOver: true}).Path, "by a")
	if writeSynced(old.Path, "too late") == nil {
		t.Fatalf("the client %s still writes", old.Context["client"])
	}
}

func TestKeyOfANewerType(t *testing.T) {
	c := sharedCluster(t)
	key := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "\x02\x00\x00\x00\x00\x00\x00\x00\x00\x00\x20\x00%32s", "secret"))
	err := c.node("a").with(c.fromConf("key = " + key)).health()
	// A librados that knows the type gets as far as the monitors.
	if err == nil || !strings.Contains(err.Error(), "type aes256k") && !strings.Contains(err.Error(), "refuses the key") {
		t.Fatal("got", err)
	}
	t.Log(err)
}

func TestDeviceEncryptsIfCephIsToldTo(t *testing.T) {
	c := sharedCluster(t)
	n := c.node("a").with(c.fromConf("rbd_default_map_options = ms_mode=secure,queue_depth=64,exclusive,noudev"))
	device := n.connect(volume.ConnectRequest{Volume: n.create()})
	must(t, writeSynced(device.Path, "encrypted"))
	if rig.InGuest() {
		request, err := os.ReadFile("/sys/bus/rbd/devices/" + strings.TrimPrefix(device.Path, "/dev/rbd") + "/config_info")
		if err != nil || !strings.Contains(string(request), ",ms_mode=secure,queue_depth=64 ") {
			t.Fatalf("the kernel was asked for %q, %v", request, err)
		}
	}
}

// The kernel refuses an option that it does not know only when it tries to map.
func TestDeviceThatTheKernelRefuses(t *testing.T) {
	c := sharedCluster(t)
	refused := c.fromConf("rbd_default_map_options = of_a_later_kernel")
	n := c.node("a").with(refused)
	v := n.create()
	if rig.InGuest() {
		_, err := n.tryConnect(volume.ConnectRequest{Volume: v})
		wantError(t, err, volume.ErrUnavailable, "the kernel cannot map")
		n.disconnect(v)
		c.wantFree(v)
	}

	refused.Mapper = rbd.MapperAuto
	var warning string
	ctx := volume.WithWarnings(t.Context(), func(text string) { warning = text })
	device, err := n.with(refused).Connect(ctx, volume.ConnectRequest{Volume: v})
	must(t, err)
	defer n.disconnect(v)
	if device.Context["mapper"] != "fuse" || rig.InGuest() && !strings.Contains(warning, "the kernel cannot map") {
		t.Fatalf("got %+v and the warning %q", device, warning)
	}
	must(t, writeSynced(device.Path, "through FUSE"))
}

func TestUserWhoMayNotBlocklist(t *testing.T) {
	c := sharedCluster(t)
	a := c.node("a")
	b := c.node("b").with(c.addUser("old", "profile rbd", "profile rbd pool=rbd"))
	must(t, b.health())
	reply, _, err := c.conn.MonCommand([]byte(`{"prefix": "osd blocklist ls", "format": "json"}`))
	must(t, err)
	var entries []struct{ Addr string }
	must(t, json.NewDecoder(strings.NewReader(string(reply))).Decode(&entries))
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Addr, rig.Address+":") {
			t.Error("the check blocklisted", entry.Addr)
		}
	}

	c.run("ceph", "auth", "caps", "client.old", "mon", "allow r", "osd", "allow rwx pool=rbd")
	wantError(t, b.health(), volume.ErrInvalid, "client.old may not blocklist", "profile rbd")

	b = c.node("b").with(c.addUser("older", "allow r", "allow rwx pool=rbd"))
	v := a.create()
	held := a.connect(volume.ConnectRequest{Volume: v})
	_, err = b.tryConnect(volume.ConnectRequest{Volume: v, TakeOver: true})
	wantError(t, err, volume.ErrInvalid, "profile rbd")
	if again := a.connect(volume.ConnectRequest{Volume: v, Previous: held}); again.Tenure != held.Tenure {
		t.Fatal("a take-over that could not fence took the hold")
	}
}
