package sched

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
)

// Board holds a value for each key, and lets any number of readers follow it at their
// own pace. It keeps the latest updates once for all of them, so a reader that stalls
// costs no memory and delays nobody. Values must not change once they are posted.
type Board[T any] struct {
	mu     sync.Mutex
	values map[string]*T
	recent [1024]Update[T] // a ring
	posted int
	open   bool
	err    error
	// news is closed when any of the above changes.
	news chan struct{}
}

// Update is a key's new value, which is nil if it was removed. Missed says that it
// stands in for updates that the reader was too slow for.
type Update[T any] struct {
	Key    string
	Value  *T
	Missed bool
}

// NewBoard returns a board whose readers wait until it is opened.
func NewBoard[T any]() *Board[T] {
	return &Board[T]{values: map[string]*T{}, news: make(chan struct{})}
}

func (b *Board[T]) change(change func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	change()
	close(b.news)
	b.news = make(chan struct{})
}

// Open says that the first values are complete.
func (b *Board[T]) Open() { b.change(func() { b.open = true }) }

// Fail ends every reader with an error.
func (b *Board[T]) Fail(err error) { b.change(func() { b.err = err }) }

// Failed reports whether Fail was called.
func (b *Board[T]) Failed() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err != nil
}

// Post sets a key's value, or with nil removes it.
func (b *Board[T]) Post(key string, value *T) {
	b.change(func() {
		if b.values[key] = value; value == nil {
			delete(b.values, key)
		}
		b.recent[b.posted%len(b.recent)] = Update[T]{Key: key, Value: value}
		b.posted++
	})
}

// Value returns a key's value, or nil.
func (b *Board[T]) Value(key string) *T {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.values[key]
}

// Values returns the values by key.
func (b *Board[T]) Values() map[string]*T {
	b.mu.Lock()
	defer b.mu.Unlock()
	return maps.Clone(b.values)
}

// Follow yields each present value and then each update, until ctx ends or the board fails.
func (b *Board[T]) Follow(ctx context.Context) iter.Seq2[Update[T], error] {
	return func(yield func(Update[T], error) bool) {
		for next, known := -1, map[string]bool{}; ctx.Err() == nil; {
			updates, news, err := b.since(&next, known)
			for _, update := range updates {
				if known[update.Key] = true; update.Value == nil {
					delete(known, update.Key)
				}
				if ctx.Err() != nil || !yield(update, nil) {
					return
				}
			}
			if err != nil {
				yield(Update[T]{}, err)
				return
			}
			select {
			case <-news:
			case <-ctx.Done():
			}
		}
	}
}

// since returns the updates from number next on, and moves next past them. A reader
// that is new or too far behind gets all values, and the removal of its other keys.
func (b *Board[T]) since(next *int, known map[string]bool) (updates []Update[T], news <-chan struct{}, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.open {
		return nil, b.news, b.err
	}
	if *next < 0 || b.posted-*next > len(b.recent) {
		for _, key := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(known)), maps.Keys(b.values))))) {
			updates = append(updates, Update[T]{key, b.values[key], *next >= 0})
		}
		*next = b.posted
	}
	for ; *next < b.posted; *next++ {
		updates = append(updates, b.recent[*next%len(b.recent)])
	}
	return updates, b.news, b.err
}

// Set collects names for one goroutine to take in batches.
type Set struct {
	mu    sync.Mutex
	names map[string]bool
	added chan struct{}
}

// NewSet returns an empty set.
func NewSet() *Set { return &Set{names: map[string]bool{}, added: make(chan struct{}, 1)} }

// Add never waits.
func (s *Set) Add(names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		s.names[name] = true
	}
	select {
	case s.added <- struct{}{}:
	default:
	}
}

// Take waits for names, and removes and returns all that there are, sorted.
func (s *Set) Take(ctx context.Context) []string {
	select {
	case <-s.added:
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.names)
	return slices.Sorted(maps.Keys(s.names))
}
