package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

func TestPromise7AnImportedVolumeCanOnlyBeForgotten(t *testing.T) {
	n := loopnode.New(t)
	image := foreignImage(t, n, "db")
	before := digest(t, image)
	want(t, "owned", adopt(t, n, manager.ImportRequest{Name: "db", Handle: image}).Owned, false)
	n.Start()
	wantError(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"})), volume.ErrConflict, "forget")
	n.Converge()
	check(t, failure(n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db"})))
	want(t, "volumes", len(n.Volumes()), 0)
	want(t, "the image is unchanged", digest(t, image) == before, true)

	adopt(t, n, manager.ImportRequest{Name: "db", Handle: image, Own: true})
	check(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"})))
	wantAbsent(t, image)
}

func TestPromise7BerthsOwnTagsDoNotMakeAnImportOwned(t *testing.T) {
	n := loopnode.New(t)
	v := n.Seed("db")
	check(t, failure(n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db"})))
	adopt(t, n, manager.ImportRequest{Name: "db", Handle: v.Handle})
	wantError(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"})), volume.ErrConflict)
	wantData(t, n.Mount("db", "w"), "db")
}

func TestPromise7ANewVolumeLeavesAForgottenNamesakeAlone(t *testing.T) {
	n := loopnode.New(t)
	old := n.Seed("db")
	check(t, failure(n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db"})))
	if _, err := n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: size}); err != nil {
		wantError(t, err, volume.ErrConflict, "import")
	}
	check(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"})))
	adopt(t, n, manager.ImportRequest{Name: "old", Handle: old.Handle})
	wantData(t, n.Mount("old", "w"), "db")
}

func TestPromise7NoSecondNameCanOwnAVolume(t *testing.T) {
	n := loopnode.New(t)
	image := foreignImage(t, n, "db")
	adopt(t, n, manager.ImportRequest{Name: "db", Handle: image})
	symlink, hardLink := filepath.Join(n.Dir, "symlink"), filepath.Join(n.Dir, "hardlink")
	check(t, os.Symlink(image, symlink))
	check(t, os.Link(image, hardLink))
	for _, handle := range []string{image, n.Dir + "/./db.img", symlink, hardLink} {
		wantError(t, failure(n.Import(n.Ctx, manager.ImportRequest{Name: "alias", Handle: handle, Own: true})), volume.ErrConflict, "db")
	}
}

func TestPromise7AnInlineVolumeIsNeverDeleted(t *testing.T) {
	n := loopnode.New(t)
	inline := &manager.ImportRequest{Handle: foreignImage(t, n, "db")}
	for _, workload := range []string{"first", "second"} {
		wantData(t, n.Claim(manager.SetUpRequest{Volume: "db", Workload: workload, Inline: inline}), "db")
	}
	n.PowerOff()
	n.Start()
	n.Converge()
	n.Unmount("db", "first")
	want(t, "inline", n.WantState("db", manager.StateInUse, 1).Inline, true)
	n.Unmount("db", "second")
	want(t, "volumes", len(n.Volumes()), 0)
	n.WantHeld(0, 0)

	// A claim that fails leaves no record either.
	_, err := n.SetUp(n.Ctx, manager.SetUpRequest{Volume: "db", Workload: "w", Inline: inline, Target: filepath.Join(n.Dir, "db.contents")})
	wantError(t, err, volume.ErrConflict)
	want(t, "volumes", len(n.Volumes()), 0)
	wantData(t, n.Claim(manager.SetUpRequest{Volume: "db", Workload: "w", Inline: inline}), "db")
}

func TestPromise7ASnapshotCannotBeImportedAsAVolume(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	n.Seed("db")
	snapshot, err := n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "monday"})
	check(t, err)
	request := manager.ImportRequest{Name: "old", Handle: snapshot.Handle}
	wantRemedy(t, failure(n.Import(n.Ctx, request)), volume.ErrConflict, volume.Remedy{Action: volume.DoRestore, Volume: "old", Snapshot: "monday"})
	check(t, failure(n.DeleteSnapshot(n.Ctx, manager.DeleteSnapshotRequest{Name: "monday", Forget: true})))
	want(t, "snapshots", len(n.Snapshots()), 0)
	adopt(t, n, request)
	loopnode.WantData(t, n.Mount("old", "w"), "db")
}
