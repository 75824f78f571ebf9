package manager

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Discover lists the backend volumes that have no record. It also marks the
// known volumes that a backend no longer has as missing; their records stay.
func (m *Manager) Discover(ctx context.Context, request DiscoverRequest) (DiscoverResult, error) {
	set, done := m.ladder.Plugins.Use()
	defer done()
	plugins, err := set.Selected(request.Plugin)
	if err != nil {
		return DiscoverResult{}, err
	}
	known, _, err := m.store.Catalog.Volumes(ctx)
	if err != nil {
		return DiscoverResult{}, err
	}
	type answer struct {
		listed  []BackendVolume
		missing []string
		err     error
	}
	result := DiscoverResult{Volumes: []BackendVolume{}}
	for i, a := range sched.Map(m.ladder.Workers, plugins, func(plugin *backend.Plugin) (a answer) {
		a.listed, a.missing, a.err = m.discover(ctx, set, plugin, known)
		return a
	}) {
		if request.Plugin != "" && a.err != nil {
			return DiscoverResult{}, a.err
		}
		result.Failed = addProblem(result.Failed, plugins[i].Name, errs.Ignore(a.err, volume.ErrUnsupported))
		result.Missing = append(result.Missing, a.missing...)
		result.Volumes = append(result.Volumes, slices.DeleteFunc(a.listed, func(v BackendVolume) bool { return v.Volume != "" && !request.All })...)
	}
	slices.SortStableFunc(result.Volumes, func(a, b BackendVolume) int { return cmp.Compare(a.Plugin, b.Plugin) })
	slices.SortFunc(result.Failed, func(a, b Problem) int { return cmp.Compare(a.Name, b.Name) })
	slices.Sort(result.Missing)
	return result, nil
}

func (m *Manager) discover(ctx context.Context, set *backend.Set, plugin *backend.Plugin, known []*record.Volume) (listed []BackendVolume, missing []string, err error) {
	p, found, err := set.ListEverywhere(ctx, plugin)
	if err != nil {
		return nil, nil, err
	}
	names := map[string]string{}
	for _, v := range known {
		for _, alias := range v.Aliases {
			names[alias] = v.Name
		}
		if v.Handle == "" {
			names[v.ID] = v.Name
		}
	}
	seen := map[string]bool{}
	for _, v := range found {
		name := names[v.Tags.Token]
		for _, alias := range record.AliasKeys(p.Name, p.Info.Local, m.store.Self.Root, v) {
			name = cmp.Or(name, names[alias])
		}
		seen[name] = true
		listed = append(listed, BackendVolume{Plugin: p.Name, Handle: v.Handle, Size: v.Size, Name: cmp.Or(v.Name, v.Tags.Name), Context: v.Context, Volume: name})
	}
	for _, v := range known {
		if v.Plugin != p.Name || v.Phase != record.Ready || cmp.Or(v.CheckKnown(), m.ladder.Holds.CheckReach(v.LocalTo)) != nil {
			continue
		}
		// A list may skip entries, and does not cover every place, so ask again.
		gone := !seen[v.Name]
		if gone && p.Validate != nil {
			_, err := p.LookUp(ctx, m.ladder.Workers, v.Volume)
			if gone = errors.Is(err, volume.ErrNotFound); err != nil && !gone {
				continue
			}
		}
		if gone {
			missing = append(missing, v.Name)
		}
		if gone != v.Missing {
			_, err := m.store.Catalog.Set(ctx, "missing", v.ID, func(v *record.Volume) { v.Missing = gone })
			if err := errs.Ignore(err, store.ErrNoVolume); err != nil {
				return listed, missing, err
			}
		}
	}
	return listed, missing, nil
}
