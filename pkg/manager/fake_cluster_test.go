package manager

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/berth-volumes/berth/pkg/internal/kv"
)

// memoryCluster is a shared store whose requests can be made to fail.
type memoryCluster struct {
	mu     sync.Mutex
	values map[string]string
	// changed is closed at the next commit.
	changed chan struct{}
}

// link is one process's way to a memoryCluster. Fault is asked before each
// request, and after each commit.
type link struct {
	*memoryCluster
	fault func() error
}

func (l link) Get(_ context.Context, key string) ([]byte, error) {
	if err := l.fault(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if value, ok := l.values[key]; ok {
		return []byte(value), nil
	}
	return nil, nil
}

func (l link) List(_ context.Context, prefix string) (entries []kv.Entry, err error) {
	if err := l.fault(); err != nil {
		return nil, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(l.values)) {
		if strings.HasPrefix(key, prefix) {
			entries = append(entries, kv.Entry{Key: key, Value: []byte(l.values[key])})
		}
	}
	return entries, nil
}

func (l link) Commit(_ context.Context, changes ...kv.Change) error {
	if err := l.fault(); err != nil {
		return err
	}
	if err := l.apply(changes); err != nil {
		return err
	}
	return l.fault()
}

func (c *memoryCluster) apply(changes []kv.Change) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.ContainsFunc(changes, func(change kv.Change) bool {
		return change.Guarded && c.values[change.Key] != string(change.Old) || c.values[change.Key] < string(change.Floor)
	}) {
		return kv.ErrChanged
	}
	for _, change := range changes {
		if change.Floor != nil {
			c.values[change.Key] = max(c.values[change.Key], string(change.Value))
		} else if c.values[change.Key] = string(change.Value); change.Value == nil {
			delete(c.values, change.Key)
		}
	}
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
	return nil
}

func (l link) Watch(ctx context.Context, prefix string, changed func(key string)) error {
	var seen []kv.Entry
	for first := true; ; first = false {
		l.mu.Lock()
		if l.changed == nil {
			l.changed = make(chan struct{})
		}
		next := l.changed
		l.mu.Unlock()
		now, err := l.List(ctx, prefix)
		if err != nil {
			return err
		} else if first || !reflect.DeepEqual(now, seen) {
			changed("")
		}
		select {
		case <-ctx.Done():
			return nil
		case <-next:
			seen = now
		}
	}
}

func (l link) Announce(ctx context.Context, key string, value []byte) error {
	if err := l.Commit(ctx, kv.Put(key, value)); err != nil {
		return err
	}
	<-ctx.Done()
	return l.apply([]kv.Change{kv.Delete(key)})
}
