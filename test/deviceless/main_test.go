// Package deviceless tests the dir and tmpfs plugins under a manager, on real mounts.
package deviceless

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const mib = 1 << 20

// node is a manager whose first plugin is the default.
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

func (n node) create(name string) manager.Volume {
	n.t.Helper()
	v, err := n.Provision(n.t.Context(), manager.ProvisionRequest{Name: name, Size: mib})
	ok(n.t, err)
	return v
}

func (n node) tryImport(name, handle string) error {
	_, err := n.Import(n.t.Context(), manager.ImportRequest{Name: name, Handle: handle, Own: true})
	return err
}

func (n node) tryMount(name string) error {
	_, err := n.SetUp(n.t.Context(), manager.SetUpRequest{Volume: name, Workload: "web"})
	return err
}

func (n node) mount(name string) string {
	n.t.Helper()
	mount, err := n.SetUp(n.t.Context(), manager.SetUpRequest{Volume: name, Workload: "web"})
	ok(n.t, err)
	return mount.Path
}

// unmount releases the claim, and returns the volume as that leaves it.
func (n node) unmount(name string) manager.Volume {
	n.t.Helper()
	_, err := n.TearDown(n.t.Context(), manager.TearDownRequest{Volume: name, Workload: "web"})
	ok(n.t, err)
	return n.get(name)
}

func (n node) get(name string) manager.Volume {
	n.t.Helper()
	v, err := n.Get(n.t.Context(), manager.GetRequest{Volume: name})
	ok(n.t, err)
	return v
}

func (n node) tryDelete(name string) error {
	_, err := n.Delete(n.t.Context(), manager.DeleteRequest{Volume: name})
	return err
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func fails(t testing.TB, err, class error, words string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want the class %q and %q", err, class, words)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func write(t testing.TB, path, text string) {
	t.Helper()
	ok(t, os.WriteFile(path, []byte(text), 0o644))
}

func read(t testing.TB, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	ok(t, err)
	return string(text)
}

func count(t testing.TB, dir string) int {
	t.Helper()
	entries, err := os.ReadDir(dir)
	ok(t, err)
	return len(entries)
}

func shell(t testing.TB, script string, args ...string) string {
	t.Helper()
	output, err := exec.Command("sh", append([]string{"-ec", script, "sh"}, args...)...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
	return string(output)
}

// newDisk mounts a new filesystem at a mount point, from which it can go and return.
func newDisk(t *testing.T, fs string) (point string, unmount, mount func()) {
	t.Helper()
	testenv.RequireTools(t, "mkfs."+fs)
	dir := testenv.Dir(t)
	shell(t, `cd $1; truncate -s 320M image; mkfs.$2 -q image; mkdir disk`, dir, fs)
	mount = func() { shell(t, `mount -o loop $1/image $1/disk`, dir) }
	mount()
	return dir + "/disk", func() { ok(t, unix.Unmount(dir+"/disk", 0)) }, mount
}

// container starts a process that has source bound elsewhere, in a mount namespace
// of its own. That has a copy of every other mount too, so no test here is parallel.
func container(t testing.TB, source string) (pid int, stop func()) {
	t.Helper()
	cmd := exec.Command("sh", "-c", `mount --bind "$0" "$1" && echo && read line`, source, testenv.Dir(t))
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	stdin, err := cmd.StdinPipe()
	ok(t, err)
	stdout, err := cmd.StdoutPipe()
	ok(t, err)
	ok(t, cmd.Start())
	stop = func() { stdin.Close(); _ = cmd.Wait() }
	t.Cleanup(stop)
	_, err = stdout.Read(make([]byte, 1))
	ok(t, err)
	return cmd.Process.Pid, stop
}
