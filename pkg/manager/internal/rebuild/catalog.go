package rebuild

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// findOwn collects a single node's volumes and snapshots, from the best source first.
func (r *Rebuild) findOwn(ctx context.Context) error {
	receipts, failures := r.Store.Root.Receipts()
	for _, err := range failures {
		r.warn("skipped a receipt: %v", err)
	}
	var volumes []*record.Volume
	var snapshots []*record.Snapshot
	if r.stale {
		r.warn("the state file was older than the rest of the root, so its records were not used")
	} else {
		volumes, snapshots = salvaged[record.Volume](r, record.Volumes), salvaged[record.Snapshot](r, record.Snapshots)
	}
	for _, receipt := range slices.SortedFunc(maps.Values(receipts), func(a, b record.Receipt) int { return created(b).Compare(created(a)) }) {
		if receipt.Volume != nil {
			volumes = append(volumes, receipt.Volume)
		} else if receipt.Snapshot != nil {
			snapshots = append(snapshots, receipt.Snapshot)
		}
	}
	var dropErr error
	// A copy of a root leaves to the original whatever the two would share.
	shared := func(id string, handle *string) bool {
		if !r.relocate(handle) && r.copied {
			dropErr = cmp.Or(dropErr, r.Store.Root.DropReceipt(id))
			return true
		}
		return false
	}
	taken := map[string]bool{} // ids and aliases
	var tagged []*record.Volume
	for i, v := range append(volumes, r.findTagged(ctx)...) {
		receipt, has := receipts[v.ID]
		keys := append([]string{v.ID}, v.Aliases...)
		// The old file may have lost its last commit, so no intent in it is trusted.
		unfinished := v.CheckKnown() == nil && (v.Handle == "" || v.Discarded)
		if unfinished && !has {
			r.warnUnfinished("volume", v.Plugin, v.Tags)
		}
		if has && receipt.Volume == nil || unfinished || slices.ContainsFunc(keys, func(key string) bool { return taken[key] }) || shared(v.ID, &v.Handle) {
			continue
		} else if i >= len(volumes) {
			tagged = append(tagged, v)
		} else if other := r.volumes[v.Name]; other != nil {
			r.warn("%q and %q both claim the name %s: the first has it, and the second can be imported under another", other.Handle, v.Handle, v.Name)
			continue
		} else {
			r.volumes[v.Name] = v
		}
		for _, key := range keys {
			taken[key] = true
		}
	}
	r.addTagged(tagged, func(id string) bool { _, has := receipts[id]; return has || taken[id] })
	sched.Map(r.Workers, slices.Collect(maps.Values(r.volumes)), func(v *record.Volume) (_ struct{}) {
		if v.CheckKnown() == nil {
			r.refresh(ctx, v)
			// Any of them may be attached here, so each is held until recovery has looked.
			v.Holds = map[string]record.Hold{r.Store.Self.Node: r.newHold(v, v.Holds[r.Store.Self.Node])}
		}
		return
	})
	for _, v := range r.volumes {
		r.add(store.Insertion(v)...)
	}
	for _, s := range snapshots {
		if _, has := receipts[s.Tags.Token]; !has && !s.Ready {
			r.warnUnfinished("snapshot", s.Plugin, s.Tags)
		}
		if known := s.CheckKnown() == nil; r.snapshots[s.Tags.Name] == nil && (s.Ready || !known) && !shared(s.Tags.Token, &s.Handle) {
			if r.relocate(&s.Source.Handle); known {
				s.Phase, s.Actor, s.Error = record.Ready, r.Store.Self, ""
			}
			r.snapshots[s.Tags.Name] = s
			r.add(store.Put(record.Snapshots+s.Tags.Name, s))
		}
	}
	return dropErr
}

func created(receipt record.Receipt) time.Time {
	if receipt.Volume == nil {
		return time.Time{}
	}
	return receipt.Volume.Created
}

// newHold returns this node's hold on v in a new epoch.
func (r *Rebuild) newHold(v *record.Volume, was record.Hold) record.Hold {
	if v.Epoch++; r.copied {
		was = record.Hold{}
	}
	return record.Hold{Root: r.Store.Self.Root, Epoch: v.Epoch, NodeID: was.NodeID, Attachment: was.Attachment, Device: was.Device, ReadOnly: was.ReadOnly}
}

// refresh drops a record's intents, and takes its size from the backend. The volume
// then counts as formatted, so that it is never formatted again unless it is wiped.
func (r *Rebuild) refresh(ctx context.Context, v *record.Volume) {
	v.Phase, v.Actor, v.Error, v.FromClone, v.FromSnapshot = record.Ready, r.Store.Self, "", nil, nil
	v.Accepted, v.Discarded = false, false
	if v.Tenure, v.Growing, v.Fresh, v.Repairing = "", false, false, false; v.ScratchOf != "" && r.Store.Cluster == nil {
		v.ScratchOf = r.Store.Self.Root
	}
	if v.Contents != record.Wiping || r.stale {
		v.Contents = record.Formatted
	}
	known, moved := v.Volume, r.relocate(&v.Handle)
	if known.Handle = v.Handle; moved {
		known.Identity = ""
	}
	if plugin, err := r.set.Plugin(v.Plugin); err == nil {
		found, err := plugin.LookUp(ctx, r.Workers, known)
		if v.Missing = errors.Is(err, volume.ErrNotFound); err == nil && found.Size > v.Size {
			known.Size, v.Behind = found.Size, !v.Block
		}
		if err == nil && moved {
			known.Identity, known.Context = found.Identity, found.Context
		}
	}
	v.Learn(known, r.Store.Self.Root)
	v.Asked = min(v.Asked, v.Size)
}
