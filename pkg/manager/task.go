package manager

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/volume"
)

// slot is one volume's lock, and what outlives a single call.
type slot struct {
	name  string
	lock  chan struct{}
	users int // guarded by Manager.mu
	step  atomic.Pointer[Step]
	// local belongs to the lock's holder. It stays loaded while the volume has
	// claims, so that one more claim does not read them all.
	local
}

// task is the work of one call on one locked volume.
type task struct {
	*slot
	m     *Manager
	ctx   context.Context
	setup *setup

	// takeOver and force are the caller's, and never outlive the call.
	takeOver, force bool
	// unpublished says that other nodes have yet to hear of a change of claims.
	unpublished bool
	// abandon is committed if the caller gives up, even while a plugin hangs.
	abandon *atomic.Pointer[kv.Change]
	// undo takes back a success that the caller did not wait for.
	undo func()
	// chores run beside the task, and end before the call does.
	chores sync.WaitGroup
}

// undoTimeout bounds the undoing of a call whose own context may have ended.
const undoTimeout = 5 * time.Minute

func (m *Manager) lock(ctx context.Context, name string) (*slot, error) {
	m.mu.Lock()
	s := m.slots[name]
	if s == nil {
		s = &slot{name: name, lock: make(chan struct{}, 1)}
		m.slots[name] = s
	}
	s.users++
	m.mu.Unlock()
	select {
	case s.lock <- struct{}{}:
		return s, nil
	case <-ctx.Done():
		m.leave(s)
		return nil, m.gaveUp(ctx, name)
	}
}

func (m *Manager) unlock(s *slot) {
	<-s.lock
	m.leave(s)
}

func (m *Manager) leave(s *slot) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s.users--; s.users == 0 && !s.claimed() {
		delete(m.slots, s.name)
	}
}

// stepOf returns the plugin call in flight for a volume, if any.
func (m *Manager) stepOf(name string) *Step {
	m.mu.Lock()
	defer m.mu.Unlock()
	if s := m.slots[name]; s != nil {
		if step := s.step.Load(); step != nil {
			return new(*step)
		}
	}
	return nil
}

func (m *Manager) gaveUp(ctx context.Context, name string) error {
	if step := m.stepOf(name); step != nil {
		return volume.Errorf(volume.ErrUnavailable, "gave up while waiting for %s, which began %s ago: %w",
			step.Name, time.Since(step.Since).Round(time.Millisecond), ctx.Err())
	}
	return volume.Errorf(volume.ErrUnavailable, "gave up waiting: %w", ctx.Err())
}

// operate runs work on the named volume as one observed operation.
func operate[T any](ctx context.Context, m *Manager, operation, name string, work func(*task) (T, error)) (result T, err error) {
	done := m.observe(volume.EventOperation, operation, "", name)
	if err := volume.CheckName("volume", name); err != nil {
		return result, done(err)
	}
	result, err = withVolume(ctx, m, name, work)
	return result, done(about(name, err))
}

func about(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("volume %s: %w", name, err)
}

// withVolume runs work under the volume's lock, in a goroutine of its own, so
// that the caller can leave while a system call hangs.
func withVolume[T any](ctx context.Context, m *Manager, name string, work func(*task) (T, error)) (result T, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(m.closing, cancel)()
	if ctx.Err() != nil {
		return result, m.gaveUp(ctx, name)
	}
	type outcome struct {
		result T
		err    error
	}
	var abandon atomic.Pointer[kv.Change]
	// Unbuffered, so that both sides agree on whether the caller got the result.
	handover := make(chan outcome)
	err = m.spawn(func() {
		s, err := m.lock(ctx, name)
		if err != nil {
			return
		}
		defer m.unlock(s)
		t := &task{slot: s, m: m, ctx: ctx, setup: m.setup.Load(), abandon: &abandon}
		var out outcome
		if out.err = t.load(); out.err == nil {
			out.result, out.err = work(t)
		}
		t.chores.Wait()
		t.schedule()
		select {
		case handover <- out:
		case <-ctx.Done():
			if out.err == nil && t.undo != nil {
				t.undo()
				t.chores.Wait()
				t.schedule()
			}
		}
	})
	if err != nil {
		return result, err
	}
	select {
	case out := <-handover:
		return out.result, out.err
	case <-ctx.Done():
		err = m.gaveUp(ctx, name)
		if change := abandon.Load(); change != nil {
			_ = m.commit(ctx, m.state, "abandon", name, *change) // fails if the task was quicker
		}
		return result, err
	}
}

// regardless runs work that must go on although the caller may have left.
func (t *task) regardless(work func() error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), undoTimeout)
	defer cancel()
	defer context.AfterFunc(t.m.closed, cancel)()
	defer func(own context.Context) { t.ctx = own }(t.ctx)
	t.ctx = ctx
	return work()
}

// call makes one call of a plugin, and shows it as the step in flight.
func (t *task) call(plugin volume.Plugin, method string, call func(context.Context) error) error {
	if err := t.ctx.Err(); err != nil {
		return volume.NoEffect(volume.Errorf(volume.ErrUnavailable, "gave up before %s: %w", method, err))
	}
	first := Step{Name: method, Since: time.Now()}
	t.step.Store(&first)
	defer t.step.Store(nil)
	ctx := volume.WithProgress(t.ctx, func(progress volume.Progress) {
		if shown := t.step.Load(); shown != nil && shown.Since.Equal(first.Since) {
			t.step.CompareAndSwap(shown, &Step{Name: method, Since: first.Since, Progress: progress})
		}
	})
	done := t.m.observe(volume.EventPlugin, method, plugin.Name(), t.name)
	err := call(ctx)
	t.m.log.Debug("plugin call", "volume", t.name, "plugin", plugin.Name(), "call", method, "error", err)
	return done(err)
}

// ask is call for a method with a result. Out is set only on success.
func ask[Q, R any](t *task, plugin volume.Plugin, name string, method func(context.Context, Q) (R, error), request Q, out *R) error {
	return t.call(plugin, name, func(ctx context.Context) error {
		result, err := method(ctx, request)
		if err == nil {
			*out = result
		}
		return err
	})
}

// tell is call for a method with no result.
func tell[Q any](t *task, plugin volume.Plugin, name string, method func(context.Context, Q) error, request Q) error {
	return t.call(plugin, name, func(ctx context.Context) error { return method(ctx, request) })
}

// pause waits between two tries, longer each time, and reports whether ctx lasted.
func pause(ctx context.Context, try int) bool {
	return sleep(ctx, backoff(try, 20*time.Millisecond, time.Second))
}

func backoff(try int, first, longest time.Duration) time.Duration {
	return min(first<<min(try, 20), longest)
}
