//go:build backends

package csi

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

var mishaps = []csistate.Action{
	csistate.FailBefore, csistate.FailAfter, csistate.DropReply, csistate.Hang,
	csistate.DieBefore, csistate.DieMidway, csistate.DieAfter,
}

// interrupt runs do while every call of the method meets the mishap, and then
// puts the driver right. The caller gives up on a call that hangs.
func (r *rig) interrupt(method string, mishap csistate.Action, do action) error {
	r.t.Helper()
	next := r.count(method) + 1
	r.backend.Inject(csistate.Fault{Method: method, Action: mishap})
	ctx, cancel := context.WithCancel(r.t.Context())
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- do(ctx, r.Manager) }()
	r.awaitCall(method, next)
	if mishap == csistate.Hang {
		cancel()
	}
	err := <-result
	r.backend.Heal()
	if strings.HasPrefix(string(mishap), "die") {
		r.driver.Restart()
	}
	return err
}

// scene names the case that is running, if the test fails.
func scene(t *testing.T) *string {
	now := new(string)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log("during: " + *now)
		}
	})
	return now
}

func TestEveryChangeConvergesAfterEveryMishap(t *testing.T) {
	t.Parallel()
	for _, o := range operations {
		t.Run(o.name, func(t *testing.T) {
			t.Parallel()
			r, now := newRig(t, csitest.Options{}), scene(t)
			r.furnish()
			for _, method := range o.methods {
				for _, mishap := range mishaps {
					for _, followUp := range o.followUps() {
						*now = fmt.Sprint(method, ", ", mishap, ", ", followUp)
						r.do(o.before...)
						if r.interrupt(method, mishap, actions[o.name]) == nil {
							t.Fatal("it succeeded")
						}
						r.converge(o, followUp)
					}
				}
			}
			r.dismantle()
		})
	}
}

func TestEveryQuestionIsAnsweredAfterEveryMishap(t *testing.T) {
	t.Parallel()
	r, now := newRig(t, csitest.Options{}), scene(t)
	made := r.create("db", volume.Spec{})
	global := r.globalOf("db")
	v := volume.Volume{Name: "db", Handle: made.Handle}
	info := func(ctx context.Context, _ *manager.Manager) error { _, err := r.plugin.Info(ctx); return err }
	validate := func(ctx context.Context, _ *manager.Manager) error {
		_, err := r.plugin.Validate(ctx, volume.ValidateRequest{Volume: v})
		return err
	}
	for method, ask := range map[string]action{
		"GetPluginInfo": info, "GetPluginCapabilities": info, "ControllerGetCapabilities": info, "NodeGetCapabilities": info, "NodeGetInfo": info,
		"ControllerGetVolume": validate, "ValidateVolumeCapabilities": validate,
		"Probe": func(ctx context.Context, _ *manager.Manager) error {
			return r.plugin.CheckHealth(ctx, volume.CheckHealthRequest{})
		},
		"ListVolumes": func(ctx context.Context, _ *manager.Manager) error {
			_, err := r.plugin.List(ctx, volume.ListRequest{})
			return err
		},
		"GetCapacity": func(ctx context.Context, _ *manager.Manager) error {
			_, err := r.plugin.Capacity(ctx, volume.CapacityRequest{})
			return err
		},
		"NodeGetVolumeStats": func(ctx context.Context, _ *manager.Manager) error {
			stats, err := r.plugin.Stats(ctx, volume.StatsRequest{Volume: v, Global: global})
			if err != nil || stats.Health != volume.Healthy || stats.Bytes.Total == 0 {
				t.Errorf("Stats gave %+v and %v, want the kernel's figures at least", stats, err)
			}
			if stats.Bytes.Total != size {
				return volume.Errorf(volume.ErrUnavailable, "the figures are not the driver's")
			}
			return nil
		},
	} {
		for _, mishap := range mishaps {
			*now = fmt.Sprint(method, ", ", mishap)
			r.open()
			wantError(t, r.interrupt(method, mishap, ask), volume.ErrUnavailable, "")
			// An attempt to connect that met the mishap may still be ending.
			testenv.Eventually(t, "it is answered", func() bool { return ask(t.Context(), nil) == nil })
		}
	}
	r.unmount("db", "web")
	r.destroy("db")
}

const victimVar = "BERTH_TEST_CSI_VICTIM"

// job is what a process that is to be killed does.
type job struct {
	Root, Endpoint, Action string
	KillAt                 int
}

func victim(text string) int {
	var j job
	err := json.Unmarshal([]byte(text), &j)
	var m *manager.Manager
	if err == nil {
		m, err = manager.Open(context.Background(), manager.Config{
			Root: j.Root, BootID: "first", Plugins: []volume.Plugin{csi.New(csi.Config{Endpoint: j.Endpoint})}, Observe: testenv.KillAt(j.KillAt),
		})
	}
	if err == nil {
		err = actions[j.Action](context.Background(), m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func TestEveryChangeConvergesAfterBerthIsKilled(t *testing.T) {
	t.Parallel()
	for _, o := range operations {
		t.Run(o.name, func(t *testing.T) {
			t.Parallel()
			r, now := newRig(t, csitest.Options{}), scene(t)
			r.furnish()
			var deaths string
			for n, killed := 1, true; killed; n++ {
				for _, followUp := range o.followUps() {
					r.do(o.before...)
					r.close()
					text, err := json.Marshal(job{Root: r.root, Endpoint: r.driver.Endpoint, Action: o.name, KillAt: n})
					must(t, err)
					out, err := testenv.Self(victimVar + "=" + string(text)).CombinedOutput()
					if killed = testenv.Killed(err); err != nil && !killed {
						t.Fatalf("%v: %s", err, out)
					}
					*now, deaths = fmt.Sprint(n, ", ", followUp, ", ", string(out)), deaths+string(out)
					r.open()
					r.converge(o, followUp)
					if strings.Contains(string(out), "Get") {
						break // a question leaves nothing that one follow-up would miss
					}
				}
			}
			for _, method := range o.methods {
				if !strings.Contains(deaths, "before backend "+method) || !strings.Contains(deaths, "after backend "+method) {
					t.Errorf("it was not killed on both sides of %s:\n%s", method, deaths)
				}
			}
			r.dismantle()
		})
	}
}
