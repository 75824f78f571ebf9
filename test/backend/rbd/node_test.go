//go:build backends && ceph

package rbd_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const mib = 1 << 20

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks an error's class, and that it mentions each of the words.
func wantError(t testing.TB, err, class error, words ...string) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("got the error %v, want one of the class %q", err, class)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("the error %q does not mention %q", err, word)
		}
	}
}

// config has an admin, and a user with the least capabilities. Its timeout
// suits a loaded machine.
func config(ceph *rig.Ceph) rbd.Config {
	return rbd.Config{
		Monitors: ceph.Monitors, AdminSecret: "admin", User: "user", Secret: "user",
		Mapper: mapper(), Timeout: time.Minute, Helper: helper,
	}
}

func secrets(ceph *rig.Ceph) volume.SecretResolver {
	known := map[string]volume.Secret{
		"admin":          {"key": ceph.AdminKey},
		"user":           {"key": ceph.UserKey + "\n"},
		"system/admin":   {"only-entry": ceph.AdminKey},
		"apps/user":      {"key": ceph.UserKey, "comment": "two entries"},
		"two-candidates": {"a": ceph.AdminKey, "b": ceph.UserKey},
		"malformed":      {"key": ceph.AdminKey[:20]},
	}
	return func(_ context.Context, ref string) (volume.Secret, error) {
		if secret, ok := known[ref]; ok {
			return secret, nil
		}
		return nil, volume.Errorf(volume.ErrNotFound, "no secret %q", ref)
	}
}

// node drives the plugin with no manager in between.
type node struct {
	*rbd.Plugin
	t    testing.TB
	host volume.Host
}

func host(ceph *rig.Ceph, name, dir string) volume.Host {
	return volume.Host{Node: name, Dir: dir, Log: slog.New(slog.DiscardHandler), Secrets: secrets(ceph), Observe: func(volume.Event) {}}
}

func (c *cluster) node(name string) *node {
	n := &node{t: c.t, host: host(c.Ceph, name, testenv.Dir(c.t))}
	c.t.Cleanup(func() { wantNoServer(c.t, n.host.Dir) })
	return n.with(config(c.Ceph))
}

// with returns the same node after a restart with another configuration.
func (n *node) with(config rbd.Config) *node {
	n.t.Helper()
	next := &node{rbd.New(config), n.t, n.host}
	must(n.t, next.Init(n.host))
	return next
}

func params(pairs ...string) volume.Spec {
	spec := volume.Spec{Parameters: map[string]string{}}
	for i := 0; i < len(pairs); i += 2 {
		spec.Parameters[pairs[i]] = pairs[i+1]
	}
	return spec
}

func newTags() volume.Tags { return volume.Tags{Token: uuid.NewString(), Name: "data", Origin: "test"} }

func (n *node) tryProvision(req volume.ProvisionRequest) (volume.Volume, error) {
	if req.Tags == (volume.Tags{}) {
		req.Tags = newTags()
	}
	v, err := n.Provision(n.t.Context(), req)
	v.Spec = req.Spec
	return v, err
}

func (n *node) provision(req volume.ProvisionRequest) volume.Volume {
	n.t.Helper()
	v, err := n.tryProvision(req)
	must(n.t, err)
	return v
}

func (n *node) create(parameters ...string) volume.Volume {
	n.t.Helper()
	return n.provision(volume.ProvisionRequest{Size: 16 * mib, Spec: params(parameters...)})
}

func (n *node) delete(v volume.Volume) error {
	return n.Delete(n.t.Context(), volume.DeleteRequest{Volume: v})
}

func (n *node) tryConnect(req volume.ConnectRequest) (volume.Device, error) {
	device, err := n.Connect(n.t.Context(), req)
	if err == nil {
		n.t.Cleanup(func() { _ = n.Disconnect(context.Background(), volume.DisconnectRequest{Volume: req.Volume}) })
	}
	return device, err
}

func (n *node) connect(req volume.ConnectRequest) volume.Device {
	n.t.Helper()
	device, err := n.tryConnect(req)
	must(n.t, err)
	return device
}

func (n *node) disconnect(v volume.Volume) {
	n.t.Helper()
	must(n.t, n.Disconnect(n.t.Context(), volume.DisconnectRequest{Volume: v}))
}

// store connects the volume, writes text at its start and disconnects it.
func (n *node) store(v volume.Volume, text string) {
	n.t.Helper()
	must(n.t, writeSynced(n.connect(volume.ConnectRequest{Volume: v}).Path, text))
	n.disconnect(v)
}

func (n *node) wantStored(v volume.Volume, text string) {
	n.t.Helper()
	wantText(n.t, n.connect(volume.ConnectRequest{Volume: v}).Path, text)
	n.disconnect(v)
}

func writeSynced(path, text string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteString(text); err != nil {
		return err
	}
	return file.Sync()
}

func wantText(t testing.TB, path, text string) {
	t.Helper()
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	got := make([]byte, len(text))
	_, err = file.ReadAt(got, 0)
	must(t, err)
	if !bytes.Equal(got, []byte(text)) {
		t.Fatalf("%s starts with %.40q, want %.40q", path, got, text)
	}
}

// servers returns the serving processes whose log is under dir.
func servers(dir string) (pids []int) {
	links, _ := filepath.Glob("/proc/[0-9]*/fd/2")
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, dir+"/") {
			pid, _ := strconv.Atoi(strings.Split(link, "/")[2])
			pids = append(pids, pid)
		}
	}
	return pids
}

// standbys returns this suite's servers that have no image, and so no log yet.
func standbys() (pids []int) {
	own, _ := os.Readlink("/proc/self/ns/net")
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, path := range processes {
		if log, _ := os.Readlink(path + "/fd/2"); strings.HasPrefix(log, "pipe:") {
			name, _ := os.ReadFile(path + "/cmdline")
			if network, _ := os.Readlink(path + "/ns/net"); network == own && string(name) == "berth-rbd-server\x00" {
				pid, _ := strconv.Atoi(filepath.Base(path))
				pids = append(pids, pid)
			}
		}
	}
	return pids
}

func wantNoServer(t testing.TB, dir string) {
	t.Helper()
	testenv.Eventually(t, "no server is left", func() bool { return len(servers(dir))+len(standbys()) == 0 })
}

func killServers(t testing.TB, dir string) {
	t.Helper()
	for _, pid := range servers(dir) {
		must(t, syscall.Kill(pid, syscall.SIGKILL))
	}
	wantNoServer(t, dir)
}

// devices returns the block devices of either mapper that show the image.
func devices(v volume.Volume) (found []string) {
	loops, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	mapped, _ := filepath.Glob("/sys/bus/rbd/devices/*/name")
	for _, path := range append(loops, mapped...) {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), imageName(v)) {
			found = append(found, path)
		}
	}
	return found
}

// reboot takes the node's device away without a word to Ceph's hold, and
// returns what a manager would remember of it.
func (n *node) reboot(v volume.Volume, device volume.Device) volume.Device {
	n.t.Helper()
	killServers(n.t, n.host.Dir)
	testenv.Eventually(n.t, "the device is gone", func() bool {
		// With no way to sign in, Disconnect gets no further than the device.
		err := n.with(rbd.Config{}).Disconnect(n.t.Context(), volume.DisconnectRequest{Volume: v})
		return err != nil && len(devices(v)) == 0
	})
	return volume.Device{Tenure: device.Tenure, Context: device.Context}
}
