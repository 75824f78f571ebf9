package main

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/manager/managertest"
	"github.com/berth-volumes/berth/pkg/volume"
)

func TestMain(m *testing.M) { managertest.Main(m) }

// rig is an agent on a test node, with the workload web.
type rig struct {
	*managertest.Node
	t    *testing.T
	dir  string
	stop func()
}

func onBoth(t *testing.T, test func(*rig)) {
	t.Parallel()
	for name, newNode := range map[string]func(testing.TB, ...func(*manager.Config)) *managertest.Node{"fake": managertest.NewFake, "loop": managertest.NewNode} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := &rig{Node: newNode(t), t: t, dir: t.TempDir()}
			r.check(os.CopyFS(r.dir, os.DirFS("workloads")))
			r.start()
			r.awaitStarts(1, 1)
			test(r)
		})
	}
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) start() {
	ctx, cancel := context.WithCancel(r.t.Context())
	a, done := agent{volumes{r.Manager()}, r.dir, 50 * time.Millisecond, slog.New(slog.NewTextHandler(r.t.Output(), nil))}, make(chan error)
	go func() { done <- a.run(ctx) }()
	r.stop = sync.OnceFunc(func() { cancel(); r.check(<-done) })
	r.t.Cleanup(r.stop)
}

func (r *rig) save(name, text string) {
	r.check(os.WriteFile(filepath.Join(r.dir, name), []byte(text), 0o644))
}

func (r *rig) await(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatal("gave up waiting until ", what)
		}
	}
}

// starts counts the lines that web has written to one of its volumes.
func (r *rig) starts(claim string) int {
	text, _ := os.ReadFile(filepath.Join(r.Manager().Root(), "workloads/web/volumes/loop", claim, "log")) // none yet
	return strings.Count(string(text), "\n")
}

func (r *rig) awaitStarts(data, work int) {
	r.t.Helper()
	r.await("web has started", func() bool { return r.starts("DATA") == data && r.starts("WORK") == work })
}

func (r *rig) onlyAnIdleDBIsLeft() bool {
	list, err := r.Manager().List(r.t.Context(), manager.ListRequest{})
	r.check(err)
	return len(list.Volumes) == 1 && list.Volumes[0].Name == "db" && list.Volumes[0].State == manager.StateCreated
}

func TestVolumesSurviveARestartAndAReboot(t *testing.T) {
	onBoth(t, func(r *rig) {
		for i, interrupt := range []func(){r.Restart, r.Reboot} {
			r.stop()
			interrupt()
			r.start()
			r.awaitStarts(i+2, i+2)
		}
	})
}

func TestAWorkloadRemovedWhileTheNodeWasDownIsReleased(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.stop()
		r.Reboot()
		r.check(os.Rename(filepath.Join(r.dir, "web.yaml"), filepath.Join(r.dir, "web.off")))
		r.start()
		r.await("its scratch volume is gone", r.onlyAnIdleDBIsLeft)
		r.check(os.Rename(filepath.Join(r.dir, "web.off"), filepath.Join(r.dir, "web.yaml")))
		r.awaitStarts(2, 1)
		r.check(os.Remove(filepath.Join(r.dir, "web.yaml")))
		r.await("it is gone again", r.onlyAnIdleDBIsLeft)
	})
}

func TestABadFileCostsNothing(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.stop()
		r.save("web.yaml", "comand: [true]")
		r.save("absent.yaml", "{command: [sleep, 1000], volumes: {A: {volume: absent}, B: {scratch: 16Mi}}}")
		r.save("late.yaml", `{command: [sh, -c, 'echo >> $D/log; exec sleep 1000'], volumes: {D: {volume: db}}}`)
		r.start()
		r.awaitStarts(2, 1) // late has written, and web still has its volumes
		r.save("web.yaml", `{command: [sh, -c, 'echo >> $WORK/log; exec sleep 1000'], volumes: {WORK: {scratch: 16Mi}}}`)
		r.awaitStarts(0, 2)
	})
}

func TestAFailedVolumeIsMountedAfreshOnceTheBackendAnswers(t *testing.T) {
	onBoth(t, func(r *rig) {
		r.Inject("Connect", "db", managertest.Nth(1, managertest.Fail(volume.ErrUnavailable)))
		r.Break("db")
		r.awaitStarts(2, 2)
	})
}

func TestReadWorkload(t *testing.T) {
	for text, want := range map[string]string{
		"\ufeffcommand: [a]\r\nvolumes:\r\n  A: {scratch: 1 GB}\r\n---\r\n": "",
		"":                                  "no command",
		"command: [a]\n---\ncommand: [b]":   "second document",
		"{command: [a], volume: {}}":        "field volume not found",
		"{command: [a], volumes: {A: }}":    "either a volume",
		"{command: [a], volumes: {A=: {}}}": "cannot name a variable",
		"{volumes: {A: {scratch: 20}}}":     "no unit",
	} {
		path := filepath.Join(t.TempDir(), "w.yaml")
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		w, err := readWorkload(path)
		if want == "" && (err != nil || w.Volumes["A"].Scratch != 1<<30) || want != "" && (err == nil || !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gave %+v and the error %v, want %q", text, w, err, want)
		}
	}
}

func TestTheManualQuotesTheWorkload(t *testing.T) {
	page, _ := os.ReadFile("../../embedding.md") // an empty page quotes nothing
	if file, err := os.ReadFile("workloads/web.yaml"); err != nil || !strings.Contains(string(page), string(file)) {
		t.Errorf("the manual lacks %q (error: %v)", file, err)
	}
}

func TestALargerSizeGrowsTheVolume(t *testing.T) {
	onBoth(t, func(r *rig) {
		text, err := os.ReadFile("workloads/web.yaml")
		r.check(err)
		r.save("web.yaml", strings.Replace(string(text), "size: 64Mi", "size: 128Mi", 1))
		r.await("web runs on the larger volume", func() bool {
			db, err := r.Manager().Get(r.t.Context(), manager.GetRequest{Volume: "db"})
			return err == nil && db.Size == 128<<20 && r.starts("DATA") == 2
		})
	})
}
