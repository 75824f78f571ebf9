//go:build backends

package csi

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// The tests here follow what real drivers do all the way to a user of the manager.

// wantStall recovers until the work on a volume stalls, and then cancels that work.
func (r *rig) wantStall(name string) manager.CancelResult {
	r.t.Helper()
	for tries := 0; ; tries++ {
		result, err := r.Recover(r.t.Context(), manager.RecoverRequest{})
		must(r.t, err)
		if len(result.Stalled) == 1 && len(result.Failed) == 0 {
			break
		} else if tries > 10 {
			r.t.Fatalf("the work never stalls: %+v", result)
		}
	}
	from := len(r.backend.Calls())
	r.recover()
	want(r.t, "the calls for stalled work", r.changes(from), "")
	result, err := r.Cancel(r.t.Context(), manager.CancelRequest{Volume: name})
	must(r.t, err)
	return result
}

func TestACreateThatAlwaysFailsCanBeCancelled(t *testing.T) {
	t.Parallel()
	for profile, key := range map[string]string{"cinder": "type", "nfs": "server", "s3": "bucket"} {
		r := onProfile(t, profile)
		bad := manager.Options{Spec: volume.Spec{Parameters: map[string]string{key: "wrong"}}}
		err := errorOf(r.Provision(t.Context(), manager.ProvisionRequest{Name: "db", Size: size, Options: bad}))
		wantError(t, err, nil, "the storage has no "+key)
		want(t, "the way on", slices.Contains(volume.Remedies(err), volume.DoCancel.On("db")), true)
		wantText(t, r.wantStall("db").Left, "may still have")
		r.create("db", volume.Spec{})
		r.destroy("db")
	}
}

func TestASnapshotGetsItsParametersEveryTime(t *testing.T) {
	t.Parallel()
	options := csistate.Profiles["ceph-rbd"]
	options.ReadyAtOnce = false
	r, ctx := newRig(t, options), t.Context()
	r.create("db", volume.Spec{})
	req := manager.CreateSnapshotRequest{Volume: "db", Name: "new"}
	wantError(t, errorOf(r.CreateSnapshot(ctx, req)), nil, "needs the parameter clusterID")
	r.wantStall("db")

	// The driver refuses a repeat, or a replay, whose parameters differ.
	req.Parameters = options.SnapshotNeeds
	r.backend.Inject(csistate.Fault{Method: "CreateSnapshot", Action: csistate.FailAfter, Times: 2})
	wantError(t, errorOf(r.CreateSnapshot(ctx, req)), nil, "injected")
	r.open()
	r.recover()
	holds(1, 0)(r)
	must(t, errorOf(r.CreateSnapshot(ctx, req)))
	holds(1, 1)(r)
	r.do("delete snapshot")
	r.destroy("db")
}

func TestADriverMayFreezeTheFilesystemItself(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{Quirks: csistate.Quirks{Freezes: true}})
	r.create("db", volume.Spec{})
	write(t, r.mount("db", "web"), "precious")
	wantError(t, actions["snapshot"](t.Context(), r.Manager), nil, "fsfreeze")
	r.recover()
	must(t, errorOf(r.CreateSnapshot(t.Context(), manager.CreateSnapshotRequest{Volume: "db", Name: "base", NoFreeze: true})))
	r.do("restore")
	r.wantCopy()
	r.do("delete")
	r.dismantle()
}

func TestALongCloneIsWaitedFor(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{Quirks: csistate.Quirks{CopyCalls: 3}})
	r.furnish()
	r.do("mount", "clone")
	want(t, "the deletes", r.count("DeleteVolume"), 0)
	r.wantCopy()
	r.do("delete")
	r.dismantle()
}

func TestTheContextSurvivesForgetAndImport(t *testing.T) {
	t.Parallel()
	r, ctx := onProfile(t, "nfs"), t.Context()
	made := r.create("db", volume.Spec{})
	write(t, r.mount("db", "web"), "precious")
	r.unmount("db", "web")
	forgotten, err := r.Forget(ctx, manager.ForgetRequest{Volume: "db"})
	must(t, err)
	back, err := r.Import(ctx, *forgotten.Import)
	must(t, err)
	want(t, "the size", back.Size, size)
	r.do("mount")
	r.wantMounted()
	r.do("unmount")

	must(t, errorOf(r.Forget(ctx, manager.ForgetRequest{Volume: "db"})))
	req := manager.ImportRequest{Name: "db", Handle: made.Handle, Own: true}
	bare, err := r.Import(ctx, req)
	must(t, err)
	wantText(t, strings.Join(bare.Warnings, "\n"), "has no context")
	wantError(t, errorOf(r.tryMount("db", "web")), volume.ErrInvalid, "required parameter")
	req.Context = maps.Clone(made.Context)
	wantError(t, errorOf(r.Import(ctx, req)), volume.ErrConflict, "another context")
	must(t, errorOf(r.Update(ctx, manager.UpdateRequest{Volume: "db", Context: made.Context})))
	r.do("mount")
	r.wantMounted()
	r.do("unmount")
	r.destroy("db")
}

