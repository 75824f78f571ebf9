package ladder

import (
	"testing"

	"github.com/berth-volumes/berth/pkg/manager/internal/record"
	"github.com/berth-volumes/berth/pkg/volume"
)

func TestNext(t *testing.T) {
	for _, c := range []struct {
		name string
		node record.Node
		goal record.Rung
		want Move
	}{
		{"nothing is wanted", record.Node{}, record.Ground, Stay},
		{"a first claim", record.Node{}, record.Mounted, Up},
		{"mounted and wanted", record.Node{Top: record.Mounted, Sure: record.Mounted}, record.Mounted, Stay},
		{"the last claim has gone", record.Node{Top: record.Mounted, Sure: record.Mounted}, record.Ground, Down},
		{"a step in doubt is repeated", record.Node{Top: record.Attached, Sure: record.Owned}, record.Mounted, Up},
		{"a step in doubt is undone", record.Node{Top: record.Attached, Sure: record.Owned}, record.Owned, Down},
		{"after a reboot, with claims", record.Node{Top: record.Mounted, Sure: record.Attached}, record.Mounted, Up},
		{"after a reboot, for a wipe", record.Node{Top: record.Mounted, Sure: record.Attached}, record.Connected, Down},
		{"an undo is finished before a climb", record.Node{Top: record.Attached, Sure: record.Owned, Undoing: true}, record.Mounted, Down},
		{"at the device", record.Node{Top: record.Connected, Sure: record.Connected}, record.Connected, Stay},
	} {
		if got := Next(&c.node, c.goal); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}

func TestJudge(t *testing.T) {
	blank, noise, ext4 := volume.Contents{Blank: true}, volume.Contents{}, volume.Contents{FS: "ext4"}
	used, luks := volume.Contents{FS: "ext4", Used: true}, volume.Contents{Foreign: "a LUKS header"}
	empty, fresh := record.Volume{Contents: record.Blank}, record.Volume{Contents: record.Blank, Fresh: true}
	raw := record.Volume{Volume: volume.Volume{Spec: volume.Spec{Block: true}}, Contents: record.Blank, Fresh: true}
	begun := record.Volume{Contents: record.Formatting, Tenure: "ours", FormatEpoch: 1}
	for _, c := range []struct {
		name   string
		node   record.Node
		found  volume.Contents
		tenure string
		want   verdict
	}{
		{"new and blank", record.Node{Volume: fresh}, blank, "", format},
		{"new, with a filesystem", record.Node{Volume: fresh}, ext4, "", refuseStranger},
		{"new, with LUKS", record.Node{Volume: fresh}, luks, "", refuseStranger},
		{"new, with noise", record.Node{Volume: fresh}, noise, "", refuseUnknown},
		{"new and read-only", record.Node{Volume: fresh, ReadOnly: true}, noise, "", refuseReadOnly},
		{"raw and blank", record.Node{Volume: raw}, blank, "", accept},
		{"raw, with a filesystem", record.Node{Volume: raw}, ext4, "", refuseStranger},
		{"a blank copy", record.Node{Volume: record.Volume{Contents: record.Formatted, Fresh: true}}, blank, "", accept},
		{"imported, with a filesystem", record.Node{Volume: empty}, ext4, "", accept},
		{"imported, with LUKS", record.Node{Volume: empty}, luks, "", refuseForeign},
		{"interrupted", record.Node{Volume: begun, Epoch: 2}, noise, "ours", format},
		{"interrupted, and looks whole", record.Node{Volume: begun, Epoch: 1}, ext4, "ours", format},
		{"looks whole, and was let go", record.Node{Volume: begun, Epoch: 2}, ext4, "ours", accept},
		{"on record as interrupted, but used", record.Node{Volume: begun, Epoch: 1}, used, "ours", accept},
		{"interrupted, and now LUKS", record.Node{Volume: begun, Epoch: 1}, luks, "ours", refuseForeign},
		{"interrupted, and had by another", record.Node{Volume: begun, Epoch: 1}, noise, "theirs", refuseUnknown},
		{"interrupted, with no telling", record.Node{Volume: record.Volume{Contents: record.Formatting}}, noise, "", refuseUnknown},
	} {
		if got := judge(&c.node, c.found, c.tenure); got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, got, c.want)
		}
	}
}
