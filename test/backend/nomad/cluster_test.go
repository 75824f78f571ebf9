//go:build backends

// Package nomad tests Nomad's routes with the real nomad command, and on agents
// that share a real etcd.
package nomad

import (
	"fmt"
	"os"
	"testing"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const config = `
node: %s
plugins: {nas: {type: csi, endpoint: %q, controllerEndpoint: %q}}
cluster: {etcd: {endpoints: [%q], timeout: 1m, lease: 5s}}
`

var check = berthcmd.Check

func TestMain(m *testing.M) { os.Exit(rig.Run(m.Run, agentproc.FetchModules)) }

// startCluster starts an agent for each name, on one CSI backend.
func startCluster(t *testing.T, names ...string) (agents []*agentproc.Agent, _ *csitest.Backend) {
	etcd := rig.StartEtcd(t, rig.EtcdConfig{})
	backend := csitest.New(t, csitest.Options{Trusting: true})
	controller := backend.StartController().Endpoint
	for _, name := range names {
		agents = append(agents, agentproc.New(t, fmt.Sprintf(config, name, backend.StartNode(name).Endpoint, controller, etcd.URL)))
	}
	return agents, backend
}

func TestHoldsAndCountsAcrossNodes(t *testing.T) {
	agents, backend := startCluster(t, "a", "b")
	a, b := agents[0], agents[1]
	c, err := nomad.NewClient(&nomad.Config{Address: "unix://" + a.Socket})
	check(t, err)
	volumes := c.CSIVolumes()
	await := func(want string) {
		t.Helper()
		testenv.Eventually(t, "node a reports "+want, func() bool {
			v, _, err := volumes.Info("db", nil)
			check(t, err)
			onB, _, err := volumes.List(&nomad.QueryOptions{Params: map[string]string{"node_id": "b"}})
			check(t, err)
			got := fmt.Sprintf("%d/%d healthy, %d on b", v.NodesHealthy, v.NodesExpected, len(onB))
			for _, alloc := range v.Allocations {
				got += ", " + alloc.ID + " on " + alloc.NodeID
			}
			return got == want
		})
	}

	_, _, err = volumes.Create(&nomad.CSIVolume{ID: "db", PluginID: "nas", RequestedCapacityMin: 16 << 20}, nil)
	check(t, err)
	_, err = b.SetUp(t.Context(), manager.SetUpRequest{Volume: "db", Workload: "web"})
	check(t, err)
	await("2/2 healthy, 1 on b, web on b")
	if volumes.Detach("db", "b", nil) == nil {
		t.Error("detached a live node that has claims")
	}

	b.Kill()
	testenv.Drop(t, b.Dir)
	await("1/2 healthy, 1 on b, web on b")
	check(t, volumes.Detach("db", "b", nil))
	_, err = a.SetUp(t.Context(), manager.SetUpRequest{Volume: "db", Workload: "web"})
	check(t, err)
	await("1/2 healthy, 0 on b, web on a")
	if twice := backend.PublishedTwice(); len(twice) > 0 {
		t.Errorf("two nodes had the volume: %v", twice)
	}
}
