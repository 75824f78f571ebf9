package docker

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Engines count mounts, where the manager keeps a set of claims. `docker cp`
// mounts and unmounts under the ID of the running container, and every Podman
// on a node uses one constant ID. So each Mount makes a claim of its own, named
// 1, 2 and so on, and each Unmount releases the highest. The count is thus as
// durable as the claims. Every Mount is given the path of claim 1, which goes last.

const (
	workloadPrefix = "docker-"
	// retryWorkload keeps a volume mounted after its engine gave up waiting. Its
	// claim is read-only, as Docker retries under a new ID and there may be room
	// for only one writer.
	retryWorkload = workloadPrefix + "awaiting-retry"
	// mountLimit ends a mount that hangs, which no engine is left to cancel.
	mountLimit = time.Hour
)

func claimName(n int) string { return strconv.Itoa(n) }

func (d *driver) mount(caller context.Context, req request) (reply, error) {
	if req.Name == "" {
		return reply{}, errNoName
	}
	defer d.lock(req.Name)()
	if err := caller.Err(); err != nil {
		return reply{}, err
	}
	defer d.sweeper.start()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(caller), mountLimit)
	defer cancel()

	path, err := d.addMount(ctx, req)
	// A crashed Docker's claim may have the place of the volume's only writer.
	if (errors.Is(err, volume.ErrConflict) || errors.Is(err, volume.ErrInUse)) && d.sweeper.release(ctx, req.Name) {
		path, err = d.addMount(ctx, req)
	}
	if d.unchecked.has(req.Name) && errors.Is(err, volume.ErrNotFound) {
		if _, lookErr := d.lookUp(ctx, req.Name); errors.Is(lookErr, volume.ErrNotFound) {
			d.unchecked.drop(req.Name)
			err = neverMade(req.Name)
		}
	}
	if err != nil {
		return reply{}, err
	}
	if err := caller.Err(); err != nil { // the engine counts this mount as failed, and sends no Unmount
		return reply{}, errors.Join(err, d.keepForRetry(ctx, req.Name), d.dropMount(ctx, req))
	}
	d.stopWaiting(ctx, req.Name)
	return reply{Mountpoint: path}, nil
}

func (d *driver) unmount(ctx context.Context, req request) (reply, error) {
	defer d.lock(req.Name)()
	// An engine that tires of waiting does not ask again.
	return reply{}, d.dropMount(context.WithoutCancel(ctx), req)
}

func (d *driver) addMount(ctx context.Context, req request) (path string, err error) {
	claim := firstClaim(req.Name, workloadPrefix+req.ID)
	count, err := d.count(ctx, claim.Volume, claim.Workload)
	if err != nil {
		return "", err
	}
	first, err := d.m.SetUp(ctx, claim) // if it exists, this proves that it is still mounted
	if err == nil && count > 0 {
		claim.Name = claimName(count + 1)
		_, err = d.m.SetUp(ctx, claim)
	}
	return first.Path, err
}

func (d *driver) dropMount(ctx context.Context, req request) error {
	count, err := d.count(ctx, req.Name, workloadPrefix+req.ID)
	if err != nil || count == 0 {
		return err
	}
	_, err = d.m.TearDown(ctx, manager.TearDownRequest{Volume: req.Name, Workload: workloadPrefix + req.ID, Name: claimName(count)})
	if errors.Is(err, volume.ErrInUse) {
		return nil // the release is recorded, and the manager finishes it
	}
	return err
}

func (d *driver) keepForRetry(ctx context.Context, name string) error {
	claim := firstClaim(name, retryWorkload)
	claim.ReadOnly = true
	_, err := d.m.SetUp(ctx, claim)
	return err
}

// stopWaiting undoes keepForRetry. If that fails, the sweeper does it.
func (d *driver) stopWaiting(ctx context.Context, name string) {
	if waiting, _ := d.count(ctx, name, retryWorkload); waiting > 0 {
		_, _ = d.m.TearDown(ctx, manager.TearDownRequest{Volume: name, Workload: retryWorkload})
	}
}

func firstClaim(name, workload string) manager.SetUpRequest {
	return manager.SetUpRequest{Volume: name, Workload: workload, Name: claimName(1), Until: manager.UntilReboot}
}

// count returns the number of the workload's highest claim on the volume.
func (d *driver) count(ctx context.Context, name, workload string) (count int, err error) {
	if err := volume.CheckName("volume", name); err != nil {
		return 0, err
	}
	found, err := d.m.ListClaims(ctx, manager.ListClaimsRequest{Volume: name, Workload: workload})
	if err != nil && !errors.Is(err, volume.ErrNotFound) {
		return 0, err
	}
	for _, claim := range found.Claims {
		if n, _ := strconv.Atoi(claim.Name); forEngine(claim) {
			count = max(count, n)
		}
	}
	return count, nil
}

// forEngine reports whether the driver made the claim, and has not released it.
func forEngine(claim manager.Claim) bool {
	_, err := strconv.Atoi(claim.Name)
	return err == nil && strings.HasPrefix(claim.Workload, workloadPrefix) && claim.Until == manager.UntilReboot && !claim.Releasing
}
