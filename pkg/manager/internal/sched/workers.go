// Package sched runs the manager's work: goroutines that outlive their callers,
// a lock for each name, and retries. It knows nothing of volumes.
package sched

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/singleflight"
	"k8s.io/utils/clock"
)

// Workers owns the goroutines that must end before the manager has closed.
type Workers struct {
	Clock clock.WithDelayedExecution
	// Closing ends every call, and Closed the clean-up that follows.
	Closing, Closed       context.Context
	beginClose, markClose context.CancelFunc

	mu      sync.Mutex
	group   sync.WaitGroup
	queries singleflight.Group
}

// NewWorkers returns workers whose timers run on the given clock.
func NewWorkers(timers clock.WithDelayedExecution) *Workers {
	w := &Workers{Clock: timers}
	w.Closed, w.markClose = context.WithCancel(context.Background())
	w.Closing, w.beginClose = context.WithCancel(w.Closed)
	return w
}

// Go runs work in a goroutine, or returns false once closing has begun.
func (w *Workers) Go(work func()) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.Closing.Err() == nil {
		w.group.Go(work)
	}
	return w.Closing.Err() == nil
}

// Wait returns once no work is running.
func (w *Workers) Wait() { w.group.Wait() }

// Close cancels the work, and calls last once all of it has ended. If that takes
// longer than grace, Close returns nil and last runs later.
func (w *Workers) Close(grace time.Duration, last func() error) error {
	w.mu.Lock()
	w.beginClose()
	w.mu.Unlock()
	defer w.markClose()
	idle := make(chan struct{})
	go func() {
		w.group.Wait()
		close(idle)
	}()
	select {
	case <-idle:
		return last()
	case <-w.Clock.After(grace):
		go func() {
			<-idle
			_ = last()
		}()
		return nil
	}
}

// Bind returns a context that also ends when closing begins.
func (w *Workers) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(w.Closing, cancel)
	return ctx, func() { stop(); cancel() }
}

// Outlive returns a context that lasts after the caller has left, until the manager has closed.
func (w *Workers) Outlive(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(w.Closed, cancel)
	return ctx, func() { stop(); cancel() }
}

// Detach is Outlive with a time limit, for clean-up that begins now.
func (w *Workers) Detach(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, end := w.Outlive(ctx)
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	return ctx, func() { cancel(); end() }
}

// Sleep waits, and reports whether ctx lasted.
func (w *Workers) Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-w.Clock.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Poller returns a function like Sleep that waits longer at each call. It is for
// backends and the kernel, which have no changes to follow.
func (w *Workers) Poller() func(context.Context) bool {
	delays := newBackoff(20*time.Millisecond, time.Second)
	return func(ctx context.Context) bool { return w.Sleep(ctx, delays.NextBackOff()) }
}

func newBackoff(first, longest time.Duration) *backoff.ExponentialBackOff {
	return &backoff.ExponentialBackOff{InitialInterval: first, MaxInterval: longest, Multiplier: 2, RandomizationFactor: 0.15}
}

// Query asks a question that may hang, and waits ten seconds at most. Callers share
// the answer to one key, so a hung mount holds one thread and not one per question.
func Query[T any](ctx context.Context, w *Workers, key string, question func(context.Context) (T, error)) (answer T, err error) {
	const limit = 10 * time.Second
	answers := w.queries.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(w.Closing, limit)
		defer cancel()
		return question(ctx)
	})
	select {
	case result := <-answers:
		answer, _ = result.Val.(T)
		return answer, result.Err
	case <-w.Clock.After(limit + time.Second):
		return answer, ErrNoAnswer
	case <-ctx.Done():
		return answer, errors.Join(ErrNoAnswer, ctx.Err())
	}
}

// ErrNoAnswer says that [Query] stopped waiting.
var ErrNoAnswer = errors.New("gave up waiting for an answer")

// Map applies work to every item, a few at a time, and keeps their order. An item
// that is slow gives up its turn, so that hung ones cannot hold the others back.
func Map[T, R any](w *Workers, items []T, work func(T) R) []R {
	if len(items) == 1 {
		return []R{work(items[0])}
	}
	const width, patience = 16, time.Second
	results, turns := make([]R, len(items)), make(chan struct{}, width)
	var group sync.WaitGroup
	for i, item := range items {
		turns <- struct{}{}
		group.Go(func() {
			yield := sync.OnceFunc(func() { <-turns })
			defer yield()
			defer w.Clock.AfterFunc(patience, yield).Stop()
			results[i] = work(item)
		})
	}
	group.Wait()
	return results
}
