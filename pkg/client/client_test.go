package client_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/client"
	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/api"
	"github.com/berth-volumes/berth/pkg/volume"
)

var (
	db      = manager.ProvisionRequest{Name: "db", Size: 1 << 30}
	classes = []error{
		volume.ErrInvalid, volume.ErrNotFound, volume.ErrConflict, volume.ErrInUse, volume.ErrUnsupported,
		volume.ErrUnavailable, volume.ErrNeedsRepair, volume.ErrFenced, volume.ErrNoSpace, volume.ErrNoEffect,
		context.Canceled, context.DeadlineExceeded,
	}
)

func listen(t *testing.T) *net.UnixListener {
	t.Helper()
	t.Chdir(t.TempDir()) // a socket's path must be short
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: "s"})
	check(t, err)
	return listener
}

func connect(t *testing.T, handler http.Handler) *client.Client {
	t.Helper()
	server := &httptest.Server{Listener: listen(t), Config: &http.Server{Handler: handler}}
	server.Start()
	t.Cleanup(server.Close)
	c, err := client.Open(t.Context(), client.Config{Address: "unix://s"})
	check(t, err)
	return c
}

// stub connects to an agent that answers everything but Node with handler.
func stub(t *testing.T, handler http.HandlerFunc) *client.Client {
	mux := http.NewServeMux()
	mux.HandleFunc("/api/v1/Node", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") })
	mux.Handle("/", handler)
	return connect(t, mux)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sameError(t *testing.T, what string, got, want error) {
	t.Helper()
	if (got == nil) != (want == nil) || got != nil && got.Error() != want.Error() {
		t.Errorf("%s: got error %v, want %v", what, got, want)
	}
	for _, class := range classes {
		if errors.Is(got, class) != errors.Is(want, class) {
			t.Errorf("%s: %q differs from the original in class %q", what, got, class)
		}
	}
}

// A zero request changes nothing, so both sides must answer it alike.
func TestHasTheManagersMethods(t *testing.T) {
	m := memplugin.New().Open(t, manager.Config{})
	_, err := m.Provision(t.Context(), db)
	check(t, err)
	handler, called := api.New(m), make(chan string, 1)
	c := connect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		called <- filepath.Base(r.URL.Path)
		handler.ServeHTTP(w, r)
	}))
	if <-called; c.Node() != m.Node() || c.Root() != m.Root() {
		t.Errorf("node %q and root %q, want %q and %q", c.Node(), c.Root(), m.Node(), m.Root())
	}
	for method, local := range reflect.ValueOf(m).Methods() {
		name := method.Name
		if name == "Run" || name == "Reconfigure" {
			continue
		}
		remote := reflect.ValueOf(c).MethodByName(name)
		if !remote.IsValid() || remote.Type() != local.Type() {
			t.Errorf("the client lacks %s %s", name, local.Type())
			continue
		}
		if local.Type().NumOut() == 1 { // the streams have tests of their own
			continue
		}
		args := []reflect.Value{reflect.ValueOf(t.Context()), reflect.Zero(local.Type().In(1))}
		want, got := local.Call(args), remote.Call(args)
		if route := <-called; route != name {
			t.Errorf("%s called the route %s", name, route)
		}
		gotErr, _ := got[1].Interface().(error)
		wantErr, _ := want[1].Interface().(error)
		sameError(t, name, gotErr, wantErr)
		gotJSON, _ := json.Marshal(got[0].Interface())
		wantJSON, _ := json.Marshal(want[0].Interface())
		if string(gotJSON) != string(wantJSON) {
			t.Errorf("%s: got %s, want %s", name, gotJSON, wantJSON)
		}
	}
}

