// Package ladder takes one volume on this node from its hold in the catalog,
// through attach, connect and the global mount, up to its claims, and back. The
// claims say what is wanted, [Next] says which step leads there, and each step is
// on record before it is taken.
package ladder

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Ladder is what the work on all of this node's volumes shares.
type Ladder struct {
	Store   *store.Store
	Workers *sched.Workers
	Holds   *ownership.Holds
	Members *ownership.Members
	Plugins backend.Registry
	Layers  backend.Layers
	Secrets volume.SecretResolver
	Boot    string
	Log     *slog.Logger
	// Retries has the volumes with unfinished work, and Exits those with a claim
	// that ends with a process.
	Retries, Exits *sched.Retries

	// Dispose gets rid of a temporary volume that has lost its last claim.
	Dispose func(context.Context, *Volume) error
	// Touched is called when work on a volume has ended. It must be quick.
	Touched func(name string)

	locks     sched.Locks[slot]
	admission sync.Mutex // makes counting and taking a place under a volume limit one step
	targets   reservations
}

// New returns the ladder of the node that has the store.
func New(s *store.Store, workers *sched.Workers, boot string, log *slog.Logger) *Ladder {
	l := &Ladder{
		Store: s, Workers: workers, Boot: boot, Log: log,
		Holds:   &ownership.Holds{Store: s, Workers: workers, Log: log},
		Members: &ownership.Members{Store: s, Workers: workers, Log: log},
		Retries: sched.NewRetries(workers, 0), Exits: sched.NewRetries(workers, time.Second),
	}
	// The claims stay loaded, so that one more does not read them all.
	l.locks.Keep = func(s *slot) bool { return s.state.Claimed() }
	return l
}

type slot struct {
	state store.NodeState
	step  atomic.Pointer[backend.Step]
	// exclusive turns away the claims that a shared lock lets in.
	exclusive bool
}

// Volume is a volume whose lock is held, for the length of one call.
type Volume struct {
	*Ladder
	Name  string
	State *store.NodeState
	// Set is the configuration that the call began under.
	Set      *backend.Set
	Takeover ownership.Takeover
	// Pinned keeps a scratch volume that has no claim, for the manager to fill or to read.
	Pinned bool

	lock *sched.Lock[slot]
	// shared says that the lock belongs to a copy, which lets claims in meanwhile.
	shared bool
	// abandon is committed if the caller gives up, even while a plugin hangs.
	abandon *atomic.Pointer[[]kv.Change]
	// undo takes back a success that the caller did not wait for.
	undo func()
	// chores run beside the work, and end before the call does.
	chores sync.WaitGroup
	// removed has the claims' directories, which are freed once the caller has its answer.
	removed mountpoint.Inodes
}

// ErrClosed is the answer to a call after the manager was closed.
var ErrClosed = volume.Errorf(volume.ErrUnavailable, "the manager is closed")

// With runs work under a volume's lock, in a goroutine of its own, so that the
// caller can leave while a system call hangs.
func With[T any](ctx context.Context, l *Ladder, name string, work func(context.Context, *Volume) (T, error)) (T, error) {
	return with(ctx, l, name, false, work)
}

func with[T any](ctx context.Context, l *Ladder, name string, urgent bool, work func(context.Context, *Volume) (T, error)) (none T, err error) {
	if l.Workers.Closing.Err() != nil {
		return none, ErrClosed
	} else if ctx.Err() != nil {
		return none, l.GaveUp(ctx, name)
	}
	ctx, cancel := l.Workers.Bind(ctx)
	defer cancel()
	type outcome struct {
		result T
		err    error
	}
	var abandon atomic.Pointer[[]kv.Change]
	// Unbuffered, so that both sides agree on whether the caller got the result.
	handover := make(chan outcome)
	if !l.Workers.Go(func() {
		sched.GrowStack()
		v, unlock, err := l.lock(ctx, name, urgent)
		if err != nil {
			return
		}
		defer unlock()
		if v.shared && v.lock.State.exclusive {
			work = func(context.Context, *Volume) (none T, _ error) {
				return none, volume.Errorf(volume.ErrUnavailable, "it is being moved or exported: try again afterwards, or %v", volume.DoCancel.On(name))
			}
		}
		step := &v.lock.State.step
		if v.abandon = &abandon; v.shared {
			step = new(atomic.Pointer[backend.Step]) // the copy's step stays on show
		}
		var out outcome
		if out.err = v.State.Load(ctx, l.Store.Local, name, l.Boot); out.err == nil {
			out.result, out.err = work(backend.Trace(ctx, name, step), v)
		}
		v.schedule()
		select {
		case handover <- out:
		case <-ctx.Done():
			if out.err == nil && v.undo != nil {
				v.undo()
				v.schedule()
			}
		}
	}) {
		return none, ErrClosed
	}
	select {
	case out := <-handover:
		return out.result, out.err
	case <-ctx.Done():
		err = l.GaveUp(ctx, name)
		if changes := abandon.Load(); changes != nil {
			_ = l.Store.Local.Save(ctx, "abandon", name, *changes...) // fails if the work was quicker
		}
		return none, err
	}
}

