package manager

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/sched"
	"github.com/berth-volumes/berth/pkg/volume"
)

// ListNodes reports this node, and those of its cluster that have an agent or a volume.
func (m *Manager) ListNodes(ctx context.Context, _ ListNodesRequest) (result ListNodesResult, err error) {
	nodes, nodesErr := m.ladder.Members.Nodes(ctx)
	volumes, _, err := m.store.Catalog.Volumes(ctx)
	if err := cmp.Or(nodesErr, err); err != nil {
		return result, err
	}
	held := map[string][]string{m.Node(): nil}
	for _, v := range volumes {
		for node := range v.Holds {
			held[node] = append(held[node], v.Name)
		}
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(nodes)), maps.Keys(held))))) {
		p, node := nodes[name], Node{Name: name, State: NodeNoAgent, Volumes: slices.Sorted(slices.Values(held[name]))}
		switch {
		case p.Drained && len(node.Volumes) == 0:
			node.State = NodeDrained
		case p.Alive || m.store.Cluster == nil:
			node.State = NodeAlive
		case p.Member:
			node.State, node.Since = NodeSilent, p.Silent
		}
		result.Nodes = append(result.Nodes, node)
	}
	return result, nil
}

// DetachAll is [Manager.Detach] for every volume that a node holds. One that fails stops
// no other, and the error joins those in the result.
func (m *Manager) DetachAll(ctx context.Context, request DetachAllRequest) (result DetachAllResult, err error) {
	volumes, _, err := m.store.Catalog.Volumes(ctx)
	if err := cmp.Or(volume.CheckName("node", request.Node), err); err != nil {
		return result, err
	}
	var names []string
	for _, v := range volumes {
		// What lies on that node's own disk is of no use to another.
		if _, held := v.Holds[request.Node]; held && m.ladder.Holds.CheckReach(v.LocalTo) == nil {
			names = append(names, v.Name)
		}
	}
	slices.Sort(names)
	for i, failure := range sched.Map(m.ladder.Workers, names, func(name string) error {
		_, err := m.Detach(ctx, DetachRequest{Volume: name, Node: request.Node, Force: request.Force})
		return err
	}) {
		if result.Failed, err = addProblem(result.Failed, names[i], failure), errors.Join(err, failure); failure == nil {
			result.Detached = append(result.Detached, names[i])
		}
	}
	return result, err
}

// RemoveNode makes the cluster forget a node that is not alive and holds no shared
// volume. This node takes over its unfinished work, and destroys its scratch volumes.
func (m *Manager) RemoveNode(ctx context.Context, request RemoveNodeRequest) (result RemoveNodeResult, err error) {
	if err := volume.CheckName("node", request.Node); err != nil {
		return result, err
	} else if m.store.Cluster == nil {
		return result, volume.Errorf(volume.ErrUnsupported, "no cluster is configured")
	}
	result.Existed, err = m.ladder.Members.Remove(ctx, request.Node)
	m.store.History.Add(ctx, "", "RemoveNode", request.Node, err)
	m.ops.Review()
	return result, err
}

// ListNodesRequest is the argument of [Manager.ListNodes].
type ListNodesRequest struct{}

// ListNodesResult is the result of [Manager.ListNodes].
type ListNodesResult struct {
	// Nodes is sorted by name.
	Nodes []Node `json:"nodes"`
}

// Node is what the manager reports of a node.
type Node struct {
	Name  string    `json:"name"`
	State NodeState `json:"state"`
	// Since is when a silent node was first missed. It is zero if no other node's agent
	// was running to notice.
	Since time.Time `json:"since,omitzero"`
	// Volumes names the volumes that the node holds.
	Volumes []string `json:"volumes,omitempty"`
}

// NodeState is where a node stands. More states may be added.
type NodeState string

// The states of a node.
const (
	NodeAlive NodeState = "alive"
	// NodeDrained was drained, and has taken no volume since.
	NodeDrained NodeState = "drained"
	// NodeSilent has run an agent ([Manager.Run]) that no longer reaches the cluster.
	NodeSilent NodeState = "silent"
	// NodeNoAgent runs commands only, so nothing tells whether it is up.
	NodeNoAgent NodeState = "no-agent"
)

// DetachAllRequest is the argument of [Manager.DetachAll].
type DetachAllRequest struct {
	Node string `json:"node"`
	// Force is as [DetachRequest.Force].
	Force bool `json:"force,omitempty"`
}

// DetachAllResult is the result of [Manager.DetachAll].
type DetachAllResult struct {
	Detached []string  `json:"detached,omitempty"`
	Failed   []Problem `json:"failed,omitempty"`
}

// RemoveNodeRequest is the argument of [Manager.RemoveNode].
type RemoveNodeRequest struct {
	Node string `json:"node"`
}

// RemoveNodeResult is the result of [Manager.RemoveNode].
type RemoveNodeResult struct {
	// Existed is false if the cluster did not know the node.
	Existed bool `json:"existed"`
}
