package manager

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/ops"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// viewer turns records into what the manager reports. It takes no lock.
type viewer struct{ *ops.Runner }

func (w viewer) render(f facts) Volume {
	v, n := f.volume, f.node
	// The node's record may be of an earlier volume of that name, or from before another node had it.
	if n != nil && v != nil && (n.Volume.ID != v.ID || !f.onLadder() && n.Lost == "" && v.Epoch > n.Volume.Epoch) {
		n, f.claims = nil, nil
	}
	n = cmp.Or(n, &record.Node{Boot: w.Boot})
	v = cmp.Or(v, &n.Volume)
	step, work := w.Step(f.name), w.Work(v)
	out := Volume{
		ID: v.ID, Name: f.name, Plugin: v.Plugin, Class: v.Class, Handle: v.Handle, Size: v.Size,
		Block: v.Block, FS: v.FS, Access: v.Access, Owned: v.Owned, Inline: v.Inline,
		Scratch: v.ScratchOf != "", Ephemeral: v.Ephemeral, SizeNotEnforced: v.SizeNotEnforced, Labels: maps.Clone(v.Labels),
		SubPath: v.Defaults.SubPath, Owner: v.Defaults.Owner, Mode: v.Defaults.Mode, MkfsOptions: v.MkfsOptions, MountOptionCount: len(v.MountOptions), Policy: Policy(v.Policy),
		Parameters: maps.Clone(v.Parameters), Context: maps.Clone(v.Context), Topology: slices.Clone(v.Topology), Secrets: v.Secrets, Layer: v.Layer,
		FromSnapshot: v.Request.FromSnapshot, Clone: v.Request.Clone, Created: v.Created, LocalTo: v.LocalTo,
		Claims: w.ownClaims(n, f.claims), LastError: cmp.Or(n.LastError, n.Lost, v.Repair), Operations: operationViews(work, step != nil || len(w.Holds.Others(v)) > 0),
	}
	out.State = w.stateOf(v, n, out.Claims, step != nil)
	if v.Deleted != nil {
		out.DeletedName, out.KeptUntil = v.Deleted.Name, v.Deleted.Until
	}
	if v.Growing {
		out.PendingSize = max(v.Asked, v.Size)
	}
	if n.Boot == w.Boot {
		if out.Device, out.GlobalPath = cmp.Or(n.TopDevice().Path, n.Global.Device.Path), n.Global.Path; !v.Block {
			out.FS = cmp.Or(n.Global.FS, v.FS)
		}
	}
	if step != nil {
		out.Step = new(Step(*step))
	} else if n.Step != "" {
		out.Step = &Step{Name: n.Step, Since: n.Since}
	}
	for _, node := range slices.Sorted(maps.Keys(v.Holds)) {
		if out.Nodes = append(out.Nodes, Hold{Node: node, Epoch: v.Holds[node].Epoch, ReadOnly: v.Holds[node].ReadOnly, Silent: slices.Contains(f.silent, node)}); node != w.Store.Self.Node {
			out.Claims = append(out.Claims, claimViews(node, f.elsewhere[node])...)
		}
	}
	if errors.Is(f.unusable, record.ErrNewer) {
		out.State, out.LastError = StateUnsupported, f.unusable.Error()
	} else if f.unusable != nil {
		out.State, out.LastError = StateDamaged, f.unusable.Error()
	} else if len(work) > 0 {
		out.LastError = cmp.Or(out.LastError, v.Error)
	}
	for _, remedy := range slices.Concat(n.Remedies, v.Attempts.Remedies, volume.Remedies(f.unusable), []volume.Remedy{volume.DoRepair.On(f.name), volume.DoWipe.On(f.name)}) {
		if strings.Contains(out.LastError+v.Error, remedy.String()) && !slices.Contains(out.Remedies, remedy) {
			out.Remedies = append(out.Remedies, remedy)
		}
	}
	return out
}

func (w viewer) stateOf(v *record.Volume, n *record.Node, claims []Claim, busy bool) State {
	wanted := slices.ContainsFunc(claims, func(claim Claim) bool { return !claim.Releasing })
	thisBoot := n.Boot == w.Boot
	switch {
	case v.Phase == record.Creating:
		return StateCreating
	case v.Phase == record.Deleting:
		return StateDeleting
	case v.Deleted != nil:
		return StateDeleted
	case v.Repair != "" || v.Contents == record.Wiping && !busy:
		return StateNeedsRepair
	case v.Missing:
		return StateMissing
	case wanted && thisBoot && n.Sure == record.Mounted && !n.Unbound:
		return StateInUse
	case wanted:
		return StatePending
	case len(claims) > 0 || n.Top > record.Ground && (n.Undoing || !thisBoot || !busy):
		return StateReleasing
	case n.Top > record.Ground:
		return [...]State{StateCreated, StateCreated, StateAttached, StateConnected, StateMounted}[min(n.Sure, record.Mounted)]
	case len(w.Holds.Others(v)) > 0:
		return StateInUse
	}
	return StateCreated
}

