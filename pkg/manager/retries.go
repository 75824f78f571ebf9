package manager

import (
	"math/rand/v2"
	"sync"
	"time"
)

// retries is the set of volumes that Run has to come back to.
type retries struct {
	mu      sync.Mutex
	pending map[string]*retry
	wake    chan struct{}
}

type retry struct {
	due   time.Time
	tries int
	// full asks for a recovery, and poll for a look at the claims' processes.
	full, poll bool
	running    bool
}

// add asks for a volume's recovery, later each time that it is asked again.
func (r *retries) add(name string) { r.request(name, true) }

// watch asks for a look at the processes of a volume's claims.
func (r *retries) watch(name string) { r.request(name, false) }

func (r *retries) request(name string, full bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pending == nil {
		r.pending = map[string]*retry{}
	}
	item := r.pending[name]
	if item == nil {
		item = &retry{}
		r.pending[name] = item
	}
	if full && !item.full {
		delay := backoff(item.tries, firstRetry, longestRetry)
		item.full, item.due = true, time.Now().Add(delay-rand.N(delay/4))
	} else if !item.full && !item.poll {
		item.poll, item.tries, item.due = true, 0, time.Now().Add(processPoll)
	}
	r.notify()
}

// hurry asks for a volume's recovery now.
func (r *retries) hurry(name string) {
	r.mu.Lock()
	if item := r.pending[name]; item != nil {
		item.full, item.tries = false, 0
	}
	r.mu.Unlock()
	r.add(name)
}

func (r *retries) notify() {
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// take returns the names that are due, and a channel for when the next will be.
func (r *retries) take() (due []string, next <-chan time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var soonest time.Time
	for name, item := range r.pending {
		switch {
		case item.running:
		case !item.full && !item.poll:
			delete(r.pending, name)
		case !item.due.After(time.Now()):
			item.running = true
			due = append(due, name)
		case soonest.IsZero() || item.due.Before(soonest):
			soonest = item.due
		}
	}
	if !soonest.IsZero() {
		next = time.After(time.Until(soonest))
	}
	return due, next
}

// begin clears what was asked for a name that take returned, and reports it.
func (r *retries) begin(name string) (full, wanted bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	item := r.pending[name]
	full, wanted = item.full, item.full || item.poll
	item.full, item.poll, item.running = false, false, wanted
	if full {
		item.tries++
	}
	return full, wanted
}

func (r *retries) end(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.pending[name].running = false
	r.notify()
}
