package cluster

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/volume"
)

var _ kv.Watcher = (*Etcd)(nil)

var errNoHistory = volume.Errorf(volume.ErrUnavailable, "etcd was compacted or restored, and no longer has its recent history: try again")

// Watch calls changed with "" once it is watching, and then with each key under
// the prefix that changes. It returns when ctx ends or it may have missed a change.
// If its member fails, it goes on through another from where it was.
func (e *Etcd) Watch(ctx context.Context, prefix string, changed func(key string)) (err error) {
	for seen := int64(0); err == nil; e.sleep(ctx, retryPause) {
		seen, err = e.watchMember(ctx, e.config.Prefix+prefix, seen, changed)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// watchMember reports the changes after a revision, or from now if that is 0, until
// its member fails. It returns the last revision that it reported.
func (e *Etcd) watchMember(ctx context.Context, prefix string, after int64, changed func(key string)) (seen int64, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	w, err := openStream(ctx, e, e.config.Timeout, func(ctx context.Context, client *clientv3.Client) (watch, error) {
		return openWatch(ctx, client, prefix, after)
	})
	if err != nil {
		return after, err
	}
	defer context.AfterFunc(e.preference().lasts, stop)()
	if after == 0 {
		changed("")
	}
	for seen = w.after; ; {
		reply, err := w.receive()
		if err != nil && final(err) {
			return seen, e.explain(ctx, err)
		} else if err != nil {
			return seen, nil
		}
		for _, event := range reply.Events {
			seen = event.Kv.ModRevision
			changed(strings.TrimPrefix(string(event.Kv.Key), e.config.Prefix))
		}
	}
}

// watch is gRPC's stream itself, because etcd's client reconnects in silence, and
// after a restore then waits for a revision that is far in the future.
type watch struct {
	stream pb.Watch_WatchClient
	after  int64
}

func openWatch(ctx context.Context, client *clientv3.Client, prefix string, after int64) (w watch, err error) {
	// Unlike a watch, a read proves that the member is up to date.
	now, err := client.Get(ctx, prefix, clientv3.WithCountOnly())
	if err != nil {
		return w, err
	} else if w.after = cmp.Or(after, now.Header.Revision); w.after > now.Header.Revision {
		return w, errNoHistory
	}
	if w.stream, err = pb.NewWatchClient(client.ActiveConnection()).Watch(ctx, grpc.MaxCallRecvMsgSize(1<<31-1)); err != nil {
		return w, err
	}
	create := &pb.WatchCreateRequest{Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)), StartRevision: w.after + 1}
	// The reason for a failed send comes with the next receive.
	_ = w.stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}})
	_, err = w.receive()
	return w, err
}

func (w watch) receive() (*pb.WatchResponse, error) {
	reply, err := w.stream.Recv()
	if reply.GetCompactRevision() != 0 {
		return nil, errNoHistory
	} else if reply.GetCanceled() {
		return nil, fmt.Errorf("etcd ended the watch: %q", reply.CancelReason)
	}
	return reply, err
}
