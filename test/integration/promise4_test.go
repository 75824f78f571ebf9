package integration

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// container binds source in a mount namespace of its own. It returns its
// process id, and the mount as this process can reach it.
func container(t *testing.T, n *loopnode.Node, source string) (pid int, inside string, stop func()) {
	t.Helper()
	target := mkdir(t, n.Dir, "container")
	cmd := exec.Command("sh", "-c", `mount --bind "$0" "$1" && echo $$ && exec sleep 600`, source, target)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	out, err := cmd.StdoutPipe()
	check(t, err)
	stop = start(t, cmd)
	line, _, err := bufio.NewReader(out).ReadLine()
	check(t, err)
	return cmd.Process.Pid, filepath.Join("/proc", string(line), "root", target), stop
}

// wantReleasing releases the last claim, which must leave the device to its holder.
func wantReleasing(t *testing.T, n *loopnode.Node, name string, holder int) {
	t.Helper()
	result, err := n.TearDown(n.Ctx, release(name, "w"))
	check(t, err)
	want(t, "volumes left releasing", len(result.Releasing), 1)
	v := n.WantState(name, manager.StateReleasing, 0)
	if !slices.ContainsFunc(v.Holders, func(h volume.Holder) bool { return h.PID == holder }) {
		t.Fatalf("the holders %+v lack process %d", v.Holders, holder)
	}
	want(t, "devices", len(testenv.Loops(t, n.Dir)), 1)
}

// wantReleased checks that recovery ends the release, once the kernel has let go.
func wantReleased(t *testing.T, n *loopnode.Node, name string) {
	t.Helper()
	want(t, "devices before Berth lets go", len(testenv.Loops(t, n.Dir)), 1)
	testenv.Eventually(t, "recovery ends the release", func() bool {
		result, err := n.Recover(n.Ctx, manager.RecoverRequest{})
		return err == nil && len(result.Releasing)+len(result.Failed) == 0
	})
	n.WantState(name, manager.StateCreated, 0)
	n.WantHeld(0, 0)
}

func TestPromise4TheDeviceGoesWithTheLastClaim(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	first, second := n.Mount("db", "first"), n.Mount("db", "second")
	want(t, "path", first, filepath.Join(n.Config.Root, "workloads/first/volumes/loop/db"))
	want(t, "global path", n.Show("db").GlobalPath, filepath.Join(n.Config.Root, "plugins/loop/mounts/db"))
	n.WantHeld(1, 3)
	write(t, first, "shared")

	// Claims are a set: repeats in either direction do not count.
	n.Mount("db", "second")
	n.Unmount("db", "first")
	n.Unmount("db", "first")
	n.WantHeld(1, 2)
	wantData(t, second, "shared")
	wantError(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"})), volume.ErrInUse, "second")
	n.Unmount("db", "second")
	n.WantHeld(0, 0)
	wantData(t, n.Mount("db", "third"), "shared")
	n.Clear()
}

func TestPromise4NoDetachUnderAnotherNamespace(t *testing.T) {
	n, faults := faultyNode(t)
	v := n.Seed("db")
	pid, inside, stop := container(t, n, n.Mount("db", "w"))
	// Loop would refuse by itself, but not every backend does.
	calls := faults.count("Disconnect", "db")
	wantReleasing(t, n, "db", pid)
	wantError(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"})), volume.ErrInUse)
	wantError(t, failure(n.Wipe(n.Ctx, manager.WipeRequest{Volume: "db"})), volume.ErrInUse)
	want(t, "calls of Disconnect", calls.Load(), 0)
	write(t, inside, "still writing")
	stat(t, v.Handle)

	stop()
	wantReleased(t, n, "db")
	wantData(t, n.Mount("db", "w"), "still writing")
}

func TestPromise4NoDetachUnderARawOpener(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	n.Mount("db", "w")
	device := open(t, n.Show("db").Device, os.O_RDONLY)
	wantReleasing(t, n, "db", os.Getpid())
	check(t, failure(device.Read(make([]byte, 4096))))
	check(t, device.Close())
	wantReleased(t, n, "db")
}

func TestPromise4NoLazyUnmount(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Mount("db", "w")
	file := open(t, filepath.Join(path, loopnode.DataFile), os.O_RDONLY)
	wantError(t, failure(n.TearDown(n.Ctx, release("db", "w"))), volume.ErrInUse)
	wantData(t, path, "db")
	n.WantHeld(1, 2)
	if claims := n.Show("db").Claims; len(claims) != 1 || !claims[0].Releasing {
		t.Fatalf("the claims are %+v, want one that is releasing", claims)
	}
	check(t, file.Close())
	wantReleased(t, n, "db")
}

func TestPromise4ANewClaimCancelsARelease(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	pid, inside, stop := container(t, n, n.Mount("db", "w"))
	wantReleasing(t, n, "db", pid)
	path := n.Mount("db", "next")
	write(t, inside, "one filesystem")
	wantData(t, path, "one filesystem")
	stop()
	n.Converge()
	n.WantState("db", manager.StateInUse, 1)
	n.WantHeld(1, 2)
}

func TestTearDownCanWaitForTheRelease(t *testing.T) {
	n, faults := faultyNode(t)
	n.Seed("db")
	_, _, stop := container(t, n, n.Mount("db", "w"))
	calls := faults.count("UnmountDevice", "db")
	done := make(chan error, 1)
	go func() {
		done <- failure(n.TearDown(n.Ctx, manager.TearDownRequest{Volume: "db", Workload: "w", Wait: true}))
	}()
	testenv.Eventually(t, "the release is tried again", func() bool { return calls.Load() > 1 })
	want(t, "calls that returned early", len(done), 0)
	stop()
	check(t, <-done)
	n.WantHeld(0, 0)
}
