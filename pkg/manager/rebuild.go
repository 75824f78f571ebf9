package manager

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/rootdir"
	"github.com/berth-volumes/berth/pkg/manager/internal/statefile"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Rebuild makes a new state file from what can be read of the old one, the
// receipts under the root, the backends' tags and the live mounts, and then
// recovers. It keeps the old file aside. Every volume then counts as formatted,
// so none is formatted again unless it is wiped. It needs the root to itself.
func Rebuild(ctx context.Context, config Config) (RebuildResult, error) {
	r := &rebuild{volumes: map[string]*record.Volume{}, snapshots: map[string]*record.Snapshot{}}
	m, err := start(ctx, config, func(m *Manager) error { return r.begin(m, config) })
	if err != nil {
		return RebuildResult{}, err
	}
	defer m.Close()
	if err := r.findCatalog(ctx); err != nil {
		return RebuildResult{}, err
	}
	if err := r.findClaims(ctx); err != nil {
		return RebuildResult{}, err
	}
	if err := r.install(ctx); err != nil {
		return RebuildResult{}, err
	}
	recovered, err := m.Recover(ctx, RecoverRequest{})
	for _, problem := range slices.Concat(recovered.Failed, recovered.Releasing, recovered.Lost) {
		r.warn("%s: %s", problem.Name, problem.Error)
	}
	return r.result, err
}

// rebuild collects the records of a new state file.
type rebuild struct {
	m *Manager
	// newRoot says that the root's id is lost too, so tags are matched by node name.
	newRoot   bool
	old       []kv.Entry
	volumes   map[string]*record.Volume // by name
	snapshots map[string]*record.Snapshot
	entries   []kv.Entry
	result    RebuildResult
}

func (r *rebuild) warn(format string, args ...any) {
	r.result.Warnings = append(r.result.Warnings, fmt.Sprintf(format, args...))
}

func (r *rebuild) add(changes ...kv.Change) {
	for _, change := range changes {
		r.entries = append(r.entries, kv.Entry{Key: change.Key, Value: change.Value})
	}
}

// salvaged returns the sound records under a prefix of the old file.
func salvaged[T any](r *rebuild, prefix string) (records []*T) {
	for _, entry := range r.old {
		if strings.HasPrefix(entry.Key, prefix) {
			if value, err := record.Decode[T](entry.Key, entry.Value); err == nil {
				records = append(records, value)
			}
		}
	}
	return records
}

func (r *rebuild) begin(m *Manager, config Config) error {
	r.m = m
	r.old, _ = statefile.Salvage(m.root.StateFile())
	for _, format := range salvaged[record.Format](r, record.FormatKey) {
		if err := record.CheckVersion("the state file "+m.root.StateFile(), format.Version); err != nil {
			return err
		}
	}
	identity, err := m.root.Identity()
	if errors.Is(err, record.ErrDamaged) {
		identity = rootdir.Identity{}
	} else if err != nil {
		return err
	}
	r.newRoot = identity.ID == ""
	if identity.Clustered && m.cluster == nil {
		return errNeedsCluster(m.root.Path)
	}
	if m.cluster != nil && !identity.Clustered && !r.newRoot {
		return volume.Errorf(volume.ErrConflict, "the root %s has not joined the cluster: rebuild it without the cluster key, then run `berth cluster join`", m.root.Path)
	}
	identity.Clustered = m.cluster != nil
	return m.assume(identity, config.Node)
}

// findCatalog collects the volumes and snapshots, from the best source first.
func (r *rebuild) findCatalog(ctx context.Context) error {
	if r.m.cluster != nil {
		return r.findHeld(ctx)
	}
	receipts, failures := r.m.root.Receipts()
	for _, err := range failures {
		r.warn("skipped a receipt: %v", err)
	}
	taken := map[string]bool{} // ids and aliases
	keep := func(v *record.Volume) {
		if receipt, has := receipts[v.ID]; has && receipt.Volume == nil || taken[v.ID] || slices.ContainsFunc(v.Aliases, func(a string) bool { return taken[a] }) {
			return
		}
		if other := r.volumes[v.Name]; other != nil {
			r.warn("%q and %q both claim the name %s: the first has it, and the second can be imported under another", other.Handle, v.Handle, v.Name)
			return
		}
		for _, key := range append([]string{v.ID}, v.Aliases...) {
			taken[key] = true
		}
		r.volumes[v.Name] = v
	}
	// The old file may have lost its last commit, so no intent in it is trusted.
	for _, v := range salvaged[record.Volume](r, record.Volumes) {
		if v.Handle != "" {
			keep(v)
		}
	}
	for _, s := range salvaged[record.Snapshot](r, record.Snapshots) {
		r.keepSnapshot(s)
	}
	byAge := slices.SortedFunc(maps.Values(receipts), func(a, b record.Receipt) int { return created(b).Compare(created(a)) })
	for _, receipt := range byAge {
		if receipt.Volume != nil {
			keep(receipt.Volume)
		} else if receipt.Snapshot != nil {
			r.keepSnapshot(receipt.Snapshot)
		}
	}
	for _, plugin := range r.m.setup.Load().plugins {
		for _, v := range r.findTagged(ctx, plugin) {
			keep(v)
		}
	}
	inParallel(slices.Collect(maps.Values(r.volumes)), func(v *record.Volume) { r.refresh(ctx, v) })
	return ctx.Err()
}

