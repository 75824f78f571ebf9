//go:build backends && ceph

package rbd_test

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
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
	c := sharedCluster(t)
	n := c.node("guest")
	v := n.create()
	n.store(v, "from before the guest")
	ctx, vm := startGuest(t)
	h := handover{v, n.host.Dir, filepath.Join(vm.Shared, "device")}

	// The guest is slow, so it starts early and works while the other tests run.
	var printed string
	ended := make(chan error, 1)
	go func() {
		var err error
		printed, err = vm.RunTests(ctx, "^TestDevice", setting(clusterVar, c.Ceph), setting(handoverVar, h))
		ended <- err
	}()
	t.Parallel()
	err := <-ended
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
