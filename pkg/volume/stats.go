package volume

import "context"

// StatsReporter reports on a mounted volume.
type StatsReporter interface {
	// Stats returns usage and health. An unwell volume is a result, not an error.
	Stats(context.Context, StatsRequest) (Stats, error)
}

// StatsRequest is the argument of [StatsReporter.Stats].
type StatsRequest struct {
	Volume Volume
	Global GlobalMount
	// ReadOnly says that the volume was mounted read-only on purpose.
	ReadOnly bool
}

// Stats is a volume's usage and health.
type Stats struct {
	Bytes  Usage  `json:"bytes,omitzero"`
	Inodes Usage  `json:"inodes,omitzero"`
	Health Health `json:"health"`
	// Detail explains a Health other than [Healthy].
	Detail string `json:"detail,omitempty"`
}

// Usage counts bytes or inodes.
type Usage struct {
	Total     int64 `json:"total"`
	Used      int64 `json:"used"`
	Available int64 `json:"available"`
}

// Health is a volume's condition. More values may be added.
type Health string

// The conditions of a volume.
const (
	Healthy Health = "healthy"
	// HealthDead says that the mount is gone or fails I/O.
	HealthDead Health = "dead"
	// HealthReadOnly says that the kernel stopped writes after errors.
	HealthReadOnly Health = "read-only"
	// HealthMissing says that the backend no longer has the volume.
	HealthMissing Health = "missing"
	// HealthUnknown says that the question got no answer.
	HealthUnknown Health = "unknown"
)

// HolderFinder names what keeps a volume from being released.
type HolderFinder interface {
	// Holders may search the whole node, so it is called only for a volume that
	// would not release, or whose one writer changes beside a reader. It does not
	// hang on another volume's dead mount.
	Holders(context.Context, HoldersRequest) (HoldersResult, error)
}

// HoldersRequest is the argument of [HolderFinder.Holders].
type HoldersRequest struct {
	Volume Volume
	Device Device
	// Global is the last global mount, which may have been unmounted since.
	Global GlobalMount
	// Writers leaves out the holders that reach the filesystem through a read-only
	// mount.
	Writers bool
}

// HoldersResult is the result of [HolderFinder.Holders].
type HoldersResult struct{ Holders []Holder }

// Holder is a process that has a volume open, or whose namespace has it mounted.
type Holder struct {
	PID     int    `json:"pid"`
	Command string `json:"command"`
	// Path is the open file or the mount point, as that process sees it.
	Path string `json:"path"`
	// Mount says that Path is a mount point.
	Mount bool `json:"mount,omitempty"`
}
