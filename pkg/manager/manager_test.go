package manager

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// failing returns a fault for one call, before or after its effect.
func failing(call string, after bool, err error) func(context.Context, string, string, bool) error {
	return func(_ context.Context, c, _ string, a bool) error {
		if c == call && a == after {
			return err
		}
		return nil
	}
}

func (w *world) takeCalls() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	calls := strings.Join(w.calls, " ")
	w.calls = nil
	return calls
}

func TestTheLadderIsClimbedOnceAndLeftWithTheLastClaim(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	for _, step := range []struct {
		do   func()
		want string
	}{
		{func() { n.create("db") }, "Provision"},
		{func() { n.mount("db", "a") }, "Attach Connect Probe Format Format MountDevice SetUp"},
		{func() { n.mount("db", "b") }, "SetUp"},
		{func() { n.unmount("db", "a") }, "TearDown"},
		{func() { n.unmount("db", "a") }, ""},
		{func() { n.reboot(); n.recoverAll() }, "Connect MountDevice SetUp"},
		{func() { n.unmount("db", "b") }, "TearDown UnmountDevice Disconnect Detach"},
		{func() { n.mount("db", "a") }, "Attach Connect MountDevice SetUp"},
	} {
		step.do()
		if got := w.takeCalls(); got != step.want {
			t.Fatalf("called %q, want %q", got, step.want)
		}
	}
}

func TestAClaimOnAMountedVolumeCostsOneCommitEachWay(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	n.mount("db", "first")
	for _, do := range []func(){func() { n.mount("db", "w") }, func() { n.unmount("db", "w") }} {
		n.commits.Store(0)
		if do(); n.commits.Load() != 1 {
			t.Errorf("made %d commits, want 1", n.commits.Load())
		}
	}
}

func TestTheHoldCostsASingleNodeNoCommitOfItsOwn(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	n.mount("db", "w")
	n.unmount("db", "w")
	var commits []string
	n.afterCommit.Store(new(func(checkpoint string) { commits = append(commits, checkpoint) }))
	n.mount("db", "w")
	n.unmount("db", "w")
	if got, want := strings.Join(commits, " "), "acquired attached Connect MountDevice climbed UnmountDevice Disconnect Detach yielded"; got != want {
		t.Errorf("committed %q, want %q", got, want)
	}
}

func TestAnInterruptedUndoIsFinishedBeforeTheNextClimb(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	n.mount("db", "a")
	w.setFault(failing("Detach", true, errInjected))
	if left := n.unmount("db", "a").Releasing; len(left) != 1 {
		t.Fatalf("releasing: %v", left)
	}
	n.wantState("db", StateReleasing)
	wantClass(t, n.tryMount("db", "b"), volume.ErrUnavailable)
	w.setFault(nil)
	w.takeCalls()
	n.mount("db", "b")
	if got, want := w.takeCalls(), "Detach Attach Connect MountDevice SetUp"; got != want {
		t.Fatalf("called %q, want %q", got, want)
	}
}

func TestRunFinishesAReleaseOnceTheKernelLetsGo(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	n.mount("db", "a")
	w.with("db", func(d *fakeDisk) { d.nodes["one"].busy = true })
	n.run(t)
	n.unmount("db", "a")
	n.wantState("db", StateReleasing)
	w.with("db", func(d *fakeDisk) { d.nodes["one"].busy = false })
	eventually(t, "the volume is released", func() bool { return n.show("db").State == StateCreated })
}

func TestRunEndsAClaimWithItsProcess(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	n.run(t)
	child := exec.Command("sleep", "600")
	n.must(child.Start())
	defer func() { _ = child.Process.Kill(); _ = child.Wait() }()
	_, err := n.SetUp(t.Context(), SetUpRequest{Volume: "db", Workload: "w", Until: UntilExit, PID: child.Process.Pid})
	n.must(err)
	n.recoverAll()
	n.wantState("db", StateInUse)
	n.must(child.Process.Kill()) // it stays a zombie, which must count as ended
	eventually(t, "the claim ends", func() bool { return n.show("db").State == StateCreated })
}

func TestACancelledCallReturnsAtOnceAndLeavesNoClaim(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("hung")
	n.create("other")
	ctx, cancel := context.WithCancel(t.Context())
	proceed := make(chan struct{})
	w.setFault(func(_ context.Context, call, name string, after bool) error {
		if call == "Attach" && name == "hung" && after {
			cancel()
			<-proceed
		}
		return nil
	})
	_, err := n.SetUp(ctx, SetUpRequest{Volume: "hung", Workload: "w"})
	wantClass(t, err, context.Canceled)
	if v := n.show("hung"); v.Step == nil || v.Step.Name != "Attach" || !v.Claims[0].Releasing {
		t.Fatalf("while the call hangs: %+v", v)
	}
	n.mount("other", "w")
	short, stop := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer stop()
	_, err = n.Delete(short, DeleteRequest{Volume: "hung"})
	wantClass(t, err, context.DeadlineExceeded)
	close(proceed)
	eventually(t, "the set-up is undone", func() bool { v := n.show("hung"); return v.State == StateCreated && len(v.Claims) == 0 })
}

