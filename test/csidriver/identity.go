package main

import (
	"cmp"
	"context"
	"slices"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// These were removed from the specification, but drivers still send them.
const (
	retiredControllerCapability = 11
	retiredNodeCapability       = 4
)

// capabilityFor names the capability that each optional method needs.
var capabilityFor = map[string]string{
	"CreateVolume":              "CREATE_DELETE_VOLUME",
	"DeleteVolume":              "CREATE_DELETE_VOLUME",
	"ControllerPublishVolume":   "PUBLISH_UNPUBLISH_VOLUME",
	"ControllerUnpublishVolume": "PUBLISH_UNPUBLISH_VOLUME",
	"ListVolumes":               "LIST_VOLUMES",
	"ControllerGetVolume":       "GET_VOLUME",
	"GetCapacity":               "GET_CAPACITY",
	"CreateSnapshot":            "CREATE_DELETE_SNAPSHOT",
	"DeleteSnapshot":            "CREATE_DELETE_SNAPSHOT",
	"ListSnapshots":             "LIST_SNAPSHOTS",
	"ControllerExpandVolume":    "EXPAND_VOLUME",
	"NodeStageVolume":           "STAGE_UNSTAGE_VOLUME",
	"NodeUnstageVolume":         "STAGE_UNSTAGE_VOLUME",
	"NodeGetVolumeStats":        "GET_VOLUME_STATS",
	"NodeExpandVolume":          "EXPAND_VOLUME",
}

// has reports whether the driver advertises a capability that it has code for.
func (d *driver) has(capability string) bool {
	o := d.Options
	if o.Controller != nil {
		return capability == "" || slices.Contains(o.Controller, capability) || slices.Contains(o.Node, capability)
	}
	switch capability {
	case "LIST_SNAPSHOTS", "LIST_VOLUMES_PUBLISHED_NODES":
		return false
	case "PUBLISH_UNPUBLISH_VOLUME", "PUBLISH_READONLY":
		if o.NoAttach {
			return false
		}
	case "STAGE_UNSTAGE_VOLUME":
		return !o.NoStage
	case "CREATE_DELETE_SNAPSHOT", "CLONE_VOLUME", "EXPAND_VOLUME":
		if o.Directories {
			return false
		}
	}
	return !slices.Contains(o.Without, capability)
}

func (d *driver) offers(method string) bool {
	for _, m := range pb.Controller_ServiceDesc.Methods {
		if m.MethodName == method && (d.Options.NoController || d.Options.NodeExpansion && method == "ControllerExpandVolume") {
			return false
		}
	}
	if method == "NodeExpandVolume" && d.Options.Controller != nil {
		return slices.Contains(d.Options.Node, "EXPAND_VOLUME")
	}
	return d.has(capabilityFor[method])
}

func (d *driver) stages() bool { return d.offers("NodeStageVolume") }

// growth returns the kinds of expansion that the driver declares.
func (d *driver) growth() []string {
	switch {
	case d.Options.Controller != nil || !d.has("EXPAND_VOLUME"):
		return d.Options.Growth
	case d.Options.OfflineExpansion:
		return []string{"OFFLINE"}
	}
	return []string{"ONLINE"}
}

func (d *driver) GetPluginInfo(context.Context, *pb.GetPluginInfoRequest) (*pb.GetPluginInfoResponse, error) {
	return &pb.GetPluginInfoResponse{Name: cmp.Or(d.Options.Name, "test.csi.berth"), VendorVersion: d.version}, nil
}

func (d *driver) Probe(context.Context, *pb.ProbeRequest) (*pb.ProbeResponse, error) {
	if d.Options.NotReady {
		return &pb.ProbeResponse{Ready: wrapperspb.Bool(false)}, nil
	}
	return &pb.ProbeResponse{}, nil
}

func (d *driver) GetPluginCapabilities(context.Context, *pb.GetPluginCapabilitiesRequest) (*pb.GetPluginCapabilitiesResponse, error) {
	reply := new(pb.GetPluginCapabilitiesResponse)
	service := func(has bool, kind pb.PluginCapability_Service_Type) {
		if has {
			reply.Capabilities = append(reply.Capabilities, &pb.PluginCapability{Type: &pb.PluginCapability_Service_{Service: &pb.PluginCapability_Service{Type: kind}}})
		}
	}
	service(!d.Options.NoController, pb.PluginCapability_Service_CONTROLLER_SERVICE)
	service(d.Options.Zone != "", pb.PluginCapability_Service_VOLUME_ACCESSIBILITY_CONSTRAINTS)
	service(d.Options.OddCapabilities, 99)
	for _, kind := range d.growth() {
		expansion := &pb.PluginCapability_VolumeExpansion{Type: pb.PluginCapability_VolumeExpansion_Type(pb.PluginCapability_VolumeExpansion_Type_value[kind])}
		reply.Capabilities = append(reply.Capabilities, &pb.PluginCapability{Type: &pb.PluginCapability_VolumeExpansion_{VolumeExpansion: expansion}})
	}
	return reply, nil
}

func (d *driver) ControllerGetCapabilities(context.Context, *pb.ControllerGetCapabilitiesRequest) (*pb.ControllerGetCapabilitiesResponse, error) {
	reply := new(pb.ControllerGetCapabilitiesResponse)
	for _, number := range d.advertised(pb.ControllerServiceCapability_RPC_Type_value, retiredControllerCapability, d.Options.Controller,
		"CREATE_DELETE_VOLUME", "PUBLISH_UNPUBLISH_VOLUME", "PUBLISH_READONLY", "LIST_VOLUMES", "GET_VOLUME",
		"GET_CAPACITY", "CREATE_DELETE_SNAPSHOT", "CLONE_VOLUME", "EXPAND_VOLUME") {
		if d.Options.NodeExpansion && number == int32(pb.ControllerServiceCapability_RPC_EXPAND_VOLUME) {
			continue
		}
		rpc := &pb.ControllerServiceCapability_RPC{Type: pb.ControllerServiceCapability_RPC_Type(number)}
		reply.Capabilities = append(reply.Capabilities, &pb.ControllerServiceCapability{Type: &pb.ControllerServiceCapability_Rpc{Rpc: rpc}})
	}
	return reply, nil
}

func (d *driver) NodeGetCapabilities(context.Context, *pb.NodeGetCapabilitiesRequest) (*pb.NodeGetCapabilitiesResponse, error) {
	reply := new(pb.NodeGetCapabilitiesResponse)
	for _, number := range d.advertised(pb.NodeServiceCapability_RPC_Type_value, retiredNodeCapability, d.Options.Node, "STAGE_UNSTAGE_VOLUME", "GET_VOLUME_STATS", "EXPAND_VOLUME") {
		rpc := &pb.NodeServiceCapability_RPC{Type: pb.NodeServiceCapability_RPC_Type(number)}
		reply.Capabilities = append(reply.Capabilities, &pb.NodeServiceCapability{Type: &pb.NodeServiceCapability_Rpc{Rpc: rpc}})
	}
	return reply, nil
}

// advertised returns the numbers of a profile's capabilities, or else of those
// of the named ones that the driver has.
func (d *driver) advertised(numbers map[string]int32, retired int32, profile []string, names ...string) []int32 {
	if profile != nil {
		names = profile
	}
	var all []int32
	if d.Options.OddCapabilities {
		all = append(all, 0, retired, 99)
	}
	for _, name := range names {
		if d.has(name) {
			all = append(all, numbers[name])
		}
	}
	return all
}

func (d *driver) NodeGetInfo(context.Context, *pb.NodeGetInfoRequest) (*pb.NodeGetInfoResponse, error) {
	return &pb.NodeGetInfoResponse{NodeId: d.node, MaxVolumesPerNode: d.Options.MaxVolumes, AccessibleTopology: topology(d.Options.Zone)}, nil
}

func topology(zone string) *pb.Topology {
	if zone == "" {
		return nil
	}
	return &pb.Topology{Segments: map[string]string{"zone": zone}}
}
