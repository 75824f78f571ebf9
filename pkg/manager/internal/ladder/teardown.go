package ladder

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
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
	return v.tearDown(ctx, keys)
}

func (v *Volume) tearDown(ctx context.Context, keys []string) (result Released, err error) {
	result.Claims = v.markReleased(keys)
	result.Held, err = v.finishRelease(ctx, keys)
	return result, err
}

// markReleased needs no commit of its own. A claim's record covers its mount until
// both are gone, so after a crash the claim is simply still there.
func (v *Volume) markReleased(keys []string) (count int) {
	for _, key := range keys {
		if claim := v.State.Live[key]; claim != nil && v.State.Unusable == nil {
			v.State.Release(claim)
			count++
			v.Log.Info("releasing", "volume", v.Name, "workload", claim.Workload, "path", claim.Path)
		}
	}
	return count
}

// finishRelease fails if one of the claims is still on record. Held is as in [Released].
func (v *Volume) finishRelease(ctx context.Context, keys []string) (held, err error) {
	n := v.State
	if !n.OnLadder() {
		if n.Volume.Temporary() { // a crash may have left the record behind
			return nil, v.Release(ctx)
		}
		return nil, n.Unusable
	}
	n.Drained = n.Drained && len(n.Live) > 0
	err = n.Conclude(ctx, v.Release(ctx))
	// A checkpoint that failed has put back the claims that are still on record.
	if n.Unusable != nil || slices.ContainsFunc(keys, func(key string) bool { return n.Released[key] != nil || n.Live[key] != nil }) {
		return nil, cmp.Or(err, n.Unusable, volume.Errorf(volume.ErrUnavailable, "the release could not be recorded: try again"))
	} else if len(n.Live) > 0 {
		return nil, nil
	}
	return err, nil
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
	return v.Holds.Evict(ctx, plugin, r.ID, node, ownership.Takeover{Force: force})
}

// Clear drops what this node remembers of a volume that it does not have.
func (v *Volume) Clear(ctx context.Context) error {
	if v.State.OnLadder() || v.State.Unusable != nil {
		return nil
	}
	v.State.Node = record.Node{}
	return v.State.Checkpoint(ctx, "forgotten")
}
