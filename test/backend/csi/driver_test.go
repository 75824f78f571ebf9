//go:build backends

package csi

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// The tests here are of the test driver itself.

func TestDriverPassesCSISanity(t *testing.T) {
	t.Parallel()
	for _, access := range []string{"mount", "block"} {
		backend, dir := csitest.New(t, csitest.Options{Zone: "a"}), testenv.Dir(t)
		out, err := exec.Command(tool(t, "csi-sanity", "csi-sanity"), "--ginkgo.no-color", "--ginkgo.seed=1",
			"--csi.endpoint="+backend.Start("node-1").Endpoint, "--csi.testvolumeaccesstype="+access,
			"--csi.mountdir="+filepath.Join(dir, "mount"), "--csi.stagingdir="+filepath.Join(dir, "staging"),
			"--csi.testvolumesize=16777216", "--csi.testvolumeexpandsize=33554432").CombinedOutput()
		summary := regexp.MustCompile(`SUCCESS! -- [5-9]\d Passed \| 0 Failed.*`).Find(out)
		if err != nil || summary == nil {
			t.Fatalf("csi-sanity for %s: %v\n%s", access, err, out)
		}
		t.Logf("%s: %s", access, summary)
		backend.TakeViolations() // it sends bad requests on purpose
		backend.RequireEmpty()
	}
}

func TestDriverRecordsBrokenRules(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{Without: []string{"GET_CAPACITY"}})
	v, ctx := r.create("db", volume.Spec{}), t.Context()
	conn, err := grpc.NewClient(r.driver.Endpoint, grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	defer conn.Close()
	controller, node := pb.NewControllerClient(conn), pb.NewNodeClient(conn)
	capability := &pb.VolumeCapability{
		AccessType: &pb.VolumeCapability_Mount{Mount: &pb.VolumeCapability_MountVolume{}},
		AccessMode: &pb.VolumeCapability_AccessMode{Mode: pb.VolumeCapability_AccessMode_SINGLE_NODE_WRITER},
	}
	grant, staging := map[string]string{"grant": v.Handle + " for node-1"}, filepath.Join(r.root, "staging")
	must(t, os.Mkdir(staging, 0o700))
	attach := func(ctx context.Context, readOnly bool) {
		_, _ = controller.ControllerPublishVolume(ctx, &pb.ControllerPublishVolumeRequest{VolumeId: v.Handle, NodeId: "node-1", VolumeCapability: capability, VolumeContext: v.Context, Readonly: readOnly})
	}
	detach := func() {
		_, _ = controller.ControllerUnpublishVolume(ctx, &pb.ControllerUnpublishVolumeRequest{VolumeId: v.Handle, NodeId: "node-1"})
	}
	stage := func(path string, grant map[string]string) {
		_, _ = node.NodeStageVolume(ctx, &pb.NodeStageVolumeRequest{VolumeId: v.Handle, StagingTargetPath: path, VolumeCapability: capability, VolumeContext: v.Context, PublishContext: grant})
	}
	unstage := func() {
		_, _ = node.NodeUnstageVolume(ctx, &pb.NodeUnstageVolumeRequest{VolumeId: v.Handle, StagingTargetPath: staging})
	}
	failOnce := func(method string) {
		r.backend.Inject(csistate.Fault{Method: method, Action: csistate.FailAfter, Times: 1})
	}
	for complaint, misbehave := range map[string]func(){
		"does not advertise":   func() { _, _ = controller.GetCapacity(ctx, &pb.GetCapacityRequest{}) },
		"volume_id is missing": func() { _, _ = controller.DeleteVolume(ctx, &pb.DeleteVolumeRequest{}) },
		"volume_id is too long": func() {
			_, _ = controller.DeleteVolume(ctx, &pb.DeleteVolumeRequest{VolumeId: strings.Repeat("x", 129)})
		},
		"ControllerPublishVolume has not succeeded": func() { failOnce("ControllerPublishVolume"); attach(ctx, false); stage(staging, grant) },
		"publish_context is":                        func() { attach(ctx, false); stage(staging, nil) },
		"is not a directory":                        func() { attach(ctx, false); stage(staging+"-absent", grant); stage(staging, grant) },
		"repeated with other fields":                func() { attach(ctx, false); attach(ctx, true) },
		"NodeStageVolume has not been undone":       func() { attach(ctx, false); stage(staging, grant); detach() },
		"the undo of NodeStageVolume":               func() { attach(ctx, false); failOnce("NodeUnstageVolume"); unstage(); stage(staging, grant) },
		"on node node-1 has not been undone": func() {
			attach(ctx, false)
			_, _ = controller.DeleteVolume(ctx, &pb.DeleteVolumeRequest{VolumeId: v.Handle})
		},
		"has a call in flight": func() {
			r.backend.Inject(csistate.Fault{Method: "ControllerPublishVolume", Action: csistate.Hang, Times: 1})
			next, done := r.count("ControllerPublishVolume")+1, make(chan struct{})
			go func() { attach(ctx, false); close(done) }()
			r.awaitCall("ControllerPublishVolume", next)
			detach()
			r.backend.Heal()
			<-done
		},
	} {
		misbehave()
		unstage()
		detach()
		if got := strings.Join(r.backend.TakeViolations(), "\n"); !strings.Contains(got, complaint) {
			t.Errorf("the driver recorded %q, want %q", got, complaint)
		}
	}
	r.destroy("db")
}
