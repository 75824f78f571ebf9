package csi

import (
	"context"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/berth-volumes/berth/pkg/internal/advice"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

type identity struct {
	pb.UnimplementedIdentityServer
	*driver
}

func (i identity) GetPluginInfo(context.Context, *pb.GetPluginInfoRequest) (*pb.GetPluginInfoResponse, error) {
	return &pb.GetPluginInfoResponse{Name: i.name, VendorVersion: i.version}, nil
}

// Probe asks no backend: one that is down must not stop the others' volumes.
func (i identity) Probe(ctx context.Context, _ *pb.ProbeRequest) (*pb.ProbeResponse, error) {
	health, err := i.m.Health(ctx, manager.HealthRequest{})
	if health.StateError != "" {
		err = status.Error(codes.FailedPrecondition, advice.Reword(health.StateError, health.Remedies...))
	}
	return &pb.ProbeResponse{Ready: wrapperspb.Bool(true)}, err
}

func (i identity) GetPluginCapabilities(ctx context.Context, _ *pb.GetPluginCapabilitiesRequest) (*pb.GetPluginCapabilitiesResponse, error) {
	o, err := i.offer(ctx)
	reply := &pb.GetPluginCapabilitiesResponse{}
	for _, service := range []pb.PluginCapability_Service_Type{pb.PluginCapability_Service_CONTROLLER_SERVICE, pb.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS} {
		reply.Capabilities = append(reply.Capabilities, &pb.PluginCapability{Type: &pb.PluginCapability_Service_{Service: &pb.PluginCapability_Service{Type: service}}})
	}
	growth := &pb.PluginCapability_VolumeExpansion{Type: pb.PluginCapability_VolumeExpansion_OFFLINE}
	if o.can(volume.CanExpandOnline) {
		growth.Type = pb.PluginCapability_VolumeExpansion_ONLINE
	}
	if o.can(volume.CanExpand) {
		reply.Capabilities = append(reply.Capabilities, &pb.PluginCapability{Type: &pb.PluginCapability_VolumeExpansion_{VolumeExpansion: growth}})
	}
	return reply, err
}

func (c controller) ControllerGetCapabilities(ctx context.Context, _ *pb.ControllerGetCapabilitiesRequest) (*pb.ControllerGetCapabilitiesResponse, error) {
	o, err := c.offer(ctx)
	reply := &pb.ControllerGetCapabilitiesResponse{}
	add := func(has bool, calls ...pb.ControllerServiceCapability_RPC_Type) {
		for i := 0; has && i < len(calls); i++ {
			reply.Capabilities = append(reply.Capabilities, &pb.ControllerServiceCapability{Type: &pb.ControllerServiceCapability_Rpc{Rpc: &pb.ControllerServiceCapability_RPC{Type: calls[i]}}})
		}
	}
	add(true, pb.ControllerServiceCapability_RPC_LIST_VOLUMES, pb.ControllerServiceCapability_RPC_GET_VOLUME,
		pb.ControllerServiceCapability_RPC_GET_VOLUME_HEALTH, pb.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER)
	add(o.can(volume.CanProvision), pb.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME)
	add(o.can(volume.CanCapacity), pb.ControllerServiceCapability_RPC_GET_CAPACITY)
	add(o.can(volume.CanSnapshot), pb.ControllerServiceCapability_RPC_CREATE_DELETE_SNAPSHOT, pb.ControllerServiceCapability_RPC_LIST_SNAPSHOTS, pb.ControllerServiceCapability_RPC_GET_SNAPSHOT)
	add(o.can(volume.CanClone), pb.ControllerServiceCapability_RPC_CLONE_VOLUME)
	add(o.can(volume.CanExpand), pb.ControllerServiceCapability_RPC_EXPAND_VOLUME)
	add(o.Clustered, pb.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME)
	return reply, err
}

func (n *node) NodeGetCapabilities(ctx context.Context, _ *pb.NodeGetCapabilitiesRequest) (*pb.NodeGetCapabilitiesResponse, error) {
	o, err := n.offer(ctx)
	reply := &pb.NodeGetCapabilitiesResponse{}
	add := func(has bool, calls ...pb.NodeServiceCapability_RPC_Type) {
		for i := 0; has && i < len(calls); i++ {
			reply.Capabilities = append(reply.Capabilities, &pb.NodeServiceCapability{Type: &pb.NodeServiceCapability_Rpc{Rpc: &pb.NodeServiceCapability_RPC{Type: calls[i]}}})
		}
	}
	add(true, pb.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, pb.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER, pb.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP)
	add(o.can(volume.CanStats), pb.NodeServiceCapability_RPC_GET_VOLUME_STATS, pb.NodeServiceCapability_RPC_GET_VOLUME_HEALTH)
	add(o.can(volume.CanExpand), pb.NodeServiceCapability_RPC_EXPAND_VOLUME)
	return reply, err
}

func (n *node) NodeGetInfo(ctx context.Context, _ *pb.NodeGetInfoRequest) (*pb.NodeGetInfoResponse, error) {
	o, err := n.offer(ctx)
	reply := &pb.NodeGetInfoResponse{NodeId: o.Node, AccessibleTopology: &pb.Topology{Segments: o.topology()}}
	if len(o.Plugins) == 1 { // CSI has one limit for all
		reply.MaxVolumesPerNode = int64(o.Plugins[0].MaxVolumes)
	}
	return reply, err
}
