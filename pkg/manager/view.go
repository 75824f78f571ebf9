package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// facts is what the stores say of one volume.
type facts struct {
	name   string
	volume *record.Volume // nil if it cannot be read
	node   *record.Node   // nil if this node has no record
	claims []*record.Claim
	// elsewhere has the claims that other nodes have published, by node.
	elsewhere map[string][]Claim
	damage    error
}

// gather reads one volume's facts. The catalog's record is read only if v is nil.
func (m *Manager) gather(ctx context.Context, name string, v *record.Volume) (f facts, err error) {
	f = facts{name: name, volume: v}
	if f.node, err = read[record.Node](ctx, m.state, record.Nodes+name); errors.Is(err, record.ErrDamaged) {
		f.damage = err
	} else if err != nil {
		return f, err
	}
	var damaged []string
	if f.claims, damaged, err = readAll[record.Claim](ctx, m.state, record.Claims+name+"/"); err != nil {
		return f, err
	} else if len(damaged) > 0 {
		f.damage = damagedRecord(damaged[0])
	}
	if v == nil {
		f.volume, err = m.catalog.get(ctx, name)
	}
	switch {
	case errors.Is(err, record.ErrDamaged):
		f.damage = err
	case err != nil && f.node != nil && f.node.Top > record.Ground:
		// This node's own copy serves while the catalog does not.
		f.node.LastError = cmp.Or(f.node.LastError, "the catalog: "+err.Error())
	case err != nil:
		return f, err
	case len(m.otherHolders(f.volume)) > 0:
		uses, err := m.usesUnder(ctx, f.volume.ID+"/")
		f.elsewhere = uses[f.volume.ID]
		return f, err
	}
	return f, nil
}

func damagedRecord(key string) error {
	_, err := record.Decode[struct{}](key, nil)
	return err
}

// view reports the volume that a task has just dealt with, or passes err on.
func (t *task) view(v *record.Volume, err error) (Volume, error) {
	if err != nil {
		return Volume{}, err
	}
	f, err := t.m.gather(t.ctx, t.name, v)
	return t.m.render(f), err
}

// current is view with the record read anew.
func (t *task) current(err error) (Volume, error) { return t.view(nil, err) }

func (m *Manager) render(f facts) Volume {
	v, n := f.volume, f.node
	if n != nil && v != nil && n.Volume.ID != v.ID { // left from an earlier volume of that name
		n, f.claims = nil, nil
	}
	if v == nil && n != nil {
		v = &n.Volume
	}
	if v == nil {
		v = &record.Volume{}
	}
	if n == nil {
		n = &record.Node{Boot: m.boot}
	}
	out := Volume{
		ID: v.ID, Name: f.name, Plugin: v.Plugin, Class: v.Class, Handle: v.Handle, Size: v.Size,
		Block: v.Block, FS: v.FS, Access: v.Access, Owned: v.Owned, Inline: v.Inline,
		Parameters: maps.Clone(v.Parameters), Context: maps.Clone(v.Context), Topology: slices.Clone(v.Topology), Secrets: v.Secrets,
		FromSnapshot: v.Request.FromSnapshot, Clone: v.Request.Clone, Created: v.Created, LocalTo: v.LocalTo,
		Claims: m.ownClaims(n, f.claims), Step: m.stepOf(f.name), LastError: cmp.Or(n.LastError, n.Lost, v.Repair, v.Error),
	}
	out.State = m.stateOf(v, n, out.Claims)
	if v.Growing {
		out.PendingSize = max(v.Asked, v.Size)
	}
	if n.Boot == m.boot {
		out.Device, out.GlobalPath = cmp.Or(n.Device.Path, n.Global.Device.Path), n.Global.Path
		if !v.Block {
			out.FS = cmp.Or(v.FS, n.Global.FS)
		}
	}
	if out.Step == nil && n.Step != "" {
		out.Step = &Step{Name: n.Step, Since: n.Since}
	}
	for _, node := range slices.Sorted(maps.Keys(v.Holds)) {
		out.Nodes = append(out.Nodes, Hold{Node: node, Epoch: v.Holds[node].Epoch, ReadOnly: v.Holds[node].ReadOnly})
		if node != m.self.Node {
			out.Claims = append(out.Claims, f.elsewhere[node]...)
		}
	}
	if f.damage != nil {
		out.State, out.LastError = StateDamaged, f.damage.Error()
	}
	return out
}

func (m *Manager) stateOf(v *record.Volume, n *record.Node, claims []Claim) State {
	wanted := slices.ContainsFunc(claims, func(claim Claim) bool { return !claim.Releasing })
	thisBoot := n.Boot == m.boot
	switch {
	case v.Phase == record.Creating:
		return StateCreating
	case v.Phase == record.Deleting:
		return StateDeleting
	case v.Repair != "" || v.Contents == record.Wiping && m.stepOf(v.Name) == nil:
		return StateNeedsRepair
	case v.Missing:
		return StateMissing
	case wanted && thisBoot && n.Sure == record.Mounted && !n.Unbound:
		return StateInUse
	case wanted:
		return StatePending
	case len(claims) > 0 || n.Top > record.Ground && (n.Undoing || !thisBoot || m.stepOf(v.Name) == nil):
		return StateReleasing
	case n.Top > record.Ground:
		return [...]State{StateCreated, StateCreated, StateAttached, StateConnected, StateMounted}[n.Sure]
	case len(m.otherHolders(v)) > 0:
		return StateInUse
	}
	return StateCreated
}

// ownClaims reports this node's claims, but for those that ended with an earlier boot.
func (m *Manager) ownClaims(n *record.Node, claims []*record.Claim) []Claim {
	return claimViews(m.self.Node, slices.DeleteFunc(slices.Clone(claims), func(claim *record.Claim) bool {
		return n != nil && n.Boot != m.boot && (claim.Released || Lifetime(claim.Until) != UntilReleased)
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
	return Snapshot{
		ID: s.Tags.Token, Name: s.Tags.Name, Volume: s.Source.Name, Plugin: s.Plugin, Handle: s.Handle, Size: s.Size,
		Secrets: s.Source.Secrets, State: state, Created: s.Created,
	}
}

// unknownStats is the answer when a question about health got none.
func unknownStats(err error) *volume.Stats {
	return &volume.Stats{Health: volume.HealthUnknown, Detail: err.Error()}
}
