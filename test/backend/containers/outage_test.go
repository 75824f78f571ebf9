//go:build backends

package containers

import (
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const memberConfig = `
node: %s
plugins: {nas: {type: csi, endpoint: %q, controllerEndpoint: %q}}
classes: {shared: {plugin: nas, size: 16Mi}}
defaultClass: shared
cluster: {etcd: {endpoints: [%q], timeout: 3s}}
`

// cluster is a node with an engine, and a peer that shares its backend.
type cluster struct {
	node
	peer *agentproc.Agent
	etcd *rig.Etcd
}

func newCluster(t *testing.T, start func(*testing.T) *engine) cluster {
	etcd, csi := rig.StartEtcd(t, rig.EtcdConfig{}), csitest.New(t, csitest.Options{})
	controller := csi.StartController().Endpoint
	member := func(name, more string) *agentproc.Agent {
		return agentproc.New(t, fmt.Sprintf(memberConfig, name, csi.StartNode(name).Endpoint, controller, etcd.URL)+more)
	}
	agent, peer := member("a", "serve: {docker: "+driverSocket+"}"), member("b", "")
	return cluster{node{start(t), agent, csi}, peer, etcd}
}

// fillOnPeer makes a volume on the other node, with its name in a file.
func (c cluster) fillOnPeer(name string) {
	_, err := c.peer.Provision(c.t.Context(), manager.ProvisionRequest{Name: name})
	check(c.t, err)
	mount, err := c.peer.SetUp(c.t.Context(), manager.SetUpRequest{Volume: name, Workload: "filler"})
	check(c.t, err)
	check(c.t, os.WriteFile(mount.Path+"/file", []byte(name), 0o600))
	_, err = c.peer.TearDown(c.t.Context(), manager.TearDownRequest{Workload: "filler"})
	check(c.t, err)
	c.wantState(name, manager.StateCreated)
}

// allRefused runs commands at once, as each waits for a timeout.
func (c cluster) allRefused(why string, commands ...[]string) {
	var group sync.WaitGroup
	for _, args := range commands {
		group.Go(func() { c.refused(why, args...) })
	}
	group.Wait()
}

func (c cluster) startEtcd() {
	c.etcd.Start()
	testenv.Eventually(c.t, "the agent reaches etcd", func() bool {
		_, err := c.agent.List(c.t.Context(), manager.ListRequest{})
		return err == nil
	})
}

// wantNoTwins checks that the engine has no local volume, and that each name
// still leads to its data.
func (c cluster) wantNoTwins(names ...string) {
	c.t.Helper()
	c.want(c.do("volume", "ls", "--quiet", "--filter=driver=local"), "")
	for _, name := range names {
		c.want(c.run(name, "cat /data/file"), name)
		c.wantState(name, manager.StateCreated)
	}
}

func TestDockerInOutages(t *testing.T) {
	c := newCluster(t, startDocker)
	c.fillOnPeer("known")
	c.fillOnPeer("unseen")
	c.fillOnPeer("named")
	c.run("known", "true")
	c.wantState("known", manager.StateCreated)

	c.etcd.Kill()
	var others sync.WaitGroup
	others.Go(func() { // what has no Berth volume still starts
		if _, err := c.try("run", "--rm", "--network=none", "-v", "/anonymous", image, "sh", "-c", "true"); err != nil {
			t.Error(err)
		}
	})
	others.Go(func() {
		_, _ = c.try("volume", "create", "--driver=berth", "new") // which Docker reports as done
		c.refused("etcd", c.runArgs("new", "true")...)
	})
	c.allRefused("etcd", c.runArgs("known", "true"), c.runArgs("unseen", "true"))
	others.Wait()
	c.startEtcd()
	c.refused("never made", c.runArgs("new", "true")...)
	c.wantNoTwins("known", "unseen")

	c.agent.Kill()
	c.allRefused("berth.sock", c.runArgs("known", "true"), c.runArgs("named", "true", "--volume-driver=berth"))
	c.agent.Start()
	c.wantNoTwins("known", "named")
}

func TestPodmanInOutages(t *testing.T) {
	c := newCluster(t, startPodman)
	c.fillOnPeer("db")
	c.do("volume", "create", "--driver=berth", "db")

	c.etcd.Kill()
	c.allRefused("etcd", c.runArgs("db", "true"))
	c.refused("etcd", "volume", "rm", "db") // and Podman keeps the name
	c.startEtcd()
	c.wantNoTwins("db")

	c.agent.Kill()
	c.refused("berth", c.runArgs("db", "true")...)
	c.agent.Start()
	c.wantNoTwins("db")

	// With no agent to refuse, Podman drops a name. The manual's guard brings it back.
	c.agent.Kill()
	out, err := c.try("volume", "rm", "db")
	berthcmd.WantText(t, fmt.Sprint(out, err), "has been removed from Podman")
	c.refused("berth.sock", "volume", "create", "--driver=berth", "db")
	c.agent.Start()
	c.do("volume", "create", "--driver=berth", "db")
	c.wantNoTwins("db")
}

func TestPruneSparesAnotherNodesVolume(t *testing.T) {
	c := newCluster(t, startPodman)
	c.fillOnPeer("theirs")
	c.fillOnPeer("used")
	_, err := c.peer.Import(t.Context(), manager.ImportRequest{Name: "imported", Plugin: "loop", Handle: c.peer.Image("old.img")})
	check(t, err)
	for _, name := range []string{"theirs", "imported", "used", "made"} {
		c.do("volume", "create", "--driver=berth", name)
	}
	c.wantNoTwins("used")

	c.refused("neither made it nor used it last", "volume", "prune", "--force")
	left, err := c.peer.List(t.Context(), manager.ListRequest{})
	if err != nil || len(left.Volumes) != 2 {
		t.Errorf("want only the peer's volumes, got %+v (%v)", left.Volumes, err)
	}
	c.wantNoTwins("theirs")
}
