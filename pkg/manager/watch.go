package manager

import (
	"context"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Watch yields the present state of each volume, and then each change, until ctx ends
// or the manager closes. Changes within a few milliseconds may come as one. It follows
// the other nodes of a cluster too, and asks this node's mounts for their health every
// five seconds. A slow reader never delays the manager: see [Change.Missed].
//
// An error ends the sequence. The end of ctx ends it with no error.
func (m *Manager) Watch(ctx context.Context, request WatchRequest) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		if err := volume.CheckName("volume", request.Volume); request.Volume != "" && err != nil {
			yield(Change{}, err)
			return
		}
		board, leave := m.watch.join()
		defer leave()
		shown, marked := map[string]*Volume{}, false
		for update, err := range board.Follow(ctx) {
			if err != nil {
				yield(Change{}, err)
				return
			}
			if update.Key == bookmarkKey {
				if request.Bookmark && !marked && !yield(Change{Bookmark: true}, nil) {
					return
				}
				marked = true
				continue
			}
			v, was := update.Value, shown[update.Key]
			if v != nil && v.DeletedName == "" && (request.Volume == "" || request.Volume == v.Name) && hasLabels(v.Labels, request.Labels) {
				if shown[update.Key] = v; !yield(Change{Volume: *v, Missed: update.Missed}, nil) {
					return
				}
			} else if delete(shown, update.Key); was != nil && !yield(Change{Volume: *was, Removed: true, Missed: update.Missed}, nil) {
				return
			}
		}
	}
}

// bookmarkKey is on the board once all volumes are. It sorts after every volume's name,
// so a reader that comes later also meets it last.
const bookmarkKey = "\xff"

// watchHub renders each change once, however many watch, and runs only while any does.
type watchHub struct {
	viewer
	current atomic.Pointer[watchRun]

	mu       sync.Mutex
	watchers int
}

// watchRun lasts from a first watcher to the last.
type watchRun struct {
	viewer
	board *sched.Board[Volume]
	stop  context.CancelFunc
	// dirty has the keys of records that have changed. The empty one stands for all.
	dirty  *sched.Set
	names  map[string]string // by id
	mu     sync.Mutex
	health map[string]mountHealth // by name
}

// mountHealth is what a mount last said. The epoch tells it from a later mount.
type mountHealth struct {
	id    string
	epoch uint64
	stats *volume.Stats
}

func newWatchHub(view viewer) *watchHub {
	h := &watchHub{viewer: view}
	changed := func(key string) {
		if run := h.current.Load(); run != nil {
			run.changed(key)
		}
	}
	view.Store.Feed.Subscribe(changed)
	view.Touched = func(name string) { changed(record.Nodes + name) }
	return h
}

func (h *watchHub) join() (_ *sched.Board[Volume], leave func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	run := h.current.Load()
	if h.watchers++; run == nil || run.board.Failed() {
		ctx, stop := context.WithCancel(h.Workers.Closing)
		run = &watchRun{viewer: h.viewer, board: sched.NewBoard[Volume](), stop: stop, dirty: sched.NewSet(), names: map[string]string{}, health: map[string]mountHealth{}}
		h.current.Store(run)
		go run.follow(ctx)
	}
	return run.board, func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.watchers--; h.watchers == 0 {
			h.current.Swap(nil).stop()
		}
	}
}

func (w *watchRun) changed(key string) {
	switch prefix := record.Part(key, 0) + "/"; prefix {
	case "/", record.Volumes, record.Nodes:
		w.dirty.Add(key)
	case record.Uses:
		w.dirty.Add(record.Volumes + record.Part(key, 1))
	case record.Claims:
		w.dirty.Add(record.Nodes + record.Part(key, 1))
	}
}

