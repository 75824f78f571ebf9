//go:build backends

package containers

import (
	"strconv"
	"strings"
	"syscall"

	"github.com/prometheus/procfs"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// daemonCrash kills dockerd under two containers, of which one then ends. It
// leaves the engine without a daemon.
func (n node) daemonCrash() {
	all, err := procfs.AllProcs()
	check(n.t, err)
	for _, p := range all {
		if name, _ := p.Comm(); name == "dockerd" && p.PID != n.dockerd.Pid {
			testenv.Skip(n.t, "another dockerd runs, and the agent would wait ten minutes for it")
		}
	}
	pids := map[string]int{}
	for _, name := range []string{"ends", "lives"} {
		n.do("volume", "create", "--driver=berth", name)
		pids[name], err = strconv.Atoi(n.do("inspect", "--format={{.State.Pid}}", n.start(name)))
		check(n.t, err)
	}
	check(n.t, n.dockerd.Kill())
	check(n.t, syscall.Kill(pids["ends"], syscall.SIGKILL))
	n.wantState("ends", manager.StateCreated)
	n.want(string(n.show("lives").State), string(manager.StateInUse))

	// A remove does not wait for the next sweep.
	check(n.t, syscall.Kill(pids["lives"], syscall.SIGKILL))
	testenv.Eventually(n.t, "the volume can be removed", func() bool { return n.call("Remove", "lives") == 200 })
}

// slowMount has Podman give up on a mount. Its patience can be set, where
// Docker's is two minutes.
func (n node) slowMount() {
	const stage = "NodeStageVolume"
	n.do("volume", "create", "--driver=berth", "-o", "plugin=nas", "-o", "size=16Mi", "slow")
	before := strings.Count(strings.Join(n.csi.Calls(), " "), stage)
	n.csi.Inject(csistate.Fault{Method: stage, Action: csistate.Hang})
	n.write("containers.conf", strings.Replace(podmanConfig(n.t), "timeout = 120", "timeout = 3", 1))
	n.refused("Client.Timeout", n.runArgs("slow", "true")...)
	n.write("containers.conf", podmanConfig(n.t))

	n.csi.Heal()
	n.wantState("slow", manager.StateInUse)
	n.run("slow", "echo joined >/data/file")
	n.wantState("slow", manager.StateCreated)
	if staged := strings.Count(strings.Join(n.csi.Calls(), " "), stage) - before; staged != 1 {
		n.t.Errorf("the volume was staged %d times", staged)
	}
	n.do("volume", "rm", "slow")
}
