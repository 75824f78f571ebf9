package conformance

import (
	"errors"
	"fmt"
	"os"

	"github.com/berth-volumes/berth/pkg/volume"
)

// grower is a use whose volume changes its size.
type grower struct{ *use }

func (u grower) expand(size int64) (volume.ExpandResult, error) {
	return ask(u.node, "Expand", volume.Expander.Expand, volume.ExpandRequest{Volume: u.vol.Volume, Size: size, Attachment: u.attachment, Device: u.device})
}

func (u grower) expandNode() error {
	return tell(u.node, "ExpandNode", volume.NodeExpander.ExpandNode, volume.ExpandNodeRequest{
		Volume: u.vol.Volume, Attachment: u.attachment, Device: u.device, Global: u.global,
	})
}

// wantSize requires that the backend, and a device that was just connected, have the volume's size.
func (u grower) wantSize(r rule, when string) {
	if found, err := u.lookUp(u.vol); err == nil && found.Size != 0 {
		r.require(found.Size >= u.vol.Size, "%s, Validate gives %d bytes in place of %d", when, found.Size, u.vol.Size)
	}
	if u.device.Path != "" && u.at == connected {
		connects.onDevice(u.device, os.O_RDONLY, func(d device) {
			r.require(d.size >= u.vol.Size, "%s, the device has %d bytes in place of %d", when, d.size, u.vol.Size)
		})
	}
}

// testExpand grows the volume while it is mounted, if it can, and while it is not.
func testExpand(s *suite) {
	u := grower{s.mounted()}
	if s.can(volume.CanExpandOnline) {
		u.grow(claimed)
	} else {
		s.note("left out growth while mounted, which the plugin lacks")
	}
	u.grow(created)
}

func (u grower) grow(at level) {
	before, size := filesystemSize(u.path()), max(u.vol.Size, u.s.Size)
	asked := size + u.s.Size - 1 // no backend's unit divides it
	u.to(at)
	result, err := u.expand(asked)
	expands.must("Expand", err)
	u.restart()
	again, err := u.expand(asked)
	idempotent.must("a repeated Expand", err)
	expands.require(result.Size >= asked, "Expand to %d bytes gave %d", asked, result.Size)
	idempotent.require(again.Size == result.Size, "Expand gave %d bytes, and its repeat %d", result.Size, again.Size)
	u.vol.Size = result.Size
	if at == created {
		u.to(connected)
	}
	if result.Complete || u.ownsDevice() { // some drivers do all of the work on the node
		u.wantSize(expands, "after Expand")
	}

	blame := expandComplete
	if u.to(claimed); !result.Complete && has[volume.NodeExpander](u.node) {
		blame = expandsNode
		if err = u.expandNode(); errors.Is(err, volume.ErrInUse) && u.ownsDevice() {
			u.s.note("the filesystem cannot grow while it is mounted")
			blame = expandsOffline
			u.to(connected)
			err = u.expandNode()
		}
		blame.must("ExpandNode", err)
		idempotent.must("a repeated ExpandNode", u.expandNode())
	} else if !result.Complete {
		blame = expands
	}
	u.holds(blame)
	u.wantSize(expands, "after the growth")
	// A filesystem larger than the volume is shared with others, and need not grow.
	after := filesystemSize(u.path())
	blame.require(u.info.SizeNotEnforced || before == 0 || before > size+size/16 || after >= before+u.s.Size/2,
		"the volume grew by %d bytes, but its filesystem went from %d to %d", u.vol.Size-size, before, after)
	if at == created {
		u.shrink(size, after)
	}
}

// shrink asks for less than the volume has, as a late repeat of an earlier request does.
func (u grower) shrink(size, filesystem int64) {
	u.to(created)
	has := u.vol.Size
	u.vol.Size = size - 1
	_, err := u.expand(size)
	u.vol.Size = has
	blame, when := neverShrinks, fmt.Sprintf("after an Expand of %d bytes to %d", has, size)
	if isAny(err, volume.ErrInvalid, volume.ErrUnsupported, volume.ErrNoSpace) {
		blame, when = expandRefuses, when+" was refused"
	}
	u.to(connected)
	u.wantSize(blame, when)
	u.survives(blame, when)
	if u.ownsDevice() {
		blame.require(filesystemSize(u.path()) >= filesystem, "%s, the filesystem is smaller", when)
	}
}
