package manager

import (
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// ensureFormatted returns once the record says, durably, that the connected
// device has a filesystem. It is the only place that formats.
func (t *task) ensureFormatted(plugin volume.Plugin) error {
	n := &t.node
	formatter, ok := plugin.(volume.Formatter)
	if err := checkNotWiping(&n.Volume); err != nil || !ok || n.Volume.Block || n.Volume.Contents == record.Formatted {
		return err
	}
	var found volume.Contents
	probe := func() error {
		return ask(t, plugin, "Probe", formatter.Probe, volume.ProbeRequest{Volume: n.Volume.Volume, Device: n.Device}, &found)
	}
	if err := probe(); err != nil {
		return err
	}
	tenure := t.tenure()
	interrupted := n.Volume.Contents == record.Formatting && tenure != "" && tenure == n.Volume.Tenure
	// A power cut can leave a filesystem that only looks complete. But once the
	// volume has been let go, it may be one that somebody has put to use.
	interrupted = interrupted && (found.FS == "" || n.Volume.FormatEpoch == n.Epoch)
	switch {
	case !n.ReadOnly && (found.Blank || interrupted):
		if err := t.setContents(record.Formatting, tenure); err != nil {
			return err
		}
		if err := tell(t, plugin, "Format", formatter.Format, volume.FormatRequest{Volume: n.Volume.Volume, Device: n.Device}); err != nil {
			_ = t.regardless(func() error { // if this fails, the format counts as interrupted
				if err := probe(); err != nil || !found.Blank {
					return err
				}
				return t.setContents(record.Blank, "")
			})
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

func checkNotWiping(v *record.Volume) error {
	if v.Contents == record.Wiping {
		return volume.Errorf(volume.ErrNeedsRepair, "a wipe was interrupted: finish it with `berth wipe %s --yes`", v.Name)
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
		v.Contents, v.Tenure, v.FormatEpoch, v.Repair = contents, tenure, 0, ""
		if contents == record.Formatting {
			v.FormatEpoch = t.node.Epoch
		}
	})
}
