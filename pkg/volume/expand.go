package volume

import "context"

// Expander grows a volume at the backend.
type Expander interface {
	// Expand returns once the backend volume has at least the size asked for.
	// It never shrinks one. [ErrInvalid], [ErrUnsupported] and [ErrNoSpace] say
	// that the size is unchanged.
	Expand(context.Context, ExpandRequest) (ExpandResult, error)
}

// ExpandRequest is the argument of [Expander.Expand].
type ExpandRequest struct {
	Volume Volume
	Size   int64
	// Attachment and Device are set if this node has the volume.
	Attachment Attachment
	Device     Device
}

// ExpandResult is the result of [Expander.Expand].
type ExpandResult struct {
	// Size is the size that the backend really gave.
	Size int64
	// Complete says that no call of [NodeExpander.ExpandNode] is needed.
	Complete bool
}

// NodeExpander makes a node see a volume's new size.
type NodeExpander interface {
	// ExpandNode returns once the device and its filesystem have Volume.Size.
	// It is called with the volume mounted. If that gets [ErrInUse], because the
	// filesystem cannot grow while mounted, it is called again once the volume
	// has no claims, with the device connected and Global zero.
	//
	// A volume with a [Layer] gets two calls: one with the plugin's own device, as
	// a raw block volume with Global zero, and then one with the layer's device and size.
	ExpandNode(context.Context, ExpandNodeRequest) error
}

// ExpandNodeRequest is the argument of [NodeExpander.ExpandNode].
type ExpandNodeRequest struct {
	Volume     Volume
	Attachment Attachment
	Device     Device
	Global     GlobalMount
}
