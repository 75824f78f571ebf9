package backend

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Query is [sched.Query] for a question to a plugin, which needs no volume's lock.
func Query[T any](ctx context.Context, w *sched.Workers, key string, question func(context.Context) (T, error)) (T, error) {
	answer, err := sched.Query(ctx, w, key, question)
	if errors.Is(err, sched.ErrNoAnswer) {
		err = volume.Errorf(volume.ErrUnavailable, "%w", err)
	}
	return answer, err
}

// Health describes the plugin as far as it can, and asks its backend if it is well.
func (p *Plugin) Health(ctx context.Context, w *sched.Workers) (Described, error) {
	d, err := Query(ctx, w, "info/"+p.Name, func(ctx context.Context) (Described, error) { return p.Describe(ctx) })
	if err == nil && p.CheckHealth != nil {
		_, err = Query(ctx, w, "health/"+p.Name, func(ctx context.Context) (struct{}, error) {
			return struct{}{}, p.CheckHealth(ctx, volume.CheckHealthRequest{})
		})
	}
	return d, err
}

// LookUp asks the backend about a known volume. A plugin that cannot tell is
// taken to have it as it is on record.
func (p *Plugin) LookUp(ctx context.Context, w *sched.Workers, v volume.Volume) (volume.Volume, error) {
	if p.Validate == nil {
		return v, nil
	}
	return Query(ctx, w, "validate/"+v.ID, func(ctx context.Context) (volume.Volume, error) {
		return p.Validate(ctx, volume.ValidateRequest{Volume: v, Unconfirmed: true})
	})
}

// ListEverywhere lists a plugin's own default place and those of its classes.
func (s *Set) ListEverywhere(ctx context.Context, plugin *Plugin) (Described, []volume.Volume, error) {
	d, err := plugin.Describe(ctx, volume.CanList)
	if err != nil {
		return d, nil, err
	}
	places := []volume.ListRequest{{}}
	for _, class := range s.Classes {
		if class.Plugin != d.Name {
			continue
		}
		parameters, err := d.Parameters(class.Parameters)
		if err != nil {
			return d, nil, err
		}
		if !slices.ContainsFunc(places, func(place volume.ListRequest) bool {
			return maps.Equal(place.Parameters, parameters) && place.Secrets == class.Secrets
		}) {
			places = append(places, volume.ListRequest{Parameters: parameters, Secrets: class.Secrets})
		}
	}
	byHandle := map[string]volume.Volume{}
	for i, place := range places {
		found, err := d.ListAll(ctx, place)
		onlyThroughClasses := i == 0 && len(places) > 1 && errs.IsAny(err, volume.ErrInvalid, volume.ErrNotFound)
		if err != nil && !onlyThroughClasses {
			return d, nil, err
		}
		maps.Copy(byHandle, found)
	}
	return d, slices.SortedFunc(maps.Values(byHandle), func(a, b volume.Volume) int { return cmp.Compare(a.Handle, b.Handle) }), nil
}

// ListAll reads every page of a list, and returns the volumes by handle.
func (p *Plugin) ListAll(ctx context.Context, request volume.ListRequest) (map[string]volume.Volume, error) {
	const mostRestarts = 3
	byHandle, tokens := map[string]volume.Volume{}, map[string]bool{}
	for restarts := 0; ; {
		page, err := p.List(ctx, request)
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
			return byHandle, nil
		}
		if tokens[page.NextPageToken] {
			return nil, volume.Errorf(volume.ErrUnavailable, "the backend's list goes round in a circle")
		}
		tokens[page.NextPageToken], request.PageToken = true, page.NextPageToken
	}
}
