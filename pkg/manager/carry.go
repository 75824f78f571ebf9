package manager

import (
	"cmp"
	"context"

	"github.com/berth-volumes/berth/pkg/manager/internal/ops"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/sparse"
)

// Rename gives a volume that has no claims another name. Its id and its snapshots stay.
func (m *Manager) Rename(ctx context.Context, request RenameRequest) (Volume, error) {
	return m.change(ctx, "Rename", request.Volume, "to "+request.Name, func(ctx context.Context) (ops.Result, error) {
		return m.ops.Rename(ctx, request.Volume, request.Name)
	})
}

// Undelete brings back a volume that [Policy.KeepDeleted] has kept.
func (m *Manager) Undelete(ctx context.Context, request UndeleteRequest) (Volume, error) {
	return m.change(ctx, "Undelete", request.Volume, request.Name, func(ctx context.Context) (ops.Result, error) {
		return m.ops.Undelete(ctx, request.Volume, request.Name)
	})
}

// Rollback gives a volume that has no claims the contents of one of its snapshots. It
// keeps its name, id, size, settings and snapshots. The present contents are deleted
// as a volume is, so [Policy.KeepDeleted] keeps them for a time.
func (m *Manager) Rollback(ctx context.Context, request RollbackRequest) (Volume, error) {
	return m.change(ctx, "Rollback", request.Volume, "to "+request.Snapshot, func(ctx context.Context) (ops.Result, error) {
		return m.ops.Rollback(ctx, request.Volume, request.Snapshot)
	})
}

// Move copies a volume that has no claims to another backend, and deletes the source
// once the copy is verified and on record. Each of the two plugins must be a
// [volume.Connector]. Its snapshots stay where they are. If Move is interrupted,
// the volume is whole on one backend or the other, and a repeat finishes the work.
func (m *Manager) Move(ctx context.Context, request MoveRequest) (Volume, error) {
	return m.change(ctx, "Move", request.Volume, "to "+cmp.Or(request.Class, request.Plugin), func(ctx context.Context) (ops.Result, error) {
		return m.ops.Move(ctx, request.Volume, request.Class, request.Plugin)
	})
}

// Export yields a raw image of a volume as of one instant; package sparse writes it. A
// volume that is in use is cloned for the purpose. Its plugin must be a [volume.Connector].
func (m *Manager) Export(ctx context.Context, request ExportRequest) sparse.Image {
	return func(yield func(sparse.Chunk, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		chunks, ended := make(chan sparse.Chunk), make(chan error, 1)
		go func() {
			_, _, err := call(ctx, m, "Export", request.Volume, request.Snapshot, func(ctx context.Context) (struct{}, error) {
				return struct{}{}, m.ops.Export(ctx, request.Volume, request.Snapshot, func(ctx context.Context, image sparse.Image) error {
					// Two buffers take turns, so that one is read from the disk while the caller has the other.
					var buffers [2][]byte
					for chunk, err := range image {
						if err != nil {
							return err
						}
						buffers[0], buffers[1] = append(buffers[1][:0], chunk.Data...), buffers[0]
						select {
						case chunks <- sparse.Chunk{Offset: chunk.Offset, Data: buffers[0]}:
						case <-ctx.Done():
							return ctx.Err()
						}
					}
					return nil
				})
			})
			ended <- err
		}()
		for end := (sparse.Chunk{}); ; {
			select {
			case chunk := <-chunks:
				if len(chunk.Data) == 0 { // which is held back until the volume has been put back
					end.Offset = chunk.Offset
				} else if !yield(chunk, nil) {
					return
				}
			case err := <-ended:
				yield(end, err)
				return
			}
		}
	}
}

// CreateSnapshots takes a snapshot of each of several volumes at one instant, all or
// none. Those that are mounted are frozen together, so none may be mounted on
// another node. A raw block volume cannot be frozen, so one that is in use needs
// NoFreeze.
func (m *Manager) CreateSnapshots(ctx context.Context, request CreateSnapshotsRequest) (result CreateSnapshotsResult, err error) {
	done := m.observe.Begin(volume.EventOperation, "CreateSnapshots", "", "")
	for _, name := range request.Volumes {
		if err := volume.CheckName("volume", name); err != nil {
			return result, done(err)
		}
	}
	cut, err := m.ops.CreateSnapshots(ctx, request.Volumes, ops.SnapshotRequest{Name: request.Name, Parameters: request.Parameters, NoFreeze: request.NoFreeze})
	for i, name := range request.Volumes[:min(len(request.Volumes), ops.MaxGroup)] {
		if m.store.History.Add(ctx, name, "CreateSnapshot", request.Name+"."+name, err); err == nil {
			result.Snapshots = append(result.Snapshots, snapshotView(&cut[i].Snapshot))
			result.Snapshots[i].Existed = cut[i].Existed
		}
	}
	return result, done(err)
}

// RenameRequest is the argument of [Manager.Rename].
type RenameRequest struct {
	Volume string `json:"volume"`
	// Name is what the volume will be called.
	Name string `json:"name"`
}

// UndeleteRequest is the argument of [Manager.Undelete].
type UndeleteRequest struct {
	// Volume is the name that the volume is kept under. It may also be the name that it
	// had, which selects the last one deleted under that name.
	Volume string `json:"volume"`
	// Name is what the volume will be called. It defaults to the name that it had.
	Name string `json:"name,omitempty"`
}

// RollbackRequest is the argument of [Manager.Rollback].
type RollbackRequest struct {
	Volume   string `json:"volume"`
	Snapshot string `json:"snapshot"`
}

// MoveRequest is the argument of [Manager.Move]. The volume takes the parameters and
// secrets of the class or the plugin, and keeps its other settings.
type MoveRequest struct {
	Volume string `json:"volume"`
	Class  string `json:"class,omitempty"`
	Plugin string `json:"plugin,omitempty"`
}

// ExportRequest is the argument of [Manager.Export].
type ExportRequest struct {
	Volume string `json:"volume"`
	// Snapshot, if set, is the volume's snapshot to export.
	Snapshot string `json:"snapshot,omitempty"`
}

// CreateSnapshotsRequest is the argument of [Manager.CreateSnapshots].
type CreateSnapshotsRequest struct {
	// Volumes has at most 32 names. Each one's snapshot is named NAME.VOLUME.
	Volumes []string `json:"volumes"`
	Name    string   `json:"name"`
	// Parameters and NoFreeze are as in [CreateSnapshotRequest].
	Parameters map[string]string `json:"parameters,omitempty"`
	NoFreeze   bool              `json:"no_freeze,omitempty"`
}

// CreateSnapshotsResult is the result of [Manager.CreateSnapshots].
type CreateSnapshotsResult struct {
	// Snapshots has one for each volume.
	Snapshots []Snapshot `json:"snapshots"`
}
