package soak

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/util/sparse"
)

// resident is a volume that is mounted, and in use by a caller.
const resident = "warm0"

// operations each take a volume that has no claims, and leave nothing but that. There
// is one for each caller, so that every round has them all.
var operations = [callers]func(ctx context.Context, n *loopnode.Node, name string) error{
	func(ctx context.Context, n *loopnode.Node, name string) error {
		return errors.Join(
			failure(n.CreateSnapshot(ctx, manager.CreateSnapshotRequest{Volume: name, Name: name})),
			failure(n.Rollback(ctx, manager.RollbackRequest{Volume: name, Snapshot: name})),
			failure(n.DeleteSnapshot(ctx, manager.DeleteSnapshotRequest{Name: name})))
	},
	func(ctx context.Context, n *loopnode.Node, name string) error {
		return failure(n.Move(ctx, manager.MoveRequest{Volume: name, Class: "other"}))
	},
	func(ctx context.Context, n *loopnode.Node, name string) error {
		for change, err := range n.Watch(ctx, manager.WatchRequest{Volume: name}) {
			if err != nil || change.Volume.Labels["of"] == name {
				return errors.Join(err,
					failure(n.Rename(ctx, manager.RenameRequest{Volume: name, Name: name + "-new"})),
					failure(n.Rename(ctx, manager.RenameRequest{Volume: name + "-new", Name: name})))
			} else if _, err := n.Update(ctx, manager.UpdateRequest{Volume: name, Labels: map[string]string{"of": name}}); err != nil {
				return err
			}
		}
		return errors.New("the watch ended before the update")
	},
	func(ctx context.Context, n *loopnode.Node, name string) error {
		return errors.Join(
			failure(n.Update(ctx, manager.UpdateRequest{Volume: name, Policy: &manager.Policy{KeepDeleted: time.Hour}})),
			failure(n.Delete(ctx, manager.DeleteRequest{Volume: name})),
			failure(n.Undelete(ctx, manager.UndeleteRequest{Volume: name})),
			failure(n.Update(ctx, manager.UpdateRequest{Volume: name, Policy: &manager.Policy{}})))
	},
	func(ctx context.Context, n *loopnode.Node, name string) error {
		cut, err := n.CreateSnapshots(ctx, manager.CreateSnapshotsRequest{Volumes: []string{name, resident}, Name: name})
		for _, snapshot := range cut.Snapshots {
			err = errors.Join(err, failure(n.DeleteSnapshot(ctx, manager.DeleteSnapshotRequest{Name: snapshot.Name})))
		}
		return err
	},
	func(ctx context.Context, n *loopnode.Node, name string) error {
		return errors.Join(
			failure(n.Sync(ctx, manager.SyncRequest{Workload: name, Claims: []manager.SetUpRequest{
				{Name: "blank", Scratch: &manager.ProvisionRequest{Size: loopnode.Size}},
				{Name: "clone", Scratch: &manager.ProvisionRequest{Clone: name}},
			}})),
			failure(tearDown(ctx, n, name, true)))
	},
	func(ctx context.Context, n *loopnode.Node, name string) error {
		image := n.Export(ctx, manager.ExportRequest{Volume: resident})
		return errors.Join(
			failure(n.Provision(ctx, manager.ProvisionRequest{Name: name + "-copy", Size: loopnode.Size, FromImage: image})),
			failure(n.Delete(ctx, manager.DeleteRequest{Volume: name + "-copy"})))
	},
	cancelStalled,
}

// cancelStalled cancels a creation that waits for its image.
func cancelStalled(ctx context.Context, n *loopnode.Node, name string) error {
	name += "-stalled"
	var result manager.CancelResult
	cancelled := make(chan error, 1)
	stalled := func(func(sparse.Chunk, error) bool) {
		var err error
		result, err = n.Cancel(ctx, manager.CancelRequest{Volume: name})
		cancelled <- err
	}
	if _, err := n.Provision(ctx, manager.ProvisionRequest{Name: name, Size: loopnode.Size, FromImage: stalled}); !errors.Is(err, context.Canceled) {
		return errors.Join(errors.New("the creation was not cancelled"), err)
	} else if err := <-cancelled; err != nil || len(result.Cancelled) == 1 {
		return err
	}
	return fmt.Errorf("the cancel gave %+v", result)
}

// operate gives a new volume the caller's operation for this round, and deletes it.
func operate(ctx context.Context, n *loopnode.Node, name string, caller, turn int) error {
	if err := operations[(caller+turn)%callers](ctx, n, name); err != nil {
		return err
	}
	return failure(n.Delete(ctx, manager.DeleteRequest{Volume: name}))
}

func failure[T any](_ T, err error) error { return err }
