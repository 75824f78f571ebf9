package conformance

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/internal/osthread"
	"github.com/berth-volumes/berth/pkg/volume"
)

// testPlugin makes the calls that need no volume.
func testPlugin(s *suite) {
	n, name := s.first, s.New().Name()
	nameStays.must("CheckName", volume.CheckName("plugin", name))
	nameStays.require(n.plugin.Name() == name, "one instance is named %q, and the next %q", n.plugin.Name(), name)

	fresh := &node{s: s, dir: s.scratch(), plugin: s.New(), host: n.host}
	fresh.host.Dir = filepath.Join(fresh.dir, "plugin")
	_, err := ask(fresh, "CheckNode", volume.NodeChecker.CheckNode, volume.CheckNodeRequest{Dir: fresh.host.Dir})
	nodeLooks.must("CheckNode before Init", err)
	nodeLooks.require(!exists(fresh.host.Dir), "CheckNode made the plugin's directory")

	need("making a directory", os.Mkdir(fresh.host.Dir, 0o700))
	initOffline.must("Init with no network", s.guardOn(context.Background(), osthread.Go, "Init", func() error {
		if unix.Unshare(unix.CLONE_NEWNET) != nil {
			s.note("Init had a network, as this process cannot leave it")
		}
		return fresh.plugin.Init(fresh.host)
	}))
	fresh.close()

	n.restart()
	info, err := ask(n, "Info", describe, struct{}{})
	infoAnswers.must("Info", err)
	nodeIDStays.require(info.NodeID == n.info.NodeID, "the node's id was %q, and after a restart %q", n.info.NodeID, info.NodeID)
	healthAsks.must("CheckHealth of a backend that should be well", tell(n, "CheckHealth", volume.HealthChecker.CheckHealth, volume.CheckHealthRequest{}))

	v, before := s.draft("prepared"), namesUnder(n.host.Dir)
	prepares.must("Prepare", s.prepare(v))
	prepareLooks.require(slices.Equal(before, namesUnder(n.host.Dir)), "Prepare changed the plugin's directory from %v to %v", before, namesUnder(n.host.Dir))
	v.FS = "no-such-fs"
	if err := s.prepare(v); err != nil {
		prepares.refuses("Prepare of an unknown filesystem", err, volume.ErrInvalid, volume.ErrUnsupported)
	}
}

func namesUnder(dir string) (names []string) {
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, _ fs.DirEntry, _ error) error {
		names = append(names, name)
		return nil
	})
	return names
}

// testSteps makes every call of the ladder again on a new plugin, as a manager
// does that was killed before it could record the result.
func testSteps(s *suite) {
	u := s.volume()
	for l := attached; l <= claimed; l++ {
		u.to(l)
		repeat(u, l, false)
	}
	u.holds(setsUp)
	if err := u.up(connected); isAny(err, volume.ErrInUse) {
		connectDead.require(false, "Connect takes a live, mounted device for a dead one: %v", err)
	}
	for l := connected; l <= claimed; l++ {
		repeat(u, l, true)
	}
	idempotent.wantSample(u.path(), u.vol.seed)

	for l := claimed; l > created; l-- {
		had := u.results
		u.to(l - 1)
		u.restart()
		u.results = had
		undoes.must("a repeated "+rungs[l].down, u.down(l))
		u.forget(l)
		undoes.must(rungs[l].down+" with nothing to undo", u.down(l))
		u.checkDown(l)
	}
	u.holds(keepsData)
}

// repeat requires that a step, made again, finds what it made before.
func repeat(u *use, l level, recorded bool) {
	identity := func(r results) string {
		return fmt.Sprintf("the attachment %q, the device %#x (sequence %d, tenure %q) and the mount %#x",
			r.attachment.ID, r.device.Number, r.device.Sequence, r.device.Tenure, r.global.Number)
	}
	first := identity(u.results)
	if !recorded {
		u.restart()
		u.forget(l)
	}
	idempotent.must("a repeated "+rungs[l].up, u.up(l))
	idempotent.require(identity(u.results) == first, "there were %s; after a repeated %s there are %s", first, rungs[l].up, identity(u.results))
	idempotent.explains("when it was repeated", func() { u.checkUp(l) })
}

