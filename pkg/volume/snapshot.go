package volume

import "context"

// Snapshotter takes and deletes snapshots. Its [Provisioner] restores them
// and clones volumes.
type Snapshotter interface {
	// CreateSnapshot returns as soon as the snapshot's contents are fixed, for
	// the filesystem is frozen meanwhile. A repeat with the same token returns
	// the same snapshot, and the manager repeats the call until it is Ready.
	// Errors are as for [Provisioner.Provision].
	CreateSnapshot(context.Context, CreateSnapshotRequest) (Snapshot, error)
	// DeleteSnapshot follows the contract of [Deleter.Delete], also where the
	// handle is empty.
	DeleteSnapshot(context.Context, DeleteSnapshotRequest) error
}

// CreateSnapshotRequest is the argument of [Snapshotter.CreateSnapshot].
type CreateSnapshotRequest struct {
	Tags   Tags
	Volume Volume
	// Device is set if the volume is connected on this node.
	Device Device
	// Parameters are the same in every repeat. They are empty unless the plugin
	// has [Info.AnySnapshotParameter].
	Parameters map[string]string
}

// DeleteSnapshotRequest is the argument of [Snapshotter.DeleteSnapshot].
type DeleteSnapshotRequest struct{ Snapshot Snapshot }

// Snapshot describes one backend snapshot. The manager fills in Tags and Source.
type Snapshot struct {
	Handle string `json:"handle,omitempty"`
	// Size is the least size of a volume restored from it; 0 for the source's.
	Size int64 `json:"size,omitempty"`
	// Ready says that it can be restored.
	Ready bool `json:"ready,omitempty"`
	// Context is the plugin's own. It is stored, so it holds no secret.
	Context map[string]string `json:"context,omitempty"`
	Tags    Tags              `json:"tags"`
	// Source is the volume as it was. It may have been deleted since.
	Source Volume `json:"source"`
}

// Freezer holds a mounted volume still for a snapshot or a clone.
type Freezer interface {
	// Freeze flushes the volume and blocks writes to it. Where there is nothing
	// that can be frozen, it flushes and succeeds.
	Freeze(context.Context, FreezeRequest) error
	// Thaw lets writes go on. It succeeds if the volume is not frozen. If the
	// caller gives up, it may come while the snapshot call is still running.
	Thaw(context.Context, FreezeRequest) error
}

// Flusher makes a mounted volume's writes durable without blocking new ones, for
// a backend that freezes the filesystem itself. A [Freezer] that lacks it is
// frozen and thawed at once instead.
type Flusher interface {
	// Flush returns once all completed writes have reached the backend.
	Flush(context.Context, FreezeRequest) error
}

// FreezeRequest is the argument of the methods of [Freezer] and [Flusher].
type FreezeRequest struct {
	Volume Volume
	Global GlobalMount
}
