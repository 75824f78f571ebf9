package manager

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/ops"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Recover brings every volume to what the records want: it restores claims after
// a reboot, verifies those that are mounted, finishes interrupted work, and
// removes empty leftover directories. Volumes go in parallel, and one that fails
// or hangs stops no other; such failures are in the result, not in the error.
func (m *Manager) Recover(ctx context.Context, _ RecoverRequest) (result RecoverResult, err error) {
	done := m.observe.Begin(volume.EventOperation, "Recover", "", "")
	outcomes, err := m.ops.Recover(ctx)
	if err != nil {
		return result, done(err)
	}
	slices.SortStableFunc(outcomes, func(a, b ops.Outcome) int { return cmp.Compare(a.Name, b.Name) })
	for _, o := range outcomes {
		if o.Busy {
			result.Volumes++
		}
		if o.Lost != "" {
			result.Lost = addProblem(result.Lost, o.Name, volume.Errorf(volume.ErrFenced, "%s", o.Lost))
		}
		result.Failed = addProblem(result.Failed, o.Name, o.Failed)
		result.Releasing = addProblem(result.Releasing, o.Name, o.Releasing)
		result.Stalled = addProblem(result.Stalled, o.Name, o.Stalled)
	}
	result.Leftovers = m.ladder.Sweep(ctx)
	return result, done(nil)
}

func addProblem(problems []Problem, name string, err error) []Problem {
	if err == nil {
		return problems
	}
	return append(problems, Problem{Name: name, Error: err.Error(), Err: err})
}

// Run recovers, and then does the background work. It retries what is unfinished with
// backoff, releases the claims whose process has ended, takes scheduled snapshots, and
// destroys deleted volumes whose time is up. In a cluster it also shows this node as
// alive and acts on what other nodes ask of it. With nothing to do on a single node,
// it sleeps. It returns nil once ctx ends or the manager closes.
func (m *Manager) Run(ctx context.Context) error {
	if m.ladder.Workers.Closing.Err() != nil {
		return ladder.ErrClosed
	}
	ctx, cancel := m.ladder.Workers.Bind(ctx)
	defer cancel()
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() {
		result, err := m.Recover(ctx, RecoverRequest{})
		for _, problem := range addProblem(slices.Concat(result.Failed, result.Stalled), "state", err) {
			if ctx.Err() == nil {
				m.ladder.Log.Error("recovery failed", "name", problem.Name, "error", problem.Error)
			}
		}
		for _, path := range result.Leftovers {
			m.ladder.Log.Warn("no record knows this path, which is not empty", "path", path)
		}
	})
	m.ops.Run(ctx)
	return nil
}
