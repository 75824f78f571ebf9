// Package ownership decides which nodes may have a volume. A node takes a hold in
// the catalog before it attaches, each hold has a new epoch, and a hold is taken
// from another node only after that node is fenced. A single node runs the same code.
package ownership

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Holds takes, checks and gives up this node's holds.
type Holds struct {
	Store   *store.Store
	Workers *sched.Workers
	Log     *slog.Logger
}

// Takeover is how far a caller will go to get a volume from another node.
type Takeover struct {
	Allowed bool
	// Force goes ahead although the node cannot be fenced, or is alive and has claims.
	Force bool
	// Failover takes it from a node that has been silent for as long as its policy says.
	Failover bool
}

// Mine reports whether this root has a hold on v, of any epoch.
func (h *Holds) Mine(v *record.Volume) bool {
	return v.Holds[h.Store.Self.Node].Root == h.Store.Self.Root
}

// Valid reports whether this node still has the hold that it took in an epoch.
func (h *Holds) Valid(v *record.Volume, epoch uint64) bool {
	hold := v.Holds[h.Store.Self.Node]
	return h.Mine(v) && hold.Epoch == epoch && !hold.Evicted
}

// Others returns the other nodes that hold v, sorted.
func (h *Holds) Others(v *record.Volume) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(v.Holds)), func(node string) bool { return node == h.Store.Self.Node && h.Mine(v) })
}

// CheckReach refuses storage that is on another node's own disk.
func (h *Holds) CheckReach(localTo string) error {
	if h.Store.Cluster != nil && localTo != "" && localTo != h.Store.Self.Node {
		return volume.Errorf(volume.ErrConflict, "it is stored on node %s, and only that node can reach it: run the command there", localTo)
	}
	return nil
}

// CheckUnheld refuses a volume that any node holds.
func CheckUnheld(v *record.Volume) error {
	if len(v.Holds) == 0 {
		return nil
	}
	nodes := slices.Sorted(maps.Keys(v.Holds))
	return volume.Errorf(volume.ErrInUse, "node %s holds it: release it there, or %v", errs.List(nodes), volume.Remedy{Action: volume.DoDetach, Volume: v.Name, Node: nodes[0]})
}

// Acquire records, in one transaction, that this node holds the volume. The
// record's epoch is then that of the hold. Known is the record that the hold was planned by.
func (h *Holds) Acquire(ctx context.Context, p *backend.Plugin, known *record.Volume, hold record.Hold, takeover Takeover) (*record.Volume, error) {
	self, id := h.Store.Self, known.ID
	var also []kv.Change
	if h.Store.Cluster != nil {
		also = append(also, kv.Delete(record.Drained+self.Node))
	}
	for {
		var rivals []string
		var failover time.Duration
		v, err := h.Store.Catalog.Update(ctx, "acquired", id, func(v *record.Volume) error {
			failover = v.Policy.Failover
			if err := cmp.Or(v.CheckStill(known), v.CheckReady()); err != nil {
				return err
			}
			if v.ScratchOf != "" && v.ScratchOf != self.Root {
				return volume.NoEffect(volume.Errorf(volume.ErrConflict, "it is a scratch volume of node %s, and ends with its claims there: clone it to keep its data", v.Maker))
			}
			rivals = slices.DeleteFunc(h.Others(v), func(node string) bool {
				return node != self.Node && canShare(v.Access, hold.ReadOnly, v.Holds[node].ReadOnly)
			})
			if slices.Contains(rivals, self.Node) {
				return volume.Errorf(volume.ErrConflict, "another root that also calls itself node %s holds it: give each node its own name, or if that root is gone %v", self.Node, volume.DoTakeOver.Here())
			} else if len(rivals) > 0 {
				return volume.Errorf(volume.ErrConflict, "node %s holds it, and its access mode is %s: release it there, or %v", errs.List(rivals), v.Access, volume.DoTakeOver.Here())
			}
			if v.Holds == nil {
				v.Holds = map[string]record.Hold{}
			}
			v.Epoch++
			hold.Root, hold.Epoch = self.Root, v.Epoch
			v.Holds[self.Node], v.LastHolder = hold, self.Node
			return nil
		}, also...)
		if len(rivals) == 0 {
			return v, h.confirmLoss(ctx, err)
		} else if takeover.Failover = takeover.Failover && !takeover.Allowed && failover > 0 && h.Store.Cluster != nil; takeover.Failover {
			err = h.checkFailover(ctx, p, failover, rivals, err)
		}
		if err != nil && !takeover.Allowed {
			return nil, volume.NoEffect(err)
		}
		for _, node := range rivals {
			if err := h.Evict(ctx, p, id, node, takeover); err != nil {
				return nil, err
			}
		}
	}
}

