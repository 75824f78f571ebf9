package cluster

import (
	"context"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth-volumes/berth/pkg/volume"
)

var errLeaseOver = volume.Errorf(volume.ErrUnavailable, "the lease in etcd has run out")

// Announce holds a key under a lease until ctx ends or the lease is lost.
func (e *Etcd) Announce(ctx context.Context, key string, value []byte) error {
	lease, err := request(ctx, e, e.config.Timeout, func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseGrantResponse, error) {
		return client.Grant(ctx, int64(e.config.Lease/time.Second))
	})
	if err != nil {
		return err
	}
	_, err = request(ctx, e, e.config.Timeout, func(ctx context.Context, client *clientv3.Client) (*clientv3.PutResponse, error) {
		return client.Put(ctx, e.config.Prefix+key, string(value), clientv3.WithLease(lease.ID))
	})
	for err == nil {
		err = e.keepAlive(ctx, lease.ID)
	}
	if ctx.Err() == nil {
		return err
	}
	// If this fails, the lease runs out by itself.
	_, _ = request(context.WithoutCancel(ctx), e, time.Second, func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseRevokeResponse, error) {
		return client.Revoke(ctx, lease.ID)
	})
	return nil
}

// keepAlive renews a lease through one member, and returns nil when that fails
// it. etcd's own client would stay with a silent member until the lease is gone.
func (e *Etcd) keepAlive(ctx context.Context, lease clientv3.LeaseID) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	renew := func(stream pb.Lease_LeaseKeepAliveClient) error {
		_ = stream.Send(&pb.LeaseKeepAliveRequest{ID: int64(lease)}) // the reason comes with the next receive
		reply, err := stream.Recv()
		if err != nil {
			return err
		} else if reply.TTL <= 0 {
			return errLeaseOver
		}
		e.revision.Store(reply.Header.Revision)
		return nil
	}
	stream, err := openStream(ctx, e, e.config.Lease, func(ctx context.Context, client *clientv3.Client) (pb.Lease_LeaseKeepAliveClient, error) {
		stream, err := pb.NewLeaseClient(client.ActiveConnection()).LeaseKeepAlive(ctx)
		if err != nil {
			return nil, err
		}
		return stream, renew(stream)
	})
	for failure := err; failure == nil && e.sleep(ctx, e.config.Lease/3); {
		silence := e.clock.AfterFunc(e.patience()/2, stop)
		failure = renew(stream)
		silence.Stop()
	}
	return err
}
