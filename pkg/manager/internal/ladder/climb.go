package ladder

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth-volumes/berth/pkg/internal/kv"
	"github.com/berth-volumes/berth/pkg/manager/internal/backend"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/manager/internal/store"
	"github.com/berth-volumes/berth/pkg/volume"
)

// climber takes the steps of one volume with its plugin.
type climber struct {
	*Volume
	plugin *backend.Plugin
}

func (v *Volume) climber() (climber, error) {
	plugin, err := v.Set.Plugin(v.State.Volume.Plugin)
	return climber{v, plugin}, cmp.Or(v.State.Unusable, err)
}

// rung is one step of the ladder and its undo, under the names that are shown.
type rung struct {
	upName, downName string
	up, down         func(context.Context) error
}

// rung returns the step that leads to r, or false if the plugin lacks it.
func (c climber) rung(r record.Rung) (rung, bool) {
	switch r {
	case record.Owned:
		return rung{"Acquire", "Yield", c.acquire, c.yield}, true
	case record.Attached:
		return rung{"Attach", "Detach", c.attach, c.detach}, c.plugin.Attach != nil
	case record.Connected:
		return rung{"Connect", "Disconnect", c.connect, c.disconnect}, c.plugin.Connect != nil
	default:
		return rung{"MountDevice", "UnmountDevice", c.mountDevice, c.unmountDevice}, c.plugin.MountDevice != nil
	}
}

// moveTo brings the volume to a rung, and leaves it where it got to if it fails.
func (v *Volume) moveTo(ctx context.Context, goal record.Rung) error {
	n := v.State
	if Next(&n.Node, goal) == Stay {
		return nil
	} else if v.shared {
		return volume.Errorf(volume.ErrUnavailable, "it is being copied: try again")
	}
	c, err := v.climber()
	for err == nil && Next(&n.Node, goal) == Down {
		// An undo that was refused left its rung whole, so it can be called off.
		if err = c.stepDown(ctx); n.Top <= goal && errors.Is(err, volume.ErrInUse) {
			n.Undoing, err = false, nil
		}
	}
	if err != nil || Next(&n.Node, goal) == Stay {
		return c.withHolders(ctx, err)
	}
	if n.Sure >= record.Owned {
		err = v.confirmHold(ctx)
	}
	for err == nil && Next(&n.Node, goal) == Up {
		err = c.stepUp(ctx, goal)
	}
	if err != nil {
		return err
	}
	c.endStep()
	return n.Checkpoint(ctx, "climbed")
}

// beginStep makes the intent to take a step durable. On a single node the hold lies in
// the same file, so its step is one commit, and writes the intent with it.
func (c climber) beginStep(ctx context.Context, r record.Rung, step string) error {
	if c.State.Step != step {
		c.State.Step, c.State.Since = step, time.Now()
	}
	if r == record.Owned && c.Store.Cluster == nil {
		return nil
	}
	return c.State.Checkpoint(ctx, step)
}

func (c climber) endStep() { c.State.Step, c.State.Since = "", time.Time{} }

func (c climber) stepUp(ctx context.Context, goal record.Rung) error {
	n := c.State
	next, top := n.Sure+1, n.Top
	switch _, has := c.rung(next); {
	case !has && slices.Contains(n.Taken, next):
		return c.errLostAbility(c.upName(next))
	case !has:
		n.Sure, n.Top = next, max(top, next)
		return nil
	case top == record.Ground:
		return c.leaveGround(ctx, goal)
	case next == record.Mounted:
		if err := c.checkContents(ctx); err != nil {
			return err
		}
	}
	c.raiseTop(next)
	if err := c.beginStep(ctx, next, c.upName(next)); err != nil {
		return err
	}
	return c.callUp(ctx, next, top)
}

// leaveGround takes the hold. On a single node that commit also has the intent to
// attach or to connect, so that call follows at once.
func (c climber) leaveGround(ctx context.Context, goal record.Rung) error {
	last := record.Owned
	for _, r := range []record.Rung{record.Attached, record.Connected} {
		if _, has := c.rung(r); has && r <= goal && c.Store.Cluster == nil {
			last = r
			break
		}
	}
	err := c.admit(ctx, func() error {
		c.raiseTop(record.Owned)
		c.raiseTop(last)
		return c.beginStep(ctx, record.Owned, c.upName(last))
	})
	if err == nil {
		err = c.callUp(ctx, record.Owned, record.Ground)
	}
	if err == nil && last > record.Owned {
		return c.callUp(ctx, last, record.Owned)
	} else if c.State.Top > record.Owned { // that call was never made
		c.lowerTop(record.Owned)
	}
	return err
}

