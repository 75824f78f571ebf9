package manager

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/rebuild"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Rebuild makes a new state file from what can be trusted of the old one, the
// receipts under the root, the backends' tags and the live mounts, and then
// recovers. It keeps the old file aside. Every volume then counts as formatted,
// so none is formatted again unless it is wiped. It also puts in order a root that
// was moved or copied, and a cluster's catalog that is older than this node. It
// needs the root to itself.
func Rebuild(ctx context.Context, config Config) (RebuildResult, error) {
	var r *rebuild.Rebuild
	m, err := start(ctx, config, func(m *Manager) (err error) {
		r, err = rebuild.Begin(m.ladder, config.Node)
		return err
	})
	if err != nil {
		return RebuildResult{}, err
	}
	defer m.Close()
	if err := r.Finish(ctx); err != nil {
		return RebuildResult{}, err
	}
	recovered, err := m.Recover(ctx, RecoverRequest{})
	for _, problem := range slices.Concat(recovered.Failed, recovered.Releasing, recovered.Lost, recovered.Stalled) {
		r.Warnings = append(r.Warnings, fmt.Errorf("%s: %w", problem.Name, problem.Err))
	}
	result := RebuildResult{KeptAside: r.KeptAside, Volumes: r.Volumes, Snapshots: r.Snapshots, Claims: r.Claims, Remedies: volume.Remedies(errors.Join(r.Warnings...))}
	for _, warning := range r.Warnings {
		result.Warnings = append(result.Warnings, warning.Error())
	}
	return result, err
}

// Join moves a root's own catalog into config.Cluster. Mounts and claims stay as
// they are. If the cluster has one of the names, or knows one of the backend
// volumes, Join reports every such clash and moves nothing. It needs the root to
// itself, and can be repeated after an interruption.
func Join(ctx context.Context, config Config) (JoinResult, error) {
	if config.Cluster == nil {
		return JoinResult{}, volume.Errorf(volume.ErrInvalid, "no cluster is configured: add the cluster key to the configuration")
	}
	m, err := start(ctx, config, func(m *Manager) error { return m.store.Open(ctx, config.Node) })
	if err != nil {
		return JoinResult{}, err
	}
	defer m.Close()
	result, err := rebuild.Join(ctx, m.store, m.ops.Uses)
	return JoinResult{Volumes: result.Volumes, Snapshots: result.Snapshots}, err
}
