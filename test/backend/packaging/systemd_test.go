//go:build backends

package packaging

import (
	"context"
	"testing"
	"time"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// testUnderSystemd installs the package in a guest, and has a real systemd
// start, restart and shut down its units.
func testUnderSystemd(t *testing.T, deb string) {
	testenv.RequireTools(t, "qemu-system-x86_64")
	ctx, cancel := context.WithTimeout(t.Context(), 15*time.Minute)
	defer cancel()
	vm, err := rig.StartVM(ctx, rig.VMConfig{})
	berthcmd.Check(t, err)
	defer vm.PowerOff()
	printed, err := vm.Run(ctx, "bash", rig.Checkout("test", "backend", "packaging", "testdata", "guest.sh"), deb)
	if err != nil {
		t.Fatalf("%v\n%s", err, printed)
	}
	t.Log(printed)
}
