// Package crash kills a process with SIGKILL before and after every checkpoint
// and plugin call of each operation, and checks what the next process finds.
package crash

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const orderVar = "BERTH_TEST_CRASH"

var classes = map[string]manager.Class{"other": {Plugin: "loop"}}

var check = loopnode.Check

// order tells a child process what to do and where to die.
type order struct {
	Root, BootID string
	Operation    string
	// The child dies at the event with this number or, if that is 0, this description.
	Number int
	Event  string
}

func TestMain(m *testing.M) {
	if text := os.Getenv(orderVar); text != "" {
		if err := obey(text); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	testenv.MainInMemory(m) // a sync makes no difference to what a killed process leaves
}

func obey(text string) error {
	var o order
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	observe := testenv.KillAt(o.Number)
	if o.Number == 0 {
		observe = testenv.KillWhen(func(event volume.Event) bool { return testenv.Describe(event) == o.Event })
	}
	ctx := context.Background()
	m, err := manager.Open(ctx, manager.Config{Root: o.Root, BootID: o.BootID, Plugins: []volume.Plugin{loop.New(loop.Config{})}, Classes: classes, Observe: observe})
	if err != nil {
		return err
	}
	defer m.Close()
	return operations[o.Operation].do(ctx, m)
}

// crash stops the node and has a child carry out the order. It returns the
// event at which the child died, or "" if it got to the end.
func crash(t *testing.T, n *loopnode.Node, o order) string {
	t.Helper()
	n.Stop()
	o.Root, o.BootID = n.Config.Root, n.Config.BootID
	text, err := json.Marshal(o)
	check(t, err)
	out, err := testenv.Self(orderVar + "=" + string(text)).CombinedOutput()
	if err == nil {
		return ""
	}
	event, ok := strings.CutPrefix(strings.TrimSpace(string(out)), "killed ")
	if !ok || !testenv.Killed(err) {
		t.Fatalf("the child failed: %v\n%s", err, out)
	}
	return event
}