func TestKeepsEveryErrorClass(t *testing.T) {
	backend := memplugin.New()
	m := backend.Open(t, manager.Config{})
	c := connect(t, api.New(m))
	request := manager.ImportRequest{Name: "db", Handle: "h"}
	for _, class := range append(classes, io.EOF, errors.Join(volume.ErrInUse, volume.ErrNoSpace)) {
		backend.Inject("Validate", func(context.Context) error { return volume.Errorf(class, "a <cause>\nin two \"lines\"") })
		_, want := m.Import(t.Context(), request)
		_, got := c.Import(t.Context(), request)
		if !strings.Contains(want.Error(), "<cause>") {
			t.Fatalf("the fault was not reached: %v", want)
		}
		sameError(t, class.Error(), got, want)
	}
}

func TestKeepsRemediesAndNamesNoCommand(t *testing.T) {
	backend := memplugin.New()
	m := backend.Open(t, manager.Config{})
	repair := volume.Remedy{Action: volume.DoRepair, Volume: "db"}
	backend.Inject("Validate", func(context.Context) error { return volume.Errorf(volume.ErrNeedsRepair, "damaged: %v", repair) })
	request := manager.ImportRequest{Name: "db", Handle: "h"}
	_, want := m.Import(t.Context(), request)
	_, got := connect(t, api.New(m)).Import(t.Context(), request)
	sameError(t, "Import", got, want)
	_, noAgent := client.Open(t.Context(), client.Config{Address: "unix://missing"})
	for err, remedy := range map[error]volume.Remedy{got: repair, noAgent: {Action: volume.DoStartAgent}} {
		if !slices.Contains(volume.Remedies(err), remedy) || strings.Contains(err.Error(), "berth ") {
			t.Errorf("got %q with %v, want the remedy %v", err, volume.Remedies(err), remedy)
		}
	}
}

func TestKeepsWarnings(t *testing.T) {
	backend := memplugin.New()
	const text = "café \"x\"\r\nnext"
	backend.Inject("Provision", func(ctx context.Context) error {
		volume.Warn(ctx, text)
		return volume.ErrInvalid
	})
	var heard []string
	ctx := volume.WithWarnings(t.Context(), func(text string) { heard = append(heard, text) })
	if _, err := connect(t, api.New(backend.Open(t, manager.Config{}))).Provision(ctx, db); err == nil || !slices.Equal(heard, []string{text}) {
		t.Errorf("heard %q beside the error %v", heard, err)
	}
}

func TestKeepsTheErrorOfAProblem(t *testing.T) {
	backend := memplugin.New()
	m := backend.Open(t, manager.Config{})
	drain := volume.Remedy{Action: volume.DoDrain}
	backend.Inject("List", func(context.Context) error { return volume.Errorf(volume.ErrUnavailable, "down: %v", drain) })
	want, err := m.Discover(t.Context(), manager.DiscoverRequest{})
	check(t, err)
	got, err := connect(t, api.New(m)).Discover(t.Context(), manager.DiscoverRequest{})
	if err != nil || len(got.Failed) != 1 || !slices.Contains(volume.Remedies(got.Failed[0].Err), drain) {
		t.Fatalf("got %+v, %v", got, err)
	}
	sameError(t, "Discover", got.Failed[0].Err, want.Failed[0].Err)
}

func TestKeepsTheResultOfAFailure(t *testing.T) {
	backend := memplugin.New()
	c := connect(t, api.New(backend.Open(t, manager.Config{})))
	for _, name := range []string{"a", "b"} {
		_, err := c.Provision(t.Context(), manager.ProvisionRequest{Name: name, Size: 1 << 30})
		check(t, err)
		_, err = c.SetUp(t.Context(), manager.SetUpRequest{Volume: name, Workload: "web"})
		check(t, err)
	}
	outcomes := make(chan error, 1)
	outcomes <- volume.ErrInUse
	close(outcomes)
	backend.Inject("TearDown", func(context.Context) error { return <-outcomes })
	result, err := c.TearDown(t.Context(), manager.TearDownRequest{Workload: "web"})
	if !errors.Is(err, volume.ErrInUse) || result.Released == 0 {
		t.Errorf("got %+v and %v, want a released claim and a busy one", result, err)
	}
}

