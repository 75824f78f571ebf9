package backend

import (
	"errors"
	"fmt"
	"io"
	"reflect"
	"sync"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Registry has the present Set. It starts each plugin once, and closes it when it
// has been replaced and the last call that could use it has ended.
type Registry struct {
	// Host returns what the named plugin gets at its start.
	Host func(plugin string) (volume.Host, error)

	installing sync.Mutex
	mu         sync.Mutex
	current    *Set
	users      map[*Plugin]int // the present set counts as one
}

// Use returns the present set, whose plugins stay open until done is called.
func (r *Registry) Use() (set *Set, done func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	set = r.current
	for _, p := range set.Plugins {
		r.users[p]++
	}
	return set, func() { _ = r.release(set.Plugins) }
}

func (r *Registry) release(plugins []*Plugin) (err error) {
	for _, p := range plugins {
		r.mu.Lock()
		r.users[p]--
		unused := r.users[p] == 0
		if unused {
			delete(r.users, p)
		}
		r.mu.Unlock()
		if closer, ok := volume.As[io.Closer](p.impl); ok && unused {
			err = errors.Join(err, p.guard("Close", closer.Close))
		}
	}
	return err
}

// Install starts the set's new plugins, and makes it the present one. If that
// fails, nothing changes. An empty set closes the registry.
func (r *Registry) Install(next *Set) error {
	r.installing.Lock()
	defer r.installing.Unlock()
	for i, p := range next.Plugins {
		if running := r.hold(p); running != nil {
			next.Plugins[i] = running
			continue
		}
		host, err := r.Host(p.Name)
		if err == nil {
			err = p.guard("Init", func() error { return p.impl.Init(host) })
		}
		if err != nil {
			_ = r.release(next.Plugins[:i])
			return fmt.Errorf("plugin %s: %w", p.Name, err)
		}
		r.mu.Lock()
		r.users[p] = 1
		r.mu.Unlock()
	}
	r.mu.Lock()
	previous := r.current
	r.current = next
	r.mu.Unlock()
	if previous == nil {
		return nil
	}
	if err := r.release(previous.Plugins); len(next.Plugins) == 0 {
		return err
	}
	return nil // the new set is in place, however the old one ended
}

// hold returns the running plugin with the same implementation, if any, and counts a user of it.
func (r *Registry) hold(p *Plugin) *Plugin {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.users == nil {
		r.users = map[*Plugin]int{}
	}
	for running := range r.users {
		// Comparing a plugin that is a struct value may panic, so it counts as new.
		if reflect.ValueOf(p.impl).Comparable() && running.impl == p.impl {
			r.users[running]++
			return running
		}
	}
	return nil
}
