package kit

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/managertest"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestBothTakeTheSameSteps(t *testing.T) {
	var steps [][]string
	onEach(t, func(t *testing.T, start newNode) {
		var mu sync.Mutex
		var taken []string
		n := node{start(t, func(config *manager.Config) {
			config.Observe = func(event volume.Event) {
				mu.Lock()
				defer mu.Unlock()
				if event.Done && event.Kind != volume.EventBackend {
					taken = append(taken, fmt.Sprint(event.Kind, " ", event.Name, " ", event.Err != nil))
				}
			}
		}), t}
		m, ctx := n.Manager(), t.Context()
		n.create(manager.ProvisionRequest{Name: "db", Size: size})
		write(t, n.sync("w", db)[0], "first")
		check(t, failure(m.CreateSnapshot(ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "snap"})))
		write(t, n.sync("w", db)[0], "second")
		n.create(manager.ProvisionRequest{Name: "old", FromSnapshot: "snap"})
		wantData(t, n.sync("reader", manager.SetUpRequest{Volume: "old"})[0], "first")
		n.sync("reader")
		check(t, failure(m.Wipe(ctx, manager.WipeRequest{Volume: "old"})))
		wantFiles(t, n.sync("reader", manager.SetUpRequest{Volume: "old"})[0], "lost+found")
		n.sync("reader")
		check(t, failure(m.DeleteSnapshot(ctx, manager.DeleteSnapshotRequest{Name: "snap"})))
		check(t, failure(m.Delete(ctx, manager.DeleteRequest{Volume: "old"})))
		wantClass(t, failure(m.Delete(ctx, manager.DeleteRequest{Volume: "db"})), volume.ErrInUse)
		n.Reboot()
		n.recoverAll()
		n.sync("w")
		steps = append(steps, slices.Clone(taken))
	})
	if len(steps) == 2 {
		want(t, "the fake's steps", strings.Join(steps[0], "\n"), strings.Join(steps[1], "\n"))
	}
}

func TestARestartKeepsMountsAndARebootDoesNot(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		elsewhere := filepath.Join(testenv.Dir(t), "target")
		claims := []manager.SetUpRequest{db, {Volume: "db", Name: "logs", Target: elsewhere, MountSpec: volume.MountSpec{SubPath: "logs"}}}
		paths := n.sync("w", claims...)
		write(t, paths[1], "kept")
		n.sync("brief", manager.SetUpRequest{Volume: "db", Until: manager.UntilReboot})

		n.Restart()
		wantData(t, filepath.Join(paths[0], "logs"), "kept")
		result, err := n.trySync("w", claims...)
		check(t, err)
		want(t, "claims made and released by a repeat", result.Made+result.Released, 0)

		n.Reboot()
		n.wantStates(manager.StatePending)
		wantFiles(t, paths[0])
		wantFiles(t, paths[1])
		n.recoverAll()
		wantData(t, elsewhere, "kept")
		found, err := n.Manager().ListClaims(t.Context(), manager.ListClaimsRequest{Workload: "brief"})
		check(t, err)
		want(t, "claims that outlived their boot", len(found.Claims), 0)
		n.sync("w")
		wantFiles(t, filepath.Dir(elsewhere))
	})
}

func TestARawVolumeKeepsItsBytesAndGrows(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		n.create(manager.ProvisionRequest{Name: "raw", Size: size, Options: manager.Options{Spec: volume.Spec{Block: true}}})
		device, err := os.OpenFile(n.sync("vm", manager.SetUpRequest{Volume: "raw"})[0], os.O_WRONLY, 0)
		check(t, err)
		check(t, errors.Join(failure(device.WriteString("boot")), device.Close()))
		check(t, failure(n.Manager().Expand(t.Context(), manager.ExpandRequest{Volume: "raw", Size: 2 * size})))
		n.Reboot()
		bytes, err := os.ReadFile(n.sync("vm", manager.SetUpRequest{Name: "copy", Scratch: &manager.ProvisionRequest{Clone: "raw"}})[0])
		check(t, err)
		want(t, "the size and the start", fmt.Sprint(len(bytes), string(bytes[:4])), fmt.Sprint(2*size, "boot"))
	})
}

