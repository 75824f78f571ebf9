package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Discover lists the backend volumes that have no record. It also marks the
// known volumes that a backend no longer has as missing; their records stay.
func (m *Manager) Discover(ctx context.Context, request DiscoverRequest) (DiscoverResult, error) {
	s := m.setup.Load()
	plugins, err := s.selected(request.Plugin)
	if err != nil {
		return DiscoverResult{}, err
	}
	known, _, err := m.catalog.list(ctx)
	if err != nil {
		return DiscoverResult{}, err
	}
	result := DiscoverResult{Volumes: []BackendVolume{}}
	var mu sync.Mutex
	var failure error
	inParallel(plugins, func(plugin volume.Plugin) {
		listed, missing, err := m.discover(ctx, s, plugin, known)
		mu.Lock()
		defer mu.Unlock()
		if failure = err; err != nil && !errors.Is(err, volume.ErrUnsupported) {
			result.Failed = append(result.Failed, Problem{plugin.Name(), err.Error()})
		}
		result.Missing = append(result.Missing, missing...)
		result.Volumes = append(result.Volumes, slices.DeleteFunc(listed, func(v BackendVolume) bool { return v.Volume != "" && !request.All })...)
	})
	if request.Plugin != "" && failure != nil {
		return DiscoverResult{}, failure
	}
	slices.SortFunc(result.Volumes, func(a, b BackendVolume) int {
		return cmp.Or(cmp.Compare(a.Plugin, b.Plugin), cmp.Compare(a.Handle, b.Handle))
	})
	slices.Sort(result.Missing)
	sortProblems(result.Failed)
	return result, nil
}

func (m *Manager) discover(ctx context.Context, s *setup, plugin volume.Plugin, known []*record.Volume) (listed []BackendVolume, missing []string, err error) {
	p, err := s.describe(ctx, plugin.Name(), volume.CanList)
	if err != nil {
		return nil, nil, err
	}
	found, err := s.listEverywhere(ctx, p)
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
		for _, alias := range m.aliases(p.Name(), p.info.Local, v) {
			name = cmp.Or(name, names[alias])
		}
		seen[name] = true
		listed = append(listed, BackendVolume{Plugin: p.Name(), Handle: v.Handle, Size: v.Size, Name: cmp.Or(v.Name, v.Tags.Name), Context: v.Context, Volume: name})
	}
	for _, v := range known {
		if v.Plugin != p.Name() || v.Phase != record.Ready || m.checkReach(v.LocalTo) != nil {
			continue
		}
		// A list may skip entries, and does not cover every place, so ask again.
		gone := !seen[v.Name]
		if gone && implements[volume.Validator](plugin) {
			_, err := m.lookUp(ctx, plugin, v)
			if gone = errors.Is(err, volume.ErrNotFound); err != nil && !gone {
				continue
			}
		}
		if gone {
			missing = append(missing, v.Name)
		}
		if gone != v.Missing {
			_, err := m.catalog.set(ctx, "missing", v.ID, func(v *record.Volume) { v.Missing = gone })
			if err := ignore(err, errNoVolume); err != nil {
				return listed, missing, err
			}
		}
	}
	return listed, missing, nil
}

// listEverywhere lists a plugin's own default place and those of its classes.
func (s *setup) listEverywhere(ctx context.Context, p described) ([]volume.Volume, error) {
	places := []volume.ListRequest{{}}
	for _, class := range s.classes {
		if class.Plugin != p.Name() {
			continue
		}
		parameters, err := p.parameters(class.Parameters)
		if err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(places, func(place volume.ListRequest) bool {
			return maps.Equal(place.Parameters, parameters) && place.Secrets == class.Secrets
		}) {
			places = append(places, volume.ListRequest{Parameters: parameters, Secrets: class.Secrets})
		}
	}
	byHandle := map[string]volume.Volume{}
	for i, place := range places {
		found, err := listBackend(ctx, p, place)
		if i == 0 && len(places) > 1 && isAny(err, volume.ErrInvalid, volume.ErrNotFound) {
			continue // the plugin is usable only through its classes
		} else if err != nil {
			return nil, err
		}
		for _, v := range found {
			byHandle[v.Handle] = v
		}
	}
	return slices.SortedFunc(maps.Values(byHandle), func(a, b volume.Volume) int { return cmp.Compare(a.Handle, b.Handle) }), nil
}

// listBackend reads every page of a list, and returns each volume once.
func listBackend(ctx context.Context, p described, request volume.ListRequest) ([]volume.Volume, error) {
	const mostRestarts = 3
	byHandle, tokens := map[string]volume.Volume{}, map[string]bool{}
	for restarts := 0; ; {
		page, err := p.Plugin.(volume.Lister).List(ctx, request)
		if errors.Is(err, volume.ErrConflict) && request.PageToken != "" && restarts < mostRestarts {
			restarts, request.PageToken = restarts+1, ""
			clear(tokens)
			continue
		} else if err != nil {
			return nil, err
		}
		for _, v := range page.Volumes {
			byHandle[v.Handle] = v
		}
		if page.NextPageToken == "" {
			return slices.Collect(maps.Values(byHandle)), nil
		}
		if tokens[page.NextPageToken] {
			return nil, volume.Errorf(volume.ErrUnavailable, "the backend's list goes round in a circle")
		}
		tokens[page.NextPageToken], request.PageToken = true, page.NextPageToken
	}
}
