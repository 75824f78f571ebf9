package csi

import (
	"context"

	"github.com/berth-volumes/berth/pkg/volume"
)

// lock keeps one call in flight for each volume id, and returns the function that
// lets the next one in. The manager never overlaps the calls that change a
// volume, but Stats and Validate come at any time.
func (c *caller) lock(ctx context.Context, id string) (func(), error) {
	unlock := func() { _ = c.locks.Unlock(id) } // it fails only for an id that is not locked
	locked := make(chan struct{})
	go func() {
		c.locks.Lock(id)
		select {
		case locked <- struct{}{}:
		case <-ctx.Done():
			unlock()
		}
	}()
	select {
	case <-locked:
		return unlock, nil
	case <-ctx.Done():
		return nil, volume.NoEffect(volume.Errorf(volume.ErrUnavailable, "waiting for another CSI call to end: %w", ctx.Err()))
	}
}

// invokeAlone is [invoke] under the lock of the volume with the given id.
func invokeAlone[Reply any](ctx context.Context, l *link, id string, c call, send func(context.Context, *session) (*Reply, error)) (*Reply, error) {
	unlock, err := l.lock(ctx, id)
	if err != nil {
		return nil, err
	}
	defer unlock()
	return invoke(ctx, l, c, send)
}
