package conformance

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/volume"
)

// level is a rung of the ladder.
type level int

const (
	created level = iota
	attached
	connected
	mounted
	claimed
)

var rungs = [...]struct {
	up, down         string
	upRule, downRule rule
}{
	attached:  {"Attach", "Detach", attaches, detaches},
	connected: {"Connect", "Disconnect", connects, disconnects},
	mounted:   {"MountDevice", "UnmountDevice", mounts, unmounts},
	claimed:   {"SetUp", "TearDown", setsUp, tearsDown},
}

// results is what a manager records of the steps up.
type results struct {
	attachment volume.Attachment
	device     volume.Device
	global     volume.GlobalMount
}

// use is one node's use of one volume.
type use struct {
	*node
	vol                *subject
	readOnly, takeOver bool
	spec               volume.MountSpec
	// at is the highest step that may have happened.
	at level
	results
	// last has the results even if the case has thrown them away.
	last results
	// devices are all that Connect has given, and images the files behind them.
	devices []volume.Device
	images  []string
}

// use returns a use that ends with the case.
func (n *node) use(v *subject) *use {
	u := &use{node: n, vol: v}
	n.s.later(func() {
		if !n.s.failed() {
			n.s.catch(func() { u.to(created) })
		}
		if n.s.failed() && v.Handle != "" {
			u.abandon()
		}
	})
	return u
}

func (u *use) globalPath() string { return filepath.Join(u.host.Dir, "mounts", u.vol.Name) }
func (u *use) path() string       { return filepath.Join(u.dir, u.vol.Name) }

// ownsDevice reports whether the plugin makes the device, and so answers for it.
func (u *use) ownsDevice() bool { return has[volume.Connector](u.node) }

// up makes the one call that leads to a level.
func (u *use) up(l level) error {
	v, before := u.vol.Volume, u.at
	u.at = max(u.at, l)
	var err error
	switch got := u.results; l {
	case attached:
		got.attachment, err = ask(u.node, "Attach", volume.Attacher.Attach, volume.AttachRequest{Volume: v, NodeID: u.info.NodeID, ReadOnly: u.readOnly, TakeOver: u.takeOver})
		if err == nil {
			u.attachment, u.last.attachment = got.attachment, got.attachment
		}
	case connected:
		got.device, err = ask(u.node, "Connect", volume.Connector.Connect, volume.ConnectRequest{
			Volume: v, Attachment: u.attachment, ReadOnly: u.readOnly, TakeOver: u.takeOver, Previous: u.device,
		})
		if err == nil && u.ownsDevice() {
			u.device, u.last.device = got.device, got.device
			u.devices, u.images = append(u.devices, u.device), append(u.images, imageOf(u.device))
		}
	case mounted:
		got.global, err = ask(u.node, "MountDevice", volume.DeviceMounter.MountDevice, volume.MountDeviceRequest{
			Volume: v, Attachment: u.attachment, Device: u.device, Path: u.globalPath(), ReadOnly: u.readOnly, Previous: u.global,
		})
		if err == nil {
			u.global, u.last.global = got.global, got.global
		}
	default:
		makePoint(u.path(), v.Block)
		err = u.setUp(u.path(), u.spec)
	}
	if errors.Is(err, volume.ErrNoEffect) {
		u.at = before
	}
	return err
}

// down makes the one call that undoes a level.
func (u *use) down(l level) (err error) {
	v := u.vol.Volume
	switch l {
	case attached:
		err = tell(u.node, "Detach", volume.Attacher.Detach, volume.DetachRequest{Volume: v, NodeID: u.info.NodeID, Attachment: u.attachment})
	case connected:
		err = tell(u.node, "Disconnect", volume.Connector.Disconnect, volume.DisconnectRequest{Volume: v, Attachment: u.attachment, Device: u.device})
	case mounted:
		err = tell(u.node, "UnmountDevice", volume.DeviceMounter.UnmountDevice, volume.UnmountDeviceRequest{
			Volume: v, Attachment: u.attachment, Device: u.device, Global: u.global, Path: u.globalPath(),
		})
	default:
		err = u.tearDown(u.path())
	}
	return err
}

func (u *use) setUp(path string, spec volume.MountSpec) error {
	_, err := ask(u.node, "SetUp", volume.Mounter.SetUp, u.claim(path, spec))
	return err
}

func (u *use) claim(path string, spec volume.MountSpec) volume.SetUpRequest {
	spec.ReadOnly = spec.ReadOnly || u.readOnly
	return volume.SetUpRequest{Volume: u.vol.Volume, Global: u.global, Path: path, MountSpec: spec, Workload: "volumetest", Labels: map[string]string{}}
}

func (u *use) tearDown(path string) error {
	return tell(u.node, "TearDown", volume.Unmounter.TearDown, volume.TearDownRequest{Volume: u.vol.Volume, Global: u.global, Path: path})
}

// forget throws away the result of one step.
func (u *use) forget(l level) {
	switch l {
	case attached:
		u.attachment = volume.Attachment{}
	case connected:
		u.device = volume.Device{}
	case mounted:
		u.global = volume.GlobalMount{}
	default:
	}
}

