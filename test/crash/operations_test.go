package crash

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// operation is one call to interrupt. The volume "db", once it has data, holds its own name.
type operation struct {
	// calls are plugin calls that the crashes must come across.
	calls   []string
	prepare func(*testing.T, *loopnode.Node)
	do      func(context.Context, *manager.Manager) error
	// done reports whether the operation has taken effect, and checks the data either way.
	done func(*testing.T, *loopnode.Node) bool
}

var operations = merged(carrying, scratch, dayTwo, map[string]operation{
	"create": {
		calls:   []string{"Provision"},
		prepare: func(*testing.T, *loopnode.Node) {},
		do:      provision(manager.ProvisionRequest{Name: "db", Size: loopnode.Size}),
		done: func(t *testing.T, n *loopnode.Node) bool {
			if !exists(n, "db") {
				return false
			}
			loopnode.Write(t, n.Mount("db", "check"), "db")
			return true
		},
	},
	"first mount": {
		calls:   []string{"Connect", "Probe", "Format", "MountDevice", "SetUp"},
		prepare: func(_ *testing.T, n *loopnode.Node) { n.Create("db") },
		do:      setUp,
		done: func(t *testing.T, n *loopnode.Node) bool {
			loopnode.Write(t, n.Mount("db", "check"), "db")
			return claimed(t, n)
		},
	},
	"mount":        {[]string{"Connect", "MountDevice", "SetUp"}, seeded, setUp, claimed},
	"second mount": {[]string{"SetUp"}, mounted("resident"), setUp, claimed},
	"unmount":      {[]string{"TearDown", "UnmountDevice", "Disconnect"}, mounted("w"), tearDown, unclaimed},
	"raw mount":    {[]string{"Connect", "MountDevice", "SetUp"}, raw, setUp, rawClaimed},
	"raw unmount": {
		calls:   []string{"TearDown", "UnmountDevice", "Disconnect"},
		prepare: func(t *testing.T, n *loopnode.Node) { raw(t, n); n.Mount("db", "w") },
		do:      tearDown,
		done:    func(t *testing.T, n *loopnode.Node) bool { return !rawClaimed(t, n) },
	},
	"delete": {
		calls:   []string{"Delete"},
		prepare: seeded,
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.Delete(ctx, manager.DeleteRequest{Volume: "db"}))
		},
		done: func(t *testing.T, n *loopnode.Node) bool { return !holdsData(t, n, "db") },
	},
	"expand offline": {[]string{"Expand", "ExpandNode"}, seeded, expand(4 * loopnode.Size), grown(4 * loopnode.Size)},
	"expand online": {
		calls: []string{"Expand", "ExpandNode"},
		prepare: func(t *testing.T, n *loopnode.Node) {
			n.CreateAs("db", volume.Spec{FS: "xfs"})
			loopnode.Write(t, n.Mount("db", "w"), "db")
		},
		do:   expand(2 * loopnode.LargeSize),
		done: grown(2 * loopnode.LargeSize),
	},
	"snapshot": {[]string{"Freeze", "CreateSnapshot", "Thaw"}, mounted("w"), snapshot, restorable},
	"delete snapshot": {
		calls:   []string{"DeleteSnapshot"},
		prepare: withSnapshot,
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.DeleteSnapshot(ctx, manager.DeleteSnapshotRequest{Name: "snap"}))
		},
		done: func(t *testing.T, n *loopnode.Node) bool { return !restorable(t, n) },
	},
	"restore": {[]string{"Provision"}, withSnapshot, restore, copied},
	"clone":   {[]string{"Freeze", "Provision", "Thaw"}, mounted("w"), provision(manager.ProvisionRequest{Name: "copy", Clone: "db"}), copied},
	"wipe": {
		calls:   []string{"Wipe"},
		prepare: seeded,
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.Wipe(ctx, manager.WipeRequest{Volume: "db"}))
		},
		done: func(t *testing.T, n *loopnode.Node) bool {
			files, err := os.ReadDir(n.Mount("db", "check"))
			check(t, err)
			return !slices.ContainsFunc(files, func(file os.DirEntry) bool { return file.Name() != "lost+found" }) || !holdsData(t, n, "db")
		},
	},
	"repair": {
		calls:   []string{"Repair"},
		prepare: seeded,
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.Repair(ctx, manager.RepairRequest{Volume: "db"}))
		},
		done: func(t *testing.T, n *loopnode.Node) bool { return holdsData(t, n, "db") },
	},
})

