package ladder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/berth-volumes/berth/pkg/manager/internal/errs"
	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// UpdateHeld changes the catalog's record, or fails with [volume.ErrFenced] unless
// this node still holds the volume. It also refreshes this node's copy of that record.
func (v *Volume) UpdateHeld(ctx context.Context, what string, change func(*record.Volume, *record.Hold)) error {
	updated, err := v.Holds.Update(ctx, what, v.State.Volume.ID, v.State.Epoch, change)
	if err == nil {
		v.State.Use(updated)
	}
	return err
}

func (v *Volume) confirmHold(ctx context.Context) error {
	return v.UpdateHeld(ctx, "confirmed", func(*record.Volume, *record.Hold) {})
}

// LiveDevice returns the volume's device if this node has one in this boot.
func (v *Volume) LiveDevice() volume.Device {
	if v.State.Device.Path == "" {
		return volume.Device{}
	}
	return v.State.Device
}

// GlobalPath is where the volume is mounted once.
func (v *Volume) GlobalPath() string { return v.Store.Root.GlobalPath(v.State.Volume.Plugin, v.Name) }

func (c climber) acquire(ctx context.Context) error {
	n := c.State
	held, err := c.Holds.Acquire(n.WithCheckpoint(ctx), c.plugin, &n.Volume, record.Hold{ReadOnly: n.ReadOnly, NodeID: n.NodeID}, c.Takeover)
	if err == nil {
		n.Use(held)
		n.Epoch = held.Epoch
	}
	return err
}

// yield gives up the hold. On a single node the same commit takes the volume off the ladder.
func (c climber) yield(ctx context.Context) error {
	n := c.State
	if c.Store.Cluster == nil {
		n.Undoing = false
		c.lowerTop(record.Ground)
	}
	left, err := c.Holds.Yield(n.WithCheckpoint(ctx), n.Volume.ID)
	if left != nil && left.Name == c.Name {
		n.Use(left)
	} else if err != nil && n.Top == record.Ground && n.Volume.ID != "" { // the hold may still be there
		n.Top, n.Undoing = record.Owned, true
	}
	return err
}

func (c climber) attach(ctx context.Context) error {
	n := c.State
	if c.Store.Cluster != nil {
		if err := c.UpdateHeld(ctx, "attaching", func(_ *record.Volume, hold *record.Hold) { hold.Attaching = true }); err != nil {
			return volume.NoEffect(err)
		}
	}
	var attachment volume.Attachment
	err := c.Holds.Displace(ctx, n.Volume.ID, n.Epoch, c.Takeover.Allowed, func(takeOver bool) (err error) {
		attachment, err = c.plugin.Attach(ctx, volume.AttachRequest{Volume: n.Volume.Volume, NodeID: n.NodeID, ReadOnly: n.ReadOnly, TakeOver: takeOver})
		return err
	})
	if err != nil {
		return err
	}
	n.Attachment = attachment
	return c.UpdateHeld(ctx, "attached", func(_ *record.Volume, hold *record.Hold) { hold.Attachment, hold.Attaching = attachment, false })
}

func (c climber) detach(ctx context.Context) error {
	n := c.State
	err := c.plugin.Detach(ctx, volume.DetachRequest{Volume: n.Volume.Volume, NodeID: n.NodeID, Attachment: n.Attachment})
	if err == nil {
		n.Attachment = volume.Attachment{}
	}
	return err
}

func (c climber) connect(ctx context.Context) error {
	n := c.State
	var device volume.Device
	err := c.Holds.Displace(ctx, n.Volume.ID, n.Epoch, c.Takeover.Allowed, func(takeOver bool) (err error) {
		device, err = c.plugin.Connect(ctx, volume.ConnectRequest{Volume: n.Volume.Volume, Attachment: n.Attachment, ReadOnly: n.ReadOnly, Previous: n.Device, TakeOver: takeOver})
		return err
	})
	// A layer keeps a dead device from being replaced, as a mount does.
	if errors.Is(err, volume.ErrInUse) && n.Opened && n.Global.Path == "" && c.closeLayer(ctx) == nil {
		return c.connect(ctx)
	} else if err != nil {
		return err
	}
	known := c.Store.Cluster == nil || n.Sure == record.Mounted && record.Same(n.Device, device)
	if n.Device = device; known {
		return nil
	}
	// Nothing is written through a device until other nodes know how to fence it.
	if err = c.UpdateHeld(ctx, "connected", func(_ *record.Volume, hold *record.Hold) { hold.Device = device }); err != nil {
		n.Sure = min(n.Sure, record.Attached)
	}
	return err
}

func (c climber) disconnect(ctx context.Context) error {
	n := c.State
	if err := c.closeLayer(ctx); err != nil {
		return err
	}
	err := c.plugin.Disconnect(ctx, volume.DisconnectRequest{Volume: n.Volume.Volume, Attachment: n.Attachment, Device: n.Device})
	if err == nil {
		n.Device = volume.Device{}
	}
	return err
}

func (c climber) mountDevice(ctx context.Context) error {
	n := c.State
	oldest := &record.Claim{}
	if claims := n.Live.Sorted(); len(claims) > 0 {
		oldest = slices.MinFunc(claims, func(a, b *record.Claim) int { return a.Created.Compare(b.Created) })
	}
	global, err := c.plugin.MountDevice(ctx, volume.MountDeviceRequest{
		Volume: n.Volume.Volume, Attachment: n.Attachment, Device: n.TopDevice(), Path: c.GlobalPath(),
		ReadOnly: n.ReadOnly, SELinuxLabel: n.Label, Workload: oldest.Workload, Labels: oldest.Labels, Previous: n.Global,
	})
	if errors.Is(err, volume.ErrNeedsRepair) && n.Global.Path == "" {
		return c.NeedsRepair(ctx, err)
	} else if err != nil {
		return err
	}
	if n.Global = global; n.Volume.Repair == "" && !n.Volume.Missing && !n.Volume.Repairing {
		return nil
	}
	return c.UpdateHeld(ctx, "healthy", func(v *record.Volume, _ *record.Hold) { v.Repair, v.Missing, v.Repairing = "", false, false })
}

func (c climber) unmountDevice(ctx context.Context) error {
	n := c.State
	err := c.plugin.UnmountDevice(ctx, volume.UnmountDeviceRequest{Volume: n.Volume.Volume, Attachment: n.Attachment, Device: n.TopDevice(), Global: n.Global, Path: c.GlobalPath()})
	if err == nil {
		n.Global = volume.GlobalMount{}
	}
	return err
}

// withHolders adds to an in-use error what holds the volume.
func (c climber) withHolders(ctx context.Context, cause error) error {
	if !errors.Is(cause, volume.ErrInUse) || c.plugin.Holders == nil {
		return cause
	}
	found, err := c.plugin.Holders(ctx, volume.HoldersRequest{Volume: c.State.Volume.Volume, Device: c.State.TopDevice(), Global: c.State.Global})
	if err != nil || len(found.Holders) == 0 {
		return cause
	}
	return fmt.Errorf("%w; %s", cause, describeHolders(found.Holders))
}

func describeHolders(holders []volume.Holder) string {
	const most = 5
	var names []string
	for _, holder := range holders[:min(len(holders), most)] {
		how := "has open"
		if holder.Mount {
			how = "has a mount at"
		}
		names = append(names, fmt.Sprintf("process %d (%s) %s %q", holder.PID, cmp.Or(holder.Command, "?"), how, holder.Path))
	}
	if more := len(holders) - most; more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return errs.List(names)
}
