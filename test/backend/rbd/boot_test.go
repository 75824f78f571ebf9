//go:build backends && ceph

package rbd_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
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

// inGuest boots a guest, runs work, and cuts the power.
func inGuest(ctx context.Context, work func(context.Context, *rig.VM) error) error {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute)
	defer cancel()
	vm, err := rig.StartVM(ctx, rig.VMConfig{})
	if err != nil {
		return err
	}
	defer vm.PowerOff()
	if err := work(ctx, vm); err != nil {
		return fmt.Errorf("%w\n%s", err, vm.Console())
	}
	return nil
}

// TestKernel runs the tests named TestDevice* through the rbd module, in a
// guest. Then it cuts the power, and carries on as the same node.
func TestKernel(t *testing.T) {
	if rig.InGuest() {
		t.Run("luks", underLUKS)
		return
	}
	c := sharedCluster(t)
	n := c.node("guest")
	v := n.create()
	n.store(v, "from before the guest")

	// The guest is slow, so it starts early and works while the other tests run.
	var printed string
	var last volume.Device
	ended := make(chan error, 1)
	go func() {
		ended <- inGuest(t.Context(), func(ctx context.Context, vm *rig.VM) (err error) {
			h := handover{v, n.host.Dir, filepath.Join(vm.Shared, "device")}
			if printed, err = vm.RunTests(ctx, "^TestDevice|^TestKernel$", setting(clusterVar, c.Ceph), setting(handoverVar, h)); err != nil {
				return err
			}
			text, err := os.ReadFile(h.Result)
			return errors.Join(err, json.Unmarshal(text, &last))
		})
	}()
	t.Parallel()
	err := <-ended
	t.Log("in the guest:\n", printed)
	must(t, err)

	device := n.connect(volume.ConnectRequest{Volume: v, Previous: volume.Device{Tenure: last.Tenure, Context: last.Context}})
	if last.Context["mapper"] != "kernel" || device.Tenure != last.Tenure || !c.blocklisted(last.Context["client"]) {
		t.Fatalf("after a power loss %+v became %+v, or its client was not fenced", last, device)
	}
	wantText(t, device.Path, "synced in the guest")
	must(t, writeSynced(device.Path, "writable again"))
}
