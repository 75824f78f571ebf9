//go:build backends && ceph

package cinder_test

import (
	"os"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/servers"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/rig"
)

// TestNova covers what needs no disk, with servers that have no QEMU.
func TestNova(t *testing.T) {
	t.Parallel()
	all := newProject(t)
	first, second := all.createServer(), all.createServer()
	// start gives each subtest a volume, and a plugin on either server.
	type fixture struct {
		*project
		v      volume.Volume
		attach func(server string, takeOver bool) error
		detach func(server string) error
	}
	start := func(t *testing.T, volumeType string) *fixture {
		f := &fixture{project: all.in(t)}
		f.v = existing(f.createVolume(volumes.CreateOpts{VolumeType: volumeType}))
		f.attach = func(server string, takeOver bool) error {
			return errorOf(f.newNode("a", server).plugin().Attach(ctx(t), volume.AttachRequest{Volume: f.v, NodeID: server, TakeOver: takeOver}))
		}
		f.detach = func(server string) error {
			return f.newNode("a", server).plugin().Detach(ctx(t), volume.DetachRequest{Volume: f.v, NodeID: server})
		}
		return f
	}
	wantOn := func(f *fixture, server string) {
		f.t.Helper()
		if got := f.wantAttachments(f.v.Handle, 1)[0]; got.Instance != server || got.Status != "attached" {
			f.t.Fatalf("the attachment is %+v, want one on %s", got, server)
		}
	}

	t.Run("rollbacks", func(t *testing.T) {
		f := start(t, "")
		f.tellHypervisor(first, f.v.Handle, "fail-attach")
		wantError(t, f.attach(first, false), volume.ErrUnavailable, "rolled it back")
		f.wantFree(f.v.Handle)
		f.tellHypervisor(first, f.v.Handle, "fail-detach")
		check(t, f.attach(first, false))
		wantError(t, f.detach(first), volume.ErrUnavailable, "rolled it back")
		wantError(t, f.attach(second, true), volume.ErrUnavailable, "rolled it back")
		wantOn(f, first)
	})

	t.Run("take-over and fence", func(t *testing.T) {
		f := start(t, "")
		check(t, f.attach(first, false))
		err := f.attach(second, false)
		wantError(t, err, volume.ErrConflict, "server "+first)
		wantError(t, err, volume.ErrNoEffect)
		check(t, f.detach(second))
		wantError(t, f.attach(uuid.NewString(), true), volume.ErrInvalid, "Nova has no server")
		wantOn(f, first)

		check(t, f.attach(second, true))
		plugin := f.newNode("a", first).plugin()
		wantError(t, errorOf(plugin.Connect(ctx(t), volume.ConnectRequest{Volume: f.v})), volume.ErrFenced)
		check(t, plugin.Fence(ctx(t), volume.FenceRequest{Volume: f.v, NodeID: first}))
		wantOn(f, second)
		check(t, plugin.Fence(ctx(t), volume.FenceRequest{Volume: f.v, NodeID: second}))
		f.wantFree(f.v.Handle)
	})

	t.Run("between the modes", func(t *testing.T) {
		f := start(t, "")
		direct := f.newNode("metal", "").hold(f.v)
		device := must(os.OpenFile(direct.fence.Device.Path, os.O_WRONLY, 0)).get(t)
		defer device.Close()
		wantError(t, f.attach(first, false), volume.ErrConflict, "node metal@")

		// In a cluster that lacks the image, nobody can be fenced.
		elsewhere := must(rig.StartCeph(rig.CephConfig{Port: 3310})).get(t)
		defer elsewhere.Stop()
		n := f.newNode("astray", first)
		n.CephKey = elsewhere.UserKey
		config := n.config()
		config.CephMonitors = elsewhere.Monitors
		astray := n.pluginWith(config)
		wantError(t, errorOf(astray.Attach(ctx(t), volume.AttachRequest{Volume: f.v, TakeOver: true})), volume.ErrInvalid, "cephMonitors")
		wantError(t, astray.Fence(ctx(t), direct.fence), volume.ErrInvalid, "cephMonitors")
		wantOn(f, "")

		check(t, f.attach(first, true))
		wantCutOff(t, device)
		wantOn(f, first)
		wantError(t, errorOf(direct.Attach(ctx(t), volume.AttachRequest{Volume: f.v})), volume.ErrConflict, "server "+first)
		must(direct.Attach(ctx(t), volume.AttachRequest{Volume: f.v, TakeOver: true})).get(t)
		wantOn(f, "")
	})

	t.Run("the id of another machine", func(t *testing.T) {
		f := start(t, "")
		check(t, f.attach(first, false))
		n := f.newNode("copy", first)
		config := n.config()
		config.WaitTimeout = time.Second
		err := errorOf(n.pluginWith(config).Attach(ctx(t), volume.AttachRequest{Volume: f.v}))
		wantError(t, err, volume.ErrUnavailable, "check that serverId")
		wantError(t, err, volume.ErrNoEffect) // so no Detach follows
		wantOn(f, first)
	})

	t.Run("a reservation that Nova forgot", func(t *testing.T) {
		f := start(t, "")
		f.createAttachment(attachment{Volume: f.v.Handle, Server: first})
		check(t, f.detach(second))
		f.wantAttachments(f.v.Handle, 1)
		check(t, f.detach(first))
		f.wantFree(f.v.Handle)
		f.createAttachment(attachment{Volume: f.v.Handle, Server: first})
		check(t, f.attach(first, false))
		wantOn(f, first)
	})

	t.Run("multiattach", func(t *testing.T) {
		f := start(t, "shared")
		check(t, f.attach(first, false))
		wantError(t, f.attach(second, false), volume.ErrConflict, "server "+first)
		f.v.Access = volume.MultiNodeMultiWriter
		check(t, f.attach(second, false))
		f.wantAttachments(f.v.Handle, 2)
		check(t, f.detach(first))
		wantOn(f, second)
	})

	t.Run("racers for a multiattach volume", func(t *testing.T) {
		f := start(t, "shared")
		f.v.Access = volume.MultiNodeMultiWriter
		race(t, f.v, f.newNode("a", first), f.newNode("b", second))
	})

	t.Run("a shelved server", func(t *testing.T) {
		plain, shared := start(t, ""), start(t, "shared")
		shared.v.Access = volume.MultiNodeMultiWriter
		shelved := plain.createServer()
		check(t, plain.attach(shelved, false))
		check(t, shared.attach(shelved, false))
		check(t, servers.Shelve(ctx(t), plain.nova, shelved).Err)
		eventually(t, "the server is shelved", func() bool {
			server := must(servers.Get(ctx(t), plain.nova, shelved).Extract()).get(t)
			return server.Status == "SHELVED_OFFLOADED" && server.TaskState == ""
		})
		for _, f := range []*fixture{plain, shared} {
			if status := f.volume(f.v.Handle).Status; status != "reserved" {
				t.Fatalf("the volume is %s, want reserved", status)
			}
			err := f.attach(first, false)
			wantError(t, err, volume.ErrConflict, "the shelved server "+shelved)
			wantError(t, err, volume.ErrNoEffect)
			wantTakeOver(t, err)
		}
		check(t, plain.newNode("a", first).plugin().Fence(ctx(t), volume.FenceRequest{Volume: plain.v, NodeID: shelved}))
		plain.wantFree(plain.v.Handle)
		check(t, shared.attach(first, true))
		wantOn(shared, first)
		// Only its root volume is left for the server to take when it comes back.
		if left := must(servers.Get(ctx(t), plain.nova, shelved).Extract()).get(t).AttachedVolumes; len(left) != 1 {
			t.Fatalf("Nova still has the volumes %v on the server", left)
		}
	})

	t.Run("the proof that an encrypted volume is unwritten", func(t *testing.T) { unwrittenProof(t, all.in(t), first) })

	t.Run("a volume flagged read-only", func(t *testing.T) {
		f := start(t, "")
		flag := map[string]map[string]bool{"os-update_readonly_flag": {"readonly": true}}
		_, err := f.cinder.Post(ctx(t), f.cinder.ServiceURL("volumes", f.v.Handle, "action"), flag, nil, &gophercloud.RequestOpts{}) //nolint:bodyclose // Post closes it
		check(t, err)
		wantError(t, f.attach(first, false), volume.ErrConflict, "read-only")
		f.wantFree(f.v.Handle)
	})

	t.Run("health", func(t *testing.T) {
		n := all.in(t).newNode("a", first)
		check(t, n.health(n.config()))
		n.Server = uuid.NewString()
		wantError(t, n.health(n.config()), volume.ErrInvalid, "Nova has no server")
	})
}
