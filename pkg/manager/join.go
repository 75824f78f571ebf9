package manager

import (
	"cmp"
	"context"
	"fmt"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Join moves a root's own catalog into config.Cluster. Mounts and claims stay as
// they are. If the cluster has one of the names, or knows one of the backend
// volumes, Join reports every such clash and moves nothing. It needs the root to
// itself, and can be repeated after an interruption.
func Join(ctx context.Context, config Config) (JoinResult, error) {
	if config.Cluster == nil {
		return JoinResult{}, volume.Errorf(volume.ErrInvalid, "no cluster is configured: add the cluster key to the configuration")
	}
	m, err := start(ctx, config, func(m *Manager) error { return m.openState(ctx, config) })
	if err != nil {
		return JoinResult{}, err
	}
	defer m.Close()
	return m.join(ctx)
}

func (m *Manager) join(ctx context.Context) (result JoinResult, err error) {
	volumes, damagedVolumes, volumesErr := readAll[record.Volume](ctx, m.state, record.Volumes)
	snapshots, damagedSnapshots, snapshotsErr := readAll[record.Snapshot](ctx, m.state, record.Snapshots)
	if err := cmp.Or(volumesErr, snapshotsErr, m.catalog.ready(ctx)); err != nil {
		return result, err
	}
	if damaged := append(damagedVolumes, damagedSnapshots...); len(damaged) > 0 {
		return result, damagedRecord(damaged[0])
	}
	moves, clashes, err := m.planJoin(ctx, volumes, snapshots)
	if err != nil {
		return result, err
	}
	if len(clashes) > 0 {
		return result, volume.Errorf(volume.ErrConflict, "nothing was moved, as the cluster already has %s: on one side, forget each and import it under another name (here, without the cluster key)", listOrNone(clashes))
	}
	// From here on the root cannot be opened alone, where it would not see what has moved.
	if err := m.catalog.markClustered(); err != nil {
		return result, err
	}
	if err := m.catalog.ready(ctx); err != nil {
		return result, err
	}
	for _, move := range moves {
		if err := m.commit(ctx, m.cluster, "joined", "", move...); err != nil {
			return result, unfinishedJoin(err)
		}
	}
	var moved []kv.Change
	for _, v := range volumes {
		for _, change := range insertion(v) {
			moved = append(moved, kv.Delete(change.Key))
		}
		if err := m.publish(ctx, v.Name); err != nil {
			return result, unfinishedJoin(err)
		}
	}
	for _, s := range snapshots {
		moved = append(moved, kv.Delete(record.Snapshots+s.Tags.Name))
	}
	return JoinResult{Volumes: len(volumes), Snapshots: len(snapshots)}, m.commit(ctx, m.state, "joined", "", moved...)
}

func unfinishedJoin(err error) error {
	return fmt.Errorf("the move is unfinished, so run it again: %w", err)
}

// planJoin returns what the cluster lacks, and what it has under another id.
func (m *Manager) planJoin(ctx context.Context, volumes []*record.Volume, snapshots []*record.Snapshot) (moves [][]kv.Change, clashes []string, err error) {
	for _, v := range volumes {
		if v.LocalTo != "" {
			v.LocalTo = m.self.Node // the node may have been renamed
		}
		// Alone, a node keeps to itself the device by which others would fence it.
		n, err := read[record.Node](ctx, m.state, record.Nodes+v.Name)
		if err != nil {
			return nil, nil, err
		}
		if hold, held := v.Holds[m.self.Node]; held && n != nil {
			hold.Device = n.Device
			v.Holds[m.self.Node] = hold
		}
		there, err := m.catalog.get(ctx, v.Name)
		if err := ignore(err, errNoVolume); err != nil {
			return nil, nil, err
		}
		if there != nil && there.ID == v.ID {
			continue
		}
		switch err := m.catalog.checkAliases(ctx, v); {
		case there != nil:
			clashes = append(clashes, "a volume named "+v.Name)
		case isAny(err, errAliased):
			clashes = append(clashes, fmt.Sprintf("%q (here volume %s)", v.Handle, v.Name))
		case err != nil:
			return nil, nil, err
		}
		moves = append(moves, insertion(v))
	}
	for _, s := range snapshots {
		if s.LocalTo != "" {
			s.LocalTo = m.self.Node
		}
		switch there, err := m.snapshot(ctx, s.Tags.Name); {
		case err != nil:
			return nil, nil, err
		case there == nil:
			moves = append(moves, []kv.Change{putNew(record.Snapshots+s.Tags.Name, s)})
		case there.Tags.Token != s.Tags.Token:
			clashes = append(clashes, "a snapshot named "+s.Tags.Name)
		}
	}
	return moves, clashes, nil
}
