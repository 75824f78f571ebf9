//go:build backends

package csi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// The tests here are of the plugin's answers to what real drivers do.

func onProfile(t *testing.T, name string) *rig {
	t.Helper()
	return newRig(t, csistate.Profiles[name])
}

// warnings returns what do passed to [volume.Warn], a line each.
func warnings(t *testing.T, do func(context.Context) error) string {
	t.Helper()
	var lines []string
	must(t, do(volume.WithWarnings(t.Context(), func(text string) { lines = append(lines, text) })))
	return strings.Join(lines, "\n")
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Fatalf("got %q, want it to have %q", got, part)
		}
	}
}

// plain returns a volume as the manager gives it to the plugin.
func plain(v manager.Volume, spec volume.Spec) volume.Volume {
	return volume.Volume{Name: v.Name, Handle: v.Handle, Size: v.Size, Context: v.Context, Spec: spec}
}

// mountWarnings publishes a new volume and releases it, with no manager in between.
func (r *rig) mountWarnings(spec volume.Spec) string {
	r.t.Helper()
	v, path := plain(r.create("db", spec), spec), filepath.Join(testenv.Dir(r.t), "global")
	said := warnings(r.t, func(ctx context.Context) error {
		global, err := r.plugin.MountDevice(ctx, volume.MountDeviceRequest{Volume: v, Path: path})
		return errors.Join(err, r.plugin.UnmountDevice(ctx, volume.UnmountDeviceRequest{Volume: v, Global: global, Path: path}))
	})
	r.destroy("db")
	return said
}

func TestOnlyANewEmptyVolumeGetsTheDefaultFilesystem(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ profile, configured, want string }{
		{"ceph-rbd", "", "ext4"}, {"ceph-rbd", "xfs", "xfs"}, {"cinder", "xfs", "xfs"}, {"democratic", "", ""},
	} {
		r := onProfile(t, c.profile)
		r.config.FS = c.configured
		r.open()
		want(t, "the recorded filesystem", r.create("db", volume.Spec{}).FS, c.want)
		for what, req := range map[string]volume.PrepareRequest{
			"a copy": {Size: size}, "an import": {Blank: true}, "raw block": {Size: size, Blank: true, Spec: volume.Spec{Block: true}},
		} {
			spec, err := r.plugin.Prepare(t.Context(), req)
			must(t, err)
			want(t, "the filesystem of "+what, spec.FS, "")
		}
		r.destroy("db")
	}
}

func TestWhatTheDriverDroppedIsNamed(t *testing.T) {
	t.Parallel()
	asked := volume.Spec{FS: "ext4", MountOptions: volume.MountOptions{"noexec"}}
	want(t, "the warnings of a driver that obeys", onProfile(t, "ceph-rbd").mountWarnings(asked), "")
	wantText(t, onProfile(t, "hostpath").mountWarnings(asked), "names the filesystem ext4, but the CSI driver mounted tmpfs", "ignored the mount options noexec")

	r := newRig(t, csitest.Options{NoAttach: true, Quirks: csistate.Quirks{DefaultFS: "ext2"}})
	wantText(t, r.mountWarnings(volume.Spec{}), "has ext2")
	parameters := map[string]string{"csi.storage.k8s.io/fstype": "xfs", "pool": "ssd"}
	wantText(t, warnings(t, func(ctx context.Context) error {
		return errorOf(r.plugin.Prepare(ctx, volume.PrepareRequest{Spec: volume.Spec{FS: "ext4", Parameters: parameters}}))
	}), "fstype is not used", "takes parameters only when it makes a volume")
}

func TestASnapshotsParametersMayNameItsSecret(t *testing.T) {
	t.Parallel()
	r, ctx := onProfile(t, "ceph-rbd"), t.Context()
	req := volume.CreateSnapshotRequest{Tags: volume.Tags{Token: "token"}, Volume: plain(r.create("db", volume.Spec{}), volume.Spec{})}
	req.Parameters = map[string]string{"clusterID": "ceph", "csi.storage.k8s.io/snapshoter-secret-name": "admin"}
	wantError(t, errorOf(r.plugin.CreateSnapshot(ctx, req)), volume.ErrInvalid, "unknown parameter")
	req.Parameters = map[string]string{"clusterID": "ceph", "csi.storage.k8s.io/snapshotter-secret-name": "admin"}
	snapshot, err := r.plugin.CreateSnapshot(ctx, req)
	must(t, err)
	want(t, "the parameters sent", fmt.Sprint(r.backend.State().Snapshots[snapshot.Handle].Parameters), "map[clusterID:ceph]")
	must(t, r.plugin.DeleteSnapshot(ctx, volume.DeleteSnapshotRequest{Snapshot: snapshot}))
	for _, method := range []string{"CreateSnapshot", "DeleteSnapshot"} {
		want(t, "the secret of "+method, r.backend.State().Secrets[method]["password"], password+"admin")
	}
	r.destroy("db")
}

