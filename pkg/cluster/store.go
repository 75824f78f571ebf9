package cluster

import (
	"context"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth-volumes/berth/pkg/internal/kv"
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
	reply, err := request(ctx, e, e.config.Timeout, func(ctx context.Context, client *clientv3.Client) (*clientv3.GetResponse, error) {
		return client.Get(ctx, key, options...)
	})
	if err == nil {
		e.revision.Store(reply.Header.Revision)
	}
	return reply, err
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
