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
	Extensible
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
	Aliases  []string          `json:"aliases,omitempty"`
	Request  Request           `json:"request,omitzero"`
	Defaults ClaimDefaults     `json:"defaults,omitzero"`
	Created  time.Time         `json:"created"`
	Labels   map[string]string `json:"labels,omitempty"`
	Policy   Policy            `json:"policy,omitzero"`
	Deleted  *Deleted          `json:"deleted,omitempty"`
	// FormerName is the name that it was last renamed from.
	FormerName string `json:"former_name,omitempty"`
	// Named is when it last got a name or new storage, as [Origin] has it, or 0 if never since it was made.
	Named int64 `json:"named,omitempty"`
	// Updated says that its settings no longer follow from Request.
	Updated bool `json:"updated,omitempty"`
	// Unmirrored says that its receipt or its tags may lack its last change of name, settings or storage.
	Unmirrored bool `json:"unmirrored,omitempty"`
	// ScratchOf is the only root that may claim the volume, and destroys it after its last claim.
	ScratchOf string `json:"scratch_of,omitempty"`
	// SizeNotEnforced and Ephemeral are what the plugin said of itself, for display.
	SizeNotEnforced bool `json:"size_not_enforced,omitempty"`
	Ephemeral       bool `json:"ephemeral,omitempty"`
	// Maker is the node that made the record, and LastHolder the last to hold the volume.
	Maker      string `json:"maker,omitempty"`
	LastHolder string `json:"last_holder,omitempty"`

	// FromSnapshot and FromClone are kept until the volume is ready, to replay
	// Provision.
	FromSnapshot *volume.Snapshot `json:"from_snapshot,omitempty"`
	FromClone    *volume.Volume   `json:"from_clone,omitempty"`
	// Accepted says that the backend goes on with the creation by itself, and
	// that a copy no longer depends on its source.
	Accepted bool `json:"accepted,omitempty"`
	// Copies has the ids of the accepted clones of this volume, some of which may have finished.
	Copies []string `json:"copies,omitempty"`
	// Discarded says that the volume being deleted was never ready.
	Discarded bool `json:"discarded,omitempty"`

	Contents Contents `json:"contents"`
	// Fresh says that the backend was asked for an empty volume, and that nobody
	// has yet looked whether it gave one.
	Fresh bool `json:"fresh,omitempty"`
	// Tenure and FormatEpoch are those of the device and the hold under which an
	// unfinished format began.
	Tenure      string `json:"tenure,omitempty"`
	FormatEpoch uint64 `json:"format_epoch,omitempty"`
	// Repair says why the volume needs repair, if it does.
	Repair string `json:"repair,omitempty"`
	// Repairing says that a repair has begun and not ended.
	Repairing bool `json:"repairing,omitempty"`
	// Rekey is an unfinished change of the layer's secret.
	Rekey *Rekey `json:"rekey,omitempty"`

	// Asked is the size last asked for, which the backend may have rounded up.
	Asked int64 `json:"asked,omitempty"`
	// Growing is set until the backend and the filesystem both have size Asked.
	Growing bool `json:"growing,omitempty"`
	// Behind says that a node must still grow the filesystem to Size.
	Behind bool `json:"behind,omitempty"`
	// Filled says that the filesystem is known to fill its disk, unless it is Behind.
	Filled bool `json:"filled,omitempty"`
	// Error is the last failure of the work that Actor has to finish, or why it was given up.
	Error    string   `json:"error,omitempty"`
	Attempts Attempts `json:"attempts,omitzero"`

	Epoch uint64 `json:"epoch,omitempty"`
	// Holds has the nodes that may have the volume attached, by name.
	Holds map[string]Hold `json:"holds,omitempty"`
}

// Attempts says how the tries at a record's unfinished work have gone. It counts
// only while the record has an Error.
type Attempts struct {
	// Failures counts the errors that did not say to try again.
	Failures int `json:"failures,omitempty"`
	// Stalled work is taken further only on request.
	Stalled bool `json:"stalled,omitempty"`
	// Remedies are those that the record's Error names.
	Remedies []volume.Remedy `json:"remedies,omitempty"`
}

