// Package api serves a manager over HTTP. Each method of the manager is a
// route, POST /api/v1/METHOD, that takes its request and returns its result as
// JSON. GET /api/v1/openapi.yaml describes them, and package client calls them.
package api

import (
	"context"
	_ "embed"
	"encoding/json"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/wire"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/internal/httpio"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Prefix begins the path of every route.
const Prefix = "/api/"

//go:embed openapi.yaml
var description []byte

// New returns the API of m. Whoever can reach the handler can mount over any
// empty directory of the node, so the caller must see to authentication.
func New(m *manager.Manager) http.Handler {
	return routes{
		"Provision":       provision(m),
		"Import":          call(m.Import),
		"SetUp":           call(m.SetUp),
		"TearDown":        call(m.TearDown),
		"Drain":           call(m.Drain),
		"Delete":          call(m.Delete),
		"Forget":          call(m.Forget),
		"Wipe":            call(m.Wipe),
		"Repair":          call(m.Repair),
		"Expand":          call(m.Expand),
		"Update":          call(m.Update),
		"Cancel":          call(m.Cancel),
		"Detach":          call(m.Detach),
		"CreateSnapshot":  call(m.CreateSnapshot),
		"DeleteSnapshot":  call(m.DeleteSnapshot),
		"ListSnapshots":   call(m.ListSnapshots),
		"Get":             call(m.Get),
		"List":            call(m.List),
		"ListClaims":      call(m.ListClaims),
		"Discover":        call(m.Discover),
		"Capacity":        call(m.Capacity),
		"ListPlugins":     call(m.ListPlugins),
		"CheckNode":       call(m.CheckNode),
		"Health":          call(m.Health),
		"Recover":         call(m.Recover),
		"Sync":            call(m.Sync),
		"Rename":          call(m.Rename),
		"Undelete":        call(m.Undelete),
		"Rollback":        call(m.Rollback),
		"Move":            call(m.Move),
		"CreateSnapshots": call(m.CreateSnapshots),
		"ListNodes":       call(m.ListNodes),
		"DetachAll":       call(m.DetachAll),
		"RemoveNode":      call(m.RemoveNode),
		"Watch":           lines(m.Watch),
		"Events":          lines(m.Events),
		"Export":          export(m),
		"Node": call(func(context.Context, struct{}) (wire.NodeResult, error) {
			return wire.NodeResult{Node: m.Node(), Root: m.Root()}, nil
		}),
	}
}

// routes holds the handler of each method.
type routes map[string]http.HandlerFunc

func (all routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, wire.Prefix)
	serve, method := all[name], http.MethodPost
	if name == "openapi.yaml" {
		serve, method = describe, http.MethodGet
	}
	switch {
	case serve == nil:
		// Not ErrNotFound, which would tell a newer client that a volume is absent.
		err := volume.Errorf(volume.ErrUnsupported, "this agent has no route %.80q: %sopenapi.yaml lists those it has", r.URL.Path, wire.Prefix)
		httpio.Reply(w, http.StatusNotFound, wire.NewFailure(err))
	case r.Method != method:
		fail(w, httpio.WrongMethod(w, r, method), nil)
	default:
		serve(w, r)
	}
}

func describe(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/yaml")
	_, _ = w.Write(description)
}

// run serves a request whose body has been read, with the context that its call gets.
func run(w http.ResponseWriter, r *http.Request, serve func(context.Context, *response)) {
	ctx := manager.WithCaller(r.Context(), "api", httpio.Caller(r))
	if text := r.Header.Get(wire.TimeoutHeader); text != "" {
		timeout, err := time.ParseDuration(text)
		if err != nil {
			fail(w, volume.Errorf(volume.ErrInvalid, "header %s is not a duration such as 30s", wire.TimeoutHeader), nil)
			return
		}
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	out := &response{ResponseWriter: w}
	serve(volume.WithWarnings(ctx, out.warnings.Add), out)
}

// route is [run] for a body of JSON.
func route[Request any](serve func(context.Context, *response, Request)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := httpio.Decode(w, r, &request); err != nil {
			fail(w, err, nil)
			return
		}
		run(w, r, func(ctx context.Context, w *response) { serve(ctx, w, request) })
	}
}

func call[Request, Result any](method func(context.Context, Request) (Result, error)) http.HandlerFunc {
	return route(func(ctx context.Context, w *response, request Request) { w.reply(method(ctx, request)) })
}

// response sends a call's warnings with its header.
type response struct {
	http.ResponseWriter
	warnings wire.Warnings
	begun    bool
}

func (w *response) WriteHeader(status int) {
	for _, text := range w.warnings.All() {
		w.Header().Add(wire.WarningHeader, strconv.QuoteToASCII(text))
	}
	w.begun = true
	w.ResponseWriter.WriteHeader(status)
}

func (w *response) reply(result any, err error) {
	switch {
	case err == nil:
		httpio.Reply(w, http.StatusOK, wire.Reply(result))
	case reflect.ValueOf(result).IsZero():
		fail(w, err, nil)
	default:
		partial, _ := json.Marshal(wire.Reply(result)) // plain data
		fail(w, err, partial)
	}
}

func fail(w http.ResponseWriter, err error, partial json.RawMessage) {
	failure := wire.NewFailure(err)
	failure.Result = partial
	httpio.Reply(w, httpio.Status(err), failure)
}