func (w *watchRun) follow(ctx context.Context) {
	defer w.stop()
	err := w.refreshAll(ctx, false)
	if store.OutOfReach(err) { // this node's own volumes are known all the same
		err = w.refreshAll(ctx, true)
	}
	if err != nil {
		w.board.Fail(err)
		return
	}
	defer w.board.Fail(ladder.ErrClosed)
	w.board.Open()
	go w.Store.Feed.Watch(ctx, record.Volumes, w.changed)
	go w.Store.Feed.Watch(ctx, record.Uses, w.changed)
	go w.Store.Feed.Watch(ctx, record.Silent, func(string) { w.changed("") })
	go w.checkHealth(ctx)
	// The pause lets a busy node's changes share the cost of waking the watchers.
	for pause := time.Duration(0); w.Workers.Sleep(ctx, pause); {
		pause = 20 * time.Millisecond
		keys := w.dirty.Take(ctx)
		for i, key := range keys {
			if err := w.refresh(ctx, key); err != nil {
				w.Log.Debug("cannot read a change for its watchers", "error", err)
				w.dirty.Add(keys[i:]...)
				pause = time.Second
				_ = w.refreshAll(ctx, true) // the state file's failure shows elsewhere
				break
			}
		}
	}
}

// refreshAll reads every volume, or with local those that need no cluster.
func (w *watchRun) refreshAll(ctx context.Context, local bool) error {
	all, err := w.gatherAll(ctx, local)
	if err != nil {
		return err
	}
	for name := range w.board.Values() {
		if all[name] == nil && !local && name != bookmarkKey {
			w.post(facts{name: name})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !local || all[name].listed() {
			w.post(*all[name])
		}
	}
	if !local && w.board.Value(bookmarkKey) == nil {
		w.board.Post(bookmarkKey, &Volume{})
	}
	return nil
}

func (w *watchRun) refresh(ctx context.Context, key string) error {
	names := []string{record.Part(key, 1)}
	if key == "" {
		return w.refreshAll(ctx, false)
	} else if id := names[0]; strings.HasPrefix(key, record.Volumes) {
		v, _, err := w.Store.Catalog.ByID(ctx, id)
		if store.OutOfReach(err) {
			return err
		}
		names[0] = w.names[id]
		if delete(w.names, id); v != nil {
			names = slices.Compact(append(names, v.Name))
		}
	}
	for _, name := range slices.DeleteFunc(names, func(name string) bool { return name == "" }) {
		f, err := w.gather(ctx, name, &record.Volume{}, false)
		if errs.Ignore(err, store.ErrNoVolume) != nil {
			return err
		}
		w.post(f)
	}
	return nil
}

// post shows a volume to the watchers, unless it is as they last saw it.
func (w *watchRun) post(f facts) {
	w.mu.Lock()
	defer w.mu.Unlock()
	v := w.render(f)
	if was := w.health[f.name]; f.node == nil || was.id != v.ID || was.epoch != f.node.Epoch || v.GlobalPath+v.Device == "" && v.State != StateInUse {
		delete(w.health, f.name)
	}
	if v.Stats = w.health[f.name].stats; !f.listed() {
		w.board.Post(f.name, nil)
	} else if w.names[v.ID] = v.Name; !record.Same(w.board.Value(f.name), &v) {
		w.board.Post(f.name, &v)
	}
}

// checkHealth polls, as a mount does not say when it falls ill.
func (w *watchRun) checkHealth(ctx context.Context) {
	for pause := time.Duration(0); w.Workers.Sleep(ctx, pause); pause = 5 * time.Second {
		set, done := w.Plugins.Use()
		sched.Map(w.Workers, slices.Collect(maps.Values(w.board.Values())), func(shown *Volume) (_ struct{}) {
			v, plugin := *shown, (*backend.Plugin)(nil)
			if v.Stats = nil; v.State != StateInUse && v.GlobalPath == "" {
				return
			}
			f, err := w.gather(ctx, v.Name, &record.Volume{}, true)
			if err == nil && f.onLadder() && f.node.Boot == w.Boot {
				plugin, _ = set.Plugin(v.Plugin)
			}
			if plugin != nil {
				w.inspect(ctx, plugin, f, &v)
			}
			w.mu.Lock()
			defer w.mu.Unlock()
			if was := w.health[v.Name].stats; v.Stats != nil && ctx.Err() == nil && (was == nil || was.Health != v.Stats.Health || was.Detail != v.Stats.Detail) {
				w.health[v.Name] = mountHealth{f.node.Volume.ID, f.node.Epoch, v.Stats}
				w.dirty.Add(record.Nodes + v.Name)
			}
			return
		})
		done()
	}
}
