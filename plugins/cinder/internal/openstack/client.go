// Package openstack wraps the calls of Gophercloud that the plugin needs. It
// signs in, retries what is safe to repeat, and gives each error a class and
// one line that holds no secret.
package openstack

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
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

// call describes one request.
type call struct {
	name string
	to   service
	kind callKind
}

// callKind says what a request can do to the cloud.
type callKind int

const (
	reads callKind = iota
	// writes is harmless to repeat, and writesOnce could do its work twice.
	writes
	writesOnce
)

// sender makes a request with one of Gophercloud's typed calls.
type sender func(context.Context, *gophercloud.ServiceClient) error

// do makes the call, and repeats it where that is safe.
func (c *Client) do(ctx context.Context, r call, send sender) error {
	var last error
	start, attempt := time.Now(), 0
	_, err := backoff.Retry(ctx, func() (none struct{}, _ error) {
		attempt++
		var failed *requestError
		if last = c.try(ctx, r, send); !errors.As(last, &failed) {
			return none, backoff.Permanent(last)
		}
		if ctx.Err() != nil {
			failed.class, failed.transient = errors.Join(volume.ErrUnavailable, ctx.Err()), false
		}
		silent := failed.network && attempt > 1 && time.Since(start) > dialTimeout
		switch {
		case !failed.transient || failed.mayHaveRun && r.kind == writesOnce:
			return none, backoff.Permanent(last)
		case attempt == attempts || silent || failed.retryAfter > maxRetryAfter:
			failed.transient = false // This spares the caller a round of retries of its own.
			return none, backoff.Permanent(last)
		case failed.retryAfter > 0:
			return none, &backoff.RetryAfterError{Duration: failed.retryAfter}
		}
		return none, last
	}, backoff.WithMaxElapsedTime(0), backoff.WithBackOff(&backoff.ExponentialBackOff{InitialInterval: firstBackoff, Multiplier: 2, MaxInterval: maxRetryAfter}))
	if !errors.Is(err, last) { // The context ended during a pause.
		return fmt.Errorf("%w: %w", last, ctx.Err())
	}
	return err
}

// try makes the request, and makes it again with a new token if the old one is rejected.
func (c *Client) try(ctx context.Context, r call, send sender) error {
	var stale *session
	for {
		s, err := c.currentSession(ctx, stale)
		if err != nil {
			return err
		}
		if err = c.send(ctx, s, r, send); stale != nil || !hasStatus(err, http.StatusUnauthorized) {
			return err
		}
		stale = s
	}
}

// send makes one request, and notes whether the service may have acted on it.
func (c *Client) send(ctx context.Context, s *session, r call, send sender) (err error) {
	endpoint, err := s.endpoint(r.to)
	if err != nil {
		return err
	}
	done := c.observe(r.name)
	defer func() { done(err) }()
	var connected atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { connected.Store(true) }})
	err = send(ctx, &gophercloud.ServiceClient{ProviderClient: s.provider, Endpoint: endpoint, Type: r.to.types[0], Microversion: r.to.microversion})
	mayHaveRun := true
	if err != nil {
		failed := s.explain(r.to, err)
		failed.unanswered = failed.status == 0 && connected.Load() ||
			failed.status == http.StatusBadGateway || failed.status == http.StatusGatewayTimeout
		failed.mayHaveRun = failed.unanswered || failed.status >= http.StatusInternalServerError || isSuccess(failed.status)
		err, mayHaveRun = failed, failed.mayHaveRun
	}
	if mayHaveRun && r.kind != reads {
		NoteEffect(ctx)
	}
	return err
}

func (c *Client) observe(name string) (done func(error)) {
	event, start := volume.Event{Kind: volume.EventBackend, Name: name}, time.Now()
	c.config.Observe(event)
	return func(err error) {
		event.Done, event.Duration, event.Err = true, time.Since(start), err
		c.config.Observe(event)
	}
}

// act makes a call whose reply is not read. Gophercloud expects one status of
// each call, but any success will do.
func (c *Client) act(ctx context.Context, r call, send sender) error {
	return c.do(ctx, r, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		err := send(ctx, api)
		if reply, ok := errors.AsType[gophercloud.ErrUnexpectedResponseCode](err); ok && isSuccess(reply.Actual) {
			return nil
		}
		return err
	})
}

// fetch makes a call that returns one thing. Gophercloud reads a reply of {}
// as a zero value, which must not pass for a result.
func fetch[T any](ctx context.Context, c *Client, r call, send func(context.Context, *gophercloud.ServiceClient) (*T, error)) (result T, _ error) {
	err := c.do(ctx, r, func(ctx context.Context, api *gophercloud.ServiceClient) error {
		reply, err := send(ctx, api)
		if err != nil {
			return err
		} else if reply == nil || reflect.ValueOf(*reply).IsZero() {
			return errEmptyReply
		}
		result = *reply
		return nil
	})
	return result, err
}
