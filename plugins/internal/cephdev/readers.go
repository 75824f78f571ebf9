package cephdev

import (
	"context"
	"errors"
	"maps"
	"slices"
	"syscall"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

// readersAttribute holds a [hold] for each node that reads the image, by owner.
// Ceph knows nothing of readers, and would let the image change under them.
const readersAttribute = "berth.readers"

// otherReader returns one of the other nodes that read the image.
func (s *site) otherReader() (hold, bool) {
	for _, owner := range slices.Sorted(maps.Keys(s.readers)) {
		if owner != s.owner {
			return s.readers[owner], true
		}
	}
	return hold{}, false
}

// updateReaders is update for the readers. Change edits a copy of them.
func (s *site) updateReaders(ctx context.Context, step string, change func(map[string]hold) error) error {
	return s.swap(ctx, step, readersAttribute, func() (any, error) {
		next := maps.Clone(s.readers)
		if err := change(next); err != nil || maps.Equal(next, s.readers) {
			return nil, err
		}
		return next, nil
	})
}

// admitReader refuses to read under a writer, whose filesystem would look damaged.
func (s *site) admitReader(ctx context.Context, takeOver bool) error {
	switch {
	case s.mine():
		return s.release(ctx)
	case takeOver:
		return s.evictWriter(ctx)
	case s.hold != hold{}:
		return s.heldBy(s.hold.String())
	}
	// Watchers say nothing here: under older kernels, readers watch too.
	others, err := s.others()
	if err == nil && len(others.lockers) > 0 {
		err = s.heldBy(others.String())
	}
	return err
}

// announceReader records this node as a reader, unless a writer came first. A
// user who may not write even that reads unrecorded.
func (s *site) announceReader(ctx context.Context, address string) error {
	err := s.updateReaders(ctx, "RecordReader", func(readers map[string]hold) error {
		if s.hold != (hold{}) {
			return s.heldBy(s.hold.String())
		}
		readers[s.owner] = hold{Node: s.caller.Host.Node, Client: address}
		return nil
	})
	if errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EACCES) {
		return nil
	}
	return err
}

// evictReaders cuts off the other readers that match, and strikes them out.
func (s *site) evictReaders(ctx context.Context, match func(hold) bool) error {
	return s.updateReaders(ctx, "BreakLock", func(readers map[string]hold) error {
		for owner, reader := range s.readers {
			if owner != s.owner && match(reader) {
				if err := s.evict(reader.Client, ceph.MaybeAlive); err != nil {
					return err
				}
				delete(readers, owner)
			}
		}
		return nil
	})
}

func everyReader(hold) bool { return true }

// vetReader is vet for a read-only device.
func (s *site) vetReader(existing mapping, req volume.ConnectRequest) (bool, error) {
	own, recorded := s.readers[s.owner]
	wasRecorded := req.Previous.Context[clientEntry] != ""
	if wasRecorded && !recorded && !req.TakeOver {
		return false, s.fenced()
	}
	// One that is neither recorded nor known is from a Connect that was cut short.
	known := own.Client == existing.client || !wasRecorded && req.Previous.Path == existing.path
	return existing.alive && existing.readOnly && known, nil
}
