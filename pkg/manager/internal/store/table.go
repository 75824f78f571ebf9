package store

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Observer takes the manager's events, and stands around its steps.
type Observer struct {
	observe   func(volume.Event)
	intercept Interceptor
}

// Interceptor runs in place of a step, which is a plugin's method or a commit, and
// may take it. It is how package managertest injects faults.
type Interceptor func(ctx context.Context, step, subject string, take func(context.Context) error) error

// CommitStep is the name of a commit among the steps.
const CommitStep = "Commit"

type interceptorKey struct{}

// WithInterceptor returns the context in which to open a manager that has an interceptor.
func WithInterceptor(ctx context.Context, intercept Interceptor) context.Context {
	return context.WithValue(ctx, interceptorKey{}, intercept)
}

// NewObserver returns an observer with the interceptor of ctx, if it has one.
func NewObserver(ctx context.Context, observe func(volume.Event)) Observer {
	intercept, _ := ctx.Value(interceptorKey{}).(Interceptor)
	return Observer{observe, intercept}
}

// Take takes a step, or leaves that to the interceptor.
func (o Observer) Take(ctx context.Context, step, subject string, take func(context.Context) error) error {
	if o.intercept == nil {
		return take(ctx)
	}
	return o.intercept(ctx, step, subject, take)
}

// Begin reports the start of some work, and returns the function that reports
// its end and passes its error on.
func (o Observer) Begin(kind volume.EventKind, name, plugin, subject string) func(error) error {
	event := volume.Event{Kind: kind, Name: name, Plugin: plugin, Volume: subject}
	o.observe(event)
	began := time.Now()
	return func(err error) error {
		event.Done, event.Duration, event.Err = true, time.Since(began), err
		o.observe(event)
		return err
	}
}

// Table is a key-value store whose commits are reported, and go to the feed.
type Table struct {
	kv.Store
	observe Observer
	feed    *Feed
}

// Save commits changes, as a checkpoint with the given name for the given volume.
func (t *Table) Save(ctx context.Context, what, name string, changes ...kv.Change) error {
	if s, ok := ctx.Value(checkpointKey{}).(*NodeState); ok && s.table == t {
		return s.saveWith(ctx, what, changes)
	}
	return t.commit(ctx, what, name, changes)
}

func (t *Table) commit(ctx context.Context, what, name string, changes []kv.Change) error {
	done := t.observe.Begin(volume.EventCheckpoint, what, "", name)
	return done(t.observe.Take(ctx, CommitStep, name, func(ctx context.Context) error {
		err := t.Commit(ctx, changes...)
		if err == nil {
			t.feed.publish(changes)
		}
		return err
	}))
}

// Parts returns the distinct nth parts of the keys under a prefix, sorted.
func (t *Table) Parts(ctx context.Context, prefix string, n int) ([]string, error) {
	entries, err := t.List(ctx, prefix)
	parts := map[string]bool{}
	for _, entry := range entries {
		parts[record.Part(entry.Key, n)] = true
	}
	return slices.Sorted(maps.Keys(parts)), err
}

// unindex returns the deletion of each index entry under a prefix whose text matches.
func (t *Table) unindex(ctx context.Context, prefix string, match func(string) bool) (changes []kv.Change, err error) {
	entries, err := t.List(ctx, prefix)
	for _, entry := range entries {
		if text, err := record.Decode[string](entry.Key, entry.Value); err == nil && match(*text) {
			changes = append(changes, kv.Delete(entry.Key))
		}
	}
	return changes, err
}

// Read returns the record at key, or nil if there is none.
func Read[T any](ctx context.Context, from kv.Store, key string) (*T, error) {
	stored, err := from.Get(ctx, key)
	if stored == nil || err != nil {
		return nil, err
	}
	return record.Decode[T](key, stored)
}

// ReadAll returns the records under a prefix, and the keys of the damaged ones.
func ReadAll[T any](ctx context.Context, from kv.Store, prefix string) (records []*T, damaged []string, err error) {
	entries, err := from.List(ctx, prefix)
	for _, entry := range entries {
		if value, err := record.Decode[T](entry.Key, entry.Value); err != nil {
			damaged = append(damaged, entry.Key)
		} else {
			records = append(records, value)
		}
	}
	return records, damaged, err
}

// Put returns the change that stores a record.
func Put[T any](key string, value T) kv.Change { return kv.Put(key, record.Encode(key, value)) }

// PutNew is a Put that fails the commit if the key exists.
func PutNew[T any](key string, value T) kv.Change {
	return kv.Swap(key, nil, record.Encode(key, value))
}
