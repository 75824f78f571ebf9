package volume

import "context"

// ExtentLister tells which parts of a [Connector]'s device hold data, so that a copy
// need not read the rest.
type ExtentLister interface {
	// Extents returns, in order, ranges outside which the unmounted device reads as zeros.
	Extents(context.Context, ExtentsRequest) ([]Extent, error)
}

// ExtentsRequest is the argument of [ExtentLister.Extents].
type ExtentsRequest struct {
	Volume Volume
	Device Device
}

// Extent is a range of bytes.
type Extent struct{ Offset, Length int64 }
