package ladder

import (
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// Move is the next step on the ladder.
type Move int

// The moves. Up is to the rung above the record's Sure, and Down is off its Top.
const (
	Stay Move = iota
	Up
	Down
)

// Next returns the move that brings a record closer to a rung. An undo that has
// begun is finished first, for its rung is then neither surely there nor surely gone.
func Next(n *record.Node, goal record.Rung) Move {
	switch {
	case n.Undoing || n.Top > goal:
		return Down
	case n.Sure < goal:
		return Up
	}
	return Stay
}

// verdict is what to do with a device that is not yet known to be fit for use.
type verdict int

const (
	accept verdict = iota
	format
	refuseStranger // a new volume holds what someone else wrote
	refuseForeign
	refuseReadOnly
	refuseUnknown
)

// judge decides from the record and from what the device holds. Tenure changes
// whenever another node may have had the volume, and is empty if there is no telling.
func judge(n *record.Node, found volume.Contents, tenure string) verdict {
	v := &n.Volume
	interrupted := v.Contents == record.Formatting && tenure != "" && tenure == v.Tenure
	// A power cut can leave a filesystem that only looks complete. But once the
	// volume has been let go, it may be one that somebody has put to use.
	interrupted = interrupted && !found.Used && (found.FS == "" || v.FormatEpoch == n.Epoch)
	switch {
	case v.Fresh && (found.FS != "" || found.Foreign != ""):
		return refuseStranger
	case v.Block || v.Contents == record.Formatted:
		return accept
	case found.Foreign != "":
		return refuseForeign
	case !n.ReadOnly && (found.Blank || interrupted):
		return format
	case found.FS != "":
		return accept
	case n.ReadOnly:
		return refuseReadOnly
	}
	return refuseUnknown
}
