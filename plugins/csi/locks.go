package csi

import (
	"context"
	"sync"

	"github.com/berth-volumes/berth/pkg/volume"
)

// locks keeps one call in flight for each volume id. The manager never overlaps
// the calls that change a volume, but Stats and Validate come at any time.
type locks struct{ held sync.Map } // of id to a channel that closes on release

// lock waits for the volume, and returns the function that releases it.
func (l *locks) lock(ctx context.Context, id string) (func(), error) {
	for {
		unlock, released := l.try(id)
		if unlock != nil {
			return unlock, nil
		}
		select {
		case <-released:
		case <-ctx.Done():
			return nil, volume.NoEffect(volume.Errorf(volume.ErrUnavailable, "waiting for another CSI call to end: %w", ctx.Err()))
		}
	}
}

// try is lock without the wait. If the volume is taken, unlock is nil.
func (l *locks) try(id string) (unlock func(), released <-chan struct{}) {
	mine := make(chan struct{})
	if theirs, taken := l.held.LoadOrStore(id, mine); taken {
		return nil, theirs.(chan struct{})
	}
	return func() {
		l.held.Delete(id)
		close(mine)
	}, nil
}

// invokeAlone is [invoke] under the lock of the volume with the given id.
func invokeAlone[Reply any](ctx context.Context, l *link, id string, c call, send func(context.Context, *session) (*Reply, error)) (*Reply, error) {
	unlock, err := l.plugin.locks.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return invoke(ctx, l, c, send)
}
