package nomad

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Nomad's users change a volume by editing its specification and sending it again.
// The manager takes an unchanged one at any time, and calls any other a conflict.
// That is then an update, if the specification still describes the same volume.

// createOrAmend provisions a volume, or updates and grows the one that is there.
func (s *server) createOrAmend(ctx context.Context, spec volumeSpec, request manager.ProvisionRequest, have manager.Volume) (manager.Volume, error) {
	v, err := s.m.Provision(ctx, request)
	fits := spec.RequestedCapacityMax == 0 || spec.RequestedCapacityMax >= have.Size
	sameSource := have.Clone == request.Clone && have.FromSnapshot == request.FromSnapshot
	if errors.Is(err, volume.ErrConflict) && have.Owned && fits && sameSource && spec.describes(have, request.Options) {
		request.Size = have.Size // a volume that is in use can grow, but not be updated
		if v, err = s.m.Provision(ctx, request); errors.Is(err, volume.ErrConflict) {
			v, err = s.update(ctx, have, request.Options, nil)
		}
	}
	if err != nil || spec.RequestedCapacityMin <= v.Size {
		return v, err
	}
	return s.m.Expand(ctx, manager.ExpandRequest{Volume: v.Name, Size: spec.RequestedCapacityMin})
}

// registerOrAmend imports a volume, or updates the one that is there.
func (s *server) registerOrAmend(ctx context.Context, spec volumeSpec, request manager.ImportRequest, have manager.Volume) (manager.Volume, error) {
	v, err := s.m.Import(ctx, request)
	if have.Handle != request.Handle || !spec.describes(have, request.Options) {
		return v, err
	}
	merged := map[string]string{} // the plugin may have entries of its own
	maps.Copy(merged, have.Context)
	maps.Copy(merged, request.Context)
	if errors.Is(err, volume.ErrConflict) || err == nil && !maps.Equal(merged, have.Context) {
		return s.update(ctx, have, request.Options, merged)
	}
	return v, err
}

func (s *server) update(ctx context.Context, have manager.Volume, options manager.Options, volumeContext map[string]string) (manager.Volume, error) {
	request := manager.UpdateRequest{Volume: have.Name, Access: options.Access, Context: volumeContext, OnlyIfUnused: true}
	if flags := []string(options.MountOptions); len(flags) > 0 || have.Class == "" { // or the class's stay
		request.MountOptions = &flags
	}
	if options.Secrets != (volume.SecretRefs{}) {
		request.Secrets = &options.Secrets
	}
	return s.m.Update(ctx, request)
}

// describes reports whether the specification agrees with v in all that cannot change.
func (spec volumeSpec) describes(v manager.Volume, options manager.Options) bool {
	for name, value := range options.Parameters {
		same := func(known string) bool { return strings.EqualFold(known, name) && v.Parameters[known] == value }
		if !slices.ContainsFunc(slices.Collect(maps.Keys(v.Parameters)), same) {
			return false
		}
	}
	return v.State != manager.StateCreating && v.State != manager.StateDeleting && v.Block == options.Block &&
		(spec.PluginID == "" || spec.PluginID == v.Plugin) && (options.FS == "" || options.FS == v.FS)
}
