package manager

import (
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

// State is where a volume or a snapshot stands. More states may be added.
type State string

// The states. Those from attached to releasing speak of this node, except that
// a volume that only other nodes hold is in-use.
const (
	StateCreating  State = "creating"
	StateCreated   State = "created"
	StateAttached  State = "attached"
	StateConnected State = "connected"
	StateMounted   State = "mounted"
	StateInUse     State = "in-use"
	// StatePending has claims that are not mounted: they are being set up, or
	// wait for recovery after a reboot.
	StatePending State = "pending"
	// StateReleasing has no claims, but the kernel or the backend still holds it.
	StateReleasing State = "releasing"
	StateDeleting  State = "deleting"
	// StateNeedsRepair cannot be mounted until it is repaired or wiped.
	StateNeedsRepair State = "needs-repair"
	// StateMissing has a record, but the backend no longer lists it.
	StateMissing State = "missing"
	// StateDamaged has a record that cannot be read.
	StateDamaged State = "damaged"
	// StateDeleted is kept for a time, under another name. See [Manager.Undelete].
	StateDeleted State = "deleted"
	// StateUnsupported has a record that only a later release can act on.
	StateUnsupported State = "unsupported"
)

// Volume is what the manager reports of a volume. It holds no secret and no
// mount option.
type Volume struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Plugin string `json:"plugin"`
	Class  string `json:"class,omitempty"`
	Handle string `json:"handle"`
	// Size is in bytes. PendingSize is set while growth to it is unfinished.
	Size        int64             `json:"size"`
	PendingSize int64             `json:"pending_size,omitempty"`
	State       State             `json:"state"`
	Block       bool              `json:"block"`
	FS          string            `json:"fs,omitempty"`
	Access      volume.AccessMode `json:"access"`
	// Owned says that Delete may destroy the volume.
	Owned  bool `json:"owned"`
	Inline bool `json:"inline,omitempty"`
	// Scratch says that the volume is destroyed after its last claim, and Ephemeral
	// that its contents last only while it is mounted.
	Scratch         bool              `json:"scratch,omitempty"`
	Ephemeral       bool              `json:"ephemeral,omitempty"`
	SizeNotEnforced bool              `json:"size_not_enforced,omitempty"`
	Labels          map[string]string `json:"labels,omitempty"`
	Parameters      map[string]string `json:"parameters,omitempty"`
	Context         map[string]string `json:"context,omitempty"`
	Topology        []volume.Topology `json:"topology,omitempty"`
	// SubPath, Owner and Mode are the defaults of its claims.
	SubPath     string        `json:"sub_path,omitempty"`
	Owner       *volume.Owner `json:"owner,omitempty"`
	Mode        *uint32       `json:"mode,omitempty"`
	MkfsOptions []string      `json:"mkfs_options,omitempty"`
	// MountOptionCount stands in for the mount options, which may hold a password.
	MountOptionCount int `json:"mount_option_count,omitempty"`
	Policy
	// DeletedName and KeptUntil are set in [StateDeleted]: the name that the volume had,
	// and when it will be destroyed.
	DeletedName string    `json:"deleted_name,omitempty"`
	KeptUntil   time.Time `json:"kept_until,omitzero"`
	// Secrets holds references, not values.
	Secrets volume.SecretRefs `json:"secrets,omitzero"`
	Layer   volume.LayerSpec  `json:"layer,omitzero"`
	// FromSnapshot and Clone name what the volume was made from.
	FromSnapshot string    `json:"from_snapshot,omitempty"`
	Clone        string    `json:"clone,omitempty"`
	Created      time.Time `json:"created,omitzero"`
	// LocalTo names the only node that can reach the volume, if there is one.
	LocalTo string `json:"local_to,omitempty"`

	// Claims are those of every node. It is never nil.
	Claims []Claim `json:"claims"`
	// Nodes are the nodes that hold the volume.
	Nodes []Hold `json:"nodes,omitempty"`
	// Device and GlobalPath are this node's.
	Device     string `json:"device,omitempty"`
	GlobalPath string `json:"global_path,omitempty"`
	// Step is the step in flight or unfinished on this node.
	Step      *Step  `json:"step,omitempty"`
	LastError string `json:"last_error,omitempty"`
	// Operations are the volume's unfinished ones, on any node.
	Operations []Operation `json:"operations,omitempty"`
	// Remedies are the ways out that LastError and the operations' errors name.
	Remedies []volume.Remedy `json:"remedies,omitempty"`

	// Existed, Unchanged and Warnings describe the call that returned the volume.
	// Existed says that a Provision or an Import found it already there, and Unchanged
	// that an Expand or an Update had nothing to do.
	Existed   bool     `json:"existed,omitempty"`
	Unchanged bool     `json:"unchanged,omitempty"`
	Warnings  []string `json:"warnings,omitempty"`

	// Stats and Holders are set on request, by Get and List. Watch sets Stats too.
	Stats   *volume.Stats   `json:"stats,omitempty"`
	Holders []volume.Holder `json:"holders,omitempty"`
}

