package ops

import (
	"cmp"
	"context"
	"maps"

	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/ownership"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Update changes the settings of a volume that no node holds, and its context if one is given.
func (r *Runner) Update(ctx context.Context, name string, change func(*volume.Spec), volumeContext map[string]string) (Result, error) {
	return r.run(ctx, name, func(ctx context.Context, j *job) (operation, error) {
		if err := cmp.Or(j.use(j.locked.Find(ctx)), j.locked.Vacate(ctx), backend.CheckPairs("the context", volumeContext)); err != nil {
			return nil, err
		}
		before := j.Volume
		options := backend.Options{Spec: before.Spec}
		change(&options.Spec)
		options, err := options.Normalized()
		p, describeErr := j.locked.Set.Describe(ctx, before.Plugin)
		if err := cmp.Or(err, describeErr); err != nil {
			return nil, err
		} else if options, err = p.Resolve(ctx, options, backend.Options{}, volume.PrepareRequest{Name: name, Blank: before.Contents == record.Blank}); err != nil {
			return nil, err
		}
		return nil, j.update(ctx, "updated", func(v *record.Volume) error {
			if err := cmp.Or(ownership.CheckUnheld(v), v.CheckReady()); err != nil {
				return err
			} else if change(&v.Request.Spec); volumeContext != nil {
				v.Context = maps.Clone(volumeContext)
			}
			v.Spec, v.Quiesced = options.Spec, v.Quiesced && options.Access.ReadOnly()
			j.Unchanged = record.Same(v.Volume, before.Volume)
			return j.Store.KeepReceipt(v.ID, record.Receipt{Volume: v})
		})
	})
}
