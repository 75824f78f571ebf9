package ladder

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Released is how a release went.
type Released struct {
	Claims int
	// Held is why the volume, with no claim left, could not be taken down yet.
	Held error
}

// TearDown releases a workload's claim. An empty name stands for all of the
// workload's claims, and an empty workload for all.
func (v *Volume) TearDown(ctx context.Context, workload, name string) (result Released, err error) {
	n := v.State
	if n.Unusable != nil {
		return result, n.Unusable
	}
	keys := []string{strings.TrimSuffix(record.Claims+v.Name+"/"+workload, "/") + "/" + name}
	if name == "" {
		entries, err := v.Store.Local.List(ctx, keys[0])
		if keys = nil; err != nil {
			return result, err
		}
		for _, entry := range entries {
			keys = append(keys, entry.Key)
		}
	}
	// The claim's record covers its mount until both are gone, so this needs no
	// commit of its own: after a crash the claim is simply still there.
	for _, key := range keys {
		if claim := n.Live[key]; claim != nil {
			n.Release(claim)
			result.Claims++
			v.Log.Info("releasing", "volume", v.Name, "workload", claim.Workload, "path", claim.Path)
		}
	}
	if !n.OnLadder() {
		if n.Volume.Inline { // a crash may have left the record behind
			return result, v.Release(ctx)
		}
		return result, nil
	}
	n.Drained = n.Drained && len(n.Live) > 0
	err = n.Conclude(ctx, v.Release(ctx))
	// A checkpoint that failed has put back the claims that are still on record.
	if n.Unusable != nil || slices.ContainsFunc(keys, func(key string) bool { return n.Released[key] != nil || n.Live[key] != nil }) {
		return result, cmp.Or(err, n.Unusable)
	}
	if len(n.Live) == 0 {
		result.Held = err
	}
	return result, nil
}

// Detach takes the volume from a node. Another node is fenced, and this one
// releases its claims.
func (v *Volume) Detach(ctx context.Context, node string, force bool) error {
	if err := volume.CheckName("node", node); err != nil {
		return err
	}
	r, err := v.Store.Catalog.Volume(ctx, v.Name)
	if err != nil {
		return err
	}
	if _, held := r.Holds[node]; node == v.Store.Self.Node && (!held || v.Holds.Mine(r)) {
		if err := v.checkUnclaimed(); err != nil && !force {
			return volume.Errorf(volume.ErrInUse, "%w, or %v", err, volume.DoForce.Here())
		}
		if _, err := v.TearDown(ctx, "", ""); err != nil {
			return err
		}
		return v.Vacate(ctx)
	}
	if v.Store.Cluster == nil {
		return volume.Errorf(volume.ErrUnsupported, "without a cluster this node does not know what node %s holds: mount the volume here, and %v", node, volume.DoTakeOver.Here())
	}
	plugin, err := v.Set.Plugin(r.Plugin)
	if err := cmp.Or(v.Holds.CheckReach(r.LocalTo), err); err != nil {
		return err
	}
	return v.Holds.Evict(ctx, plugin, r.ID, node, force)
}

// Clear drops what this node remembers of a volume that it does not have.
func (v *Volume) Clear(ctx context.Context) error {
	if v.State.OnLadder() || v.State.Unusable != nil {
		return nil
	}
	v.State.Node = record.Node{}
	return v.State.Checkpoint(ctx, "forgotten")
}
