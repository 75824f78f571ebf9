// Package loopnode has short forms for the tests that run on a [managertest.Node].
package loopnode

import (
	"context"
	"crypto/rand"
	"io/fs"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/managertest"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// The sizes of a volume: Size for ext4 and raw block, LargeSize for any filesystem.
const (
	Size      = 16 << 20
	LargeSize = 320 << 20
)

// Node is a manager, with short forms of its calls that fail the test on an error.
type Node struct {
	*manager.Manager
	Kit *managertest.Node
	// Config serves each Start. Its Plugins are replaced by the result of NewPlugin.
	Config    manager.Config
	NewPlugin func() volume.Plugin
	// Dir holds the root, and whatever else the test makes.
	Dir string
	// Ctx ends before the test binary's own time limit would.
	Ctx context.Context

	t testing.TB
}

// New starts a node, once each of the functions has adjusted it. Many of the project's
// tests damage their node, so it is Clear that checks for leaks.
func New(t testing.TB, adjust ...func(*Node)) *Node {
	t.Helper()
	testenv.RequireRoot(t)
	testenv.RequireTools(t, "mkfs.ext4", "mkfs.xfs", "mkfs.btrfs")
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	n := &Node{NewPlugin: func() volume.Plugin { return loop.New(loop.Config{}) }, Ctx: ctx, t: t}
	n.Kit = managertest.NewNode(t, func(config *manager.Config) {
		if n.Dir == "" {
			n.Dir, n.Config = filepath.Dir(config.Root), *config
			for _, f := range adjust {
				f(n)
			}
		}
		*config = n.Settings()
	})
	t.Cleanup(func() {
		cancel()
		n.Stop()
	})
	n.Kit.IgnoreLeaks()
	n.Manager = n.Kit.Manager()
	return n
}

// Settings returns Config with a new plugin.
func (n *Node) Settings() manager.Config {
	config := n.Config
	config.Plugins = []volume.Plugin{n.NewPlugin()}
	return config
}

// Start opens the manager, after closing the one that is open.
func (n *Node) Start() {
	n.t.Helper()
	if n.Manager != n.Kit.Manager() {
		n.Stop()
	}
	n.Kit.Restart()
	n.Manager = n.Kit.Manager()
}

// Stop closes the manager, also one that the test has put in its place.
func (n *Node) Stop() {
	n.t.Helper()
	n.Kit.Stop()
	if m := n.Manager; m != nil {
		n.Manager = nil
		Check(n.t, m.Close())
	}
}

// PowerOff stops the manager, drops every mount and device, and changes the boot id.
func (n *Node) PowerOff() {
	n.t.Helper()
	n.Stop()
	n.Kit.PowerOff()
	n.Config.BootID = rand.Text()
}

// DropAll takes every mount and device away behind the manager's back.
func (n *Node) DropAll() {
	n.t.Helper()
	testenv.Drop(n.t, n.Dir)
	testenv.Eventually(n.t, "the devices are gone", func() bool { return len(testenv.Loops(n.t, n.Dir)) == 0 })
}

// Create provisions an ext4 volume.
func (n *Node) Create(name string) manager.Volume {
	n.t.Helper()
	return n.CreateAs(name, volume.Spec{})
}

// CreateAs provisions a volume of the least size that suits the spec.
func (n *Node) CreateAs(name string, spec volume.Spec) manager.Volume {
	n.t.Helper()
	req := manager.ProvisionRequest{Name: name, Size: Size, Options: manager.Options{Spec: spec}}
	if spec.FS != "" && spec.FS != "ext4" {
		req.Size = LargeSize
	}
	v, err := n.Provision(n.Ctx, req)
	Check(n.t, err)
	return v
}

// Seed provisions a volume whose data is its name, and leaves it unmounted.
func (n *Node) Seed(name string) manager.Volume {
	n.t.Helper()
	v := n.Create(name)
	Write(n.t, n.Mount(name, "seed"), name)
	n.Unmount(name, "seed")
	return v
}

// Mount claims a volume and returns the path.
func (n *Node) Mount(name, workload string) string {
	n.t.Helper()
	return n.Claim(manager.SetUpRequest{Volume: name, Workload: workload})
}

// Claim is Mount for any request.
func (n *Node) Claim(req manager.SetUpRequest) string {
	n.t.Helper()
	mount, err := n.SetUp(n.Ctx, req)
	Check(n.t, err)
	return mount.Path
}

// Unmount releases a workload's claims of a volume, which must not be left releasing.
func (n *Node) Unmount(name, workload string) {
	n.t.Helper()
	result, err := n.TearDown(n.Ctx, manager.TearDownRequest{Volume: name, Workload: workload})
	Check(n.t, err)
	if len(result.Releasing) > 0 {
		n.t.Fatalf("left releasing: %v", result.Releasing)
	}
}

// Show returns a volume with its stats and holders.
func (n *Node) Show(name string) manager.Volume {
	n.t.Helper()
	v, err := n.Get(n.Ctx, manager.GetRequest{Volume: name, Stats: true})
	Check(n.t, err)
	return v
}

// Volumes returns every volume.
func (n *Node) Volumes() []manager.Volume {
	n.t.Helper()
	result, err := n.List(n.Ctx, manager.ListRequest{})
	Check(n.t, err)
	return result.Volumes
}

// Snapshots returns every snapshot.
func (n *Node) Snapshots() []manager.Snapshot {
	n.t.Helper()
	result, err := n.ListSnapshots(n.Ctx, manager.ListSnapshotsRequest{})
	Check(n.t, err)
	return result.Snapshots
}

// Converge recovers, which must leave nothing to report.
func (n *Node) Converge() {
	n.t.Helper()
	result, err := n.Recover(n.Ctx, manager.RecoverRequest{})
	Check(n.t, err)
	if len(result.Failed)+len(result.Releasing)+len(result.Lost)+len(result.Leftovers) > 0 {
		n.t.Fatalf("recovery did not converge: %+v", result)
	}
}

// WantState checks a volume's state and its number of claims.
func (n *Node) WantState(name string, state manager.State, claims int) manager.Volume {
	n.t.Helper()
	v := n.Show(name)
	if v.State != state || len(v.Claims) != claims {
		n.t.Fatalf("%s is %s with %d claims, want %s with %d (last error: %q)", name, v.State, len(v.Claims), state, claims, v.LastError)
	}
	return v
}

// WantHeld checks the numbers of loop devices under Dir and of mounts under the root.
func (n *Node) WantHeld(devices, mounts int) {
	n.t.Helper()
	gotDevices, gotMounts := testenv.Loops(n.t, n.Dir), testenv.Mounts(n.t, n.Config.Root)
	if len(gotDevices) != devices || len(gotMounts) != mounts {
		n.t.Fatalf("the node has the devices %v and the mounts %v, want %d and %d", gotDevices, gotMounts, devices, mounts)
	}
}

// Clear removes through the manager all that it lists, and checks that this
// leaves nothing on the node.
func (n *Node) Clear() {
	n.t.Helper()
	_, err := n.Drain(n.Ctx, manager.DrainRequest{})
	Check(n.t, err)
	for _, snapshot := range n.Snapshots() {
		_, err := n.DeleteSnapshot(n.Ctx, manager.DeleteSnapshotRequest{Name: snapshot.Name})
		Check(n.t, err)
	}
	for _, v := range n.Volumes() {
		_, err := n.Delete(n.Ctx, manager.DeleteRequest{Volume: v.Name})
		Check(n.t, err)
	}
	n.WantHeld(0, 0)
	Check(n.t, filepath.WalkDir(n.Config.Root, func(path string, entry fs.DirEntry, err error) error {
		rel := strings.TrimPrefix(path, n.Config.Root+"/")
		if err == nil && (strings.HasPrefix(rel, "workloads/") || strings.Contains(rel, "/mounts/") || strings.HasPrefix(rel, "plugins/") && !entry.IsDir()) {
			n.t.Errorf("%s is left under the root", rel)
		}
		return err
	}))
}
