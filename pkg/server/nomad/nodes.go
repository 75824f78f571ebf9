package nomad

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager"
)

// listNodes serves the look-up with which `nomad volume detach` begins. A node's
// ID is its name.
//
// That command takes IDs for hexadecimal, and cuts a last odd character off:
// for worker-1 it asks for "worker-". So a prefix that spells a whole name must
// still match longer ones, and only slashes after a name select it alone.
func (s *server) listNodes(r *http.Request) (answer, error) {
	plugins, err := s.m.ListPlugins(r.Context(), manager.ListPluginsRequest{})
	if err != nil {
		return answer{}, err
	}
	volumes, err := s.m.List(r.Context(), manager.ListRequest{})
	if err != nil {
		return answer{}, err
	}
	ready := map[string]bool{s.m.Node(): true}
	for _, p := range plugins.Plugins {
		for _, node := range p.Nodes {
			ready[node.Node] = ready[node.Node] || node.Healthy
		}
	}
	names := slices.Collect(maps.Keys(ready))
	for _, v := range volumes.Volumes { // a holder may run none of this node's plugins
		names = append(names, holders(v)...)
	}
	slices.Sort(names)

	params := r.URL.Query()
	var stubs []nodeStub
	for _, name := range slices.Compact(names) {
		if !strings.HasPrefix(name+"//", params.Get("prefix")) {
			continue
		}
		stub := nodeStub{ID: name, Name: name, Status: "down", SchedulingEligibility: "eligible"}
		if ready[name] {
			stub.Status = "ready"
		}
		stubs = append(stubs, stub)
	}
	stubs, next, err := page(params, stubs, func(n nodeStub) string { return n.ID })
	return answer{stubs, next}, err
}
