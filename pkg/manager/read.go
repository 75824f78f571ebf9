package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// queryTimeout bounds a question to a mount or a backend that may hang.
const queryTimeout = 10 * time.Second

// query asks a plugin without a volume's lock. Callers share the answer to one
// key, so a hung mount holds one thread and not one per question.
func query[T any](ctx context.Context, m *Manager, key string, question func(context.Context) (T, error)) (answer T, err error) {
	answers := m.queries.DoChan(key, func() (any, error) {
		ctx, cancel := context.WithTimeout(m.closing, queryTimeout)
		defer cancel()
		return question(ctx)
	})
	select {
	case result := <-answers:
		answer, _ = result.Val.(T)
		return answer, result.Err
	case <-time.After(queryTimeout + time.Second):
		return answer, volume.Errorf(volume.ErrUnavailable, "no answer within %s", queryTimeout)
	case <-ctx.Done():
		return answer, volume.Errorf(volume.ErrUnavailable, "gave up waiting: %w", ctx.Err())
	}
}

// Get reports one volume. Like every read, it does not wait for the volume's lock.
func (m *Manager) Get(ctx context.Context, request GetRequest) (Volume, error) {
	if err := volume.CheckName("volume", request.Volume); err != nil {
		return Volume{}, err
	}
	f, err := m.gather(ctx, request.Volume, nil)
	if err != nil {
		return Volume{}, about(request.Volume, err)
	}
	out := m.render(f)
	plugin, err := m.setup.Load().plugin(out.Plugin)
	if err != nil {
		if out.State != StateDamaged {
			out.LastError = err.Error()
		}
		return out, nil
	}
	if request.Stats && out.GlobalPath+out.Device != "" {
		m.inspect(ctx, plugin, f.node, &out)
	}
	if request.CheckBackend && f.volume != nil && f.volume.Phase == record.Ready && m.checkReach(out.LocalTo) == nil {
		if _, err := m.lookUp(ctx, plugin, f.volume); errors.Is(err, volume.ErrNotFound) {
			out.State, out.Stats = StateMissing, &volume.Stats{Health: volume.HealthMissing, Detail: err.Error()}
		} else if err != nil && out.Stats == nil {
			out.Stats = unknownStats(err)
		} else if err == nil && f.volume.Missing {
			f.volume.Missing = false
			out.State = m.render(f).State
		}
	}
	return out, nil
}

// inspect adds the usage, health and holders of a volume that this node has.
func (m *Manager) inspect(ctx context.Context, plugin volume.Plugin, n *record.Node, out *Volume) {
	if reporter, ok := plugin.(volume.StatsReporter); ok && n.Sure == record.Mounted {
		stats, err := query(ctx, m, "stats/"+out.Name, func(ctx context.Context) (volume.Stats, error) {
			return reporter.Stats(ctx, volume.StatsRequest{Volume: n.Volume.Volume, Global: n.Global, ReadOnly: n.ReadOnly})
		})
		if out.Stats = &stats; errors.Is(err, volume.ErrUnsupported) {
			out.Stats = nil
		} else if err != nil {
			out.Stats = unknownStats(err)
		}
	}
	if finder, ok := plugin.(volume.HolderFinder); ok && out.State == StateReleasing {
		found, _ := query(ctx, m, "holders/"+out.Name, func(ctx context.Context) (volume.HoldersResult, error) {
			return finder.Holders(ctx, volume.HoldersRequest{Volume: n.Volume.Volume, Device: n.Device, Global: n.Global})
		}) // LastError still says that the volume is held
		out.Holders = found.Holders
	}
}

// lookUp asks the backend whether it still has a volume.
func (m *Manager) lookUp(ctx context.Context, plugin volume.Plugin, v *record.Volume) (volume.Volume, error) {
	validator, ok := plugin.(volume.Validator)
	if !ok {
		return v.Volume, nil
	}
	request := volume.ValidateRequest{Volume: v.Volume}
	return query(ctx, m, "validate/"+v.ID, func(ctx context.Context) (volume.Volume, error) { return validator.Validate(ctx, request) })
}

// List reports every volume, from the records alone.
func (m *Manager) List(ctx context.Context, request ListRequest) (ListResult, error) {
	all, err := m.gatherAll(ctx)
	if err != nil {
		return ListResult{}, err
	}
	result := ListResult{Volumes: []Volume{}}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		f := all[name]
		if f.volume == nil && f.damage == nil && (f.node == nil || f.node.Top == record.Ground) {
			continue
		}
		if v := m.render(*f); request.Plugin == "" || request.Plugin == v.Plugin {
			result.Volumes = append(result.Volumes, v)
		}
	}
	return result, nil
}

