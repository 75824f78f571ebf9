package csi

import (
	"cmp"
	"slices"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

var accessModes = map[pb.VolumeCapability_AccessMode_Mode]volume.AccessMode{
	pb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER:        volume.SingleNodeWriter,
	pb.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER:  volume.SingleNodeWriter,
	pb.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER: volume.SingleNodeSingleWriter,
	pb.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY:   volume.SingleNodeReaderOnly,
	pb.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY:    volume.MultiNodeReaderOnly,
	pb.VolumeCapability_AccessMode_MULTI_NODE_SINGLE_WRITER:  volume.MultiNodeSingleWriter,
	pb.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:   volume.MultiNodeMultiWriter,
}

// narrowestFirst orders the access modes so that none covers a later one.
var narrowestFirst = []volume.AccessMode{
	volume.SingleNodeReaderOnly, volume.SingleNodeSingleWriter, volume.SingleNodeWriter,
	volume.MultiNodeReaderOnly, volume.MultiNodeSingleWriter, volume.MultiNodeMultiWriter,
}

// covers reports whether a volume with one access mode can be used in another.
func covers(have, want volume.AccessMode) bool {
	return slices.Index(narrowestFirst, have) >= slices.Index(narrowestFirst, want) && (want.ReadOnly() || !have.ReadOnly())
}

// use is a volume capability, in Berth's terms.
type use struct {
	block  bool
	fs     string
	access volume.AccessMode
	// mountOptions are the flags that all claims on a node share, and view has those that each may choose.
	mountOptions []string
	view         volume.MountSpec
	group        string
}

func useOf(c *pb.VolumeCapability) (use, error) {
	mount := c.GetMount()
	u := use{block: c.GetBlock() != nil, fs: strings.ToLower(mount.GetFsType()), access: accessModes[c.GetAccessMode().GetMode()], group: mount.GetVolumeMountGroup()}
	if u.access == "" || !u.block && mount == nil {
		return u, invalid("a volume capability is required, with an access mode and an access type")
	}
	u.view.ReadOnly = u.access.ReadOnly()
	for _, flag := range options.SplitList(strings.Join(mount.GetMountFlags(), ",")) {
		switch flag {
		case "rw":
		case "ro":
			u.view.ReadOnly = true
		case "noexec":
			u.view.NoExec = true
		case "nosuid":
			u.view.NoSuid = true
		case "nodev":
			u.view.NoDev = true
		default:
			u.mountOptions = append(u.mountOptions, flag)
		}
	}
	return u, nil
}

// useOfAll returns the narrowest use that serves every one of the capabilities.
func useOfAll(capabilities []*pb.VolumeCapability) (all use, err error) {
	if len(capabilities) == 0 {
		return useOf(nil)
	}
	for i, c := range capabilities {
		u, err := useOf(c)
		if err != nil {
			return all, err
		} else if i == 0 {
			all = u
		} else if u.block != all.block || u.fs != all.fs || !slices.Equal(u.mountOptions, all.mountOptions) {
			return all, invalid("the volume capabilities may differ only in their access modes: a volume is either a raw block device or one filesystem")
		}
		all.access = narrowestFirst[slices.IndexFunc(narrowestFirst, func(mode volume.AccessMode) bool { return covers(mode, all.access) && covers(mode, u.access) })]
	}
	return all, nil
}

func kindOf(block bool) string {
	if block {
		return "a raw block device"
	}
	return "a filesystem"
}

// check refuses a use that the volume is not made for.
func (u use) check(v manager.Volume) error {
	switch {
	case u.block != v.Block:
		return volume.Errorf(volume.ErrUnsupported, "volume %s is %s, and cannot be used as %s", v.Name, kindOf(v.Block), kindOf(u.block))
	case u.fs != "" && v.FS != "" && u.fs != v.FS:
		return volume.Errorf(volume.ErrUnsupported, "volume %s has the filesystem %s: ask for that, or for none", v.Name, v.FS)
	case !covers(v.Access, u.access):
		return volume.Errorf(volume.ErrUnsupported, "volume %s has the access mode %s, which does not allow %s: ask for less, or %v", v.Name, v.Access, u.access, volume.DoUpdate.On(v.Name))
	}
	return nil
}

// shape makes a new volume fit the use, unless its parameters say otherwise.
func (u use) shape(r *manager.ProvisionRequest, class manager.PluginClass) error {
	switch {
	case !u.block && (r.Block || class.Block):
		return invalid("the parameters or the class make a raw block device, but a filesystem is asked for")
	case u.fs != "" && r.FS != "" && !strings.EqualFold(u.fs, r.FS):
		return invalid("the filesystem is given as both %s and %s: keep one", u.fs, r.FS)
	case len(u.mountOptions) > 0 && len(r.MountOptions) > 0:
		return invalid("mount options are given both as mount flags and as a parameter: keep one")
	case r.Access != "" && !covers(r.Access, u.access):
		return invalid("the parameter access is %s, which does not allow %s", r.Access, u.access)
	}
	r.Block, r.FS, r.Access = u.block, cmp.Or(u.fs, r.FS), cmp.Or(r.Access, u.access)
	return nil
}

// sameOnVolume reports whether two uses ask the same of the volume itself.
func (u use) sameOnVolume(other use) bool {
	return u.block == other.block && u.fs == other.fs && u.access == other.access
}
