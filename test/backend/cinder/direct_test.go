//go:build backends && ceph

package cinder_test

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/attachments"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/pkg/volume/volumetest"
	"github.com/berth-volumes/berth/plugins/cinder"
)

func conformance(t *testing.T, p *project, server string) {
	s := setup{Server: server, Variables: p.variables(keystoneURL)}
	volumetest.Run(t, volumetest.Config{New: func() volume.Plugin { return cinder.New(s.config()) }, Size: gib, Secrets: s.secrets})
}

func TestConformanceDirect(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	t.Cleanup(func() { p.wantVolumes("") })
	conformance(t, p, "")
}

// wantCutOff checks that an open file or device can no longer be made durable.
func wantCutOff(t *testing.T, file *os.File) {
	t.Helper()
	_, err := file.WriteAt([]byte("too late"), 0)
	if errors.Join(err, file.Sync()) == nil {
		t.Fatal("the old holder can still write")
	}
	_ = file.Close()
}

// wantTakeOver checks that an error names a take-over as its way out.
func wantTakeOver(t *testing.T, err error) {
	t.Helper()
	if !slices.Contains(volume.Remedies(err), volume.Remedy{Action: volume.DoTakeOver}) {
		t.Fatalf("the error %q has the remedies %v, want a take-over", err, volume.Remedies(err))
	}
}

func TestTakeOverDirect(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	// The two machines even have one name.
	a, b := p.newNode("twin", "").open(), p.newNode("twin", "").open()
	id := a.create("data", volume.Spec{})
	b.adopt("data", id, volume.Spec{})
	path := filepath.Join(a.mount("data"), "file")
	text := writeSynced(t, path)
	file := must(os.OpenFile(path, os.O_WRONLY, 0)).get(t)
	defer file.Close()

	held := p.wantAttachments(id, 1)[0].ID
	refusal := errorOf(b.tryMount("data", false))
	wantError(t, refusal, volume.ErrConflict, "node twin@")
	wantTakeOver(t, refusal)
	if p.wantAttachments(id, 1)[0].ID != held {
		t.Fatal("the refused node replaced the attachment")
	}

	taken := filepath.Join(must(b.tryMount("data", true)).get(t).Path, "file")
	wantCutOff(t, file)
	wantText(t, taken, text)
	held = p.wantAttachments(id, 1)[0].ID

	if lost := a.recover().Lost; len(lost) != 1 {
		t.Fatalf("the old holder lost %v, want the volume", lost)
	}
	if p.wantAttachments(id, 1)[0].ID != held {
		t.Fatal("the old holder took the volume back")
	}
	wantError(t, errorOf(a.Delete(ctx(t), manager.DeleteRequest{Volume: "data"})), volume.ErrInUse, "node twin@")
	text = writeSynced(t, taken)
	b.unmount("data")
	p.wantFree(id)
	wantText(t, filepath.Join(a.mount("data"), "file"), text)
}

// holding is a plugin that has attached and connected a volume.
type holding struct {
	*cinder.Plugin
	connect volume.ConnectRequest
	fence   volume.FenceRequest
}

func (n *node) hold(v volume.Volume) holding {
	t, plugin := n.t, n.plugin()
	t.Helper()
	id := must(plugin.Info(ctx(t))).get(t).NodeID
	attachment := must(plugin.Attach(ctx(t), volume.AttachRequest{Volume: v, NodeID: id})).get(t)
	device := must(plugin.Connect(ctx(t), volume.ConnectRequest{Volume: v, Attachment: attachment})).get(t)
	t.Cleanup(func() {
		check(t, plugin.Disconnect(ctx(t), volume.DisconnectRequest{Volume: v}))
		check(t, plugin.Detach(ctx(t), volume.DetachRequest{Volume: v, NodeID: id}))
	})
	return holding{plugin, volume.ConnectRequest{Volume: v, Attachment: attachment, Previous: device},
		volume.FenceRequest{Volume: v, Node: n.Name, NodeID: id, Attachment: attachment, Device: device}}
}

