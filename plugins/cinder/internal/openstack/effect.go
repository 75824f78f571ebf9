package openstack

import (
	"context"
	"sync/atomic"

	"github.com/berth-volumes/berth/pkg/volume"
)

type effectKey struct{}

// Track returns a context that notes each request that may have changed
// something, and a function to defer, which marks the error with
// [volume.NoEffect] if there was none.
func Track(ctx context.Context, err *error) (context.Context, func()) {
	changed := new(atomic.Bool)
	return context.WithValue(ctx, effectKey{}, changed), func() {
		if !changed.Load() {
			*err = volume.NoEffect(*err)
		}
	}
}

// NoteEffect tells [Track] that there is something to undo.
func NoteEffect(ctx context.Context) {
	if changed, ok := ctx.Value(effectKey{}).(*atomic.Bool); ok {
		changed.Store(true)
	}
}
