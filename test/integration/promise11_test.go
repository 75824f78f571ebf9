package integration

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// backUp returns a function that puts the state file back as it is now.
func backUp(t *testing.T, n *loopnode.Node) (putBack func()) {
	state, err := os.ReadFile(stateFile(n))
	check(t, err)
	return func() {
		t.Helper()
		n.Stop()
		check(t, os.WriteFile(stateFile(n), state, 0o600))
		wantRemedy(t, failure(manager.Open(n.Ctx, n.Settings())), volume.ErrNeedsRepair, volume.DoRebuild.Here())
		rebuild(t, n)
	}
}

func TestPromise11AnOlderStateFileDestroysNothing(t *testing.T) {
	for _, during := range []string{"Format", "Provision", "Wipe"} {
		t.Run(during, func(t *testing.T) {
			var putBack func()
			armed := false
			n := loopnode.New(t, func(n *loopnode.Node) {
				n.Config.Observe = func(event volume.Event) {
					if event.Kind == volume.EventPlugin && event.Name == during && armed {
						putBack, armed = backUp(t, n), false
					}
				}
			})
			n.Create("db")
			armed = true
			check(t, failure(n.Wipe(n.Ctx, manager.WipeRequest{Volume: "db"})))
			live := n.Mount("db", "w")
			write(t, live, "db")
			check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "twin", Clone: "db"})))
			putBack()
			n.WantState("db", manager.StateInUse, 1)
			wantData(t, live, "db")
			wantData(t, n.Mount("twin", "w"), "db")
			n.Clear()
		})
	}
}

func TestPromise11AnOlderStateFileBringsNothingBack(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("deleted")
	n.Seed("db")
	n.Mount("db", "released")
	putBack := backUp(t, n)
	n.Unmount("db", "released")
	check(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "deleted"})))
	putBack()
	want(t, "volumes", len(n.Volumes()), 1)
	n.WantState("db", manager.StateCreated, 0)
}

func TestPromise11ACopiedRootLeavesTheOriginalAlone(t *testing.T) {
	n := loopnode.New(t)
	original, first := n.Seed("db"), n.Config.Root
	adopt(t, n, manager.ImportRequest{Name: "outside", Handle: foreignImage(t, n, "outside"), Own: true})
	check(t, failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "snap"})))
	n.Stop()
	before := digest(t, original.Handle)
	n.Config.Root = filepath.Join(n.Dir, "copy")
	run(t, "cp", "-a", first, n.Config.Root)
	wantRemedy(t, failure(manager.Open(n.Ctx, n.Settings())), volume.ErrNeedsRepair, volume.DoRebuild.Here())
	want(t, "volumes in the copy", rebuild(t, n).Volumes, 1)
	write(t, n.Mount("db", "w"), "in the copy")
	n.Clear()

	n.Config.Root = first
	n.Start()
	want(t, "the original's image is unchanged", digest(t, original.Handle) == before, true)
	check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "restored", FromSnapshot: "snap"})))
	wantData(t, n.Mount("restored", "w"), "db")
	wantData(t, n.Mount("outside", "w"), "outside")
}

func TestPromise11AMovedRootGoesOnAfterARebuild(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	n.Seed("live")
	n.Mount("live", "w")
	check(t, failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "snap"})))
	n.Stop()
	move := func(name string) {
		check(t, os.Rename(n.Config.Root, filepath.Join(n.Dir, name)))
		n.Config.Root = filepath.Join(n.Dir, name)
	}
	move("moved")
	wantRemedy(t, failure(manager.Rebuild(n.Ctx, n.Settings())), volume.ErrInUse, volume.DoDrain.Here())
	move("root")
	n.Start()
	check(t, failure(n.Drain(n.Ctx, manager.DrainRequest{KeepClaims: true})))
	n.Stop()
	move("moved")
	wantRemedy(t, failure(manager.Open(n.Ctx, n.Settings())), volume.ErrNeedsRepair, volume.DoRebuild.Here())
	if result := rebuild(t, n); len(result.Warnings) > 0 {
		t.Errorf("warnings: %q", result.Warnings)
	}
	wantData(t, n.WantState("live", manager.StateInUse, 1).Claims[0].Path, "live")
	wantData(t, n.Mount("db", "w"), "db")
	check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "restored", FromSnapshot: "snap"})))
	wantData(t, n.Mount("restored", "w"), "db")
	n.Clear()
}

func TestPromise11ANewVolumeWithAStrangersFilesIsRefused(t *testing.T) {
	n := loopnode.New(t)
	for name, spec := range map[string]volume.Spec{"db": {}, "raw": {Block: true}} {
		image := n.CreateAs(name, spec).Handle
		run(t, "mkfs.ext4", "-q", image)
		before := digest(t, image)
		check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: name + "-copy", Clone: name})))
		for _, name := range []string{name, name + "-copy"} {
			wantError(t, failure(n.SetUp(n.Ctx, claim(name, "w"))), volume.ErrConflict, "did not write")
		}
		want(t, "the image is unchanged", digest(t, image) == before, true)
	}
	n.Clear()
}
