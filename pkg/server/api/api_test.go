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
