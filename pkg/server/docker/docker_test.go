package docker

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

var (
	gigabyte = map[string]string{"size": "1Gi"}
	mountID  = request{Name: "db", ID: "c0ffee"}
)

// engine calls a driver as Docker does.
type engine struct {
	*testing.T
	m       *manager.Manager
	handler http.Handler
}

func start(t *testing.T, backend *memplugin.Plugin, config manager.Config) engine {
	m := backend.Open(t, config)
	return engine{t, m, New(m)}
}

func (e engine) try(call string, req request) reply {
	e.Helper()
	return e.send(e.Context(), call, req)
}

func (e engine) send(ctx context.Context, call string, req request) (answer reply) {
	e.Helper()
	body, _ := json.Marshal(req)
	recorder := httptest.NewRecorder()
	e.handler.ServeHTTP(recorder, httptest.NewRequestWithContext(ctx, http.MethodPost, "/VolumeDriver."+call, bytes.NewReader(body)))
	if err := json.Unmarshal(recorder.Body.Bytes(), &answer); err != nil || (recorder.Code == http.StatusOK) != (answer.Err == "") {
		e.Errorf("%s: %d %s", call, recorder.Code, recorder.Body)
	}
	return answer
}

func (e engine) call(call string, req request) reply {
	e.Helper()
	answer := e.try(call, req)
	if answer.Err != "" {
		e.Errorf("%s: %s", call, answer.Err)
	}
	return answer
}

// wantMounted checks the path that Docker is told, and that a claim has it.
func (e engine) wantMounted(path string) {
	e.Helper()
	v, err := e.m.Get(e.Context(), manager.GetRequest{Volume: "db"})
	held := slices.ContainsFunc(v.Claims, func(c manager.Claim) bool { return c.Path == path })
	if told := e.call("Path", request{Name: "db"}).Mountpoint; err != nil || told != path || !held && (path != "" || len(v.Claims) > 0) {
		e.Errorf("want db at %q, but Path says %q and the claims are %+v (%v)", path, told, v.Claims, err)
	}
}

func TestMountsOfOneIDAreCountedAcrossARestart(t *testing.T) {
	backend, config := memplugin.New(), manager.Config{Root: t.TempDir()}
	e := start(t, backend, config)
	e.call("Create", request{Name: "db", Opts: gigabyte})
	path := e.call("Mount", mountID).Mountpoint
	var group sync.WaitGroup
	for range 11 {
		group.Go(func() {
			if again := e.call("Mount", mountID).Mountpoint; again != path {
				t.Errorf("a repeat is at %s, which may go before %s", again, path)
			}
		})
	}
	group.Wait()

	_ = e.m.Close()
	e = start(t, backend, config)
	for range 11 {
		group.Go(func() { e.call("Unmount", mountID) })
	}
	group.Wait()
	e.call("Unmount", request{Name: "db", ID: "another"})
	e.wantMounted(path)
	e.call("Unmount", mountID)
	e.wantMounted("")
	e.call("Unmount", mountID)
	e.call("Unmount", request{Name: "unknown", ID: "c0ffee"})
}

func TestRebootEndsTheCount(t *testing.T) {
	backend, config := memplugin.New(), manager.Config{Root: t.TempDir(), BootID: "first"}
	e := start(t, backend, config)
	e.call("Create", request{Name: "db", Opts: gigabyte})
	e.call("Mount", mountID)
	e.call("Mount", mountID)
	_ = e.m.Close()

	config.BootID = "second"
	e = start(t, backend, config) // and the engine is quicker than recovery
	e.wantMounted(e.call("Mount", mountID).Mountpoint)
	e.call("Unmount", mountID)
	e.wantMounted("")
}

func TestBusyUnmountDoesNotUpsetTheCount(t *testing.T) {
	backend := memplugin.New()
	e := start(t, backend, manager.Config{})
	e.call("Create", request{Name: "db", Opts: gigabyte})
	e.call("Mount", mountID)
	backend.Inject("TearDown", func(context.Context) error { return volume.ErrInUse })
	e.call("Unmount", mountID)
	e.wantMounted(e.call("Mount", mountID).Mountpoint)
	backend.Inject("TearDown", nil)
	e.call("Unmount", mountID)
	e.wantMounted("")
}

func TestCreateMakesNoBlankTwin(t *testing.T) {
	backend := memplugin.New("old")
	e := start(t, backend, manager.Config{Classes: map[string]manager.Class{
		"legacy": {Plugin: "mem", Size: 1 << 30, Options: manager.Options{Adopt: true}},
	}})
	if answer := e.try("Create", request{Name: "old", Opts: gigabyte}); !strings.Contains(answer.Err, "berth import old") {
		t.Errorf("got %q, want the import command", answer.Err)
	}
	e.call("Create", request{Name: "old", Opts: map[string]string{"class": "legacy"}})
	e.call("Create", request{Name: "old"})
	if got := e.call("Get", request{Name: "old"}).Volume; got == nil || got.Status.Handle != "old" {
		t.Errorf("adopted %+v", got)
	}
	e.call("Remove", request{Name: "old"})
	if got := backend.Handles(); !slices.Equal(got, []string{"old"}) || e.try("Get", request{Name: "old"}).Err == "" {
		t.Errorf("want the record gone and the backend as it was, which has %v", got)
	}
}

func TestOnlyADeclaredParameterMayBeBare(t *testing.T) {
	e := start(t, memplugin.New(), manager.Config{})
	e.call("Create", request{Name: "db", Opts: map[string]string{"size": "1Gi", "Pool": "ssd"}})
	if v, err := e.m.Get(t.Context(), manager.GetRequest{Volume: "db"}); err != nil || v.Parameters["pool"] != "ssd" {
		t.Errorf("got the parameters %v (%v)", v.Parameters, err)
	}
	if answer := e.try("Create", request{Name: "typo", Opts: map[string]string{"size": "1Gi", "pol": "ssd"}}); !strings.HasSuffix(answer.Err, ", pool") {
		t.Errorf("got %q, want the names that there are", answer.Err)
	}
}

func TestRemove(t *testing.T) {
	backend := memplugin.New()
	e := start(t, backend, manager.Config{})
	e.call("Create", request{Name: "db", Opts: gigabyte})
	e.call("Create", request{Name: "db", Opts: gigabyte})
	e.call("Mount", mountID)
	if e.try("Remove", request{Name: "db"}).Err == "" || len(e.call("List", request{}).Volumes) != 1 {
		t.Error("removed a mounted volume")
	}
	e.call("Unmount", mountID)
	e.call("Remove", request{Name: "db"})
	e.call("Remove", request{Name: "db"})
	if left := e.call("List", request{}).Volumes; left == nil || len(left)+len(backend.Handles()) > 0 {
		t.Errorf("left %v and %v, want empty lists", left, backend.Handles())
	}
}
