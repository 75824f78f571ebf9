//go:build backends && ceph

package cinder_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/gophercloud/gophercloud/v2/openstack/blockstorage/v3/volumes"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/volumeattach"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/rig"
)

const guestVar = "BERTH_TEST_SERVER"

// guest is what the host has prepared for the tests in the VM.
type guest struct {
	Account account
	// Server is the VM, and Other has no QEMU.
	Server, Other string
	// Shadowed is a volume whose serial another disk of the VM has too.
	Shadowed string
	// IDs and Texts are those of the volumes "first" and "second", which were
	// written to by other means than a search for a serial.
	IDs, Texts map[string]string
}

// TestServer boots a VM as a Nova server, and runs itself again in there.
func TestServer(t *testing.T) {
	if !rig.InGuest() {
		runInGuest(t)
		return
	}
	var g guest
	check(t, json.Unmarshal([]byte(os.Getenv(guestVar)), &g))
	run(t, "modprobe", "--all", "ata_piix", "sr_mod", "virtio_scsi", "sd_mod")
	p := g.Account.signIn(t)
	t.Run("config drive", func(t *testing.T) { configDrive(t, p.in(t), g.Server) })
	t.Run("opposite order", func(t *testing.T) { g.oppositeOrder(t, p.in(t), g.Server) })

	// The rest run in two lanes, so that disks come and go beside each other.
	var lanes sync.WaitGroup
	lanes.Go(func() { t.Run("conformance", func(t *testing.T) { conformance(t, p.in(t), g.Server) }) })
	for _, c := range []struct {
		name string
		run  func(*testing.T, *project, string)
	}{
		{"SCSI", scsi},
		{"ambiguous serial", g.ambiguousSerial},
		{"read-only", readOnlyDisk},
		{"encrypted", encryptedDisk},
		{"luks", underLUKS},
		{"failed detach", failedDetach},
		{"taken over", g.takenOver},
		{"dropped replies", droppedReplies},
		{"outage", outage},
		{"kills", kills},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(t, p.in(t), g.Server) })
	}
	lanes.Wait()
}

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	if output, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", program, err, output)
	}
}

func runInGuest(t *testing.T) {
	p := newProject(t)
	g := guest{Account: p.account, Server: p.createServer(), Shadowed: p.createVolume(volumes.CreateOpts{})}
	dir := t.TempDir()
	drive, iso, decoy := filepath.Join(dir, "drive"), filepath.Join(dir, "drive.iso"), filepath.Join(dir, "decoy")
	check(t, os.MkdirAll(filepath.Join(drive, "openstack", "latest"), 0o700))
	check(t, os.WriteFile(filepath.Join(drive, "openstack", "latest", "meta_data.json"), fmt.Appendf(nil, `{"uuid": %q}`, g.Server), 0o600))
	run(t, "genisoimage", "-quiet", "-J", "-r", "-V", "config-2", "-o", iso, drive)
	check(t, os.WriteFile(decoy, make([]byte, 1<<20), 0o600))

	config := rig.VMConfig{
		Disks: []rig.Disk{{File: decoy, Serial: g.Shadowed}},
		Args: []string{"-cdrom", iso,
			"-blockdev", "vvfat,node-name=fat,floppy=on,label=config-2,read-only=on,dir=" + drive, "-device", "virtio-blk-pci,drive=fat"},
	}
	booted := make(chan result[*rig.VM], 1)
	go func() { booted <- must(rig.StartVM(t.Context(), config)) }()
	g.Other, g.IDs, g.Texts = p.createServer(), map[string]string{}, map[string]string{}
	metal := p.newNode("metal", "").open()
	for _, name := range []string{"first", "second"} {
		g.IDs[name] = metal.create(name, volume.Spec{})
		g.Texts[name] = writeSynced(t, filepath.Join(metal.mount(name), "file"))
		metal.unmount(name)
	}
	vm := (<-booted).get(t)
	defer vm.PowerOff()
	p.tellHypervisor(g.Server, "qmp", vm.QMPSocket)
	pattern := "^TestServer$"
	if _, subtests, ok := strings.Cut(flag.Lookup("test.run").Value.String(), "/"); ok {
		pattern += "/" + subtests
	}
	// The guest takes longest, so it starts before this test waits for its turn.
	done := make(chan result[string], 1)
	go func() {
		done <- must(vm.RunTests(t.Context(), pattern, setting(backendVar, backend), setting(guestVar, g)))
	}()
	t.Parallel()
	output := <-done
	t.Log("in the guest:\n" + output.value)
	if output.err != nil {
		t.Fatalf("%v\n%s", output.err, vm.Console())
	}
}

func configDrive(t *testing.T, p *project, server string) {
	metadata := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		t.Error("the metadata service was asked although there is a config drive")
	}))
	defer metadata.Close()
	eventually(t, "the CD drive is there", func() bool { return errorOf(os.Stat("/dev/sr0")) == nil })
	n := p.newNode("a", server)
	for _, drive := range []string{"", "/dev/sr0", "/dev/vdb"} {
		config := n.config()
		config.ServerID, config.ConfigDrive, config.MetadataURL = "", drive, metadata.URL
		if id := must(n.pluginWith(config).Info(ctx(t))).get(t).NodeID; id != server {
			t.Fatalf("the drive %q gave the id %s, want %s", drive, id, server)
		}
	}
}

func (n *node) device(name string) string {
	n.t.Helper()
	return must(n.Get(ctx(n.t), manager.GetRequest{Volume: name})).get(n.t).Device
}

