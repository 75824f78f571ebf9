package csi

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

type node struct {
	pb.UnimplementedNodeServer
	*driver
	// admitted has a staged volume's last use that passed admit, by the workload of
	// its staging claim. With it a publish reads nothing from the catalog.
	admitted sync.Map
}

// publishing is the name of every claim that a publish makes.
const publishing = "published"

// workloadOf names the workload that stands for a volume at a staging or a target
// path. The calls that undo find their claim by it, and need no catalog.
func workloadOf(id, path string) string {
	return "csi-" + digest(bare(id)+"\x00"+filepath.Clean(path))
}

// claimAt returns the claim for a staging or a target path.
func (n *node) claimAt(ctx context.Context, id, path string) (manager.Claim, error) {
	found, err := n.m.ListClaims(ctx, manager.ListClaimsRequest{Workload: workloadOf(id, path)})
	if len(found.Claims) == 0 {
		return manager.Claim{}, cmp.Or(err, volume.Errorf(volume.ErrNotFound, "volume %.128q is not at %.200q", id, path))
	}
	return found.Claims[0], nil
}

// admit returns the volume if it can be used in that way.
func (n *node) admit(ctx context.Context, id string, u use) (manager.Volume, error) {
	v, err := n.find(ctx, id)
	if err != nil {
		return v, err
	}
	return v, u.check(v)
}

// setUp makes a claim that ends with the boot. One that exists with other options has a code of its own.
func (n *node) setUp(ctx context.Context, id, path string, claim manager.SetUpRequest) error {
	claim.Workload, claim.Until = workloadOf(id, path), manager.UntilReboot
	_, err := n.m.SetUp(ctx, claim)
	if errors.Is(err, volume.ErrConflict) {
		if _, absent := n.claimAt(ctx, id, path); absent == nil {
			return withCode(err, volume.ErrConflict, codes.AlreadyExists)
		}
	}
	return err
}

// NodeStageVolume keeps the volume mounted between publishes, with a claim under
// Berth's root. Nothing is mounted at the staging path: the kubelet would take
// Berth's own mount for another user of it, and never unstage.
func (n *node) NodeStageVolume(ctx context.Context, req *pb.NodeStageVolumeRequest) (*pb.NodeStageVolumeResponse, error) {
	u, err := useOf(req.GetVolumeCapability())
	if err := cmp.Or(require("staging_target_path", req.GetStagingTargetPath()), err); err != nil {
		return nil, err
	}
	v, err := n.admit(ctx, req.GetVolumeId(), u)
	// With only one writer allowed, it is the publish that tells who that is.
	if err != nil || v.Access == volume.SingleNodeSingleWriter || v.Access == volume.MultiNodeSingleWriter {
		return &pb.NodeStageVolumeResponse{}, err
	}
	id, path := req.GetVolumeId(), req.GetStagingTargetPath()
	if err = n.setUp(ctx, id, path, manager.SetUpRequest{Volume: v.Name, Name: "staged", MountOptions: u.mountOptions}); err == nil {
		n.admitted.Store(workloadOf(id, path), u)
	}
	return &pb.NodeStageVolumeResponse{}, err
}

// NodeUnstageVolume fails for as long as something still holds a volume that has no claims.
func (n *node) NodeUnstageVolume(ctx context.Context, req *pb.NodeUnstageVolumeRequest) (*pb.NodeUnstageVolumeResponse, error) {
	id, path := req.GetVolumeId(), req.GetStagingTargetPath()
	if err := cmp.Or(require("volume_id", id), require("staging_target_path", path)); err != nil {
		return nil, err
	}
	claim, err := n.claimAt(ctx, id, path)
	if err != nil { // a release may be unfinished all the same
		v, err := n.find(ctx, id)
		if claim.Volume = v.Name; errors.Is(err, volume.ErrNotFound) {
			return &pb.NodeUnstageVolumeResponse{}, nil
		} else if err != nil {
			return nil, err
		}
	}
	n.admitted.Delete(workloadOf(id, path))
	result, err := n.m.TearDown(ctx, manager.TearDownRequest{Volume: claim.Volume, Workload: workloadOf(id, path)})
	if len(result.Releasing) > 0 {
		err = volume.Errorf(result.Releasing[0].Err, "volume %s is not released yet: %w", claim.Volume, result.Releasing[0].Err)
	}
	return &pb.NodeUnstageVolumeResponse{}, err
}