func canShare(mode volume.AccessMode, readOnly, otherReadOnly bool) bool {
	if mode == volume.MultiNodeSingleWriter {
		return readOnly || otherReadOnly
	}
	return mode.MultiNode()
}

// Yield gives up this node's hold, if it still has one. It returns nil if the record has gone.
func (h *Holds) Yield(ctx context.Context, id string) (*record.Volume, error) {
	var also []kv.Change
	if h.Store.Cluster != nil {
		also = append(also, kv.Delete(usesKey(id, h.Store.Self.Node)))
	}
	v, err := h.Store.Catalog.Set(ctx, "yielded", id, func(v *record.Volume) {
		if h.Mine(v) {
			delete(v.Holds, h.Store.Self.Node)
		} else if h.Store.Cluster != nil {
			v.Epoch++ // so that an unanswered Acquire cannot take effect after this
		}
	}, also...)
	return v, errs.Ignore(err, store.ErrNoVolume)
}

// Update changes the catalog's record, or fails with [volume.ErrFenced] unless this
// node still holds the volume under the given epoch.
func (h *Holds) Update(ctx context.Context, what, id string, epoch uint64, change func(*record.Volume, *record.Hold)) (*record.Volume, error) {
	v, err := h.Store.Catalog.Update(ctx, what, id, func(v *record.Volume) error {
		if !h.Valid(v, epoch) {
			now := ""
			if others := h.Others(v); len(others) > 0 {
				now = fmt.Sprintf(", and node %s has it now", errs.List(others))
			}
			return volume.Errorf(volume.ErrFenced, "it was taken from this node%s", now)
		}
		hold := v.Holds[h.Store.Self.Node]
		change(v, &hold)
		v.Holds[h.Store.Self.Node] = hold
		return nil
	})
	return v, h.confirmLoss(ctx, err)
}

// confirmLoss lets a missing hold or record count as ErrFenced only once it is
// sure that the catalog is the right one, and not an older copy.
func (h *Holds) confirmLoss(ctx context.Context, err error) error {
	if h.Store.Cluster != nil && errs.IsAny(err, store.ErrNoVolume, volume.ErrFenced) {
		if err := h.Store.Cluster.Check(ctx); err != nil {
			return err
		}
	}
	if errors.Is(err, store.ErrNoVolume) {
		return volume.Errorf(volume.ErrFenced, "another node removed it from the catalog")
	}
	return err
}

// Displace makes a plugin call that can take the volume from its holder. In a
// cluster the recorded holders are fenced by then, and the call must not hit a
// rightful later one: it takes over only from a holder that the catalog lacks.
func (h *Holds) Displace(ctx context.Context, id string, epoch uint64, allowed bool, call func(takeOver bool) error) error {
	if h.Store.Cluster == nil {
		return call(allowed)
	}
	refusal := call(false)
	if !allowed || !errors.Is(refusal, volume.ErrConflict) {
		return refusal
	}
	v, _, err := h.Store.Catalog.ByID(ctx, id)
	if err != nil || !h.Valid(v, epoch) || len(v.Holds) > 1 {
		return refusal
	}
	if err = call(true); errors.Is(err, volume.ErrNoEffect) && !errors.Is(refusal, volume.ErrNoEffect) {
		return fmt.Errorf("%w; the take-over failed too: %v", refusal, err) //nolint:errorlint // the first call may have had an effect
	}
	return err
}
