//go:build backends

// Package orchestrators runs the agent as a CSI driver under a real Nomad and a
// real kubelet, each in a guest. Run it with "make test-orchestrators".
package orchestrators

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const page = "docs/csi-driver.md"

var check = berthcmd.Check

func TestMain(m *testing.M) {
	path := []string{rig.Checkout(".cache", "bin"), os.Getenv("PATH"), rig.Checkout(".cache", "nomad", "bin"), rig.Checkout(".cache", "kubernetes", "bin")}
	_ = os.Setenv("PATH", strings.Join(path, ":"))
	_ = os.Setenv("MEMORY", "3072") // of the guest, in MiB
	os.Exit(rig.Run(m.Run, rig.FetchVM))
}

// guest is a node whose scripts run in the shared folder.
type guest struct {
	*rig.VM
	t *testing.T
}

// boot starts a guest that has the program as its berth command.
func boot(t *testing.T, program string) guest {
	testenv.RequireRoot(t)
	testenv.RequireTools(t, "curl", "jq", "busybox")
	vm, err := rig.StartVM(t.Context(), rig.VMConfig{})
	check(t, err)
	t.Cleanup(func() {
		if t.Failed() {
			showLogs(t, vm.Shared)
		}
		vm.PowerOff()
	})
	g := guest{vm, t}
	g.copy("testdata/guest.sh")
	g.run("ln -sf " + program + " /usr/bin/berth")
	return g
}

func showLogs(t *testing.T, dir string) {
	logs, _ := filepath.Glob(filepath.Join(dir, "*.log"))
	for _, log := range logs {
		text, _ := os.ReadFile(log)
		t.Logf("the end of %s:\n%s", filepath.Base(log), text[max(0, len(text)-4000):])
	}
}

func (g guest) write(name, text string) {
	check(g.t, os.WriteFile(filepath.Join(g.Shared, name), []byte(text), 0o600))
}

func (g guest) copy(path string) {
	text, err := os.ReadFile(path)
	check(g.t, err)
	g.write(filepath.Base(path), string(text))
}

func (g guest) run(script string) string {
	g.t.Helper()
	out, err := g.Run(g.t.Context(), "env", "PATH="+os.Getenv("PATH"), "bash", "-c", ". ./guest.sh; "+script)
	if err != nil {
		g.t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

// TestNomad runs the manual's job twice, on the tutorial's plugin.
func TestNomad(t *testing.T) {
	testenv.RequireTools(t, "nomad")
	g := boot(t, testenv.Build(t, "docs/example/berth-sparse"))
	g.copy("testdata/nomad.sh")
	g.copy(rig.Checkout("hack", "packaging", "csi", "berth.nomad.hcl"))
	g.write("config.yaml", manual.Find(t, "docs/writing-a-plugin.md", "yaml", "serve:").Text)
	g.write("db.hcl", manual.Find(t, page, "hcl", "plugin_id").Text)
	g.write("count.hcl", manual.Find(t, page, "hcl", "volume_mount").Text)
	berthcmd.WantText(t, g.run(". ./nomad.sh"), "the jobs read: ran, then ran ran\n")
}
