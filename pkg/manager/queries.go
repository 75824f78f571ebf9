package manager

import "github.com/berth-volumes/berth/pkg/volume"

// GetRequest is the argument of [Manager.Get].
type GetRequest struct {
	Volume string `json:"volume"`
	// ID finds the volume by its [Volume.ID], whatever its name, if Volume is empty.
	ID string `json:"id,omitempty"`
	// Stats asks the mount for usage and health, and finds the holders of a
	// volume that will not release.
	Stats bool `json:"stats,omitempty"`
	// CheckBackend asks the backend whether it still has the volume.
	CheckBackend bool `json:"check_backend,omitempty"`
	// Snapshots adds the unfinished work on its snapshots to [Volume.Operations].
	Snapshots bool `json:"snapshots,omitempty"`
	// Local is as [ListRequest.Local].
	Local bool `json:"local,omitempty"`
}

// ListRequest is the argument of [Manager.List].
type ListRequest struct {
	// Plugin, if set, selects that plugin's volumes.
	Plugin string `json:"plugin,omitempty"`
	// Labels, if set, select the volumes that have them all.
	Labels map[string]string `json:"labels,omitempty"`
	// Deleted selects the deleted volumes that are still kept, in place of the others.
	Deleted bool `json:"deleted,omitempty"`
	// Stats is as [GetRequest.Stats].
	Stats bool `json:"stats,omitempty"`
	// Local answers without asking the cluster, so a node that has one reports only the
	// volumes that are on this node.
	Local bool `json:"local,omitempty"`
}

// ListResult is the result of [Manager.List].
type ListResult struct {
	// Volumes is sorted by name, and never nil.
	Volumes []Volume `json:"volumes"`
}

// WatchRequest is the argument of [Manager.Watch].
type WatchRequest struct {
	// Volume and Labels, where set, narrow what is watched.
	Volume string            `json:"volume,omitempty"`
	Labels map[string]string `json:"labels,omitempty"`
	// Bookmark asks to be told where the present state ends. See [Change.Bookmark].
	Bookmark bool `json:"bookmark,omitempty"`
}

// Change is what [Manager.Watch] yields. Watchers share its maps and slices, so
// they must not be written to.
type Change struct {
	// Volume has Stats once this node has asked its mount.
	Volume Volume `json:"volume,omitzero"`
	// Removed says that the volume is gone, or no longer has the labels. Volume is as it last was.
	Removed bool `json:"removed,omitempty"`
	// Missed says that the reader was too slow for some changes, and that this one
	// brings it up to date.
	Missed bool `json:"missed,omitempty"`
	// Bookmark says that every volume has now been yielded, so one that was not does
	// not exist. It comes once, on request, with no other field set. If the cluster
	// is out of reach, this node's volumes come first and the bookmark waits.
	Bookmark bool `json:"bookmark,omitempty"`
}

// ListClaimsRequest is the argument of [Manager.ListClaims]. Each field that
// is set narrows the list.
type ListClaimsRequest struct {
	Volume   string            `json:"volume,omitempty"`
	Workload string            `json:"workload,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
}

// ListClaimsResult is the result of [Manager.ListClaims].
type ListClaimsResult struct {
	// Claims is never nil.
	Claims []Claim `json:"claims"`
}

// ListSnapshotsRequest is the argument of [Manager.ListSnapshots]. Each field
// that is set narrows the list.
type ListSnapshotsRequest struct {
	Volume string `json:"volume,omitempty"`
	Plugin string `json:"plugin,omitempty"`
}

// ListSnapshotsResult is the result of [Manager.ListSnapshots].
type ListSnapshotsResult struct {
	// Snapshots is sorted by name, and never nil.
	Snapshots []Snapshot `json:"snapshots"`
}

// DiscoverRequest is the argument of [Manager.Discover].
type DiscoverRequest struct {
	// Plugin may be empty, for every plugin that can list.
	Plugin string `json:"plugin,omitempty"`
	// All includes the volumes that have a record.
	All bool `json:"all,omitempty"`
}

// DiscoverResult is the result of [Manager.Discover].
type DiscoverResult struct {
	// Volumes is sorted by plugin and handle, and never nil.
	Volumes []BackendVolume `json:"volumes"`
	// Missing names the known volumes that the backend no longer has.
	Missing []string `json:"missing,omitempty"`
	// Failed lists the plugins that gave no complete answer.
	Failed []Problem `json:"failed,omitempty"`
}

// BackendVolume is a volume as its backend lists it.
type BackendVolume struct {
	Plugin string `json:"plugin"`
	Handle string `json:"handle"`
	Size   int64  `json:"size"`
	// Name is the name that it has at the backend or in its tags, if any.
	Name    string            `json:"name,omitempty"`
	Context map[string]string `json:"context,omitempty"`
	// Volume names its record, if it has one.
	Volume string `json:"volume,omitempty"`
}

// CapacityRequest is the argument of [Manager.Capacity].
type CapacityRequest struct {
	// Class may be empty, for every class and every plugin that has none.
	Class string `json:"class,omitempty"`
}

// CapacityResult is the result of [Manager.Capacity].
type CapacityResult struct {
	Classes []ClassCapacity `json:"classes"`
}

// ClassCapacity is the room for one class, or the reason why it is unknown.
type ClassCapacity struct {
	Class  string `json:"class"`
	Plugin string `json:"plugin"`
	volume.Capacity
	Error string `json:"error,omitempty"`
}

// ListPluginsRequest is the argument of [Manager.ListPlugins].
type ListPluginsRequest struct {
	// Plugin, if set, selects that plugin.
	Plugin string `json:"plugin,omitempty"`
	// NoHealth skips the health checks, which ask each backend and the cluster.
	NoHealth bool `json:"no_health,omitempty"`
}

// ListPluginsResult is the result of [Manager.ListPlugins].
type ListPluginsResult struct {
	// Node is this node's name.
	Node    string   `json:"node"`
	Plugins []Plugin `json:"plugins"`
	// Clustered says that this node shares its catalog with others.
	Clustered bool `json:"clustered,omitempty"`
}

// HealthRequest is the argument of [Manager.Health].
type HealthRequest struct{}

// HealthResult is the result of [Manager.Health]. Its errors are empty if all is well.
type HealthResult struct {
	// StateError says what is wrong with the state file, and CatalogError with the cluster.
	StateError   string `json:"state_error,omitempty"`
	CatalogError string `json:"catalog_error,omitempty"`
	// Remedies are the ways out that those errors name.
	Remedies []volume.Remedy `json:"remedies,omitempty"`
	// StateFormat is the stored format of the root, and CatalogFormat that of the cluster.
	// Each is zero beside its error, and the second also on a single node.
	StateFormat   int `json:"state_format,omitempty"`
	CatalogFormat int `json:"catalog_format,omitempty"`
}

// CheckNodeRequest is the argument of [Manager.CheckNode].
type CheckNodeRequest struct{}

// CheckNodeResult is the result of [Manager.CheckNode].
type CheckNodeResult struct {
	Checks []volume.Check `json:"checks"`
}
