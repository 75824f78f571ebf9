package cluster

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/berth-volumes/berth/pkg/internal/kv"
)

// A commit that gets no answer may have been applied, or may yet be, so it cannot
// just be sent again. Each try therefore writes a random token to lastKey, and depends
// on one of 32 fence keys not having changed since a revision that came before the try.
// To settle a try, the node writes that fence, after which the try can never apply,
// and then looks for the token in the history of lastKey. The tries of other nodes
// that share the fence are refused, and sent again.
const (
	lastKey     = "commits/last"
	fencePrefix = "commits/fence/"
)

// maxSettled is how many unanswered tries a commit may have.
const maxSettled = 3

// try is one sending of a commit.
type try struct {
	token, last, fence string
	after              int64
}

// Commit applies the changes in one transaction, at most once.
func (e *Etcd) Commit(ctx context.Context, changes ...kv.Change) error {
	for settled := 0; ; {
		token := rand.Text()
		attempt := try{token, e.config.Prefix + lastKey, e.config.Prefix + fencePrefix + token[:1], e.revision.Load()}
		err := e.send(ctx, attempt, changes)
		switch {
		case err == nil || errors.Is(err, kv.ErrChanged):
			return err
		case errors.Is(err, errFenced):
			continue
		case final(err) || ctx.Err() != nil || settled == maxSettled:
			return e.explain(ctx, err)
		}
		if applied, err := e.settle(ctx, attempt); applied || err != nil {
			return err
		}
		settled++
	}
}

var errFenced = errors.New("the try is older than its fence")

func (e *Etcd) send(ctx context.Context, attempt try, changes []kv.Change) error {
	ctx, cancel := context.WithTimeout(ctx, e.patience())
	defer cancel()
	t := e.translate(changes, clientv3.OpPut(attempt.last, attempt.token))
	unfenced := clientv3.Compare(clientv3.ModRevision(attempt.fence), "<", attempt.after+1)
	reply, err := ask(ctx, e.members[e.preference().index], func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).If(append(t.guards, unfenced)...).Then(t.writes...).Else(clientv3.OpTxn([]clientv3.Cmp{unfenced}, nil, nil)).Commit()
	})
	if err != nil {
		return err
	}
	switch e.revision.Store(reply.Header.Revision); {
	case t.applied((*pb.TxnResponse)(reply)):
		return nil
	case !reply.Succeeded && !reply.Responses[0].GetResponseTxn().Succeeded:
		return errFenced
	}
	return kv.ErrChanged
}

// settle fences a try that got no answer, and reports whether it had been applied.
func (e *Etcd) settle(ctx context.Context, attempt try) (applied bool, err error) {
	fenced, err := request(ctx, e, e.config.Timeout, func(ctx context.Context, client *clientv3.Client) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).Then(clientv3.OpPut(attempt.fence, "-"), clientv3.OpGet(attempt.last)).Commit()
	})
	if err != nil {
		return false, err
	} else if e.revision.Store(fenced.Header.Revision); fenced.Header.Revision <= attempt.after {
		return false, errNoHistory
	}
	last := fenced.Responses[1].GetResponseRange().Kvs
	if len(last) == 0 || last[0].ModRevision <= attempt.after {
		return false, nil
	} else if string(last[0].Value) == attempt.token {
		return true, nil
	}
	return request(ctx, e, e.config.Timeout, func(ctx context.Context, client *clientv3.Client) (bool, error) {
		w, err := openWatch(ctx, client, attempt.last, max(attempt.after, 1))
		for err == nil {
			var reply *pb.WatchResponse
			reply, err = w.receive()
			for _, event := range reply.GetEvents() {
				if found := string(event.Kv.Value) == attempt.token; found || event.Kv.ModRevision >= last[0].ModRevision {
					return found, nil
				}
			}
		}
		return false, err
	})
}

// transaction is a commit in etcd's terms.
type transaction struct {
	guards []clientv3.Cmp
	writes []clientv3.Op
	// floors counts the nested transactions around the writes. etcd cannot ask
	// for "at least", so each asks for "less than" and goes on in its else branch.
	floors int
}

func (e *Etcd) translate(changes []kv.Change, also clientv3.Op) (t transaction) {
	t.writes = []clientv3.Op{also}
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
