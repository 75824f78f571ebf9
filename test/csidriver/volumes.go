package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/test/internal/csistate"
)

const (
	// sizeUnit is what sizes are rounded up to.
	sizeUnit = 4 << 20
	// poolSize is the room in each pool, of which the parameter "pool" names one.
	poolSize = 1 << 40
)

// idFor derives an id from a name, so that a retry finds a half-made image.
func idFor(kind, name string) string {
	return fmt.Sprintf("%s-%.8x", kind, sha256.Sum256([]byte(name)))
}

func volumeContext(id string) map[string]string {
	return map[string]string{"image": id, "Opaque Key": " a=b, c "}
}

func roundUp(size int64) int64 { return (size + sizeUnit - 1) / sizeUnit * sizeUnit }

func (d *driver) capped(size int64) int64 { return min(size, cmp.Or(d.Options.MaxSize, size)) }

// data is the path of a volume's or a snapshot's contents.
func (d *driver) data(id string) string { return filepath.Join(csistate.DataDir(d.dir), id) }

func (d *driver) volume(id string) (*csistate.Volume, error) {
	if v := d.Volumes[id]; v != nil {
		return v, nil
	}
	return nil, status.Errorf(codes.NotFound, "no volume %s", id)
}

func (d *driver) describe(id string) *pb.Volume {
	v := d.Volumes[id]
	out := &pb.Volume{VolumeId: id, CapacityBytes: v.Size, VolumeContext: volumeContext(id)}
	if v.Zone != "" {
		out.AccessibleTopology = []*pb.Topology{topology(v.Zone)}
	}
	if d.Options.NoCapacity {
		out.CapacityBytes = 0
	}
	return out
}

// recall is describe for the calls that look a volume up.
func (d *driver) recall(id string) *pb.Volume {
	out := d.describe(id)
	if d.Options.HidesContext {
		out.VolumeContext, out.AccessibleTopology = nil, nil
	}
	return out
}

// refuse returns an error of the storage's, which few drivers give the proper code.
func (d *driver) refuse(proper codes.Code, format string, args ...any) error {
	return status.Errorf(cmp.Or(d.Options.Refusal, proper), format, args...)
}

func (d *driver) checkParameters(parameters map[string]string) error {
	for key, value := range d.Options.Backend {
		if given, ok := parameters[key]; ok && given != value {
			return d.refuse(codes.InvalidArgument, "the storage has no %s %q", key, given)
		}
	}
	for key := range parameters {
		if d.Options.Backend == nil && key != "pool" && (!strings.HasPrefix(key, "csi.storage.k8s.io/pv") || !strings.Contains(parameters["pool"], "${")) {
			return status.Errorf(codes.InvalidArgument, "unknown parameter %q", key)
		}
	}
	return nil
}

// refusal says why a volume cannot be used in one of the given ways.
func (d *driver) refusal(capabilities ...*pb.VolumeCapability) string {
	for _, c := range capabilities {
		mode := c.GetAccessMode().GetMode()
		switch {
		case c.GetAccessType() == nil || mode == pb.VolumeCapability_AccessMode_UNKNOWN || mode > pb.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER:
			d.violate("VolumeCapability", "it is incomplete, or its mode is not advertised")
			return "bad volume capability"
		case d.Options.Directories && c.GetBlock() != nil && d.Options.RawBlock == csistate.RefuseBlock:
			return "directories are not block devices"
		case d.Options.RefusesFS && c.GetMount().GetFsType() != "":
			return "invalid fs_type " + c.GetMount().GetFsType()
		case d.Options.Directories || c.GetBlock() != nil:
		case !exclusive(c) && !readerOnly(c):
			return "a disk's filesystem cannot be written from several nodes"
		case !slices.Contains([]string{"", "ext4", "xfs"}, c.GetMount().GetFsType()):
			return "only ext4 and xfs are offered"
		}
	}
	return ""
}

