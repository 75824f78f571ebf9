package volume

import "log/slog"

// Volume describes one backend volume. The manager stores it and hands it to
// every call. From a Volume that a plugin returns, the manager keeps Handle,
// Identity, Size, Context, Topology and Tags.
type Volume struct {
	// ID is the manager's id for the volume. It is a UUID and never changes.
	ID string `json:"id"`
	// Name passes [CheckName].
	Name string `json:"name"`
	Spec

	// Handle is the backend's canonical name for the volume. It is free text:
	// never make a path under the root from it.
	Handle string `json:"handle,omitempty"`
	// Identity is equal for two handles, of any plugin, exactly when they lead
	// to the same storage. A plugin with only one handle per volume may leave
	// it empty.
	Identity string `json:"identity,omitempty"`
	// Size is the size in bytes that the backend really gave; 0 if unknown.
	Size int64 `json:"size,omitempty"`
	// Context is the plugin's own. It is stored, so it holds no secret.
	Context map[string]string `json:"context,omitempty"`
	// Topology lists the places that can reach the volume; empty for all.
	Topology []Topology `json:"topology,omitempty"`
	// Quiesced says that the volume is a copy of a frozen filesystem and is
	// never written to, so its journal holds nothing to replay.
	Quiesced bool `json:"quiesced,omitempty"`
	// Tags are those that the backend volume carries, if Berth made it.
	Tags Tags `json:"tags,omitzero"`
}

// Spec says how a volume is used. Access, MountOptions, Secrets and the layer's
// secret can be updated later. The rest is fixed when the volume is made or
// imported.
type Spec struct {
	// Block makes it a raw block volume, which is never formatted.
	Block bool `json:"block,omitempty"`
	// FS is the filesystem type. Empty leaves it to the plugin.
	FS     string     `json:"fs,omitempty"`
	Access AccessMode `json:"access,omitempty"`
	// MountOptions are applied or refused, and never dropped in silence.
	MountOptions MountOptions `json:"mount_options,omitempty"`
	MkfsOptions  []string     `json:"mkfs_options,omitempty"`
	// Parameters are the plugin's, with names spelled as in [Info.Parameters].
	Parameters map[string]string `json:"parameters,omitempty"`
	Secrets    SecretRefs        `json:"secrets,omitzero"`
	// Layer, if set, stands between the plugin's device and the filesystem. The requests
	// of a [Formatter], a [Repairer], a [DeviceMounter] and a [NodeExpander] may then
	// have the layer's device in place of the plugin's own.
	Layer LayerSpec `json:"layer,omitzero"`
}

// MountOptions holds one mount option per entry. Options can carry passwords,
// so they print and log as a placeholder.
type MountOptions []string

// String hides the options.
func (MountOptions) String() string { return redacted }

// GoString hides the options.
func (MountOptions) GoString() string { return redacted }

// LogValue hides the options.
func (MountOptions) LogValue() slog.Value { return slog.StringValue(redacted) }

// Tags mark a backend volume or snapshot as made by Berth. A plugin stores them
// at the backend, if it can, and returns them unchanged from List and Validate.
type Tags struct {
	// Token is a UUID that is recorded before the first attempt, so that a
	// retry finds what that attempt made.
	Token string `json:"token"`
	// Name is the volume's or the snapshot's name.
	Name string `json:"name"`
	// Origin is what the manager needs to rebuild lost state: opaque ASCII of
	// at most 255 bytes.
	Origin string `json:"origin,omitempty"`
}

// Topology is a place, as segments such as {"zone": "a", "rack": "3"}.
type Topology map[string]string

// Contains reports whether a node with the given topology lies in t.
func (t Topology) Contains(node Topology) bool {
	for key, value := range t {
		if node[key] != value {
			return false
		}
	}
	return true
}