func TestAnUnknownCapacityIsTheSizeAskedFor(t *testing.T) {
	t.Parallel()
	r := onProfile(t, "nfs")
	r.furnish()
	wantError(t, errorOf(r.Expand(t.Context(), manager.ExpandRequest{Volume: "db", Size: size / 2})), volume.ErrInvalid, "never shrinks")
	for _, how := range []string{"clone", "restore"} {
		r.do(how)
		want(t, "the size after a "+how, r.get("new").Size, size)
		r.do("delete")
	}
	r.dismantle()
}

func TestGrowthUnderAReadOnlyMountStaysOwed(t *testing.T) {
	t.Parallel()
	testenv.RequireTools(t, "mkfs.xfs", "xfs_growfs")
	const before = 320 << 20
	r, ctx := onProfile(t, "cinder"), t.Context()
	must(t, errorOf(r.Provision(ctx, manager.ProvisionRequest{Name: "db", Size: before, Options: manager.Options{Spec: volume.Spec{FS: "xfs"}}})))
	r.do("mount", "unmount")
	must(t, errorOf(r.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "web", MountSpec: volume.MountSpec{ReadOnly: true}})))
	_, _ = r.Expand(ctx, manager.ExpandRequest{Volume: "db", Size: 2 * before}) // it may be done now or later
	r.do("unmount")
	var stat unix.Statfs_t
	must(t, unix.Statfs(r.mount("db", "web"), &stat))
	want(t, "the driver was asked, and the filesystem grew", r.count("NodeExpandVolume") > 0 && stat.Blocks*uint64(stat.Bsize) > before, true)
	r.do("unmount")
	r.destroy("db")
}

func TestANewDefaultFilesystemLeavesOldVolumesAlone(t *testing.T) {
	t.Parallel()
	r := onProfile(t, "cinder")
	r.furnish()
	r.config.FS = "xfs"
	r.open()
	want(t, "the filesystem after a repeated create", r.create("db", volume.Spec{}).FS, "")
	r.do("clone")
	want(t, "the clone's filesystem", r.get("new").FS, "")
	r.wantCopy()
	r.do("delete")
	r.dismantle()
}

func TestWarningsReachTheClaim(t *testing.T) {
	t.Parallel()
	r := onProfile(t, "hostpath")
	r.create("db", volume.Spec{FS: "ext4"})
	mount, err := r.SetUp(t.Context(), manager.SetUpRequest{Volume: "db", Workload: "web", TakeOver: true})
	must(t, err)
	wantText(t, mount.Warning, "no node was fenced", "mounted tmpfs")
	wantText(t, fmt.Sprintf("%+v", r.get("db")), "tmpfs")
	r.do("unmount")
	r.destroy("db")
}

func TestAClaimMayBeOfOneFile(t *testing.T) {
	t.Parallel()
	r := onProfile(t, "hostpath")
	r.furnish()
	req := manager.SetUpRequest{Volume: "db", Workload: "web", Target: filepath.Join(testenv.Dir(t), "data"), MountSpec: volume.MountSpec{SubPath: "data"}}
	must(t, errorOf(r.SetUp(t.Context(), req)))
	wantData(t, filepath.Dir(req.Target), "precious")
	r.do("unmount")
	r.dismantle()
}

func TestAReaderOnlyVolumeIsReadOnlyWhateverTheDriverDoes(t *testing.T) {
	t.Parallel()
	r := onProfile(t, "s3")
	r.create("db", volume.Spec{Access: volume.MultiNodeReaderOnly})
	wantError(t, unix.Mkdir(filepath.Join(r.mount("db", "web"), "new"), 0o700), unix.EROFS, "")
	r.do("unmount")
	r.destroy("db")
}
