//go:build backends

package packaging

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/manual"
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
	printed, err := vm.Run(ctx, "bash", rig.Checkout("test", "backend", "packaging", "testdata", "guest.sh"), deb, examples(t))
	if err != nil {
		t.Fatalf("%v\n%s", err, printed)
	}
	t.Log(printed)
}

// examples returns a script that follows the manual from after the installation. A
// unit goes to the path in its first line.
func examples(t *testing.T) string {
	var script strings.Builder
	install := manual.Find(t, "docs/agent.md", "sh", "make dist")
	for _, block := range append([]manual.Block{manual.Find(t, "docs/docker.md", "ini", "docker.service.d")}, manual.Blocks(t, "docs/agent.md")...) {
		switch {
		case block.Lang == "ini":
			fmt.Fprintf(&script, "install -D -m 644 /dev/stdin %s <<'UNIT'\n%sUNIT\n", strings.Fields(block.Text)[1], block.Text)
		case block.Lang == "sh" && block.Line > install.Line:
			script.WriteString(block.Text)
		}
	}
	return script.String()
}
