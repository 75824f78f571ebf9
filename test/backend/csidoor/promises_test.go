//go:build backends && ceph

package csidoor

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/client"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestParametersAndNames(t *testing.T) {
	t.Parallel()
	d, ctx := newDoor(t, "node: a"), t.Context()
	r := request("my data[0]", map[string]string{"subPath": "pg", "mode": "700", "csi.storage.k8s.io/pvc/name": "db"})
	id := d.create(r)
	v := d.Show(d.Run("ls", "-q"))
	if !strings.HasPrefix(v.Name, "my-data-0.") || id != v.ID+"@a" || v.SubPath != "pg" || v.Labels["csi.storage.k8s.io/pvc/name"] != "db" || v.Labels["csi/name"] != r.GetName() {
		t.Errorf("%s is %+v", id, v)
	}
	if r.CapacityRange.RequiredBytes = size / 2; d.create(r) != id || d.create(request("my data(0)", nil)) == id {
		t.Error("names and volumes do not pair up")
	}

	d.Run("create", "mine", "--size", "16Mi")
	wantCode(t, errOf(d.CreateVolume(ctx, request("mine", nil))), codes.AlreadyExists, "not made for this name")
	wantCode(t, errOf(d.CreateVolume(ctx, request("x", map[string]string{"sise": "1Gi"}))), codes.InvalidArgument, "no such option")
	wantCode(t, errOf(d.CreateVolume(ctx, request("x", map[string]string{"block": "true"}))), codes.InvalidArgument, "a filesystem is asked for")
	wantCode(t, errOf(d.CreateVolume(ctx, request("x", nil, mounted(pb.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER)))), codes.InvalidArgument, "multi-node-multi-writer")
	r = request("x", nil)
	r.CapacityRange.LimitBytes = size - 1
	wantCode(t, errOf(d.CreateVolume(ctx, r)), codes.OutOfRange, "outside")
	r = request("x", nil)
	r.AccessibilityRequirements = &pb.TopologyRequirement{Requisite: []*pb.Topology{{Segments: map[string]string{"berth/node": "b"}}}}
	wantCode(t, errOf(d.CreateVolume(ctx, r)), codes.ResourceExhausted, "topology")

	// A delete that reaches the wrong node must not pass for done.
	wantCode(t, d.remove("0b5c9e0c-7c56-4f0e-9d5b-3f1d0a6f2a11@b"), codes.FailedPrecondition, "node b")
	wantCode(t, d.remove("mine"), codes.InvalidArgument, d.Show("mine").ID)
}

func TestCapabilitiesFollowTheConfiguration(t *testing.T) {
	t.Parallel()
	d := newDoor(t, "plugins: {loop: {type: tmpfs}}")
	declared := func() string {
		reply, err := d.ControllerGetCapabilities(t.Context(), &pb.ControllerGetCapabilitiesRequest{})
		check(t, err)
		return reply.String()
	}
	if before := declared(); strings.Contains(before, "SNAPSHOT") || strings.Contains(before, "PUBLISH") {
		t.Errorf("tmpfs declares %s", before)
	}
	d.Configure("plugins: {loop: {type: tmpfs}, disk: {type: loop}}\nsecrets: {dir: $DIR/secrets}\nserve: {csi: $DIR/csi.sock}")
	berthcmd.WantText(t, d.agent.Reload()+declared(), "Reloaded", "CREATE_DELETE_SNAPSHOT")
	d.Configure("secrets: {dir: $DIR/secrets}")
	d.agent.Reload()
	testenv.Eventually(t, "the socket is gone", func() bool { return os.IsNotExist(errOf(os.Stat(d.path("csi.sock")))) })
}

func TestAStaticVolumeKeepsItsIDAndItsGuards(t *testing.T) {
	t.Parallel()
	d := newDoor(t, "classes: {kept: {plugin: loop, reclaim: retain}, soft: {plugin: loop, keepDeleted: 1h}}")
	api, err := client.Open(t.Context(), client.Config{Address: d.Socket()})
	check(t, err)
	defer api.Close()
	d.Run("create", "old", "--size", "16Mi", "--protect")
	id := d.Show("old").ID
	berthcmd.PutData(t, d.mount(id), "kept")
	d.unmount(id)
	check(t, errOf(api.Rename(t.Context(), manager.RenameRequest{Volume: "old", Name: "new"})))
	d.Run("create", "old", "--size", "16Mi")
	berthcmd.WantData(t, d.mount(id), "kept")
	d.unmount(id)
	wantCode(t, d.remove(id), codes.FailedPrecondition, "berth update new --protect=false")

	for _, class := range []string{"kept", "soft"} {
		id := d.create(request(class, map[string]string{"class": class}))
		check(t, d.remove(id))
		check(t, d.remove(id))
	}
	check(t, errOf(api.Undelete(t.Context(), manager.UndeleteRequest{Volume: "soft"})))
	if names := d.Run("ls", "-q"); names != "kept\nnew\nold\nsoft" {
		t.Errorf("the volumes are %q", names)
	}
}