func (n *node) NodePublishVolume(ctx context.Context, req *pb.NodePublishVolumeRequest) (*pb.NodePublishVolumeResponse, error) {
	id, target := req.GetVolumeId(), req.GetTargetPath()
	u, err := useOf(req.GetVolumeCapability())
	if err := cmp.Or(require("volume_id", id), require("target_path", target), err); err != nil {
		return nil, err
	}
	labels, attributes := splitKeys(req.GetVolumeContext())
	claim := manager.SetUpRequest{Name: publishing, Target: target, MountSpec: u.view, MountOptions: u.mountOptions, Labels: labels}
	claim.ReadOnly = claim.ReadOnly || req.GetReadonly()
	if u.group != "" {
		gid, err := strconv.ParseUint(u.group, 10, 32)
		if claim.FSGroup = new(uint32(gid)); err != nil {
			return nil, invalid("volume_mount_group must be a group's number")
		}
	}
	if labels[kubernetesPrefix+"ephemeral"] == "true" {
		claim.Scratch, err = n.inline(ctx, u, attributes, labels)
	} else {
		claim.Volume, err = n.staged(ctx, req, u)
	}
	if err != nil {
		return nil, err
	}
	return &pb.NodePublishVolumeResponse{}, n.setUp(ctx, id, target, claim)
}

// staged returns the name of the volume to publish.
func (n *node) staged(ctx context.Context, req *pb.NodePublishVolumeRequest, u use) (string, error) {
	id, path := req.GetVolumeId(), req.GetStagingTargetPath()
	if path == "" {
		return "", status.Error(codes.FailedPrecondition, "staging_target_path is required: stage the volume first")
	}
	// A volume with a claim keeps its name and its access mode.
	staging, unstaged := n.claimAt(ctx, id, path)
	name := staging.Volume
	if last, ok := n.admitted.Load(workloadOf(id, path)); unstaged != nil || !ok || !u.sameOnVolume(last.(use)) {
		v, err := n.admit(ctx, id, u)
		if name = v.Name; err != nil {
			return "", err
		} else if unstaged == nil {
			n.admitted.Store(workloadOf(id, path), u)
		}
	}
	if u.access != volume.SingleNodeSingleWriter {
		return name, nil
	}
	// Berth would let readers join the one writer, and CSI does not.
	found, err := n.m.ListClaims(ctx, manager.ListClaimsRequest{Volume: name})
	for _, other := range found.Claims {
		if other.Name == publishing && other.Workload != workloadOf(id, req.GetTargetPath()) {
			return "", volume.Errorf(volume.ErrInUse, "volume %s is published at %q, and its access mode allows one target", name, other.Path)
		}
	}
	return name, err
}

// inlineOptions are all that a pod may say of its inline volume. The others would
// let any pod's author reach other volumes, secrets and backends.
var inlineOptions = []string{"class", "size", "owner", "mode"}

// inline returns the scratch volume that a pod describes.
func (n *node) inline(ctx context.Context, u use, attributes, labels map[string]string) (*manager.ProvisionRequest, error) {
	for key := range attributes {
		if !slices.Contains(inlineOptions, key) {
			return nil, invalid("an inline volume has no attribute %.40q: use %s", key, strings.Join(inlineOptions, ", "))
		}
	}
	r, err := options.Parse(attributes)
	o, offerErr := n.offer(ctx)
	if err := cmp.Or(err, offerErr); err != nil {
		return nil, err
	}
	_, class := o.choose(r)
	r.Size, r.Labels = cmp.Or(r.Size, class.Size, defaultSize), labels
	return &r, u.shape(&r, class)
}

func (n *node) NodeUnpublishVolume(ctx context.Context, req *pb.NodeUnpublishVolumeRequest) (*pb.NodeUnpublishVolumeResponse, error) {
	if err := cmp.Or(require("volume_id", req.GetVolumeId()), require("target_path", req.GetTargetPath())); err != nil {
		return nil, err
	}
	_, err := n.m.TearDown(ctx, manager.TearDownRequest{Workload: workloadOf(req.GetVolumeId(), req.GetTargetPath())})
	return &pb.NodeUnpublishVolumeResponse{}, err
}

// volumeAt returns the volume that is staged or published at a path.
func (n *node) volumeAt(ctx context.Context, id, path string, stats bool) (manager.Volume, error) {
	claim, err := n.claimAt(ctx, id, path)
	if err := cmp.Or(require("volume_id", id), require("volume_path", path), err); err != nil {
		return manager.Volume{}, err
	}
	return n.m.Get(ctx, manager.GetRequest{Volume: claim.Volume, Stats: stats, Local: true})
}

func (n *node) NodeExpandVolume(ctx context.Context, req *pb.NodeExpandVolumeRequest) (*pb.NodeExpandVolumeResponse, error) {
	v, err := n.volumeAt(ctx, req.GetVolumeId(), req.GetVolumePath(), false)
	if err == nil {
		v, err = n.grow(ctx, v, req.GetCapacityRange())
	}
	return &pb.NodeExpandVolumeResponse{CapacityBytes: v.Size}, err
}
