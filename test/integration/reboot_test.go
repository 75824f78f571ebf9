package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// occupy puts an image on the named loop device, if that is free.
func occupy(t *testing.T, device, image string) bool {
	t.Helper()
	testenv.RequireTools(t, "losetup")
	return exec.Command("losetup", device, image).Run() == nil
}

func backingFile(device string) string {
	text, _ := os.ReadFile(filepath.Join("/sys/block", filepath.Base(device), "loop/backing_file"))
	return strings.TrimSpace(string(text))
}

func TestRebootRestoresEveryClaimFromTheRightDisk(t *testing.T) {
	n := loopnode.New(t)
	names := []string{"a", "b", "c"}
	decoy := foreignImage(t, n, "decoy")
	paths, devices := map[string]string{}, map[string]string{}
	for _, name := range names {
		n.Seed(name)
		paths[name] = n.Mount(name, "w")
		devices[name] = n.Show(name).Device
	}
	reader := n.Claim(claimAs("a", "reader", volume.MountSpec{ReadOnly: true}))
	part := n.Claim(claimAs("b", "part", volume.MountSpec{SubPath: "part"}))
	write(t, part, "part")
	target := n.Claim(manager.SetUpRequest{Volume: "c", Workload: "own", Target: filepath.Join(n.Dir, "target")})
	n.CreateAs("raw", volume.Spec{Block: true})
	raw := n.Mount("raw", "vm")
	overwrite(t, raw, 0, junk(4096))
	rawData := digest(t, raw)
	n.Seed("idle")

	n.PowerOff()
	// The lowest number goes to a stranger, and the last volume comes back first.
	decoys := 0
	if occupy(t, devices["a"], decoy) {
		decoys++
	}
	n.Start()
	n.WantHeld(decoys, 0)
	n.WantState("a", manager.StatePending, 2)
	n.Mount("c", "w")
	n.Converge()

	for _, name := range names {
		wantData(t, paths[name], name)
		v := n.WantState(name, manager.StateInUse, 2)
		want(t, "the file behind "+v.Device, backingFile(v.Device), v.Handle)
	}
	wantData(t, reader, "a")
	wantReadOnly(t, reader)
	wantData(t, part, "part")
	wantData(t, target, "c")
	want(t, "the raw volume has its data", digest(t, raw) == rawData, true)
	n.WantState("idle", manager.StateCreated, 0)
	want(t, "devices", len(testenv.Loops(t, n.Dir)), 4+decoys)
}

func TestReleaseAfterARebootNeedsNoRecovery(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	n.Mount("db", "w")
	n.PowerOff()
	n.Start()
	n.Unmount("db", "w")
	n.WantState("db", manager.StateCreated, 0)
	n.Clear()
}

func TestClaimsTiedToTheBoot(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	req := claim("db", "container")
	req.Until = manager.UntilReboot
	path := n.Claim(req)
	n.Start()
	n.Converge()
	wantData(t, path, "db")

	n.PowerOff()
	n.Start()
	n.Converge()
	n.WantState("db", manager.StateCreated, 0)
	wantAbsent(t, path)
	n.WantHeld(0, 0)
}

func TestClaimsTiedToAProcess(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	process := exec.Command("sleep", "600")
	stop := start(t, process)
	req := claim("db", "job")
	req.Until, req.PID = manager.UntilExit, process.Process.Pid
	path := n.Claim(req)
	n.Start()
	n.Converge()
	wantData(t, path, "db")

	stop()
	n.Converge()
	n.WantState("db", manager.StateCreated, 0)
	n.WantHeld(0, 0)

	// The same process id in the next boot is another process.
	req.PID = os.Getpid()
	n.Claim(req)
	n.PowerOff()
	n.Start()
	n.Converge()
	n.WantState("db", manager.StateCreated, 0)
}
