package crash

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// carrying has the operations that make a spare volume on their way.
var carrying = map[string]operation{
	"rollback": {
		calls: []string{"Provision", "Delete"},
		prepare: func(t *testing.T, n *loopnode.Node) {
			withSnapshot(t, n)
			loopnode.Write(t, n.Mount("db", "w"), "later")
			n.Unmount("db", "w")
		},
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.Rollback(ctx, manager.RollbackRequest{Volume: "db", Snapshot: "snap"}))
		},
		done: func(t *testing.T, n *loopnode.Node) bool {
			data, err := os.ReadFile(filepath.Join(n.Mount("db", "check"), loopnode.DataFile))
			if check(t, err); string(data) != "db" && string(data) != "later" || len(n.Volumes()) != 1 {
				t.Fatalf("it holds %q, among %+v", data, n.Volumes())
			}
			return string(data) == "db"
		},
	},
	"move": {
		calls:   []string{"Provision", "Copy", "Delete"},
		prepare: seeded,
		do: func(ctx context.Context, m *manager.Manager) error {
			return failure(m.Move(ctx, manager.MoveRequest{Volume: "db", Class: "other"}))
		},
		done: func(t *testing.T, n *loopnode.Node) bool {
			if receipt, err := os.ReadFile(filepath.Join(n.Config.Root, "receipts", n.Show("db").ID)); err != nil || !strings.Contains(string(receipt), n.Show("db").Handle) {
				t.Fatalf("a rebuild would not find its storage from the receipt %s: %v", receipt, err)
			}
			if !holdsData(t, n, "db") || len(n.Volumes()) != 1 {
				t.Fatalf("there are %+v", n.Volumes())
			}
			return n.Show("db").Class == "other"
		},
	},
	"export and import": {
		calls:   []string{"Freeze", "Provision", "Copy", "Delete"},
		prepare: mounted("w"),
		do: func(ctx context.Context, m *manager.Manager) error {
			if failure(m.Get(ctx, manager.GetRequest{Volume: "copy"})) == nil {
				return nil
			}
			return failure(m.Provision(ctx, manager.ProvisionRequest{Name: "copy", Size: loopnode.Size, FromImage: m.Export(ctx, manager.ExportRequest{Volume: "db"})}))
		},
		done: copied,
	},
}
