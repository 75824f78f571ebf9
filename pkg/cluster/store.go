package cluster

import (
	"context"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/volume"
)

const pageSize = 1000

// Get returns a key's value, or nil.
func (e *Etcd) Get(ctx context.Context, key string) ([]byte, error) {
	reply, err := e.read(ctx, e.config.Prefix+key)
	if err != nil || len(reply.Kvs) == 0 {
		return nil, err
	}
	return reply.Kvs[0].Value, nil
}

func (e *Etcd) read(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	return request(ctx, e, func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
		return client.Get(ctx, key, options...)
	})
}

// List returns the entries under a prefix, page by page, as of one revision.
func (e *Etcd) List(ctx context.Context, prefix string) (entries []kv.Entry, err error) {
	from := e.config.Prefix + prefix
	end := clientv3.GetPrefixRangeEnd(from)
	var revision int64
	for {
		page, err := e.read(ctx, from, clientv3.WithRange(end), clientv3.WithLimit(pageSize), clientv3.WithRev(revision))
		if err != nil {
			return nil, err
		}
		for _, item := range page.Kvs {
			entries = append(entries, kv.Entry{Key: strings.TrimPrefix(string(item.Key), e.config.Prefix), Value: item.Value})
			from = string(item.Key) + "\x00"
		}
		if !page.More {
			return entries, nil
		}
		if revision == 0 {
			revision = page.Header.Revision
		}
	}
}

// Announce holds a key under a lease until ctx ends or the lease is lost.
func (e *Etcd) Announce(ctx context.Context, key string, value []byte) error {
	var renewals <-chan *clientv3.LeaseKeepAliveResponse
	lease, err := request(ctx, e, func(bounded context.Context, client *clientv3.Client) (clientv3.LeaseID, error) {
		lease, err := client.Grant(bounded, int64(e.config.Lease/time.Second))
		if err != nil {
			return 0, err
		}
		if _, err = client.Put(bounded, e.config.Prefix+key, string(value), clientv3.WithLease(lease.ID)); err == nil {
			renewals, err = client.KeepAlive(ctx, lease.ID)
		}
		return lease.ID, err
	})
	if err != nil {
		return err
	}
	for range renewals {
	}
	if ctx.Err() == nil {
		return volume.Errorf(volume.ErrUnavailable, "the lease in etcd has run out")
	}
	// If this fails, the lease runs out by itself.
	farewell, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = request(farewell, e, func(ctx context.Context, client *clientv3.Client) (*clientv3.LeaseRevokeResponse, error) {
		return client.Revoke(ctx, lease)
	})
	return nil
}