func TestAnErrorWithNoCauseIsNeitherFinalNorPassing(t *testing.T) {
	t.Parallel()
	for profile, key := range map[string]string{"cinder": "type", "nfs": "server", "s3": "bucket"} {
		_, err := onProfile(t, profile).plugin.Provision(t.Context(), volume.ProvisionRequest{Size: size, Spec: volume.Spec{Parameters: map[string]string{key: "wrong"}}})
		wantError(t, err, nil, "the storage has no "+key)
		if errors.Is(err, volume.ErrUnavailable) || errors.Is(err, volume.ErrInvalid) || errors.Is(err, volume.ErrNoEffect) {
			t.Errorf("%s: %v has a class", profile, err)
		}
	}
}

func TestADeleteThatSnapshotsStopLeavesTheVolumeUsable(t *testing.T) {
	t.Parallel()
	// Only the first lists its snapshots.
	for profile, class := range map[string]error{"cinder": volume.ErrInUse, "democratic": nil} {
		options := csistate.Profiles[profile]
		options.SnapshotsPin, options.Refusal = true, codes.Internal
		r := newRig(t, options)
		r.furnish()
		wantError(t, errorOf(r.Delete(t.Context(), manager.DeleteRequest{Volume: "db"})), class, "snapshots")
		must(t, errorOf(r.DeleteSnapshot(t.Context(), manager.DeleteSnapshotRequest{Name: "base"})))
		r.recover()
		r.do("mount")
		r.wantMounted()
		r.do("unmount")
		r.destroy("db")
	}
}

func TestWhatWasNeverPublishedIsUndone(t *testing.T) {
	t.Parallel()
	r := onProfile(t, "s3")
	r.create("db", volume.Spec{})
	for _, method := range []string{"NodeStageVolume", "NodePublishVolume"} {
		wantError(t, r.interrupt(method, csistate.FailBefore, actions["mount"]), nil, method)
		r.wantReleased()
	}
	r.do("mount")
	wantError(t, r.interrupt("NodeUnpublishVolume", csistate.FailBefore, actions["unmount"]), nil, "NodeUnpublishVolume")
	want(t, "the mounts after a failure to unpublish", len(testenv.Mounts(t, r.root)), 2)
	r.do("unmount", "mount")
	r.reboot()
	r.do("unmount")
	r.destroy("db")
}

func TestGrowthIsPendingUntilTheDeviceHasIt(t *testing.T) {
	t.Parallel()
	options := csistate.Profiles["cinder"]
	options.DeviceFollows = false
	r := newRig(t, options)
	r.do("create raw", "mount raw")
	wantError(t, actions["expand"](t.Context(), r.Manager), volume.ErrUnavailable, fmt.Sprintf("at %d bytes, not %d", size, 2*size))
	want(t, "the pending size", r.get("new").PendingSize, 2*size)
	r.do("unmount raw", "expand", "mount raw")
	rawSize(2 * size)(r)
	want(t, "the pending size in the end", r.get("new").PendingSize, 0)
	r.do("unmount raw")
	r.destroy("new")
}

func TestOnlyADeclaredOfflineDriverIsNotAskedToGrowAVolumeInUse(t *testing.T) {
	t.Parallel()
	for declared, refused := range map[string]bool{"": false, "ONLINE OFFLINE": false, "OFFLINE": true} {
		options := csistate.Profiles["hostpath"]
		options.Growth = strings.Fields(declared)
		r := newRig(t, options)
		r.create("new", volume.Spec{})
		r.mount("new", "web")
		want(t, "refused with "+declared, actions["expand"](t.Context(), r.Manager) != nil, refused)
		want(t, "asked with "+declared, r.count("ControllerExpandVolume") > 0, !refused)
		r.unmount("new", "web")
		r.destroy("new")
	}
}

func TestALongCopyIsInProgress(t *testing.T) {
	t.Parallel()
	r := onProfile(t, "cephfs")
	source := plain(r.create("db", volume.Spec{}), volume.Spec{})
	req := volume.ProvisionRequest{Tags: volume.Tags{Token: "token"}, Size: size, Clone: &source, NoWait: true}
	for range csistate.Profiles["cephfs"].CopyCalls {
		wantError(t, errorOf(r.plugin.Provision(t.Context(), req)), volume.ErrInProgress, "in progress")
	}
	clone, err := r.plugin.Provision(t.Context(), req)
	must(t, err)
	must(t, r.plugin.Delete(t.Context(), volume.DeleteRequest{Volume: clone}))
	r.destroy("db")
}

func TestAnUnconfirmedUseIsRefusedWithAWayRound(t *testing.T) {
	t.Parallel()
	for profile, spec := range map[string]volume.Spec{"ceph-rbd": {Access: volume.MultiNodeReaderOnly}, "s3": {}, "cinder": {Block: true}} {
		r := onProfile(t, profile)
		req := volume.ValidateRequest{Volume: plain(r.create("db", spec), spec)}
		_, err := r.plugin.Validate(t.Context(), req)
		wantError(t, err, volume.ErrInvalid, "does not confirm")
		want(t, "the way round", slices.Contains(volume.Remedies(err), volume.DoNoValidate.Here()), true)
		req.Unconfirmed = true
		must(t, errorOf(r.plugin.Validate(t.Context(), req)))
		r.destroy("db")
	}
}

