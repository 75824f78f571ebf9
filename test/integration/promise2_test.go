package integration

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// bindPrecious mounts a directory with data at path, and returns the directory.
func bindPrecious(t *testing.T, n *loopnode.Node, path string) string {
	t.Helper()
	dir, err := os.MkdirTemp(n.Dir, "precious")
	check(t, err)
	write(t, dir, "precious")
	check(t, unix.Mount(dir, path, "", unix.MS_BIND, ""))
	return dir
}

// removeByAllMeans makes every call that removes mount points, whether it works or not.
func removeByAllMeans(n *loopnode.Node, name string) {
	_, _ = n.TearDown(n.Ctx, release(name, "w"))
	_, _ = n.Recover(n.Ctx, manager.RecoverRequest{})
	_, _ = n.Forget(n.Ctx, manager.ForgetRequest{Volume: name, Force: true})
	_, _ = n.Recover(n.Ctx, manager.RecoverRequest{})
}

func TestPromise2NoDeletingThroughABusyMount(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Mount("db", "w")
	open(t, path, os.O_RDONLY)
	removeByAllMeans(n, "db")
	wantData(t, path, "db")
}

func TestPromise2NoDeletingThroughAnothersMount(t *testing.T) {
	for name, place := range map[string]func(t *testing.T, claim, global string) string{
		"inside the claim": func(t *testing.T, claim, _ string) string { return mkdir(t, claim, "inner") },
		"in place of the claim": func(t *testing.T, claim, _ string) string {
			check(t, unix.Unmount(claim, 0))
			return claim
		},
		"in place of the global mount": func(t *testing.T, _, global string) string {
			check(t, unix.Unmount(global, 0))
			return global
		},
		"beside the claim": func(t *testing.T, claim, _ string) string { return mkdir(t, filepath.Dir(claim), "other") },
	} {
		t.Run(name, func(t *testing.T) {
			n := loopnode.New(t)
			n.Create("db")
			path := place(t, n.Mount("db", "w"), n.Show("db").GlobalPath)
			bindPrecious(t, n, path)
			removeByAllMeans(n, "db")
			wantData(t, path, "precious")
		})
	}
}

func TestPromise2FilesInAMountPointAreKept(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	paths := []string{n.Mount("db", "w"), n.Show("db").GlobalPath}
	for _, path := range paths {
		check(t, unix.Unmount(path, 0))
		write(t, path, "written while unmounted")
	}
	removeByAllMeans(n, "db")
	for _, path := range paths {
		wantData(t, path, "written while unmounted")
	}
}

func TestPromise2OnlyBerthsOwnMountPointsAreRemoved(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	existing := mkdir(t, n.Dir, "existing")
	made := filepath.Join(mkdir(t, n.Dir, "parent"), "made")
	n.Claim(manager.SetUpRequest{Volume: "db", Workload: "w", Name: "a", Target: existing})
	n.Claim(manager.SetUpRequest{Volume: "db", Workload: "w", Name: "b", Target: made})
	n.Start()
	n.Unmount("db", "w")
	stat(t, existing)
	stat(t, filepath.Dir(made))
	wantAbsent(t, made)
}

func TestPromise2RecoveryRemovesOnlyEmptyLeftovers(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	live := n.Mount("db", "w")
	mkdir(t, live, "empty")
	root := n.Config.Root
	empty := []string{mkdir(t, root, "workloads/gone/volumes/loop/x"), mkdir(t, root, "plugins/loop/mounts/x")}
	files, mounted := mkdir(t, root, "workloads/files/volumes/loop/x"), mkdir(t, root, "plugins/loop/mounts/y")
	write(t, files, "precious")
	inner := mkdir(t, bindPrecious(t, n, mounted), "empty")

	result, err := n.Recover(n.Ctx, manager.RecoverRequest{})
	check(t, err)
	for _, path := range append(empty, filepath.Join(root, "workloads/gone")) {
		wantAbsent(t, path)
	}
	for _, path := range []string{files, mounted} {
		wantData(t, path, "precious")
		if !slices.Contains(result.Leftovers, path) {
			t.Errorf("the leftovers %v lack %s", result.Leftovers, path)
		}
	}
	stat(t, inner)
	stat(t, filepath.Join(live, "empty"))
}

func TestPromise2ATargetWithContentsIsRefused(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	files, mounted := mkdir(t, n.Dir, "files"), mkdir(t, n.Dir, "mounted")
	write(t, files, "precious")
	bindPrecious(t, n, mounted)
	for _, target := range []string{files, mounted} {
		wantError(t, failure(n.SetUp(n.Ctx, manager.SetUpRequest{Volume: "db", Workload: "w", Target: target})), volume.ErrConflict, target)
		wantData(t, target, "precious")
		n.WantState("db", manager.StateCreated, 0)
	}
}