func TestAFailedRepeatKeepsTheClaim(t *testing.T) {
	w := newWorld()
	n := startNode(t, w, "one", nil)
	n.create("db")
	n.mount("db", "w")
	w.setFault(failing("SetUp", false, errInjected))
	wantClass(t, n.tryMount("db", "w"), volume.ErrUnavailable)
	n.wantState("db", StateInUse)
}

func TestAClaimCanBeMadeAgainAfterItEndedWithTheBoot(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	for range 2 {
		_, err := n.SetUp(t.Context(), SetUpRequest{Volume: "db", Workload: "w", Until: UntilReboot})
		n.must(err)
		n.reboot()
		if claims := n.show("db").Claims; len(claims) != 0 {
			t.Fatalf("claims after a reboot: %+v", claims)
		}
	}
}

func TestTheVolumeLimitHoldsUnderARace(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.plugin.info.MaxVolumes = 3
	errs := make([]error, 8)
	var group sync.WaitGroup
	for i := range errs {
		n.create(fmt.Sprint("v", i))
		group.Go(func() { errs[i] = n.tryMount(fmt.Sprint("v", i), "w") })
	}
	group.Wait()
	if refused := slices.DeleteFunc(errs, func(err error) bool { return err == nil }); len(refused) != 5 {
		t.Fatalf("refused %d of 8 with a limit of 3: %v", len(refused), refused)
	}
}

func TestTwoVolumesCannotShareOrNestPaths(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("a")
	n.create("b")
	target := filepath.Join(t.TempDir(), "made", "here")
	_, err := n.SetUp(t.Context(), SetUpRequest{Volume: "a", Workload: "w", Name: "data", Target: target})
	n.must(err)
	_, err = n.SetUp(t.Context(), SetUpRequest{Volume: "a", Workload: "w", Name: "logs"})
	n.must(err)
	for _, request := range []SetUpRequest{{Target: target}, {Target: target + "/below"}, {Target: filepath.Dir(target)}, {Name: "logs"}} {
		request.Volume, request.Workload = "b", "w"
		_, err := n.SetUp(t.Context(), request)
		wantClass(t, err, volume.ErrConflict)
	}
	n.unmount("a", "w")
	if _, err := os.Stat(filepath.Dir(target)); !os.IsNotExist(err) {
		t.Errorf("the parent that Berth made is left: %v", err)
	}
}

func TestParametersMatchInAnyCase(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.plugin.info.Parameters = []string{"dataPool"}
	provision := func(parameters map[string]string) (Volume, error) {
		return n.Provision(t.Context(), ProvisionRequest{Name: "db", Size: 1, Options: Options{Spec: volume.Spec{Parameters: parameters}}})
	}
	for _, bad := range []map[string]string{{"pool": "x"}, {"datapool": "x", "DATAPOOL": "y"}} {
		_, err := provision(bad)
		wantClass(t, err, volume.ErrInvalid)
	}
	for _, name := range []string{"DATAPOOL", "datapool"} {
		if v, err := provision(map[string]string{name: "x"}); err != nil || v.Parameters["dataPool"] != "x" {
			t.Fatalf("%s: %+v, %v", name, v.Parameters, err)
		}
	}
	_, err := provision(map[string]string{"dataPool": "y"})
	wantClass(t, err, volume.ErrConflict)
}

func TestASecretInPlaceOfItsNameIsRefusedAndNotQuoted(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	for _, ref := range []string{"AQBx+key==", "two words", "a/b/c", "/etc", "../up"} {
		options := Options{Spec: volume.Spec{Secrets: volume.SecretRefs{ExpandNode: ref}}}
		_, err := n.Provision(t.Context(), ProvisionRequest{Name: "db", Size: 1 << 20, Options: options})
		if wantClass(t, err, volume.ErrInvalid); strings.Contains(err.Error(), ref) {
			t.Errorf("%q quotes the reference", err)
		}
	}
}

func TestARepeatedReleaseRemovesTheDirectoriesThatACrashLeft(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	n.must(os.MkdirAll(filepath.Dir(n.store.Root.WorkloadPath("web", "fake", "db")), 0o755))
	n.unmount("db", "web")
	if left, _ := os.ReadDir(n.store.Root.Workloads()); len(left) > 0 {
		t.Errorf("%q is left", left)
	}
}

func TestANewerFormatIsRefused(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.must(n.store.Local.Commit(t.Context(), store.Put(record.FormatKey, record.Format{Version: record.Newest + 1})))
	n.must(n.Close())
	_, err := Open(t.Context(), n.config)
	wantClass(t, err, volume.ErrUnsupported)
	_, err = Rebuild(t.Context(), n.config)
	wantClass(t, err, volume.ErrUnsupported)
	if !strings.Contains(err.Error(), "newer Berth") {
		t.Errorf("the error names no way out: %v", err)
	}
}

func TestANodeCannotBeRenamedWhileItHoldsAVolume(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.create("db")
	n.mount("db", "w")
	n.must(n.Close())
	renamed := n.config
	renamed.Node = "two"
	_, err := Open(t.Context(), renamed)
	wantClass(t, err, volume.ErrConflict)
	n.config.Node = ""
	if n.open(); n.Node() != "one" {
		t.Fatalf("with no name given the node is %q", n.Node())
	}
}
