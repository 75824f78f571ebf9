package rebuild

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Join moves a root's own catalog into its store's cluster, and counts what it moved.
// If anything clashes it moves nothing. It can be repeated after an interruption.
func Join(ctx context.Context, s *store.Store, uses *ownership.Uses) (Result, error) {
	volumes, damagedVolumes, volumesErr := store.ReadAll[record.Volume](ctx, s.Local, record.Volumes)
	snapshots, damagedSnapshots, snapshotsErr := store.ReadAll[record.Snapshot](ctx, s.Local, record.Snapshots)
	if err := cmp.Or(volumesErr, snapshotsErr, s.Cluster.Ready(ctx)); err != nil {
		return Result{}, err
	} else if damaged := append(damagedVolumes, damagedSnapshots...); len(damaged) > 0 {
		return Result{}, record.Damaged(damaged[0])
	}
	plan := &joining{Store: s}
	var err error
	for _, v := range volumes {
		err = cmp.Or(err, v.CheckKnown(), plan.addVolume(ctx, v))
	}
	for _, snapshot := range snapshots {
		err = cmp.Or(err, snapshot.CheckKnown(), plan.addSnapshot(ctx, snapshot))
	}
	if err == nil && len(plan.clashes) > 0 {
		err = volume.Errorf(volume.ErrConflict, "nothing was moved, as the cluster already has %s: on one side, forget each and import it under another name (here, without the cluster key)", errs.List(plan.clashes))
	} else if err == nil && plan.features {
		err = s.RaiseFormat(ctx, s.Catalog.Table)
	}
	if err != nil {
		return Result{}, err
	}
	// From here on the root cannot be opened alone, where it would not see what has moved.
	if err := s.Cluster.Join(); err != nil {
		return Result{}, err
	}
	err = s.Cluster.Ready(ctx)
	for _, move := range plan.moves {
		if err == nil {
			err = s.Catalog.Save(ctx, "joined", "", move...)
		}
	}
	for _, v := range volumes {
		if err == nil {
			err = uses.Publish(ctx, v.Name)
		}
		if err == nil { // a member keeps no receipts, and these would grow old
			err = s.Root.DropReceipt(v.ID)
		}
	}
	for _, snapshot := range snapshots {
		if err == nil {
			err = s.Root.DropReceipt(snapshot.Tags.Token)
		}
	}
	if err != nil {
		return Result{}, fmt.Errorf("the move is unfinished, so run it again: %w", err)
	}
	return Result{Volumes: len(volumes), Snapshots: len(snapshots)}, s.Local.Save(ctx, "joined", "", plan.removals...)
}

// joining is the plan of a join.
type joining struct {
	*store.Store
	// moves has what the cluster lacks, and clashes what it has under another id.
	moves    [][]kv.Change
	clashes  []string
	removals []kv.Change
	features bool
}

func (j *joining) addVolume(ctx context.Context, v *record.Volume) error {
	if j.features = j.features || len(v.Features) > 0; v.LocalTo != "" {
		v.LocalTo = j.Self.Node // the node may have been renamed
	}
	// Alone, a node keeps to itself the device by which others would fence it.
	n, err := store.Read[record.Node](ctx, j.Local, record.Nodes+v.Name)
	if hold, held := v.Holds[j.Self.Node]; held && n != nil {
		hold.Device = n.Device
		v.Holds[j.Self.Node] = hold
	}
	for _, change := range store.Insertion(v) {
		j.removals = append(j.removals, kv.Delete(change.Key))
	}
	// An earlier attempt may have moved it, and another node may have renamed it since.
	moved, _, movedErr := j.Catalog.ByID(ctx, v.ID)
	there, findErr := j.Catalog.Volume(ctx, v.Name)
	if err := cmp.Or(err, errs.Ignore(movedErr, store.ErrNoVolume), errs.Ignore(findErr, store.ErrNoVolume)); err != nil || moved != nil && moved.Created.Equal(v.Created) {
		return err
	}
	if err = j.Catalog.CheckAliases(ctx, v.Handle, v.Aliases...); there != nil {
		j.clashes = append(j.clashes, "a volume named "+v.Name)
	} else if moved != nil || errors.Is(err, store.ErrAliased) {
		j.clashes = append(j.clashes, fmt.Sprintf("%q (here volume %s)", v.Handle, v.Name))
	}
	j.moves = append(j.moves, store.Insertion(v))
	return errs.Ignore(err, store.ErrAliased)
}

func (j *joining) addSnapshot(ctx context.Context, s *record.Snapshot) error {
	if j.features = j.features || len(s.Features) > 0; s.LocalTo != "" {
		s.LocalTo = j.Self.Node
	}
	key := record.Snapshots + s.Tags.Name
	j.removals = append(j.removals, kv.Delete(key))
	there, err := j.Catalog.Snapshot(ctx, s.Tags.Name)
	if there == nil {
		j.moves = append(j.moves, []kv.Change{store.PutNew(key, s)})
	} else if there.Tags.Token != s.Tags.Token {
		j.clashes = append(j.clashes, "a snapshot named "+s.Tags.Name)
	}
	return err
}
