package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"

	"github.com/berth-volumes/berth/pkg/volume"
)

// member is the connection to one endpoint. Each has a client of its own, because
// one client for all keeps sending its share of requests to a member that is cut off.
type member struct {
	etcd     *Etcd
	endpoint string

	mu     sync.Mutex
	client *clientv3.Client
	closed bool
}

var (
	errClosed     = volume.Errorf(volume.ErrUnavailable, "the connection to etcd is closed")
	errNoPassword = volume.Errorf(volume.ErrUnavailable, "no password for etcd")
	// errStaleToken says that etcd has turned a request away unread, as it no
	// longer knows the client's token.
	errStaleToken = errors.New("the sign-in has expired")
)

// sender makes one request with a member's client.
type sender[T any] func(context.Context, *clientv3.Client) (T, error)

// ask sends a request to one member, which carries it out at most once.
func ask[T any](ctx context.Context, m *member, send sender[T]) (reply T, err error) {
	for range 2 {
		var client *clientv3.Client
		if client, err = m.connect(ctx); err == nil {
			// A member that knows it has no leader then says so at once.
			reply, err = send(clientv3.WithRequireLeader(ctx), client)
		}
		if refused(err) {
			m.discard(client)
		}
		if !errors.Is(err, errStaleToken) && !errors.Is(err, rpctypes.ErrUserEmpty) {
			break
		}
	}
	return reply, err
}

func (m *member) close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	client := m.client
	if m.client, m.closed = nil, true; client == nil {
		return nil
	}
	if err := client.Close(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

// connect returns the client. Signing in needs the network, so it happens
// outside the lock, and of two that race the first is kept.
func (m *member) connect(ctx context.Context) (*clientv3.Client, error) {
	m.mu.Lock()
	client, closed := m.client, m.closed
	m.mu.Unlock()
	if closed {
		return nil, errClosed
	} else if client != nil {
		return client, nil
	}
	client, err := m.dial(ctx)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	kept := m.client == nil && !m.closed
	if kept {
		m.client = client
	}
	m.mu.Unlock()
	if !kept {
		_ = client.Close()
		return m.connect(ctx)
	}
	return client, nil
}

// discard retires a client that etcd refuses, so that the next one reads the
// password anew. Requests that are under way on it have time to end.
func (m *member) discard(client *clientv3.Client) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if client != nil && m.client == client {
		m.client = nil
		m.etcd.clock.AfterFunc(m.etcd.config.Timeout, func() { _ = client.Close() })
	}
}

func (m *member) dial(ctx context.Context) (*clientv3.Client, error) {
	settings := &m.etcd.config
	config := clientv3.Config{
		Endpoints: []string{m.endpoint}, TLS: m.etcd.tls, Logger: zap.NewNop(),
		MaxUnaryRetries:   1, // which means one try
		DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: settings.Timeout,
		DialOptions: []grpc.DialOption{
			// gRPC's own backoff grows to two minutes, which would outlast an outage.
			grpc.WithConnectParams(grpc.ConnectParams{
				Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
				MinConnectTimeout: settings.Timeout,
			}),
			grpc.WithChainUnaryInterceptor(failAtOnce),
		},
	}
	if settings.User != "" {
		secret, err := settings.Secrets(ctx, settings.Secret)
		if err != nil {
			return nil, volume.Errorf(errNoPassword, "cannot sign in to etcd: %v", err)
		}
		config.Username, config.Password, config.DialTimeout = settings.User, secret["password"], settings.Timeout
		if config.Password == "" {
			return nil, volume.Errorf(errNoPassword, "cannot sign in to etcd: secret %q has no entry named password", settings.Secret)
		}
	}
	return clientv3.New(config)
}

// failAtOnce keeps etcd's client from waiting for a member that is down. It also
// hides a stale token from that client, which would sign in again with the token
// attached. etcd 3.4 refuses that, and so on without end.
func failAtOnce(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, reply, conn, append(options, grpc.WaitForReady(false))...)
	if known := rpctypes.Error(err); errors.Is(known, rpctypes.ErrInvalidAuthToken) || errors.Is(known, rpctypes.ErrAuthOldRevision) {
		return errStaleToken
	}
	return err
}
