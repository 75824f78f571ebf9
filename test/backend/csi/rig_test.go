//go:build backends

package csi

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const (
	size     = 16 << 20
	password = "hunter2-swordfish"
)

// journal collects a manager's log and events.
type journal struct {
	mu     sync.Mutex
	log    strings.Builder
	events []volume.Event
}

func (j *journal) Write(text []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.log.Write(text)
}

func (j *journal) observe(event volume.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.events = append(j.events, event)
}

func (j *journal) read() (string, []volume.Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.log.String(), slices.Clone(j.events)
}

func (j *journal) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(j, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// resolve has a secret for every reference but "absent", whose password ends in the reference.
func resolve(_ context.Context, ref string) (volume.Secret, error) {
	if ref == "absent" {
		return nil, volume.Errorf(volume.ErrNotFound, "there is no secret %s", ref)
	}
	return volume.Secret{"password": password + ref}, nil
}

// rig is one node: a manager with the CSI plugin, and its driver.
type rig struct {
	*manager.Manager
	journal
	t       *testing.T
	backend *csitest.Backend
	driver  *csitest.Driver
	// config, root and bootID take effect with the next open.
	config csi.Config
	root   string
	bootID string
	plugin *csi.Plugin
}

func newRig(t *testing.T, options csitest.Options) *rig {
	t.Helper()
	backend := csitest.New(t, options)
	return newNode(t, backend, backend.Start("node-1"), csi.Config{})
}

func newNode(t *testing.T, backend *csitest.Backend, driver *csitest.Driver, config csi.Config) *rig {
	t.Helper()
	// A failure shows at once, and the test decides what follows.
	config.Endpoint, config.RetryFor = driver.Endpoint, time.Millisecond
	r := &rig{t: t, backend: backend, driver: driver, config: config, root: testenv.Dir(t), bootID: "first"}
	t.Cleanup(r.close)
	r.open()
	return r
}

func (r *rig) close() {
	if r.Manager != nil {
		must(r.t, r.Close())
		r.Manager = nil
	}
}

// open starts a manager and a plugin that remember nothing.
func (r *rig) open() {
	r.t.Helper()
	r.close()
	r.plugin = csi.New(r.config)
	var err error
	r.Manager, err = manager.Open(r.t.Context(), manager.Config{
		Root: r.root, Node: "node", BootID: r.bootID, Plugins: []volume.Plugin{r.plugin},
		Secrets: resolve, Log: r.logger(), Observe: r.observe,
	})
	must(r.t, err)
}

// reboot takes away every mount and device, and restarts the driver and the manager.
func (r *rig) reboot() {
	r.t.Helper()
	r.close()
	r.driver.Kill()
	testenv.Drop(r.t, r.root)
	testenv.Drop(r.t, r.backend.Dir)
	testenv.Eventually(r.t, "the devices are gone", func() bool { return len(testenv.Loops(r.t, r.backend.Dir)) == 0 })
	r.bootID += "+"
	r.driver.Restart()
	r.open()
}

func (r *rig) create(name string, spec volume.Spec) manager.Volume {
	r.t.Helper()
	v, err := r.Provision(r.t.Context(), manager.ProvisionRequest{Name: name, Size: size, Options: manager.Options{Spec: spec}})
	must(r.t, err)
	return v
}

func (r *rig) tryMount(name, workload string) (string, error) {
	mount, err := r.SetUp(r.t.Context(), manager.SetUpRequest{Volume: name, Workload: workload})
	return mount.Path, err
}

func (r *rig) mount(name, workload string) string {
	r.t.Helper()
	path, err := r.tryMount(name, workload)
	must(r.t, err)
	return path
}

// release drops a claim, and fails unless the volume could go too.
func release(ctx context.Context, m *manager.Manager, name, workload string) error {
	result, err := m.TearDown(ctx, manager.TearDownRequest{Volume: name, Workload: workload})
	if err == nil && len(result.Releasing) > 0 {
		return errors.New(result.Releasing[0].Error)
	}
	return err
}

func (r *rig) tryUnmount(name, workload string) error {
	return release(r.t.Context(), r.Manager, name, workload)
}

func (r *rig) unmount(name, workload string) {
	r.t.Helper()
	must(r.t, r.tryUnmount(name, workload))
}

func (r *rig) get(name string) manager.Volume {
	r.t.Helper()
	v, err := r.Get(r.t.Context(), manager.GetRequest{Volume: name})
	must(r.t, err)
	return v
}

func (r *rig) recover() {
	r.t.Helper()
	result, err := r.Recover(r.t.Context(), manager.RecoverRequest{})
	must(r.t, err)
	if len(result.Failed)+len(result.Releasing)+len(result.Leftovers) > 0 {
		r.t.Fatalf("recovery did not converge: %+v", result)
	}
}

// wantReleased checks that neither the driver nor the node has anything mounted.
func (r *rig) wantReleased() {
	r.t.Helper()
	files, _ := filepath.Glob(filepath.Join(r.root, "plugins/csi/*/*"))
	if left := slices.Concat(r.backend.Uses(), testenv.Mounts(r.t, r.root), files); len(left) > 0 {
		r.t.Fatalf("not released: %q", left)
	}
}

// destroy deletes the volumes, and checks that nothing at all is left.
func (r *rig) destroy(names ...string) {
	r.t.Helper()
	r.wantReleased()
	for _, name := range names {
		_, err := r.Delete(r.t.Context(), manager.DeleteRequest{Volume: name})
		must(r.t, err)
	}
	r.backend.RequireEmpty()
}

// count returns how many calls of the method the driver has had.
func (r *rig) count(method string) int {
	return len(slices.DeleteFunc(r.backend.Calls(), func(call string) bool { return call != method }))
}

func (r *rig) awaitCall(method string, number int) {
	r.t.Helper()
	testenv.Eventually(r.t, method+" has arrived", func() bool { return r.count(method) >= number })
}

// changes returns the calls that move a volume along the ladder, from the given one on.
func (r *rig) changes(from int) string {
	return strings.Join(slices.DeleteFunc(r.backend.Calls()[from:], func(call string) bool {
		return strings.Contains(call, "Get") || call == "Probe"
	}), " ")
}

// tool builds a program that is pinned in a module under hack/.
func tool(t *testing.T, module, name string) string {
	t.Helper()
	cmd := exec.Command("go", "-C", filepath.Join(testenv.Checkout(t), "hack", module), "tool", "-n", name)
	cmd.Stderr = os.Stderr
	path, err := cmd.Output()
	must(t, err)
	return strings.TrimSpace(string(path))
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t testing.TB, err, class error, text string) {
	t.Helper()
	if err == nil || class != nil && !errors.Is(err, class) || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one of class %q with %q", err, class, text)
	}
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func write(t testing.TB, dir, text string) {
	t.Helper()
	file, err := os.Create(filepath.Join(dir, "data"))
	must(t, err)
	_, err = file.WriteString(text)
	must(t, errors.Join(err, file.Sync(), file.Close()))
}

func wantData(t testing.TB, dir, text string) {
	t.Helper()
	got, err := os.ReadFile(filepath.Join(dir, "data"))
	must(t, err)
	want(t, "the data", string(got), text)
}

// globalOf mounts a volume for the workload "web", and identifies its global mount.
func (r *rig) globalOf(name string) volume.GlobalMount {
	r.t.Helper()
	r.mount(name, "web")
	global, err := disk.Inspect(r.get(name).GlobalPath)
	must(r.t, err)
	return global
}