func TestFenceDirect(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	v := existing(p.createVolume(volumes.CreateOpts{}))
	a, b := p.newNode("a", "").hold(v), p.newNode("b", "")
	text := writeSynced(t, a.fence.Device.Path)
	device := must(os.OpenFile(a.fence.Device.Path, os.O_WRONLY, 0)).get(t)
	defer device.Close()

	// A new record of the volume finds its device, and does not fence it.
	again := must(a.Connect(ctx(t), volume.ConnectRequest{Volume: existing(v.Handle), Attachment: a.fence.Attachment})).get(t)
	if again.Sequence != a.fence.Device.Sequence {
		t.Fatalf("the device %+v became %+v", a.fence.Device, again)
	}

	check(t, b.plugin().Fence(ctx(t), a.fence))
	wantCutOff(t, device)
	p.wantFree(v.Handle)
	wantError(t, errorOf(a.Connect(ctx(t), a.connect)), volume.ErrFenced)
	a.connect.Previous = volume.Device{} // as after a reboot before the first Connect
	wantError(t, errorOf(a.Connect(ctx(t), a.connect)), volume.ErrFenced)

	// A late repeat spares the new holder, however little the record has.
	next := b.hold(v)
	check(t, next.Fence(ctx(t), a.fence))
	check(t, next.Fence(ctx(t), volume.FenceRequest{Volume: v, Node: "a", NodeID: a.fence.NodeID}))
	p.wantAttachments(v.Handle, 1)
	wantText(t, next.fence.Device.Path, text)
	writeSynced(t, next.fence.Device.Path)
	if old, now := a.fence.Device.Tenure, next.fence.Device.Tenure; old == "" || now == "" || old == now {
		t.Fatalf("the tenures are %q and %q, want two", old, now)
	}
}

func TestReadOnlyDirect(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	writer := p.newNode("writer", "").open()
	id := writer.create("data", volume.Spec{Block: true, Parameters: map[string]string{"type": "shared"}})
	text := writeSynced(t, writer.mount("data"))
	readers := []*node{p.newNode("a", "").open(), p.newNode("b", "").open()}
	for _, reader := range readers {
		reader.adopt("data", id, volume.Spec{Block: true, Access: volume.MultiNodeReaderOnly})
	}
	wantError(t, errorOf(readers[0].tryMount("data", false)), volume.ErrConflict, "node writer@")
	writer.unmount("data")

	for _, reader := range readers {
		path := reader.mount("data")
		wantText(t, path, text)
		wantUnwritable(t, path)
	}
	for _, a := range p.wantAttachments(id, 2) {
		if a.AttachMode != "ro" {
			t.Fatalf("an attachment has the mode %q", a.AttachMode)
		}
	}
	wantError(t, errorOf(writer.tryMount("data", false)), volume.ErrConflict, "attached to node")
}

func TestOtherTransport(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	n := p.newNode("a", "").open()
	id := n.create("data", withParameters("type", "iscsi"))
	wantError(t, errorOf(n.tryMount("data", false)), volume.ErrUnsupported, `"iscsi"`)
	p.wantFree(id)

	// When its driver fails, Cinder keeps a reservation whose id nobody was told.
	id = n.create("broken", withParameters("type", "iscsi", "metadata", "fail-attach=yes"))
	wantError(t, errorOf(n.tryMount("broken", false)), volume.ErrUnavailable, "told to fail")
	p.wantFree(id)
}

func TestOthersAttachmentsStay(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	n := p.newNode("a", "")
	plugin, v := n.plugin(), existing(p.createVolume(volumes.CreateOpts{}))
	for _, connector := range []map[string]string{nil, {"host": "a"}} {
		// The node has begun an attempt when someone else gets in first.
		n.proxy.inject(attachVolume, 1, refuse(http.StatusForbidden))
		wantError(t, errorOf(plugin.Attach(ctx(t), volume.AttachRequest{Volume: v})), volume.ErrInvalid)
		foreign := p.createAttachment(attachment{Volume: v.Handle, Connector: connector})

		wantError(t, errorOf(plugin.Attach(ctx(t), volume.AttachRequest{Volume: v})), volume.ErrConflict, foreign)
		check(t, plugin.Detach(ctx(t), volume.DetachRequest{Volume: v}))
		p.wantAttachments(v.Handle, 1)
		check(t, attachments.Delete(ctx(t), p.cinder, foreign).Err)
		p.wantFree(v.Handle)
	}
}

