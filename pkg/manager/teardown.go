package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// TearDown releases a workload's claims, and detaches each volume whose last
// claim went. No such claim is a success.
//
// Once it succeeds, nothing is mounted at the claims' paths. A volume that the
// kernel or the backend still holds is listed in the result, and a later call,
// Recover or Run finishes its release. If a claim's own path is busy, TearDown
// fails with [volume.ErrInUse], and the claim is finished in the same way.
func (m *Manager) TearDown(ctx context.Context, request TearDownRequest) (ReleaseResult, error) {
	done := m.observe(volume.EventOperation, "TearDown", "", request.Volume)
	names, err := m.volumesOf(ctx, request)
	if err != nil {
		return ReleaseResult{}, done(err)
	}
	result, err := m.releaseAll(ctx, names, request.Wait, func(t *task) (ReleaseResult, error) {
		if request.Name != "" {
			return t.tearDown(request.Workload + "/" + request.Name)
		}
		return t.tearDown(request.Workload + "/")
	})
	if err == nil && result.Released == 0 { // this may be the retry of a call that crashed
		m.sweepWorkload(ctx, m.root.WorkloadDir(request.Workload))
	}
	return result, done(err)
}

func (m *Manager) volumesOf(ctx context.Context, request TearDownRequest) ([]string, error) {
	err := volume.CheckName("workload", request.Workload)
	if request.Name != "" {
		err = cmp.Or(err, volume.CheckName("claim", request.Name))
	}
	if request.Volume != "" || err != nil {
		return []string{request.Volume}, cmp.Or(err, volume.CheckName("volume", request.Volume))
	}
	return m.namesIn(ctx, record.Workloads+request.Workload+"/", 2)
}

// namesIn returns the distinct nth parts of the state file's keys under prefix.
func (m *Manager) namesIn(ctx context.Context, prefix string, n int) ([]string, error) {
	entries, err := m.state.List(ctx, prefix)
	names := map[string]bool{}
	for _, entry := range entries {
		names[record.Part(entry.Key, n)] = true
	}
	return slices.Sorted(maps.Keys(names)), err
}

// tearDown releases the claims that which selects: "WORKLOAD/CLAIM",
// "WORKLOAD/", or "" for all.
func (t *task) tearDown(which string) (result ReleaseResult, err error) {
	if t.damage != nil {
		return result, t.damage
	}
	keys := []string{record.Claims + t.name + "/" + which}
	if which == "" || which[len(which)-1] == '/' {
		entries, err := t.m.state.List(t.ctx, keys[0])
		if err != nil {
			return result, err
		}
		keys = nil
		for _, entry := range entries {
			keys = append(keys, entry.Key)
		}
	}
	// The claim's record covers its mount until both are gone, so this needs no
	// commit of its own: after a crash the claim is simply still there.
	for _, key := range keys {
		if claim := t.live[key]; claim != nil {
			t.markReleased(claim)
			result.Released++
			t.m.log.Info("releasing", "volume", t.name, "workload", claim.Workload, "path", claim.Path)
		}
	}
	if !t.onLadder() {
		if t.node.Volume.Inline { // a crash may have left the record behind
			return result, t.release()
		}
		return result, nil
	}
	err = t.conclude(t.release())
	// A checkpoint that failed has put back the claims that are still on record.
	if t.damage != nil || slices.ContainsFunc(keys, func(key string) bool { return t.released[key] != nil || t.live[key] != nil }) {
		return result, cmp.Or(err, t.damage)
	}
	if err != nil && len(t.live) == 0 {
		result.Releasing = []Problem{{t.name, err.Error()}}
	}
	return result, nil
}

// Drain releases every claim on this node, as [Manager.TearDown] does. It does
// not keep new claims from being made.
func (m *Manager) Drain(ctx context.Context, request DrainRequest) (ReleaseResult, error) {
	done := m.observe(volume.EventOperation, "Drain", "", "")
	names, err := m.namesIn(ctx, record.Nodes, 1)
	if err != nil {
		return ReleaseResult{}, done(err)
	}
	result, err := m.releaseAll(ctx, names, request.Wait, func(t *task) (ReleaseResult, error) {
		if !request.KeepClaims {
			return t.tearDown("")
		}
		t.parked = true
		if !t.onLadder() {
			return ReleaseResult{}, t.damage
		}
		return ReleaseResult{}, t.conclude(t.unbindAll(record.Ground))
	})
	if !request.KeepClaims {
		m.withdraw(ctx)
	}
	return result, done(err)
}

// releaseAll runs release on each volume; with wait, until nothing is left.
func (m *Manager) releaseAll(ctx context.Context, names []string, wait bool, release func(*task) (ReleaseResult, error)) (total ReleaseResult, err error) {
	var mu sync.Mutex
	inParallel(names, func(name string) {
		var last ReleaseResult
		var failure error
		released := 0
		for try := 0; ; try++ {
			result, err := withVolume(ctx, m, name, release)
			if released += result.Released; try == 0 || ctx.Err() == nil {
				last, failure = result, err
			}
			unfinished := len(last.Releasing) > 0 || isAny(failure, volume.ErrInUse, volume.ErrUnavailable)
			if !wait || !unfinished || m.closing.Err() != nil || !pause(ctx, try) {
				break
			}
		}
		if wait && len(last.Releasing) > 0 {
			failure = volume.Errorf(volume.ErrInUse, "gave up waiting for its release: %s", last.Releasing[0].Error)
		}
		mu.Lock()
		defer mu.Unlock()
		total.Released += released
		total.Releasing = append(total.Releasing, last.Releasing...)
		err = errors.Join(err, about(name, failure))
	})
	sortProblems(total.Releasing)
	return total, err
}

func sortProblems(problems []Problem) {
	slices.SortFunc(problems, func(a, b Problem) int { return cmp.Compare(a.Name, b.Name) })
}

// inParallel runs work on every item, a few at a time. One that is slow gives
// up its turn, so that hung volumes cannot hold the others back.
func inParallel[T any](items []T, work func(T)) {
	if len(items) == 1 {
		work(items[0])
		return
	}
	const width, patience = 16, time.Second
	turns := make(chan struct{}, width)
	var group sync.WaitGroup
	for _, item := range items {
		turns <- struct{}{}
		group.Go(func() {
			yield := sync.OnceFunc(func() { <-turns })
			defer yield()
			defer time.AfterFunc(patience, yield).Stop()
			work(item)
		})
	}
	group.Wait()
}
