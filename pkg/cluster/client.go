package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Etcd is a connection to a cluster's etcd. Its methods other than Close serve
// the manager, and are not for other callers.
type Etcd struct {
	config Config
	tls    *tls.Config

	mu     sync.Mutex
	client *clientv3.Client
	closed bool
}

// New checks the configuration. It connects on first use, so that a node starts
// and keeps its mounts while etcd is down.
func New(config Config) (*Etcd, error) {
	secure, err := config.complete()
	if err != nil {
		return nil, err
	}
	e := &Etcd{config: config}
	if secure {
		if e.tls, err = config.loadTLS(); err != nil {
			return nil, err
		}
	}
	return e, nil
}

// Close ends the connection.
func (e *Etcd) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	client := e.client
	if e.client, e.closed = nil, true; client == nil {
		return nil
	}
	if err := client.Close(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// connect returns the client. Signing in needs the network, so it happens
// outside the lock, and of two that race the first is kept.
func (e *Etcd) connect(ctx context.Context) (*clientv3.Client, error) {
	e.mu.Lock()
	client, closed := e.client, e.closed
	e.mu.Unlock()
	if closed {
		return nil, errors.New("the connection is closed")
	} else if client != nil {
		return client, nil
	}
	client, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	e.mu.Lock()
	kept := e.client == nil && !e.closed
	if kept {
		e.client = client
	}
	e.mu.Unlock()
	if !kept {
		_ = client.Close()
		return e.connect(ctx)
	}
	return client, nil
}

// discard retires a client that etcd refuses, so that the next one reads the
// password anew. Requests that are under way on it have time to end.
func (e *Etcd) discard(client *clientv3.Client) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if client != nil && e.client == client {
		e.client = nil
		time.AfterFunc(e.config.Timeout, func() { _ = client.Close() })
	}
}

// Like every failure to reach etcd, these leave mounted volumes working.
var (
	errNoPassword = volume.Errorf(volume.ErrUnavailable, "no password for etcd")
	refusals      = []error{rpctypes.ErrAuthFailed, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty, errStaleToken}
)

// errStaleToken says that etcd has turned a request away unread, as it no longer
// knows the client's token.
var errStaleToken = errors.New("the sign-in has expired")

// noRenewal hides a stale token from etcd's client. That would sign in again
// with the token attached, which etcd 3.4 refuses, and so on without end.
func noRenewal(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if errors.Is(rpctypes.Error(err), rpctypes.ErrInvalidAuthToken) {
		return errStaleToken
	}
	return err
}

func (e *Etcd) dial(ctx context.Context) (*clientv3.Client, error) {
	config := clientv3.Config{
		Endpoints: e.config.Endpoints, TLS: e.tls, Logger: zap.NewNop(),
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: e.config.Timeout,
		DialOptions: []grpc.DialOption{
			// gRPC's own backoff grows to two minutes, which would outlast an outage.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: e.config.Timeout,
			}),
			grpc.WithChainUnaryInterceptor(noRenewal, noteCause),
		},
	}
	if e.config.User != "" {
		secret, err := e.config.Secrets(ctx, e.config.Secret)
		if err != nil {
			return nil, volume.Errorf(errNoPassword, "cannot sign in to etcd: %v", err)
		}
		config.Username, config.Password, config.DialTimeout = e.config.User, secret["password"], e.config.Timeout
		if config.Password == "" {
			return nil, volume.Errorf(errNoPassword, "cannot sign in to etcd: secret %q has no entry named password", e.config.Secret)
		}
	}
	return clientv3.New(config)
}

type causeKey struct{}

// noteCause keeps gRPC's own error, which says why a connection failed. etcd's
// client reports only that the deadline passed.
func noteCause(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if cause, ok := ctx.Value(causeKey{}).(*atomic.Pointer[string]); ok && err != nil {
		cause.Store(new(status.Convert(err).Message()))
	}
	return err
}

// request runs one request under the timeout, and classes its error.
func request[T any](ctx context.Context, e *Etcd, send func(context.Context, *clientv3.Client) (T, error)) (reply T, err error) {
	var cause atomic.Pointer[string]
	bounded, cancel := context.WithTimeout(context.WithValue(ctx, causeKey{}, &cause), e.config.Timeout)
	defer cancel()
	var client *clientv3.Client
	attempt := func() {
		if client, err = e.connect(bounded); err == nil {
			// A member that is cut off from its leader then says so at once.
			reply, err = send(clientv3.WithRequireLeader(bounded), client)
		}
	}
	if attempt(); errors.Is(err, errStaleToken) {
		e.discard(client)
		attempt()
	}
	where := strings.Join(e.config.Endpoints, ", ")
	switch {
	case err == nil:
		return reply, nil
	case ctx.Err() != nil:
		return reply, volume.Errorf(volume.ErrUnavailable, "gave up waiting for etcd at %s: %w", where, ctx.Err())
	case errors.Is(err, errNoPassword):
		return reply, err
	case slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(rpctypes.Error(err), refusal) }):
		e.discard(client)
		return reply, volume.Errorf(volume.ErrUnavailable, "etcd at %s refuses this node: %v: check the user, its password, and its rights on %s", where, err, e.config.Prefix)
	}
	why := err.Error()
	if noted := cause.Load(); noted != nil {
		why = *noted
	}
	return reply, volume.Errorf(volume.ErrUnavailable, "etcd at %s is unavailable: %s: mounted volumes keep working; try again when it is back", where, why)
}
