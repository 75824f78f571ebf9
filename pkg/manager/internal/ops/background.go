package ops

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
)

// wholeCatalog stands in the retries for a search of the catalog that failed.
const wholeCatalog = ""

// Run retries unfinished work and releases the claims whose process has ended,
// until ctx ends. In a cluster it also shows this node as alive, and acts on what
// other nodes ask of it.
func (r *Runner) Run(ctx context.Context) {
	var group sync.WaitGroup
	defer group.Wait()
	if r.Store.Cluster != nil {
		// As a worker, so that the lease is given up before the manager has closed.
		group.Add(1)
		if !r.Workers.Go(func() { defer group.Done(); r.Members.Announce(ctx) }) {
			group.Done()
		}
		group.Go(func() { r.Members.NoteSilence(ctx) })
		group.Go(func() { r.Members.Report(ctx, func() []record.PluginHealth { return r.pluginHealth(ctx) }) })
		group.Go(func() {
			for range r.Members.Notifications(ctx) {
				if r.review(ctx) != nil {
					r.Retries.Add(wholeCatalog)
				}
			}
		})
	}
	group.Go(func() { r.runTimers(ctx) })
	group.Go(func() { r.timers.Run(ctx, func(id string) { r.tick(ctx, id) }) })
	group.Go(func() {
		r.Exits.Run(ctx, func(name string) { r.logUnfinished(ctx, name, r.ReleaseExited(ctx, name)) })
	})
	r.Retries.Run(ctx, func(name string) { r.logUnfinished(ctx, name, r.retry(ctx, name)) })
}

// Review has Run look through the catalog for work.
func (r *Runner) Review() { r.Retries.Hurry(wholeCatalog) }

func (r *Runner) logUnfinished(ctx context.Context, name string, err error) {
	if err != nil && ctx.Err() == nil {
		r.Log.Warn("work is still unfinished", "volume", name, "error", err)
	}
}

func (r *Runner) retry(ctx context.Context, name string) error {
	if name == wholeCatalog {
		work, _, err := r.unfinished(ctx)
		for name := range work {
			r.Retries.Add(name)
		}
		if err == nil && r.Store.Cluster != nil {
			err = r.review(ctx)
		}
		if err != nil {
			r.Retries.Add(wholeCatalog)
		}
		return err
	}
	subjects, err := r.subjects(ctx, name)
	if store.OutOfReach(err) {
		r.Retries.Add(name)
	}
	o, _ := r.resume(ctx, name, slices.DeleteFunc(subjects, func(s Subject) bool { return !s.isSnapshot() }), false)
	return cmp.Or(o.Failed, o.Releasing, o.Stalled)
}

// review has those volumes here looked at that the catalog has news of.
func (r *Runner) review(ctx context.Context) error {
	if err := r.Store.Cluster.Check(ctx); err != nil { // etcd may have come back as another
		return err
	}
	nodes, _, err := store.ReadAll[record.Node](ctx, r.Store.Local, record.Nodes)
	for _, n := range nodes {
		if n.Top == record.Ground && n.LastError == "" {
			continue
		}
		v, _, err := r.Store.Catalog.ByID(ctx, n.Volume.ID)
		if err != nil && !errs.IsAny(err, store.ErrNoVolume, record.ErrDamaged, record.ErrNewer) {
			return err
		} else if v == nil || len((&Subject{Volume: *v}).Pending()) > 0 || n.LastError != "" || !r.Holds.Valid(v, n.Epoch) {
			r.Retries.Hurry(n.Volume.Name)
		} else {
			r.Uses.Refresh(n.Volume.Name)
		}
	}
	return err
}

func (r *Runner) pluginHealth(ctx context.Context) []record.PluginHealth {
	set, done := r.Plugins.Use()
	defer done()
	return sched.Map(r.Workers, set.Plugins, func(p *backend.Plugin) record.PluginHealth {
		if _, err := p.Health(ctx, r.Workers); err != nil {
			return record.PluginHealth{Name: p.Name, Error: err.Error()}
		}
		return record.PluginHealth{Name: p.Name}
	})
}
