package store

import (
	"context"
	"iter"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
)

// Feed tells those who follow the state when it has changed.
type Feed struct {
	workers     *sched.Workers
	cluster     kv.Shared
	subscribers []func(key string)
}

// Subscribe has changed called with each key that this process saves, by the
// goroutine that saved it. It must be quick, and subscribe before any work begins.
func (f *Feed) Subscribe(changed func(key string)) { f.subscribers = append(f.subscribers, changed) }

func (f *Feed) publish(changes []kv.Change) {
	for _, changed := range f.subscribers {
		for _, change := range changes {
			changed(change.Key)
		}
	}
}

// Follow yields whenever one of the cluster's keys may have changed, until ctx ends.
// That includes the start, and each loss and return of the cluster.
func (f *Feed) Follow(ctx context.Context, keys ...string) iter.Seq[struct{}] {
	return func(yield func(struct{}) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		changed := make(chan struct{}, 1)
		for _, key := range keys {
			go f.Watch(ctx, key, func(string) {
				select {
				case changed <- struct{}{}:
				default:
				}
			})
		}
		for {
			select {
			case <-ctx.Done():
				return
			case <-changed:
				if !yield(struct{}{}) {
					return
				}
			}
		}
	}
}

// Watch calls changed with each of the cluster's keys under a prefix that changes,
// and with "" whenever it may have missed one, until ctx ends.
func (f *Feed) Watch(ctx context.Context, prefix string, changed func(key string)) {
	for again := f.cluster != nil; again; again = f.workers.Sleep(ctx, time.Second) {
		// A host's wrapper around the cluster hides Watch, and counts as one that fails.
		if watcher, ok := f.cluster.(kv.Watcher); ok {
			_ = watcher.Watch(ctx, prefix, changed) // the follower's own read names the cause
		}
		changed("")
	}
}
