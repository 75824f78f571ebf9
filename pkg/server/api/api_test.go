package api

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/internal/wire"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func TestFailures(t *testing.T) {
	backend := memplugin.New()
	backend.Inject("Validate", func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	handler := New(backend.Open(t, manager.Config{}))
	for _, c := range []struct {
		method, route, timeout, body string
		status                       int
		class                        string
	}{
		{"POST", "Get", "", `{"volume": "db"}`, http.StatusNotFound, "not-found"},
		{"POST", "Teleport", "", `{}`, http.StatusNotFound, "unsupported"},
		{"GET", "Drain", "", ``, http.StatusMethodNotAllowed, "invalid"},
		{"POST", "openapi.yaml", "", ``, http.StatusMethodNotAllowed, "invalid"},
		{"POST", "List", "soon", ``, http.StatusBadRequest, "invalid"},
		{"POST", "Import", "20ms", `{"name": "db", "handle": "h"}`, http.StatusGatewayTimeout, "deadline-exceeded"},
	} {
		request, reply := httptest.NewRequest(c.method, wire.Prefix+c.route, strings.NewReader(c.body)), httptest.NewRecorder()
		request.Header.Set(wire.TimeoutHeader, c.timeout)
		handler.ServeHTTP(reply, request)
		var failure wire.Failure
		if err := json.Unmarshal(reply.Body.Bytes(), &failure); err != nil || reply.Code != c.status || !slices.Contains(failure.Classes, c.class) {
			t.Errorf("%s %s: got %d %s, want %d of class %s", c.method, c.route, reply.Code, reply.Body, c.status, c.class)
		}
	}
}

func TestFailureWordsItsRemedies(t *testing.T) {
	backend := memplugin.New()
	backend.Inject("Validate", func(context.Context) error {
		return volume.Errorf(volume.ErrNeedsRepair, "damaged: %v", volume.Remedy{Action: volume.DoRepair, Volume: "db"})
	})
	reply := httptest.NewRecorder()
	New(backend.Open(t, manager.Config{})).ServeHTTP(reply, httptest.NewRequest(http.MethodPost, wire.Prefix+"Import", strings.NewReader(`{"name": "db", "handle": "h"}`)))
	for _, want := range []string{"damaged: run `berth repair db`", `damaged: repair volume \"db\"`, `"remedies":[{"action":"repair","volume":"db"}`} {
		if !strings.Contains(reply.Body.String(), want) {
			t.Errorf("got %s, want %s", reply.Body, want)
		}
	}
}
