package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/pkg/volume"
)

// retryPause follows a member's failure.
const retryPause = 50 * time.Millisecond

// request returns the first answer to a request that is safe to repeat. It starts
// with the preferred member, and asks the next whenever one fails or is slow. A slow
// one is still listened to, so a busy etcd has the whole limit. Sends may overlap.
func request[T any](ctx context.Context, e *Etcd, limit time.Duration, send sender[T]) (none T, err error) {
	type answer struct {
		from  int
		reply T
		err   error
	}
	bounded, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	answers, first, waiting := make(chan answer), e.preference().index, make([]int, len(e.members))
	start := func(to int, pause time.Duration) {
		waiting[to]++
		go func() {
			if pause > 0 && !e.sleep(bounded, pause) {
				return
			}
			reply, err := ask(bounded, e.members[to], send)
			select {
			case answers <- answer{to, reply, err}:
			case <-bounded.Done():
			}
		}()
	}
	after := func(index int) int { return (index + 1) % len(e.members) }
	slow := e.clock.NewTimer(e.patience() / 2)
	defer slow.Stop()
	start(first, 0)
	for turn, cause := first, fmt.Errorf("no answer within %v", limit); ; {
		select {
		case <-bounded.Done():
			return none, e.explain(ctx, cause)
		case <-slow.C():
			if turn = after(turn); len(e.members) > 1 {
				start(turn, 0)
				slow.Reset(e.patience() / 2)
			}
		case got := <-answers:
			if got.err == nil {
				e.prefer(first, got.from)
				return got.reply, nil
			} else if final(got.err) {
				return none, e.explain(ctx, got.err)
			} else if !errors.Is(got.err, context.DeadlineExceeded) && status.Code(got.err) != codes.DeadlineExceeded {
				cause = got.err
			}
			waiting[got.from]--
			next := after(got.from)
			for waiting[next] > waiting[got.from] {
				next = after(next)
			}
			start(next, retryPause)
		}
	}
}

// openStream is [request] for a stream, which outlives the request and ends with ctx.
func openStream[S any](ctx context.Context, e *Etcd, limit time.Duration, open sender[S]) (S, error) {
	return request(ctx, e, limit, func(bounded context.Context, client *clientv3.Client) (S, error) {
		lasting, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
		keep := context.AfterFunc(bounded, cancel)
		stream, err := open(lasting, client)
		if err == nil {
			keep()
		}
		return stream, err
	})
}

// sleep reports whether the pause passed before ctx ended.
func (e *Etcd) sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-e.clock.After(pause):
		return true
	}
}

var refusals = []error{rpctypes.ErrAuthFailed, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty, errStaleToken}

func refused(err error) bool {
	return slices.ContainsFunc(refusals, func(refusal error) bool { return errors.Is(rpctypes.Error(err), refusal) })
}

// final reports whether every member would give the same error.
func final(err error) bool {
	code := status.Code(err)
	if known, ok := errors.AsType[rpctypes.EtcdError](err); ok {
		code = known.Code()
	}
	// This package's own verdicts are the errors that have a class.
	return refused(err) || errors.Is(err, volume.ErrUnavailable) ||
		slices.Contains([]codes.Code{codes.InvalidArgument, codes.NotFound, codes.OutOfRange, codes.ResourceExhausted}, code)
}

// explain classes a failure. Each is [volume.ErrUnavailable], as it leaves mounted volumes working.
func (e *Etcd) explain(ctx context.Context, err error) error {
	where := strings.Join(e.config.Endpoints, ", ")
	switch {
	case ctx.Err() != nil:
		return volume.Errorf(volume.ErrUnavailable, "gave up waiting for etcd at %s: %w", where, ctx.Err())
	case errors.Is(err, volume.ErrUnavailable):
		return err
	case refused(err):
		return volume.Errorf(volume.ErrUnavailable, "etcd at %s refuses this node: %v: check the user, its password, and its rights on %s", where, err, e.config.Prefix)
	}
	return volume.Errorf(volume.ErrUnavailable, "etcd at %s is unavailable: %s: mounted volumes keep working; try again when it is back", where, status.Convert(err).Message())
}