func TestAMissingVolumeIsFoundOutOrWarnedOf(t *testing.T) {
	t.Parallel()
	req := volume.ValidateRequest{Volume: volume.Volume{Handle: "typo"}, Unconfirmed: true}
	for _, profile := range []string{"hostpath", "cinder", "democratic"} {
		wantError(t, errorOf(onProfile(t, profile).plugin.Validate(t.Context(), req)), volume.ErrNotFound, "")
	}
	validate := func(r *rig) string {
		return warnings(t, func(ctx context.Context) error { return errorOf(r.plugin.Validate(ctx, req)) })
	}
	wantText(t, validate(onProfile(t, "nfs")), "has no context", "does not check that a volume exists")
	r := onProfile(t, "democratic")
	req.Volume = plain(r.create("db", volume.Spec{}), volume.Spec{})
	want(t, "the warnings of a driver that checks", validate(r), "")
}

func TestATakeOverLeavesOneNodeAttached(t *testing.T) {
	t.Parallel()
	for name, options := range map[string]csitest.Options{"named nodes only": csistate.Profiles["cinder"], "no refusal": {Trusting: true}} {
		a, b, _ := twoNodes(t, options)
		if !options.Trusting {
			wantError(t, errorOf(b.tryMount("db", "web")), volume.ErrConflict, "published to CSI node a")
		}
		mount, err := b.SetUp(t.Context(), manager.SetUpRequest{Volume: "db", Workload: "web", TakeOver: true})
		must(t, err)
		want(t, name+": the times that two nodes had it", len(a.backend.PublishedTwice()), 0)
		a.unmount("db", "web")

		// A repeat does not cut off the node that asks.
		must(t, errorOf(b.plugin.Attach(t.Context(), volume.AttachRequest{Volume: plain(b.get("db"), volume.Spec{}), TakeOver: true})))
		wantData(t, mount.Path, "precious")
		write(t, mount.Path, "still writable")
		b.unmount("db", "web")
		a.destroy("db")
	}
}

func TestATakeOverThatFencesNothingSaysSo(t *testing.T) {
	t.Parallel()
	for _, r := range []*rig{onProfile(t, "ceph-rbd"), newRig(t, csitest.Options{})} {
		v := plain(r.create("db", volume.Spec{}), volume.Spec{})
		r.backend.Inject(csistate.Fault{Method: "ControllerUnpublishVolume", Action: csistate.FailBefore, Code: codes.InvalidArgument, Times: 1})
		wantText(t, warnings(t, func(ctx context.Context) error {
			return errorOf(r.plugin.Attach(ctx, volume.AttachRequest{Volume: v, TakeOver: true}))
		}), "no node was fenced")
	}
}

func TestTwoVolumesOnOneShareAreReleasedApart(t *testing.T) {
	r := onProfile(t, "democratic")
	first, second := r.create("first", volume.Spec{}), r.create("second", volume.Spec{})
	must(t, errorOf(r.Forget(t.Context(), manager.ForgetRequest{Volume: "second"})))
	must(t, errorOf(r.Import(t.Context(), manager.ImportRequest{Name: "second", Handle: second.Handle, Context: first.Context, Own: true})))
	write(t, r.mount("first", "web"), "shared")
	path := r.mount("second", "web")
	file, err := os.Open(filepath.Join(path, "data"))
	must(t, err)
	r.unmount("first", "web")
	must(t, file.Close())
	wantData(t, path, "shared")

	// The last volume on the share still minds its own users.
	elsewhere := testenv.Dir(t)
	must(t, unix.Mount(path, elsewhere, "", unix.MS_BIND, ""))
	wantError(t, r.tryUnmount("second", "web"), nil, "")
	testenv.Eventually(t, "it is unmounted", func() bool { return unix.Unmount(elsewhere, 0) == nil })
	r.recover()
	r.destroy("first", "second")
}

func TestASubPathIsGuardedAndMayBeAFile(t *testing.T) {
	t.Parallel()
	r, ctx := onProfile(t, "nfs"), t.Context()
	v := plain(r.create("db", volume.Spec{}), volume.Spec{})
	req := volume.SetUpRequest{Volume: v, Global: r.globalOf("db"), Path: testenv.Dir(t), SubPathExpected: true}
	write(t, req.Global.Path, "precious")
	req.SubPath = "elsewhere"
	wantError(t, errorOf(r.plugin.SetUp(ctx, req)), volume.ErrConflict, "data")
	req.SubPath = "data"
	wantError(t, errorOf(r.plugin.SetUp(ctx, req)), volume.ErrNeedsFile, "")

	dir := req.Path
	req.Path = filepath.Join(dir, "data")
	must(t, os.WriteFile(req.Path, nil, 0o600))
	must(t, errorOf(r.plugin.SetUp(ctx, req)))
	wantData(t, dir, "precious")
	must(t, r.plugin.TearDown(ctx, volume.TearDownRequest{Volume: v, Global: req.Global, Path: req.Path}))
	r.unmount("db", "web")
	r.destroy("db")
}
