package manager

import (
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (n *node) sync(request SyncRequest) SyncResult {
	n.t.Helper()
	result, err := n.Sync(context.Background(), request)
	n.must(err)
	return result
}

// wantClaims takes each claim as WORKLOAD/NAME.
func (n *node) wantClaims(want ...string) {
	n.t.Helper()
	listed, err := n.ListClaims(context.Background(), ListClaimsRequest{})
	n.must(err)
	var got []string
	for _, claim := range listed.Claims {
		got = append(got, claim.Workload+"/"+claim.Name)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		n.t.Fatalf("the claims are %q, want %q", got, want)
	}
}

var agentLabels = map[string]string{"agent": "test"}

func TestSyncMakesItsScopeEqualTheRequest(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("a")
	n.create("b")
	n.mount("a", "outside")
	request := SyncRequest{Labels: agentLabels, Claims: []SetUpRequest{{Volume: "a", Workload: "x", Name: "data"}, {Volume: "a", Workload: "y"}}}
	for _, step := range []struct{ made, commits int }{{2, 1}, {0, 0}} {
		n.commits.Store(0)
		if result := n.sync(request); result.Made != step.made || int(n.commits.Load()) != step.commits || !strings.HasSuffix(result.Mounts[0].Path, "/x/volumes/fake/data") {
			t.Fatalf("got %+v with %d commits, want %+v", result, n.commits.Load(), step)
		}
	}
	request.Claims[0].Volume, request.Claims[1].ReadOnly = "b", true
	if result := n.sync(request); result.Made != 2 || result.Released != 1 || !result.Mounts[1].ReadOnly {
		t.Fatalf("got %+v", result)
	}
	n.wantClaims("outside/a", "x/data", "y/a")
	w.takeCalls()
	n.sync(SyncRequest{Labels: agentLabels, Claims: []SetUpRequest{{Volume: "b", Workload: "z"}}})
	if calls := w.takeCalls(); strings.Contains(calls, "Detach") {
		t.Errorf("a volume that passed to another workload was let go: %q", calls)
	}
	n.sync(SyncRequest{Workload: "z"})
	n.wantClaims("outside/a")
	n.wantState("b", StateCreated)
}

func TestSyncGivesAWorkloadAllOrNothing(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("a")
	request := SyncRequest{Labels: agentLabels, Claims: []SetUpRequest{{Volume: "a", Workload: "x", Name: "old"}}}
	n.sync(request)
	request.Claims = append(request.Claims, SetUpRequest{Volume: "a", Workload: "y"}, SetUpRequest{Volume: "a", Workload: "x"},
		SetUpRequest{Name: "work", Workload: "x", Scratch: &ProvisionRequest{Size: 1}}, SetUpRequest{Volume: "absent", Workload: "x"})
	result, err := n.Sync(t.Context(), request)
	wantClass(t, err, volume.ErrNotFound)
	if len(result.Failed) != 1 || result.Failed[0].Name != "x" || !errors.Is(result.Failed[0].Err, volume.ErrNotFound) || !strings.Contains(err.Error(), "claim absent") ||
		result.Mounts[0].Path != "" || result.Mounts[1].Path == "" || len(w.disks) != 1 {
		t.Errorf("got %+v, %v, and %d disks", result, err, len(w.disks))
	}
	n.wantClaims("x/old", "y/a")
}

func TestABadSyncChangesNothingAndNamesTheClaim(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("a")
	n.mount("a", "w")
	_, err := n.Sync(t.Context(), SyncRequest{})
	wantClass(t, err, volume.ErrInvalid)
	for _, bad := range []SetUpRequest{
		{Volume: "no/name"}, {Volume: "b"}, {Volume: "c", Name: "b"}, {Volume: "c", Workload: "other"}, {Volume: "c", Target: "relative"},
		{Volume: "c", MountSpec: volume.MountSpec{SubPath: "../up"}}, {Scratch: &ProvisionRequest{}}, {Name: "c", Scratch: &ProvisionRequest{Options: Options{SubPath: "/"}}},
	} {
		_, err := n.Sync(t.Context(), SyncRequest{Workload: "w", Claims: []SetUpRequest{{Volume: "b"}, bad}})
		if wantClass(t, err, volume.ErrInvalid); !strings.Contains(err.Error(), "claim 2") {
			t.Errorf("%+v: %v", bad, err)
		}
		n.wantClaims("w/a")
	}
}

func TestSyncConvergesAfterAKillAtAnyEvent(t *testing.T) {
	before := SyncRequest{Workload: "w", Claims: []SetUpRequest{{Volume: "a"}, {Name: "old", Scratch: &ProvisionRequest{Size: 1}}}}
	after := SyncRequest{Workload: "w", Claims: []SetUpRequest{{Volume: "a", MountSpec: volume.MountSpec{ReadOnly: true}}, {Name: "new", Scratch: &ProvisionRequest{Clone: "a"}}}}
	for event, killed := int64(1), true; killed; event++ {
		w := newWorld()
		n := startNode(t, w, "one", nil)
		n.create("a")
		n.sync(before)
		n.fuse.Store(event)
		_, _ = n.Sync(t.Context(), after)
		killed = n.plugin.killed()
		n.restart()
		n.recoverAll()
		n.sync(after)
		n.wantClaims("w/a", "w/new")
		if n.sync(SyncRequest{Workload: "w"}); len(w.disks) != 1 || len(w.violations) > 0 {
			t.Fatalf("a kill at event %d left %d disks: %q", event, len(w.disks), w.violations)
		}
		n.must(n.Close())
	}
}

func TestAScratchVolumeLastsExactlyAsLongAsItsClaim(t *testing.T) {
	w, one, two := startPair(t)
	request := SetUpRequest{Volume: "tmp", Workload: "w", Scratch: &ProvisionRequest{Size: 1}}
	setUp := func() string {
		_, err := one.SetUp(t.Context(), request)
		one.must(err)
		return one.show("tmp").ID
	}
	id := setUp()
	_, err := one.Drain(t.Context(), DrainRequest{KeepClaims: true})
	one.must(err)
	wantClass(t, two.tryMount("tmp", "thief"), volume.ErrConflict)
	two.must(two.expand("tmp", 1))
	two.recoverAll()
	one.reboot()
	if one.recoverAll(); setUp() != id {
		t.Error("a claimed scratch volume was made anew")
	}
	if one.unmount("tmp", "w"); len(w.disks) > 0 {
		t.Error("it outlived its claim")
	}
	request.Until = UntilReboot
	id = setUp()
	if one.reboot(); setUp() == id {
		t.Error("a new claim got the last one's volume")
	}
	one.reboot()
	if one.recoverAll(); len(w.disks) > 0 {
		t.Error("it outlived the boot")
	}
	one.create("tmp")
	_, err = one.SetUp(t.Context(), request)
	wantClass(t, err, volume.ErrConflict)
}

func TestWatchFollowsThisNodeAndOthers(t *testing.T) {
	_, one, two := startPair(t)
	one.create("before")
	next, stop := iter.Pull2(one.Watch(t.Context(), WatchRequest{}))
	defer stop()
	await := func(name string, state State, removed bool) {
		t.Helper()
		for {
			change, err, _ := next()
			if one.must(err); change.Volume.Name == name && change.Removed == removed && (removed || change.Volume.State == state && change.Volume.Step == nil) {
				return
			}
		}
	}
	await("before", StateCreated, false)
	for _, n := range []*node{one, two} {
		n.create("db")
		await("db", StateCreated, false)
		n.mount("db", "w")
		await("db", StateInUse, false)
		n.unmount("db", "w")
		n.must(n.delete("db"))
		await("db", "", true)
	}
	one.must(one.Close())
	for _, err, _ := next(); !errors.Is(err, volume.ErrUnavailable); _, err, _ = next() {
		one.must(err)
	}
}

func TestWatchMarksTheEndOfThePresentState(t *testing.T) {
	_, one, _ := startPair(t)
	beforeBookmark := func(onEach func()) (names []string) {
		for change, err := range one.Watch(t.Context(), WatchRequest{Bookmark: true}) {
			if one.must(err); change.Bookmark {
				break
			} else if !slices.Contains(names, change.Volume.Name) {
				names = append(names, change.Volume.Name)
			}
			onEach()
		}
		return names
	}
	if got := beforeBookmark(func() {}); len(got) > 0 {
		t.Errorf("an empty node showed %q", got)
	}

	one.create("idle")
	one.create("mounted")
	one.mount("mounted", "w")
	one.offline.Store(true)
	var joined []string
	got := beforeBookmark(func() {
		one.offline.Store(false)
		joined = beforeBookmark(func() {})
	})
	if !slices.Equal(got, []string{"mounted", "idle"}) {
		t.Errorf("through an outage, the bookmark came after %q", got)
	}
	if !slices.Equal(joined, []string{"idle", "mounted"}) {
		t.Errorf("a later watcher's bookmark came after %q", joined)
	}
}

func TestLabelsSelectVolumesAndRaiseTheFormat(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("plain")
	_, err := n.Provision(t.Context(), ProvisionRequest{Name: "db", Size: 1, Options: Options{Labels: agentLabels}})
	n.must(err)
	n.rebuild()
	listed, err := n.List(t.Context(), ListRequest{Labels: agentLabels})
	format, _ := store.Read[record.Format](t.Context(), n.store.Local, record.FormatKey)
	if err != nil || len(listed.Volumes) != 1 || listed.Volumes[0].Name != "db" || format.Version != 2 {
		t.Errorf("got %+v, %v, at format %+v", listed, err, format)
	}
	for change, err := range n.Watch(t.Context(), WatchRequest{Labels: agentLabels}) {
		if n.must(err); change.Volume.Name != "db" {
			t.Errorf("got %+v", change)
		}
		break
	}
}

// wrapper hides what its plugin can do beyond mounting.
type wrapper struct{ volume.Plugin }

type goodWrapper struct{ wrapper }

func (w goodWrapper) Unwrap() volume.Plugin { return w.Plugin }

func TestAWrapperKeepsEveryAbilityOrSkipsNoUndo(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	n.mount("db", "w")
	n.must(n.Reconfigure(t.Context(), ReconfigureRequest{Plugins: []volume.Plugin{wrapper{&fake{w: w}}}}))
	if left := n.unmount("db", "w").Releasing; len(left) != 1 || !strings.Contains(left[0].Error, "Unwrap") {
		t.Fatalf("releasing: %+v", left)
	}
	n.must(n.Reconfigure(t.Context(), ReconfigureRequest{Plugins: []volume.Plugin{goodWrapper{wrapper{&fake{w: w}}}}}))
	w.takeCalls()
	if n.unmount("db", "w"); w.takeCalls() != "UnmountDevice Disconnect Detach" {
		t.Error("the wrapper's plugin did not undo its steps")
	}
}

func TestAChangedClaimKeepsTheRootThatItAskedFor(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	n.must(second(n.Update(t.Context(), UpdateRequest{Volume: "db", SubPath: new("data")})))
	n.mount("db", "w")
	n.must(second(n.Sync(t.Context(), SyncRequest{Workload: "w", Claims: []SetUpRequest{{Volume: "db", MountSpec: volume.MountSpec{SubPath: "."}}}})))
	if got := n.show("db").Claims[0].SubPath; got != "" {
		t.Errorf("the claim has the sub-path %q, want the volume's root", got)
	}
}
