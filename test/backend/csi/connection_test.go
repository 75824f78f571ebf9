//go:build backends

package csi

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestADriverThatIsDownStopsNothingThatIsMounted(t *testing.T) {
	t.Parallel()
	r, ctx := newRig(t, csitest.Options{}), t.Context()
	r.create("db", volume.Spec{})
	idle := r.create("idle", volume.Spec{})
	r.do("create raw", "mount raw")
	write(t, r.mount("db", "web"), "precious")
	r.driver.Kill()
	info, err := r.plugin.Info(ctx)
	must(t, err)
	want(t, "the remembered node id", info.NodeID, "node-1")

	r.open()
	_, err = r.plugin.Info(ctx)
	wantError(t, err, volume.ErrUnavailable, "start it")
	_, err = r.plugin.Attach(ctx, volume.AttachRequest{Volume: volume.Volume{Handle: idle.Handle}, NodeID: "node-1"})
	wantError(t, err, volume.ErrNoEffect, "cannot reach")
	r.recover()
	for _, name := range []string{"db", "new"} {
		must(t, errorOf(r.SetUp(ctx, manager.SetUpRequest{Volume: name, Workload: "second", MountSpec: volume.MountSpec{ReadOnly: true}})))
		r.unmount(name, "second")
	}
	v, err := r.Get(ctx, manager.GetRequest{Volume: "db", Stats: true})
	must(t, err)
	want(t, "the health", v.Stats.Health, volume.Healthy)
	_, err = r.tryMount("idle", "web")
	wantError(t, err, volume.ErrUnavailable, "cannot reach")
	want(t, "the state after a mount that never left", r.get("idle").State, manager.StateCreated)

	wantError(t, r.tryUnmount("db", "web"), nil, "cannot reach")
	wantData(t, r.get("db").GlobalPath, "precious")
	r.driver.Restart()
	r.recover()
	r.do("unmount raw")
	r.destroy("db", "idle", "new")
}

func TestAbilitiesAreCachedUntilTheDriverRestarts(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	want(t, "the calls that Open made", len(r.backend.Calls()), 0)
	for range 3 {
		info, err := r.plugin.Info(t.Context())
		must(t, err)
		want(t, "the abilities lacking", len(info.Lacks), 0)
	}
	want(t, "the times that the driver was asked", r.count("GetPluginInfo"), 1)

	r.backend.SetOptions(csitest.Options{NoAttach: true, MaxVolumes: 7})
	r.driver.Version = "2.0.0"
	r.driver.Restart()
	var info volume.Info
	testenv.Eventually(t, "the new version shows", func() bool {
		info, _ = r.plugin.Info(t.Context())
		return info.Version == "2.0.0"
	})
	want(t, "lacking only fence", slices.Equal(info.Lacks, []volume.Capability{volume.CanFence}), true)
	want(t, "the volume limit", info.MaxVolumes, 7)
}

func TestSeparateEndpoints(t *testing.T) {
	t.Parallel()
	backend := csitest.New(t, csitest.Options{})
	controller, node := backend.StartController(), backend.StartNode("node-1")
	info := func(r *rig) error { _, err := r.plugin.Info(t.Context()); return err }
	warnings := func(r *rig) int { log, _ := r.read(); return strings.Count(log, "differ in name or version") }

	r := newNode(t, backend, node, csi.Config{ControllerEndpoint: controller.Endpoint})
	must(t, info(r))
	want(t, "warnings", warnings(r), 0)
	controller.Version = "1.1.0"
	controller.Restart()
	r.open()
	must(t, errors.Join(info(r), info(r)))
	want(t, "warnings", warnings(r), 1)

	// Either half alone is a mistake, unless the controller is meant to be left out.
	wantError(t, info(newNode(t, backend, node, csi.Config{})), volume.ErrInvalid, "set controllerEndpoint")
	wantError(t, info(newNode(t, backend, controller, csi.Config{})), volume.ErrInvalid, "has no node service")
	alone := newNode(t, backend, node, csi.Config{NodeOnly: true})
	_, err := alone.Provision(t.Context(), manager.ProvisionRequest{Name: "db", Size: size})
	wantError(t, err, volume.ErrUnsupported, "")
}

func TestHealthComesFromProbe(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	health := func() manager.Plugin {
		result, err := r.ListPlugins(t.Context(), manager.ListPluginsRequest{})
		must(t, err)
		return result.Plugins[0]
	}
	nodeCheck := func(p *csi.Plugin) volume.CheckStatus {
		result, err := p.CheckNode(t.Context(), volume.CheckNodeRequest{Dir: r.root})
		must(t, err)
		last := result.Checks[len(result.Checks)-1]
		want(t, "the last check", last.Name, "CSI driver csi")
		return last.Status
	}
	want(t, "healthy with no ready field", health().Healthy, true)
	r.backend.SetOptions(csitest.Options{NotReady: true})
	if got := health(); got.Healthy || !strings.Contains(got.Error, "not ready") {
		t.Fatalf("got %+v, want it not ready", got)
	}
	r.driver.Kill()
	want(t, "healthy when down", health().Healthy, false)
	want(t, "the node check when down", nodeCheck(r.plugin), volume.CheckFailed)

	// With no agent, doctor asks a plugin that has had no Init.
	want(t, "a fresh node check when down", nodeCheck(csi.New(r.config)), volume.CheckFailed)
	want(t, "the node check with no endpoint", nodeCheck(csi.New(csi.Config{})), volume.CheckFailed)
	r.backend.SetOptions(csitest.Options{})
	r.driver.Restart()
	want(t, "a fresh node check", nodeCheck(csi.New(r.config)), volume.CheckOK)
}
