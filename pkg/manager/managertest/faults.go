package managertest

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Commit names, for [Node.Inject], the step that writes the manager's records.
// "Copy" is the step in which the manager copies a volume's bytes. Every other step
// has the name of a plugin's method, such as "Provision", "Connect" or "SetUp".
const Commit = store.CommitStep

// ErrCrash, from a [Fault], acts as a kill of the agent: that manager takes no further
// step, so it undoes and records nothing. Call [Node.Restart] or [Node.Reboot] next.
var ErrCrash = errors.New("the manager has crashed")

// Fault runs in place of a step. It may call take, which does the real step. It must
// be safe for concurrent use.
type Fault func(ctx context.Context, take func(context.Context) error) error

// Fail returns err in place of the step.
func Fail(err error) Fault {
	return func(context.Context, func(context.Context) error) error { return err }
}

// FailAfter takes the step and then returns err, as when a reply is lost.
func FailAfter(err error) Fault {
	return func(ctx context.Context, take func(context.Context) error) error {
		return cmp.Or(take(ctx), err)
	}
}

// Hang holds the step until its caller gives up or the manager closes.
func Hang() Fault {
	return func(ctx context.Context, _ func(context.Context) error) error {
		<-ctx.Done()
		return volume.Errorf(volume.ErrUnavailable, "no answer: %w", ctx.Err())
	}
}

// Nth applies a fault only to the nth step that it meets, counted from 1.
func Nth(n int, fault Fault) Fault {
	var met atomic.Int64
	return func(ctx context.Context, take func(context.Context) error) error {
		if met.Add(1) == int64(n) {
			return fault(ctx, take)
		}
		return take(ctx)
	}
}

// Inject puts a fault in the place of a step of the named volume, also after a restart,
// until lift is called or the test ends. An empty step or name stands for all. Where
// several faults match, the latest runs.
func (n *Node) Inject(step, name string, fault Fault) (lift func()) {
	n.t.Helper()
	if _, known := reflect.TypeFor[backend.Plugin]().FieldByName(step); !known && !slices.Contains([]string{"", Commit, "Copy"}, step) {
		n.t.Errorf("managertest: there is no step %q: name a plugin's method, or Commit", step)
	}
	i := &injection{step, name, fault}
	n.faults.mu.Lock()
	defer n.faults.mu.Unlock()
	n.faults.injected = append(n.faults.injected, i)
	return func() { n.faults.lift(i) }
}

type injection struct {
	step, name string
	fault      Fault
}

type faults struct {
	mu       sync.Mutex
	injected []*injection
}

// lift removes an injection, or with nil all of them.
func (f *faults) lift(one *injection) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.injected = slices.DeleteFunc(f.injected, func(i *injection) bool { return one == nil || i == one })
}

func (f *faults) find(step, name string) Fault {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, i := range slices.Backward(f.injected) {
		if (i.step == "" || i.step == step) && (i.name == "" || i.name == name) {
			return i.fault
		}
	}
	return nil
}

// interceptor serves one manager.
func (f *faults) interceptor() store.Interceptor {
	var crashed atomic.Bool
	return func(ctx context.Context, step, name string, take func(context.Context) error) error {
		fault := f.find(step, name)
		if crashed.Load() {
			return ErrCrash
		} else if fault == nil {
			return take(ctx)
		}
		err := fault(ctx, take)
		if errors.Is(err, ErrCrash) {
			crashed.Store(true)
		}
		return err
	}
}
