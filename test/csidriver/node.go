package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/test/internal/csistate"
)

// The node service asks the kernel what is there, and never its own record, so
// it gets over a reboot and a kill.

// granted returns this node's use of a volume that it may mount.
func (d *driver) granted(id string, c *pb.VolumeCapability) (*csistate.Use, error) {
	v, err := d.volume(id)
	if err != nil {
		return nil, err
	}
	u := use(v, d.node)
	if why := d.refusal(c); why != "" {
		return nil, status.Error(codes.FailedPrecondition, why)
	}
	if d.offers("ControllerPublishVolume") && !u.Attached {
		return nil, status.Error(codes.FailedPrecondition, "the volume is not published to this node")
	}
	u.Mode, u.Exclusive = c.GetAccessMode().GetMode().String(), exclusive(c)
	return u, nil
}

// mountRequest is what the calls that stage and publish have in common.
type mountRequest interface {
	GetVolumeId() string
	GetVolumeContext() map[string]string
	GetVolumeCapability() *pb.VolumeCapability
}

// isBlock reports whether the request gets a device.
func (d *driver) isBlock(req mountRequest) bool {
	return req.GetVolumeCapability().GetBlock() != nil && !isDir(d.data(req.GetVolumeId()))
}

// stagedAt returns where a volume with the given staging path is mounted.
func (d *driver) stagedAt(staging, id string) string {
	if d.Options.Staging == csistate.StageBelowPath {
		return filepath.Join(staging, id)
	}
	return staging
}

// present puts the volume at path: its filesystem, or its device.
func (d *driver) present(req mountRequest, path string, readOnly bool) error {
	id, c := req.GetVolumeId(), req.GetVolumeCapability()
	if d.Options.MountsFromContext {
		if id = req.GetVolumeContext()["image"]; id == "" {
			return status.Error(codes.InvalidArgument, "image is a required parameter")
		}
	}
	switch disk := d.diskOf(id, d.node); {
	case isDir(d.data(id)):
		return bind(d.data(id), path, readOnly)
	case c.GetBlock() != nil:
		device, err := disk.connect(readOnly)
		if err != nil {
			return err
		}
		return bind(device, path, false)
	default:
		return disk.mount(path, c.GetMount(), d.Options.DefaultFS, readOnly)
	}
}

func (d *driver) NodeStageVolume(_ context.Context, req *pb.NodeStageVolumeRequest) (*pb.NodeStageVolumeResponse, error) {
	id, path, c := req.GetVolumeId(), req.GetStagingTargetPath(), req.GetVolumeCapability()
	u, err := d.granted(id, c)
	if err != nil {
		return nil, err
	}
	u.Staging = path
	switch path = d.stagedAt(path, id); {
	case d.isBlock(req):
		_, err = d.diskOf(id, d.node).connect(readerOnly(c) || u.ReadOnly)
	case d.Options.Staging != csistate.StageNothing && !isMount(path):
		if path != u.Staging {
			err = os.MkdirAll(path, 0o750)
		}
		err = cmp.Or(err, d.present(req, path, readerOnly(c) && !d.Options.IgnoresReadOnly))
	}
	return &pb.NodeStageVolumeResponse{}, err
}

func (d *driver) NodePublishVolume(_ context.Context, req *pb.NodePublishVolumeRequest) (*pb.NodePublishVolumeResponse, error) {
	id, path, c := req.GetVolumeId(), req.GetTargetPath(), req.GetVolumeCapability()
	u, err := d.granted(id, c)
	switch {
	case err != nil:
		return nil, err
	case d.stages() && (u.Staging == "" || u.Staging != req.GetStagingTargetPath()):
		return nil, status.Error(codes.FailedPrecondition, "the volume is not staged there")
	case u.Target != "" && u.Target != path:
		return nil, status.Error(codes.FailedPrecondition, "the volume is published elsewhere")
	case isMount(path):
	case d.Options.WantsTarget:
		_, err = os.Stat(path)
	case d.isBlock(req):
		err = os.WriteFile(path, nil, 0o600)
	default:
		err = os.MkdirAll(path, 0o750)
	}
	switch readOnly := req.GetReadonly() && !d.Options.IgnoresReadOnly; {
	case err != nil || isMount(path):
	case !d.stages() || d.isBlock(req) || d.Options.Staging == csistate.StageNothing:
		err = d.present(req, path, readOnly)
	default:
		err = bind(d.stagedAt(u.Staging, id), path, readOnly)
	}
	if err == nil {
		u.Target = path
	}
	return &pb.NodePublishVolumeResponse{}, err
}

