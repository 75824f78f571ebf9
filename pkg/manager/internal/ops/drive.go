package ops

import (
	"context"
	"errors"
	"iter"
	"reflect"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// errWaiting, from a step, says that a backend or another node is at work. The
// step is taken again later, and the volume's lock is free meanwhile.
var errWaiting = volume.Errorf(volume.ErrUnavailable, "the work is not finished yet")

// run is how a call has an operation carried out. Begin checks the request under
// the volume's lock and records the intent. It returns nil if there is nothing to do.
func (r *Runner) run(ctx context.Context, name string, begin func(context.Context, *job) (operation, error)) (Result, error) {
	const mostPreemptions = 2
	type progress struct {
		Result
		op operation
	}
	ctx, cancel := r.Workers.Bind(ctx)
	defer cancel()
	wait := r.newWaiter(ctx)
	defer wait.stop()
	for last, preemptions := (progress{}), 0; ; {
		now, err := ladder.With(ctx, r.Ladder, name, func(ctx context.Context, v *ladder.Volume) (_ progress, err error) {
			op, j := last.op, &job{Runner: r, Result: last.Result, locked: v, preemptible: preemptions < mostPreemptions}
			if op == nil {
				op, err = begin(ctx, j)
			} else if err = j.reload(ctx); err == nil && !op.pending(&j.Subject) {
				op, err = nil, j.endedMeanwhile()
			}
			if op != nil && err == nil {
				err = j.drive(ctx, op)
			}
			if n := v.State; err == nil && !n.OnLadder() && n.LastError != "" {
				_ = n.Conclude(ctx, nil) // an error of the past goes off show
			}
			return progress{j.Result, op}, err
		})
		switch {
		case errors.Is(err, ladder.ErrPreempted):
			last, preemptions = progress{}, preemptions+1
		case !errors.Is(err, errWaiting):
			return now.Result, err
		case !wait.next(&now.Subject):
			return now.Result, volume.Errorf(volume.ErrUnavailable, "gave up waiting (%w), and the work goes on: repeat the request to wait for it, or %v", ctx.Err(), volume.DoCancel.On(name))
		default:
			last = now
		}
	}
}

// endedMeanwhile says how work went that somebody else brought to its end.
func (j *job) endedMeanwhile() error {
	if j.Volume.Phase != record.Ready && j.Snapshot.Phase != record.Ready {
		return volume.Errorf(volume.ErrConflict, "it failed or was cancelled meanwhile, and what it had made is removed: the agent's log has the cause")
	} else if failure, _ := j.failure(); failure != "" {
		return volume.Errorf(volume.ErrConflict, "it was given up meanwhile: %s", failure)
	}
	return nil
}

// waiter waits for a backend by asking it less and less often, and for another
// node by following the catalog.
type waiter struct {
	next func(*Subject) bool
	stop func()
}

func (r *Runner) newWaiter(ctx context.Context) *waiter {
	w, poll := &waiter{stop: func() {}}, r.Workers.Poller()
	var changed func() (struct{}, bool)
	w.next = func(s *Subject) bool {
		if r.ours(s) {
			return poll(ctx)
		} else if changed == nil {
			changed, w.stop = iter.Pull(r.Store.Feed.Follow(ctx, record.Volumes+s.Volume.ID, record.Alive))
		}
		_, ok := changed()
		return ok
	}
	return w
}

// drive takes an operation's steps until it is no longer pending, or one fails.
func (j *job) drive(ctx context.Context, op operation) error {
	name := kinds[slices.IndexFunc(kinds, func(k kind) bool { return reflect.TypeOf(k.operation) == reflect.TypeOf(op) })].name
	for again := true; again; again = op.pending(&j.Subject) {
		stepCtx, end := j.track(ctx, j.locked.Name, name)
		err := op.step(stepCtx, j)
		end(err)
		if j.first = false; err == nil {
			err = j.reload(ctx)
		}
		if err != nil {
			return j.fail(ctx, op, err)
		}
	}
	return nil
}

// fail decides what becomes of an operation whose step failed, and passes the cause on.
func (j *job) fail(ctx context.Context, op operation, cause error) error {
	ctx, cancel := j.Workers.Detach(ctx)
	defer cancel()
	if err := j.reload(ctx); err == nil && !op.pending(&j.Subject) {
		return cause
	} else if err == nil && j.ours(&j.Subject) && !errs.IsAny(cause, errWaiting, ladder.ErrPreempted) {
		_, before := j.failure()
		attempts := afterFailure(before, cause)
		// If this cannot be written, the work is only tried more often.
		if j.isSnapshot() {
			_ = j.updateSnapshot(ctx, "result", func(s *record.Snapshot) error { s.Error, s.Attempts = cause.Error(), attempts; return nil })
		} else {
			_ = j.set(ctx, "result", func(v *record.Volume) { v.Error, v.Attempts = cause.Error(), attempts })
		}
		if attempts.Stalled {
			return volume.Errorf(cause, "%w; it is not tried again unasked: repeat the request, or %v", cause, volume.DoCancel.On(j.locked.Name))
		}
	}
	j.Retries.Add(j.locked.Name)
	return cause
}

// errStall matches a failure after which work must not go on unasked.
var errStall = errors.New("stalled")

// afterFailure counts a failure. Work stalls at once if only a person can remove
// the cause, after a few tries if the cause is unclear, and never if it will pass.
func afterFailure(before record.Attempts, cause error) record.Attempts {
	const mostFailures = 8
	after := record.Attempts{Remedies: volume.Remedies(cause), Failures: before.Failures, Stalled: before.Stalled}
	passing := errs.IsAny(cause, volume.ErrUnavailable, volume.ErrInUse, backend.ErrNotConfigured, context.Canceled, context.DeadlineExceeded)
	if errors.Is(cause, errStall) || !passing && errs.IsAny(cause, volume.ErrInvalid, volume.ErrUnsupported, volume.ErrNeedsRepair) {
		after.Stalled = true
	} else if !passing || errors.Is(cause, volume.ErrNoSpace) {
		after.Failures++
		after.Stalled = after.Stalled || after.Failures >= mostFailures
	}
	return after
}
