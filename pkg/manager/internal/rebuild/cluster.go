package rebuild

import (
	"cmp"
	"context"

	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// findInCluster collects the cluster's volumes that this node holds, and those that
// were taken from it and are still to be cleaned up.
func (r *Rebuild) findInCluster(ctx context.Context) error {
	s := r.Store
	s.Cluster.Rebuilding = true
	older, err := s.Cluster.Older(ctx)
	if err == nil && older {
		err = r.catchUp(ctx)
	}
	if err == nil && r.former != "" {
		err = r.relocateInCluster(ctx)
	}
	if err != nil {
		return err
	}
	had := map[string]bool{}
	for _, n := range salvaged[record.Node](r, record.Nodes) {
		had[n.Volume.ID] = n.Top > record.Ground
	}
	volumes, _, err := s.Catalog.Volumes(ctx)
	for _, v := range volumes {
		if _, held := v.Holds[s.Self.Node]; held && r.newRoot {
			r.warn("volume %s is held under this node's lost id: %v, and %v", v.Name, volume.Remedy{Action: volume.DoDetach, Volume: v.Name, Node: s.Self.Node}, volume.DoForce.Here())
		} else if r.Holds.Mine(v) || !held && (had[v.ID] || mountpoint.Mounted(s.Root.GlobalPath(v.Plugin, v.Name))) {
			r.volumes[v.Name] = v
		}
	}
	if err != nil {
		return err
	}
	return s.Cluster.Mark(ctx)
}

// relocateInCluster follows a moved root with the records of the storage under it.
func (r *Rebuild) relocateInCluster(ctx context.Context) error {
	volumes, _, err := r.Store.Catalog.Volumes(ctx)
	for _, v := range volumes {
		if err == nil && v.LocalTo == r.Store.Self.Node && v.CheckKnown() == nil && r.relocate(&v.Handle) {
			_, err = r.Store.Catalog.Set(ctx, "rebuilt", v.ID, func(v *record.Volume) { r.refresh(ctx, v) })
		}
	}
	return cmp.Or(err, r.changeSnapshots(ctx, func(s *record.Snapshot) error {
		if s.LocalTo == r.Store.Self.Node {
			r.relocate(&s.Handle)
			r.relocate(&s.Source.Handle)
		}
		return nil
	}))
}

func (r *Rebuild) changeSnapshots(ctx context.Context, change func(*record.Snapshot) error) error {
	snapshots, _, err := r.Store.Catalog.Snapshots(ctx)
	for _, was := range snapshots {
		if err == nil && was.CheckKnown() == nil {
			_, err = r.Store.Catalog.UpdateSnapshot(ctx, "rebuilt", was, change)
		}
	}
	return err
}
