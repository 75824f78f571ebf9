package ops

import (
	"cmp"
	"context"
	"errors"

	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// runningStep is a step that holds its volume's lock.
type runningStep struct {
	work      []Work // what was pending when it began
	interrupt context.CancelFunc
	ended     chan struct{}
	err       error
}

// interruptibly takes a step so that Cancel can stop it.
func (j *job) interruptibly(ctx context.Context, op operation) error {
	ctx, interrupt := context.WithCancel(ctx)
	defer interrupt()
	step := &runningStep{work: j.Pending(), interrupt: interrupt, ended: make(chan struct{})}
	defer j.swapStep(j.locked.Name, j.swapStep(j.locked.Name, step))
	defer close(step.ended)
	step.err = op.step(ctx, j)
	return step.err
}

func (r *Runner) swapStep(name string, step *runningStep) (before *runningStep) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if before, r.steps[name] = r.steps[name], step; step == nil {
		delete(r.steps, name)
	}
	return before
}

// Cancelled is the result of [Runner.Cancel].
type Cancelled struct {
	Work []Work
	// Left says for people what each operation leaves.
	Left []string
}

// Cancel gives up the unfinished work on a volume and on its snapshots.
func (r *Runner) Cancel(ctx context.Context, name string) (Cancelled, error) {
	r.mu.Lock()
	step := r.steps[name]
	r.mu.Unlock()
	if step != nil {
		step.interrupt()
		select {
		case <-step.ended:
		case <-ctx.Done():
			return Cancelled{}, r.GaveUp(ctx, name)
		}
	}
	return ladder.With(ctx, r.Ladder, name, func(ctx context.Context, v *ladder.Volume) (result Cancelled, err error) {
		subjects, err := r.subjects(ctx, name)
		for _, subject := range subjects {
			j := &job{Runner: r, Result: Result{Subject: subject}, locked: v}
			for _, work := range subject.Pending() {
				left, abortErr := j.abort(ctx, work.kind)
				if err = errors.Join(err, abortErr); abortErr == nil {
					result.Work, result.Left = append(result.Work, work), append(result.Left, left)
				}
			}
		}
		if err != nil || len(result.Work) > 0 {
			return result, err
		}
		// A step that was interrupted may have cleaned up after itself.
		if step != nil && step.err != nil && len(step.work) > 0 {
			return Cancelled{step.work, []string{"it was stopped, and what it had begun is undone"}}, nil
		} else if len(subjects) == 0 {
			return result, store.ErrNoVolume
		}
		return result, nil
	})
}

func (j *job) abort(ctx context.Context, k kind) (string, error) {
	if err := j.Holds.CheckReach(cmp.Or(j.Volume.LocalTo, j.Snapshot.LocalTo)); err != nil {
		return "", err
	} else if actor := j.actor(&j.Subject); !j.ours(&j.Subject) && j.Store.Cluster != nil {
		if alive, err := j.Members.Alive(ctx, actor.Node); err != nil || alive {
			return "", cmp.Or(err, volume.Errorf(volume.ErrInUse, "node %s is doing that work: cancel it there", actor.Node))
		} else if err := j.checkNotHeldElsewhere(); err != nil && k.manual {
			return "", err
		}
	}
	return k.abort(ctx, j)
}

// subjects returns the named volume's record, and those of its unfinished snapshots.
func (r *Runner) subjects(ctx context.Context, name string) (subjects []Subject, err error) {
	if v, err := r.Store.Catalog.Volume(ctx, name); err == nil {
		subjects = append(subjects, Subject{Volume: *v})
	} else if !errors.Is(err, store.ErrNoVolume) {
		return nil, err
	}
	snapshots, _, err := r.Store.Catalog.Snapshots(ctx)
	for _, s := range snapshots {
		if s.Source.Name == name && s.Phase != record.Ready {
			subjects = append(subjects, Subject{Snapshot: *s})
		}
	}
	return subjects, err
}