func TestCancelReachesThePlugin(t *testing.T) {
	backend := memplugin.New()
	c := connect(t, api.New(backend.Open(t, manager.Config{})))
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{}, 1)
	backend.Inject("Validate", func(ctx context.Context) error {
		cancel()
		<-ctx.Done()
		ended <- struct{}{}
		return ctx.Err()
	})
	if _, err := c.Import(ctx, manager.ImportRequest{Name: "db", Handle: "h"}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want a cancellation", err)
	}
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Error("the plugin's call goes on")
	}
}

func TestDeadline(t *testing.T) {
	timeouts := make(chan string, 2)
	c := stub(t, func(w http.ResponseWriter, r *http.Request) {
		timeouts <- r.Header.Get("Berth-Timeout")
		if _, _ = io.ReadAll(r.Body); r.URL.Path == "/api/v1/Get" {
			<-r.Context().Done()
		}
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
	defer cancel()
	_, _ = c.List(ctx, manager.ListRequest{})
	if timeout, _ := time.ParseDuration(<-timeouts); timeout < 50*time.Minute || timeout > time.Hour {
		t.Errorf("the agent was given %v of an hour", timeout)
	}
	ctx, cancel = context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := c.Get(ctx, manager.GetRequest{}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("with a silent agent: got %v, want the deadline's error", err)
	}
}

func TestRefusesWhatCannotBeSent(t *testing.T) {
	c := connect(t, api.New(memplugin.New().Open(t, manager.Config{})))
	for text, want := range map[string]string{
		"/mnt/caf\xe9":             "not UTF-8",
		strings.Repeat("x", 8<<20): "larger than 1 MiB",
		"\ufffd and \\ufffd":       "no volume", // valid text, which reaches the plugin
	} {
		if _, err := c.Import(t.Context(), manager.ImportRequest{Name: "db", Handle: text}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", text, err, want)
		}
	}
}

func TestNoAgent(t *testing.T) {
	dead := listen(t)
	dead.SetUnlinkOnClose(false)
	check(t, dead.Close())
	for _, address := range []string{"unix://s", "unix://missing", "/dev/null"} {
		_, err := client.Open(t.Context(), client.Config{Address: address})
		if !errors.Is(err, client.ErrNoAgent) || !errors.Is(err, volume.ErrUnavailable) || errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%s: got %v, want ErrNoAgent", address, err)
		}
	}
}

func TestLostAgentIsNotNoAgent(t *testing.T) {
	c := stub(t, func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) })
	_, err := c.Provision(t.Context(), db)
	if !errors.Is(err, volume.ErrUnavailable) || errors.Is(err, client.ErrNoAgent) || !strings.Contains(err.Error(), "may have taken effect") {
		t.Errorf("got %v", err)
	}
}

func TestTLS(t *testing.T) {
	handler := api.New(memplugin.New().Open(t, manager.Config{}))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer sesame" {
			http.Error(w, "wrong token", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	trust := &tls.Config{RootCAs: x509.NewCertPool()}
	trust.RootCAs.AddCert(server.Certificate())

	c, err := client.Open(t.Context(), client.Config{Address: server.URL + "/", Token: "sesame", TLS: trust})
	check(t, err)
	defer c.Close()
	_, err = c.Provision(t.Context(), db)
	check(t, err)

	host := server.Listener.Addr().String()
	for config, want := range map[client.Config]string{
		{Address: server.URL, TLS: trust}:            "401 Unauthorized: wrong token",
		{Address: server.URL, Token: "sesame"}:       "check the certificates",
		{Address: "http://" + host, Token: "sesame"}: "address must be",
		{Address: "https://me:sesame@" + host}:       "address must be",
		{Address: host}:                              "address must be",
		{}:                                           "address must be",
	} {
		_, err := client.Open(t.Context(), config)
		if !errors.Is(err, volume.ErrInvalid) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%q: got %v, want %q", config.Address, err, want)
		}
	}
}
