package manager

import (
	"time"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/util/sparse"
)

// ProvisionRequest is the argument of [Manager.Provision].
type ProvisionRequest struct {
	Name string `json:"name"`
	// Class and Plugin may both be empty, for the default or the source's.
	Class  string `json:"class,omitempty"`
	Plugin string `json:"plugin,omitempty"`
	// Size is in bytes. It defaults to the source's, else to the class's.
	Size int64 `json:"size,omitempty"`
	Options
	// FromSnapshot or Clone names a snapshot or a volume to copy.
	FromSnapshot string `json:"from_snapshot,omitempty"`
	Clone        string `json:"clone,omitempty"`
	// FromImage gives the volume its contents, as a raw disk image no larger than Size.
	// The name must then be free.
	FromImage sparse.Image `json:"-"`
	// CheckBackend first searches the backend for an untracked volume of this
	// name. One that is found is refused with the way to import it, or imported
	// if [Options.Adopt] is set.
	CheckBackend bool `json:"check_backend,omitempty"`
}

// ImportRequest is the argument of [Manager.Import].
type ImportRequest struct {
	Name   string `json:"name"`
	Class  string `json:"class,omitempty"`
	Plugin string `json:"plugin,omitempty"`
	Handle string `json:"handle"`
	Options
	// Size, Context and Topology serve where the backend does not tell them.
	Size     int64             `json:"size,omitempty"`
	Context  map[string]string `json:"context,omitempty"`
	Topology []volume.Topology `json:"topology,omitempty"`
	// FormatIfBlank allows a format, if the device proves to be blank.
	FormatIfBlank bool `json:"format_if_blank,omitempty"`
	// Own allows Delete to destroy the volume.
	Own bool `json:"own,omitempty"`
	// DryRun checks everything and records nothing.
	DryRun bool `json:"dry_run,omitempty"`
	// NoValidate accepts a volume that the backend has, although it does not
	// confirm that the volume can be used as the options say.
	NoValidate bool `json:"no_validate,omitempty"`
}

// UpdateRequest is the argument of [Manager.Update]. A field that is nil or
// empty leaves its setting as it is, and any other replaces it.
type UpdateRequest struct {
	Volume       string             `json:"volume"`
	MountOptions *[]string          `json:"mount_options,omitempty"`
	Secrets      *volume.SecretRefs `json:"secrets,omitempty"`
	Context      map[string]string  `json:"context,omitzero"`
	Access       volume.AccessMode  `json:"access,omitempty"`
	SubPath      *string            `json:"sub_path,omitempty"`
	Owner        *volume.Owner      `json:"owner,omitempty"`
	Mode         *uint32            `json:"mode,omitempty"`
	// Labels are added to the volume's. One with an empty value is removed.
	Labels map[string]string `json:"labels,omitempty"`
	// Policy replaces the whole policy. Protect changes that one setting, and wins if
	// both are given.
	Policy  *Policy `json:"policy,omitempty"`
	Protect *bool   `json:"protect,omitempty"`
	// Layer changes the secret that opens the volume's layer, and must have that layer's
	// name. This takes effect at once, before the other changes. Snapshots keep the
	// secret of their own time.
	Layer volume.LayerSpec `json:"layer,omitzero"`
	// OnlyIfUnused refuses to change a volume that is in use.
	OnlyIfUnused bool `json:"only_if_unused,omitempty"`
}

// CancelRequest is the argument of [Manager.Cancel].
type CancelRequest struct {
	Volume string `json:"volume"`
}

// CancelResult is the result of [Manager.Cancel].
type CancelResult struct {
	// Cancelled is empty if there was no unfinished work.
	Cancelled []Operation `json:"cancelled,omitempty"`
	// Left says, for people, what that work leaves behind.
	Left string `json:"left,omitempty"`
	// Volume is nil if it no longer has a record.
	Volume *Volume `json:"volume,omitempty"`
}

