package crash

import (
	"context"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

var (
	blankScratch = manager.SetUpRequest{Volume: "work", Scratch: &manager.ProvisionRequest{Size: loopnode.Size}}
	cloneScratch = manager.SetUpRequest{Volume: "work", Scratch: &manager.ProvisionRequest{Clone: "db"}}
)

// scratch has the operations that make and destroy a scratch volume.
var scratch = map[string]operation{
	"scratch":       {[]string{"Provision", "Format", "SetUp"}, func(*testing.T, *loopnode.Node) {}, syncTo(blankScratch), hasScratch("")},
	"scratch clone": {[]string{"Freeze", "Provision", "SetUp"}, mounted("w"), syncTo(cloneScratch), hasScratch("db")},
	"scratch release": {
		calls: []string{"TearDown", "Disconnect", "Delete"},
		prepare: func(t *testing.T, n *loopnode.Node) {
			check(t, syncTo(blankScratch)(n.Ctx, n.Manager))
			loopnode.Write(t, n.Show("work").Claims[0].Path, "work")
		},
		do:   syncTo(),
		done: func(t *testing.T, n *loopnode.Node) bool { return !hasScratch("work")(t, n) },
	},
}

func syncTo(claims ...manager.SetUpRequest) func(context.Context, *manager.Manager) error {
	return func(ctx context.Context, m *manager.Manager) error {
		return failure(m.Sync(ctx, manager.SyncRequest{Workload: "job", Claims: claims}))
	}
}

// hasScratch checks that the volume exists exactly as long as its claim, with its data.
func hasScratch(data string) func(*testing.T, *loopnode.Node) bool {
	return func(t *testing.T, n *loopnode.Node) bool {
		found, err := n.ListClaims(n.Ctx, manager.ListClaimsRequest{Workload: "job"})
		check(t, err)
		claimed := len(found.Claims) > 0
		if exists(n, "work") != claimed {
			t.Fatalf("the claims are %+v, and the volumes %+v", found.Claims, n.Volumes())
		} else if claimed && data != "" {
			loopnode.WantData(t, found.Claims[0].Path, data)
		}
		return claimed
	}
}