func TestRacersDirect(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	v := existing(p.createVolume(volumes.CreateOpts{}))
	var plugins [3]*cinder.Plugin
	var errs [3]error
	var racers sync.WaitGroup
	for i := range plugins {
		plugins[i] = p.newNode("racer", "").plugin()
		racers.Go(func() {
			if _, errs[i] = plugins[i].Attach(t.Context(), volume.AttachRequest{Volume: v}); errs[i] != nil {
				errs[i] = errors.Join(errs[i], plugins[i].Detach(t.Context(), volume.DetachRequest{Volume: v}))
			}
		})
	}
	racers.Wait()
	p.wantAttachments(v.Handle, 1)
	var winners []*cinder.Plugin
	for i, err := range errs {
		if err == nil {
			winners = append(winners, plugins[i])
		} else {
			wantError(t, err, volume.ErrConflict)
		}
	}
	if len(winners) != 1 {
		t.Fatalf("%d nodes got the volume", len(winners))
	}
	check(t, winners[0].Detach(ctx(t), volume.DetachRequest{Volume: v}))
	p.wantFree(v.Handle)
}

// race has the nodes attach a shared volume at once, and then detach it at once.
// Each node's first request waits for the others', so that they do collide.
func race(t *testing.T, v volume.Volume, nodes ...*node) {
	together := func(request string, call func(*cinder.Plugin) error) {
		t.Helper()
		var arrived, racers sync.WaitGroup
		arrived.Add(len(nodes))
		errs := make([]error, len(nodes))
		for i, n := range nodes {
			arrive, plugin := sync.OnceFunc(arrived.Done), n.plugin()
			n.proxy.inject(request, 1, func(w http.ResponseWriter, _ *http.Request, forward func(http.ResponseWriter)) {
				arrive()
				arrived.Wait()
				forward(w)
			})
			racers.Go(func() {
				defer arrive()
				errs[i] = call(plugin)
			})
		}
		racers.Wait()
		check(t, errors.Join(errs...))
	}
	together(attachVolume, func(p *cinder.Plugin) error {
		return errorOf(p.Attach(t.Context(), volume.AttachRequest{Volume: v, ReadOnly: v.Access.ReadOnly()}))
	})
	for _, a := range nodes[0].project.wantAttachments(v.Handle, len(nodes)) {
		if a.Status != "attached" {
			t.Fatalf("an attachment is %s", a.Status)
		}
	}
	together(detachVolume, func(p *cinder.Plugin) error { return p.Detach(t.Context(), volume.DetachRequest{Volume: v}) })
	nodes[0].project.wantFree(v.Handle)
}

func TestRacingReadersDirect(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	v := existing(p.createVolume(volumes.CreateOpts{VolumeType: "shared"}))
	v.Access = volume.MultiNodeReaderOnly
	race(t, v, p.newNode("a", ""), p.newNode("b", ""), p.newNode("c", ""))
}

func TestReleaseIsChecked(t *testing.T) {
	t.Parallel()
	p := newProject(t)
	v, a, b := existing(p.createVolume(volumes.CreateOpts{})), p.newNode("a", ""), p.newNode("b", "")
	held := a.hold(v)
	for _, n := range []*node{a, b} {
		n.proxy.inject(detachVolume, always, func(http.ResponseWriter, *http.Request, func(http.ResponseWriter)) {}) // an idle 200
		defer n.proxy.heal(t)
	}
	wantError(t, held.Detach(ctx(t), volume.DetachRequest{Volume: v}), volume.ErrUnavailable, "still has it")
	wantError(t, b.plugin().Fence(ctx(t), held.fence), volume.ErrUnavailable, "still has it")
	wantError(t, errorOf(b.plugin().Attach(ctx(t), volume.AttachRequest{Volume: v, TakeOver: true})), volume.ErrUnavailable, "still has it")
}
