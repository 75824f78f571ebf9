package docker

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Engines count mounts, where the manager keeps a set of claims. `docker cp`
// mounts and unmounts under the ID of the running container, and every Podman
// on a node uses one constant ID. So each Mount makes a claim of its own, named
// 1, 2 and so on, and each Unmount releases the highest. The count is thus as
// durable as the claims. Every Mount is given the path of claim 1, which goes last.

const workloadPrefix = "docker-"

func claimName(n int) string { return strconv.Itoa(n) }

func (d *driver) mount(ctx context.Context, req request) (reply, error) {
	count, unlock, err := d.count(ctx, req)
	if err != nil {
		return reply{}, err
	}
	defer unlock()
	claim := manager.SetUpRequest{
		Volume:   req.Name,
		Workload: workloadPrefix + req.ID,
		Name:     claimName(1),
		Until:    manager.UntilReboot,
	}
	first, err := d.m.SetUp(ctx, claim) // if it exists, this proves that it is still mounted
	if err == nil && count > 0 {
		claim.Name = claimName(count + 1)
		_, err = d.m.SetUp(ctx, claim)
	}
	return reply{Mountpoint: first.Path}, err
}

func (d *driver) unmount(ctx context.Context, req request) (reply, error) {
	ctx = context.WithoutCancel(ctx) // an engine that tires of waiting does not ask again
	count, unlock, err := d.count(ctx, req)
	if err != nil {
		return reply{}, err
	}
	defer unlock()
	if count == 0 {
		return reply{}, nil
	}
	_, err = d.m.TearDown(ctx, manager.TearDownRequest{Volume: req.Name, Workload: workloadPrefix + req.ID, Name: claimName(count)})
	if errors.Is(err, volume.ErrInUse) {
		err = nil // the release is recorded, and the manager finishes it
	}
	return reply{}, err
}

// count locks the request's mount ID and returns its highest claim's number.
func (d *driver) count(ctx context.Context, req request) (count int, unlock func(), err error) {
	if err := volume.CheckName("volume", req.Name); err != nil {
		return 0, nil, err
	}
	if unlock, err = d.mounts.Lock(ctx, fmt.Sprintf("volume %s and mount %.80q", req.Name, req.ID)); err != nil {
		return 0, nil, err
	}
	found, err := d.m.ListClaims(ctx, manager.ListClaimsRequest{Volume: req.Name, Workload: workloadPrefix + req.ID})
	if err != nil && !errors.Is(err, volume.ErrNotFound) {
		unlock()
		return 0, nil, err
	}
	for _, claim := range found.Claims {
		if n, err := strconv.Atoi(claim.Name); err == nil && d.live(claim) {
			count = max(count, n)
		}
	}
	return count, unlock, nil
}

// live reports whether the claim is this node's, and not released.
func (d *driver) live(claim manager.Claim) bool {
	return claim.Node == d.m.Node() && !claim.Releasing
}
