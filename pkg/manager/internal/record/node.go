package record

import (
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Rung is a place on the ladder.
type Rung int

// The rungs. Owned is this node's [Hold] in the catalog.
const (
	Ground Rung = iota
	Owned
	Attached
	Connected
	Mounted
)

// Node is this node's record of a volume.
type Node struct {
	Extensible
	// Volume is a copy of the catalog's record, so that a mounted volume can be
	// claimed and released without the catalog.
	Volume Volume `json:"volume"`
	Boot   string `json:"boot"`

	// Top is the highest rung that may be in effect, and Sure the highest that
	// is known to be. Undoing says that Top's undo has begun.
	Top     Rung `json:"top"`
	Sure    Rung `json:"sure"`
	Undoing bool `json:"undoing,omitempty"`
	// Taken lists the rungs up to Top that the plugin had a step for, so that one
	// whose undo it has lost since is not skipped.
	Taken []Rung `json:"taken,omitempty"`
	// Step is the plugin call last begun and not finished.
	Step  string    `json:"step,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Unbound says that the claims may not be mounted, as after a reboot.
	Unbound bool `json:"unbound,omitempty"`
	// Drained says that they were unmounted on purpose, and stay so until a recovery.
	Drained bool `json:"drained,omitempty"`
	Frozen  bool `json:"frozen,omitempty"`

	Epoch    uint64 `json:"epoch,omitempty"`
	NodeID   string `json:"node_id,omitempty"`
	ReadOnly bool   `json:"read_only,omitempty"`
	// Label is the SELinux context of the global mount.
	Label string `json:"label,omitempty"`
	// MountOptions are those of the first claim, which Volume then has in place of its own.
	MountOptions volume.MountOptions `json:"mount_options,omitempty"`
	// LastUser is the workload whose claim went last. Writer is the last to
	// write, where only one may.
	LastUser   string             `json:"last_user,omitempty"`
	Writer     string             `json:"writer,omitempty"`
	Attachment volume.Attachment  `json:"attachment,omitzero"`
	Device     volume.Device      `json:"device,omitzero"`
	Global     volume.GlobalMount `json:"global,omitzero"`
	// Opened says that the volume's layer may be open, and Above is its device. It
	// lies on Device, and so is closed on the way down from Connected.
	Opened bool          `json:"opened,omitempty"`
	Above  volume.Device `json:"above,omitzero"`

	// Lost says how another node took the volume, until it is claimed again.
	Lost      string `json:"lost,omitempty"`
	LastError string `json:"last_error,omitempty"`
	// Remedies are those that LastError names.
	Remedies []volume.Remedy `json:"remedies,omitempty"`
}

// TopDevice returns the device that has the volume's contents: its layer's, if it has one.
func (n *Node) TopDevice() volume.Device {
	if n.Volume.Layered() {
		return n.Above
	}
	return n.Device
}

// HeldKey returns the key that says that the volume is on the ladder.
func (n *Node) HeldKey() string { return Held + n.Volume.Plugin + "/" + n.Volume.Name }

// The values of a claim's Until that end it by themselves.
const (
	UntilReboot = "reboot"
	UntilExit   = "exit"
)

// Claim is the record of one claim on this node.
type Claim struct {
	Extensible
	Volume   string `json:"volume"`
	Workload string `json:"workload"`
	Name     string `json:"name"`
	Path     string `json:"path"`
	// Target says that the caller chose Path.
	Target bool `json:"target,omitempty"`
	// Made is Path or its highest ancestor that Berth makes, if any.
	Made   string            `json:"made,omitempty"`
	Spec   volume.MountSpec  `json:"spec,omitzero"`
	Labels map[string]string `json:"labels,omitempty"`
	Until  string            `json:"until,omitempty"`
	// MountOptions, if any, are what the global mount must have.
	MountOptions volume.MountOptions `json:"mount_options,omitempty"`
	// PID and Started, in clock ticks since boot, identify the claim's process.
	PID     int    `json:"pid,omitempty"`
	Started uint64 `json:"started,omitempty"`
	// Released says that the claim is over, but Path may still be mounted.
	Released bool `json:"released,omitempty"`
	// Guessed says that the claim was rebuilt from a live mount.
	Guessed bool      `json:"guessed,omitempty"`
	Created time.Time `json:"created"`
}

// Key returns the claim's key.
func (c *Claim) Key() string { return Claims + c.Volume + "/" + c.Workload + "/" + c.Name }

// WorkloadKey returns the key that finds the claim by its workload.
func (c *Claim) WorkloadKey() string { return Workloads + c.Workload + "/" + c.Volume + "/" + c.Name }
