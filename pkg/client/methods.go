package client

import (
	"cmp"
	"context"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Provision calls [manager.Manager.Provision].
func (c *Client) Provision(ctx context.Context, req manager.ProvisionRequest) (manager.Volume, error) {
	if req.FromImage != nil {
		return c.provisionFrom(ctx, req)
	}
	return call[manager.Volume](ctx, c, "Provision", req)
}

// Import calls [manager.Manager.Import].
func (c *Client) Import(ctx context.Context, req manager.ImportRequest) (manager.Volume, error) {
	return call[manager.Volume](ctx, c, "Import", req)
}

// SetUp calls [manager.Manager.SetUp].
func (c *Client) SetUp(ctx context.Context, req manager.SetUpRequest) (volume.Mount, error) {
	if err := checkClaims(req); err != nil {
		return volume.Mount{}, err
	}
	return call[volume.Mount](ctx, c, "SetUp", req)
}

// TearDown calls [manager.Manager.TearDown].
func (c *Client) TearDown(ctx context.Context, req manager.TearDownRequest) (manager.ReleaseResult, error) {
	return call[manager.ReleaseResult](ctx, c, "TearDown", req)
}

// Drain calls [manager.Manager.Drain].
func (c *Client) Drain(ctx context.Context, req manager.DrainRequest) (manager.ReleaseResult, error) {
	return call[manager.ReleaseResult](ctx, c, "Drain", req)
}

// Delete calls [manager.Manager.Delete].
func (c *Client) Delete(ctx context.Context, req manager.DeleteRequest) (manager.DeleteResult, error) {
	return call[manager.DeleteResult](ctx, c, "Delete", req)
}

// Forget calls [manager.Manager.Forget].
func (c *Client) Forget(ctx context.Context, req manager.ForgetRequest) (manager.ForgetResult, error) {
	return call[manager.ForgetResult](ctx, c, "Forget", req)
}

// Wipe calls [manager.Manager.Wipe].
func (c *Client) Wipe(ctx context.Context, req manager.WipeRequest) (manager.Volume, error) {
	return call[manager.Volume](ctx, c, "Wipe", req)
}

// Repair calls [manager.Manager.Repair].
func (c *Client) Repair(ctx context.Context, req manager.RepairRequest) (manager.RepairResult, error) {
	return call[manager.RepairResult](ctx, c, "Repair", req)
}

// Expand calls [manager.Manager.Expand].
func (c *Client) Expand(ctx context.Context, req manager.ExpandRequest) (manager.Volume, error) {
	return call[manager.Volume](ctx, c, "Expand", req)
}

// Update calls [manager.Manager.Update].
func (c *Client) Update(ctx context.Context, req manager.UpdateRequest) (manager.Volume, error) {
	return call[manager.Volume](ctx, c, "Update", req)
}

// Cancel calls [manager.Manager.Cancel].
func (c *Client) Cancel(ctx context.Context, req manager.CancelRequest) (manager.CancelResult, error) {
	return call[manager.CancelResult](ctx, c, "Cancel", req)
}

// Detach calls [manager.Manager.Detach].
func (c *Client) Detach(ctx context.Context, req manager.DetachRequest) (manager.Volume, error) {
	return call[manager.Volume](ctx, c, "Detach", req)
}

// CreateSnapshot calls [manager.Manager.CreateSnapshot].
func (c *Client) CreateSnapshot(ctx context.Context, req manager.CreateSnapshotRequest) (manager.Snapshot, error) {
	return call[manager.Snapshot](ctx, c, "CreateSnapshot", req)
}

// DeleteSnapshot calls [manager.Manager.DeleteSnapshot].
func (c *Client) DeleteSnapshot(ctx context.Context, req manager.DeleteSnapshotRequest) (manager.DeleteResult, error) {
	return call[manager.DeleteResult](ctx, c, "DeleteSnapshot", req)
}

// ListSnapshots calls [manager.Manager.ListSnapshots].
func (c *Client) ListSnapshots(ctx context.Context, req manager.ListSnapshotsRequest) (manager.ListSnapshotsResult, error) {
	return call[manager.ListSnapshotsResult](ctx, c, "ListSnapshots", req)
}

// Get calls [manager.Manager.Get].
func (c *Client) Get(ctx context.Context, req manager.GetRequest) (manager.Volume, error) {
	return call[manager.Volume](ctx, c, "Get", req)
}

// List calls [manager.Manager.List].
func (c *Client) List(ctx context.Context, req manager.ListRequest) (manager.ListResult, error) {
	return call[manager.ListResult](ctx, c, "List", req)
}

// ListClaims calls [manager.Manager.ListClaims].
func (c *Client) ListClaims(ctx context.Context, req manager.ListClaimsRequest) (manager.ListClaimsResult, error) {
	return call[manager.ListClaimsResult](ctx, c, "ListClaims", req)
}

// Discover calls [manager.Manager.Discover].
func (c *Client) Discover(ctx context.Context, req manager.DiscoverRequest) (manager.DiscoverResult, error) {
	return call[manager.DiscoverResult](ctx, c, "Discover", req)
}

// Capacity calls [manager.Manager.Capacity].
func (c *Client) Capacity(ctx context.Context, req manager.CapacityRequest) (manager.CapacityResult, error) {
	return call[manager.CapacityResult](ctx, c, "Capacity", req)
}

// ListPlugins calls [manager.Manager.ListPlugins].
func (c *Client) ListPlugins(ctx context.Context, req manager.ListPluginsRequest) (manager.ListPluginsResult, error) {
	return call[manager.ListPluginsResult](ctx, c, "ListPlugins", req)
}

// CheckNode calls [manager.Manager.CheckNode].
func (c *Client) CheckNode(ctx context.Context, req manager.CheckNodeRequest) (manager.CheckNodeResult, error) {
	return call[manager.CheckNodeResult](ctx, c, "CheckNode", req)
}

// Health calls [manager.Manager.Health].
func (c *Client) Health(ctx context.Context, req manager.HealthRequest) (manager.HealthResult, error) {
	return call[manager.HealthResult](ctx, c, "Health", req)
}

// Recover calls [manager.Manager.Recover].
func (c *Client) Recover(ctx context.Context, req manager.RecoverRequest) (manager.RecoverResult, error) {
	return call[manager.RecoverResult](ctx, c, "Recover", req)
}

// Sync calls [manager.Manager.Sync].
func (c *Client) Sync(ctx context.Context, req manager.SyncRequest) (manager.SyncResult, error) {
	if err := checkClaims(req.Claims...); err != nil {
		return manager.SyncResult{}, err
	}
	return call[manager.SyncResult](ctx, c, "Sync", req)
}

// Rename calls [manager.Manager.Rename].
func (c *Client) Rename(ctx context.Context, req manager.RenameRequest) (manager.Volume, error) {
	return call[manager.Volume](ctx, c, "Rename", req)
}

// Undelete calls [manager.Manager.Undelete].
func (c *Client) Undelete(ctx context.Context, req manager.UndeleteRequest) (manager.Volume, error) {
	return call[manager.Volume](ctx, c, "Undelete", req)
}

// Rollback calls [manager.Manager.Rollback].
func (c *Client) Rollback(ctx context.Context, req manager.RollbackRequest) (manager.Volume, error) {
	return call[manager.Volume](ctx, c, "Rollback", req)
}

// Move calls [manager.Manager.Move].
func (c *Client) Move(ctx context.Context, req manager.MoveRequest) (manager.Volume, error) {
	return call[manager.Volume](ctx, c, "Move", req)
}

// CreateSnapshots calls [manager.Manager.CreateSnapshots].
func (c *Client) CreateSnapshots(ctx context.Context, req manager.CreateSnapshotsRequest) (manager.CreateSnapshotsResult, error) {
	return call[manager.CreateSnapshotsResult](ctx, c, "CreateSnapshots", req)
}

// ListNodes calls [manager.Manager.ListNodes].
func (c *Client) ListNodes(ctx context.Context, req manager.ListNodesRequest) (manager.ListNodesResult, error) {
	return call[manager.ListNodesResult](ctx, c, "ListNodes", req)
}

// DetachAll calls [manager.Manager.DetachAll].
func (c *Client) DetachAll(ctx context.Context, req manager.DetachAllRequest) (manager.DetachAllResult, error) {
	return call[manager.DetachAllResult](ctx, c, "DetachAll", req)
}

// RemoveNode calls [manager.Manager.RemoveNode].
func (c *Client) RemoveNode(ctx context.Context, req manager.RemoveNodeRequest) (manager.RemoveNodeResult, error) {
	return call[manager.RemoveNodeResult](ctx, c, "RemoveNode", req)
}

// checkClaims refuses what the manager would, if it could travel.
func checkClaims(claims ...manager.SetUpRequest) error {
	for _, claim := range claims {
		if claim.Scratch != nil && claim.Scratch.FromImage != nil {
			return volume.Errorf(volume.ErrInvalid, "claim %s: a scratch volume cannot be made from an image", cmp.Or(claim.Name, claim.Volume))
		}
	}
	return nil
}