func created(receipt record.Receipt) time.Time {
	if receipt.Volume == nil {
		return time.Time{}
	}
	return receipt.Volume.Created
}

func (r *rebuild) keepSnapshot(s *record.Snapshot) {
	if s.Ready && r.snapshots[s.Tags.Name] == nil {
		s.Phase = record.Ready
		r.snapshots[s.Tags.Name] = s
	}
}

// findHeld collects the cluster's volumes that this node holds, and those that
// were taken from it and are still to be cleaned up.
func (r *rebuild) findHeld(ctx context.Context) error {
	had := map[string]bool{}
	for _, n := range salvaged[record.Node](r, record.Nodes) {
		had[n.Volume.ID] = n.Top > record.Ground
	}
	volumes, _, err := r.m.catalog.list(ctx)
	for _, v := range volumes {
		hold, held := v.Holds[r.m.self.Node]
		if held && r.newRoot {
			r.warn("volume %s is held under this node's lost id: release it with `berth detach %[1]s --node %s --force`", v.Name, r.m.self.Node)
		} else if hold.Root == r.m.self.Root || !held && (had[v.ID] || mountpoint.Mounted(r.m.root.GlobalPath(v.Plugin, v.Name))) {
			r.volumes[v.Name] = v
		}
	}
	return err
}

// findTagged returns records for the backend volumes that this root made.
func (r *rebuild) findTagged(ctx context.Context, plugin volume.Plugin) (volumes []*record.Volume) {
	m := r.m
	p, err := m.setup.Load().describe(ctx, plugin.Name(), volume.CanList)
	var listed []volume.Volume
	if err == nil {
		listed, err = m.setup.Load().listEverywhere(ctx, p)
	}
	if ignore(err, volume.ErrUnsupported) != nil {
		r.warn("cannot read the tags of plugin %s: %v", plugin.Name(), err)
	}
	for _, found := range listed {
		var origin record.Origin
		if json.Unmarshal([]byte(found.Tags.Origin), &origin) != nil || cmp.Or(volume.CheckName("volume", found.Tags.Name), volume.CheckName("token", found.Tags.Token)) != nil {
			continue
		}
		if origin.Root != m.self.Root && (!r.newRoot || origin.Node != nodeDigest(m.self.Node)) {
			continue
		}
		v := &record.Volume{Volume: volume.Volume{ID: found.Tags.Token, Name: found.Tags.Name, Tags: found.Tags}, Owned: true, Created: time.Now()}
		m.furnish(v, p, Options{Spec: volume.Spec{Block: origin.Block, Access: cmp.Or(origin.Access, defaultAccess(origin.Block))}})
		m.learn(v, found)
		volumes = append(volumes, v)
	}
	return volumes
}

// refresh drops a record's intents, and takes its size from the backend.
func (r *rebuild) refresh(ctx context.Context, v *record.Volume) {
	v.Phase, v.Actor, v.Tenure, v.Growing, v.Error = record.Ready, r.m.self, "", false, ""
	if v.Contents != record.Wiping {
		v.Contents = record.Formatted
	}
	if plugin, err := r.m.setup.Load().plugin(v.Plugin); err == nil {
		found, err := r.m.lookUp(ctx, plugin, v)
		v.Missing = errors.Is(err, volume.ErrNotFound)
		if err == nil && found.Size > v.Size {
			v.Size, v.Behind = found.Size, !v.Block
		}
	}
	v.Asked = min(v.Asked, v.Size)
	v.Aliases = r.m.aliases(v.Plugin, v.LocalTo != "", v.Volume)
	// Any of them may be attached here, so each is held until recovery has looked.
	hold := v.Holds[r.m.self.Node]
	v.Epoch++
	v.Holds = map[string]record.Hold{r.m.self.Node: {Root: r.m.self.Root, Epoch: v.Epoch, NodeID: hold.NodeID, Attachment: hold.Attachment, ReadOnly: hold.ReadOnly}}
}

// install keeps the old file aside and puts the new one in its place.
func (r *rebuild) install(ctx context.Context) (err error) {
	m := r.m
	for _, v := range r.volumes {
		if m.cluster == nil {
			r.add(insertion(v)...)
		}
		if err := m.keepReceipt(v.ID, record.Receipt{Volume: v}); err != nil {
			return err
		}
	}
	for name, s := range r.snapshots {
		r.add(put(record.Snapshots+name, s))
	}
	r.result.Volumes, r.result.Snapshots = len(r.volumes), len(r.snapshots)
	if err := ctx.Err(); err != nil {
		return err
	}
	aside := m.root.StateFile() + ".damaged-" + time.Now().UTC().Format("20060102T150405.000")
	if err := os.Link(m.root.StateFile(), aside); err == nil {
		r.result.KeptAside = aside
	} else if !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := m.replaceState(r.entries); err != nil {
		return err
	}
	if m.state, err = statefile.Open(m.root.StateFile()); err == nil && m.cluster == nil {
		m.catalog.store = m.state
	}
	return err
}
