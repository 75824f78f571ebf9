package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/ops"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Get reports one volume. Like every read, it does not wait for the volume's lock.
func (m *Manager) Get(ctx context.Context, request GetRequest) (Volume, error) {
	known := &record.Volume{}
	if request.Volume == "" && request.ID != "" {
		found, _, err := m.store.Catalog.ByID(ctx, request.ID)
		if found == nil {
			return Volume{}, about(request.ID, err)
		}
		known, request.Volume = found, found.Name
	}
	if err := volume.CheckName("volume", request.Volume); err != nil {
		return Volume{}, err
	}
	f, err := m.view.gather(ctx, request.Volume, known, request.Local)
	if err != nil {
		return Volume{}, about(request.Volume, err)
	}
	out := m.view.render(f)
	if request.Snapshots && f.volume != nil {
		snapshots, _, _ := m.store.Catalog.Snapshots(ctx) // the volume's own record has just been read
		for _, s := range slices.DeleteFunc(snapshots, func(s *record.Snapshot) bool { return s.Source.ID != out.ID }) {
			for _, op := range operationViews((&ops.Subject{Snapshot: *s}).Pending(), false) {
				out.Operations = append(slices.DeleteFunc(out.Operations, func(o Operation) bool { return o == Operation{Name: op.Name} }), op)
			}
		}
	}
	set, done := m.ladder.Plugins.Use()
	defer done()
	plugin, err := set.Plugin(out.Plugin)
	if f.unusable != nil {
		return out, nil
	} else if err != nil {
		out.LastError = err.Error()
		return out, nil
	}
	if request.Stats && out.GlobalPath+out.Device != "" {
		m.view.inspect(ctx, plugin, f, &out)
	}
	if request.CheckBackend && f.volume != nil && f.volume.Phase == record.Ready && m.ladder.Holds.CheckReach(out.LocalTo) == nil {
		if _, err := plugin.LookUp(ctx, m.ladder.Workers, f.volume.Volume); errors.Is(err, volume.ErrNotFound) {
			out.State, out.Stats = StateMissing, &volume.Stats{Health: volume.HealthMissing, Detail: err.Error()}
		} else if err != nil && out.Stats == nil {
			out.Stats = unknownStats(err)
		} else if err == nil && f.volume.Missing {
			f.volume.Missing = false
			out.State = m.view.render(f).State
		}
	}
	return out, nil
}

// List reports every volume, from the records alone unless stats are asked for.
func (m *Manager) List(ctx context.Context, request ListRequest) (ListResult, error) {
	all, err := m.view.gatherAll(ctx, request.Local)
	if err != nil {
		return ListResult{}, err
	}
	result := ListResult{Volumes: []Volume{}}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		f := all[name]
		if !f.listed() {
			continue
		}
		if v := m.view.render(*f); (request.Plugin == "" || request.Plugin == v.Plugin) && hasLabels(v.Labels, request.Labels) && request.Deleted == (v.DeletedName != "") {
			result.Volumes = append(result.Volumes, v)
		}
	}
	if request.Stats {
		set, done := m.ladder.Plugins.Use()
		defer done()
		result.Volumes = sched.Map(m.ladder.Workers, result.Volumes, func(v Volume) Volume {
			if plugin, err := set.Plugin(v.Plugin); err == nil && v.GlobalPath+v.Device != "" && all[v.Name].unusable == nil {
				m.view.inspect(ctx, plugin, *all[v.Name], &v)
			}
			return v
		})
	}
	return result, nil
}

// ListClaims reports this node's claims. It needs no cluster.
func (m *Manager) ListClaims(ctx context.Context, request ListClaimsRequest) (ListClaimsResult, error) {
	claims, err := m.claimsIn(ctx, request)
	if err != nil {
		return ListClaimsResult{}, err
	}
	result, nodes := ListClaimsResult{Claims: []Claim{}}, map[string]*record.Node{}
	for _, claim := range claims {
		if _, known := nodes[claim.Volume]; !known {
			nodes[claim.Volume], _ = store.Read[record.Node](ctx, m.store.Local, record.Nodes+claim.Volume)
		}
		result.Claims = append(result.Claims, m.view.ownClaims(nodes[claim.Volume], []*record.Claim{claim})...)
	}
	return result, nil
}

// claimsIn returns the readable records of the claims that a request selects. List shows the others.
func (m *Manager) claimsIn(ctx context.Context, request ListClaimsRequest) (claims []*record.Claim, err error) {
	prefixes := []string{record.Claims}
	if request.Workload != "" {
		prefixes, err = m.volumesOf(ctx, TearDownRequest{Volume: request.Volume, Workload: request.Workload})
		for i, name := range prefixes {
			prefixes[i] = record.Claims + name + "/" + request.Workload + "/"
		}
	} else if request.Volume != "" {
		prefixes[0], err = record.Claims+request.Volume+"/", volume.CheckName("volume", request.Volume)
	}
	for i := 0; err == nil && i < len(prefixes); i++ {
		var found []*record.Claim
		found, _, err = store.ReadAll[record.Claim](ctx, m.store.Local, prefixes[i])
		claims = append(claims, slices.DeleteFunc(found, func(claim *record.Claim) bool { return !hasLabels(claim.Labels, request.Labels) })...)
	}
	return claims, err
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
	snapshots, damaged, err := m.store.Catalog.Snapshots(ctx)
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
