package integration

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestPromise3ALostGlobalMountIsMountedAgain(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	n.Mount("db", "first")
	check(t, unix.Unmount(n.Show("db").GlobalPath, 0))
	wantData(t, n.Mount("db", "second"), "db")
}

func TestPromise3ALostBindIsNotReportedAsGood(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Mount("db", "w")
	check(t, unix.Unmount(path, 0))
	wantData(t, n.Mount("db", "w"), "db")

	check(t, unix.Unmount(path, 0))
	n.Converge()
	wantData(t, path, "db")
	n.WantHeld(1, 2)
}

func TestPromise3AnotherVolumeIsNeverServed(t *testing.T) {
	for _, place := range []string{"global path", "claim path"} {
		t.Run(place, func(t *testing.T) {
			n := loopnode.New(t)
			n.Seed("db")
			n.Seed("other")
			path, workload := n.Mount("db", "first"), "first"
			if place == "global path" {
				path, workload = n.Show("db").GlobalPath, "second"
			}
			check(t, unix.Unmount(path, 0))
			check(t, unix.Mount(n.Mount("other", "w"), path, "", unix.MS_BIND, ""))
			wantError(t, failure(n.SetUp(n.Ctx, claim("db", workload))), volume.ErrConflict)
			wantData(t, path, "other")
		})
	}
}

func TestPromise3ADeadMountIsNotReportedAsGood(t *testing.T) {
	for _, fs := range []string{"ext4", "xfs"} {
		t.Run(fs, func(t *testing.T) {
			n := loopnode.New(t)
			n.CreateAs("db", volume.Spec{FS: fs})
			path := n.Mount("db", "first")
			write(t, path, "db")
			loopnode.Kill(t, path)
			want(t, "health", n.Show("db").Stats.Health, volume.HealthDead)

			for _, workload := range []string{"first", "second"} {
				if mount, err := n.SetUp(n.Ctx, claim("db", workload)); err == nil {
					write(t, mount.Path, "db")
				}
			}
			check(t, failure(n.Drain(n.Ctx, manager.DrainRequest{})))
			n.WantHeld(0, 0)
			wantData(t, n.Mount("db", "first"), "db")
		})
	}
}

// The record of "db" names a device that now belongs to another volume.
func TestPromise3ADeviceIsKnownByIdentity(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	other := foreignImage(t, n, "other")
	var device string
	lose := func() {
		// Another process may take the number first.
		for taken := false; !taken; {
			n.Mount("db", "w")
			device = n.Show("db").Device
			n.DropAll()
			taken = occupy(t, device, other)
		}
	}

	lose()
	wantData(t, n.Mount("db", "w"), "db")
	lose()
	n.Unmount("db", "w")
	want(t, "the file behind "+device, backingFile(device), other)
	n.WantHeld(1, 0)
}

func TestPromise3EveryRawClaimFollowsANewDevice(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	n.CreateAs("disk", volume.Spec{Block: true, Access: volume.SingleNodeWriter})
	n.Create("other")
	first := n.Mount("disk", "a")
	run(t, "losetup", "--detach", n.Show("disk").Device)
	testenv.Eventually(t, "the device is gone", func() bool { return len(testenv.Loops(t, n.Dir)) == 0 })
	n.Mount("other", "w") // likely to take the number
	second := n.Mount("disk", "b")
	want(t, "the first claim's device", stat(t, first).Rdev, stat(t, second).Rdev)
}
