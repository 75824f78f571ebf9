package volume

import "context"

// Preparer checks and completes a spec before anything is recorded or made.
type Preparer interface {
	// Prepare returns the spec to store, with defaults filled in, or refuses it
	// with [ErrInvalid] or [ErrUnsupported]. It changes nothing.
	Prepare(context.Context, PrepareRequest) (Spec, error)
}

// PrepareRequest is the argument of [Preparer.Prepare].
type PrepareRequest struct {
	Name string
	Spec Spec
	// Size is the size asked for. It is 0 for an import, and for a copy that has none.
	Size int64
	// Blank says that the volume may come to be formatted. It is false for a
	// clone, a restore, and an import that does not allow formatting.
	Blank bool
}

// Provisioner makes backend volumes.
type Provisioner interface {
	// Provision makes a volume of at least the size asked for, and returns once
	// it is durable and ready. Without a source it reads as zeros. With one it
	// holds what the source held, and no later write to either reaches the other.
	// A repeat with the same token returns the same volume, finishing it if need
	// be. Another token never gets that volume, even under the same name.
	//
	// An error of class [ErrInvalid], [ErrUnsupported], [ErrNotFound] or
	// [ErrNoSpace] from a plugin that cannot delete by token says that no
	// volume has the token, unless it comes with a volume. That one is unfit,
	// and the manager deletes it if no other record has it.
	Provision(context.Context, ProvisionRequest) (Volume, error)
}

// ProvisionRequest is the argument of [Provisioner.Provision].
type ProvisionRequest struct {
	Tags Tags
	Size int64
	Spec Spec
	// At most one of Snapshot and Clone is set: the contents to start from.
	// Size is then no less than the source's. For a plugin that is no [Connector],
	// it may be zero if the source was imported without a size.
	Snapshot *Snapshot
	Clone    *Volume
	// CloneDevice is Clone's device, if it is connected on this node.
	CloneDevice Device
	// NoWait lets Provision return [ErrInProgress] in place of waiting for a long
	// copy, once later writes to the source can no longer reach that copy. The
	// manager then thaws the source, and repeats the call until it succeeds.
	NoWait bool
}

// Deleter destroys backend volumes.
type Deleter interface {
	// Delete destroys the volume; one that is already gone is a success. It
	// refuses with [ErrInUse] or [ErrConflict] a volume that a node has connected,
	// or a local one that is mounted.
	// [ErrInUse], [ErrConflict] and [ErrInvalid] say that it is intact.
	//
	// Volume.Handle is empty after a Provision that gave no result. Delete then
	// removes whatever has Volume.Tags.Token, however incomplete. A plugin that
	// cannot search by token returns [ErrUnsupported], and the manager replays
	// Provision to learn the handle.
	Delete(context.Context, DeleteRequest) error
}

// DeleteRequest is the argument of [Deleter.Delete].
type DeleteRequest struct{ Volume Volume }

// Validator looks up an existing volume, for import and to tell if it is missing.
type Validator interface {
	// Validate returns the volume with its canonical handle, or [ErrNotFound].
	// It changes nothing, and works while the volume is in use anywhere.
	Validate(context.Context, ValidateRequest) (Volume, error)
}

// ValidateRequest is the argument of [Validator.Validate].
type ValidateRequest struct {
	// Volume has at least a Spec and a Handle as the user gave it. Context and
	// Topology are set if the user gave them.
	Volume Volume
	// Unconfirmed accepts a volume that exists although the backend does not confirm
	// that it can be used as its Spec says. An import with NoValidate sets it.
	Unconfirmed bool
}

// Lister lists what the backend holds, whoever made it.
type Lister interface {
	// List returns one page, and the pages together have every volume. Pages may repeat
	// entries. [ErrConflict] says that the page token has expired, and the manager
	// starts again.
	List(context.Context, ListRequest) (ListResult, error)
}

// ListRequest is the argument of [Lister.List].
type ListRequest struct {
	// Parameters and Secrets are a class's, and may select a place such as a pool.
	Parameters map[string]string
	Secrets    SecretRefs
	// PageToken is empty for the first page.
	PageToken string
	// PageSize is the most entries wanted; 0 leaves it to the plugin.
	PageSize int
}

// ListResult is the result of [Lister.List].
type ListResult struct {
	// Volumes have Name set to the name that a person would know them by at
	// the backend, if there is one.
	Volumes []Volume
	// NextPageToken is empty on the last page.
	NextPageToken string
}

// Tagger keeps a volume's tags up to date, so that a rebuild from them alone gives
// the name and the guards that the volume had last.
type Tagger interface {
	// SetTags durably replaces the volume's tags, and works while it is in use anywhere.
	// It leaves alone a volume whose tags have another token, or none.
	SetTags(context.Context, SetTagsRequest) error
}

// SetTagsRequest is the argument of [Tagger.SetTags]. Volume has the new tags.
type SetTagsRequest struct{ Volume Volume }

// CapacityReporter tells how much room the backend has.
type CapacityReporter interface {
	// Capacity returns the room for new volumes of the given spec.
	Capacity(context.Context, CapacityRequest) (Capacity, error)
}

// CapacityRequest is the argument of [CapacityReporter.Capacity].
type CapacityRequest struct{ Spec Spec }

// Capacity is room at a backend, in bytes.
type Capacity struct {
	Available int64 `json:"available"`
	// Total is 0 if unknown.
	Total int64 `json:"total,omitempty"`
	// Unlimited says that the backend sets no limit, so Available means nothing.
	Unlimited bool `json:"unlimited,omitempty"`
}
