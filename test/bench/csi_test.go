package bench

import (
	"fmt"
	"net"
	"path/filepath"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/csi"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// BenchmarkCSI compares a publish and unpublish of a staged volume, over a socket,
// with the library's warm cycle on the same volume.
func BenchmarkCSI(b *testing.B) {
	for _, others := range []int{0, 10_000} {
		b.Run(fmt.Sprint("mounts=", others), func(b *testing.B) {
			n, dir, ctx := nodeWithVolume(b), testenv.Dir(b), b.Context()
			listener, err := net.Listen("unix", filepath.Join(dir, "csi.sock"))
			loopnode.Check(b, err)
			server := csi.New(n.Manager, csi.Config{})
			go func() { _ = server.Serve(listener) }() // if it fails, so do the calls
			defer server.Stop()
			conn, err := grpc.NewClient("unix://"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
			loopnode.Check(b, err)
			defer conn.Close()

			v, err := n.Get(ctx, manager.GetRequest{Volume: "db"})
			loopnode.Check(b, err)
			node, staging, target := pb.NewNodeClient(conn), filepath.Join(dir, "staging"), filepath.Join(dir, "target")
			capability := &pb.VolumeCapability{
				AccessMode: &pb.VolumeCapability_AccessMode{Mode: pb.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
				AccessType: &pb.VolumeCapability_Mount{Mount: &pb.VolumeCapability_MountVolume{}},
			}
			_, err = node.NodeStageVolume(ctx, &pb.NodeStageVolumeRequest{VolumeId: v.ID, StagingTargetPath: staging, VolumeCapability: capability})
			loopnode.Check(b, err)
			crowd(b, others)
			ms := inTurn(b, func() {
				_, err := node.NodePublishVolume(ctx, &pb.NodePublishVolumeRequest{VolumeId: v.ID, StagingTargetPath: staging, TargetPath: target, VolumeCapability: capability})
				loopnode.Check(b, err)
				_, err = node.NodeUnpublishVolume(ctx, &pb.NodeUnpublishVolumeRequest{VolumeId: v.ID, TargetPath: target})
				loopnode.Check(b, err)
			}, cycleOf(n, "db"))
			b.ReportMetric(ms[0], "csi-ms")
			b.ReportMetric(ms[1], "library-ms")
			b.ReportMetric(ms[0]/ms[1], "x-library")
		})
	}
}
