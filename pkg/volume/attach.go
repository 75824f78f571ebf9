package volume

import "context"

// Attacher grants a node the volume at the backend, as Nova and a CSI
// controller do. The grant outlives a reboot.
type Attacher interface {
	// Attach returns once the backend has granted this node the volume. A
	// holder that the access mode cannot share with gets [ErrConflict], with
	// that holder named.
	Attach(context.Context, AttachRequest) (Attachment, error)
	// Detach returns once this node has no grant, complete or not. It leaves
	// the grants of other nodes alone.
	Detach(context.Context, DetachRequest) error
}

// AttachRequest is the argument of [Attacher.Attach].
type AttachRequest struct {
	Volume Volume
	// NodeID is this node's [Info.NodeID], recorded before the first attempt.
	NodeID   string
	ReadOnly bool
	// TakeOver takes the volume from its present holder, fencing it first.
	TakeOver bool
}

// DetachRequest is the argument of [Attacher.Detach].
type DetachRequest struct {
	Volume Volume
	NodeID string
	// Attachment is zero if Attach gave no result.
	Attachment Attachment
}

// Attachment is a node's grant. It is stored, so it holds no secret.
type Attachment struct {
	ID      string            `json:"id,omitempty"`
	Context map[string]string `json:"context,omitempty"`
}

// Connector makes a volume's block device appear on this node.
type Connector interface {
	// Connect returns the volume's device, making it if there is none. It finds
	// an existing one by identity and never by name, and refuses with
	// [ErrConflict] a writer that the access mode does not allow, on this node
	// or another. It returns [ErrFenced] if another node has taken the volume
	// since Previous, and does not take it back. If the device is dead and its
	// mounts keep it from being replaced, it returns [ErrInUse].
	Connect(context.Context, ConnectRequest) (Device, error)
	// Disconnect removes the device and gives up any lock, also one left from
	// before a reboot. While anything holds the device open it returns
	// [ErrInUse] and leaves the device as it was.
	Disconnect(context.Context, DisconnectRequest) error
}

// ConnectRequest is the argument of [Connector.Connect].
type ConnectRequest struct {
	Volume     Volume
	Attachment Attachment
	// ReadOnly asks for a device that the kernel will not write to.
	ReadOnly bool
	// TakeOver takes the volume from its present holder, fencing it first.
	TakeOver bool
	// Previous is Connect's last result since the last Disconnect, or zero.
	// After a reboot it has only Tenure and Context.
	Previous Device
}

// DisconnectRequest is the argument of [Connector.Disconnect].
type DisconnectRequest struct {
	Volume     Volume
	Attachment Attachment
	// Device is as [ConnectRequest.Previous]. An interrupted Connect may have
	// made a newer one.
	Device Device
}

// Device is a block device on this node. Paths and numbers are reused, so
// whoever opens Path checks Number and Sequence on the open descriptor.
type Device struct {
	Path string `json:"path,omitempty"`
	// Number is the device number, a dev_t.
	Number uint64 `json:"number,omitempty"`
	// Sequence is the kernel's diskseq, unique within a boot; 0 before Linux 5.15.
	Sequence uint64 `json:"sequence,omitempty"`
	// Tenure stays the same, across reconnects and reboots, only while no other
	// node can have written to the volume. It lets an interrupted format be
	// redone. If it is empty, only the very same device counts as unbroken.
	Tenure string `json:"tenure,omitempty"`
	// Context is the plugin's own, such as the client address to fence. It is
	// stored, so it holds no secret.
	Context map[string]string `json:"context,omitempty"`
}

// Fencer cuts another node off from a volume.
type Fencer interface {
	// Fence returns once the given holder can write no more and its grant and
	// lock are gone. It acts on that holder alone, never on whoever has the
	// volume now. A holder that is already gone is a success.
	Fence(context.Context, FenceRequest) error
}

// FenceRequest is the argument of [Fencer.Fence]. It has what the holder
// recorded; Attachment and Device are zero if it did not get that far.
type FenceRequest struct {
	Volume Volume
	// Node is the holder's [Host.Node], and NodeID its [Info.NodeID].
	Node       string
	NodeID     string
	Attachment Attachment
	Device     Device
}
