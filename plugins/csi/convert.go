package csi

import (
	"maps"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-volumes/berth/pkg/volume"
)

// accessMode gives both single-node writer modes as SINGLE_NODE_WRITER, which
// every driver must accept. A volume is published once, and the manager counts
// the writers.
func accessMode(mode volume.AccessMode) pb.VolumeCapability_AccessMode_Mode {
	switch mode {
	case volume.SingleNodeReaderOnly:
		return pb.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY
	case volume.MultiNodeReaderOnly:
		return pb.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY
	case volume.MultiNodeSingleWriter:
		return pb.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER
	case volume.MultiNodeMultiWriter:
		return pb.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER
	}
	return pb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER
}

func capabilityOf(spec volume.Spec) *pb.VolumeCapability {
	c := &pb.VolumeCapability{AccessMode: &pb.VolumeCapability_AccessMode{Mode: accessMode(spec.Access)}}
	if spec.Block {
		c.AccessType = &pb.VolumeCapability_Block{Block: &pb.VolumeCapability_BlockVolume{}}
	} else {
		c.AccessType = &pb.VolumeCapability_Mount{Mount: &pb.VolumeCapability_MountVolume{FsType: spec.FS, MountFlags: spec.MountOptions}}
	}
	return c
}

func volumeFrom(v *pb.Volume) volume.Volume {
	out := volume.Volume{Handle: v.GetVolumeId(), Size: max(v.GetCapacityBytes(), 0), Context: v.GetVolumeContext()}
	for _, place := range v.GetAccessibleTopology() {
		out.Topology = append(out.Topology, place.GetSegments())
	}
	return out
}

// backendName is the name by which the driver recognises a repeated request.
func backendName(tags volume.Tags) string { return "berth-" + tags.Token }

// withNames adds the names that Kubernetes' provisioner can send, if a parameter
// is a template that needs them. Left unfilled, one such as
// subDir=${pvc.metadata.name} would put every volume in one directory.
func withNames(parameters map[string]string, tags volume.Tags) map[string]string {
	for _, value := range parameters {
		if strings.Contains(value, "${") || strings.Contains(value, "{{") {
			named := map[string]string{
				reservedPrefix + "pv/name": backendName(tags), reservedPrefix + "pvc/name": tags.Name, reservedPrefix + "pvc/namespace": "default",
			}
			maps.Copy(named, parameters)
			return named
		}
	}
	return parameters
}
