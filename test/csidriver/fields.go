package main

import (
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// requiredFields lists, by method, the fields that the specification requires.
var requiredFields = map[string][]protoreflect.Name{
	"CreateVolume":               {"name", "volume_capabilities"},
	"DeleteVolume":               {"volume_id"},
	"ControllerPublishVolume":    {"volume_id", "node_id", "volume_capability"},
	"ControllerUnpublishVolume":  {"volume_id"},
	"ValidateVolumeCapabilities": {"volume_id", "volume_capabilities"},
	"ControllerGetVolume":        {"volume_id"},
	"ControllerExpandVolume":     {"volume_id", "capacity_range"},
	"CreateSnapshot":             {"name", "source_volume_id"},
	"DeleteSnapshot":             {"snapshot_id"},
	"NodeStageVolume":            {"volume_id", "staging_target_path", "volume_capability"},
	"NodeUnstageVolume":          {"volume_id", "staging_target_path"},
	"NodePublishVolume":          {"volume_id", "target_path", "volume_capability"},
	"NodeUnpublishVolume":        {"volume_id", "target_path"},
	"NodeGetVolumeStats":         {"volume_id", "volume_path"},
	"NodeExpandVolume":           {"volume_id", "volume_path"},
}

func missingField(method string, request proto.Message) string {
	message := request.ProtoReflect()
	for _, name := range requiredFields[method] {
		if !message.Has(message.Descriptor().Fields().ByName(name)) {
			return string(name) + " is missing"
		}
	}
	return ""
}

// oversize names a field of the message that is over its size limit.
func oversize(message protoreflect.Message) (problem string) {
	message.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		name, size, limit := string(field.Name()), 0, 4096
		switch {
		case field.IsMap():
			value.Map().Range(func(key protoreflect.MapKey, value protoreflect.Value) bool {
				size += len(key.String()) + len(value.String())
				return true
			})
		case field.IsList():
			for i := 0; i < value.List().Len() && problem == ""; i++ {
				if item := value.List().Get(i); field.Message() != nil {
					problem = oversize(item.Message())
				} else {
					size += len(item.String())
				}
			}
		case field.Message() != nil:
			problem = oversize(value.Message())
		case name == "node_id":
			size, limit = len(value.String()), 256
		case field.Kind() == protoreflect.StringKind && !strings.HasSuffix(name, "_path"):
			size, limit = len(value.String()), 128
		}
		if size > limit {
			problem = name + " is too long"
		}
		return problem == ""
	})
	return problem
}
