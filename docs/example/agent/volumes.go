package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// volumes is all that the agent does about storage.
type volumes struct{ *manager.Manager }

// ours marks the claims that this agent makes, and so may release.
var ours = map[string]string{"agent": "myagent"}

// sync gives a workload exactly these volumes, and returns their paths as NAME=PATH.
func (v volumes) sync(ctx context.Context, workload string, uses map[string]use) (env []string, err error) {
	request := manager.SyncRequest{Workload: workload, Labels: ours}
	for name, u := range uses {
		claim := manager.SetUpRequest{Name: name, Volume: u.Volume}
		if u.Scratch > 0 {
			claim.Scratch = &manager.ProvisionRequest{Size: int64(u.Scratch)}
		} else if u.Size > 0 {
			_, err := v.Provision(ctx, manager.ProvisionRequest{Name: u.Volume, Size: int64(u.Size)})
			if errors.Is(err, volume.ErrConflict) { // it was made with another size
				_, err = v.Expand(ctx, manager.ExpandRequest{Volume: u.Volume, Size: int64(u.Size)})
			}
			if err != nil {
				return nil, err
			}
		}
		request.Claims = append(request.Claims, claim)
	}
	result, err := v.Sync(ctx, request)
	for i, mount := range result.Mounts {
		env = append(env, request.Claims[i].Name+"="+mount.Path)
	}
	return env, err
}

// holders returns the workloads that have claims, which outlive the agent and the boot.
func (v volumes) holders(ctx context.Context) (workloads []string, err error) {
	found, err := v.ListClaims(ctx, manager.ListClaimsRequest{Labels: ours})
	for _, claim := range found.Claims {
		workloads = append(workloads, claim.Workload)
	}
	return workloads, err
}

// guard waits until one of a workload's volumes fails, or ctx ends. It then has the
// workload stopped, and releases that volume, so that the next sync mounts it afresh.
func (v volumes) guard(ctx context.Context, workload string, stop func()) error {
	for change, err := range v.Watch(ctx, manager.WatchRequest{}) {
		if err != nil {
			return err
		}
		stats := change.Volume.Stats
		failed := stats != nil && (stats.Health == volume.HealthDead || stats.Health == volume.HealthReadOnly)
		if failed && slices.ContainsFunc(change.Volume.Claims, func(c manager.Claim) bool { return c.Workload == workload }) {
			stop()
			_, err := v.TearDown(context.WithoutCancel(ctx), manager.TearDownRequest{Volume: change.Volume.Name, Workload: workload})
			return errors.Join(fmt.Errorf("volume %s failed: %s", change.Volume.Name, stats.Detail), err)
		}
	}
	return nil
}
