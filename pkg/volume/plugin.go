package volume

import (
	"context"
	"log/slog"
)

// Plugin is what every plugin implements. Its further abilities are the other
// interfaces of this package that it implements or wraps (see [As]), less [Info.Lacks]. If it is
// an [io.Closer], the manager closes it last; that leaves every mount in place.
type Plugin interface {
	// Name is the configured instance, such as "ceph", and not its type. It is
	// stored with each volume, so it passes [CheckName] and never changes.
	Name() string
	// Init is called once, before any other method but Name. It uses no
	// network: a backend that is down must not stop the manager from opening.
	Init(Host) error
	// Info describes the plugin. It is called often, so it answers from memory
	// where it can, and fails only if it cannot tell. [HealthChecker] asks the
	// backend.
	Info(context.Context) (Info, error)
	Mounter
	Unmounter
}

// Host is what the manager lends to a plugin. No field is empty.
type Host struct {
	// Node is this node's name.
	Node string
	// Dir is the plugin's private directory, which exists. Its subdirectory
	// "mounts" holds the global paths.
	Dir     string
	Log     *slog.Logger
	Secrets SecretResolver
	// Observe takes the plugin's own events, of kind [EventBackend].
	Observe func(Event)
}

// Info describes a plugin on this node. The zero value suits a simple plugin.
type Info struct {
	// Driver and Version name the implementation, such as "rbd".
	Driver  string
	Version string
	// Lacks lists abilities that the plugin has methods for but cannot offer.
	Lacks []Capability
	// AccessModes lists the modes offered; empty means the single-node ones.
	AccessModes []AccessMode
	// Parameters lists the parameter names that the plugin takes. The manager
	// matches them in any letter case and refuses others.
	Parameters []string
	// AnyParameter passes unlisted parameters on as they are.
	AnyParameter bool
	// AnySnapshotParameter passes a snapshot's parameters on as they are. Without it,
	// the manager refuses them.
	AnySnapshotParameter bool
	// Local says that only the node that made a volume can reach it.
	Local bool
	// Ephemeral says that a volume's contents last only while it is mounted.
	Ephemeral bool
	// SizeNotEnforced says that a volume can hold more than its size.
	SizeNotEnforced bool
	// NodeID is the backend's name for this node, if it has one. It is the
	// same after a restart.
	NodeID string
	// Topology is where this node is.
	Topology Topology
	// MaxVolumes limits the volumes attached to this node; 0 for no limit.
	MaxVolumes int
}

// HealthChecker reports whether the backend can be used.
type HealthChecker interface {
	// CheckHealth asks the backend, and fails with the reason if it is unwell.
	CheckHealth(context.Context, CheckHealthRequest) error
}

// CheckHealthRequest is the argument of [HealthChecker.CheckHealth].
type CheckHealthRequest struct{}

// NodeChecker reports what this node lacks for the plugin.
type NodeChecker interface {
	// CheckNode looks at the kernel, tools and privileges, and changes nothing.
	CheckNode(context.Context, CheckNodeRequest) (CheckNodeResult, error)
}

// CheckNodeRequest is the argument of [NodeChecker.CheckNode].
type CheckNodeRequest struct {
	// Dir is the plugin's [Host.Dir]. It may not exist yet, and Init may not
	// have been called.
	Dir string
}

// CheckNodeResult is the result of [NodeChecker.CheckNode].
type CheckNodeResult struct{ Checks []Check }

// Check is one finding about a node.
type Check struct {
	Name   string      `json:"name"`
	Status CheckStatus `json:"status"`
	// Detail says what was found and, unless all is well, the way out.
	Detail string `json:"detail,omitempty"`
}

// CheckStatus grades a [Check].
type CheckStatus string

// The grades of a check. A warning means that only some uses will fail.
const (
	CheckOK      CheckStatus = "ok"
	CheckWarning CheckStatus = "warning"
	CheckFailed  CheckStatus = "failed"
)
