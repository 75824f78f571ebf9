package manager

import (
	"errors"
	"time"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// rung is one step of the ladder and its undo, under the names that Step shows.
type rung struct {
	upName, downName string
	up, down         func() error
}

// rung returns the step that leads to r, or false if the plugin lacks it.
func (t *task) rung(plugin volume.Plugin, r record.Rung) (rung, bool) {
	switch r {
	case record.Owned:
		return rung{"Acquire", "Yield", func() error { return t.acquire(plugin) }, t.yield}, true
	case record.Attached:
		return rung{"Attach", "Detach", func() error { return t.attach(plugin) }, func() error { return t.detach(plugin) }},
			implements[volume.Attacher](plugin)
	case record.Connected:
		return rung{"Connect", "Disconnect", func() error { return t.connect(plugin) }, func() error { return t.disconnect(plugin) }},
			implements[volume.Connector](plugin)
	default:
		return rung{"MountDevice", "UnmountDevice", func() error { return t.mountDevice(plugin) }, func() error { return t.unmountDevice(plugin) }},
			implements[volume.DeviceMounter](plugin)
	}
}

// begin makes the intent to take a step durable.
func (t *task) begin(step string) error {
	if t.node.Step != step {
		t.node.Step, t.node.Since = step, time.Now()
	}
	return t.checkpoint(step)
}

func (t *task) endStep() { t.node.Step, t.node.Since = "", time.Time{} }

// climb brings the volume up to a rung, and leaves it where it got to if it fails.
func (t *task) climb(to record.Rung) error {
	plugin, err := t.plugin()
	if err != nil {
		return err
	}
	n := &t.node
	if n.Undoing {
		// An undo that was refused left its rung whole, so it can be called off.
		if err := t.stepDown(plugin); err != nil && !errors.Is(err, volume.ErrInUse) {
			return err
		}
		n.Undoing = false
	}
	if n.Sure >= to {
		return nil
	}
	if n.Sure >= record.Owned {
		if err := t.confirmHold(); err != nil {
			return err
		}
	}
	for n.Sure < to {
		if err := t.stepUp(plugin); err != nil {
			return err
		}
	}
	t.endStep()
	t.unpublished = true
	return t.checkpoint("climbed")
}

func (t *task) stepUp(plugin volume.Plugin) error {
	n := &t.node
	next, top := n.Sure+1, n.Top
	step, has := t.rung(plugin, next)
	if !has {
		n.Sure, n.Top = next, max(top, next)
		return nil
	}
	if next == record.Mounted {
		if err := t.ensureFormatted(plugin); err != nil {
			return err
		}
	}
	intend := func() error {
		n.Top = max(top, next)
		return t.begin(step.upName)
	}
	var err error
	if top == record.Ground {
		err = t.admit(plugin, intend)
	} else {
		err = intend()
	}
	if err != nil {
		return err
	}
	if err := step.up(); err != nil {
		if errors.Is(err, volume.ErrNoEffect) {
			n.Top = top
			t.endStep()
		}
		return err
	}
	n.Sure = next
	return nil
}

// descend brings the volume down to a rung, and leaves it where it got to if it fails.
func (t *task) descend(to record.Rung) error {
	if t.node.Top <= to {
		return nil
	}
	plugin, err := t.plugin()
	if err != nil {
		return err
	}
	for t.node.Top > to {
		if err := t.stepDown(plugin); err != nil {
			return t.withHolders(plugin, err)
		}
	}
	return nil
}

// stepDown undoes the top rung. The next checkpoint records that it is gone.
func (t *task) stepDown(plugin volume.Plugin) error {
	n := &t.node
	n.Sure = min(n.Sure, n.Top-1)
	if step, has := t.rung(plugin, n.Top); has {
		n.Undoing = true
		if err := t.begin(step.downName); err != nil {
			return err
		}
		if err := step.down(); err != nil {
			return err
		}
	}
	n.Top, n.Undoing = n.Top-1, false
	t.endStep()
	return nil
}

var errDeadDevice = errors.New("the device is dead, and still mounted")

// verify repeats the steps that this node believes done, which restores a
// device or a mount that has gone and finds out if another node took over.
func (t *task) verify() error {
	if !t.onLadder() {
		return nil
	}
	plugin, err := t.plugin()
	if err != nil {
		return err
	}
	if t.node.Sure < record.Mounted {
		t.node.Sure = min(t.node.Sure, record.Attached) // the next climb repeats the rest
		return nil
	}
	// A mounted volume goes on working while the cluster is out of reach.
	if err := t.confirmHold(); err != nil && !errors.Is(err, volume.ErrUnavailable) {
		return err
	}
	before := t.node.Global
	for _, r := range []record.Rung{record.Connected, record.Mounted} {
		if step, has := t.rung(plugin, r); has {
			if err := step.up(); r == record.Connected && errors.Is(err, volume.ErrInUse) {
				return volume.Errorf(errDeadDevice, "%w", err)
			} else if err != nil {
				return err
			}
		}
	}
	if now := t.node.Global; before.Number != now.Number || before.Device.Number != now.Device.Number || before.Device.Sequence != now.Device.Sequence {
		t.node.Unbound = len(t.live) > 0
	}
	return t.checkpoint("verified")
}
