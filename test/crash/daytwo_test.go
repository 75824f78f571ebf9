package crash

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// dayTwo has the operations that change a volume's record, or several volumes at once.
var dayTwo = map[string]operation{
	"rename": {
		prepare: withSnapshot,
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.Rename(ctx, manager.RenameRequest{Volume: "db", Name: "new"}))
		},
		done: func(t *testing.T, n *loopnode.Node) bool {
			name := n.Volumes()[0].Name
			if len(n.Volumes()) != 1 {
				t.Fatalf("there are %+v", n.Volumes())
			}
			check(t, failure(n.Rollback(n.Ctx, manager.RollbackRequest{Volume: name, Snapshot: "snap"})))
			return holdsData(t, n, name) && name == "new"
		},
	},
	"update": {
		prepare: mounted("w"),
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.Update(ctx, manager.UpdateRequest{Volume: "db", Labels: map[string]string{"app": "web"}, Policy: &manager.Policy{Retain: true}}))
		},
		done: func(t *testing.T, n *loopnode.Node) bool {
			v := n.Show("db")
			if !claimed(t, n) || v.Retain != (v.Labels["app"] == "web") {
				t.Fatalf("it has lost its claim, or has half of the change: %+v", v)
			}
			return v.Retain
		},
	},
	"delete and keep": {
		prepare: keepsDeleted,
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.Delete(ctx, manager.DeleteRequest{Volume: "db"}))
		},
		done: wasKept,
	},
	"undelete": {
		prepare: func(t *testing.T, n *loopnode.Node) {
			keepsDeleted(t, n)
			check(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"})))
		},
		do: func(ctx context.Context, m *manager.Manager) error {
			if err := undelete(ctx, m); !errors.Is(err, volume.ErrNotFound) { // as a repeat is told
				return err
			}
			return nil
		},
		done: func(t *testing.T, n *loopnode.Node) bool { return !wasKept(t, n) },
	},
	"group snapshot": {
		calls: []string{"Freeze", "CreateSnapshot", "Thaw"},
		prepare: func(t *testing.T, n *loopnode.Node) {
			for _, name := range pair {
				n.Create(name)
				loopnode.Write(t, n.Mount(name, "w"), name)
			}
		},
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.CreateSnapshots(ctx, manager.CreateSnapshotsRequest{Volumes: pair, Name: "snap"}))
		},
		done: func(t *testing.T, n *loopnode.Node) bool {
			if len(n.Snapshots()) == 0 {
				return false
			}
			for _, name := range pair {
				check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: name + "-copy", FromSnapshot: "snap." + name})))
				loopnode.WantData(t, n.Mount(name+"-copy", "check"), name)
			}
			return true
		},
	},
	"sync": {
		calls: []string{"SetUp", "TearDown", "Disconnect"},
		prepare: func(_ *testing.T, n *loopnode.Node) {
			n.Seed("log")
			n.Seed("db")
			n.Mount("log", "job")
		},
		do: syncTo(manager.SetUpRequest{Volume: "db"}, manager.SetUpRequest{Volume: "db", Name: "again"}),
		done: func(t *testing.T, n *loopnode.Node) bool {
			for _, name := range pair {
				for _, claim := range n.Show(name).Claims {
					loopnode.WantData(t, claim.Path, name)
				}
			}
			made := len(n.Show("db").Claims)
			if made == 1 {
				t.Fatal("the workload has one of its two new claims")
			}
			return made == 2 && len(n.Show("log").Claims) == 0
		},
	},
	"cancel": {
		prepare: func(t *testing.T, n *loopnode.Node) {
			mounted("w")(t, n)
			crashAt(t, n, "snapshot", "after plugin CreateSnapshot")
		},
		calls: []string{"DeleteSnapshot"},
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.Cancel(ctx, manager.CancelRequest{Volume: "db"}))
		},
		done: func(t *testing.T, n *loopnode.Node) bool { return !restorable(t, n) },
	},
}

var pair = []string{"db", "log"}

func keepsDeleted(t *testing.T, n *loopnode.Node) {
	n.Seed("db")
	check(t, failure(n.Update(n.Ctx, manager.UpdateRequest{Volume: "db", Policy: &manager.Policy{KeepDeleted: time.Hour}})))
}

func undelete(ctx context.Context, m *manager.Manager) error {
	return failure(m.Undelete(ctx, manager.UndeleteRequest{Volume: "db"}))
}

// wasKept reports whether the volume was deleted. Its data must be there either way.
func wasKept(t *testing.T, n *loopnode.Node) bool {
	deleted := !exists(n, "db")
	if deleted {
		check(t, undelete(n.Ctx, n.Manager))
	}
	loopnode.WantData(t, n.Mount("db", "check"), "db")
	check(t, failure(n.Update(n.Ctx, manager.UpdateRequest{Volume: "db", Policy: &manager.Policy{}})))
	return deleted
}
