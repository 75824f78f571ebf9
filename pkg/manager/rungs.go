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
	request := volume.AttachRequest{Volume: n.Volume.Volume, NodeID: n.NodeID, ReadOnly: n.ReadOnly, TakeOver: t.takeOver}
	if err := ask(t, plugin, "Attach", plugin.(volume.Attacher).Attach, request, &n.Attachment); err != nil {
		return err
	}
	return t.updateHeld("attached", func(_ *record.Volume, hold *record.Hold) { hold.Attachment = n.Attachment })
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
	request := volume.ConnectRequest{Volume: n.Volume.Volume, Attachment: n.Attachment, ReadOnly: n.ReadOnly, TakeOver: t.takeOver, Previous: n.Device}
	if err := ask(t, plugin, "Connect", plugin.(volume.Connector).Connect, request, &n.Device); err != nil {
		return err
	}
	if t.m.cluster == nil || n.Sure == record.Mounted && reflect.DeepEqual(request.Previous, n.Device) {
		return nil
	}
	// Nothing is written through a device until other nodes know how to fence it.
	err := t.updateHeld("connected", func(_ *record.Volume, hold *record.Hold) { hold.Device = n.Device })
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

// ensureFormatted returns once the record says, durably, that the connected
// device has a filesystem. It is the only place that formats.
func (t *task) ensureFormatted(plugin volume.Plugin) error {
	n := &t.node
	formatter, ok := plugin.(volume.Formatter)
	if !ok || n.Volume.Block {
		return t.checkNotWiping()
	}
	if err := t.checkNotWiping(); err != nil || n.Volume.Contents == record.Formatted {
		return err
	}
	var found volume.Contents
	if err := ask(t, plugin, "Probe", formatter.Probe, volume.ProbeRequest{Volume: n.Volume.Volume, Device: n.Device}, &found); err != nil {
		return err
	}
	tenure := t.tenure()
	interrupted := n.Volume.Contents == record.Formatting && tenure != "" && tenure == n.Volume.Tenure
	switch {
	case !n.ReadOnly && (found.Blank || interrupted):
		if err := t.setContents(record.Formatting, tenure); err != nil {
			return err
		}
		if err := tell(t, plugin, "Format", formatter.Format, volume.FormatRequest{Volume: n.Volume.Volume, Device: n.Device}); err != nil {
			return err
		}
	case found.FS != "":
	case n.ReadOnly:
		return volume.Errorf(volume.ErrInvalid, "it is read-only and has no filesystem: make read-only volumes from a snapshot, a clone or an import")
	default:
		return t.needsRepair(volume.Errorf(volume.ErrNeedsRepair,
			"the device holds data but no known filesystem, so it was not formatted: try `berth repair %[1]s`, or erase it with `berth wipe %[1]s --yes`", t.name))
	}
	return t.setContents(record.Formatted, "")
}

func (t *task) checkNotWiping() error {
	if t.node.Volume.Contents == record.Wiping {
		return volume.Errorf(volume.ErrNeedsRepair, "a wipe was interrupted: finish it with `berth wipe %s --yes`", t.name)
	}
	return nil
}

// tenure returns a text that changes if another node may have had the volume.
// It is empty if there is no telling.
func (t *task) tenure() string {
	device := t.node.Device
	switch {
	case device.Tenure != "":
		return t.m.self.Root + " " + device.Tenure
	case device.Sequence != 0:
		return fmt.Sprintln(t.m.self.Root, t.m.boot, device.Number, device.Sequence)
	}
	return ""
}

func (t *task) setContents(contents record.Contents, tenure string) error {
	return t.updateHeld(string(contents), func(v *record.Volume, _ *record.Hold) {
		v.Contents, v.Tenure, v.Repair = contents, tenure, ""
	})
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
