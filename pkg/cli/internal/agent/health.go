package agent

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
)

// healthTimeout is how long /healthz waits for the cluster's catalog.
const healthTimeout = 2 * time.Second

// serveHealth answers 503 while this node is at fault, with a line for each
// reason. An outage of the cluster shows only in the text: the mounts stay, and
// a supervisor that restarted every agent for it would not help.
func (a *agent) serveHealth(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), healthTimeout)
	defer cancel()
	var lines []string
	if !a.ready.Load() {
		lines = append(lines, "recovering")
	}
	for _, path := range a.doors.lostSockets() {
		lines = append(lines, "the socket "+path+" was removed: the agent's log says why it cannot be made again")
	}
	health, err := a.manager.Health(ctx, manager.HealthRequest{})
	if err != nil {
		lines = append(lines, advice.Text(err))
	} else if health.StateError != "" {
		lines = append(lines, health.StateError)
	}

	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if len(lines) > 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	if health.CatalogError != "" {
		lines = append(lines, "degraded: the cluster's catalog cannot be used: "+health.CatalogError)
	} else if len(lines) == 0 {
		lines = append(lines, "ok")
	}
	fmt.Fprintln(w, advice.Reword(strings.Join(lines, "\n"), health.Remedies...))
}
