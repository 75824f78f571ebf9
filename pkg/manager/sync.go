package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ladder"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Sync makes the claims in its scope equal those given. It sets up what is missing,
// verifies what exists, replaces a claim whose options differ, and releases the rest.
// Volumes go in parallel. A workload gets all of its new claims or none, and one
// workload's failure does not stop another's. What was released or replaced before a
// failure stays so. A scratch volume outlasts the replacement of its claim: if the
// changed claim cannot be mounted, the old one is put back.
//
// A request that is wrong in itself changes nothing. Otherwise the error joins those
// of [SyncResult.Failed], and the rest of the result still counts.
func (m *Manager) Sync(ctx context.Context, request SyncRequest) (result SyncResult, err error) {
	done := m.observe.Begin(volume.EventOperation, "Sync", "", "")
	s, err := m.planSync(ctx, request)
	if err != nil {
		return result, done(err)
	}
	s.apply(ctx, s.changes)
	// A claim may have wanted a path, or a place, that another volume has only now given up.
	if s.result.Released > 0 {
		again := map[string]*volumeChange{}
		for i, o := range s.outcomes {
			if errs.IsAny(o.Err, volume.ErrConflict, volume.ErrUnavailable) && ctx.Err() == nil {
				changeOf(again, s.wanted[i].Claim.Volume).add(i)
			}
		}
		s.apply(ctx, again)
	}
	s.undoIncomplete(ctx)
	if request.Workload != "" && len(request.Claims) == 0 && s.result.Released == 0 { // this may be the retry of a call that crashed
		m.ladder.SweepWorkload(ctx, m.store.Root.WorkloadDir(request.Workload))
	}
	for _, workload := range slices.Sorted(maps.Keys(s.failed)) {
		s.result.Failed = addProblem(s.result.Failed, workload, s.failed[workload])
		err = errors.Join(err, fmt.Errorf("workload %s: %w", workload, s.failed[workload]))
	}
	return s.result, done(err)
}

// syncing is one call of Sync.
type syncing struct {
	ladder   *ladder.Ladder
	wanted   []ladder.SetUpRequest
	outcomes []ladder.Outcome // of wanted
	changes  map[string]*volumeChange
	failed   map[string]error // by workload
	result   SyncResult
}

// volumeChange has the keys of a volume's claims to release, and the indexes of those wanted.
type volumeChange struct {
	release []string
	wanted  []int
}

func changeOf(changes map[string]*volumeChange, name string) *volumeChange {
	if changes[name] == nil {
		changes[name] = &volumeChange{}
	}
	return changes[name]
}

func (c *volumeChange) add(i int) { c.wanted = append(c.wanted, i) }

func (m *Manager) planSync(ctx context.Context, request SyncRequest) (*syncing, error) {
	if request.Workload == "" && len(request.Labels) == 0 {
		return nil, volume.Errorf(volume.ErrInvalid, "a sync needs a workload or labels as its scope, or it would release every other claim on this node")
	}
	s := &syncing{ladder: m.ladder, outcomes: make([]ladder.Outcome, len(request.Claims)), changes: map[string]*volumeChange{}, failed: map[string]error{}}
	have, err := m.claimsIn(ctx, ListClaimsRequest{Workload: request.Workload, Labels: request.Labels})
	if err != nil {
		return nil, err
	}
	unwanted, places := map[string]bool{}, map[string]bool{}
	for _, claim := range have {
		unwanted[claim.Key()] = true
	}
	for i, claim := range request.Claims {
		claim.Workload, claim.Labels = cmp.Or(claim.Workload, request.Workload), backend.Merged(request.Labels, claim.Labels)
		asked, err := m.checkClaim(ctx, claim)
		key, place := asked.Claim.Key(), cmp.Or(asked.Claim.Path, asked.Claim.Workload+"/"+asked.Claim.Name)
		if request.Workload != "" && claim.Workload != request.Workload || !hasLabels(claim.Labels, request.Labels) {
			err = volume.Errorf(volume.ErrInvalid, "its workload or labels put it outside the scope")
		} else if err == nil && (places[key] || places[place]) {
			err = volume.Errorf(volume.ErrInvalid, "an earlier claim has the same name or target")
		}
		if err != nil {
			return nil, fmt.Errorf("claim %d (%q of workload %q): %w", i+1, asked.Claim.Name, claim.Workload, err)
		}
		asked.Replace, places[key], places[place] = unwanted[key], true, true
		delete(unwanted, key)
		s.wanted = append(s.wanted, asked)
		changeOf(s.changes, asked.Claim.Volume).add(i)
	}
	for key := range unwanted {
		change := changeOf(s.changes, record.Part(key, 1))
		change.release = append(change.release, key)
	}
	if request.Workload != "" { // a repeat finishes the release of a volume whose claim has gone
		names, _ := m.volumesOf(ctx, TearDownRequest{Workload: request.Workload}) // it has just been read
		for _, name := range names {
			changeOf(s.changes, name)
		}
	}
	return s, nil
}