// inspect adds the usage, health and holders of a volume that this node has.
func (w viewer) inspect(ctx context.Context, plugin *backend.Plugin, f facts, out *Volume) {
	n, inUse := f.node, out.State == StateInUse
	if plugin.Stats != nil && n.Sure == record.Mounted {
		stats, err := backend.Query(ctx, w.Workers, "stats/"+out.Name, func(ctx context.Context) (volume.Stats, error) {
			stats, err := plugin.Stats(ctx, volume.StatsRequest{Volume: n.Volume.Volume, Global: n.Global, ReadOnly: n.ReadOnly})
			if err == nil && stats.Health == volume.Healthy && inUse && mountpoint.Mounted(n.Global.Path) {
				if i := slices.IndexFunc(f.claims, func(claim *record.Claim) bool { return w.Unmounted(ctx, claim) }); i >= 0 {
					stats.Health, stats.Detail = volume.HealthDead, fmt.Sprintf("workload %s's mount at %q is gone: a recovery restores it", f.claims[i].Workload, f.claims[i].Path)
				}
			}
			return stats, err
		})
		if out.Stats = &stats; errors.Is(err, volume.ErrUnsupported) {
			out.Stats = nil
		} else if err != nil {
			out.Stats = unknownStats(err)
		}
	}
	if plugin.Holders != nil && out.State == StateReleasing {
		found, _ := backend.Query(ctx, w.Workers, "holders/"+out.Name, func(ctx context.Context) (volume.HoldersResult, error) {
			return plugin.Holders(ctx, volume.HoldersRequest{Volume: n.Volume.Volume, Device: n.TopDevice(), Global: n.Global})
		}) // LastError still says that the volume is held
		out.Holders = found.Holders
	}
}

// ownClaims reports this node's claims, but for those that ended with an earlier boot.
func (w viewer) ownClaims(n *record.Node, claims []*record.Claim) []Claim {
	return claimViews(w.Store.Self.Node, slices.DeleteFunc(slices.Clone(claims), func(claim *record.Claim) bool {
		return n != nil && n.Boot != w.Boot && (claim.Released || Lifetime(claim.Until) != UntilReleased)
	}))
}

func claimViews(node string, claims []*record.Claim) []Claim {
	views := []Claim{}
	for _, claim := range claims {
		views = append(views, Claim{
			Volume: claim.Volume, Workload: claim.Workload, Name: claim.Name, Node: node, Path: claim.Path,
			MountSpec: claim.Spec, Labels: claim.Labels, Until: Lifetime(claim.Until), PID: claim.PID,
			Releasing: claim.Released, Created: claim.Created,
		})
	}
	return views
}

func snapshotView(s *record.Snapshot) Snapshot {
	state := map[record.Phase]State{record.Creating: StateCreating, record.Ready: StateCreated, record.Deleting: StateDeleting}[s.Phase]
	lastError := s.Error
	if err := s.CheckKnown(); err != nil {
		state, lastError = StateUnsupported, err.Error()
	}
	return Snapshot{
		ID: s.Tags.Token, Name: s.Tags.Name, Volume: s.Source.Name, VolumeID: s.Source.ID, Plugin: s.Plugin, Handle: s.Handle, Size: s.Size,
		Secrets: s.Source.Secrets, Layer: s.Source.Layer, State: state, Created: s.Created, LastError: lastError, Scheduled: s.Scheduled,
	}
}

// unknownStats is the answer when a question about health got none.
func unknownStats(err error) *volume.Stats {
	return &volume.Stats{Health: volume.HealthUnknown, Detail: err.Error()}
}

// operationViews reports unfinished work. Running says that it may be under way just now.
func operationViews(work []ops.Work, running bool) (views []Operation) {
	for _, w := range work {
		views = append(views, Operation{Name: w.Name, Snapshot: w.Snapshot, LastError: w.Error, Stalled: w.Stalled || w.Manual && !running})
	}
	return views
}
