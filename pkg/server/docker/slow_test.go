package docker

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// giveUp makes a call and hangs up once the plugin's method has begun. The
// method goes on when finish is called, which returns how often it has run.
func (e engine) giveUp(backend *memplugin.Plugin, method, call string, req request) (finish func() int32) {
	begun, proceed, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
	var calls atomic.Int32
	backend.Inject(method, func(ctx context.Context) error {
		if calls.Add(1) == 1 {
			close(begun)
			<-proceed
		}
		return ctx.Err()
	})
	ctx, hangUp := context.WithCancel(e.Context())
	go func() {
		defer close(ended)
		e.send(ctx, call, req)
	}()
	<-begun
	hangUp()
	return func() int32 {
		close(proceed)
		<-ended
		return calls.Load()
	}
}

func (e engine) workloads() (names []string) {
	e.Helper()
	found, err := e.m.ListClaims(e.Context(), manager.ListClaimsRequest{})
	if err != nil {
		e.Fatal(err)
	}
	for _, claim := range found.Claims {
		names = append(names, claim.Workload)
	}
	return names
}

func (e engine) wantWorkloads(want ...string) {
	e.Helper()
	if got := e.workloads(); !slices.Equal(got, want) {
		e.Errorf("the claims are those of %v, want %v", got, want)
	}
}

func TestRetryJoinsASlowCreate(t *testing.T) {
	backend := memplugin.New()
	e := start(t, backend, manager.Config{})
	create := request{Name: "db", Opts: gigabyte}
	finish := e.giveUp(backend, "Provision", "Create", create)

	// An engine's retry begins with Get, and goes on to Create or Mount.
	retries := make(chan reply)
	for call, req := range map[string]request{"Get": {Name: "db"}, "Create": create, "Mount": mountID} {
		go func() { retries <- e.call(call, req) }()
	}
	select {
	case early := <-retries:
		t.Fatalf("answered %+v before the volume was made", early)
	case <-time.After(50 * time.Millisecond):
	}
	calls := finish()
	for range 3 {
		if v := (<-retries).Volume; v != nil && v.Status.State == manager.StateCreating {
			t.Errorf("Get answered %+v", v)
		}
	}
	if calls != 1 || len(backend.Handles()) != 1 {
		t.Errorf("%d calls of the plugin made %v", calls, backend.Handles())
	}
}

func TestRetryJoinsASlowMount(t *testing.T) {
	for engine, id := range map[string]string{"Docker": "another", "Podman": mountID.ID} {
		t.Run(engine, func(t *testing.T) {
			backend := memplugin.New()
			e := start(t, backend, manager.Config{})
			e.call("Create", request{Name: "db", Opts: map[string]string{"size": "1Gi", "access": string(volume.SingleNodeSingleWriter)}})
			e.giveUp(backend, "SetUp", "Mount", mountID)()
			e.wantWorkloads(retryWorkload)

			retry := request{Name: "db", ID: id}
			e.wantMounted(e.call("Mount", retry).Mountpoint)
			e.wantWorkloads(workloadPrefix + id)
			e.call("Unmount", retry)
			e.wantWorkloads()
		})
	}
}

func TestRemoveNeedNotWaitForARetry(t *testing.T) {
	backend := memplugin.New()
	e := start(t, backend, manager.Config{})
	e.call("Create", request{Name: "db", Opts: gigabyte})
	e.giveUp(backend, "SetUp", "Mount", mountID)()
	e.call("Remove", request{Name: "db"})
	if left := backend.Handles(); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestGetFailsOnlyForWhatIsKnownNotToExist(t *testing.T) {
	e := start(t, memplugin.New(), manager.Config{})
	for _, name := range []string{"absent", "no/name"} {
		if e.try("Get", request{Name: name}).Err == "" {
			t.Errorf("found %s", name)
		}
	}
	if e.call("Get", request{}).Volume == nil || !strings.Contains(e.try("Mount", request{ID: "a"}).Err, "agent stops") {
		t.Error("a call that lost its body must pass Get, and fail at Mount")
	}

	_ = e.m.Close()
	if v := e.call("Get", request{Name: "db"}).Volume; v == nil || v.Name != "db" || v.Status.State != stateUnknown || v.Status.LastError == "" {
		t.Errorf("in doubt, Get answered %+v", v)
	}
	if e.try("Mount", mountID).Err == "" {
		t.Error("mounted a volume that could not be looked up")
	}
	if e.try("Get", request{Name: strings.Repeat("0f", 32)}).Err == "" {
		t.Error("vouched for an anonymous volume")
	}
}
