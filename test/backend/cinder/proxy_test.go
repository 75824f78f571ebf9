//go:build backends && ceph

package cinder_test

import (
	"bytes"
	"context"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/berth-volumes/berth/test/internal/rig"
)

// Requests that tests pick out, as patterns of "METHOD PATH".
const (
	signIn         = `^POST /v3/auth/tokens$`
	getLimits      = `^GET .*/limits$`
	searchVolumes  = `^GET .*/volumes/detail$`
	createVolume   = `^POST .*/volumes$`
	deleteVolume   = `^DELETE .*/volumes/[^/]+$`
	extendVolume   = `^POST .*/volumes/[^/]+/action$`
	createSnapshot = `^POST .*/snapshots$`
	attachVolume   = `^POST .*/(os-volume_)?attachments$`
	completeAttach = `^POST .*/attachments/[^/]+/action$`
	detachVolume   = `^DELETE .*/(os-volume_)?attachments/[^/]+$`
)

// fault answers a request in the service's place. Forward passes the request on.
type fault func(w http.ResponseWriter, r *http.Request, forward func(http.ResponseWriter))

// dropReply lets the service do the work, and then cuts the connection.
func dropReply(_ http.ResponseWriter, _ *http.Request, forward func(http.ResponseWriter)) {
	forward(httptest.NewRecorder())
	panic(http.ErrAbortHandler)
}

// refuse answers with a gateway's page. The service sees nothing.
func refuse(status int) fault {
	return func(w http.ResponseWriter, _ *http.Request, _ func(http.ResponseWriter)) {
		http.Error(w, "<html>no</html>", status)
	}
}

// failAfter lets the service do the work, and then reports a failure.
func failAfter(status int) fault {
	return func(w http.ResponseWriter, r *http.Request, forward func(http.ResponseWriter)) {
		forward(httptest.NewRecorder())
		refuse(status)(w, r, nil)
	}
}

type rule struct {
	pattern *regexp.Regexp
	// times is how many more requests get the fault; negative for all.
	times int
	fault fault
}

const always = -1

// proxy stands before Keystone, Cinder and Nova, and rewrites the catalog so
// that its clients stay with it.
type proxy struct {
	keystone *httptest.Server
	catalog  *strings.Replacer

	mu    sync.Mutex
	rules []*rule
	seen  []string
}

func newProxy(t *testing.T, start func(http.Handler) *httptest.Server) *proxy {
	p := &proxy{}
	front := func(address string) *httptest.Server {
		server := start(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.serve(w, r, address) }))
		t.Cleanup(server.Close)
		return server
	}
	p.keystone = front(rig.KeystoneAddress)
	p.catalog = strings.NewReplacer(
		"http://"+rig.CinderAddress, front(rig.CinderAddress).URL,
		"http://"+rig.NovaAddress, front(rig.NovaAddress).URL)
	return p
}

func (p *proxy) authURL() string { return p.keystone.URL + "/v3" }

// inject gives the next matching requests a fault. Rules apply in their order.
func (p *proxy) inject(pattern string, times int, f fault) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, &rule{regexp.MustCompile(pattern), times, f})
}

// heal drops every rule, and fails the test if one with a count is not spent.
func (p *proxy) heal(t *testing.T) {
	t.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range p.rules {
		if r.times > 0 {
			t.Fatalf("no request got the fault for %s", r.pattern)
		}
	}
	p.rules = nil
}

// count returns how many matching requests have come.
func (p *proxy) count(pattern string) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	match := regexp.MustCompile(pattern).MatchString
	for _, request := range p.seen {
		if match(request) {
			n++
		}
	}
	return n
}

func (p *proxy) faultFor(request string) fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = append(p.seen, request)
	for _, r := range p.rules {
		if r.times != 0 && r.pattern.MatchString(request) {
			r.times--
			return r.fault
		}
	}
	return nil
}

func (p *proxy) serve(w http.ResponseWriter, r *http.Request, address string) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	forward := func(w http.ResponseWriter) {
		// As at a real gateway, the work goes on when the client is gone.
		out := r.Clone(context.Background())
		out.URL.Scheme, out.URL.Host, out.RequestURI, out.Close = "http", address, "", true
		if out.Body = nil; len(body) > 0 {
			out.Body = io.NopCloser(bytes.NewReader(body))
		}
		reply, err := http.DefaultTransport.RoundTrip(out)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadGateway)
			return
		}
		defer reply.Body.Close()
		text, _ := io.ReadAll(reply.Body) // a short reply fails at the client
		maps.Copy(w.Header(), reply.Header)
		w.Header().Del("Content-Length")
		w.WriteHeader(reply.StatusCode)
		_, _ = p.catalog.WriteString(w, string(text))
	}
	if f := p.faultFor(r.Method + " " + r.URL.Path); f != nil {
		f(w, r, forward)
	} else {
		forward(w)
	}
}
