package record

import (
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
)

// Phase says whether a volume or a snapshot is being made, exists, or is being removed.
type Phase string

// The phases.
const (
	Creating Phase = "creating"
	Ready    Phase = "ready"
	Deleting Phase = "deleting"
)

// Volume is the catalog's record of a volume.
type Volume struct {
	volume.Volume `json:"volume"`
	Plugin        string `json:"plugin"`
	Class         string `json:"class,omitempty"`
	Phase         Phase  `json:"phase"`
	// Actor finishes a creation, a deletion or a growth that is under way.
	Actor   Actor `json:"actor,omitzero"`
	Owned   bool  `json:"owned,omitempty"`
	Inline  bool  `json:"inline,omitempty"`
	Missing bool  `json:"missing,omitempty"`
	// LocalTo is the only node that can reach the volume, if there is one.
	LocalTo string `json:"local_to,omitempty"`
	// Aliases are the keys that reserve the volume's handle and identity.
	Aliases  []string      `json:"aliases,omitempty"`
	Request  Request       `json:"request,omitzero"`
	Defaults ClaimDefaults `json:"defaults,omitzero"`
	Created  time.Time     `json:"created"`

	// FromSnapshot and FromClone are kept until the volume is ready, to replay
	// Provision.
	FromSnapshot *volume.Snapshot `json:"from_snapshot,omitempty"`
	FromClone    *volume.Volume   `json:"from_clone,omitempty"`

	Contents Contents `json:"contents"`
	// Tenure and FormatEpoch are those of the device and the hold under which an
	// unfinished format began.
	Tenure      string `json:"tenure,omitempty"`
	FormatEpoch uint64 `json:"format_epoch,omitempty"`
	// Repair says why the volume needs repair, if it does.
	Repair string `json:"repair,omitempty"`

	// Asked is the size last asked for, which the backend may have rounded up.
	Asked int64 `json:"asked,omitempty"`
	// Growing is set until the backend and the filesystem both have size Asked.
	Growing bool `json:"growing,omitempty"`
	// Behind says that a node must still grow the filesystem to Size.
	Behind bool `json:"behind,omitempty"`
	// Error is the last failure of the work that Actor has to finish.
	Error string `json:"error,omitempty"`

	Epoch uint64 `json:"epoch,omitempty"`
	// Holds has the nodes that may have the volume attached, by name.
	Holds map[string]Hold `json:"holds,omitempty"`
}

// Actor is a node, and the root that it works in.
type Actor struct {
	Node string `json:"node"`
	Root string `json:"root"`
}

// Contents is what the record knows of a volume's contents.
type Contents string

// The states of the contents. Only Blank and Formatting can lead to a format.
const (
	Blank      Contents = "blank"
	Formatting Contents = "formatting"
	Formatted  Contents = "formatted"
	Wiping     Contents = "wiping"
)

// Request is the call that made a record, before its class was applied.
type Request struct {
	Class         string        `json:"class,omitempty"`
	Plugin        string        `json:"plugin,omitempty"`
	Size          int64         `json:"size,omitempty"`
	Spec          volume.Spec   `json:"spec,omitzero"`
	Defaults      ClaimDefaults `json:"defaults,omitzero"`
	FromSnapshot  string        `json:"from_snapshot,omitempty"`
	Clone         string        `json:"clone,omitempty"`
	Handle        string        `json:"handle,omitempty"`
	Own           bool          `json:"own,omitempty"`
	FormatIfBlank bool          `json:"format_if_blank,omitempty"`
}

// ClaimDefaults apply to the claims that do not say otherwise.
type ClaimDefaults struct {
	SubPath string        `json:"sub_path,omitempty"`
	Owner   *volume.Owner `json:"owner,omitempty"`
	Mode    *uint32       `json:"mode,omitempty"`
}

// Hold is a node's right to a volume, with what it takes to fence that node.
type Hold struct {
	Root       string            `json:"root"`
	Epoch      uint64            `json:"epoch"`
	ReadOnly   bool              `json:"read_only,omitempty"`
	NodeID     string            `json:"node_id,omitempty"`
	Attachment volume.Attachment `json:"attachment,omitzero"`
	Device     volume.Device     `json:"device,omitzero"`
	// Attaching says that a call of Attach may be on its way to the backend.
	Attaching bool `json:"attaching,omitempty"`
	// Evicted says that another node has begun to fence the holder.
	Evicted bool `json:"evicted,omitempty"`
}

// Snapshot is the catalog's record of a snapshot.
type Snapshot struct {
	volume.Snapshot `json:"snapshot"`
	Plugin          string `json:"plugin"`
	Phase           Phase  `json:"phase"`
	Actor           Actor  `json:"actor,omitzero"`
	LocalTo         string `json:"local_to,omitempty"`
	// Quiesced says that the source's filesystem was frozen, or quiesced itself.
	Quiesced bool `json:"quiesced,omitempty"`
	// Defaults and Behind are the source's, for the volumes restored from it.
	Defaults ClaimDefaults `json:"defaults,omitzero"`
	Behind   bool          `json:"behind,omitempty"`
	Created  time.Time     `json:"created"`
}

// Member is what a node's agent last said of its plugins.
type Member struct {
	Plugins []PluginHealth `json:"plugins"`
}

// PluginHealth is one plugin's health. Error is empty if it is well.
type PluginHealth struct {
	Name  string `json:"name"`
	Error string `json:"error,omitempty"`
}

// Receipt is a copy of a catalog record in a file of its own, from which lost
// state is rebuilt where the backend has no tags. An empty one says that the
// volume was forgotten, so that its tags no longer count.
type Receipt struct {
	Volume   *Volume   `json:"volume,omitempty"`
	Snapshot *Snapshot `json:"snapshot,omitempty"`
}

// Origin is the content of [volume.Tags.Origin].
type Origin struct {
	Root string `json:"root"`
	// Node is a digest of the node's name.
	Node   string            `json:"node"`
	Block  bool              `json:"block,omitempty"`
	Access volume.AccessMode `json:"access,omitempty"`
}
