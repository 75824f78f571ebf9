package volume

import "context"

// Layer turns a [Connector]'s device into another, on which the filesystem then
// lies, or which a raw block volume hands out. It works over any plugin that is a
// Connector and a [Formatter], and it may be a [Rekeyer] and a [NodeChecker].
//
// The Connector's device is called the one below, and the layer's the one above. A
// layer keeps a header at the start of the device below. Snapshots, clones and
// copies carry that along, and Wipe erases it, all without the layer. Every method
// may be repeated, and may follow a crash in any other. A secret that is missing or
// wrong gets [ErrInvalid], and changes nothing.
type Layer interface {
	// Info answers from memory, and always the same.
	Info() LayerInfo
	// CheckSecret fails unless the volume's secret is fit for use and, if the
	// request has a device, opens it. It changes nothing.
	CheckSecret(context.Context, LayerRequest) error
	// Probe says how much of a header the device has. It needs no secret, and
	// writes nothing.
	Probe(context.Context, LayerRequest) (HeaderState, error)
	// Format writes a new header over whatever is there, and returns once the
	// device above durably reads as blank to [Formatter.Probe]. If it is cut short,
	// it leaves the device as it was, or with [HeaderUnfinished]. The manager calls
	// it only for a device that is blank, or in that state.
	Format(context.Context, LayerRequest) error
	// Open returns the device above, making it if there is none. Only making it needs
	// the secret. A header that is absent or damaged gets [ErrNeedsRepair]. A device
	// above that still lies on an earlier device below is replaced, or gets [ErrInUse]
	// if it is open.
	Open(context.Context, LayerRequest) (Device, error)
	// Grow makes the open device above fill the one below, and returns its size.
	Grow(context.Context, LayerRequest) (int64, error)
	// Close removes the device above, complete or not. It needs no secret, and
	// works with a device below that is zero or dead. While anything has the
	// device above open it returns [ErrInUse].
	Close(context.Context, LayerRequest) error
}

// LayerInfo describes a [Layer].
type LayerInfo struct {
	// Name is stored with each volume, as [LayerSpec.Name].
	Name string
	// Overhead is how many of a new volume's bytes the header takes.
	Overhead int64
	// Magic is what a device with a header starts with.
	Magic string
}

// LayerSpec says which [Layer] a volume has. The zero value is none.
type LayerSpec struct {
	// Name is a [LayerInfo.Name], such as "luks".
	Name string `json:"name"`
	// Secret is the reference of the secret that opens it.
	Secret string `json:"secret,omitempty"`
}

// LayerRequest is the argument of the methods of a [Layer].
type LayerRequest struct {
	Volume Volume
	// Name is for the device above: at most 64 letters, digits and dashes. No other
	// volume on this machine has it, and it outlasts the loss of the manager's state.
	Name string
	// Device is the one below.
	Device Device
	// ReadOnly asks for a device that the kernel will not write to.
	ReadOnly bool
	// Secrets resolves Volume.Layer.Secret.
	Secrets SecretResolver
}

// HeaderState says how much of a layer's header [Layer.Probe] has found.
type HeaderState int

// The states of a header.
const (
	HeaderAbsent HeaderState = iota
	// HeaderUnfinished says that a Format began, and that nothing has been stored since.
	HeaderUnfinished
	HeaderPresent
)

// Rekeyer changes the secret that opens a [Layer], whether that is open or not. However
// its methods are cut short, the volume's own secret still opens it.
type Rekeyer interface {
	// AddKey returns once the other secret durably opens the device too.
	AddKey(context.Context, RekeyRequest) error
	// RemoveKey returns once the other secret opens the device no more, unless it
	// holds the same key as the volume's own.
	RemoveKey(context.Context, RekeyRequest) error
}

// RekeyRequest is the argument of the methods of a [Rekeyer].
type RekeyRequest struct {
	LayerRequest
	// OtherSecret is the reference of the secret to add or remove.
	OtherSecret string
}
