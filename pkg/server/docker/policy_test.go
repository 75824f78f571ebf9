package docker

import (
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/manager"
)

func TestRemoveFollowsThePolicy(t *testing.T) {
	backend := memplugin.New("old")
	e := start(t, backend, manager.Config{Classes: map[string]manager.Class{
		"kept": {Plugin: "mem", Size: 1 << 30, Options: manager.Options{Policy: manager.Policy{KeepDeleted: time.Hour}}},
	}})
	e.call("Create", request{Name: "protected", Opts: map[string]string{"size": "1Gi", "protect": ""}})
	e.call("Create", request{Name: "retained", Opts: map[string]string{"size": "1Gi", "reclaim": "retain", "label.app": "shop"}})
	e.call("Create", request{Name: "kept", Opts: map[string]string{"class": "kept"}})
	if _, err := e.m.Import(t.Context(), manager.ImportRequest{Name: "old", Handle: "old", Options: manager.Options{Policy: manager.Policy{Retain: true}}}); err != nil {
		t.Fatal(err)
	}
	e.call("Remove", request{Name: "old"})
	if got := e.try("Remove", request{Name: "protected"}).Err; !strings.Contains(got, "berth update protected --protect=false") {
		t.Errorf("removing a protected volume gave %q", got)
	}
	e.call("Remove", request{Name: "retained"})
	e.call("Remove", request{Name: "kept"})
	if got := backend.Handles(); len(got) != 4 {
		t.Errorf("the backend has %v, want all four", got)
	}
	if v, err := e.m.Get(t.Context(), manager.GetRequest{Volume: "retained"}); err != nil || v.Labels["app"] != "shop" {
		t.Errorf("got %+v, %v", v, err)
	}

	// An engine sees neither a deleted volume nor a scratch one.
	if _, err := e.m.SetUp(t.Context(), manager.SetUpRequest{Volume: "work", Workload: "w", Scratch: &manager.ProvisionRequest{Size: 1 << 30}}); err != nil {
		t.Fatal(err)
	}
	if got := e.call("List", request{}).Volumes; len(got) != 3 {
		t.Errorf("listed %+v", got)
	}
}

func TestEventsNameTheContainersMount(t *testing.T) {
	e := start(t, memplugin.New(), manager.Config{})
	e.call("Create", request{Name: "db", Opts: gigabyte})
	e.call("Mount", mountID)
	e.call("Unmount", mountID)
	var got []string
	for event, err := range e.m.Events(t.Context(), manager.EventsRequest{Volume: "db"}) {
		if err != nil {
			t.Fatal(err)
		}
		got = append(got, event.Action+" "+event.Door+" "+event.Caller)
	}
	if got, want := strings.Join(got, "; "), "Provision docker 192.0.2.1; SetUp docker container mount c0ffee; TearDown docker container mount c0ffee"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
