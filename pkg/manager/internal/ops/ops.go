// Package ops has the long operations: work that can be interrupted, and that the
// record therefore shows as pending until it is done. Each is one file with one
// [operation]. Recovery, retries, cancelling and display know only that shape.
package ops

import (
	"context"
	"strings"
	"sync"

	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
)

// Subject is the record that an operation works on. The other one is zero, and so
// is a record that has been removed.
type Subject struct {
	Volume   record.Volume
	Snapshot record.Snapshot
}

// operation is the shape of every long operation.
type operation interface {
	// pending reports whether the record has this work left to do.
	pending(*Subject) bool
	// step takes the work further and commits that. It may be repeated at any point.
	step(context.Context, *job) error
	// abort gives the work up, and says for people what that leaves.
	abort(context.Context, *job) (left string, err error)
}

// kind is an operation and what is known of it.
type kind struct {
	operation
	name string
	// manual work destroys or rewrites data, and goes on only when asked for again.
	manual bool
}

// kinds has every operation.
var kinds = []kind{
	{creation{}, "create", false},
	{deletion{}, "delete", false},
	{expansion{}, "expand", false},
	{wiping{}, "wipe", true},
	{repairing{}, "repair", true},
	{rekeying{}, "rekey", false},
	{replacement{}, "replace", false},
	{snapshotting{}, "snapshot", false},
	{snapshotDeletion{}, "delete-snapshot", false},
}

// Names returns the name of every operation, so that tests can show that they cover all.
func Names() (names []string) {
	for _, k := range kinds {
		names = append(names, k.name)
	}
	return names
}

// Work is an operation that is pending.
type Work struct {
	Name string
	// Snapshot names the snapshot that it works on, if any.
	Snapshot string
	// Error is its last failure.
	Error string
	record.Attempts
	Manual bool
	kind   kind
}

// Pending returns the record's unfinished work. A record of a later release has none.
func (s *Subject) Pending() (work []Work) {
	if s.Volume.ID != "" && s.Volume.CheckKnown() != nil || s.isSnapshot() && s.Snapshot.CheckKnown() != nil {
		return nil
	}
	failure, attempts := s.failure()
	for _, k := range kinds {
		if k.pending(s) {
			work = append(work, Work{k.name, s.Snapshot.Tags.Name, failure, attempts, k.manual, k})
		}
	}
	return work
}

func (s *Subject) isSnapshot() bool { return s.Snapshot.Tags.Token != "" }

func (s *Subject) failure() (string, record.Attempts) {
	if s.Snapshot.Error != "" {
		return s.Snapshot.Error, s.Snapshot.Attempts
	} else if s.Volume.Error != "" {
		return s.Volume.Error, s.Volume.Attempts
	}
	return "", record.Attempts{}
}

// Runner carries out the operations of one node.
type Runner struct {
	*ladder.Ladder
	Uses *ownership.Uses

	// timers has the ids of the volumes with work at a set time, and timed the news of them.
	timers *sched.Retries
	timed  *sched.Set

	mu    sync.Mutex
	steps map[*runningStep]bool
}

// NewRunner returns the runner for a ladder.
func NewRunner(l *ladder.Ladder) *Runner {
	uses := &ownership.Uses{Holds: l.Holds, Failed: func() { l.Retries.Add(wholeCatalog) }}
	l.Store.Feed.Subscribe(uses.Changed)
	r := &Runner{Ladder: l, Uses: uses, timers: sched.NewRetries(l.Workers, 0), timed: sched.NewSet(), steps: map[*runningStep]bool{}}
	l.Store.Feed.Subscribe(func(key string) {
		if strings.HasPrefix(key, record.Timed) {
			r.timed.Add("")
		}
	})
	l.Dispose = func(ctx context.Context, v *ladder.Volume) error {
		return (&job{Runner: r, locked: v, Result: Result{Subject: Subject{Volume: v.State.Volume}}}).dispose(ctx)
	}
	return r
}

// actor returns the node and the root that are to do a record's work: a holder of
// the volume, which has its device, or else whoever began the work.
func (r *Runner) actor(s *Subject) record.Actor {
	if s.isSnapshot() {
		return s.Snapshot.Actor
	} else if r.Holds.Mine(&s.Volume) {
		return r.Store.Self
	} else if others := r.Holds.Others(&s.Volume); len(others) > 0 {
		return record.Actor{Node: others[0], Root: s.Volume.Holds[others[0]].Root}
	}
	return s.Volume.Actor
}

func (r *Runner) ours(s *Subject) bool { return r.actor(s).Root == r.Store.Self.Root }