func (g guest) oppositeOrder(t *testing.T, p *project, server string) {
	n, ids := p.newNode("a", server).open(), g.IDs
	for name, id := range ids {
		n.adopt(name, id, volume.Spec{})
	}

	p.tellHypervisor(server, ids["first"], "late")
	mount := func(name string) (volume.Mount, error) {
		return n.SetUp(t.Context(), manager.SetUpRequest{Volume: name, Workload: name})
	}
	first := make(chan result[volume.Mount], 1)
	go func() { first <- must(mount("first")) }()
	eventually(t, "Nova has attached the first volume", func() bool { return p.volume(ids["first"]).Status == "in-use" })
	paths := map[string]string{"second": must(mount("second")).get(t).Path, "first": (<-first).get(t).Path}

	promised := func(name string) string {
		return must(volumeattach.Get(ctx(t), p.nova, server, ids[name]).Extract()).get(t).Device
	}
	if promised("first") >= promised("second") || n.device("first") <= n.device("second") {
		t.Fatalf("Nova says %s and %s, and the kernel %s and %s: want opposite orders", promised("first"), promised("second"), n.device("first"), n.device("second"))
	}
	for name, path := range paths {
		wantText(t, filepath.Join(path, "file"), g.Texts[name])
	}
}

func scsi(t *testing.T, p *project, server string) {
	n := p.newNode("a", server).open()
	id := n.create("scsi", rawBlock)
	p.tellHypervisor(server, id, "scsi")
	text := writeSynced(t, n.mount("scsi"))
	device := n.device("scsi")
	if !strings.HasPrefix(device, "/dev/sd") {
		t.Fatalf("the device is %s, want a SCSI disk", device)
	}
	must(n.Expand(ctx(t), manager.ExpandRequest{Volume: "scsi", Size: 2 * gib})).get(t)
	wantText(t, "/sys/block/"+filepath.Base(device)+"/size", fmt.Sprintln(2*gib/512))
	n.unmount("scsi")
	wantError(t, errorOf(os.Stat(device)), os.ErrNotExist)
	wantText(t, n.mount("scsi"), text)
}

func (g guest) ambiguousSerial(t *testing.T, p *project, server string) {
	n := p.newNode("a", server)
	plugin, v := n.plugin(), existing(g.Shadowed)
	attachment := must(plugin.Attach(ctx(t), volume.AttachRequest{Volume: v})).get(t)
	eventually(t, "the kernel has both disks", func() bool {
		matches := 0
		for _, path := range must(filepath.Glob("/sys/block/vd*/serial")).get(t) {
			if serial, _ := os.ReadFile(path); string(serial) == g.Shadowed[:20] {
				matches++
			}
		}
		return matches == 2
	})
	wantError(t, errorOf(plugin.Connect(ctx(t), volume.ConnectRequest{Volume: v, Attachment: attachment})), volume.ErrConflict, "both /dev/vda and")
	check(t, plugin.Disconnect(ctx(t), volume.DisconnectRequest{Volume: v}))
	check(t, plugin.Detach(ctx(t), volume.DetachRequest{Volume: v}))
	p.wantFree(g.Shadowed)
}

func readOnlyDisk(t *testing.T, p *project, server string) {
	n := p.newNode("a", server).open()
	n.adopt("data", p.createVolume(volumes.CreateOpts{}), volume.Spec{Block: true, Access: volume.SingleNodeReaderOnly})
	wantUnwritable(t, n.mount("data"))
	wantUnwritable(t, n.device("data"))
}

func failedDetach(t *testing.T, p *project, server string) {
	n := p.newNode("a", server).open()
	id := n.create("stuck", rawBlock)
	n.mount("stuck")
	wantReleasing := func(left []manager.Problem, why string) {
		t.Helper()
		if len(left) != 1 || !strings.Contains(left[0].Error, why) {
			t.Fatalf("the release left %v, want the volume, with %q", left, why)
		}
		p.wantAttachments(id, 1)
	}

	holder := must(os.Open(n.device("stuck"))).get(t)
	defer holder.Close()
	wantReleasing(n.tryUnmount("stuck"), "")
	wantError(t, n.plugin().Detach(ctx(t), volume.DetachRequest{Volume: existing(id)}), volume.ErrInUse)
	if n.proxy.count(detachVolume) > 0 {
		t.Fatal("Nova was asked to detach an open disk")
	}
	check(t, holder.Close())

	p.tellHypervisor(server, id, "fail-detach")
	result := must(n.Recover(ctx(t), manager.RecoverRequest{})).get(t)
	wantReleasing(append(result.Failed, result.Releasing...), "rolled it back")
	p.tellHypervisor(server, id, "")
	n.recover()
	p.wantFree(id)
}

func (g guest) takenOver(t *testing.T, p *project, server string) {
	n := p.newNode("a", server).open()
	id := n.create("taken", volume.Spec{})
	file := must(os.Create(filepath.Join(n.mount("taken"), "file"))).get(t)
	defer file.Close()
	other := p.newNode("b", g.Other).plugin()
	must(other.Attach(ctx(t), volume.AttachRequest{Volume: existing(id), TakeOver: true})).get(t)
	wantCutOff(t, file)
	if lost := n.recover().Lost; len(lost) != 1 {
		t.Fatalf("the old holder lost %v, want the volume", lost)
	}
	if got := p.wantAttachments(id, 1)[0].Instance; got != g.Other {
		t.Fatalf("the volume is on %s, want %s", got, g.Other)
	}
}