func (d *driver) CreateVolume(_ context.Context, req *pb.CreateVolumeRequest) (*pb.CreateVolumeResponse, error) {
	if why := d.refusal(req.GetVolumeCapabilities()...); why != "" {
		return nil, status.Error(codes.InvalidArgument, why)
	}
	if err := d.checkParameters(req.GetParameters()); err != nil {
		return nil, err
	}
	if id := d.Options.Answer; id != "" {
		return &pb.CreateVolumeResponse{Volume: d.describe(id)}, nil
	}
	source := req.GetVolumeContentSource()
	want := &csistate.Volume{
		Name: req.GetName(), Parameters: req.GetParameters(), Zone: d.Options.Zone,
		Size:   roundUp(cmp.Or(req.GetCapacityRange().GetRequiredBytes(), 16*sizeUnit)),
		Source: cmp.Or(source.GetSnapshot().GetSnapshotId(), source.GetVolume().GetVolumeId()),
	}
	want.Size = d.capped(want.Size)
	if places := req.GetAccessibilityRequirements().GetRequisite(); len(places) > 0 {
		want.Zone = places[0].GetSegments()["zone"]
	}
	id := idFor("vol", req.GetName())
	if have := d.Volumes[id]; have == nil {
		block := req.GetVolumeCapabilities()[0].GetBlock() != nil && d.Options.RawBlock == csistate.ServeBlock
		if err := d.makeVolume(id, want, d.Options.Directories && !block); err != nil {
			return nil, err
		}
	} else if have.Size < want.Size || have.Source != want.Source || !maps.Equal(have.Parameters, want.Parameters) {
		return nil, status.Error(codes.AlreadyExists, "the name is taken by another kind of volume")
	}
	if v := d.Volumes[id]; v.CopyCalls > 0 {
		v.CopyCalls--
		return nil, status.Error(codes.Aborted, "clone from snapshot is already in progress")
	}
	made := d.describe(id)
	made.ContentSource = source
	return &pb.CreateVolumeResponse{Volume: made}, nil
}

func (d *driver) makeVolume(id string, v *csistate.Volume, directory bool) error {
	var least int64
	if snapshot, clone := d.Snapshots[v.Source], d.Volumes[v.Source]; snapshot != nil {
		least = snapshot.Size
	} else if clone != nil {
		least = clone.Size
	} else if v.Source != "" {
		return status.Errorf(codes.NotFound, "no source %s", v.Source)
	}
	var err error
	switch {
	case v.Size < least:
		return status.Error(codes.OutOfRange, "smaller than the source")
	case v.Size > d.free(v.Parameters):
		return status.Error(codes.ResourceExhausted, "the pool is full")
	case v.Source != "":
		v.CopyCalls = d.Options.CopyCalls
		err = cmp.Or(copyData(d.data(v.Source), d.data(id)), d.resize(id, v.Size))
	case directory:
		err = os.MkdirAll(d.data(id), 0o755)
	default:
		err = cmp.Or(os.WriteFile(d.data(id), nil, 0o600), d.resize(id, v.Size))
	}
	if err == nil {
		d.Volumes[id] = v
	}
	return err
}

// resize sets the size of an image. A directory has none.
func (d *driver) resize(id string, size int64) error {
	if isDir(d.data(id)) {
		return nil
	}
	return os.Truncate(d.data(id), size)
}

func (d *driver) DeleteVolume(_ context.Context, req *pb.DeleteVolumeRequest) (*pb.DeleteVolumeResponse, error) {
	id := req.GetVolumeId()
	if v := d.Volumes[id]; v != nil {
		if node := holder(v, ""); node != "" {
			return nil, d.refuse(codes.FailedPrecondition, "node %s has the volume", node)
		}
		if d.Options.SnapshotsPin && len(d.snapshotsOf(id)) > 0 {
			return nil, d.refuse(codes.FailedPrecondition, "the volume must not have snapshots")
		}
		if err := os.RemoveAll(d.data(id)); err != nil {
			return nil, err
		}
		delete(d.Volumes, id)
	}
	return &pb.DeleteVolumeResponse{}, nil
}