// to climbs or descends, and checks the effect of each step.
func (u *use) to(goal level) {
	for u.at < goal {
		l := u.at + 1
		if l == mounted {
			formatter{u}.formatIfBlank()
		}
		rungs[l].upRule.must(rungs[l].up, u.up(l))
		u.checkUp(l)
	}
	for u.at > goal {
		l := u.at
		rungs[l].downRule.must(rungs[l].down, u.down(l))
		u.checkDown(l)
	}
}

// try climbs with no checks, and stops at the first error.
func (u *use) try(goal level) (err error) {
	for err == nil && u.at < goal {
		err = u.up(u.at + 1)
	}
	return err
}

func (u *use) checkUp(l level) {
	switch {
	case l == connected && u.ownsDevice():
		device, err := openDevice(u.device, os.O_RDONLY)
		connects.must("opening the device that Connect gave", err)
		defer device.Close()
		if u.vol.blank {
			provisions.require(device.size >= u.vol.Size, "the volume is said to have %d bytes, and its device has %d", u.vol.Size, device.size)
			startsBlank.require(!u.vol.made || device.isZero(), "the device of a new volume holds data")
		}
	case l == mounted && has[volume.DeviceMounter](u.node):
		mounts.require(mountsAt(u.globalPath()) == 1, "MountDevice left %d mounts at the global path", mountsAt(u.globalPath()))
	case l == claimed:
		setsUp.require(mountsAt(u.path()) == 1, "SetUp left %d mounts at the claim's path", mountsAt(u.path()))
	}
}

// checkDown requires that nothing is left of a step, and records that it is undone.
func (u *use) checkDown(l level) {
	switch l {
	case claimed:
		tearsDown.require(mountsAt(u.path()) == 0, "the claim's path is still mounted after TearDown")
		_ = os.Remove(u.path()) // a repeat finds no path
	case mounted:
		_, err := os.Lstat(u.globalPath())
		unmounts.require(errors.Is(err, os.ErrNotExist), "the global path is still there after UnmountDevice, with %d mounts", mountsAt(u.globalPath()))
	case connected:
		u.checkNoDevice(false)
	default:
		u.checkNoDevice(true)
	}
	if u.info.Ephemeral && (l == mounted || !has[volume.DeviceMounter](u.node)) {
		u.vol.seed = ""
	}
	u.forget(l)
	u.at = min(u.at, l-1)
}

// checkNoDevice also finds a loop device that Connect made and never told of. A
// hypervisor's disk may stay until the volume is detached.
func (u *use) checkNoDevice(detached bool) {
	if !u.ownsDevice() {
		return
	}
	var stray []string
	gone := eventually(func() bool {
		stray = loopsOn(func(image string) bool {
			return !u.vol.contested && (slices.Contains(u.images, image) || strings.Contains(image, u.vol.ID))
		})
		for _, device := range u.devices {
			if deviceExists(device) && (detached || imageOf(device) != "" || !has[volume.Attacher](u.node)) {
				stray = append(stray, device.Path)
			}
		}
		return len(stray) == 0
	})
	disconnects.require(gone, "the volume is disconnected, and still has the devices %v", slices.Compact(stray))
}

// abandon undoes every step after a failure, trusting none of them.
func (u *use) abandon() {
	u.around, u.results = nil, u.last
	if u.device.Sequence != 0 && !deviceExists(u.device) {
		u.device = volume.Device{}
	}
	thaw(u.path(), u.global)
	var failure error
	for l := claimed; l > created; l-- {
		err := u.down(l)
		if l <= u.at {
			failure = cmp.Or(failure, err)
		}
		switch l {
		case claimed:
			unmountUnder(u.path())
		case mounted:
			unmountUnder(u.globalPath())
		default:
		}
	}
	for _, device := range u.devices {
		if deviceExists(device) && !dropLoop(device) {
			u.s.leave("the device "+device.Path, cmp.Or(failure, errors.New("it outlasted Disconnect")))
			return
		}
	}
	if u.at = created; failure != nil && has[volume.Attacher](u.node) {
		u.s.leave("perhaps node "+u.host.Node+"'s grant of "+u.vol.Name, failure)
	}
}

// write puts a new sample in the volume. It does not sync: that is the job of an
// unmount or a freeze.
func (u *use) write(seed string) {
	setsUp.must("a write to the claim", writeSample(u.path(), seed))
	u.vol.seed = seed
}

// holds claims the volume, and requires that it has the sample that was last written.
func (u *use) holds(r rule) {
	u.to(claimed)
	if u.vol.seed == "" {
		_, err := os.Stat(filepath.Join(u.path(), sampleName))
		startsBlank.require(err != nil || !u.vol.made || !u.vol.blank, "a new volume has another one's files")
		u.vol.blank = false
		u.write(u.vol.ID)
	}
	r.wantSample(u.path(), u.vol.seed)
}

// survives requires that an event left the data alone. It mounts the volume
// afresh, as the page cache would hide damage.
func (u *use) survives(r rule, when string) {
	r.explains(when, func() {
		if !u.info.Ephemeral {
			u.to(min(u.at, connected))
		}
		u.holds(r)
	})
}