func merged(tables ...map[string]operation) map[string]operation {
	all := map[string]operation{}
	for _, table := range tables {
		maps.Copy(all, table)
	}
	return all
}

func failure[T any](_ T, err error) error { return err }

func seeded(_ *testing.T, n *loopnode.Node) { n.Seed("db") }

// mounted leaves the data unsynced, so that only a freeze or an unmount saves it.
func mounted(workload string) func(*testing.T, *loopnode.Node) {
	return func(t *testing.T, n *loopnode.Node) {
		n.Create("db")
		loopnode.Write(t, n.Mount("db", workload), "db")
	}
}

func raw(t *testing.T, n *loopnode.Node) {
	image, err := os.OpenFile(n.CreateAs("db", volume.Spec{Block: true}).Handle, os.O_WRONLY, 0)
	check(t, err)
	defer image.Close()
	check(t, failure(image.WriteString("db")))
}

func withSnapshot(t *testing.T, n *loopnode.Node) {
	n.Seed("db")
	check(t, snapshot(n.Ctx, n.Manager))
}

func provision(req manager.ProvisionRequest) func(context.Context, *manager.Manager) error {
	return func(ctx context.Context, m *manager.Manager) error { return failure(m.Provision(ctx, req)) }
}

var restore = provision(manager.ProvisionRequest{Name: "copy", FromSnapshot: "snap"})

func setUp(ctx context.Context, m *manager.Manager) error {
	return failure(m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "w"}))
}

func tearDown(ctx context.Context, m *manager.Manager) error {
	return failure(m.TearDown(ctx, manager.TearDownRequest{Volume: "db", Workload: "w"}))
}

func snapshot(ctx context.Context, m *manager.Manager) error {
	return failure(m.CreateSnapshot(ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "snap"}))
}

func expand(size int64) func(context.Context, *manager.Manager) error {
	return func(ctx context.Context, m *manager.Manager) error {
		return failure(m.Expand(ctx, manager.ExpandRequest{Volume: "db", Size: size}))
	}
}

func exists(n *loopnode.Node, name string) bool {
	return slices.ContainsFunc(n.Volumes(), func(v manager.Volume) bool { return v.Name == name })
}

// holdsData reports whether the volume exists, in which case it must hold the data.
func holdsData(t *testing.T, n *loopnode.Node, name string) bool {
	t.Helper()
	if !exists(n, name) {
		return false
	}
	loopnode.WantData(t, n.Mount(name, "check"), "db")
	return true
}

// claimPath returns the path of the claim of workload "w", and whether it has one.
func claimPath(n *loopnode.Node) (string, bool) {
	return filepath.Join(n.Config.Root, "workloads/w/volumes/loop/db"),
		slices.ContainsFunc(n.Show("db").Claims, func(c manager.Claim) bool { return c.Workload == "w" })
}

func claimed(t *testing.T, n *loopnode.Node) bool {
	path, ok := claimPath(n)
	if ok {
		loopnode.WantData(t, path, "db")
	}
	loopnode.WantData(t, n.Mount("db", "check"), "db")
	return ok
}

func unclaimed(t *testing.T, n *loopnode.Node) bool { return !claimed(t, n) }

func rawClaimed(t *testing.T, n *loopnode.Node) bool {
	path, ok := claimPath(n)
	if !ok {
		n.Mount("db", "w")
	}
	device, err := os.Open(path)
	check(t, err)
	defer device.Close()
	start := make([]byte, 2)
	check(t, failure(device.Read(start)))
	if string(start) != "db" {
		t.Fatalf("the device begins with %q", start)
	}
	return ok
}

func grown(size int64) func(*testing.T, *loopnode.Node) bool {
	return func(t *testing.T, n *loopnode.Node) bool {
		v := n.Show("db")
		image, err := os.Stat(v.Handle)
		check(t, err)
		path := n.Mount("db", "check")
		loopnode.WantData(t, path, "db")
		if room := loopnode.Capacity(t, path); image.Size() != v.Size || room < v.Size/2+1 {
			t.Fatalf("the record says %d bytes, the image has %d and the filesystem %d", v.Size, image.Size(), room)
		}
		return v.Size == size
	}
}

func restorable(t *testing.T, n *loopnode.Node) bool {
	if len(n.Snapshots()) > 0 {
		check(t, restore(n.Ctx, n.Manager))
	}
	return copied(t, n)
}

func copied(t *testing.T, n *loopnode.Node) bool {
	loopnode.WantData(t, n.Mount("db", "check"), "db")
	return holdsData(t, n, "copy")
}
