package store

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Claims holds claims by key.
type Claims map[string]*record.Claim

// Sorted returns the claims in the order of their keys.
func (c Claims) Sorted() []*record.Claim {
	list := make([]*record.Claim, 0, len(c))
	for _, key := range slices.Sorted(maps.Keys(c)) {
		list = append(list, c[key])
	}
	return list
}

// NodeState is this node's record of one volume and its claims, as in the state
// file plus the changes that the next checkpoint will write.
type NodeState struct {
	record.Node
	Live, Released Claims
	// UntilExit has those of the live claims that end with a process.
	UntilExit Claims
	// Unusable is why the records are damaged or not understood, if they are.
	Unusable error

	table      *Table
	name, boot string
	loaded     bool
	stored     []byte   // the node record, as last written
	markers    []string // the index keys that went with it
	staged     []kv.Change
}

// Load reads the records of a volume, unless they are loaded. Damage is left in
// Unusable, for it must not stop the calls that get rid of it.
func (s *NodeState) Load(ctx context.Context, table *Table, name, boot string) error {
	if s.loaded {
		return nil
	}
	*s = NodeState{Live: Claims{}, Released: Claims{}, UntilExit: Claims{}, table: table, name: name, boot: boot}
	node, err := Read[record.Node](ctx, table, record.Nodes+name)
	if errors.Is(err, record.ErrDamaged) {
		s.Unusable = err
	} else if err != nil {
		return err
	}
	claims, damaged, err := ReadAll[record.Claim](ctx, table, record.Claims+name+"/")
	if err != nil {
		return err
	}
	if len(damaged) > 0 || node == nil && len(claims) > 0 {
		s.Unusable = volume.Errorf(record.ErrDamaged, "this node's records of it are damaged: %v", volume.DoRebuild.Here())
	}
	for _, claim := range claims {
		s.index(claim)
		s.Unusable = cmp.Or(s.Unusable, claim.CheckKnown())
	}
	if node != nil {
		s.Node, s.Unusable = *node, cmp.Or(s.Unusable, node.CheckKnown())
		if s.stored, s.markers = s.encode(); node.Boot != boot {
			s.forgetBoot()
		}
	}
	s.loaded = s.Unusable == nil
	return nil
}

// forgetBoot forgets the devices and mounts of an earlier boot. Top stays, so
// that the way down still passes every rung.
func (s *NodeState) forgetBoot() {
	s.Boot, s.Sure, s.Frozen, s.Drained, s.Unbound = s.boot, min(s.Sure, record.Attached), false, false, len(s.Live) > 0
	s.Device, s.Global = volume.Device{Tenure: s.Device.Tenure, Context: s.Device.Context}, volume.GlobalMount{}
	s.Above = volume.Device{}
	for _, claim := range s.Live.Sorted() {
		if claim.Until != "" {
			s.Release(claim)
		}
	}
}

// Claimed reports whether any claim is on record, live or released.
func (s *NodeState) Claimed() bool { return len(s.Live)+len(s.Released) > 0 }

// OnLadder reports whether this node has, or may have, anything of the volume.
func (s *NodeState) OnLadder() bool { return s.Top > record.Ground || s.Claimed() }

// Use makes v the volume that the node record speaks of. This is the one place
// where the catalog's record is copied for use during an outage.
func (s *NodeState) Use(v *record.Volume) {
	if s.Volume.ID != v.ID {
		s.Node = record.Node{Boot: s.boot}
	}
	was := s.Volume
	s.Volume = *v
	s.Volume.Holds, s.Volume.Request = nil, record.Request{Handle: v.Request.Handle, FromSnapshot: v.Request.FromSnapshot, Clone: v.Request.Clone, FromFile: v.Request.FromFile}
	// What is mounted keeps the settings that it was mounted with.
	if s.Global.Path != "" {
		s.Volume.MountOptions, s.Volume.Context = was.MountOptions, was.Context
	} else if !s.Claimed() {
		s.MountOptions = nil
	} else if len(s.MountOptions) > 0 {
		s.Volume.MountOptions = s.MountOptions
	}
	if s.Claimed() && was.ID == v.ID {
		s.Volume.Defaults = was.Defaults
	}
}

func (s *NodeState) index(claim *record.Claim) {
	key := claim.Key()
	if s.unindex(key); claim.Released {
		s.Released[key] = claim
	} else if s.Live[key] = claim; claim.Until == record.UntilExit {
		s.UntilExit[key] = claim
	}
}

func (s *NodeState) unindex(key string) {
	delete(s.Live, key)
	delete(s.Released, key)
	delete(s.UntilExit, key)
}

// ClaimInsertion returns the changes that store a claim, make it known by its
// workload, and reserve its path.
func ClaimInsertion(claim *record.Claim) []kv.Change {
	return []kv.Change{Put(claim.Key(), claim), Put(claim.WorkloadKey(), claim.Key()), PutNew(record.Paths+claim.Path, claim.Key())}
}

// Add stages a new claim.
func (s *NodeState) Add(claim *record.Claim) {
	s.index(claim)
	s.staged = append(s.staged, ClaimInsertion(claim)...)
}

// Rewrite stages a claim that exists.
func (s *NodeState) Rewrite(claim *record.Claim) {
	s.index(claim)
	s.staged = append(s.staged, Put(claim.Key(), claim))
}

// Swap stages a claim in the place of another with the same key.
func (s *NodeState) Swap(old, claim *record.Claim) {
	if s.Rewrite(claim); claim.Path != old.Path {
		s.staged = append(s.staged, kv.Delete(record.Paths+old.Path), PutNew(record.Paths+claim.Path, claim.Key()))
	}
}

