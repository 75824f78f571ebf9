package cluster

import (
	"bytes"
	"context"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth-volumes/berth/pkg/internal/kv"
)

// Commit applies the changes in one transaction.
func (e *Etcd) Commit(ctx context.Context, changes ...kv.Change) error {
	t := e.translate(changes)
	reply, err := request(ctx, e, func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).If(t.guards...).Then(t.writes...).Commit()
	})
	if err == nil && !t.applied((*pb.TxnResponse)(reply)) {
		return kv.ErrChanged
	}
	return err
}

// transaction is a commit in etcd's terms.
type transaction struct {
	guards []clientv3.Cmp
	writes []clientv3.Op
	// floors counts the nested transactions around the writes. etcd cannot ask
	// for "at least", so each asks for "less than" and goes on in its else branch.
	floors int
}

func (e *Etcd) translate(changes []kv.Change) (t transaction) {
	var below []clientv3.Cmp
	for _, change := range changes {
		key := e.config.Prefix + change.Key
		if change.Guarded && change.Old == nil {
			t.guards = append(t.guards, created(key, "="))
		} else if change.Guarded {
			t.guards = append(t.guards, holds(key, "=", change.Old))
		}
		if len(change.Floor) > 0 {
			t.guards, below = append(t.guards, created(key, ">")), append(below, holds(key, "<", change.Floor))
		}
		switch {
		case change.Guarded && bytes.Equal(change.Old, change.Value), change.Floor != nil && len(change.Value) == 0:
		case change.Floor != nil:
			put := []clientv3.Op{clientv3.OpPut(key, string(change.Value))}
			ifAbsent := clientv3.OpTxn([]clientv3.Cmp{created(key, "=")}, put, nil)
			t.writes = append(t.writes, clientv3.OpTxn([]clientv3.Cmp{holds(key, "<", change.Value)}, put, []clientv3.Op{ifAbsent}))
		case change.Value == nil:
			t.writes = append(t.writes, clientv3.OpDelete(key))
		default:
			t.writes = append(t.writes, clientv3.OpPut(key, string(change.Value)))
		}
	}
	for _, low := range below {
		t.writes = []clientv3.Op{clientv3.OpTxn([]clientv3.Cmp{low}, nil, t.writes)}
		t.floors++
	}
	return t
}

func (t transaction) applied(reply *pb.TxnResponse) bool {
	if !reply.Succeeded {
		return false
	}
	for range t.floors {
		if reply = reply.Responses[0].GetResponseTxn(); reply.Succeeded {
			return false
		}
	}
	return true
}

// created compares the revision that made a key with 0, which means absent.
func created(key, relation string) clientv3.Cmp {
	return clientv3.Compare(clientv3.CreateRevision(key), relation, 0)
}

// holds compares a key's value. It is false for a key that is absent.
func holds(key, relation string, value []byte) clientv3.Cmp {
	return clientv3.Compare(clientv3.Value(key), relation, string(value))
}
