package manager

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

func (t *task) attach(plugin volume.Plugin) error {
	n := &t.node
	if t.m.cluster != nil {
		if err := t.updateHeld("attaching", func(_ *record.Volume, hold *record.Hold) { hold.Attaching = true }); err != nil {
			return volume.NoEffect(err)
		}
	}
	err := t.displacing(func(takeOver bool) error {
		request := volume.AttachRequest{Volume: n.Volume.Volume, NodeID: n.NodeID, ReadOnly: n.ReadOnly, TakeOver: takeOver}
		return ask(t, plugin, "Attach", plugin.(volume.Attacher).Attach, request, &n.Attachment)
	})
	if err != nil {
		return err
	}
	return t.updateHeld("attached", func(_ *record.Volume, hold *record.Hold) { hold.Attachment, hold.Attaching = n.Attachment, false })
}

func (t *task) detach(plugin volume.Plugin) error {
	n := &t.node
	request := volume.DetachRequest{Volume: n.Volume.Volume, NodeID: n.NodeID, Attachment: n.Attachment}
	if err := tell(t, plugin, "Detach", plugin.(volume.Attacher).Detach, request); err != nil {
		return err
	}
	n.Attachment = volume.Attachment{}
	return nil
}

func (t *task) connect(plugin volume.Plugin) error {
	n := &t.node
	request := volume.ConnectRequest{Volume: n.Volume.Volume, Attachment: n.Attachment, ReadOnly: n.ReadOnly, Previous: n.Device}
	err := t.displacing(func(takeOver bool) error {
		request.TakeOver = takeOver
		return ask(t, plugin, "Connect", plugin.(volume.Connector).Connect, request, &n.Device)
	})
	if err != nil {
		return err
	}
	if t.m.cluster == nil || n.Sure == record.Mounted && reflect.DeepEqual(request.Previous, n.Device) {
		return nil
	}
	// Nothing is written through a device until other nodes know how to fence it.
	err = t.updateHeld("connected", func(_ *record.Volume, hold *record.Hold) { hold.Device = n.Device })
	if err != nil {
		n.Sure = min(n.Sure, record.Attached)
	}
	return err
}

func (t *task) disconnect(plugin volume.Plugin) error {
	n := &t.node
	request := volume.DisconnectRequest{Volume: n.Volume.Volume, Attachment: n.Attachment, Device: n.Device}
	if err := tell(t, plugin, "Disconnect", plugin.(volume.Connector).Disconnect, request); err != nil {
		return err
	}
	n.Device = volume.Device{}
	return nil
}

func (t *task) globalPath() string { return t.m.root.GlobalPath(t.node.Volume.Plugin, t.name) }

func (t *task) mountDevice(plugin volume.Plugin) error {
	n := &t.node
	request := volume.MountDeviceRequest{
		Volume: n.Volume.Volume, Attachment: n.Attachment, Device: n.Device, Path: t.globalPath(),
		ReadOnly: n.ReadOnly, SELinuxLabel: n.Label, Previous: n.Global,
	}
	err := ask(t, plugin, "MountDevice", plugin.(volume.DeviceMounter).MountDevice, request, &n.Global)
	switch {
	case err == nil && (n.Volume.Repair != "" || n.Volume.Missing):
		return t.updateHeld("healthy", func(v *record.Volume, _ *record.Hold) { v.Repair, v.Missing = "", false })
	case errors.Is(err, volume.ErrNeedsRepair) && request.Previous.Path == "":
		return t.needsRepair(err)
	}
	return err
}

// needsRepair shows the volume as needing repair until it mounts again, and
// passes the cause on.
func (t *task) needsRepair(cause error) error {
	if err := t.updateHeld("needs-repair", func(v *record.Volume, _ *record.Hold) { v.Repair = cause.Error() }); err != nil {
		t.m.log.Warn("cannot record that the volume needs repair", "volume", t.name, "error", err)
	}
	return cause
}

func (t *task) unmountDevice(plugin volume.Plugin) error {
	n := &t.node
	request := volume.UnmountDeviceRequest{Volume: n.Volume.Volume, Attachment: n.Attachment, Device: n.Device, Global: n.Global, Path: t.globalPath()}
	if err := tell(t, plugin, "UnmountDevice", plugin.(volume.DeviceMounter).UnmountDevice, request); err != nil {
		return err
	}
	n.Global = volume.GlobalMount{}
	return nil
}

// withHolders adds to an in-use error what holds the volume.
func (t *task) withHolders(plugin volume.Plugin, cause error) error {
	finder, ok := plugin.(volume.HolderFinder)
	if !ok || !errors.Is(cause, volume.ErrInUse) {
		return cause
	}
	var found volume.HoldersResult
	request := volume.HoldersRequest{Volume: t.node.Volume.Volume, Device: t.node.Device, Global: t.node.Global}
	if ask(t, plugin, "Holders", finder.Holders, request, &found) != nil || len(found.Holders) == 0 {
		return cause
	}
	const most = 5
	var names []string
	for _, holder := range found.Holders[:min(len(found.Holders), most)] {
		how := "has open"
		if holder.Mount {
			how = "has a mount at"
		}
		names = append(names, fmt.Sprintf("process %d (%s) %s %q", holder.PID, cmp.Or(holder.Command, "?"), how, holder.Path))
	}
	if more := len(found.Holders) - most; more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return fmt.Errorf("%w; %s", cause, strings.Join(names, ", "))
}