func (m *Manager) gatherAll(ctx context.Context) (map[string]*facts, error) {
	volumes, damagedVolumes, err := m.catalog.list(ctx)
	if err != nil {
		return nil, err
	}
	nodes, damagedNodes, nodesErr := readAll[record.Node](ctx, m.state, record.Nodes)
	claims, damagedClaims, claimsErr := readAll[record.Claim](ctx, m.state, record.Claims)
	uses, usesErr := m.usesUnder(ctx, "")
	if err := cmp.Or(nodesErr, claimsErr, usesErr); err != nil {
		return nil, err
	}
	all := map[string]*facts{}
	of := func(name string) *facts {
		if all[name] == nil {
			all[name] = &facts{name: name}
		}
		return all[name]
	}
	for _, v := range volumes {
		of(v.Name).volume, of(v.Name).elsewhere = v, uses[v.ID]
	}
	for _, n := range nodes {
		of(n.Volume.Name).node = n
	}
	for _, claim := range claims {
		of(claim.Volume).claims = append(of(claim.Volume).claims, claim)
	}
	for _, key := range append(damagedNodes, damagedClaims...) {
		of(record.Part(key, 1)).damage = damagedRecord(key)
	}
	for _, key := range damagedVolumes {
		of(m.nameOfDamaged(ctx, key)).damage = damagedRecord(key)
	}
	return all, nil
}

// nameOfDamaged finds the name of a catalog record that cannot be read, or else
// returns its id.
func (m *Manager) nameOfDamaged(ctx context.Context, key string) string {
	id := record.Part(key, 1)
	names, _ := keysHolding(ctx, m.catalog.store, record.Names, func(named string) bool { return named == id })
	if len(names) == 0 {
		return id
	}
	return record.Part(names[0].Key, 1)
}

// ListClaims reports this node's claims. It needs no cluster.
func (m *Manager) ListClaims(ctx context.Context, request ListClaimsRequest) (ListClaimsResult, error) {
	prefixes := []string{record.Claims}
	if request.Workload != "" {
		names, err := m.volumesOf(ctx, TearDownRequest{Volume: request.Volume, Workload: request.Workload})
		if err != nil {
			return ListClaimsResult{}, err
		}
		prefixes = nil
		for _, name := range names {
			prefixes = append(prefixes, record.Claims+name+"/"+request.Workload+"/")
		}
	} else if request.Volume != "" {
		if err := volume.CheckName("volume", request.Volume); err != nil {
			return ListClaimsResult{}, err
		}
		prefixes[0] += request.Volume + "/"
	}
	result := ListClaimsResult{Claims: []Claim{}}
	nodes := map[string]*record.Node{}
	for _, prefix := range prefixes {
		claims, _, err := readAll[record.Claim](ctx, m.state, prefix) // List shows the damaged ones
		if err != nil {
			return ListClaimsResult{}, err
		}
		for _, claim := range claims {
			if !hasLabels(claim.Labels, request.Labels) {
				continue
			}
			if _, known := nodes[claim.Volume]; !known {
				nodes[claim.Volume], _ = read[record.Node](ctx, m.state, record.Nodes+claim.Volume)
			}
			result.Claims = append(result.Claims, m.ownClaims(nodes[claim.Volume], []*record.Claim{claim})...)
		}
	}
	return result, nil
}

func hasLabels(have, want map[string]string) bool {
	for key, value := range want {
		if got, ok := have[key]; !ok || got != value {
			return false
		}
	}
	return true
}

// ListSnapshots reports snapshots.
func (m *Manager) ListSnapshots(ctx context.Context, request ListSnapshotsRequest) (ListSnapshotsResult, error) {
	if err := m.catalog.ready(ctx); err != nil {
		return ListSnapshotsResult{}, err
	}
	snapshots, damaged, err := readAll[record.Snapshot](ctx, m.catalog.store, record.Snapshots)
	if err != nil {
		return ListSnapshotsResult{}, err
	}
	result := ListSnapshotsResult{Snapshots: []Snapshot{}}
	for _, s := range snapshots {
		result.Snapshots = append(result.Snapshots, snapshotView(s))
	}
	for _, key := range damaged {
		result.Snapshots = append(result.Snapshots, Snapshot{Name: record.Part(key, 1), State: StateDamaged})
	}
	result.Snapshots = slices.DeleteFunc(result.Snapshots, func(s Snapshot) bool {
		return request.Volume != "" && request.Volume != s.Volume || request.Plugin != "" && request.Plugin != s.Plugin
	})
	slices.SortFunc(result.Snapshots, func(a, b Snapshot) int { return cmp.Compare(a.Name, b.Name) })
	return result, nil
}
