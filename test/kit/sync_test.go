package kit

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/managertest"
	"github.com/berth-volumes/berth/pkg/volume"
)

func TestAScratchVolumeLastsAsLongAsItsClaim(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		write(t, n.sync("w", work)[0], "scratch")
		n.Reboot()
		n.recoverAll()
		wantData(t, n.sync("w", work)[0], "scratch")
		n.sync("w")
		n.wantStates(manager.StateCreated)
		wantFiles(t, n.sync("w", work)[0], "lost+found")
	})
}

func TestAScratchCloneIsOfOneInstant(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		live, clone := n.sync("w", db)[0], manager.SetUpRequest{Name: "db", Scratch: &manager.ProvisionRequest{Clone: "db"}}
		write(t, live, "then")
		n.sync("backup", clone)
		write(t, live, "now")
		wantData(t, n.sync("backup", clone)[0], "then")
		n.sync("backup")
		n.wantStates(manager.StateInUse)
	})
}

func TestAWorkloadGetsAllOfItsClaimsOrNone(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		of := func(workload string, claim manager.SetUpRequest) manager.SetUpRequest {
			claim.Workload = workload
			return claim
		}
		request := manager.SyncRequest{Labels: map[string]string{"agent": "test"}, Claims: []manager.SetUpRequest{
			of("bad", db), of("bad", work), of("bad", manager.SetUpRequest{Volume: "absent"}), of("good", db),
		}}
		result, err := n.Manager().Sync(t.Context(), request)
		wantClass(t, err, volume.ErrNotFound)
		want(t, "the workload that failed, and the claims made", fmt.Sprint(result.Failed[0].Name, len(result.Failed), result.Made), "bad1 1")
		write(t, result.Mounts[3].Path, "good")
		n.wantStates(manager.StateInUse)
		wantFiles(t, filepath.Join(n.Manager().Root(), "workloads"), "good")

		request.Claims = append(request.Claims[:1], manager.SetUpRequest{Volume: "db", Workload: "w", MountSpec: volume.MountSpec{SubPath: "../up"}})
		_, err = n.Manager().Sync(t.Context(), request)
		if wantClass(t, err, volume.ErrInvalid); !strings.Contains(err.Error(), "claim 2") {
			t.Errorf("%q does not name the claim", err)
		}
		wantData(t, result.Mounts[3].Path, "good")
	})
}

func TestAChangedClaimKeepsItsScratchVolume(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		write(t, n.sync("w", work)[0], "scratch")
		changed := work
		changed.NoExec, changed.Labels = true, map[string]string{"revision": "2"}
		wantData(t, n.sync("w", changed)[0], "scratch")
		wantClass(t, failure(n.trySync("w", work, manager.SetUpRequest{Volume: "absent"})), volume.ErrNotFound)
		wantData(t, n.sync("w", work)[0], "scratch")
	})
}

func TestATargetPassesFromOneVolumeToAnother(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		first, second := db, work
		first.Target = filepath.Join(n.Dir(), "targets", "data")
		second.Target = first.Target
		write(t, n.sync("w", first)[0], "db")
		wantFiles(t, n.sync("w", second)[0], "lost+found")
		wantData(t, n.sync("w", first)[0], "db")
		n.sync("w")
		wantFiles(t, n.Dir(), "root")
	})
}

func TestAClaimNamePassesFromOneVolumeToAnother(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		named := manager.SetUpRequest{Name: "work", Volume: "db"}
		write(t, n.sync("w", named)[0], "db")
		wantFiles(t, n.sync("w", work)[0], "lost+found")
		wantData(t, n.sync("w", named)[0], "db")
		n.wantStates(manager.StateInUse)
	})
}

func TestSyncConvergesAfterACrashAtAnyStep(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		write(t, n.sync("w", db)[0], "db")
		for step := 1; ; step++ {
			n.sync("w", db)
			lift := n.Inject("", "", managertest.Nth(step, managertest.FailAfter(managertest.ErrCrash)))
			_, up := n.trySync("w", work)
			_, down := n.trySync("w", db)
			if lift(); up == nil && down == nil {
				want(t, "that many steps were tried", step > 20, true)
				return
			}
			n.Restart()
			wantData(t, n.sync("w", db)[0], "db")
			n.recoverAll()
			n.wantStates(manager.StateInUse)
		}
	})
}

// watch returns a function that reads changes up to the first that matches.
func watch(t *testing.T, m *manager.Manager, request manager.WatchRequest) func(what string, match func(manager.Change) bool) manager.Change {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	next, stop := iter.Pull2(m.Watch(ctx, request))
	t.Cleanup(func() { cancel(); stop() })
	return func(what string, match func(manager.Change) bool) manager.Change {
		t.Helper()
		for {
			change, err, more := next()
			if err != nil || !more {
				t.Fatalf("the watch ended before %s: %v", what, errors.Join(err, ctx.Err()))
			} else if match(change) {
				return change
			}
		}
	}
}

func hasHealth(health volume.Health) func(manager.Change) bool {
	return func(c manager.Change) bool { return c.Volume.Stats != nil && c.Volume.Stats.Health == health }
}

func TestWatchReportsHealth(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, n node) {
		t.Parallel()
		write(t, n.sync("w", db)[0], "db")
		until := watch(t, n.Manager(), manager.WatchRequest{Volume: "db"})
		until("it was healthy", hasHealth(volume.Healthy))
		n.Break("db")
		until("it was dead", hasHealth(volume.HealthDead))
		wantClass(t, failure(n.trySync("w", db)), volume.ErrConflict)

		// These come so close together that Watch may see them as one change.
		n.sync("w")
		wantData(t, n.sync("again", db)[0], "db")
		mounted := until("it was mounted again", func(c manager.Change) bool {
			return c.Volume.State == manager.StateInUse && c.Volume.Claims[0].Workload == "again"
		})
		want(t, "that the new mount has the old one's health", hasHealth(volume.HealthDead)(mounted), false)
	})
}

func TestWatchFollowsAScratchVolumeByItsLabels(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		labels := map[string]string{"tier": "temp"}
		n.sync("w", manager.SetUpRequest{Name: "work", Scratch: &manager.ProvisionRequest{Size: size, Options: manager.Options{Labels: labels}}})
		until := watch(t, n.Manager(), manager.WatchRequest{Labels: labels})
		first := until("the present state", func(manager.Change) bool { return true })
		want(t, "the first change", fmt.Sprint(first.Volume.Scratch, first.Volume.State), "truein-use")
		n.sync("w")
		want(t, "what was removed", until("the removal", func(c manager.Change) bool { return c.Removed }).Volume.Name, first.Volume.Name)
	})
}
