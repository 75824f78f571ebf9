//go:build backends && ceph

package rbd_test

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/rbd"
	"github.com/berth-volumes/berth/test/internal/rig"
)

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
