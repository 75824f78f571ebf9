//go:build backends

// Package nfs tests, in one boot of a guest, what needs more of the kernel than a
// build machine may have: the nfs plugin against the kernel's NFS server, the
// dir plugin's project quotas, and the loop driver of an older kernel.
package nfs

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m.Run, rig.FetchVM)) }

const (
	mib       = 1 << 20
	binaryVar = "BERTH_TEST_NFS_BINARY"
)

var ok = berthcmd.Check

func TestInGuest(t *testing.T) {
	if rig.InGuest() {
		s := startServer(t)
		t.Run("conformance", s.conformance)
		t.Run("imports", s.imports)
		t.Run("refusals", s.refusals)
		t.Run("front doors", s.frontDoors)
		t.Run("server gone", s.gone)
		t.Run("quotas on ext4", func(t *testing.T) { quotas(t, "mkfs.ext4 -q -O quota,project") })
		t.Run("quotas on xfs", func(t *testing.T) { quotas(t, "mkfs.xfs -q") })
		t.Run("loop on a full xfs", fullDisk)
		return
	}
	testenv.RequireRoot(t)
	testenv.RequireTools(t, "qemu-system-x86_64", "mount.nfs", "exportfs", "mkfs.xfs")
	binary := testenv.Binary(t)
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute)
	defer cancel()
	vm, err := rig.StartVM(ctx, rig.VMConfig{})
	ok(t, err)
	defer vm.PowerOff()
	printed, err := vm.RunTests(ctx, "^TestInGuest$", binaryVar+"="+binary)
	if t.Log(printed); err != nil {
		t.Fatalf("%v\n%s", err, vm.Console())
	}
}

// node is a manager, whose first plugin is the default.
type node struct {
	*manager.Manager
	t *testing.T
}

func newNode(t *testing.T, plugins ...volume.Plugin) node {
	t.Helper()
	m, err := manager.Open(t.Context(), manager.Config{Root: testenv.Dir(t) + "/root", Plugins: plugins})
	ok(t, err)
	t.Cleanup(func() { ok(t, m.Close()) })
	return node{m, t}
}

func (n node) tryCreate(name, plugin string) (manager.Volume, error) {
	return n.Provision(n.t.Context(), manager.ProvisionRequest{Name: name, Plugin: plugin, Size: 4 * mib})
}

func (n node) create(name, plugin string) manager.Volume {
	n.t.Helper()
	v, err := n.tryCreate(name, plugin)
	ok(n.t, err)
	return v
}

func (n node) tryMount(name, workload string) (string, error) {
	mount, err := n.SetUp(n.t.Context(), manager.SetUpRequest{Volume: name, Workload: workload})
	return mount.Path, err
}

func (n node) mount(name string) string {
	n.t.Helper()
	path, err := n.tryMount(name, "web")
	ok(n.t, err)
	return path
}

func (n node) unmount(name string) {
	n.t.Helper()
	_, err := n.TearDown(n.t.Context(), manager.TearDownRequest{Volume: name, Workload: "web", Wait: true})
	ok(n.t, err)
}

func (n node) tryDelete(name string) error {
	_, err := n.Delete(n.t.Context(), manager.DeleteRequest{Volume: name})
	return err
}

func fails(t testing.TB, err, class error, words string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with the class %q and %q", err, class, words)
	}
}

func shell(t testing.TB, script string, args ...string) string {
	t.Helper()
	output, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
	return string(output)
}
