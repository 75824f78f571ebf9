package nomad

import (
	"context"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/secretdir"
)

func TestDeleteFollowsThePolicy(t *testing.T) {
	for policy, statuses := range map[manager.Policy]struct{ delete, get int }{
		{Protect: true}:          {409, 200},
		{Retain: true}:           {200, 200},
		{KeepDeleted: time.Hour}: {200, 404},
	} {
		f := fixture{T: t, backend: memplugin.New(), store: secretdir.Dir(t.TempDir())}
		m := f.backend.Open(t, manager.Config{
			Secrets:      func(_ context.Context, ref string) (volume.Secret, error) { return f.store.Get(ref) },
			DefaultClass: "c", Classes: map[string]manager.Class{"c": {Plugin: "mem", Options: manager.Options{Policy: policy}}},
		})
		f.handler = New(m, Config{Secrets: f.store})
		f.create(200, "hunter1", 1)
		f.want(statuses.delete, "DELETE", "volume/csi/db/delete", "")
		f.want(statuses.get, "GET", "volume/csi/db", "")
		f.wantStore(map[string]string{dbSecret: "hunter1"})
		var last manager.Event
		for event, err := range m.Events(t.Context(), manager.EventsRequest{}) {
			if err != nil {
				t.Fatal(err)
			}
			last = event
		}
		if len(f.backend.Handles()) != 1 || last.Action != "Delete" || last.Door != "nomad" {
			t.Errorf("%+v: the backend has %v after %+v", policy, f.backend.Handles(), last)
		}
	}
}
