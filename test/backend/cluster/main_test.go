//go:build backends && ceph

// Package cluster_test runs several nodes, each a berth program with a root of
// its own, on a real etcd and on real Ceph or the CSI test driver.
package cluster_test

import (
	"flag"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

var (
	check    = berthcmd.Check
	wantText = berthcmd.WantText
	putData  = berthcmd.PutData
	wantData = berthcmd.WantData
)

// eventually looks seldom, as most looks start a process.
func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	var pause time.Duration
	testenv.Eventually(t, what, func() bool {
		time.Sleep(pause)
		pause = min(pause+50*time.Millisecond, 200*time.Millisecond)
		return done()
	})
}

// ceph is started by the first test that needs it.
var ceph struct {
	sync.Once
	*rig.Ceph
	err error
}

func TestMain(m *testing.M) {
	// The tests spend much of their time waiting out timeouts and leases, so turns
	// limits them, and not the number of cores.
	_ = flag.Set("test.parallel", "100") // the command line is parsed later, and wins
	os.Exit(rig.Run(func() int {
		defer func() {
			if ceph.Ceph != nil {
				ceph.Stop()
			}
		}()
		return m.Run()
	}, agentproc.FetchModules))
}

var turns = make(chan struct{}, 4)

// inTurn runs a short test beside a few others. The long ones start at once.
func inTurn(t *testing.T) {
	t.Parallel()
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
}

func sharedCeph(t *testing.T) *rig.Ceph {
	t.Helper()
	testenv.RequireRoot(t)
	testenv.RequireTools(t, "ceph-mon", "ceph-osd", "rbd")
	ceph.Do(func() { ceph.Ceph, ceph.err = rig.StartCeph(rig.CephConfig{}) })
	check(t, ceph.err)
	return ceph.Ceph
}
