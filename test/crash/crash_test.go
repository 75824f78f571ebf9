package crash

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// The ways in which work goes on after a crash.
const (
	byRetry    = "retry"
	byRecovery = "recover"
	byReboot   = "reboot"
)

func TestPromise5KillAtEveryEvent(t *testing.T) {
	testenv.RequireRoot(t)
	for _, name := range slices.Sorted(maps.Keys(operations)) {
		for _, way := range []string{byRetry, byRecovery, byReboot} {
			t.Run(name+"/"+way, func(t *testing.T) {
				t.Parallel()
				var events []string
				for more := true; more; {
					number := len(events) + 1
					more = false
					t.Run(fmt.Sprint(number), func(t *testing.T) {
						event := crashAndConverge(t, way, order{Operation: name, Number: number})
						events, more = append(events, event), event != ""
					})
				}
				// Where steps run side by side their order varies, and the numbers may miss one.
				for _, call := range operations[name].calls {
					if event := "after plugin " + call; !t.Failed() && !slices.Contains(events, event) {
						t.Run(call, func(t *testing.T) {
							if crashAndConverge(t, way, order{Operation: name, Event: event}) != event {
								t.Errorf("no crash came after %s: %q", call, events)
							}
						})
					}
				}
				if t.Logf("%d crashes", len(events)-1); !t.Failed() && len(events) < 2 {
					t.Error("the operation has no event to crash at")
				}
			})
		}
	}
}

func crashAndConverge(t *testing.T, way string, o order) (event string) {
	name := o.Operation
	op, n := operations[name], loopnode.New(t, func(n *loopnode.Node) { n.Config.Classes = classes })
	t.Cleanup(func() { thawAll(t, n) })
	op.prepare(t, n)
	event = crash(t, n, o)
	t.Log("killed", event)
	if way == byReboot {
		thawAll(t, n)
		n.PowerOff()
	}
	n.Start()
	if way == byRetry {
		check(t, op.do(n.Ctx, n.Manager))
		if _, spare := carrying[name]; spare { // whose former storage only a recovery destroys
			n.Converge()
		}
	} else {
		n.Converge()
		// What rewrites a volume's contents goes on only when it is asked for again.
		if slices.ContainsFunc(n.Volumes(), func(v manager.Volume) bool { return len(v.Operations) > 0 && v.Operations[0].Stalled }) && (name == "wipe" || name == "repair") {
			check(t, op.do(n.Ctx, n.Manager))
		}
	}
	wantSettled(t, n)
	// Recovery may finish an interrupted operation or undo it.
	if done := op.done(t, n); !done && (way == byRetry || event == "") {
		t.Fatal("the operation has not taken effect")
	}
	n.Clear()
	return event
}

// wantSettled checks that no work is left, and that the node holds just what the records say.
func wantSettled(t *testing.T, n *loopnode.Node) {
	t.Helper()
	if thawAll(t, n) {
		t.Fatal("a filesystem was left frozen")
	}
	var devices, mounts int
	for _, v := range n.Volumes() {
		state := manager.StateCreated
		if len(v.Claims) > 0 {
			state = manager.StateInUse
			devices++
			mounts += 1 + len(v.Claims)
		}
		if v.State != state || v.Step != nil || v.PendingSize != 0 || len(v.Operations) > 0 {
			t.Fatalf("not settled: %+v, at the step %+v", v, v.Step)
		}
	}
	for _, snapshot := range n.Snapshots() {
		if snapshot.State != manager.StateCreated {
			t.Fatalf("not settled: %+v", snapshot)
		}
	}
	n.WantHeld(devices, mounts)
}

// thawAll reports whether any volume was frozen.
func thawAll(t *testing.T, n *loopnode.Node) (frozen bool) {
	for _, path := range testenv.Mounts(t, n.Config.Root+"/workloads") {
		if info, err := os.Stat(path); err == nil && info.IsDir() && loopnode.Thaw(t, path) {
			frozen = true
		}
	}
	return frozen
}

func crashAt(t *testing.T, n *loopnode.Node, operation, event string) {
	t.Helper()
	if got := crash(t, n, order{Operation: operation, Event: event}); got != event {
		t.Fatalf("%s never came to the event %q", operation, event)
	}
}

func TestPromise1AnInterruptedFormatIsRedone(t *testing.T) {
	for _, way := range []string{byRetry, byReboot} {
		t.Run(way, func(t *testing.T) {
			n := loopnode.New(t)
			v := n.Create("db")
			crashAt(t, n, "first mount", "after plugin Format")
			// Without its superblock, this is what a killed mkfs.ext4 leaves.
			device, err := os.OpenFile(testenv.Loops(t, n.Dir)[0], os.O_WRONLY|unix.O_SYNC, 0)
			check(t, err)
			check(t, failure(device.Write(make([]byte, 4096))))
			check(t, device.Close())
			if way == byReboot {
				n.PowerOff()
			}
			n.Start()
			loopnode.Write(t, n.Mount(v.Name, "w"), "db")
			n.Clear()
		})
	}
}

func TestPromise1AnInterruptedFormatIsNotRedoneOverAnotherNodesData(t *testing.T) {
	here, there := loopnode.New(t), loopnode.New(t)
	v := here.Create("db")
	crashAt(t, here, "first mount", "before plugin Format")
	here.PowerOff()

	check(t, failure(there.Import(there.Ctx, manager.ImportRequest{Name: "db", Handle: v.Handle, FormatIfBlank: true})))
	loopnode.Write(t, there.Mount("db", "w"), "theirs")
	there.Unmount("db", "w")

	here.Start()
	_ = setUp(here.Ctx, here.Manager) // may mount or refuse
	here.Unmount("db", "w")
	loopnode.WantData(t, there.Mount("db", "w"), "theirs")
	there.Unmount("db", "w")
}

func TestPromise1FormattedIsDurableBeforeTheFirstMount(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	crashAt(t, n, "first mount", "after plugin MountDevice")
	loopnode.Write(t, testenv.Mounts(t, n.Config.Root)[0], "db")
	n.PowerOff()
	n.Start()
	loopnode.WantData(t, n.Mount("db", "w"), "db")
}

// Writers hang while a volume is frozen, so a thaw cannot wait for a full recovery.
func TestTheNextUseThawsAVolumeThatACrashLeftFrozen(t *testing.T) {
	for _, operation := range []string{"snapshot", "clone"} {
		t.Run(operation, func(t *testing.T) {
			n := loopnode.New(t)
			t.Cleanup(func() { thawAll(t, n) })
			mounted("w")(t, n)
			path, _ := claimPath(n)
			crashAt(t, n, operation, "after plugin Freeze")
			if !loopnode.Frozen(t, path) {
				t.Fatal("the crash left nothing frozen")
			}
			n.Start()
			n.Mount("db", "second")
			if loopnode.Frozen(t, path) {
				t.Fatal("the volume is still frozen")
			}
		})
	}
}
