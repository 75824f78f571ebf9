package csi

import (
	"context"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"

	pb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/berth-volumes/berth/pkg/internal/memplugin"
	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func serve(t *testing.T, m *manager.Manager) pb.ControllerClient {
	listener, err := net.Listen("unix", filepath.Join(t.TempDir(), "s"))
	must(t, err)
	server := New(m, Config{})
	go func() { _ = server.Serve(listener) }() // if it fails, so do the calls
	t.Cleanup(server.Stop)
	conn, err := grpc.NewClient("unix://"+listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return pb.NewControllerClient(conn)
}

func mounts(modes ...string) (all []*pb.VolumeCapability) {
	for _, mode := range modes {
		all = append(all, &pb.VolumeCapability{
			AccessMode: &pb.VolumeCapability_AccessMode{Mode: pb.VolumeCapability_AccessMode_Mode(pb.VolumeCapability_AccessMode_Mode_value[mode])},
			AccessType: &pb.VolumeCapability_Mount{Mount: &pb.VolumeCapability_MountVolume{}},
		})
	}
	return all
}

func TestAccessModes(t *testing.T) {
	for modes, want := range map[string]volume.AccessMode{
		"SINGLE_NODE_WRITER":                                 volume.SingleNodeWriter,
		"SINGLE_NODE_READER_ONLY":                            volume.SingleNodeReaderOnly,
		"SINGLE_NODE_READER_ONLY SINGLE_NODE_SINGLE_WRITER":  volume.SingleNodeSingleWriter,
		"SINGLE_NODE_MULTI_WRITER SINGLE_NODE_SINGLE_WRITER": volume.SingleNodeWriter,
		"SINGLE_NODE_READER_ONLY MULTI_NODE_READER_ONLY":     volume.MultiNodeReaderOnly,
		"SINGLE_NODE_WRITER MULTI_NODE_READER_ONLY":          volume.MultiNodeSingleWriter,
		"MULTI_NODE_MULTI_WRITER MULTI_NODE_SINGLE_WRITER":   volume.MultiNodeMultiWriter,
	} {
		if got, err := useOfAll(mounts(strings.Fields(modes)...)); err != nil || got.access != want {
			t.Errorf("%s: got %s (%v), want %s", modes, got.access, err, want)
		}
	}
}

func TestAnyTextGivesItsOwnName(t *testing.T) {
	seen := map[string]string{}
	for _, text := range []string{"db", "db[0]", "db(0)", "db-0", "../db", "日本", "中国", "\xff", strings.Repeat("x", 300), strings.Repeat("x", 301)} {
		name := nameOf(text)
		if other, taken := seen[name]; taken || volume.CheckName("volume", name) != nil {
			t.Errorf("%q gives %q, as does %q", text, name, other)
		}
		seen[name] = text
	}
}

func TestErrorCodes(t *testing.T) {
	backend := memplugin.New()
	c := serve(t, backend.Open(t, manager.Config{}))
	for cause, want := range map[error]codes.Code{
		volume.ErrInvalid:     codes.InvalidArgument,
		volume.ErrUnsupported: codes.InvalidArgument,
		volume.ErrNoSpace:     codes.ResourceExhausted,
		volume.ErrUnavailable: codes.Unavailable,
		errors.New("unknown"): codes.Internal,
		// What a backend's own gRPC call said does not speak for this one.
		volume.Errorf(volume.ErrUnavailable, "%w", status.Error(codes.NotFound, "no pool")): codes.Unavailable,
	} {
		backend.Inject("Provision", func(context.Context) error { return volume.NoEffect(cause) })
		if _, err := c.CreateVolume(t.Context(), &pb.CreateVolumeRequest{Name: "db", VolumeCapabilities: mounts("SINGLE_NODE_WRITER")}); status.Code(err) != want {
			t.Errorf("%v: got %v, want %s", cause, err, want)
		}
	}
}

func TestAListGoesOnAfterADelete(t *testing.T) {
	m, ctx := memplugin.New().Open(t, manager.Config{}), t.Context()
	c := serve(t, m)
	var ids []string
	for i := range 3 {
		made, err := c.CreateVolume(ctx, &pb.CreateVolumeRequest{Name: fmt.Sprint("v", i), VolumeCapabilities: mounts("SINGLE_NODE_WRITER")})
		must(t, err)
		ids = append(ids, made.GetVolume().GetVolumeId())
	}
	first, err := c.ListVolumes(ctx, &pb.ListVolumesRequest{MaxEntries: 1})
	must(t, err)
	_, err = c.DeleteVolume(ctx, &pb.DeleteVolumeRequest{VolumeId: ids[1]})
	must(t, err)
	if result, err := m.Delete(ctx, manager.DeleteRequest{Volume: "v2", ID: bare(ids[1])}); err != nil || result.Existed {
		t.Fatalf("a delete with another volume's id gave %+v (%v)", result, err)
	}
	rest, err := c.ListVolumes(ctx, &pb.ListVolumesRequest{StartingToken: first.GetNextToken()})
	if entries := rest.GetEntries(); len(entries) != 1 || entries[0].GetVolume().GetVolumeId() != ids[2] {
		t.Errorf("the rest is %v (%v)", rest, err)
	}
}

func create(t *testing.T, c pb.ControllerClient, name string) (id string) {
	t.Helper()
	made, err := c.CreateVolume(t.Context(), &pb.CreateVolumeRequest{Name: name, VolumeCapabilities: mounts("SINGLE_NODE_WRITER")})
	must(t, err)
	return made.GetVolume().GetVolumeId()
}

func TestACreateIsRepeatedAfterARename(t *testing.T) {
	backend := memplugin.New()
	m := backend.Open(t, manager.Config{})
	c := serve(t, m)
	id := create(t, c, "db")
	_, err := m.Rename(t.Context(), manager.RenameRequest{Volume: "db", Name: "renamed"})
	must(t, err)
	if again := create(t, c, "db"); again != id || len(backend.Handles()) != 1 {
		t.Errorf("the repeat gave %s, not %s, and the backend has %q", again, id, backend.Handles())
	}
	_, err = m.Provision(t.Context(), manager.ProvisionRequest{Name: "db", Size: 1})
	if must(t, err); create(t, c, "db") != id {
		t.Error("the repeat gave the volume that has the name now")
	}
}

func TestAnOperatorsSnapshotIsNotTakenForARepeat(t *testing.T) {
	m := memplugin.New().Open(t, manager.Config{})
	c := serve(t, m)
	request := &pb.CreateSnapshotRequest{SourceVolumeId: create(t, c, "db"), Name: "nightly"}
	own, err := m.CreateSnapshot(t.Context(), manager.CreateSnapshotRequest{Volume: "db", Name: "nightly"})
	must(t, err)
	for range 2 {
		taken, err := c.CreateSnapshot(t.Context(), request)
		must(t, err)
		_, err = c.DeleteSnapshot(t.Context(), &pb.DeleteSnapshotRequest{SnapshotId: taken.GetSnapshot().GetSnapshotId()})
		must(t, err)
	}
	if left, err := m.ListSnapshots(t.Context(), manager.ListSnapshotsRequest{}); len(left.Snapshots) != 1 || left.Snapshots[0].ID != own.ID {
		t.Errorf("left are %+v (%v)", left, err)
	}
}

func TestASnapshotIsRepeatedAfterItsSourceHasChangedOrGone(t *testing.T) {
	m := memplugin.New().Open(t, manager.Config{})
	c := serve(t, m)
	request := &pb.CreateSnapshotRequest{SourceVolumeId: create(t, c, "db"), Name: "nightly"}
	first, err := c.CreateSnapshot(t.Context(), request)
	must(t, err)
	repeat := func(_ any, err error) {
		t.Helper()
		must(t, err)
		if again, err := c.CreateSnapshot(t.Context(), request); err != nil || again.GetSnapshot().GetSnapshotId() != first.GetSnapshot().GetSnapshotId() {
			t.Errorf("the repeat gave %v (%v), not %v", again, err, first)
		}
	}
	repeat(m.Rename(t.Context(), manager.RenameRequest{Volume: "db", Name: "renamed"}))
	repeat(m.Delete(t.Context(), manager.DeleteRequest{Volume: "renamed"}))
	request.SourceVolumeId = "another"
	if _, err := c.CreateSnapshot(t.Context(), request); status.Code(err) != codes.NotFound {
		t.Errorf("a snapshot of an unknown volume gave %v", err)
	}
}

func TestADeleteFindsAVolumeThatWasForgottenAndImported(t *testing.T) {
	backend := memplugin.New()
	m := backend.Open(t, manager.Config{})
	c := serve(t, m)
	id := create(t, c, "db")
	forgotten, err := m.Forget(t.Context(), manager.ForgetRequest{Volume: "db"})
	must(t, err)
	_, err = m.Import(t.Context(), *forgotten.Import)
	must(t, err)
	if _, err = c.DeleteVolume(t.Context(), &pb.DeleteVolumeRequest{VolumeId: id}); err != nil || len(backend.Handles()) > 0 {
		t.Errorf("the backend still has %q (%v)", backend.Handles(), err)
	}
}
