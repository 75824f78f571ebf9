package sched

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
)

const (
	firstRetry   = 250 * time.Millisecond
	longestRetry = 30 * time.Second
)

// Retries is a set of names that need another look later.
type Retries struct {
	workers *Workers
	// period, if set, takes the place of a growing delay.
	period time.Duration
	wake   chan struct{}

	mu      sync.Mutex
	pending map[string]*retry
}

type retry struct {
	delays  *backoff.ExponentialBackOff
	due     time.Time // zero unless another look is wanted
	running bool
}

// NewRetries returns an empty set. With a period of zero, a name that is added
// again while it is being looked at waits longer each time.
func NewRetries(workers *Workers, period time.Duration) *Retries {
	return &Retries{workers: workers, period: period, wake: make(chan struct{}, 1), pending: map[string]*retry{}}
}

// Add asks for another look at a name.
func (r *Retries) Add(name string) { r.add(name, false) }

// Hurry is Add with the delay back at its shortest.
func (r *Retries) Hurry(name string) { r.add(name, true) }

// AddAt asks for a look at a name no later than at the given time.
func (r *Retries) AddAt(name string, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if item := r.item(name); item.due.IsZero() || at.Before(item.due) {
		item.due = at
		r.notify()
	}
}

func (r *Retries) item(name string) *retry {
	if r.pending[name] == nil {
		r.pending[name] = &retry{delays: newBackoff(cmp.Or(r.period, firstRetry), cmp.Or(r.period, longestRetry))}
	}
	return r.pending[name]
}

func (r *Retries) add(name string, hurry bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	item := r.item(name)
	if hurry {
		item.delays.Reset()
	}
	if hurry || item.due.IsZero() {
		item.due = r.workers.Clock.Now().Add(item.delays.NextBackOff())
		r.notify()
	}
}

func (r *Retries) notify() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// Run calls look for each name when it is due, until ctx ends. With no name it sleeps.
func (r *Retries) Run(ctx context.Context, look func(name string)) {
	var group sync.WaitGroup
	defer group.Wait()
	for {
		names, next := r.take()
		if len(names) > 0 {
			group.Go(func() {
				Map(r.workers, names, func(name string) (_ struct{}) {
					defer r.end(name)
					look(name)
					return
				})
			})
		}
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		case <-next:
		}
	}
}

// take returns the names that are due, and a channel for when the next will be.
func (r *Retries) take() (due []string, next <-chan time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, soonest := r.workers.Clock.Now(), time.Duration(0)
	for name, item := range r.pending {
		switch wait := item.due.Sub(now); {
		case item.running:
		case item.due.IsZero():
			delete(r.pending, name)
		case wait <= 0:
			item.running, item.due = true, time.Time{}
			due = append(due, name)
		case soonest == 0 || wait < soonest:
			soonest = wait
		}
	}
	if soonest > 0 {
		next = r.workers.Clock.After(soonest)
	}
	return due, next
}

func (r *Retries) end(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending[name].running = false
	r.notify()
}
