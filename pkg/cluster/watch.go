package cluster

import (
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

// Watch calls changed with "" once it is watching, and then with each key under
// the prefix that changes. It returns when ctx ends or it may have missed a change.
//
// It reads gRPC's stream itself, because etcd's client reconnects in silence,
// and after a restore then waits for a revision that is far in the future.
func (e *Etcd) Watch(ctx context.Context, prefix string, changed func(key string)) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	stream, err := request(ctx, e, func(bounded context.Context, client *clientv3.Client) (pb.Watch_WatchClient, error) {
		// The stream outlives the request that opens it.
		lasting, cancel := context.WithCancel(clientv3.WithRequireLeader(watching))
		keep := context.AfterFunc(bounded, cancel)
		stream, err := openWatch(lasting, client, e.config.Prefix+prefix)
		if err == nil {
			keep()
		}
		return stream, err
	})
	if err == nil {
		changed("")
	}
	for err == nil {
		var reply *pb.WatchResponse
		if reply, err = receive(stream); err != nil {
			err = volume.Errorf(volume.ErrUnavailable, "lost the watch on etcd: %v", err)
		}
		for _, event := range reply.GetEvents() {
			changed(strings.TrimPrefix(string(event.Kv.Key), e.config.Prefix))
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func openWatch(ctx context.Context, client *clientv3.Client, prefix string) (pb.Watch_WatchClient, error) {
	stream, err := pb.NewWatchClient(client.ActiveConnection()).Watch(ctx, grpc.WaitForReady(true), grpc.MaxCallRecvMsgSize(1<<31-1))
	if err != nil {
		return nil, err
	}
	create := &pb.WatchCreateRequest{Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix))}
	// The reason for a failed send comes with the next receive.
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: create}})
	_, err = receive(stream)
	return stream, err
}

func receive(stream pb.Watch_WatchClient) (*pb.WatchResponse, error) {
	reply, err := stream.Recv()
	if reply.GetCanceled() {
		return nil, fmt.Errorf("etcd ended the watch: %q", reply.CancelReason)
	}
	return reply, err
}