// testBusy checks that nothing is taken away from under a user.
func testBusy(s *suite) {
	u := s.mounted()
	whileOpen := func(path string, work func(*os.File)) {
		file, err := os.Open(path)
		setsUp.must("opening "+path, err)
		defer file.Close()
		work(file)
	}
	remounts := func() {
		unmountWaits.must("MountDevice after a refused UnmountDevice", u.up(mounted))
		unmountWaits.wantSample(u.globalPath(), u.vol.seed)
	}
	whileOpen(filepath.Join(u.path(), sampleName), func(*os.File) {
		tearsDown.refuses("TearDown with a file open", u.down(claimed), volume.ErrInUse)
		tearsDown.wantSample(u.path(), u.vol.seed)
		if !has[volume.HolderFinder](u.node) {
			return
		}
		found, err := ask(u.node, "Holders", volume.HolderFinder.Holders, volume.HoldersRequest{Volume: u.vol.Volume, Device: u.device, Global: u.global})
		findsHolders.must("Holders", err)
		findsHolders.require(slices.ContainsFunc(found.Holders, func(h volume.Holder) bool { return h.PID == os.Getpid() }),
			"process %d has a file open, and Holders gave %+v", os.Getpid(), found.Holders)
	})
	if !has[volume.DeviceMounter](u.node) {
		return
	}
	u.to(mounted)
	whileOpen(u.globalPath(), func(*os.File) {
		neverLazily.refuses("UnmountDevice with a directory open", u.down(mounted), volume.ErrInUse)
		remounts()
	})
	if !u.ownsDevice() {
		return
	}
	func() {
		// A mount that is attached nowhere is as invisible as a container's.
		tree, err := unix.OpenTree(unix.AT_FDCWD, u.globalPath(), unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
		need("copying a mount", err)
		defer unix.Close(tree)
		unmountWaits.refuses("UnmountDevice with a mount left in another namespace", u.down(mounted), volume.ErrInUse)
		remounts()
	}()
	u.to(connected)
	connects.onDevice(u.device, os.O_RDONLY, func(d device) {
		disconnectWaits.refuses("Disconnect of an open device", u.down(connected), volume.ErrInUse)
		disconnectWaits.explains("after a refused Disconnect", func() { d.read(0, block) })
	})
	u.survives(disconnectWaits, "after a refused Disconnect and the last close")
}

// testLostMount takes the global mount away, and then puts another in its place.
func testLostMount(s *suite) {
	u := s.mounted()
	if !has[volume.DeviceMounter](u.node) {
		panic(absent("the plugin has no global mount"))
	}
	u.to(mounted)
	// A driver may have mounted the volume elsewhere too, which stays.
	rule("").require(unmountUnder(u.globalPath()), "the global path cannot be unmounted")
	if u.info.Ephemeral {
		u.vol.seed = ""
	}
	point := s.scratch()
	noEmptyTwin.refuses("SetUp with nothing mounted at the global path", u.setUp(point, volume.MountSpec{}), volume.ErrNotFound)
	wantIll(u, "with nothing mounted at the global path")
	restores.explains("after the global mount was lost", func() {
		mounts.must("MountDevice", u.up(mounted))
		u.holds(mounts)
	})

	u.to(connected)
	s.later(func() { unmountUnder(u.globalPath()) })
	mountStranger(u.globalPath())
	mounts.refuses("MountDevice with another filesystem at the global path", u.up(mounted))
	_ = u.down(mounted) // it may refuse
	undoes.explains("after UnmountDevice with another filesystem at the global path", func() { undoes.wantSample(u.globalPath(), "stranger") })
	unmountUnder(u.globalPath())
	u.at = mounted
	u.to(connected)
}

// testDeadMount shuts the filesystem down, as the kernel does after I/O errors.
func testDeadMount(s *suite) {
	u := s.mounted()
	if !u.ownsDevice() || shutDown(u.path(), u.device) != nil {
		panic(absent("only ext4 or xfs on the plugin's own device can be shut down"))
	}
	wantIll(u, "with the filesystem shut down")
	if u.up(mounted) == nil {
		mounts.must("MountDevice succeeded with the filesystem shut down, and then a write", writeSample(u.globalPath(), u.vol.seed))
	}
	tearsDown.explains("with the filesystem shut down", func() { u.to(mounted) })
	u.survives(restores, "after the filesystem was shut down")
}

func statsOf(u *use) (volume.Stats, error) {
	return ask(u.node, "Stats", volume.StatsReporter.Stats, volume.StatsRequest{Volume: u.vol.Volume, Global: u.global})
}

func wantIll(u *use, when string) {
	if u.s.can(volume.CanStats) {
		stats, err := statsOf(u)
		reportsIll.must("Stats "+when, err)
		reportsUsage.require(stats.Health != volume.Healthy, "Stats says healthy %s", when)
	}
}

func testStats(s *suite) {
	u := s.mounted()
	stats, err := statsOf(u)
	reportsUsage.must("Stats", err)
	reportsUsage.require(stats.Health == volume.Healthy, "a working volume is %q: %s", stats.Health, stats.Detail)
	usage := stats.Bytes
	reportsUsage.require(usage.Total > 0 && usage.Used >= 0 && usage.Used <= usage.Total && usage.Available <= usage.Total, "the usage %+v does not add up", usage)
	if size := filesystemSize(u.path()); u.ownsDevice() {
		reportsUsage.require(usage.Total > size/2 && usage.Total < size*2, "Stats gives a total of %d bytes for a filesystem of %d", usage.Total, size)
	}
}
