//go:build backends && ceph

package csidoor

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func member(name string, etcd *rig.Etcd) string {
	return fmt.Sprintf("node: %s\ncluster: {etcd: {endpoints: [%q], timeout: 1m, lease: 5s}}\n", name, etcd.URL)
}

func TestAVolumeMovesFromADeadNodeBehindAFence(t *testing.T) {
	t.Parallel()
	etcd, ctx := rig.StartEtcd(t, rig.EtcdConfig{}), t.Context()
	a, b := newDoor(t, onCeph(t)+member("a", etcd), withCephKey), newDoor(t, onCeph(t)+member("b", etcd), withCephKey)
	made, err := b.CreateVolume(ctx, request("db", nil))
	if check(t, err); len(made.GetVolume().GetAccessibleTopology()) > 0 {
		t.Errorf("a shared volume is tied to a place: %v", made)
	}
	id := made.GetVolume().GetVolumeId()
	attach := func(node string) error {
		return errOf(b.ControllerPublishVolume(ctx, &pb.ControllerPublishVolumeRequest{VolumeId: id, NodeId: node, VolumeCapability: writer}))
	}
	detach := func() error {
		return errOf(b.ControllerUnpublishVolume(ctx, &pb.ControllerUnpublishVolumeRequest{VolumeId: id, NodeId: "a"}))
	}
	check(t, attach("a"))
	file, err := os.OpenFile(filepath.Join(a.mount(id), "data"), os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o600)
	check(t, err)
	defer file.Close()
	check(t, errOf(file.WriteString("before")))

	wantCode(t, attach("b"), codes.FailedPrecondition, "node a holds")
	wantCode(t, b.stage(id, writer), codes.FailedPrecondition, "node a holds")
	wantCode(t, detach(), codes.FailedPrecondition, "alive")

	a.agent.Kill()
	testenv.Eventually(t, "the volume is unpublished from the dead node", func() bool { return detach() == nil })
	check(t, attach("b"))
	target := b.mount(id)
	if _, err := file.WriteString(" and after"); err == nil {
		t.Error("the old node can still write")
	}
	berthcmd.WantData(t, target, "before")
	b.unmount(id)
	check(t, b.remove(id))
	check(t, file.Close())
	a.Run("recover")
	a.wantNothingLeft()
}

func TestARequestsSecretIsUsedAndNeverKept(t *testing.T) {
	t.Parallel()
	d, ctx := newDoor(t, onCeph(t)), t.Context()
	r := request("db", nil)
	wantCode(t, errOf(d.CreateVolume(ctx, r)), codes.InvalidArgument, "secret ceph not found")
	r.Secrets = map[string]string{"key": ceph.AdminKey}
	id := d.create(r)
	check(t, errOf(d.DeleteVolume(ctx, &pb.DeleteVolumeRequest{VolumeId: id, Secrets: r.GetSecrets()})))
	d.wantNothingLeft()
	d.wantNoTrace(ceph.AdminKey)
}

// wantNoTrace searches the state, the history and the agent's log.
func (d *door) wantNoTrace(secret string) {
	check(d.t, filepath.WalkDir(d.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		text, err := os.ReadFile(path)
		if strings.Contains(string(text), secret) {
			d.t.Errorf("%s has the secret", path)
		}
		return err
	}))
}
