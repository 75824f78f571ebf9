package agent

import (
	"context"
	"log/slog"

	"github.com/berth-volumes/berth/pkg/volume"
)

// traceLevel is glog's -v=2.
const traceLevel = slog.LevelDebug - 4

// trace logs each piece of work that ends.
func trace(log *slog.Logger, event volume.Event) {
	if event.Done {
		log.Log(context.Background(), traceLevel, string(event.Kind)+" "+event.Name,
			"plugin", event.Plugin, "volume", event.Volume, "took", event.Duration, "error", event.Err)
	}
}
