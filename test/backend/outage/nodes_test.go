//go:build backends

package outage_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestSilentNodeIsShownEmptiedAndRemoved(t *testing.T) {
	testenv.RequireRoot(t)
	etcd, backend := rig.StartEtcd(t, rig.EtcdConfig{}), csitest.New(t, csitest.Options{})
	join := func(name string) *berthcmd.Node {
		return berthcmd.New(t, fmt.Sprintf("{node: %s, plugins: {nas: {type: csi, endpoint: %q}}, cluster: {etcd: {endpoints: [%q], lease: 2s}}}",
			name, backend.Start(name).Endpoint, etcd.URL))
	}
	a, b := join("a"), join("b")
	agent := b.StartAgent()
	for _, name := range []string{"db", "logs"} {
		b.Run("create", name, "--size", "16Mi")
		b.Run("mount", name, "--workload", "web")
	}
	awaitState := func(state string) {
		line := regexp.MustCompile(`(?m)^b +` + state + ` .* db,logs$`)
		testenv.Eventually(t, "b is "+state, func() bool { return line.MatchString(a.Run("nodes")) })
	}
	awaitState("alive")
	if got := a.Try("cluster", "remove", "b"); got.Status != 1 {
		t.Errorf("removing a live node gave %+v", got)
	}

	agent.Kill()
	awaitState("silent")
	berthcmd.WantText(t, a.Run("ls"), "b(silent)")
	berthcmd.WantText(t, a.Try("cluster", "remove", "b").Stderr, "berth detach --all --node b")
	berthcmd.WantText(t, a.Run("detach", "--all", "--node", "b", "--force"), "detached 2 volumes from b: db, logs")
	berthcmd.WantText(t, a.Run("cluster", "remove", "b"), "removed b")
	if got := a.Run("nodes"); strings.Contains(got, "\nb ") {
		t.Errorf("b is still there:\n%s", got)
	}
	b.Try("recover") // which unmounts what b has lost
}
