// Package logged is a wrapper, to learn from. It logs the claims of any plugin.
package logged

import (
	"context"
	"log/slog"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Plugin is the plugin inside it, with a line in Log for each SetUp.
type Plugin struct {
	volume.Plugin
	Log *slog.Logger
}

// Unwrap keeps every ability of the plugin inside.
func (p Plugin) Unwrap() volume.Plugin { return p.Plugin }

func (p Plugin) SetUp(ctx context.Context, req volume.SetUpRequest) (volume.Mount, error) {
	mount, err := p.Plugin.SetUp(ctx, req)
	p.Log.Info("set up", "volume", req.Volume.Name, "workload", req.Workload, "error", err)
	return mount, err
}
