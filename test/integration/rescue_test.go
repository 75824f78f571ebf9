package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

func TestDrainReleasesWhatItCan(t *testing.T) {
	n := loopnode.New(t)
	for _, name := range []string{"a", "held", "z"} {
		n.Seed(name)
		n.Mount(name, "first")
		n.Mount(name, "second")
	}
	device := open(t, n.Show("held").Device, os.O_RDONLY)
	result, err := n.Drain(n.Ctx, manager.DrainRequest{})
	check(t, err)
	if result.Released != 6 || len(result.Releasing) != 1 || result.Releasing[0].Name != "held" {
		t.Fatalf("got %+v, want six claims released and one volume held", result)
	}
	check(t, device.Close())
	check(t, failure(n.Drain(n.Ctx, manager.DrainRequest{Wait: true})))
	n.WantHeld(0, 0)
}

func TestDrainCanKeepClaims(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Mount("db", "w")
	check(t, failure(n.Drain(n.Ctx, manager.DrainRequest{KeepClaims: true})))
	n.WantHeld(0, 0)
	n.WantState("db", manager.StatePending, 1)
	n.Start()
	n.Converge()
	wantData(t, path, "db")
}

func TestRepair(t *testing.T) {
	n := loopnode.New(t)
	v := n.Seed("db")
	n.Mount("db", "w")
	wantError(t, failure(n.Repair(n.Ctx, manager.RepairRequest{Volume: "db"})), volume.ErrInUse)
	n.Unmount("db", "w")

	// An entry that leads nowhere in particular is more than a check at mount time will fix.
	run(t, "debugfs", "-w", "-R", "unlink lost+found", v.Handle)
	run(t, "debugfs", "-w", "-R", "ssv state 2", v.Handle)
	wantError(t, failure(n.SetUp(n.Ctx, claim("db", "w"))), volume.ErrNeedsRepair, "repair")
	n.Start()
	want(t, "there is a last error", n.WantState("db", manager.StateNeedsRepair, 0).LastError != "", true)
	n.WantHeld(0, 0)

	result, err := n.Repair(n.Ctx, manager.RepairRequest{Volume: "db"})
	check(t, err)
	want(t, "the report says what was done", strings.Contains(result.Report, "lost+found"), true)
	n.WantState("db", manager.StateCreated, 0)
	n.WantHeld(0, 0)
	wantData(t, n.Mount("db", "w"), "db")
}

func TestRepairLooksAtAnImportThatMayBeFormatted(t *testing.T) {
	n := loopnode.New(t)
	repair := func(name string, format ...string) (manager.RepairResult, error) {
		image := filepath.Join(t.TempDir(), name+".img")
		run(t, "truncate", "-s", "16M", image)
		if len(format) > 0 {
			run(t, format[0], append(format[1:], image)...)
		}
		check(t, failure(n.Import(n.Ctx, manager.ImportRequest{Name: name, Plugin: "loop", Handle: image, FormatIfBlank: true})))
		defer n.WantHeld(0, 0)
		return n.Repair(n.Ctx, manager.RepairRequest{Volume: name})
	}
	_, err := repair("swap", "mkswap")
	wantError(t, err, volume.ErrUnsupported, "swap")

	result, err := repair("ext4", "mkfs.ext4", "-q")
	check(t, err)
	want(t, "the checker ran", !result.Unchecked && strings.Contains(result.Report, "Pass 1"), true)

	result, err = repair("blank")
	check(t, err)
	want(t, "a blank import is unchecked", result.Unchecked, true)
	n.Mount("blank", "w")
	n.Unmount("blank", "w")

	n.Create("new")
	result, err = n.Repair(n.Ctx, manager.RepairRequest{Volume: "new"})
	check(t, err)
	want(t, "a new volume is unchecked", result.Unchecked, true)
}

func TestForgetNeedsForceForAVolumeInUse(t *testing.T) {
	n := loopnode.New(t)
	v := n.Seed("db")
	n.Mount("db", "w")
	wantError(t, failure(n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db"})), volume.ErrInUse)
	result, err := n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db", Force: true})
	check(t, err)
	if !result.Existed || result.Handle != v.Handle || len(result.Abandoned) > 0 {
		t.Fatalf("got %+v, want the handle and nothing abandoned", result)
	}
	n.WantHeld(0, 0)
	stat(t, v.Handle)
}

func TestForcedForgetSaysWhatItAbandons(t *testing.T) {
	n, faults := faultyNode(t)
	n.Seed("db")
	n.Mount("db", "w")
	device := n.Show("db").Device
	faults.set("Disconnect", "db", refuse)
	n.TearDown(n.Ctx, release("db", "w")) //nolint:errcheck // the state tells
	v := n.WantState("db", manager.StateReleasing, 0)
	if v.Step == nil || v.Step.Name != "Disconnect" || !strings.Contains(v.LastError, errInjected.Error()) {
		t.Fatalf("the step is %+v and the last error %q, want the failed Disconnect", v.Step, v.LastError)
	}
	wantError(t, failure(n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db"})), nil)

	result, err := n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db", Force: true})
	check(t, err)
	if !strings.Contains(strings.Join(result.Abandoned, "\n"), device) {
		t.Fatalf("abandoned %q, which does not name %s", result.Abandoned, device)
	}
	want(t, "volumes", len(n.Volumes()), 0)
}

func TestShowGivesUsage(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	path := n.Mount("db", "w")
	before := n.Show("db").Stats
	check(t, os.WriteFile(filepath.Join(path, "big"), junk(1<<20), 0o600))
	after := n.Show("db").Stats
	want(t, "health", after.Health, volume.Healthy)
	want(t, "total bytes", after.Bytes.Total, loopnode.Capacity(t, path))
	want(t, "MiB more in use", (after.Bytes.Used-before.Bytes.Used)>>20, 1)
	want(t, "inodes more in use", after.Inodes.Used-before.Inodes.Used, 1)
}

func TestShowGivesHealth(t *testing.T) {
	n := loopnode.New(t)
	n.CreateAs("db", volume.Spec{MountOptions: []string{"errors=remount-ro"}})
	n.Mount("db", "w")
	device := filepath.Base(n.Show("db").Device)
	check(t, os.WriteFile(filepath.Join("/sys/fs/ext4", device, "trigger_fs_error"), []byte("a test"), 0))
	want(t, "health after an error", n.Show("db").Stats.Health, volume.HealthReadOnly)

	v := n.Create("gone")
	n.Mount("gone", "w")
	check(t, os.Remove(v.Handle))
	v, err := n.Get(n.Ctx, manager.GetRequest{Volume: "gone", Stats: true, CheckBackend: true})
	check(t, err)
	want(t, "health without the image", v.Stats.Health, volume.HealthMissing)
	n.Clear()
}
