//go:build backends && ceph

package rbd_test

import (
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// jobVar makes the test program do a job in place of the tests.
const jobVar = "BERTH_TEST_JOB"

// job is work that kills itself before or after its KillAt-th request to Ceph.
type job struct {
	Root, Name string
	KillAt     int
}

var jobs = map[string]func(context.Context, *manager.Manager) error{
	"provision": func(ctx context.Context, m *manager.Manager) error {
		_, err := m.Provision(ctx, manager.ProvisionRequest{Name: "new", Size: 32 * mib})
		return err
	},
	"clone": func(ctx context.Context, m *manager.Manager) error {
		_, err := m.Provision(ctx, manager.ProvisionRequest{Name: "new", Clone: "db"})
		return err
	},
	"connect": func(ctx context.Context, m *manager.Manager) error {
		_, err := m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "w"})
		_, undoErr := m.TearDown(ctx, manager.TearDownRequest{Workload: "w"})
		return errors.Join(err, undoErr)
	},
}

func runJob(text string) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	kill := testenv.KillAt(j.KillAt)
	c := managerConfig(shared, j.Root, config(shared))
	c.Observe = func(event volume.Event) {
		if event.Kind == volume.EventBackend {
			kill(event)
		}
	}
	m, err := manager.Open(context.Background(), c)
	if err != nil {
		return err
	}
	return errors.Join(jobs[j.Name](context.Background(), m), m.Close())
}

func TestKillAtEveryStep(t *testing.T) {
	t.Parallel()
	c := emptyCluster(t)
	for name, leastKills := range map[string]int{"provision": 4, "clone": 8, "connect": 12} {
		for kills := 0; ; kills++ {
			// Half of the time the work is tried again, and else it is given up.
			retry := kills%4 < 2
			if !crashOnce(t, c, job{filepath.Join(testenv.Dir(t), "a"), name, kills + 1}, retry) {
				if kills < leastKills {
					t.Errorf("%s was killed at only %d points", name, kills)
				}
				break
			}
		}
	}
}

// The kernel's device exists before its client can be recorded.
func TestDeviceKilledBeforeItsClientIsRecorded(t *testing.T) {
	c := sharedCluster(t)
	j := job{filepath.Join(testenv.Dir(t), "a"), "connect", 4}
	r := openRoot(t, managerConfig(c.Ceph, j.Root, config(c.Ceph)))
	v := r.create()
	must(t, r.Close())
	printed, err := testenv.Self(setting(clusterVar, c.Ceph), setting(jobVar, j)).CombinedOutput()
	if !testenv.Killed(err) || rig.InGuest() != (len(devices(v)) == 1) {
		t.Fatalf("%v: %s, with the devices %v", err, printed, devices(v))
	}

	r = openRoot(t, managerConfig(c.Ceph, j.Root, config(c.Ceph)))
	must(t, writeSynced(r.mount(), "retried"))
	r.unmount()
	c.wantFree(v)
	if left := devices(v); len(left) > 0 {
		t.Fatal("left", left)
	}
}

// crashOnce reports whether the job got as far as its kill.
func crashOnce(t *testing.T, c *cluster, j job, retry bool) bool {
	open := func() root { return openRoot(t, managerConfig(c.Ceph, j.Root, config(c.Ceph))) }
	r := open()
	v := r.create()
	must(t, r.Close())
	printed, err := testenv.Self(setting(clusterVar, c.Ceph), setting(jobVar, j)).CombinedOutput()
	killed := testenv.Killed(err)
	if err != nil && !killed {
		t.Fatalf("%s: %v: %s", j.Name, err, printed)
	}
	t.Log(j.Name, strings.TrimSpace(string(printed)))

	r = open()
	defer r.Close()
	if retry {
		must(t, jobs[j.Name](t.Context(), r.Manager))
	} else {
		_, err := r.Delete(t.Context(), manager.DeleteRequest{Volume: "new"})
		must(t, err)
		r.recover()
		r.unmount()
	}
	c.wantFree(v)
	r.wantNothingLeft(c)
	return killed
}