// callUp takes the step to r, whose intent is on record. If it is refused, the top goes back to what it was.
func (c climber) callUp(ctx context.Context, r, was record.Rung) error {
	step, _ := c.rung(r)
	err := step.up(ctx)
	if err == nil {
		c.State.Sure = r
	} else if errors.Is(err, volume.ErrNoEffect) {
		c.lowerTop(was)
	}
	return err
}

func (c climber) upName(r record.Rung) string {
	step, _ := c.rung(r)
	return step.upName
}

// stepDown undoes the top rung. The next checkpoint records that it is gone.
func (c climber) stepDown(ctx context.Context) error {
	n, top := c.State, c.State.Top
	n.Sure = min(n.Sure, top-1)
	if step, has := c.rung(top); has {
		n.Undoing = true
		if err := c.beginStep(ctx, top, step.downName); err != nil {
			return err
		}
		if err := step.down(ctx); err != nil {
			return err
		}
	} else if slices.Contains(n.Taken, top) {
		return c.errLostAbility(step.downName)
	}
	n.Undoing = false
	c.lowerTop(top - 1)
	return nil
}

func (c climber) raiseTop(r record.Rung) {
	n := c.State
	if n.Top = max(n.Top, r); !slices.Contains(n.Taken, r) {
		n.Taken = append(n.Taken, r)
	}
}

func (c climber) lowerTop(top record.Rung) {
	c.State.Top, c.State.Taken = top, slices.DeleteFunc(c.State.Taken, func(r record.Rung) bool { return r > top })
	c.endStep()
}

func (c climber) errLostAbility(method string) error {
	return volume.Errorf(volume.ErrUnsupported, "plugin %s no longer has %s, which this volume needs: configure it as it was, and if it is wrapped give the wrapper an Unwrap method", c.plugin.Name, method)
}

// admit checks that this node can take the volume, and runs enter, which puts
// it on the ladder, while no other volume can take its place.
func (c climber) admit(ctx context.Context, enter func() error) error {
	n := c.State
	if err := c.Holds.CheckReach(n.Volume.LocalTo); err != nil {
		return err
	}
	d, err := c.plugin.Describe(ctx)
	if err != nil {
		return err
	}
	places := n.Volume.Topology
	if len(places) > 0 && !slices.ContainsFunc(places, func(place volume.Topology) bool { return place.Contains(d.Info.Topology) }) {
		return volume.Errorf(volume.ErrConflict, "it can be reached from %v, and this node is in %v: mount it on a node there", places, d.Info.Topology)
	}
	if n.NodeID = d.Info.NodeID; d.Info.MaxVolumes <= 0 {
		return enter()
	}
	c.admission.Lock()
	defer c.admission.Unlock()
	held, err := c.Store.Local.List(ctx, record.Held+d.Name+"/")
	if err != nil {
		return err
	}
	if len(slices.DeleteFunc(held, func(entry kv.Entry) bool { return entry.Key == n.HeldKey() })) >= d.Info.MaxVolumes {
		return volume.Errorf(volume.ErrUnavailable, "this node has reached plugin %s's limit of %d volumes: release one, or use another node", d.Name, d.Info.MaxVolumes)
	} else if err := enter(); err != nil {
		return err
	}
	return n.Checkpoint(ctx, "admitted") // the next count must see it
}

var errDeadDevice = errors.New("the device is dead, and still mounted")

// verify repeats the steps that this node believes done, which restores a
// device or a mount that has gone and finds out if another node took over.
func (v *Volume) verify(ctx context.Context) error {
	n := v.State
	if !n.OnLadder() {
		return nil
	}
	c, err := v.climber()
	if err != nil {
		return err
	}
	if n.Sure < record.Mounted {
		n.Sure = min(n.Sure, record.Attached) // the next climb repeats the rest
		return nil
	}
	// A mounted volume goes on working while the cluster is out of reach.
	if err := v.confirmHold(ctx); err != nil && !store.OutOfReach(err) {
		return err
	}
	before := n.Global
	for _, r := range []record.Rung{record.Connected, record.Mounted} {
		if step, has := c.rung(r); has {
			err := step.up(ctx)
			if r == record.Connected && err == nil {
				err = v.OpenLayer(ctx)
			}
			if r == record.Connected && errors.Is(err, volume.ErrInUse) {
				return volume.Errorf(errDeadDevice, "%w", err)
			} else if err != nil {
				return err
			}
		}
	}
	if now := n.Global; before.Number != now.Number || before.Device.Number != now.Device.Number || before.Device.Sequence != now.Device.Sequence {
		n.Unbound = len(n.Live) > 0
	}
	return n.Checkpoint(ctx, "verified")
}
