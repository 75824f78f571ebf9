package manager

import (
	"context"
	"os"
	"path/filepath"

	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
)

// The three directories above a claim under the root cost nearly as much as a
// commit, so they are made and removed while one waits for the disk. A crash
// can leave them behind, empty, for a sweep.

// checkpointClaim makes a claim durable, and meanwhile its parent directories.
func (t *task) checkpointClaim(claim *record.Claim) error {
	if claim.Target {
		return t.checkpoint("claimed")
	}
	parent := filepath.Dir(claim.Path)
	t.chores.Go(func() { _ = mountpoint.Make(parent, false) }) // bind tries again
	err := t.checkpoint("claimed")
	if t.chores.Wait(); err != nil {
		_ = mountpoint.Remove(parent, claim.Made)
	}
	return err
}

// removeMountPoint removes what Berth made of a claim's path.
func (t *task) removeMountPoint(claim *record.Claim) error {
	if claim.Target {
		return mountpoint.Remove(claim.Path, claim.Made)
	}
	err := mountpoint.Remove(claim.Path, claim.Path)
	t.chores.Go(func() { _ = mountpoint.Remove(filepath.Dir(claim.Path), claim.Made) }) // they stay if they are in use
	return err
}

// sweep removes the empty mount points under the root that no record knows, and
// returns those that hold something. It looks into none of them.
func (m *Manager) sweep(ctx context.Context) (leftovers []string) {
	for _, plugin := range children(m.root.Plugins()) {
		for _, path := range children(m.root.GlobalPath(filepath.Base(plugin), "")) {
			if m.sweepPath(ctx, path, path, record.Held+filepath.Base(plugin)+"/"+filepath.Base(path)) {
				leftovers = append(leftovers, path)
			}
		}
	}
	for _, workload := range children(m.root.Workloads()) {
		leftovers = append(leftovers, m.sweepWorkload(ctx, workload)...)
	}
	return leftovers
}

func (m *Manager) sweepWorkload(ctx context.Context, dir string) (leftovers []string) {
	volumes := filepath.Join(dir, "volumes")
	for _, plugin := range children(volumes) {
		for _, path := range children(plugin) {
			if m.sweepPath(ctx, path, dir, record.Paths+path) {
				leftovers = append(leftovers, path)
			}
		}
		_ = mountpoint.Remove(plugin, dir) // it stays if it is in use
	}
	_ = mountpoint.Remove(volumes, dir)
	for _, path := range children(dir) {
		if path != volumes {
			leftovers = append(leftovers, path)
		}
	}
	return leftovers
}

// sweepPath removes a path unless key is on record, and reports one that will not go.
func (m *Manager) sweepPath(ctx context.Context, path, top, key string) (leftover bool) {
	stored, err := m.state.Get(ctx, key)
	return stored == nil && err == nil && mountpoint.Remove(path, top) != nil
}

func children(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // what cannot be listed has nothing to sweep
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths
}
