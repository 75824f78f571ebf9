//go:build backends && ceph

package cinder_test

import (
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

// unwrittenProof checks which attachments get the mark that allows a format.
func unwrittenProof(t *testing.T, p *project, server string) {
	plugin := p.newNode("a", server).plugin()
	req := volume.ProvisionRequest{Tags: newTags("secret"), Size: gib, Spec: withParameters("type", "luks")}
	v := must(plugin.Provision(ctx(t), req)).get(t)
	if again := must(plugin.Provision(ctx(t), req)).get(t); again.Context["emptyAt"] != "" {
		t.Fatal("a call that only found the volume says that it is empty")
	}
	isFirst := func() bool {
		attachment := must(plugin.Attach(ctx(t), volume.AttachRequest{Volume: v})).get(t)
		check(t, plugin.Detach(ctx(t), volume.DetachRequest{Volume: v}))
		return attachment.Context["first"] != ""
	}

	must(plugin.Expand(ctx(t), volume.ExpandRequest{Volume: v, Size: 2 * gib})).get(t)
	p.tellHypervisor(server, v.Handle, "fail-attach")
	wantError(t, errorOf(plugin.Attach(ctx(t), volume.AttachRequest{Volume: v})), volume.ErrUnavailable, "rolled it back")
	p.tellHypervisor(server, v.Handle, "")
	if !isFirst() {
		t.Fatal("a growth or a failed attachment lost the proof")
	}
	// The record is as it was, like one from a backup, or one that missed another server's use.
	if isFirst() {
		t.Fatal("a volume that has been attached passes for unwritten")
	}
}

// encryptedDisk runs in the guest, where QEMU turns a new volume's zeros into noise.
func encryptedDisk(t *testing.T, p *project, server string) {
	n, luks := p.newNode("a", server).open(), withParameters("type", "luks")
	n.create("new", luks)
	text := writeSynced(t, filepath.Join(n.mount("new"), "file"))
	n.unmount("new")
	wantText(t, filepath.Join(n.mount("new"), "file"), text)
	n.unmount("new")

	// Someone else gets to a new volume first. What they write may look like noise too.
	id := n.create("used", luks)
	other := p.newNode("b", server).open()
	other.adopt("used", id, rawBlock)
	text = writeSynced(t, other.mount("used"))
	other.unmount("used")
	wantError(t, errorOf(n.tryMount("used", false)), volume.ErrNeedsRepair)
	must(n.Drain(ctx(t), manager.DrainRequest{})).get(t)
	wantText(t, other.mount("used"), text)
}