// SetUpRequest is the argument of [Manager.SetUp].
type SetUpRequest struct {
	Volume   string `json:"volume"`
	Workload string `json:"workload"`
	// Name tells a workload's claims of one volume apart. It defaults to Volume.
	Name string `json:"name,omitempty"`
	// Target is an absolute path to mount at, in place of one under the root.
	// It is made if missing, and must be empty.
	Target string `json:"target,omitempty"`
	volume.MountSpec
	// MountOptions stand in for the volume's own until its last claim on this node is released.
	// If it has claims already, they must be those that it is mounted with, or none.
	MountOptions volume.MountOptions `json:"mount_options,omitempty"`
	Labels       map[string]string   `json:"labels,omitempty"`
	Until        Lifetime            `json:"until,omitempty"`
	// PID is the process of an [UntilExit] claim, in the manager's PID namespace.
	PID int `json:"pid,omitempty"`
	// TakeOver takes the volume from another node, fencing that node first.
	TakeOver bool `json:"take_over,omitempty"`
	// Force is as [DetachRequest.Force], for TakeOver.
	Force bool `json:"force,omitempty"`
	// Inline describes an existing backend volume, which gets a record named
	// Volume until its last claim is released. It is never deleted.
	Inline *ImportRequest `json:"inline,omitempty"`
	// Scratch describes a volume that is made for the claim, and destroyed after its
	// last claim. Volume may then be empty, for a name made of Workload and Name.
	Scratch *ProvisionRequest `json:"scratch,omitempty"`
}

// SyncRequest is the argument of [Manager.Sync]. Its scope is this node's claims of
// Workload, or those that have Labels, or those with both. One of the two is required.
type SyncRequest struct {
	Workload string            `json:"workload,omitempty"`
	Labels   map[string]string `json:"labels,omitempty"`
	// Claims are all that are wanted in the scope. Each gets the scope's workload and labels.
	Claims []SetUpRequest `json:"claims"`
}

// SyncResult is the result of [Manager.Sync].
type SyncResult struct {
	// Mounts has one entry for each of the request's claims, in their order. It is
	// zero for the claims of a workload in Failed.
	Mounts []volume.Mount `json:"mounts"`
	// Made counts the claims that are new.
	Made int `json:"made"`
	ReleaseResult
	// Failed names each workload that lacks a wanted claim, or still has an unwanted
	// one.
	Failed []Problem `json:"failed,omitempty"`
}

// TearDownRequest is the argument of [Manager.TearDown].
type TearDownRequest struct {
	// Volume may be empty, for all of the workload's volumes.
	Volume   string `json:"volume,omitempty"`
	Workload string `json:"workload"`
	// Name may be empty, for all of the workload's claims of the volume.
	Name string `json:"name,omitempty"`
	// Wait keeps trying until the release is complete or the context ends.
	Wait bool `json:"wait,omitempty"`
}

// ReleaseResult is the result of [Manager.TearDown] and [Manager.Drain].
type ReleaseResult struct {
	// Released counts the claims that were released.
	Released int `json:"released"`
	// Unmounted counts the volumes that a [DrainRequest.KeepClaims] took down.
	Unmounted int `json:"unmounted,omitempty"`
	// Releasing lists the volumes left in [StateReleasing], each with its
	// holders or the backend's error.
	Releasing []Problem `json:"releasing,omitempty"`
}

// DrainRequest is the argument of [Manager.Drain].
type DrainRequest struct {
	// KeepClaims unmounts and detaches everything but keeps the claims, for
	// Recover to restore. It suits a shutdown.
	KeepClaims bool `json:"keep_claims,omitempty"`
	// Wait is as [TearDownRequest.Wait].
	Wait bool `json:"wait,omitempty"`
}

// DeleteRequest is the argument of [Manager.Delete].
type DeleteRequest struct {
	Volume string `json:"volume"`
	// ID, if set, spares a volume that has the name but not this id.
	ID string `json:"id,omitempty"`
	// OnlyIfOurs refuses, in a cluster, a volume that this node neither made nor
	// used last, with [volume.ErrConflict].
	OnlyIfOurs bool `json:"only_if_ours,omitempty"`
	// Reclaim says that a container engine or an orchestrator is cleaning up, and no
	// person asked. A volume with [Policy.Retain] is then left as it is.
	Reclaim bool `json:"reclaim,omitempty"`
}

// DeleteResult is the result of [Manager.Delete] and [Manager.DeleteSnapshot].
type DeleteResult struct {
	// Existed is false if there was no such record.
	Existed bool `json:"existed"`
	// Kept says that only the record was dropped, as the plugin cannot delete
	// or the request asked for that.
	Kept   bool   `json:"kept,omitempty"`
	Handle string `json:"handle,omitempty"`
	// Retained says that [Policy.Retain] kept both the volume and its record.
	Retained bool `json:"retained,omitempty"`
	// KeptUntil is when the volume will be destroyed, by [Policy.KeepDeleted].
	KeptUntil time.Time `json:"kept_until,omitzero"`
}

