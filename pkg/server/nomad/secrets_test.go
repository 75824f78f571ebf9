package nomad

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/secretdir"
)

const dbSecret = "nomad.volumes/db"

type fixture struct {
	*testing.T
	backend *memplugin.Plugin
	store   secretdir.Dir
	handler http.Handler
}

func start(t *testing.T) fixture {
	f := fixture{T: t, backend: memplugin.New("old"), store: secretdir.Dir(t.TempDir())}
	resolve := func(_ context.Context, ref string) (volume.Secret, error) { return f.store.Get(ref) }
	f.handler = New(f.backend.Open(t, manager.Config{Secrets: resolve}), Config{Secrets: f.store})
	return f
}

func (f fixture) send(method, path, body string) *httptest.ResponseRecorder {
	f.Helper()
	reply := httptest.NewRecorder()
	f.handler.ServeHTTP(reply, httptest.NewRequest(method, Prefix+path, strings.NewReader(body)))
	if strings.Contains(reply.Body.String(), "hunter") {
		f.Errorf("%s %s tells a secret: %s", method, path, reply.Body)
	}
	return reply
}

func (f fixture) want(status int, method, path, body string) {
	f.Helper()
	if reply := f.send(method, path, body); reply.Code != status {
		f.Fatalf("%s %s: got %d %s, want %d", method, path, reply.Code, reply.Body, status)
	}
}

func db(password string, gibibytes int64) string {
	return fmt.Sprintf(`{"Volumes": [{"ID": "db", "RequestedCapacityMin": %d, "Secrets": {"password": %q}}]}`, gibibytes<<30, password)
}

func (f fixture) create(status int, password string, gibibytes int64) {
	f.Helper()
	f.want(status, "PUT", "volume/csi/db/create", db(password, gibibytes))
}

// wantStore checks every password in the store, by reference.
func (f fixture) wantStore(want map[string]string) {
	f.Helper()
	got := map[string]string{}
	files, _ := filepath.Glob(string(f.store) + "/*/*/*")
	for _, file := range files {
		ref, _ := filepath.Rel(string(f.store), filepath.Dir(file))
		value, _ := os.ReadFile(file)
		got[ref] = string(value)
	}
	if !maps.Equal(got, want) {
		f.Fatalf("the store has %v, want %v", got, want)
	}
}

func TestOnlyATrueRepeatReplacesASecret(t *testing.T) {
	f := start(t)
	f.create(200, "hunter1", 1)
	f.create(501, "hunter2", 2) // the plugin cannot grow it
	f.want(409, "PUT", "volumes", `{"Volumes": [{"ID": "db", "ExternalID": "old", "Secrets": {"password": "hunter2"}}]}`)
	f.wantStore(map[string]string{dbSecret: "hunter1"})
	f.create(200, "hunter3", 1)
	f.wantStore(map[string]string{dbSecret: "hunter3"})
	f.want(200, "GET", "volume/csi/db", "")
	f.want(200, "DELETE", "volume/csi/db/delete", "")
	f.wantStore(nil)
}

func TestFailedRequestLeavesNoSecret(t *testing.T) {
	f := start(t)
	f.backend.Inject("Provision", func(context.Context) error { return volume.ErrNoSpace })
	f.create(507, "hunter1", 1)
	f.want(404, "PUT", "volumes", `{"Volumes": [{"ID": "db", "ExternalID": "absent", "Secrets": {"password": "hunter1"}}]}`)
	f.want(400, "PUT", "volumes", `{"Volumes": [{"ID": "db", "ExternalID": "old", "Secrets": {"../hunter1": "x"}}]}`)
	f.want(400, "PUT", "volumes", `{"Volumes": [{"ID": "../db", "ExternalID": "old", "Secrets": {"password": "hunter1"}}]}`)
	f.wantStore(nil)

	f.want(200, "PUT", "volumes", `{"Volumes": [{"ID": "db", "ExternalID": "old"}]}`)
	f.create(409, "hunter1", 1)
	f.wantStore(nil)
}

func TestUnfinishedVolumeKeepsItsSecret(t *testing.T) {
	f := start(t)
	authenticate := func(context.Context) error {
		if secret, _ := f.store.Get(dbSecret); secret["password"] != "hunter2" {
			return errors.New("access denied")
		}
		return nil
	}
	f.backend.Inject("Provision", authenticate)
	f.backend.Inject("Delete", authenticate)
	f.create(500, "hunter1", 1)
	f.create(500, "hunter3", 2)
	f.wantStore(map[string]string{dbSecret: "hunter1"})
	f.create(200, "hunter2", 1)
	f.wantStore(map[string]string{dbSecret: "hunter2"})
}

func TestSnapshotKeepsItsSourcesSecret(t *testing.T) {
	f := start(t)
	f.create(200, "hunter1", 1)
	f.want(200, "PUT", "volumes/snapshot", `{"Snapshots": [{"SourceVolumeID": "db", "Name": "monday"}]}`)
	f.want(200, "DELETE", "volume/csi/db/delete", "")
	f.create(200, "hunter2", 1)
	f.wantStore(map[string]string{dbSecret: "hunter1", "nomad.volumes.2/db": "hunter2"})
	f.want(200, "DELETE", "volumes/snapshot?snapshot_id=monday", "")
	f.wantStore(map[string]string{"nomad.volumes.2/db": "hunter2"})
	f.want(200, "DELETE", "volume/csi/db", "")
	f.wantStore(nil)
}

func TestRacingCreatesKeepTheWinnersSecret(t *testing.T) {
	f := start(t)
	var group sync.WaitGroup
	won := make(chan string, 8)
	for i := range int64(cap(won)) {
		group.Go(func() {
			password := fmt.Sprint("hunter", i)
			rival := fmt.Sprintf(`{"Volumes": [{"ID": "db", "RequestedCapacityMin": 1073741824, "Parameters": {"n": "%d"}, "Secrets": {"password": %q}}]}`, i, password)
			if f.send("PUT", "volume/csi/db/create", rival).Code == http.StatusOK {
				won <- password
			}
		})
	}
	if group.Wait(); len(won) != 1 {
		t.Fatalf("%d different requests succeeded", len(won))
	}
	f.wantStore(map[string]string{dbSecret: <-won})
}

func TestSecretsNeedAStore(t *testing.T) {
	f := fixture{T: t, handler: New(memplugin.New().Open(t, manager.Config{}), Config{})}
	f.create(501, "hunter1", 1)
}