func (l *Ladder) lock(ctx context.Context, name string, urgent bool) (v *Volume, unlock func(), err error) {
	lock, shared, release, err := l.locks.Acquire(ctx, name, urgent)
	if err != nil {
		return nil, nil, l.GaveUp(ctx, name)
	}
	set, done := l.Plugins.Use()
	v = &Volume{Ladder: l, Name: name, State: &lock.State.state, Set: set, lock: lock, shared: shared}
	return v, func() { release(); done(); v.removed.Free() }, nil
}

// WithOther runs work under a second volume's lock, and waits for it whatever
// becomes of ctx. That volume must have been ready before the one that the caller
// has locked was recorded, so that locks never cross.
func (l *Ladder) WithOther(ctx context.Context, name string, work func(context.Context, *Volume) error) error {
	v, unlock, err := l.lock(ctx, name, false)
	if err == nil {
		defer unlock()
		defer v.schedule()
		err = v.State.Load(ctx, l.Store.Local, name, l.Boot)
	}
	if err != nil {
		return volume.NoEffect(err)
	}
	return work(backend.Trace(ctx, name, &v.lock.State.step), v)
}

// Exclusively runs long work that does not touch the volume's state. A claim meanwhile is
// refused at once.
func (v *Volume) Exclusively(work func() error) error {
	v.lock.State.exclusive = true
	defer func() { v.lock.State.exclusive = false }()
	defer v.lock.Share()()
	return work()
}

// Trace returns a context whose plugin calls show as this volume's step.
func (v *Volume) Trace(ctx context.Context) context.Context {
	return backend.Trace(ctx, v.Name, &v.lock.State.step)
}

// Step returns the plugin call in flight for a volume, if any.
func (l *Ladder) Step(name string) *backend.Step {
	if s := l.locks.Peek(name); s != nil {
		return s.step.Load()
	}
	return nil
}

// GaveUp returns the error for a caller whose context has ended.
func (l *Ladder) GaveUp(ctx context.Context, name string) error {
	if step := l.Step(name); step != nil {
		return volume.Errorf(volume.ErrUnavailable, "gave up while waiting for %s, which began %s ago: %w",
			step.Name, time.Since(step.Since).Round(time.Millisecond), ctx.Err())
	}
	return volume.Errorf(volume.ErrUnavailable, "gave up waiting: %w", ctx.Err())
}

// schedule asks for another look at whatever this node's record leaves unfinished.
func (v *Volume) schedule() {
	v.chores.Wait()
	v.Touched(v.Name)
	n := v.State
	if n.Unusable != nil || n.Drained || v.shared && v.lock.State.exclusive {
		return
	}
	releasing := len(n.Released) > 0 || len(n.Live) == 0 && n.Top > record.Ground
	// Claims that wait with no error are left for a recovery.
	restoring := len(n.Live) > 0 && n.LastError != "" && n.Volume.Repair == ""
	if releasing || restoring || n.Frozen {
		v.Retries.Add(v.Name)
	} else if len(n.UntilExit) > 0 {
		v.Exits.Add(v.Name)
	}
}

// Reconfigure installs a set of plugins, unless it drops one that this node still needs.
func (l *Ladder) Reconfigure(ctx context.Context, next *backend.Set) error {
	now, done := l.Plugins.Use()
	defer done()
	nodes, _, err := store.ReadAll[record.Node](ctx, l.Store.Local, record.Nodes)
	for _, n := range nodes {
		_, absentNow := now.Plugin(n.Volume.Plugin)
		if _, absentNext := next.Plugin(n.Volume.Plugin); absentNow == nil && absentNext != nil && (n.Top > record.Ground || n.Unbound) {
			return volume.Errorf(volume.ErrInUse, "plugin %s has volume %s on this node: keep the plugin, or release its volumes first", n.Volume.Plugin, n.Volume.Name)
		}
	}
	if err != nil {
		return err
	}
	return l.Plugins.Install(next)
}
