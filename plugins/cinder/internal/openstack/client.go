// Package openstack makes the few calls of Cinder and Nova that the plugin
// needs. It signs in, retries what is safe to repeat, and gives each error a
// class and one line that holds no secret.
package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/gophercloud/gophercloud/v2"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	attempts      = 5
	firstBackoff  = 200 * time.Millisecond
	maxRetryAfter = 30 * time.Second
	dialTimeout   = 10 * time.Second
	// idleTimeout is below Apache's five seconds: a POST on a connection that
	// the server is closing has an unknown outcome.
	idleTimeout = 4 * time.Second
)

// Config is the argument of [NewClient]. Every field is required.
type Config struct {
	// Credentials is called for each sign-in.
	Credentials func(context.Context) (Credentials, error)
	// Timeout limits one HTTP request.
	Timeout time.Duration
	Observe func(volume.Event)
}

// Client speaks to one project of one cloud. It is safe for concurrent use.
type Client struct {
	config    Config
	signingIn chan struct{}
	session   atomic.Pointer[session]
}

// NewClient returns a client that signs in with its first call.
func NewClient(config Config) *Client {
	return &Client{config: config, signingIn: make(chan struct{}, 1)}
}

// Close drops the idle connections.
func (c *Client) Close() {
	if s := c.session.Load(); s != nil {
		s.provider.HTTPClient.CloseIdleConnections()
	}
}

// call is one request. Body and reply are JSON, and may be nil.
type call struct {
	name         string
	to           service
	method, path string
	body, reply  any
	// once says that a repeat could do the work twice.
	once bool
}

// do makes the call, with a new token if need be, and repeats it where that is safe.
func (c *Client) do(ctx context.Context, r call) error {
	var stale *session
	start := time.Now()
	for attempt := 1; ; attempt++ {
		s, err := c.currentSession(ctx, stale)
		mayHaveRun := false
		if err == nil {
			mayHaveRun, err = c.send(ctx, s, r)
			if stale == nil && hasStatus(err, http.StatusUnauthorized) {
				stale = s
				continue
			}
		}
		if mayHaveRun && r.method != http.MethodGet {
			NoteEffect(ctx)
		}
		var failed *requestError
		if !errors.As(err, &failed) {
			return err
		}
		if ctx.Err() != nil {
			failed.class, failed.transient = errors.Join(volume.ErrUnavailable, ctx.Err()), false
		}
		if !failed.transient || mayHaveRun && r.once {
			return err
		}
		silent := failed.network && attempt > 1 && time.Since(start) > dialTimeout
		if attempt >= attempts || silent || failed.retryAfter > maxRetryAfter {
			failed.transient = false // spares the caller a round of retries of its own
			return err
		}
		if stop := Sleep(ctx, max(firstBackoff<<(attempt-1), failed.retryAfter)); stop != nil {
			return fmt.Errorf("%w: %w", err, stop)
		}
	}
}

// send makes one request, and reports whether the service may have acted on it.
func (c *Client) send(ctx context.Context, s *session, r call) (mayHaveRun bool, err error) {
	base, err := s.endpoint(r.to)
	if err != nil {
		return false, err
	}
	done := c.observe(r.name)
	defer func() { done(err) }()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	_, err = s.provider.Request(ctx, r.method, base+r.path, &gophercloud.RequestOpts{ //nolint:bodyclose // Request closes it
		JSONBody:     r.body,
		JSONResponse: r.reply,
		OkCodes:      []int{http.StatusOK, http.StatusAccepted, http.StatusNoContent},
		MoreHeaders:  map[string]string{"OpenStack-API-Version": r.to.version},
	})
	if err == nil {
		return true, nil
	}
	failed := s.explain(r.to, err)
	failed.unanswered = failed.status == 0 && connected.Load() ||
		failed.status == http.StatusBadGateway || failed.status == http.StatusGatewayTimeout
	return failed.unanswered || failed.status >= http.StatusInternalServerError, failed
}

func (c *Client) observe(name string) (done func(error)) {
	event, start := volume.Event{Kind: volume.EventBackend, Name: name}, time.Now()
	c.config.Observe(event)
	return func(err error) {
		event.Done, event.Duration, event.Err = true, time.Since(start), err
		c.config.Observe(event)
	}
}

// fetch makes a call whose reply is {key: T}. A reply without the key is an
// error, and never an empty result.
func fetch[T any](ctx context.Context, c *Client, r call, key string) (T, error) {
	reply := envelope[T]{key: key}
	r.reply = &reply
	err := c.do(ctx, r)
	return reply.value, err
}

// Sleep waits for the given time, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
