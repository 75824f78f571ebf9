package rbd

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/internal/ceph"
)

const defaultPageSize = 200

// Validate implements [volume.Validator].
func (p *Plugin) Validate(ctx context.Context, req volume.ValidateRequest) (volume.Volume, error) {
	at, err := p.locate(req.Volume)
	if err != nil {
		return volume.Volume{}, err
	}
	call := ceph.Call{Login: p.login(at.settings, asAdmin)}
	return ceph.Get(ctx, p.caller, call, func(_ context.Context, client *ceph.Client) (volume.Volume, error) {
		info, err := client.Find(at.image, at.identity)
		if err != nil {
			return volume.Volume{}, err
		}
		return describe(info), nil
	})
}

// List implements [volume.Lister], for one pool or namespace. A page token is
// the last name of the page before, so it never expires.
func (p *Plugin) List(ctx context.Context, req volume.ListRequest) (volume.ListResult, error) {
	s, err := p.config.resolve(volume.Spec{Parameters: req.Parameters, Secrets: req.Secrets})
	if err != nil {
		return volume.ListResult{}, err
	}
	call := ceph.Call{Login: p.login(s, asAdmin)}
	return ceph.Get(ctx, p.caller, call, func(ctx context.Context, client *ceph.Client) (page volume.ListResult, _ error) {
		names, err := client.List(s.place)
		if err != nil {
			return page, err
		}
		names = slices.DeleteFunc(names, func(name string) bool { return name <= req.PageToken })
		slices.Sort(names)
		if size := cmp.Or(max(req.PageSize, 0), defaultPageSize); len(names) > size {
			names, page.NextPageToken = names[:size], names[size-1]
		}
		for _, name := range names {
			switch info, err := client.Stat(ceph.Image{Place: s.place, Name: name}); {
			case errors.Is(err, volume.ErrNotFound), errors.Is(err, volume.ErrUnsupported):
				// Gone meanwhile, or of a format that cannot be imported.
			case err != nil || ctx.Err() != nil:
				return volume.ListResult{}, cmp.Or(err, context.Cause(ctx))
			default:
				page.Volumes = append(page.Volumes, describe(info))
			}
		}
		return page, nil
	})
}

// Capacity implements [volume.CapacityReporter]. Images are thin, so it tells
// how much more can be written, and not how large an image may be.
func (p *Plugin) Capacity(ctx context.Context, req volume.CapacityRequest) (volume.Capacity, error) {
	s, err := p.config.resolve(req.Spec)
	if err != nil {
		return volume.Capacity{}, err
	}
	return ceph.Get(ctx, p.caller, ceph.Call{Login: p.login(s, asAdmin)}, func(_ context.Context, client *ceph.Client) (volume.Capacity, error) {
		return client.Capacity(cmp.Or(s.layout.DataPool, s.place.Pool))
	})
}
