package agent

import (
	"fmt"
	"net/http"
	"strings"
)

// serveHealth answers 503, with a line for each reason, unless the agent can do its job.
func (a *agent) serveHealth(w http.ResponseWriter, _ *http.Request) {
	if !a.ready.Load() {
		http.Error(w, "recovering", http.StatusServiceUnavailable)
		return
	}
	var faults []string
	for _, path := range a.doors.lostSockets() {
		faults = append(faults, "the socket "+path+" was removed: the agent's log says why it cannot be made again")
	}
	if len(faults) > 0 {
		http.Error(w, strings.Join(faults, "\n"), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