func TestFaults(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		for _, step := range []string{managertest.Commit, "Connect", "Probe", "Format", "MountDevice", "SetUp"} {
			lift := n.Inject(step, "db", managertest.Fail(volume.ErrNoSpace))
			wantClass(t, failure(n.trySync("w", db)), volume.ErrNoSpace)
			n.sync("other", work)
			lift()
			n.sync("other")
			n.wantStates(manager.StateCreated)
		}
		n.Inject("Provision", "", managertest.Nth(1, managertest.FailAfter(volume.ErrUnavailable)))
		wantClass(t, failure(n.trySync("w", work)), volume.ErrUnavailable)

		lift := n.Inject("Connect", "db", managertest.Hang())
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		wantClass(t, failure(n.Manager().SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "w"})), context.DeadlineExceeded)
		lift()
		n.sync("w", db)
	})
}

// The disk looks formatted by then, but after a power cut it may not be whole.
func TestAFormatThatNeverReturnedIsRedoneAfterAReboot(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		lift := n.Inject("Format", "db", managertest.FailAfter(managertest.ErrCrash))
		wantClass(t, failure(n.trySync("w", db)), managertest.ErrCrash)
		lift()
		var formats atomic.Int64
		n.Inject("Format", "db", func(ctx context.Context, take func(context.Context) error) error {
			formats.Add(1)
			return take(ctx)
		})
		n.Reboot()
		n.sync("w", db)
		want(t, "further formats", formats.Load(), 1)
	})
}

func TestARebootEndsAFreezeThatACrashLeft(t *testing.T) {
	onBoth(t, func(t *testing.T, n node) {
		path := n.sync("w", db)[0]
		lift := n.Inject("Freeze", "db", managertest.FailAfter(managertest.ErrCrash))
		wantClass(t, failure(n.Manager().CreateSnapshot(t.Context(), manager.CreateSnapshotRequest{Volume: "db", Name: "snap"})), managertest.ErrCrash)
		lift()
		if strings.HasSuffix(t.Name(), "loop") && !loopnode.Frozen(t, path) {
			t.Fatal("a manager that had crashed went on to thaw")
		}
		n.Reboot()
		write(t, n.sync("w", db)[0], "writable")
	})
}

// recorder is a test whose errors are kept, and not reported.
type recorder struct {
	testing.TB
	errors string
}

func (r *recorder) Errorf(format string, args ...any) {
	r.errors += fmt.Sprintf(format, args...) + "\n"
}

func TestTheEndOfATestFindsLeaks(t *testing.T) {
	// leaks returns what the kit reports at the end of a test that does this.
	leaks := func(t *testing.T, start newNode, do func(node)) string {
		r := new(recorder)
		t.Run("", func(t *testing.T) {
			r.TB = t
			n := node{start(r), t}
			n.create(manager.ProvisionRequest{Name: "db", Size: size})
			do(n)
		})
		return r.errors
	}
	wantLeak := func(t *testing.T, got, words string) {
		t.Helper()
		if !strings.Contains(got, words) {
			t.Errorf("the kit reported %q, want %q", got, words)
		}
	}
	onEach(t, func(t *testing.T, start newNode) {
		want(t, "leaks of claims on record and a forgotten volume", leaks(t, start, func(n node) {
			n.sync("w", work)
			check(t, failure(n.Manager().Forget(t.Context(), manager.ForgetRequest{Volume: "db"})))
		}), "")
		skip := managertest.Fail(nil)
		wantLeak(t, leaks(t, start, func(n node) {
			n.Inject("Delete", "", skip)
			n.sync("w", work)
			n.sync("w")
		}), "has no record")
		wantLeak(t, leaks(t, start, func(n node) {
			n.Inject("Disconnect", "", skip)
			n.sync("w", db)
			n.sync("w")
		}), "still has [/dev/")
		wantLeak(t, leaks(t, start, func(n node) {
			path := n.sync("w", db)[0]
			n.Reboot()
			write(t, path, "written before the volume was back")
		}), "is not empty")
		wantLeak(t, leaks(t, start, func(n node) { n.Inject("Mount", "", skip) }), `no step "Mount"`)
	})
}