func (d *driver) NodeUnpublishVolume(_ context.Context, req *pb.NodeUnpublishVolumeRequest) (*pb.NodeUnpublishVolumeResponse, error) {
	id, path := req.GetVolumeId(), req.GetTargetPath()
	if d.Options.FailsIdleUnpublish && !isMount(path) {
		if v := d.Volumes[id]; v != nil {
			use(v, d.node).Target = "" // the real one keeps no record that could outlive a reboot
		}
		return nil, status.Errorf(codes.Internal, "umount: %s: not mounted", path)
	}
	if err := unmount(path); err != nil {
		return nil, err
	}
	if !d.Options.WantsTarget {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	var err error
	if v := d.Volumes[id]; v != nil && cmp.Or(use(v, d.node).Target, path) == path {
		use(v, d.node).Target = ""
	}
	if !d.stages() {
		err = d.diskOf(id, d.node).disconnect()
	}
	return &pb.NodeUnpublishVolumeResponse{}, err
}

func (d *driver) NodeUnstageVolume(_ context.Context, req *pb.NodeUnstageVolumeRequest) (*pb.NodeUnstageVolumeResponse, error) {
	id, path := req.GetVolumeId(), req.GetStagingTargetPath()
	if err := unmount(d.stagedAt(path, id)); err != nil {
		return nil, err
	}
	if below := d.stagedAt(path, id); below != path {
		_ = os.Remove(below) // raw block has none
	}
	if v := d.Volumes[id]; v != nil && cmp.Or(use(v, d.node).Staging, path) == path {
		use(v, d.node).Staging = ""
	}
	return &pb.NodeUnstageVolumeResponse{}, d.diskOf(id, d.node).disconnect()
}

// at returns the volume if this node has it at path.
func (d *driver) at(id, path string) (*csistate.Volume, error) {
	v, err := d.volume(id)
	if err == nil && path != use(v, d.node).Target && path != use(v, d.node).Staging {
		return nil, status.Errorf(codes.NotFound, "the volume is not at %s", path)
	}
	return v, err
}

// NodeGetVolumeStats gives the volume's size as the total, which statfs would not.
func (d *driver) NodeGetVolumeStats(_ context.Context, req *pb.NodeGetVolumeStatsRequest) (*pb.NodeGetVolumeStatsResponse, error) {
	v, err := d.at(req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	bytes := &pb.VolumeUsage{Unit: pb.VolumeUsage_BYTES, Total: v.Size}
	reply := &pb.NodeGetVolumeStatsResponse{Usage: []*pb.VolumeUsage{bytes}}
	if !isDir(req.GetVolumePath()) {
		return reply, nil
	}
	var st unix.Statfs_t
	if err := unix.Statfs(req.GetVolumePath(), &st); err != nil {
		return nil, err
	}
	bytes.Available = min(int64(st.Bavail)*st.Bsize, v.Size)
	bytes.Used = v.Size - bytes.Available
	reply.Usage = append(reply.Usage, &pb.VolumeUsage{Unit: pb.VolumeUsage_INODES, Total: int64(st.Files), Used: int64(st.Files - st.Ffree), Available: int64(st.Ffree)})
	return reply, nil
}

func (d *driver) NodeExpandVolume(_ context.Context, req *pb.NodeExpandVolumeRequest) (*pb.NodeExpandVolumeResponse, error) {
	v, err := d.at(req.GetVolumeId(), req.GetVolumePath())
	if err != nil {
		return nil, err
	}
	if d.Options.NodeExpansion {
		if err := d.grow(req.GetVolumeId(), req.GetCapacityRange()); err != nil {
			return nil, err
		}
	}
	disk := d.diskOf(req.GetVolumeId(), d.node)
	reply := new(pb.NodeExpandVolumeResponse)
	if !d.Options.NoRescan {
		if err := disk.refresh(); err != nil {
			return nil, err
		}
		reply.CapacityBytes = v.Size
	}
	if isDir(req.GetVolumePath()) && !isDir(disk.image) {
		if err := disk.growMounted(req.GetVolumePath()); err != nil {
			return nil, status.Errorf(codes.FailedPrecondition, "the filesystem cannot grow while mounted: %v", err)
		}
	}
	return reply, nil
}
