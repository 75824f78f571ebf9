package ladder

import (
	"context"
	"os"
	"path/filepath"

	"github.com/berth-volumes/berth/pkg/manager/internal/mountpoint"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
)

// Sweep removes the empty mount points under the root that no record knows, and
// returns those that hold something. It looks into none of them.
func (l *Ladder) Sweep(ctx context.Context) (leftovers []string) {
	root := l.Store.Root
	for _, plugin := range children(root.Plugins()) {
		for _, path := range children(root.GlobalPath(filepath.Base(plugin), "")) {
			if l.sweepPath(ctx, path, path, record.Held+filepath.Base(plugin)+"/"+filepath.Base(path)) {
				leftovers = append(leftovers, path)
			}
		}
	}
	for _, workload := range children(root.Workloads()) {
		leftovers = append(leftovers, l.SweepWorkload(ctx, workload)...)
	}
	return leftovers
}

// SweepWorkload is Sweep for one workload's directory.
func (l *Ladder) SweepWorkload(ctx context.Context, dir string) (leftovers []string) {
	volumes := filepath.Join(dir, "volumes")
	for _, plugin := range children(volumes) {
		for _, path := range children(plugin) {
			if l.sweepPath(ctx, path, dir, record.Paths+path) {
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
func (l *Ladder) sweepPath(ctx context.Context, path, top, key string) (leftover bool) {
	stored, err := l.Store.Local.Get(ctx, key)
	return stored == nil && err == nil && mountpoint.Remove(path, top) != nil
}

func children(dir string) (paths []string) {
	entries, _ := os.ReadDir(dir) // what cannot be listed has nothing to sweep
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return paths
}
