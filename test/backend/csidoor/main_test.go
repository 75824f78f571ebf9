//go:build backends && ceph

// Package csidoor tests the agent as a CSI driver, with the real program on real backends.
package csidoor

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const size = 16 << 20

var check = berthcmd.Check

// sanity builds csi-sanity, and returns its path.
var sanity = sync.OnceValues(func() (string, error) {
	cmd := exec.Command("go", "-C", rig.Checkout("hack", "csi-sanity"), "tool", "-n", "csi-sanity")
	cmd.Stderr = os.Stderr
	path, err := cmd.Output()
	return strings.TrimSpace(string(path)), err
})

// ceph is started by the first test that needs it.
var ceph struct {
	sync.Once
	*rig.Ceph
	err error
}

func TestMain(m *testing.M) {
	os.Exit(rig.Run(func() int {
		defer func() {
			if ceph.Ceph != nil {
				ceph.Stop()
			}
		}()
		return m.Run()
	}, agentproc.FetchModules, func() error { _, err := sanity(); return err }))
}

// onCeph returns the configuration of an rbd plugin, whose key is in the secret "ceph".
func onCeph(t *testing.T) string {
	testenv.RequireRoot(t)
	testenv.RequireTools(t, "ceph-mon", "ceph-osd", "ceph-mgr", "rbd")
	ceph.Do(func() { ceph.Ceph, ceph.err = rig.StartCeph(rig.CephConfig{Manager: true}) })
	check(t, ceph.err)
	return fmt.Sprintf("plugins: {rbd: {monitors: [%q], pool: rbd, user: admin, secret: ceph, mapper: fuse, timeout: 1m}}\n", ceph.Monitors[0])
}

// door is a node whose agent serves CSI, and a client of that.
type door struct {
	*berthcmd.Node
	pb.ControllerClient
	pb.NodeClient
	t        *testing.T
	agent    *berthcmd.Agent
	endpoint string
}

func newDoor(t *testing.T, config string, prepare ...func(*berthcmd.Node)) *door {
	n := berthcmd.New(t, config+"\nsecrets: {dir: $DIR/secrets}\nserve: {csi: $DIR/csi.sock}\n")
	for _, step := range prepare {
		step(n)
	}
	d := &door{Node: n, t: t, agent: n.StartAgent(), endpoint: "unix://" + n.Dir + "/csi.sock"}
	conn, err := grpc.NewClient(d.endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	d.ControllerClient, d.NodeClient = pb.NewControllerClient(conn), pb.NewNodeClient(conn)
	return d
}

func withCephKey(n *berthcmd.Node) { n.Write("secrets/ceph/key", ceph.AdminKey) }

func mounted(mode pb.VolumeCapability_AccessMode_Mode, flags ...string) *pb.VolumeCapability {
	return &pb.VolumeCapability{
		AccessMode: &pb.VolumeCapability_AccessMode{Mode: mode},
		AccessType: &pb.VolumeCapability_Mount{Mount: &pb.VolumeCapability_MountVolume{MountFlags: flags}},
	}
}

var writer = mounted(pb.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER)

func request(name string, parameters map[string]string, capabilities ...*pb.VolumeCapability) *pb.CreateVolumeRequest {
	if len(capabilities) == 0 {
		capabilities = append(capabilities, writer)
	}
	return &pb.CreateVolumeRequest{Name: name, Parameters: parameters, VolumeCapabilities: capabilities, CapacityRange: &pb.CapacityRange{RequiredBytes: size}}
}

func (d *door) create(r *pb.CreateVolumeRequest) string {
	d.t.Helper()
	reply, err := d.CreateVolume(d.t.Context(), r)
	check(d.t, err)
	return reply.GetVolume().GetVolumeId()
}

func (d *door) path(name string) string { return filepath.Join(d.Dir, name) }

func (d *door) stage(id string, c *pb.VolumeCapability) error {
	return errOf(d.NodeStageVolume(d.t.Context(), &pb.NodeStageVolumeRequest{VolumeId: id, StagingTargetPath: d.path("staging"), VolumeCapability: c}))
}

func (d *door) publish(id, target string, c *pb.VolumeCapability) error {
	return errOf(d.NodePublishVolume(d.t.Context(), &pb.NodePublishVolumeRequest{VolumeId: id, StagingTargetPath: d.path("staging"), TargetPath: d.path(target), VolumeCapability: c}))
}

func (d *door) unpublish(id, target string) error {
	return errOf(d.NodeUnpublishVolume(d.t.Context(), &pb.NodeUnpublishVolumeRequest{VolumeId: id, TargetPath: d.path(target)}))
}

func (d *door) unstage(id string) error {
	return errOf(d.NodeUnstageVolume(d.t.Context(), &pb.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: d.path("staging")}))
}

func (d *door) remove(id string) error {
	return errOf(d.DeleteVolume(d.t.Context(), &pb.DeleteVolumeRequest{VolumeId: id}))
}

// mount stages and publishes a volume, and returns the target.
func (d *door) mount(id string) string {
	d.t.Helper()
	check(d.t, d.stage(id, writer))
	check(d.t, d.publish(id, "target", writer))
	return d.path("target")
}

func (d *door) unmount(id string) {
	d.t.Helper()
	check(d.t, d.unpublish(id, "target"))
	check(d.t, d.unstage(id))
}

func (d *door) wantNothingLeft() {
	d.t.Helper()
	if volumes, mounts, loops := d.Run("ls", "-q"), testenv.Mounts(d.t, d.Dir), testenv.Loops(d.t, d.Dir); volumes != "" || len(mounts)+len(loops) > 0 {
		d.t.Errorf("left the volumes %q, the mounts %v and the devices %v", volumes, mounts, loops)
	}
}

func errOf[T any](_ T, err error) error { return err }

func wantCode(t *testing.T, err error, code codes.Code, text string) {
	t.Helper()
	if s := status.Convert(err); s.Code() != code || !strings.Contains(s.Message(), text) {
		t.Fatalf("got %v, want %s with %q", err, code, text)
	}
}