// ForgetRequest is the argument of [Manager.Forget].
type ForgetRequest struct {
	Volume string `json:"volume"`
	// Force releases the volume's claims, and drops the record even if
	// something cannot be undone.
	Force bool `json:"force,omitempty"`
	// OnlyIfOurs is as in [DeleteRequest].
	OnlyIfOurs bool `json:"only_if_ours,omitempty"`
}

// ForgetResult is the result of [Manager.Forget].
type ForgetResult struct {
	// Existed is false if there was no such record.
	Existed bool   `json:"existed"`
	Handle  string `json:"handle,omitempty"`
	// Abandoned lists, for people, what Force left in place.
	Abandoned []string `json:"abandoned,omitempty"`
	// Import brings the volume back. It lacks the mount options, which may hold a
	// password; MountOptionCount says how many there were.
	Import           *ImportRequest `json:"import,omitempty"`
	MountOptionCount int            `json:"mount_option_count,omitempty"`
}

// WipeRequest is the argument of [Manager.Wipe].
type WipeRequest struct {
	Volume string `json:"volume"`
}

// RepairRequest is the argument of [Manager.Repair].
type RepairRequest struct {
	Volume string `json:"volume"`
}

// RepairResult is the result of [Manager.Repair].
type RepairResult struct {
	// Report is what the filesystem's checker said.
	Report string `json:"report"`
	// Unchecked says that no checker ran, as the volume has not been formatted yet.
	Unchecked bool `json:"unchecked,omitempty"`
}

// ExpandRequest is the argument of [Manager.Expand].
type ExpandRequest struct {
	Volume string `json:"volume"`
	// Size is the new size in bytes.
	Size int64 `json:"size"`
}

// DetachRequest is the argument of [Manager.Detach].
type DetachRequest struct {
	Volume string `json:"volume"`
	Node   string `json:"node"`
	// Force goes ahead although the plugin cannot fence, or although the node's
	// agent is alive and has claims.
	Force bool `json:"force,omitempty"`
}

// CreateSnapshotRequest is the argument of [Manager.CreateSnapshot].
type CreateSnapshotRequest struct {
	Volume string `json:"volume"`
	Name   string `json:"name"`
	// Parameters go to the plugin, which must have [volume.Info.AnySnapshotParameter].
	Parameters map[string]string `json:"parameters,omitempty"`
	// NoFreeze only flushes the filesystem, for a backend that freezes it itself.
	NoFreeze bool `json:"no_freeze,omitempty"`
}

// DeleteSnapshotRequest is the argument of [Manager.DeleteSnapshot].
type DeleteSnapshotRequest struct {
	Name string `json:"name"`
	// ID, if set, spares a snapshot that has the name but not this id.
	ID string `json:"id,omitempty"`
	// Forget drops the record and leaves the backend alone.
	Forget bool `json:"forget,omitempty"`
}

// RecoverRequest is the argument of [Manager.Recover].
type RecoverRequest struct{}

// RecoverResult is the result of [Manager.Recover].
type RecoverResult struct {
	// Volumes counts the volumes that were in use or had unfinished work.
	Volumes int `json:"volumes"`
	// Failed lists what could not be brought to its wanted state.
	Failed []Problem `json:"failed,omitempty"`
	// Releasing is as [ReleaseResult.Releasing].
	Releasing []Problem `json:"releasing,omitempty"`
	// Lost lists the volumes that another node took, whose claims were dropped.
	Lost []Problem `json:"lost,omitempty"`
	// Stalled lists the volumes with work that waits for a person, and those that
	// only a later release can act on. They are no failure of the recovery.
	Stalled []Problem `json:"stalled,omitempty"`
	// Leftovers are paths under the root that no record knows and that hold
	// files or a mount. They are left alone.
	Leftovers []string `json:"leftovers,omitempty"`
}

// RebuildResult is the result of [Rebuild].
type RebuildResult struct {
	// KeptAside is the path of the old state file, if there was one.
	KeptAside string `json:"kept_aside,omitempty"`
	Volumes   int    `json:"volumes"`
	Snapshots int    `json:"snapshots"`
	Claims    int    `json:"claims"`
	// Warnings say, for people, what could not be rebuilt.
	Warnings []string `json:"warnings,omitempty"`
	// Remedies are the ways out that the warnings name.
	Remedies []volume.Remedy `json:"remedies,omitempty"`
}

// JoinResult is the result of [Join].
type JoinResult struct {
	// Volumes and Snapshots count the records that were moved.
	Volumes   int `json:"volumes"`
	Snapshots int `json:"snapshots"`
}
