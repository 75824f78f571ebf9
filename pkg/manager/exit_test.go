package manager

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

// crowd gives a new volume many claims that end with this process.
func (n *node) crowd(name string, claims int) {
	n.create(name)
	request := SyncRequest{Labels: map[string]string{"crowd": name}}
	for i := range claims {
		request.Claims = append(request.Claims, SetUpRequest{Volume: name, Workload: fmt.Sprint("w", i), Until: UntilExit, PID: os.Getpid()})
	}
	n.must(second(n.Sync(context.Background(), request)))
}

// Allocations stand for the work, as each record that is read and each process that is looked at takes several.
func TestATiedClaimDoesNotPayForTheOthers(t *testing.T) {
	work := func(claims int) (kept, reopened float64) {
		n := startNode(t, newWorld(), "one", nil)
		n.crowd("shared", claims)
		n.create("own")
		cycle := func(name string) {
			n.must(second(n.SetUp(t.Context(), SetUpRequest{Volume: name, Workload: "run", Until: UntilExit, PID: os.Getpid()})))
			n.must(second(n.TearDown(t.Context(), TearDownRequest{Workload: "run"})))
		}
		return testing.AllocsPerRun(5, func() { cycle("shared") }), testing.AllocsPerRun(5, func() { n.restart(); cycle("own") })
	}
	fewKept, fewReopened := work(10)
	kept, reopened := work(500)
	if kept > 1.5*fewKept {
		t.Errorf("a claim beside 500 of its volume takes %v allocations, and beside ten %v", kept, fewKept)
	}
	if reopened > 1.5*fewReopened {
		t.Errorf("opening a root with 500 claims for one more takes %v allocations, and with ten %v", reopened, fewReopened)
	}
}

func TestAnEndedProcessIsFoundAmongMany(t *testing.T) {
	const others = 100
	target := filepath.Join(t.TempDir(), "data")
	for name, find := range map[string]func(*testing.T, *node){
		"by a recovery": func(_ *testing.T, n *node) { n.recoverAll() },
		"in the background": func(t *testing.T, n *node) {
			n.run(t)
			eventually(t, "the claim ends", func() bool { return len(n.show("db").Claims) == others })
		},
		"by a claim of its path": func(t *testing.T, n *node) {
			n.must(second(n.SetUp(t.Context(), SetUpRequest{Volume: "db", Workload: "next", Target: target})))
			wantClass(t, second(n.SetUp(t.Context(), SetUpRequest{Volume: "db", Workload: "third", Target: target})), volume.ErrConflict)
			n.unmount("db", "next")
		},
	} {
		t.Run(name, func(t *testing.T) {
			n := startNode(t, newWorld(), "one", nil)
			n.crowd("db", others)
			child := exec.CommandContext(t.Context(), "sleep", "600")
			n.must(child.Start())
			n.must(second(n.SetUp(t.Context(), SetUpRequest{Volume: "db", Workload: "killed", Target: target, Until: UntilExit, PID: child.Process.Pid})))
			n.must(child.Process.Kill())
			_ = child.Wait()
			if find(t, n); len(n.show("db").Claims) != others {
				t.Errorf("%d claims are left, want %d", len(n.show("db").Claims), others)
			}
		})
	}
}
