package manager

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	firstRetry   = 250 * time.Millisecond
	longestRetry = 30 * time.Second
	// processPoll is how often the processes of UntilExit claims are looked at.
	processPoll = time.Second
	// wholeCatalog stands in the retries for a search of the catalog that failed.
	wholeCatalog = ""
)

// Run recovers, and then until ctx ends retries unfinished work with backoff
// and releases the claims whose process has ended. In a cluster it also shows
// this node as alive and acts on what other nodes ask of it. With nothing to do
// on a single node, it sleeps. It returns nil once ctx ends or the manager closes.
func (m *Manager) Run(ctx context.Context) error {
	if m.closing.Err() != nil {
		return errClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer context.AfterFunc(m.closing, cancel)()
	var group sync.WaitGroup
	defer group.Wait()
	defer cancel()
	group.Go(func() {
		result, err := m.Recover(ctx, RecoverRequest{})
		if err != nil {
			result.Failed = append(result.Failed, Problem{"state", err.Error()})
		}
		for _, problem := range result.Failed {
			if ctx.Err() == nil {
				m.log.Error("recovery failed", "name", problem.Name, "error", problem.Error)
			}
		}
		for _, path := range result.Leftovers {
			m.log.Warn("no record knows this path, which is not empty", "path", path)
		}
	})
	if m.cluster != nil {
		group.Go(func() { m.announce(ctx) })
		group.Go(func() { m.listen(ctx) })
		group.Go(func() { m.reportHealth(ctx) })
	}
	for {
		names, next := m.retries.take()
		if len(names) > 0 {
			group.Go(func() { inParallel(names, func(name string) { m.retry(ctx, name) }) })
		}
		select {
		case <-ctx.Done():
			return nil
		case <-m.retries.wake:
		case <-next:
		}
	}
}

func (m *Manager) retry(ctx context.Context, name string) {
	full, ok := m.retries.begin(name)
	if !ok {
		return
	}
	defer m.retries.end(name)
	var err error
	if name == wholeCatalog {
		var work map[string][]string
		if work, err = m.unfinished(ctx, &RecoverResult{}); err != nil {
			m.retries.add(wholeCatalog)
		}
		for name := range work {
			m.retries.add(name)
		}
	} else {
		_, err = withVolume(ctx, m, name, func(t *task) (struct{}, error) { return struct{}{}, t.retry(full) })
	}
	if err != nil && ctx.Err() == nil {
		m.log.Warn("work is still unfinished", "volume", name, "error", err)
	}
}

// retry goes on with a volume's work. Unless full is set, only its claims'
// processes are looked at.
func (t *task) retry(full bool) error {
	if t.parked && len(t.live) > 0 {
		return nil
	}
	if !full {
		for _, claim := range t.mortal {
			if !running(claim) {
				return t.conclude(t.release())
			}
		}
		return nil
	}
	var names []string
	snapshots, _, err := readAll[record.Snapshot](t.ctx, t.m.catalog.store, record.Snapshots)
	for _, s := range snapshots {
		if s.Phase != record.Ready && s.Source.Name == t.name {
			names = append(names, s.Tags.Name)
		}
	}
	o := t.recover(names)
	t.m.retryAfter(t.name, cmp.Or(err, o.err))
	return o.err
}

// retryAfter has Run come back to a volume after an error, unless only a person
// can remove its cause.
func (m *Manager) retryAfter(name string, err error) {
	if err != nil && !isAny(err, volume.ErrNeedsRepair, volume.ErrUnsupported) {
		m.retries.add(name)
	}
}

// schedule has Run come back to whatever this node's record leaves unfinished.
func (t *task) schedule() {
	n := &t.node
	if t.unpublished && n.Top > record.Ground {
		t.m.publishUses(t.name)
	}
	if t.damage != nil || t.parked && len(t.live) > 0 {
		return
	}
	releasing := len(t.released) > 0 || len(t.live) == 0 && n.Top > record.Ground
	// Claims that wait with no error await Recover.
	restoring := len(t.live) > 0 && n.LastError != "" && n.Volume.Repair == ""
	if releasing || restoring || n.Frozen {
		t.m.retries.add(t.name)
	} else if len(t.mortal) > 0 {
		t.m.retries.watch(t.name)
	}
}