// Release stages the end of a claim whose path may still be mounted.
func (s *NodeState) Release(claim *record.Claim) {
	claim.Released = true
	s.Rewrite(claim)
}

// Drop stages the removal of a claim.
func (s *NodeState) Drop(claim *record.Claim) {
	if s.unindex(claim.Key()); !s.Claimed() {
		s.LastUser = claim.Workload
	}
	s.staged = append(s.staged, kv.Delete(claim.Key()), kv.Delete(claim.WorkloadKey()), kv.Delete(record.Paths+claim.Path))
}

// Staged reports whether any change of claims has yet to be written.
func (s *NodeState) Staged() bool { return len(s.staged) > 0 }

// Mark returns a function that reports whether the node record is still as it is now,
// here and in the file, with no claim staged. That costs a fraction of encoding it.
func (s *NodeState) Mark() (unchanged func() bool) {
	node, stored := s.Node, s.stored
	return func() bool { return !s.Staged() && bytes.Equal(stored, s.stored) && reflect.DeepEqual(&node, &s.Node) }
}

// encode returns the node record as it is to be stored, which is nil if it has
// nothing to say, and the index keys that should exist with it.
func (s *NodeState) encode() (stored []byte, markers []string) {
	// A scratch volume's release lasts until it is destroyed.
	releasing := !s.Claimed() && s.LastUser != "" && (s.Top > record.Ground || s.Volume.ScratchOf != "")
	if s.Volume.ID == "" || !s.OnLadder() && !releasing && s.Lost == "" && s.LastError == "" {
		return nil, nil
	}
	if s.Top > record.Ground {
		markers = append(markers, s.HeldKey())
	}
	if releasing { // so that a repeated TearDown finds the volume
		markers = append(markers, record.Workloads+s.LastUser+"/"+s.name+"/")
	}
	return record.Encode(record.Nodes+s.name, &s.Node), markers
}

// Checkpoint makes the changes so far durable. If it fails they are dropped, so
// that nothing acts on an intent that a crash would forget.
func (s *NodeState) Checkpoint(ctx context.Context, what string) error {
	if s.Unusable != nil {
		return s.Unusable
	}
	return s.saveWith(ctx, what, nil)
}

type checkpointKey struct{}

// WithCheckpoint returns a context under which a commit to the state file takes the
// changes so far along, all or none, and fails as a checkpoint does.
func (s *NodeState) WithCheckpoint(ctx context.Context) context.Context {
	return context.WithValue(ctx, checkpointKey{}, s)
}

func (s *NodeState) saveWith(ctx context.Context, what string, others []kv.Change) error {
	err := s.save(ctx, what, others)
	if errors.Is(err, kv.ErrChanged) {
		if others != nil && !s.pathTaken(ctx) {
			return err // the guard was the catalog's, which tries again
		}
		err = volume.Errorf(volume.ErrConflict, "another claim has just taken that path: choose another target or claim name")
	}
	if err != nil {
		s.reload(ctx)
	}
	return err
}

// pathTaken reports whether a staged claim's path is another's by now.
func (s *NodeState) pathTaken(ctx context.Context) bool {
	return slices.ContainsFunc(s.staged, func(change kv.Change) bool {
		stored, _ := s.table.Get(ctx, change.Key)
		return change.Guarded && stored != nil
	})
}

func (s *NodeState) save(ctx context.Context, what string, others []kv.Change) error {
	changes := slices.Concat(s.staged, others)
	stored, markers := s.encode()
	if !bytes.Equal(stored, s.stored) {
		changes = append(changes, kv.Put(record.Nodes+s.name, stored))
	}
	for _, key := range slices.Concat(s.markers, markers) {
		if !slices.Contains(markers, key) {
			changes = append(changes, kv.Delete(key))
		} else if !slices.Contains(s.markers, key) {
			changes = append(changes, Put(key, s.name))
		}
	}
	if len(changes) == 0 {
		return nil
	}
	err := s.table.commit(ctx, what, s.name, changes)
	if err == nil {
		s.staged, s.stored, s.markers = nil, stored, markers
	}
	return err
}

func (s *NodeState) reload(ctx context.Context) {
	s.loaded = false
	if err := s.Load(ctx, s.table, s.name, s.boot); err != nil {
		s.Unusable = err
	}
}

// Conclude records how the work on this node ended, and passes its error on.
func (s *NodeState) Conclude(ctx context.Context, err error) error {
	if s.LastError, s.Remedies = "", volume.Remedies(err); err != nil {
		s.LastError = err.Error()
	}
	return cmp.Or(err, s.Checkpoint(ctx, "result"))
}

// Erase removes all of this node's records of the volume, readable or not.
func (s *NodeState) Erase(ctx context.Context) error {
	changes, err := s.table.unindex(ctx, record.Paths+"/", func(claim string) bool { return record.Part(claim, 1) == s.name })
	for prefix, part := range map[string]int{record.Nodes: 1, record.Claims: 1, record.Workloads: 2, record.Held: 2} {
		entries, listErr := s.table.List(ctx, prefix)
		err = cmp.Or(err, listErr)
		for _, entry := range entries {
			if record.Part(entry.Key, part) == s.name {
				changes = append(changes, kv.Delete(entry.Key))
			}
		}
	}
	if err != nil {
		return err
	}
	defer s.reload(ctx)
	return s.table.Save(ctx, "forgotten", s.name, changes...)
}
