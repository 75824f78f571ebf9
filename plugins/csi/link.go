package csi

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sync/singleflight"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	dialTimeout = 3 * time.Second
	// maxReply has room for a driver that lists all its volumes on one page.
	maxReply = 64 << 20
)

// services says what is expected of an endpoint.
type services struct{ node, controller bool }

// link is the way to one endpoint. It connects when it is needed.
type link struct {
	*caller
	endpoint endpoint
	serves   services

	life    context.Context
	end     context.CancelFunc
	opening singleflight.Group
	// last is the latest session, which may have ended.
	last atomic.Pointer[session]
}

// controllerService makes, finds and attaches volumes.
type controllerService struct{ *link }

// nodeService has the driver put volumes at their sites on this node, and take them away.
type nodeService struct{ *link }

// session is one connection, and what the process behind it can do. It never
// reconnects, so a restarted driver is always asked for its abilities again.
type session struct {
	pb.IdentityClient
	pb.ControllerClient
	pb.NodeClient
	*abilities
	conn *grpc.ClientConn
}

func (s *session) alive() bool { return s != nil && s.conn.GetState() == connectivity.Ready }

func (c *caller) newLink(to endpoint, serves services) *link {
	life, end := context.WithCancel(context.Background())
	return &link{caller: c, endpoint: to, serves: serves, life: life, end: end}
}

func (l *link) close() {
	l.end()
	if s := l.last.Load(); s != nil {
		_ = s.conn.Close()
	}
}

// describe returns the driver's abilities: its last known ones, if it is down.
func (l *link) describe(ctx context.Context) (*abilities, error) {
	s, err := l.connect(ctx)
	if err != nil {
		if s = l.last.Load(); s == nil {
			return nil, volume.NoEffect(err)
		}
	}
	return s.abilities, nil
}

// connect returns a live session. Concurrent callers share one attempt.
func (l *link) connect(ctx context.Context) (*session, error) {
	if s := l.last.Load(); s.alive() {
		return s, nil
	}
	select {
	case result := <-l.opening.DoChan("", func() (any, error) { return nil, l.renew() }):
		if result.Err != nil {
			return nil, result.Err
		}
		return l.last.Load(), nil
	case <-ctx.Done():
		return nil, volume.Errorf(volume.ErrUnavailable, "waiting for the CSI driver at %s: %w", l.endpoint, ctx.Err())
	}
}

// renew replaces the last session, unless it is alive.
func (l *link) renew() error {
	old := l.last.Load()
	if old.alive() {
		return nil
	}
	raw, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(l.life, l.endpoint.network, l.endpoint.address)
	if err != nil {
		var op *net.OpError
		if errors.As(err, &op) {
			err = op.Err
		}
		return volume.Errorf(volume.ErrUnavailable, "cannot reach the CSI driver at %s (%s): start it, or correct the endpoint", l.endpoint, err.Error())
	}
	conn, err := clientOver(raw)
	if err != nil {
		_ = raw.Close()
		return err
	}
	s := &session{IdentityClient: pb.NewIdentityClient(conn), ControllerClient: pb.NewControllerClient(conn), NodeClient: pb.NewNodeClient(conn), conn: conn}
	if s.abilities, err = l.learn(s); err != nil {
		_, _ = conn.Close(), raw.Close()
		return err
	}
	l.last.Store(s)
	if old != nil {
		_ = old.conn.Close()
	}
	if l.life.Err() != nil {
		_ = conn.Close() // close may have missed it
	}
	return nil
}

// clientOver returns a gRPC client that has raw and can make no other connection.
func clientOver(raw net.Conn) (*grpc.ClientConn, error) {
	var taken atomic.Bool
	// Some gRPC servers refuse any authority on a socket but "localhost".
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if taken.Swap(true) {
				return nil, errors.New("the driver closed the connection")
			}
			return raw, nil
		}))
}
