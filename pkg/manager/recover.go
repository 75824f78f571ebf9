package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Recover brings every volume to what the records want: it restores claims after
// a reboot, verifies those that are mounted, finishes interrupted work, and
// removes empty leftover directories. Volumes go in parallel, and one that fails
// or hangs stops no other; such failures are in the result, not in the error.
func (m *Manager) Recover(ctx context.Context, _ RecoverRequest) (RecoverResult, error) {
	done := m.observe(volume.EventOperation, "Recover", "", "")
	here, err := m.namesIn(ctx, record.Nodes, 1)
	if err != nil {
		return RecoverResult{}, done(err)
	}
	var result RecoverResult
	work, err := m.unfinished(ctx, &result)
	if err != nil {
		result.Failed = append(result.Failed, Problem{"catalog", err.Error()})
		m.retries.add(wholeCatalog)
	}
	for _, name := range here {
		if _, listed := work[name]; !listed {
			work[name] = nil
		}
	}
	var mu sync.Mutex
	inParallel(slices.Sorted(maps.Keys(work)), func(name string) {
		outcome, err := withVolume(ctx, m, name, func(t *task) (outcome, error) { return t.recover(work[name]), nil })
		mu.Lock()
		defer mu.Unlock()
		outcome.err = cmp.Or(err, outcome.err)
		m.retryAfter(name, outcome.err)
		outcome.addTo(&result, name)
	})
	result.Leftovers = m.sweep(ctx)
	for _, problems := range [][]Problem{result.Failed, result.Releasing, result.Lost} {
		sortProblems(problems)
	}
	return result, done(nil)
}

// unfinished returns the volumes whose catalog records have work for this node,
// each with its unfinished snapshots. It adds the damaged records to result.
func (m *Manager) unfinished(ctx context.Context, result *RecoverResult) (map[string][]string, error) {
	work := map[string][]string{}
	volumes, damaged, err := m.catalog.list(ctx)
	if err != nil {
		return work, err
	}
	for _, v := range volumes {
		mine := v.Actor.Root == m.self.Root && (v.Phase != record.Ready || v.Growing || v.Inline)
		if mine || v.Holds[m.self.Node].Root == m.self.Root {
			work[v.Name] = nil
		}
	}
	for _, key := range damaged {
		result.Failed = append(result.Failed, Problem{m.nameOfDamaged(ctx, key), damagedRecord(key).Error()})
	}
	snapshots, damaged, err := readAll[record.Snapshot](ctx, m.catalog.store, record.Snapshots)
	for _, s := range snapshots {
		if s.Actor.Root == m.self.Root && s.Phase != record.Ready {
			work[s.Source.Name] = append(work[s.Source.Name], s.Tags.Name)
		}
	}
	for _, key := range damaged {
		result.Failed = append(result.Failed, Problem{record.Part(key, 1), damagedRecord(key).Error()})
	}
	return work, err
}

// outcome is how one volume's recovery went.
type outcome struct {
	busy, releasing bool
	lost            string
	err             error
}

func (o outcome) addTo(result *RecoverResult, name string) {
	if o.busy {
		result.Volumes++
	}
	if o.lost != "" {
		result.Lost = append(result.Lost, Problem{name, o.lost})
	}
	if o.err != nil && o.releasing {
		result.Releasing = append(result.Releasing, Problem{name, o.err.Error()})
	} else if o.err != nil {
		result.Failed = append(result.Failed, Problem{name, o.err.Error()})
	}
}

// recover finishes all that there is to do for one volume and the given snapshots.
func (t *task) recover(snapshots []string) (o outcome) {
	if t.damage != nil {
		return outcome{err: t.damage}
	}
	if o.busy = t.onLadder(); o.busy {
		wasLost := t.node.Lost != ""
		t.unpublished = true // an earlier process may have ended before it could
		o.err = t.conclude(t.converge())
		o.releasing = len(t.live) == 0 && errors.Is(o.err, volume.ErrInUse)
		if !wasLost {
			o.lost = t.node.Lost
		}
	}
	busy, err := t.recoverCatalog()
	for _, name := range snapshots {
		s, snapshotErr := t.m.snapshot(t.ctx, name)
		if s != nil && s.Actor.Root == t.m.self.Root && s.Source.Name == t.name {
			_, snapshotErr = t.finishSnapshot(s)
		}
		err = cmp.Or(err, snapshotErr)
	}
	o.busy, o.err = o.busy || busy || len(snapshots) > 0, cmp.Or(o.err, err)
	return o
}

// recoverCatalog finishes the creation, deletion or growth that is this node's.
func (t *task) recoverCatalog() (busy bool, err error) {
	v, err := t.m.catalog.get(t.ctx, t.name)
	if errors.Is(err, errNoVolume) && !t.onLadder() {
		t.node = record.Node{}
		return false, t.checkpoint("forgotten")
	} else if errors.Is(err, volume.ErrUnavailable) || errors.Is(err, errNoVolume) {
		return false, nil // Recover reports a catalog that is out of reach once
	} else if err != nil {
		return false, err
	}
	mine, held := v.Actor.Root == t.m.self.Root, v.Holds[t.m.self.Node].Root == t.m.self.Root
	switch {
	case held && !t.onLadder():
		// A commit that got no answer took effect after all.
		t.use(v)
		return true, t.yield()
	case mine && v.Phase == record.Creating && v.FromClone == nil:
		_, err = t.create(v, false)
	case mine && v.Phase != record.Ready:
		_, err = t.destroy(v)
	case v.Growing && (held || mine && len(v.Holds) == 0):
		err = t.grow(v)
	case mine && v.Inline && !t.onLadder():
		err = t.dropInline(v.ID)
	default:
		return false, nil
	}
	return true, err
}
