package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/pkg/internal/options"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

const (
	// defaultSize serves where neither the request, its source nor its class has one.
	defaultSize = 1 << 30

	kubernetesPrefix = "csi.storage.k8s.io/"

	// nameLabel has the orchestrator's name. It also keeps a request from being
	// answered with a volume that was made through another door.
	nameLabel = "csi/name"
	// These have the CSI id of a copy's source.
	snapshotLabel = "csi/snapshot"
	cloneLabel    = "csi/clone"
)

// splitKeys parts Kubernetes' own keys, as labels, from the others. It drops a pod's tokens.
func splitKeys(given map[string]string) (labels, others map[string]string) {
	labels, others = map[string]string{}, map[string]string{}
	for key, value := range given {
		if !strings.HasPrefix(key, kubernetesPrefix) {
			others[key] = value
		} else if key != kubernetesPrefix+"serviceAccount.tokens" {
			labels[key] = value
		}
	}
	return labels, others
}

// parse reads parameters as the options of a new volume.
func (o offer) parse(parameters map[string]string) (manager.ProvisionRequest, error) {
	labels, others := splitKeys(parameters)
	r, err := options.Parse(others, o.parameters()...)
	maps.Copy(labels, r.Labels)
	r.Labels = labels
	return r, err
}

func fits(size int64, sizes *pb.CapacityRange) bool {
	return size >= sizes.GetRequiredBytes() && (sizes.GetLimitBytes() == 0 || size <= sizes.GetLimitBytes())
}

func checkSize(size int64, sizes *pb.CapacityRange) error {
	if sizes.GetRequiredBytes() < 0 || sizes.GetLimitBytes() < 0 {
		return invalid("capacity_range cannot be negative")
	} else if !fits(size, sizes) {
		return status.Errorf(codes.OutOfRange, "the volume would have %d bytes, which is outside the capacity range", size)
	}
	return nil
}

func (c controller) CreateVolume(ctx context.Context, req *pb.CreateVolumeRequest) (*pb.CreateVolumeResponse, error) {
	u, err := useOfAll(req.GetVolumeCapabilities())
	if err := cmp.Or(require("name", req.GetName()), err); err != nil {
		return nil, err
	} else if len(req.GetMutableParameters()) > 0 {
		return nil, invalid("there are no mutable parameters: give them as parameters")
	}
	have, err := c.madeFor(ctx, req.GetName())
	if err != nil {
		return nil, err
	}
	r, err := c.plan(ctx, req, u, have)
	if err != nil {
		return nil, err
	}
	// A long copy outlasts the orchestrator's patience, and its next call finds the result.
	ctx = context.WithoutCancel(ctx)
	v, err := c.m.Provision(ctx, r)
	if have.ID != "" {
		err = withCode(err, volume.ErrConflict, codes.AlreadyExists)
	}
	if err != nil {
		return nil, withCode(err, volume.ErrUnsupported, codes.InvalidArgument)
	}
	// The backend may have rounded the size up, and a restore is of its snapshot's kind.
	unfit := cmp.Or(checkSize(v.Size, req.GetCapacityRange()), withCode(u.check(v), volume.ErrUnsupported, codes.InvalidArgument))
	if unfit != nil && v.Existed {
		return nil, status.Errorf(codes.AlreadyExists, "volume %s exists, and does not fit: %s", v.Name, status.Convert(unfit).Message())
	} else if unfit != nil {
		if _, err := c.m.Delete(ctx, manager.DeleteRequest{Volume: v.Name, ID: v.ID}); err != nil {
			return nil, fmt.Errorf("%w; the volume is left: %w", unfit, err)
		}
		return nil, unfit
	}
	return &pb.CreateVolumeResponse{Volume: c.describe(v)}, nil
}

// madeFor returns the volume that was made for an orchestrator's name, or zero if that name is free.
func (c controller) madeFor(ctx context.Context, name string) (manager.Volume, error) {
	named, err := c.m.Get(ctx, manager.GetRequest{Volume: nameOf(name)})
	if err != nil && !errors.Is(err, volume.ErrNotFound) || named.Labels[nameLabel] == name {
		return named, err
	}
	renamed, err := c.m.List(ctx, manager.ListRequest{Labels: map[string]string{nameLabel: name}})
	if len(renamed.Volumes) > 0 { // any later one is its former storage, undeleted
		return slices.MinFunc(renamed.Volumes, func(a, b manager.Volume) int { return a.Created.Compare(b.Created) }), nil
	} else if err == nil && named.ID != "" { // which a class that adopts would accept
		err = status.Errorf(codes.AlreadyExists, "volume %s exists, and was not made for this name through CSI: choose another, or use it as a static volume", named.Name)
	}
	return manager.Volume{}, err
}

// plan returns the manager's request. Have is the volume that an earlier one has made, if any.
func (c controller) plan(ctx context.Context, req *pb.CreateVolumeRequest, u use, have manager.Volume) (manager.ProvisionRequest, error) {
	o, err := c.offer(ctx)
	if err != nil {
		return manager.ProvisionRequest{}, err
	}
	r, err := o.parse(req.GetParameters())
	if err != nil {
		return r, err
	}
	r.Name, r.Labels[nameLabel] = cmp.Or(have.Name, nameOf(req.GetName())), req.GetName()
	from, err := c.noteSource(ctx, &r, req.GetVolumeContentSource(), have)
	if err != nil {
		return r, err
	}
	plugin, class := o.choose(manager.ProvisionRequest{Class: r.Class, Plugin: cmp.Or(r.Plugin, from.plugin)})
	sizes := req.GetCapacityRange()
	r.Size = max(r.Size, sizes.GetRequiredBytes(), from.size)
	if usual := cmp.Or(class.Size, defaultSize); r.Size == 0 && r.FromSnapshot+r.Clone == "" {
		r.Size = min(usual, cmp.Or(sizes.GetLimitBytes(), usual))
	}
	if have.Size > 0 && fits(have.Size, sizes) && !slices.Contains([]manager.State{manager.StateCreating, manager.StateDeleting}, have.State) {
		r.Size = have.Size // any size in the range will do
	}
	return r, cmp.Or(u.shape(&r, class), checkSize(r.Size, sizes), o.checkPlace(plugin, req.GetAccessibilityRequirements().GetRequisite()))
}

// source is what a copy starts from.
type source struct {
	plugin string
	size   int64
}

// noteSource puts the content source in the request. A repeat does not need the source to be there still.
func (c controller) noteSource(ctx context.Context, r *manager.ProvisionRequest, from *pb.VolumeContentSource, have manager.Volume) (source, error) {
	snapshot, clone := from.GetSnapshot().GetSnapshotId(), from.GetVolume().GetVolumeId()
	switch {
	case from == nil:
		return source{}, nil
	case snapshot+clone == "" || r.FromSnapshot+r.Clone != "":
		return source{}, invalid("give one source to copy, by its id")
	case snapshot != "":
		r.Labels[snapshotLabel] = snapshot
	default:
		r.Labels[cloneLabel] = clone
	}
	if have.Labels[snapshotLabel] == snapshot && have.Labels[cloneLabel] == clone && have.State != manager.StateCreating && have.State != manager.StateDeleting {
		r.FromSnapshot, r.Clone = have.FromSnapshot, have.Clone
		return source{plugin: have.Plugin}, nil
	} else if snapshot != "" {
		s, err := c.findSnapshot(ctx, snapshot)
		r.FromSnapshot = s.Name
		return source{s.Plugin, s.Size}, err
	}
	v, err := c.find(ctx, clone)
	r.Clone = v.Name
	return source{v.Plugin, v.Size}, err
}