func TestAClassThatAdoptsTakesNoOtherDoorsVolume(t *testing.T) {
	t.Parallel()
	d := newDoor(t, "classes: {old: {plugin: loop, adopt: true}}")
	d.Run("create", "made", "--size", fmt.Sprint(size))
	handle := d.Show("made").Handle
	d.Run("forget", "made")
	d.Run("import", "db", "--plugin", "loop", "--handle", handle)
	wantCode(t, errOf(d.CreateVolume(t.Context(), request("db", map[string]string{"class": "old"}))), codes.AlreadyExists, "not made for this name")
}

func TestNoFormatWithoutProof(t *testing.T) {
	t.Parallel()
	d := newDoor(t, "")
	contents := append(bytes.Repeat([]byte("unknown "), 1024), make([]byte, size-8192)...)
	image := d.Write("foreign.img", string(contents))
	d.Run("import", "foreign", "--handle", image, "--format-if-blank")
	wantCode(t, d.stage(d.Show("foreign").ID, writer), codes.FailedPrecondition, "")
	if after, err := os.ReadFile(image); err != nil || !bytes.Equal(after, contents) {
		t.Errorf("the disk was written to (%v)", err)
	}
}

func TestNoDetachUnderAUser(t *testing.T) {
	t.Parallel()
	d := newDoor(t, "")
	id := d.create(request("db", nil))
	target := d.mount(id)
	wantCode(t, d.remove(id), codes.FailedPrecondition, "")
	// A container keeps a mount of its own.
	check(t, os.Mkdir(d.path("container"), 0o700))
	check(t, unix.Mount(target, d.path("container"), "", unix.MS_BIND, ""))
	check(t, d.unpublish(id, "target"))
	for range 2 {
		wantCode(t, d.unstage(id), codes.FailedPrecondition, "not released yet")
	}
	berthcmd.PutData(t, d.path("container"), "late")
	check(t, unix.Unmount(d.path("container"), 0))
	check(t, d.unstage(id))
	berthcmd.WantData(t, d.mount(id), "late")
}

func TestPublishing(t *testing.T) {
	t.Parallel()
	d, ctx := newDoor(t, ""), t.Context()
	const mode = pb.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	id, grouped := d.create(request("db", nil)), mounted(mode, "noatime", "noexec")
	grouped.GetMount().VolumeMountGroup = "71"
	check(t, d.stage(id, grouped))
	check(t, d.publish(id, "one", grouped))
	berthcmd.PutData(t, d.path("one"), "shared")

	d.agent.Kill()
	d.agent = d.StartAgent()
	reader := mounted(pb.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY, "noatime")
	check(t, d.publish(id, "two", reader))
	berthcmd.WantData(t, d.path("two"), "shared")
	out, err := exec.Command("sh", "-ec", `cd "$0"; stat -c group=%g one/data; findmnt -no OPTIONS -M one; findmnt -no OPTIONS -M two`, d.Dir).CombinedOutput()
	check(t, err)
	berthcmd.WantText(t, string(out), "group=71\nrw,noexec,noatime", "\nro,noatime")
	wantCode(t, d.publish(id, "two", writer), codes.AlreadyExists, "other options")
	wantCode(t, d.publish(id, "three", mounted(mode, "sync")), codes.FailedPrecondition, "other mount options")
	wantCode(t, d.publish(id, "three", mounted(pb.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY)), codes.FailedPrecondition, "access mode")
	claims := d.Show("db").Claims
	if len(claims) != 3 || claims[0].Until != manager.UntilReboot || claims[1].Until != manager.UntilReboot || claims[2].Until != manager.UntilReboot {
		t.Errorf("the claims are %+v, want three that end with the boot", claims)
	}

	stats, err := d.NodeGetVolumeStats(ctx, &pb.NodeGetVolumeStatsRequest{VolumeId: id, VolumePath: d.path("one")})
	if usage := stats.GetUsage(); len(usage) != 2 || usage[0].GetTotal() < size/2 || usage[1].GetUsed() == 0 {
		t.Errorf("the usage is %v (%v)", stats, err)
	}
	condition := func() []*pb.VolumeHealth_VolumeHealthEntry {
		reply, err := d.NodeGetVolumeHealth(ctx, &pb.NodeGetVolumeHealthRequest{VolumeId: id})
		check(t, err)
		return reply.GetVolumeHealth().GetHealthStatuses()
	}
	well := condition()
	check(t, unix.Unmount(d.path("one"), 0))
	if unwell := condition(); len(well) != 0 || len(unwell) != 1 || unwell[0].GetStatus() != pb.VolumeHealthErrorType_INACCESSIBLE {
		t.Errorf("the condition was %v, and is %v without a mount", well, unwell)
	}
}

