package managertest

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/util/mountns"
)

// loopMachine is the real kernel, as far as it concerns this directory.
type loopMachine string

func (loopMachine) plugin() volume.Plugin { return loop.New(loop.Config{}) }

func (dir loopMachine) held(targets []string) ([]string, error) {
	mounts, err := mountns.Mounts(string(dir))
	outside := slices.DeleteFunc(slices.Clone(targets), func(path string) bool { return !mountpoint.Mounted(path) })
	return slices.Concat(mounts, outside, mountns.Loops(string(dir))), err
}

func (dir loopMachine) powerOff(targets []string) error { return mountns.Drop(string(dir), targets...) }

func (dir loopMachine) breakMount(v manager.Volume) error {
	mount, err := os.Open(v.GlobalPath)
	if err != nil {
		return err
	}
	defer mount.Close()
	// On a plain or a bound directory, this would shut down the machine's own disk.
	var shown, device unix.Stat_t
	if !slices.Contains(mountns.Loops(string(dir)), v.Device) || unix.Fstat(int(mount.Fd()), &shown) != nil || unix.Stat(v.Device, &device) != nil || shown.Dev != device.Rdev {
		return fmt.Errorf("volume %s is not mounted from one of this node's loop devices", v.Name)
	}
	const shutDown, flushFirst = 0x8004587d, 0
	return os.NewSyscallError("shutting down "+v.GlobalPath, unix.IoctlSetPointerInt(int(mount.Fd()), shutDown, flushFirst))
}