// Rekey has the references of two secrets. The volume's own is From until To is known to open it.
type Rekey struct {
	From string `json:"from"`
	To   string `json:"to"`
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
	Class         string            `json:"class,omitempty"`
	Plugin        string            `json:"plugin,omitempty"`
	Size          int64             `json:"size,omitempty"`
	Spec          volume.Spec       `json:"spec,omitzero"`
	Defaults      ClaimDefaults     `json:"defaults,omitzero"`
	FromSnapshot  string            `json:"from_snapshot,omitempty"`
	Clone         string            `json:"clone,omitempty"`
	Handle        string            `json:"handle,omitempty"`
	Own           bool              `json:"own,omitempty"`
	FormatIfBlank bool              `json:"format_if_blank,omitempty"`
	Labels        map[string]string `json:"labels,omitempty"`
	Scratch       bool              `json:"scratch,omitempty"`
	Policy        Policy            `json:"policy,omitzero"`
	FromFile      bool              `json:"from_file,omitempty"`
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
	Extensible
	volume.Snapshot `json:"snapshot"`
	Plugin          string `json:"plugin"`
	Phase           Phase  `json:"phase"`
	Actor           Actor  `json:"actor,omitzero"`
	LocalTo         string `json:"local_to,omitempty"`
	// Quiesced says that the source's filesystem was frozen, or quiesced itself.
	Quiesced bool `json:"quiesced,omitempty"`
	// Defaults, Behind and Fresh are the source's, for the volumes restored from it.
	Defaults ClaimDefaults `json:"defaults,omitzero"`
	Behind   bool          `json:"behind,omitempty"`
	Fresh    bool          `json:"fresh,omitempty"`
	Created  time.Time     `json:"created"`
	// Scheduled says that an agent took it, and may prune it.
	Scheduled bool `json:"scheduled,omitempty"`
	// Parameters go with every repeat of the call.
	Parameters map[string]string `json:"parameters,omitempty"`
	Error      string            `json:"error,omitempty"`
	Attempts   Attempts          `json:"attempts,omitzero"`
}

// Member is what a node's agent last said of its plugins.
type Member struct {
	Plugins []PluginHealth `json:"plugins"`
	// Format is the newest that the agent can read. The first release leaves it out.
	Format int `json:"format,omitempty"`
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

// TakeStorage makes the record stand for another's backend volume, with what is known of its contents.
func (v *Volume) TakeStorage(from *Volume) {
	v.Plugin, v.LocalTo, v.Aliases, v.Owned, v.Missing = from.Plugin, from.LocalTo, from.Aliases, from.Owned, from.Missing
	v.Handle, v.Identity, v.Size, v.Asked, v.Context, v.Topology, v.Tags = from.Handle, from.Identity, from.Size, from.Asked, from.Context, from.Topology, from.Tags
	v.Contents, v.Fresh, v.Quiesced, v.Repair, v.Behind, v.Filled = from.Contents, from.Fresh, from.Quiesced, from.Repair, from.Behind, from.Filled
	v.SizeNotEnforced, v.Copies, v.Tenure, v.FormatEpoch, v.Error = from.SizeNotEnforced, from.Copies, "", 0, ""
}

// Learn copies what the backend said of a volume into its record, and derives
// its aliases. Root is the id of the root that asked.
func (v *Volume) Learn(found volume.Volume, root string) {
	v.Handle, v.Identity, v.Size, v.Context, v.Topology = found.Handle, found.Identity, found.Size, found.Context, found.Topology
	v.Aliases = AliasKeys(v.Plugin, v.LocalTo != "", root, found)
}

// Layered reports whether the volume has a layer.
func (v *Volume) Layered() bool { return v.Layer.Name != "" }

// Temporary reports whether the record goes with the volume's last claim.
func (v *Volume) Temporary() bool { return v.Inline || v.ScratchOf != "" }

// CheckReady refuses a volume that is being made or removed.
func (v *Volume) CheckReady() error {
	switch v.Phase {
	case Ready:
		if v.Deleted != nil {
			return volume.Errorf(volume.ErrConflict, "it was deleted, and is only kept for a time: to use it, %v", volume.DoUndelete.On(v.Name))
		}
	case Creating:
		return volume.Errorf(volume.ErrUnavailable, "node %s has not finished creating it: repeat the create or %v there, or %v",
			v.Actor.Node, volume.DoRecover.Here(), volume.DoCancel.On(v.Name))
	case Deleting:
		return volume.Errorf(volume.ErrConflict, "it is being deleted: %v to finish that, or %v", volume.DoDelete.On(v.Name), volume.DoCancel.On(v.Name))
	}
	return nil
}

// CheckStill fails with [volume.ErrFenced] if the claims that were made under an
// earlier record no longer fit. Those of a drained node outlast its hold.
func (v *Volume) CheckStill(was *Volume) error {
	switch {
	case v.ID != was.ID:
		return volume.Errorf(volume.ErrFenced, "another node removed it from the catalog")
	case v.Name != was.Name:
		return volume.Errorf(volume.ErrFenced, "another node deleted it, or renamed it to %s", v.Name)
	case v.Plugin != was.Plugin:
		return volume.Errorf(volume.ErrFenced, "another node moved it to plugin %s", v.Plugin)
	case v.Access != was.Access:
		return volume.Errorf(volume.ErrFenced, "another node changed its access mode to %s", v.Access)
	}
	return nil
}

// CheckNotWiping refuses a volume whose contents are half erased.
func (v *Volume) CheckNotWiping() error {
	if v.Contents == Wiping {
		return volume.Errorf(volume.ErrNeedsRepair, "a wipe was interrupted: %v to finish it, or %v", volume.DoWipe.On(v.Name), volume.DoCancel.On(v.Name))
	}
	return nil
}
