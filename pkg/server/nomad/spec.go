package nomad

import (
	"slices"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// options checks the spec and translates what create and register share.
func (spec volumeSpec) options() (manager.Options, error) {
	if err := checkID(spec.ID); err != nil {
		return manager.Options{}, err
	}
	if err := checkNamespace(spec.Namespace); err != nil {
		return manager.Options{}, err
	}
	if least, most := spec.RequestedCapacityMin, spec.RequestedCapacityMax; least < 0 || most < 0 || most > 0 && least > most {
		return manager.Options{}, spec.refuse("capacity_min must lie between 0 and capacity_max")
	}
	capabilities := spec.RequestedCapabilities
	if len(capabilities) == 0 {
		capabilities = []capability{{spec.AccessMode, spec.AttachmentMode}}
	}
	var modes []volume.AccessMode
	attachment := ""
	for _, c := range capabilities {
		switch {
		case c.AttachmentMode == "":
		case c.AttachmentMode != attachFilesystem && c.AttachmentMode != attachBlock:
			return manager.Options{}, spec.refuse("attachment_mode must be file-system or block-device")
		case attachment != "" && attachment != c.AttachmentMode:
			return manager.Options{}, spec.refuse("a volume is a file-system or a block-device for life: keep the capabilities of one")
		default:
			attachment = c.AttachmentMode
		}
		if c.AccessMode != "" {
			mode, err := volume.ParseAccessMode(string(c.AccessMode))
			if err != nil {
				return manager.Options{}, err
			}
			modes = append(modes, mode)
		}
	}
	return manager.Options{Spec: volume.Spec{
		Block:        attachment == attachBlock,
		FS:           spec.MountOptions.FSType,
		Access:       covering(modes),
		MountOptions: spec.MountOptions.MountFlags,
		Parameters:   spec.Parameters,
	}}, nil
}

func (spec volumeSpec) refuse(why string) error {
	return volume.Errorf(volume.ErrInvalid, "volume %s: %s", spec.ID, why)
}

// covering returns the narrowest mode that allows all of modes. Nomad picks
// among several at the first claim, but a Berth volume has one for life.
func covering(modes []volume.AccessMode) volume.AccessMode {
	multiNode := slices.ContainsFunc(modes, volume.AccessMode.MultiNode)
	writer := slices.ContainsFunc(modes, func(mode volume.AccessMode) bool { return !mode.ReadOnly() })
	if multiNode && writer && !slices.Contains(modes, volume.MultiNodeMultiWriter) {
		return volume.MultiNodeSingleWriter
	}
	for _, mode := range []volume.AccessMode{
		volume.MultiNodeMultiWriter, volume.MultiNodeReaderOnly,
		volume.SingleNodeWriter, volume.SingleNodeSingleWriter, volume.SingleNodeReaderOnly,
	} {
		if slices.Contains(modes, mode) {
			return mode
		}
	}
	return ""
}
