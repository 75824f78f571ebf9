package nomad

import (
	"slices"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// describe gives a volume in Nomad's terms. The plugin is zero if this node lacks it.
func describe(v manager.Volume, plugin manager.Plugin) volumeInfo {
	mode := capability{AccessMode: v.Access, AttachmentMode: attachFilesystem}
	if v.Block {
		mode.AttachmentMode = attachBlock
	}
	if v.Access == volume.SingleNodeSingleWriter { // a name that Nomad lacks
		mode.AccessMode = volume.SingleNodeWriter
	}
	counts := count(plugin)
	info := volumeInfo{
		volumeStub: volumeStub{
			ID: idOf(v.Name), Name: idOf(v.Name), Namespace: namespace,
			ExternalID:     v.Handle,
			AccessMode:     mode.AccessMode,
			AttachmentMode: mode.AttachmentMode,
			Schedulable:    counts.NodesHealthy > 0 && !abnormal(v.State) && v.State != manager.StateCreating && v.State != manager.StateDeleting,
			PluginID:       v.Plugin,
			Provider:       plugin.Driver,
			pluginCounts:   counts,
			CreateIndex:    indexAt(v.Created), ModifyIndex: indexAt(v.Created),
			CreateTime: unixNano(v.Created), ModifyTime: unixNano(v.Created),
			HeldBy: holders(v),
		},
		ProviderVersion:       plugin.Version,
		Capacity:              v.Size,
		Parameters:            v.Parameters,
		Context:               v.Context,
		RequestedCapabilities: []capability{mode},
		CloneID:               idOf(v.Clone),
		SnapshotID:            v.FromSnapshot,
		ReadAllocs:            map[string]*struct{}{},
		WriteAllocs:           map[string]*struct{}{},
		Allocations:           []allocation{},
	}
	for _, place := range v.Topology {
		info.Topologies = append(info.Topologies, topology{place})
	}
	info.addAllocations(v)
	return info
}

// addAllocations shows each workload on each node as one allocation, which
// writes if any of its claims does.
func (info *volumeInfo) addAllocations(v manager.Volume) {
	nodeOf, spread := map[string]string{}, map[string]bool{}
	for _, claim := range v.Claims {
		if node, seen := nodeOf[claim.Workload]; seen && node != claim.Node {
			spread[claim.Workload] = true
		}
		nodeOf[claim.Workload] = claim.Node
	}
	writes := map[string]bool{}
	for _, claim := range v.Claims {
		id := claim.Workload
		if spread[id] {
			id += "@" + claim.Node
		}
		wrote, seen := writes[id]
		writes[id] = wrote || !claim.ReadOnly && !v.Access.ReadOnly()
		if seen {
			continue
		}
		alloc := allocation{
			ID: id, Name: claim.Workload, Namespace: namespace,
			NodeID: claim.Node, NodeName: claim.Node,
			JobID: claim.Workload, TaskGroup: claim.Name,
			DesiredStatus: "run", ClientStatus: "running",
			CreateIndex: indexAt(claim.Created), ModifyIndex: indexAt(claim.Created),
			CreateTime: unixNano(claim.Created), ModifyTime: unixNano(claim.Created),
		}
		if claim.Releasing {
			alloc.DesiredStatus = "stop"
		}
		info.Allocations = append(info.Allocations, alloc)
	}
	for id, writer := range writes {
		if writer {
			info.WriteAllocs[id] = nil
		} else {
			info.ReadAllocs[id] = nil
		}
	}
	info.CurrentReaders, info.CurrentWriters = len(info.ReadAllocs), len(info.WriteAllocs)
}

// holders lists the nodes that hold or claim v.
func holders(v manager.Volume) []string {
	nodes := []string{}
	for _, hold := range v.Nodes {
		nodes = append(nodes, hold.Node)
	}
	for _, claim := range v.Claims {
		nodes = append(nodes, claim.Node)
	}
	slices.Sort(nodes)
	return slices.Compact(nodes)
}

func abnormal(state manager.State) bool {
	return state == manager.StateNeedsRepair || state == manager.StateMissing || state == manager.StateDamaged
}
