package ladder

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

// checkContents returns once the record says, durably, that the connected device
// is fit to be mounted. It is the only place that formats.
func (c climber) checkContents(ctx context.Context) error {
	n := c.State
	if err := n.Volume.CheckNotWiping(); err != nil {
		return err
	} else if err := c.prepareLayer(ctx); err != nil {
		return err
	}
	if known := !n.Volume.Fresh && (n.Volume.Block || n.Volume.Contents == record.Formatted); known || c.plugin.Probe == nil {
		return nil
	}
	found, err := c.plugin.Probe(ctx, volume.ProbeRequest{Volume: n.Volume.Volume, Device: n.TopDevice()})
	if err != nil {
		return err
	}
	if n.Volume.Fresh && n.Volume.Contents == record.Formatted && !n.Volume.Block && found.Blank {
		return c.errBlankCopy(ctx)
	}
	switch judge(&n.Node, found, c.tenure()) {
	case refuseStranger:
		return c.errStranger(found)
	case refuseForeign:
		return volume.Errorf(volume.ErrUnsupported, "the device holds %s, and was left as it is: import it as a raw block volume to reach its contents", found.Foreign)
	case refuseReadOnly:
		return volume.Errorf(volume.ErrInvalid, "it is read-only and has no filesystem: make read-only volumes from a snapshot, a clone or an import")
	case refuseUnknown:
		if n.Volume.Fresh {
			return c.NeedsRepair(ctx, ErrNotCleared)
		}
		return c.NeedsRepair(ctx, volume.Errorf(volume.ErrNeedsRepair,
			"the device holds data but no known filesystem, so it was not formatted: if it had one, %v", volume.DoRepair.On(c.Name)))
	case format:
		if err := c.format(ctx); err != nil {
			return err
		}
	case accept:
	}
	if n.Volume.Block {
		return c.SetContents(ctx, n.Volume.Contents, "")
	}
	return c.SetContents(ctx, record.Formatted, "")
}

func (c climber) errBlankCopy(ctx context.Context) error {
	if r := c.State.Volume; r.ScratchOf != "" { // it goes with the failed claim, so there is nothing to wipe
		return volume.Errorf(volume.ErrNeedsRepair, "it is a copy of %s, which is blank, as a volume is formatted only at its first mount: mount the original once before it is copied",
			cmp.Or(r.Request.Clone, "snapshot "+r.Request.FromSnapshot))
	}
	return c.NeedsRepair(ctx, volume.Errorf(volume.ErrNeedsRepair,
		"it is a copy of a volume that had never been mounted, so it is blank, and a copy is not formatted: mount the original before it is copied, or %v to have it formatted", volume.DoWipe.On(c.Name)))
}

func (c climber) errStranger(found volume.Contents) error {
	return volume.Errorf(volume.ErrConflict, "it is new, but already holds %s that Berth did not write, as if the backend does not clear its disks: tell its operator; or if the data is yours, %v and %v",
		cmp.Or(found.Foreign, "a filesystem ("+found.FS+")"), volume.DoForget.On(c.Name),
		volume.Remedy{Action: volume.DoImport, Volume: c.Name, Plugin: c.plugin.Name, Handle: c.State.Volume.Handle})
}

// ErrNotCleared refuses a volume that has never been used and is not blank.
var ErrNotCleared = volume.Errorf(volume.ErrNeedsRepair,
	"it is new, but holds data that Berth did not write, so it was not formatted: find out whose that is, and whether the backend clears its disks")

func (c climber) format(ctx context.Context) error {
	n := c.State
	// The node's record must have the epoch too, or a recovery would take a new one, and not format again.
	if err := c.SetContents(n.WithCheckpoint(ctx), record.Formatting, c.tenure()); err != nil {
		return err
	}
	failure := c.plugin.Format(ctx, volume.FormatRequest{Volume: n.Volume.Volume, Device: n.TopDevice()})
	if failure != nil {
		ctx, cancel := c.Workers.Detach(ctx)
		defer cancel()
		if found, err := c.plugin.Probe(ctx, volume.ProbeRequest{Volume: n.Volume.Volume, Device: n.TopDevice()}); err == nil && found.Blank {
			_ = c.SetContents(ctx, record.Blank, "") // if this fails, the format counts as interrupted
		}
	}
	return failure
}

// tenure is the argument of [judge].
func (c climber) tenure() string {
	switch device := c.State.Device; {
	case device.Tenure != "":
		return c.Store.Self.Root + " " + device.Tenure
	case device.Sequence != 0:
		return fmt.Sprintln(c.Store.Self.Root, c.Boot, device.Number, device.Sequence)
	}
	return ""
}

// SetContents records what the device that this node holds is known to contain.
func (v *Volume) SetContents(ctx context.Context, contents record.Contents, tenure string) error {
	return v.UpdateHeld(ctx, string(contents), func(r *record.Volume, hold *record.Hold) {
		r.Contents, r.Tenure, r.FormatEpoch, r.Repair, r.Fresh, r.Repairing = contents, tenure, 0, "", false, false
		if contents == record.Formatting {
			r.FormatEpoch = hold.Epoch
		}
	})
}

// NeedsRepair shows the volume as needing repair until it mounts again, and
// passes the cause on.
func (v *Volume) NeedsRepair(ctx context.Context, cause error) error {
	if err := v.UpdateHeld(ctx, "needs-repair", func(r *record.Volume, _ *record.Hold) { r.Repair, r.Repairing = cause.Error(), false }); err != nil {
		v.Log.Warn("cannot record that the volume needs repair", "volume", v.Name, "error", err)
	}
	return cause
}

// GrowFilesystem brings a mounted volume's filesystem to the record's size. If
// that cannot be done online and mayUnmount is set, it leaves it unmounted.
func (v *Volume) GrowFilesystem(ctx context.Context, mayUnmount bool) error {
	c, err := v.climber()
	if err != nil {
		return err
	}
	n := v.State
	size := n.Volume.Size
	if c.plugin.ExpandNode != nil && !n.Volume.Access.ReadOnly() {
		if n.ReadOnly {
			return volume.Errorf(volume.ErrInUse, "the disk has grown, but this node has it read-only: the rest follows at its next writable mount")
		}
		if err = c.expandNode(ctx); errors.Is(err, volume.ErrInUse) && c.plugin.Connect != nil {
			if !mayUnmount {
				return fmt.Errorf("the disk has grown, but not yet the filesystem: %w", err)
			} else if err = v.moveTo(ctx, record.Connected); err == nil {
				err = c.expandNode(ctx)
			}
		}
		if err != nil {
			return err
		}
	}
	return v.UpdateHeld(ctx, "filesystem-grown", func(r *record.Volume, _ *record.Hold) {
		r.Behind, r.Filled = r.Size > size, true
		if r.Growing = r.Growing && (r.Behind || r.Asked > r.Size); !r.Growing {
			r.Error = ""
		}
	})
}