func (s *syncing) apply(ctx context.Context, changes map[string]*volumeChange) {
	names := slices.Sorted(maps.Keys(changes))
	for n, applied := range sched.Map(s.ladder.Workers, names, func(name string) ladder.Applied { return s.applyTo(ctx, name, changes[name]) }) {
		name, change := names[n], changes[names[n]]
		for j, i := range change.wanted {
			s.outcomes[i] = applied.Outcomes[j]
		}
		s.result.Released += applied.Released.Claims
		s.result.Releasing = addProblem(s.result.Releasing, name, applied.Released.Held)
		for _, key := range change.release {
			if stored, _ := s.ladder.Store.Local.Get(ctx, key); applied.ReleaseErr != nil && stored != nil {
				s.fail(record.Part(key, 2), record.Part(key, 3), name, applied.ReleaseErr)
			}
		}
	}
}

func (s *syncing) applyTo(ctx context.Context, name string, change *volumeChange) ladder.Applied {
	requests := make([]ladder.SetUpRequest, len(change.wanted))
	for j, i := range change.wanted {
		requests[j] = s.wanted[i]
	}
	var warning atomic.Value
	applied, err := s.ladder.Apply(volume.WithWarnings(ctx, func(text string) { warning.Store(text); volume.Warn(ctx, text) }), name, change.release, requests)
	if err != nil {
		return ladder.Applied{Outcomes: slices.Repeat([]ladder.Outcome{{Err: err}}, len(requests)), ReleaseErr: err}
	}
	for j := range applied.Outcomes {
		applied.Outcomes[j].Mount.Warning, _ = warning.Load().(string)
	}
	return applied
}

func (s *syncing) fail(workload, claim, name string, err error) {
	if s.failed[workload] == nil {
		s.failed[workload] = fmt.Errorf("claim %s: %w", claim, about(name, err))
	}
}

// undoIncomplete releases the new claims of each workload that did not get them all,
// and gives the others their mounts.
func (s *syncing) undoIncomplete(ctx context.Context) {
	incomplete, undo := map[string]bool{}, map[string]*volumeChange{}
	for i, o := range s.outcomes {
		if claim := &s.wanted[i].Claim; o.Err != nil {
			incomplete[claim.Workload] = true
			s.fail(claim.Workload, claim.Name, claim.Volume, o.Err)
		}
	}
	s.result.Mounts = make([]volume.Mount, len(s.wanted))
	for i, o := range s.outcomes {
		claim := &s.wanted[i].Claim
		if s.failed[claim.Workload] == nil {
			s.result.Mounts[i] = o.Mount
		}
		// A claim that replaced one stays, or the workload would lose a volume that it had.
		if o.New && o.Err == nil && incomplete[claim.Workload] && !o.Replaced {
			change := changeOf(undo, claim.Volume)
			change.release = append(change.release, claim.Key())
		} else if o.New && o.Err == nil {
			s.result.Made++
		}
	}
	// This goes on if the caller has left.
	undone := make(chan struct{})
	if len(undo) > 0 && s.ladder.Workers.Go(func() {
		defer close(undone)
		ctx, cancel := s.ladder.Workers.Detach(ctx)
		defer cancel()
		sched.Map(s.ladder.Workers, slices.Collect(maps.Keys(undo)), func(name string) ladder.Applied { return s.applyTo(ctx, name, undo[name]) })
	}) {
		select {
		case <-undone:
		case <-ctx.Done():
		}
	}
}