func (d *driver) ValidateVolumeCapabilities(_ context.Context, req *pb.ValidateVolumeCapabilitiesRequest) (*pb.ValidateVolumeCapabilitiesResponse, error) {
	if _, err := d.volume(req.GetVolumeId()); err != nil && !d.Options.ConfirmsAnyID {
		return nil, err
	}
	if why := d.refusal(req.GetVolumeCapabilities()...); why != "" {
		return &pb.ValidateVolumeCapabilitiesResponse{Message: why}, nil
	}
	for _, c := range req.GetVolumeCapabilities() {
		if only := d.Options.ConfirmsOnly; only != "" && c.GetAccessMode().GetMode().String() != only {
			return &pb.ValidateVolumeCapabilitiesResponse{}, nil
		}
		if d.Options.ConfirmsNoType {
			c.AccessType = nil
		}
	}
	return &pb.ValidateVolumeCapabilitiesResponse{Confirmed: &pb.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: req.GetVolumeCapabilities()}}, nil
}

func (d *driver) ControllerGetVolume(_ context.Context, req *pb.ControllerGetVolumeRequest) (*pb.ControllerGetVolumeResponse, error) {
	id := req.GetVolumeId()
	v, err := d.volume(id)
	if err != nil && d.Options.GetsAnyID {
		return &pb.ControllerGetVolumeResponse{Volume: &pb.Volume{VolumeId: id}}, nil
	} else if err != nil {
		return nil, err
	}
	return &pb.ControllerGetVolumeResponse{Volume: d.recall(id), Status: &pb.ControllerGetVolumeResponse_VolumeStatus{PublishedNodeIds: d.publishedTo(v)}}, nil
}

func (d *driver) ListVolumes(_ context.Context, req *pb.ListVolumesRequest) (*pb.ListVolumesResponse, error) {
	after, ok := strings.CutPrefix(req.GetStartingToken(), "after:")
	if !ok && after != "" {
		return nil, status.Error(codes.Aborted, "bad token")
	}
	reply := new(pb.ListVolumesResponse)
	for _, id := range slices.Sorted(maps.Keys(d.Volumes)) {
		if id <= after {
			continue
		}
		if n := len(reply.Entries); n > 0 && (n == int(req.GetMaxEntries()) || n == d.Options.PageSize) {
			if !d.Options.EndsListEarly {
				reply.NextToken = "after:" + reply.Entries[n-1].GetVolume().GetVolumeId()
			}
			break
		}
		reply.Entries = append(reply.Entries, &pb.ListVolumesResponse_Entry{
			Volume: d.recall(id), Status: &pb.ListVolumesResponse_VolumeStatus{PublishedNodeIds: d.publishedTo(d.Volumes[id])},
		})
	}
	return reply, nil
}

func (d *driver) free(parameters map[string]string) int64 {
	free := int64(poolSize)
	for _, v := range d.Volumes {
		if v.Parameters["pool"] == parameters["pool"] {
			free -= v.Size
		}
	}
	return free
}

func (d *driver) GetCapacity(_ context.Context, req *pb.GetCapacityRequest) (*pb.GetCapacityResponse, error) {
	if req.GetAccessibleTopology() != nil && d.Options.Zone == "" {
		d.violate("GetCapacity", "the driver has no topology")
	}
	return &pb.GetCapacityResponse{AvailableCapacity: d.free(req.GetParameters())}, nil
}

func (d *driver) ControllerExpandVolume(_ context.Context, req *pb.ControllerExpandVolumeRequest) (*pb.ControllerExpandVolumeResponse, error) {
	v, err := d.volume(req.GetVolumeId())
	if err != nil {
		return nil, err
	}
	if d.Options.OfflineExpansion && holder(v, "") != "" {
		return nil, status.Error(codes.FailedPrecondition, "the volume is published")
	}
	if err := d.grow(req.GetVolumeId(), req.GetCapacityRange()); err != nil {
		return nil, err
	}
	for node := range v.Uses {
		if d.Options.DeviceFollows {
			err = cmp.Or(err, d.diskOf(req.GetVolumeId(), node).refresh())
		}
	}
	return &pb.ControllerExpandVolumeResponse{CapacityBytes: v.Size, NodeExpansionRequired: d.Options.Controller == nil || d.offers("NodeExpandVolume")}, err
}

func (d *driver) grow(id string, to *pb.CapacityRange) error {
	v := d.Volumes[id]
	size := max(v.Size, d.capped(roundUp(to.GetRequiredBytes())))
	if size-v.Size > d.free(v.Parameters) {
		return status.Error(codes.OutOfRange, "the pool is too small")
	}
	if err := d.resize(id, size); err != nil {
		return err
	}
	v.Size = size
	return nil
}
