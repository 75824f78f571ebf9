package ops

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// runningStep is work on a volume that is under way in this process.
type runningStep struct {
	volume, name string
	interrupt    context.CancelFunc
	ended        chan struct{}
	err          error
}

// track lets the named work on a volume be shown, and be stopped by Cancel, until end is called with its result.
func (r *Runner) track(ctx context.Context, volume, name string) (_ context.Context, end func(error)) {
	ctx, interrupt := context.WithCancel(ctx)
	step := &runningStep{volume: volume, name: name, interrupt: interrupt, ended: make(chan struct{})}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.steps[step] = true
	return ctx, func(err error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.steps, step)
		step.err = err
		interrupt()
		close(step.ended)
	}
}

func (r *Runner) running(name string) (steps []*runningStep) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for step := range r.steps {
		if step.volume == name {
			steps = append(steps, step)
		}
	}
	return steps
}

// Work returns a volume's pending work, and what else is running on it here.
func (r *Runner) Work(v *record.Volume) []Work {
	work := (&Subject{Volume: *v}).Pending()
	for _, step := range r.running(v.Name) {
		if !slices.ContainsFunc(work, func(w Work) bool { return w.Name == step.name }) {
			work = append(work, Work{Name: step.name})
		}
	}
	return work
}

// Cancelled is the result of [Runner.Cancel].
type Cancelled struct {
	Work []Work
	// Left says for people what each operation leaves.
	Left []string
}

// Cancel gives up the unfinished work on a volume and on its snapshots.
func (r *Runner) Cancel(ctx context.Context, name string) (Cancelled, error) {
	steps := r.running(name)
	for _, step := range steps {
		step.interrupt()
	}
	var stopped []Work
	for _, step := range steps {
		select {
		case <-step.ended:
			if step.err != nil {
				stopped = []Work{{Name: step.name}}
			}
		case <-ctx.Done():
			return Cancelled{}, r.GaveUp(ctx, name)
		}
	}
	return ladder.With(ctx, r.Ladder, name, func(ctx context.Context, v *ladder.Volume) (result Cancelled, err error) {
		subjects, err := r.subjects(ctx, name)
		err = errors.Join(err, v.Thaw(ctx)) // a crash during a copy leaves the writers waiting
		for _, subject := range subjects {
			j := &job{Runner: r, Result: Result{Subject: subject}, locked: v}
			abortPending := func() {
				for _, work := range j.Pending() {
					left, abortErr := j.abort(ctx, work.kind)
					if err = errors.Join(err, abortErr); abortErr == nil {
						result.Work, result.Left = append(result.Work, work), append(result.Left, left)
					}
				}
			}
			abortPending()
			// A volume that is spared has again the work that was unfinished before its deletion.
			if subject.Volume.Phase == record.Deleting && j.Volume.Phase == record.Ready {
				abortPending()
			}
		}
		if err != nil || len(result.Work) > 0 {
			return result, err
		}
		// A step that was interrupted may have cleaned up after itself.
		if len(stopped) > 0 {
			return Cancelled{stopped, []string{"it was stopped, and what it had begun is undone"}}, nil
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
