package sched

import (
	"context"
	"sync"
)

// Locks has one lock for each name. Each guards a state, which is dropped once
// nobody holds or awaits the lock, unless Keep says otherwise.
type Locks[S any] struct {
	Keep func(*S) bool

	mu     sync.Mutex
	byName map[string]*Lock[S]
}

// Lock is the lock of one name. State belongs to its holder.
type Lock[S any] struct {
	State S
	users int // guarded by Locks.mu
	// A token in owned is the lock itself. One in shared is on offer to urgent callers.
	owned, shared chan struct{}

	mu     sync.Mutex
	urgent int           // the urgent callers that wait
	wanted chan struct{} // closed while there are any
}

// Acquire waits for a name's lock. An urgent caller may get it from a holder that
// shares it, and shared then says so.
func (l *Locks[S]) Acquire(ctx context.Context, name string, urgent bool) (lock *Lock[S], shared bool, release func(), err error) {
	lock, leave := l.enter(name)
	var offer chan struct{}
	if urgent {
		offer = lock.shared
		defer lock.want()()
	}
	select {
	case lock.owned <- struct{}{}:
		return lock, false, func() { <-lock.owned; leave() }, nil
	case <-offer:
		return lock, true, func() { lock.shared <- struct{}{}; leave() }, nil
	case <-ctx.Done():
		leave()
		return nil, false, nil, ctx.Err()
	}
}

// enter counts a user of a name's lock, until leave is called.
func (l *Locks[S]) enter(name string) (lock *Lock[S], leave func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lock = l.byName[name]; lock == nil {
		lock = &Lock[S]{owned: make(chan struct{}, 1), shared: make(chan struct{}, 1), wanted: make(chan struct{})}
		if l.byName == nil {
			l.byName = map[string]*Lock[S]{}
		}
		l.byName[name] = lock
	}
	lock.users++
	return lock, func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if lock.users--; lock.users == 0 && !l.Keep(&lock.State) {
			delete(l.byName, name)
		}
	}
}

// Peek returns the state of a name that somebody holds or awaits, or nil. Only
// its atomic parts may be used.
func (l *Locks[S]) Peek(name string) *S {
	l.mu.Lock()
	defer l.mu.Unlock()
	if lock := l.byName[name]; lock != nil && lock.users > 0 {
		return &lock.State
	}
	return nil
}

// Share lets urgent callers have the state, one at a time. The holder must leave
// it alone until reclaim has returned.
func (l *Lock[S]) Share() (reclaim func()) {
	l.shared <- struct{}{}
	return func() { <-l.shared }
}

// Wanted returns a channel that is closed once an urgent caller waits for the lock.
// That caller keeps its place, so a holder that gives way comes after it.
func (l *Lock[S]) Wanted() <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.wanted
}

// want counts an urgent caller, until done is called.
func (l *Lock[S]) want() (done func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.urgent++; l.urgent == 1 {
		close(l.wanted)
	}
	return func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.urgent--; l.urgent == 0 {
			l.wanted = make(chan struct{})
		}
	}
}
