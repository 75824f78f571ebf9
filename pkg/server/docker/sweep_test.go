package docker

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/moby/locker"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/manager"
)

// fakeNode is a node's processes, and its time.
type fakeNode struct {
	*clocktesting.FakeClock
	// docker is when dockerd started, or zero.
	docker time.Time
	inUse  bool
}

func (n *fakeNode) dockerAge() (time.Duration, bool) {
	if n.docker.IsZero() {
		return 0, false
	}
	return n.Since(n.docker), true
}

func (n *fakeNode) unused(paths, _ []string) []string {
	if n.inUse {
		return nil
	}
	return paths
}

func TestWhichClaimsAreSwept(t *testing.T) {
	podman, retry := strings.TrimPrefix(podmanWorkload, workloadPrefix), strings.TrimPrefix(retryWorkload, workloadPrefix)
	for name, c := range map[string]struct {
		id, docker string
		after      time.Duration
		inUse      bool
		kept       bool
	}{
		"a container is about to start":  {docker: "running", after: startGrace - time.Minute, kept: true},
		"an Unmount was lost":            {docker: "running", after: startGrace + time.Minute},
		"a container runs":               {docker: "running", after: time.Hour, inUse: true, kept: true},
		"Docker crashed":                 {docker: "dead", after: time.Minute},
		"a container outlives Docker":    {docker: "dead", after: time.Hour, inUse: true, kept: true},
		"Docker restarted":               {docker: "restarted", after: time.Minute},
		"a new Docker has mounted again": {docker: "restarted and mounted", after: time.Minute, kept: true},
		"the agent cannot see Docker":    {docker: "unseen", after: time.Hour, kept: true},
		"Podman keeps its own count":     {id: podman, docker: "dead", after: time.Hour, kept: true},
		"a retry may yet come":           {id: retry, docker: "dead", after: time.Minute, kept: true},
		"no retry came":                  {id: retry, docker: "unseen", after: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			m := memplugin.New().Open(t, manager.Config{})
			node := &fakeNode{FakeClock: clocktesting.NewFakeClock(time.Now()), inUse: c.inUse}
			e := engine{t, m, newHandler(m, clocktesting.NewFakeClock(time.Now()), &fakeNode{})} // for this driver, time stands still
			s := &sweeper{m: m, clock: node, node: node}
			mount := request{Name: "db", ID: "c0ffee"}
			if c.id != "" {
				mount.ID = c.id
			}
			e.call("Create", request{Name: "db", Opts: gigabyte})
			e.call("Mount", mount)
			e.call("Mount", mount)

			s.sawDocker.Store(c.docker == "dead")
			switch c.docker {
			case "running":
				node.docker = time.Now().Add(-24 * time.Hour)
			case "restarted", "restarted and mounted":
				node.docker = time.Now()
			}
			if c.docker == "restarted and mounted" {
				e.call("Mount", mount)
			}
			before := e.workloads()
			node.SetTime(time.Now().Add(c.after))
			s.release(t.Context(), "db")
			if after := e.workloads(); c.kept && !slices.Equal(after, before) || !c.kept && len(after) > 0 {
				t.Errorf("of the claims %v, %v are left", before, after)
			}
		})
	}
}

func TestCrashedDockersClaimMakesWayForTheOnlyWriter(t *testing.T) {
	m := memplugin.New().Open(t, manager.Config{})
	before := engine{t, m, newHandler(m, clocktesting.NewFakeClock(time.Now()), &fakeNode{})}
	node := &fakeNode{FakeClock: clocktesting.NewFakeClock(time.Now().Add(time.Minute))}
	node.docker = node.Now()
	d := &driver{m: m, clock: node, turns: locker.New(), sweeper: &sweeper{m: m, clock: node, node: node}}
	d.sweeper.scheduled.Store(true) // and not due yet
	before.call("Create", request{Name: "db", Opts: map[string]string{"size": "1Gi", "access": "RWOP"}})
	before.call("Mount", mountID)

	node.inUse = true
	if _, err := d.mount(t.Context(), request{Name: "db", ID: "next"}); err == nil {
		t.Error("took the place of a running container")
	}
	node.inUse = false
	if _, err := d.mount(t.Context(), request{Name: "db", ID: "next"}); err != nil {
		t.Error(err)
	}
	before.wantWorkloads(workloadPrefix + "next")
}

func TestSweepsGoOnWhileThereAreClaims(t *testing.T) {
	m := memplugin.New().Open(t, manager.Config{})
	node := &fakeNode{FakeClock: clocktesting.NewFakeClock(time.Now()), docker: time.Now().Add(-time.Hour)}
	e := engine{t, m, newHandler(m, node, node)}
	e.call("Create", request{Name: "db", Opts: gigabyte})
	e.call("Mount", mountID)
	if _, err := m.SetUp(t.Context(), manager.SetUpRequest{Volume: "db", Workload: "docker-registry"}); err != nil {
		t.Fatal(err)
	}
	for deadline := time.Now().Add(time.Minute); len(e.workloads()) > 1 && time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		node.Step(time.Minute)
	}
	e.wantWorkloads("docker-registry") // which no engine made
}
