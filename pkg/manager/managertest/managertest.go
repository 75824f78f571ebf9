// Package managertest is the test kit for programs that link package manager. A
// [Node] is a real manager on a scratch root, which a test can restart, reboot and
// make fail at any step. [NewNode] puts it on loop devices, and [NewFake] on plain
// directories.
package managertest

import (
	"context"
	"crypto/rand"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/mountns"
)

// Main runs a package's tests in a private mount namespace, so that a test that is
// killed leaves no mount on the machine. Call it from TestMain. Without root it runs
// them in place.
func Main(m *testing.M) { os.Exit(mountns.Run(m.Run, 0)) }

// Node is one machine with a manager. Its methods fail the test on an error, so all but
// [Node.Inject] belong in the test's own goroutine. When the test ends, it runs
// [Node.CheckLeaks] and removes all that it has made.
type Node struct {
	t       testing.TB
	machine machine
	adjust  []func(*manager.Config)
	dir     string
	boot    string
	manager *manager.Manager
	// targets has the claims' paths as of the last Stop. Some may lie outside dir.
	targets     []string
	ignoreLeaks bool
	faults      faults
	// forgotten has the names of the volumes that were left at the backend on purpose.
	forgotten sync.Map
}

// machine is what differs between a real node and a fake one.
type machine interface {
	plugin() volume.Plugin
	// held lists the mounts and devices, of those at the targets too.
	held(targets []string) ([]string, error)
	powerOff(targets []string) error
	breakMount(manager.Volume) error
}

// NewNode starts a manager with the loop plugin, named "loop". It needs root and
// mkfs.ext4, and skips the test without root.
//
// The functions adjust the configuration at every start. They may add classes, or
// plugins, which must be new each time.
func NewNode(t testing.TB, adjust ...func(*manager.Config)) *Node {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Skip("managertest.NewNode needs root: run the tests with sudo, or use NewFake")
	}
	dir := makeDir(t)
	return newNode(t, dir, loopMachine(dir), adjust)
}

// NewFake is [NewNode] with no need for root, devices or tools. The manager is the real
// one. Its plugin has the loop plugin's name and takes the same steps, but keeps a
// volume in a directory, or a raw one in a file, and puts a symbolic link where that
// would mount. So data is kept, shared and copied, but sizes, owners, read-only and
// the other mount flags are not enforced, and an open file does not hold a volume.
// It cannot repair, and has no device to export or move.
func NewFake(t testing.TB, adjust ...func(*manager.Config)) *Node {
	t.Helper()
	return newNode(t, makeDir(t), newFake(), adjust)
}

// makeDir stands in for t.TempDir, whose removal would reach into a mount that is left.
func makeDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "berth-") // short, as sockets may lie under it
	if err == nil {
		dir, err = filepath.EvalSymlinks(dir)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func newNode(t testing.TB, dir string, machine machine, adjust []func(*manager.Config)) *Node {
	t.Helper()
	n := &Node{t: t, machine: machine, adjust: adjust, dir: dir, boot: rand.Text()}
	t.Cleanup(n.remove)
	t.Cleanup(func() {
		if n.faults.lift(nil); !n.ignoreLeaks && !t.Failed() {
			n.CheckLeaks()
		}
	})
	n.Restart()
	return n
}

func (n *Node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatalf("managertest: %v", err)
	}
}

// Dir returns a scratch directory that holds the root. It is the place for claims'
// targets: unlike t.TempDir, it is removed only once nothing is mounted in it.
func (n *Node) Dir() string { return n.dir }

// Config returns the node's configuration in this boot, with new plugins. It is for a
// program that opens the manager itself, after [Node.Stop]. Faults do not reach that one.
func (n *Node) Config() manager.Config {
	config := manager.Config{Root: filepath.Join(n.dir, "root"), BootID: n.boot, Plugins: []volume.Plugin{n.machine.plugin()}}
	for _, adjust := range n.adjust {
		adjust(&config)
	}
	observe := config.Observe
	config.Observe = func(event volume.Event) {
		if event.Kind == volume.EventOperation && event.Name == "Forget" {
			n.forgotten.Store(event.Volume, true)
		}
		if observe != nil {
			observe(event)
		}
	}
	return config
}

// Manager returns the open manager, which is a new one after each restart, and nil
// while the node is stopped.
func (n *Node) Manager() *manager.Manager { return n.manager }

// Stop closes the manager, and leaves every mount in place.
func (n *Node) Stop() {
	n.t.Helper()
	if n.manager != nil {
		n.noteTargets()
	}
	n.closeManager()
}

func (n *Node) closeManager() {
	n.t.Helper()
	if m := n.manager; m != nil {
		n.manager = nil
		n.must(m.Close())
	}
}

func (n *Node) noteTargets() {
	found, err := n.manager.ListClaims(context.Background(), manager.ListClaimsRequest{})
	if err != nil { // the test has closed the manager, or damaged its state
		return
	}
	n.targets = nil
	for _, claim := range found.Claims {
		if !mountpoint.Within(claim.Path, n.dir) {
			n.targets = append(n.targets, claim.Path)
		}
	}
}

// Restart stops the manager and opens a new one, as a restart of the agent does. Like
// [manager.Open], it recovers nothing.
func (n *Node) Restart() {
	n.t.Helper()
	n.closeManager()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	m, err := manager.Open(store.WithInterceptor(ctx, n.faults.interceptor()), n.Config())
	n.must(err)
	n.manager = m
}

// PowerOff stops the manager and takes away every mount, freeze and device. A
// [Node.Restart] after it completes a reboot.
func (n *Node) PowerOff() {
	n.t.Helper()
	n.Stop()
	n.must(n.machine.powerOff(n.targets))
	n.boot = rand.Text()
	if held := n.awaitRelease(); len(held) > 0 {
		n.t.Fatalf("managertest: %v outlived the reboot: end the workloads' processes and close their files first", held)
	}
}

// Reboot stops the manager, takes away every mount, freeze and device, and opens a new
// manager in a new boot. Claims are then pending, with empty directories at their paths,
// until the agent recovers or asks for them. What was written is kept.
func (n *Node) Reboot() {
	n.t.Helper()
	n.PowerOff()
	n.Restart()
}

// Break makes a mounted filesystem fail, as the loss of its disk does. Its health is
// [volume.HealthDead] until all of its claims are released. Its data is kept.
func (n *Node) Break(name string) {
	n.t.Helper()
	v, err := n.manager.Get(context.Background(), manager.GetRequest{Volume: name})
	n.must(err)
	if v.GlobalPath == "" || v.Block {
		n.t.Fatalf("managertest: volume %s has no mounted filesystem to break", name)
	}
	n.must(n.machine.breakMount(v))
}

func (n *Node) remove() {
	defer func() {
		n.must(n.machine.powerOff(n.targets))
		if left, err := mountns.Mounts(n.dir); len(left) > 0 || err != nil {
			n.t.Fatalf("managertest: kept %s, which may still have mounts: %v %v", n.dir, left, err)
		}
		n.must(os.RemoveAll(n.dir))
	}()
	n.Stop()
}