// Operation is long work, such as "expand", that has begun and not finished.
type Operation struct {
	Name string `json:"name"`
	// Snapshot names the snapshot that it works on, if any.
	Snapshot string `json:"snapshot,omitempty"`
	// LastError is why its last attempt failed.
	LastError string `json:"last_error,omitempty"`
	// Stalled says that it is not retried by itself. Repeat the call that began it, or
	// give it up with [Manager.Cancel].
	Stalled bool `json:"stalled,omitempty"`
}

// Hold says that a node has a volume.
type Hold struct {
	Node string `json:"node"`
	// Epoch grows each time that any node takes the volume.
	Epoch    uint64 `json:"epoch"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Silent says that the node's state is [NodeSilent].
	Silent bool `json:"silent,omitempty"`
}

// Step is a plugin call, such as "Connect", that has begun and not finished.
type Step struct {
	Name     string          `json:"name"`
	Since    time.Time       `json:"since"`
	Progress volume.Progress `json:"progress,omitzero"`
}

// Claim is one workload's use of a volume.
type Claim struct {
	Volume   string `json:"volume"`
	Workload string `json:"workload"`
	Name     string `json:"name"`
	Node     string `json:"node"`
	Path     string `json:"path"`
	volume.MountSpec
	Labels map[string]string `json:"labels,omitempty"`
	Until  Lifetime          `json:"until,omitempty"`
	PID    int               `json:"pid,omitempty"`
	// Releasing says that the claim was released but its path is still mounted.
	Releasing bool      `json:"releasing,omitempty"`
	Created   time.Time `json:"created"`
}

// Lifetime says what ends a claim, besides its release.
type Lifetime string

// The lifetimes of a claim.
const (
	// UntilReleased claims are restored after a reboot.
	UntilReleased Lifetime = ""
	UntilReboot   Lifetime = "reboot"
	// UntilExit claims end with a process.
	UntilExit Lifetime = "exit"
)

// Snapshot is what the manager reports of a snapshot.
type Snapshot struct {
	ID     string `json:"id"`
	Name   string `json:"name"`
	Volume string `json:"volume"`
	// VolumeID is the id of the volume that it was taken of, which may be gone.
	VolumeID string `json:"volume_id,omitempty"`
	Plugin   string `json:"plugin"`
	Handle   string `json:"handle"`
	Size     int64  `json:"size"`
	// Secrets holds the references of the snapshot's source.
	Secrets volume.SecretRefs `json:"secrets,omitzero"`
	// Layer has the secret that opens the snapshot, which its source may since have changed.
	Layer volume.LayerSpec `json:"layer,omitzero"`
	// State is creating, created, deleting, damaged or unsupported.
	State   State     `json:"state"`
	Created time.Time `json:"created,omitzero"`
	// Scheduled says that an agent took it, by [Policy.SnapshotEvery].
	Scheduled bool `json:"scheduled,omitempty"`
	// LastError is the last failure of its unfinished creation or deletion.
	LastError string `json:"last_error,omitempty"`
	// Existed says that the call found the snapshot there, and took no new one.
	Existed bool `json:"existed,omitempty"`
}

// Plugin is what the manager reports of a plugin.
type Plugin struct {
	Name    string `json:"name"`
	Driver  string `json:"driver"`
	Version string `json:"version,omitempty"`
	// Healthy and Error speak of this node.
	Healthy      bool                `json:"healthy"`
	Error        string              `json:"error,omitempty"`
	Capabilities []volume.Capability `json:"capabilities"`
	AccessModes  []volume.AccessMode `json:"access_modes"`
	// Parameters are the names of the parameters that the plugin declares.
	Parameters []string `json:"parameters,omitempty"`
	// Attaches says that the plugin is a [volume.Attacher].
	Attaches   bool            `json:"attaches,omitempty"`
	NodeID     string          `json:"node_id,omitempty"`
	Topology   volume.Topology `json:"topology,omitempty"`
	MaxVolumes int             `json:"max_volumes,omitempty"`
	// Local says that only the node that made a volume can reach it.
	Local bool `json:"local,omitempty"`
	// Classes are those that use the plugin, sorted by name.
	Classes []PluginClass `json:"classes,omitempty"`
	// Nodes lists every node that is expected to run the plugin, this one too.
	Nodes []PluginNode `json:"nodes"`
}

// PluginClass is what the manager reports of a [Class].
type PluginClass struct {
	Name  string `json:"name"`
	Size  int64  `json:"size,omitempty"`
	Block bool   `json:"block,omitempty"`
	// Default says that it serves a request that names neither class nor plugin.
	Default bool `json:"default,omitempty"`
}

// PluginNode is a plugin's health on one node. Another node's is healthy only
// while its agent is alive.
type PluginNode struct {
	Node    string `json:"node"`
	Healthy bool   `json:"healthy"`
	Error   string `json:"error,omitempty"`
}

// Problem is an error that concerns one item of a call that covers many.
type Problem struct {
	// Name is the volume's, the snapshot's, the plugin's or the workload's.
	Name  string `json:"name"`
	Error string `json:"error"`
	// Err is the error itself, for [errors.Is] and [volume.Remedies]. Package client
	// restores it too.
	Err error `json:"-"`
}