func TestMountFlagsEndWithTheirStage(t *testing.T) {
	t.Parallel()
	d := newDoor(t, "")
	const mode = pb.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
	use := func(id, want string, flags ...string) {
		t.Helper()
		check(t, d.stage(id, mounted(mode, flags...)))
		check(t, d.publish(id, "target", mounted(mode, flags...)))
		out, err := exec.Command("findmnt", "-no", "VFS-OPTIONS", "-M", d.path("target")).Output()
		if got := strings.TrimSpace(string(out)); err != nil || got != want {
			t.Errorf("the flags %q gave %s (%v), want %s", flags, got, err, want)
		}
		d.unmount(id)
	}
	use(d.create(request("plain", nil, mounted(mode, "noatime"))), "rw,relatime")
	id := d.create(request("db", map[string]string{"mount-option": "nodiratime"}))
	use(id, "rw,noatime", "noatime")
	use(id, "rw,nodiratime,relatime")
}

func TestARestoreIsRepeatedAfterItsSnapshotHasGone(t *testing.T) {
	t.Parallel()
	d, ctx := newDoor(t, ""), t.Context()
	id := d.create(request("db", nil))
	berthcmd.PutData(t, d.mount(id), "monday")
	taken, err := d.CreateSnapshot(ctx, &pb.CreateSnapshotRequest{SourceVolumeId: id, Name: "on monday"})
	check(t, err)
	d.unmount(id)
	snapshot := taken.GetSnapshot().GetSnapshotId()
	r := request("copy", nil, mounted(pb.VolumeCapability_AccessMode_SINGLE_NODE_READER_ONLY), writer)
	r.VolumeContentSource = &pb.VolumeContentSource{Type: &pb.VolumeContentSource_Snapshot{Snapshot: &pb.VolumeContentSource_SnapshotSource{SnapshotId: snapshot}}}
	restored := d.create(r)
	check(t, errOf(d.DeleteSnapshot(ctx, &pb.DeleteSnapshotRequest{SnapshotId: snapshot})))
	if again := d.create(r); again != restored || d.Show("copy").Access != volume.SingleNodeWriter {
		t.Errorf("the repeat gave %s for %s: %+v", again, restored, d.Show("copy"))
	}
	berthcmd.WantData(t, d.mount(restored), "monday")
}

func TestAnInlineVolumeIsScratch(t *testing.T) {
	t.Parallel()
	d := newDoor(t, "")
	const token = "made-up-token"
	r := &pb.NodePublishVolumeRequest{VolumeId: "csi-1234", TargetPath: d.path("target"), VolumeCapability: writer, VolumeContext: map[string]string{
		"csi.storage.k8s.io/ephemeral": "true", "csi.storage.k8s.io/serviceAccount.tokens": token, "size": "16Mi", "clone": "someones",
	}}
	wantCode(t, errOf(d.NodePublishVolume(t.Context(), r)), codes.InvalidArgument, `no attribute "clone"`)
	delete(r.GetVolumeContext(), "clone")
	check(t, errOf(d.NodePublishVolume(t.Context(), r)))
	berthcmd.PutData(t, d.path("target"), "scratch")
	check(t, errOf(d.NodePublishVolume(t.Context(), r)))
	berthcmd.WantData(t, d.path("target"), "scratch")
	d.wantNoTrace(token)
	check(t, d.unpublish("csi-1234", "target"))
	d.wantNothingLeft()
}
