//go:build backends && ceph

package rbd_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	librbd "github.com/ceph/go-ceph/rbd"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/test/internal/rig"
)

// handoverVar passes a handover to the guest.
const handoverVar = "BERTH_TEST_HANDOVER"

// handover is a volume that the guest has mapped when its power is cut.
type handover struct {
	Volume volume.Volume
	// Dir is the plugin's directory, and Result a file for the device.
	Dir, Result string
}

func startGuest(t testing.TB) (context.Context, *rig.VM) {
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	t.Cleanup(cancel)
	vm, err := rig.StartVM(ctx, rig.VMConfig{})
	must(t, err)
	t.Cleanup(vm.PowerOff)
	return ctx, vm
}

// TestKernel runs the tests named TestDevice* through the rbd module, in a
// guest. Then it cuts the power, and carries on as the same node.
func TestKernel(t *testing.T) {
	t.Parallel()
	c := sharedCluster(t)
	n := c.node("guest")
	v := n.create()
	n.store(v, "from before the guest")
	ctx, vm := startGuest(t)
	h := handover{v, n.host.Dir, filepath.Join(vm.Shared, "device")}

	printed, err := vm.RunTests(ctx, "^TestDevice", setting(clusterVar, c.Ceph), setting(handoverVar, h))
	t.Log("in the guest:\n", printed)
	if err != nil {
		t.Fatal(err, vm.Console())
	}
	text, err := os.ReadFile(h.Result)
	must(t, err)
	var last volume.Device
	must(t, json.Unmarshal(text, &last))
	vm.PowerOff()

	device := n.connect(volume.ConnectRequest{Volume: v, Previous: volume.Device{Tenure: last.Tenure, Context: last.Context}})
	if last.Context["mapper"] != "kernel" || device.Tenure != last.Tenure || !c.blocklisted(last.Context["client"]) {
		t.Fatalf("after a power loss %+v became %+v, or its client was not fenced", last, device)
	}
	wantText(t, device.Path, "synced in the guest")
	must(t, writeSynced(device.Path, "writable again"))
}

// In a guest this leaves the handover's image mapped.
func TestDeviceIsChosenAutomatically(t *testing.T) {
	c := sharedCluster(t)
	auto := config(c.Ceph)
	auto.Mapper = ""
	n := c.node("a").with(auto)
	want := "fuse"
	device := n.connect(volume.ConnectRequest{Volume: n.create()})
	if _, err := os.Stat("/sys/bus/rbd"); err == nil || rig.InGuest() {
		want = "kernel"
	}
	if device.Context["mapper"] != want {
		t.Fatalf("got %+v, want the mapper %s", device, want)
	}
	checks, err := n.CheckNode(t.Context(), volume.CheckNodeRequest{})
	must(t, err)
	for _, check := range checks.Checks {
		if check.Name == "rbd module" && (check.Status == volume.CheckOK) != (want == "kernel") {
			t.Errorf("with the mapper %s, CheckNode finds %+v", want, check)
		}
	}

	var h handover
	if json.Unmarshal([]byte(os.Getenv(handoverVar)), &h) == nil {
		guest := &node{t: t, host: host(c.Ceph, "guest", h.Dir)}
		device, err := guest.with(auto).Connect(t.Context(), volume.ConnectRequest{Volume: h.Volume})
		must(t, err)
		must(t, writeSynced(device.Path, "synced in the guest"))
		text, err := json.Marshal(device)
		must(t, err)
		must(t, os.WriteFile(h.Result, text, 0o600))
	}
}

func TestDeviceWithFeatureThatTheKernelLacks(t *testing.T) {
	c := sharedCluster(t)
	with := func(mapper rbd.Mapper) rbd.Config {
		chosen := config(c.Ceph)
		chosen.Mapper = mapper
		return chosen
	}
	n := c.node("a")
	v := n.create("imageFeatures", "layering,exclusive-lock,journaling")
	_, err := n.with(with(rbd.MapperKernel)).tryConnect(volume.ConnectRequest{Volume: v})
	wantError(t, err, volume.ErrUnsupported, "set the mapper to fuse")
	if rig.InGuest() && !strings.Contains(err.Error(), ": journaling;") {
		t.Fatalf("%q does not name the feature, and it alone", err)
	}
	c.wantFree(v)
	n.with(with(rbd.MapperAuto)).store(v, "through FUSE")
}

func TestDeviceInNamespace(t *testing.T) {
	c := sharedCluster(t)
	namespace := newTags().Token
	must(t, librbd.NamespaceCreate(c.pool("rbd"), namespace))
	n := c.node("a")
	v := n.create("radosNamespace", namespace)
	n.store(v, "in a namespace")
	n.wantStored(v, "in a namespace")
	must(t, n.delete(v))
}
