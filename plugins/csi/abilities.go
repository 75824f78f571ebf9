package csi

import (
	"context"
	"math"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/volume"
)

// The capabilities that the plugin acts on. It ignores all others.
const (
	canCreate          = pb.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME
	canAttach          = pb.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME
	canAttachReadOnly  = pb.ControllerServiceCapability_RPC_PUBLISH_READONLY
	canList            = pb.ControllerServiceCapability_RPC_LIST_VOLUMES
	canListNodes       = pb.ControllerServiceCapability_RPC_LIST_VOLUMES_PUBLISHED_NODES
	canGet             = pb.ControllerServiceCapability_RPC_GET_VOLUME
	canCapacity        = pb.ControllerServiceCapability_RPC_GET_CAPACITY
	canSnapshot        = pb.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT
	canListSnapshots   = pb.ControllerServiceCapability_RPC_LIST_SNAPSHOTS
	canClone           = pb.ControllerServiceCapability_RPC_CLONE_VOLUME
	canExpand          = pb.ControllerServiceCapability_RPC_EXPAND_VOLUME
	nodeCanStage       = pb.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME
	nodeCanExpand      = pb.NodeServiceCapability_RPC_EXPAND_VOLUME
	nodeCanReportStats = pb.NodeServiceCapability_RPC_GET_VOLUME_STATS
)

// abilities is what one driver process says of itself. It never changes.
type abilities struct {
	name, version string
	hasController bool
	// ignoresController says that the driver has a controller that is not used.
	ignoresController bool
	hasTopology       bool
	// expansion has the kinds of growth that the driver declares, which may be none.
	expansion  []pb.PluginCapability_VolumeExpansion_Type
	controller []pb.ControllerServiceCapability_RPC_Type
	node       []pb.NodeServiceCapability_RPC_Type
	nodeID     string
	topology   volume.Topology
	maxVolumes int
}

func (a *abilities) String() string { return a.name + " " + a.version }

func (a *abilities) has(c pb.ControllerServiceCapability_RPC_Type) bool {
	return slices.Contains(a.controller, c)
}

func (a *abilities) nodeHas(c pb.NodeServiceCapability_RPC_Type) bool {
	return slices.Contains(a.node, c)
}

func lacks(node, controller *abilities) []volume.Capability {
	var missing []volume.Capability
	need := func(has bool, abilities ...volume.Capability) {
		if !has {
			missing = append(missing, abilities...)
		}
	}
	need(controller.has(canCreate), volume.CanProvision, volume.CanDelete)
	need(controller.has(canList), volume.CanList)
	need(controller.has(canCapacity), volume.CanCapacity)
	need(controller.has(canSnapshot), volume.CanSnapshot)
	need(controller.has(canClone), volume.CanClone)
	need(controller.has(canAttach), volume.CanFence)
	if controller.has(canExpand) {
		need(!controller.expandsOnlyOffline(), volume.CanExpandOnline)
	} else {
		need(node.expandsAlone(), volume.CanExpand, volume.CanExpandOnline)
	}
	return missing
}

// expandsOnlyOffline reports whether the driver forbids growing a volume in use.
// One that declares nothing is asked, as it can refuse.
func (a *abilities) expandsOnlyOffline() bool {
	return slices.Contains(a.expansion, pb.PluginCapability_VolumeExpansion_OFFLINE) && !slices.Contains(a.expansion, pb.PluginCapability_VolumeExpansion_ONLINE)
}

// expandsAlone reports whether a node service can grow volumes that no
// controller grows. An ignored controller might have had to go first.
func (a *abilities) expandsAlone() bool { return a.nodeHas(nodeCanExpand) && !a.ignoresController }

// learn asks a new session what it can do.
func (l *link) learn(s *session) (*abilities, error) {
	ctx, cancel := context.WithTimeout(l.life, l.config.queryTimeout())
	defer cancel()
	info, err := ask(ctx, l, "GetPluginInfo", s.GetPluginInfo)
	if err != nil {
		return nil, err
	}
	plugin, err := ask(ctx, l, "GetPluginCapabilities", s.GetPluginCapabilities)
	if err != nil {
		return nil, err
	}
	a := &abilities{name: info.GetName(), version: info.GetVendorVersion()}
	for _, c := range plugin.GetCapabilities() {
		switch {
		case c.GetService().GetType() == pb.PluginCapability_Service_CONTROLLER_SERVICE:
			a.hasController, a.ignoresController = l.serves.controller, l.config.NodeOnly
		case c.GetService().GetType() == pb.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS:
			a.hasTopology = true
		case c.GetVolumeExpansion() != nil:
			a.expansion = append(a.expansion, c.GetVolumeExpansion().GetType())
		}
	}
	if a.hasController || !l.serves.node {
		if err := l.learnController(ctx, s, a); err != nil {
			return nil, err
		}
	}
	if l.serves.node {
		if err := l.learnNode(ctx, s, a); err != nil {
			return nil, err
		}
	}
	return a, nil
}

func (l *link) learnController(ctx context.Context, s *session, a *abilities) error {
	reply, err := ask(ctx, l, "ControllerGetCapabilities", s.ControllerGetCapabilities)
	if codeOf(err) == codes.Unimplemented {
		// To go on without it would skip attaching, and forget volumes in place of deleting them.
		return volume.Errorf(volume.ErrInvalid, "the CSI driver at %s serves no controller there: set controllerEndpoint to where it does, or nodeOnly to do without", l.endpoint)
	}
	a.hasController = true
	for _, c := range reply.GetCapabilities() {
		a.controller = append(a.controller, c.GetRpc().GetType())
	}
	return err
}

func (l *link) learnNode(ctx context.Context, s *session, a *abilities) error {
	reply, err := ask(ctx, l, "NodeGetCapabilities", s.NodeGetCapabilities)
	if codeOf(err) == codes.Unimplemented {
		return volume.Errorf(volume.ErrInvalid, "the CSI driver at %s has no node service: set endpoint to the node service, and controllerEndpoint to the controller", l.endpoint)
	}
	if err != nil {
		return err
	}
	for _, c := range reply.GetCapabilities() {
		a.node = append(a.node, c.GetRpc().GetType())
	}
	node, err := ask(ctx, l, "NodeGetInfo", s.NodeGetInfo)
	if err != nil && codeOf(err) != codes.Unimplemented { // only a driver that attaches must have it
		return err
	}
	a.nodeID = node.GetNodeId()
	a.topology = node.GetAccessibleTopology().GetSegments()
	a.maxVolumes = int(min(max(node.GetMaxVolumesPerNode(), 0), math.MaxInt32))
	return nil
}

// ask makes one attempt at a call whose request is empty. Whatever its code, a
// failure says only that the driver cannot be used now.
func ask[Request, Reply any](ctx context.Context, l *link, method string, send func(context.Context, *Request, ...grpc.CallOption) (*Reply, error)) (*Reply, error) {
	var reply *Reply
	failed := l.attempt(ctx, call{method: method}, func(ctx context.Context) (err error) {
		reply, err = send(ctx, new(Request))
		return err
	})
	if failed != nil {
		return nil, &failure{code: failed.code, class: volume.ErrUnavailable, text: failed.text}
	}
	return reply, nil
}
