// Package carry tests rollback, move, export and creation from an image, on loop devices.
package carry

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
	"github.com/berth-volumes/berth/util/sparse"
)

func TestMain(m *testing.M) { testenv.Main(m) }

var check = loopnode.Check

func failure[T any](_ T, err error) error { return err }

// newNode has a second loop plugin, "other", whose images are in the directory that it returns.
func newNode(t testing.TB) (*loopnode.Node, string) {
	n := loopnode.New(t)
	dir := filepath.Join(n.Dir, "other")
	check(t, os.Mkdir(dir, 0o700))
	addOther(t, n)
	return n, dir
}

func addOther(t testing.TB, n *loopnode.Node) {
	check(t, n.Reconfigure(n.Ctx, manager.ReconfigureRequest{Plugins: []volume.Plugin{
		loop.New(loop.Config{Overcommit: true}), loop.New(loop.Config{Name: "other", Dir: filepath.Join(n.Dir, "other"), Overcommit: true}),
	}}))
}

func wantClass(t *testing.T, err, class error, words string) {
	t.Helper()
	if !errors.Is(err, class) || !strings.Contains(err.Error(), words) {
		t.Fatalf("got %v, want the class %q and %q", err, class, words)
	}
}

func wantOnly(t *testing.T, n *loopnode.Node, names ...string) {
	t.Helper()
	var got []string
	for _, v := range n.Volumes() {
		got = append(got, v.Name)
	}
	untracked, err := n.Discover(n.Ctx, manager.DiscoverRequest{})
	if check(t, err); !slices.Equal(got, names) || len(untracked.Volumes) > 0 {
		t.Fatalf("there are the volumes %q, and without a record %+v", got, untracked.Volumes)
	}
}

func export(t testing.TB, n *loopnode.Node, request manager.ExportRequest) *os.File {
	t.Helper()
	file, err := os.CreateTemp(n.Dir, "export")
	check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	check(t, failure(sparse.Write(file, n.Export(n.Ctx, request))))
	return file
}

func TestRollbackKeepsAllButTheContents(t *testing.T) {
	n, _ := newNode(t)
	before := n.Seed("db")
	check(t, failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "good"})))
	check(t, failure(n.Update(n.Ctx, manager.UpdateRequest{Volume: "db", Policy: &manager.Policy{KeepDeleted: time.Hour}})))
	check(t, failure(n.Expand(n.Ctx, manager.ExpandRequest{Volume: "db", Size: 4 * loopnode.Size})))
	loopnode.Write(t, n.Mount("db", "w"), "bad")
	request := manager.RollbackRequest{Volume: "db", Snapshot: "good"}
	wantClass(t, failure(n.Rollback(n.Ctx, request)), volume.ErrInUse, "workload w")
	n.Unmount("db", "w")
	after, err := n.Rollback(n.Ctx, request)
	if check(t, err); after.ID != before.ID || after.Size != 4*loopnode.Size || after.KeepDeleted != time.Hour || n.Snapshots()[0].Volume != "db" {
		t.Errorf("got %+v", after)
	}
	n.Stop()
	check(t, os.Remove(filepath.Join(n.Config.Root, "state.db")))
	check(t, failure(manager.Rebuild(n.Ctx, n.Settings())))
	n.Start()
	path := n.Mount("db", "w")
	if loopnode.WantData(t, path, "db"); loopnode.Capacity(t, path) < 2*loopnode.Size {
		t.Error("the filesystem does not fill its disk")
	}
	check(t, failure(n.Undelete(n.Ctx, manager.UndeleteRequest{Volume: "db", Name: "undone"})))
	loopnode.WantData(t, n.Mount("undone", "w"), "bad")
	wantOnly(t, n, "db", "undone")
}

func TestMoveCarriesTheDataOrChangesNothing(t *testing.T) {
	n, dir := newNode(t)
	before := n.Seed("db")
	check(t, os.WriteFile(n.Mount("db", "w")+"/bulk", bytes.Repeat([]byte("x"), 8<<20), 0o600))
	n.Unmount("db", "w")
	request := manager.MoveRequest{Volume: "db", Plugin: "other"}
	check(t, unix.Mount("small", dir, "tmpfs", 0, "size=2m"))
	wantClass(t, failure(n.Move(n.Ctx, request)), volume.ErrNoSpace, "full")
	wantOnly(t, n, "db")
	check(t, unix.Mount("", dir, "", unix.MS_REMOUNT, "size=64m"))
	for _, repeat := range []bool{false, true} {
		after, err := n.Move(n.Ctx, request)
		if check(t, err); after.ID != before.ID || after.Plugin != "other" || after.Unchanged != repeat {
			t.Errorf("got %+v", after)
		}
	}
	loopnode.WantData(t, n.Mount("db", "w"), "db")
	wantOnly(t, n, "db")
}

func TestAMovedVolumeIsImportedWithItsSubPath(t *testing.T) {
	n, _ := newNode(t)
	check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: loopnode.Size, Options: manager.Options{SubPath: "data"}})))
	loopnode.Write(t, n.Mount("db", "w"), "db")
	n.Unmount("db", "w")
	moved, err := n.Move(n.Ctx, manager.MoveRequest{Volume: "db", Plugin: "other"})
	check(t, err)
	check(t, failure(n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db"})))
	check(t, failure(n.Import(n.Ctx, manager.ImportRequest{Name: "db", Plugin: "other", Handle: moved.Handle})))
	loopnode.WantData(t, n.Mount("db", "w"), "db")
}

func TestAnExportIsOfOneInstantAndComesBack(t *testing.T) {
	n, _ := newNode(t)
	n.Seed("db")
	idle := export(t, n, manager.ExportRequest{Volume: "db"})
	path := n.Mount("db", "w")
	loopnode.Write(t, path, "in the snapshot")
	check(t, failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "s"})))
	loopnode.Write(t, path, "not synced")
	for data, file := range map[string]*os.File{
		"db": idle, "not synced": export(t, n, manager.ExportRequest{Volume: "db"}), "in the snapshot": export(t, n, manager.ExportRequest{Volume: "db", Snapshot: "s"}),
	} {
		request := manager.ProvisionRequest{Name: "back", Size: 4 * loopnode.Size, FromImage: sparse.ReadFile(file)}
		check(t, failure(n.Provision(n.Ctx, request)))
		wantClass(t, failure(n.Provision(n.Ctx, request)), volume.ErrConflict, "taken")
		path := n.Mount("back", "w")
		if loopnode.WantData(t, path, data); loopnode.Capacity(t, path) < 2*loopnode.Size {
			t.Error("the filesystem does not fill its disk")
		}
		n.Unmount("back", "w")
		check(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "back"})))
	}
	for size, words := range map[int64]string{2 * loopnode.Size: "larger", loopnode.Size / 2: "cut short", 1000: "cut short"} {
		file := export(t, n, manager.ExportRequest{Volume: "db"})
		check(t, file.Truncate(size))
		wantClass(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "bad", Size: loopnode.Size, FromImage: sparse.ReadFile(file)})), volume.ErrInvalid, words)
	}
	wantOnly(t, n, "db")
}

func TestAnImageThatIsNotRawIsNamed(t *testing.T) {
	n, _ := newNode(t)
	data := append([]byte("QFI\xfb"), make([]byte, 508)...) // as a qcow2 file begins
	image := sparse.Read(bytes.NewReader(data), 512, []sparse.Extent{{Length: 512}})
	v, err := n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: loopnode.Size, FromImage: image})
	if check(t, err); len(v.Warnings) != 1 || !strings.Contains(v.Warnings[0], "made raw") {
		t.Errorf("the warnings are %q", v.Warnings)
	}
}

func TestAnExportShowsItselfTurnsAMountAwayAndCanBeCancelled(t *testing.T) {
	n, _ := newNode(t)
	n.Seed("db")
	next, stop := iter.Pull2(n.Export(n.Ctx, manager.ExportRequest{Volume: "db"}))
	defer stop()
	_, err, _ := next()
	check(t, err)
	if v := n.Show("db"); len(v.Operations) != 1 || v.Operations[0].Name != "export" || v.Step.Progress.Total != loopnode.Size {
		t.Errorf("shown as %+v, at %+v", v, v.Step)
	}
	wantClass(t, failure(n.SetUp(n.Ctx, manager.SetUpRequest{Volume: "db", Workload: "w"})), volume.ErrUnavailable, "exported")
	result, err := n.Cancel(n.Ctx, manager.CancelRequest{Volume: "db"})
	if check(t, err); len(result.Cancelled) != 1 {
		t.Errorf("got %+v", result)
	}
	for more := true; more && err == nil; {
		_, err, more = next()
	}
	wantClass(t, err, context.Canceled, "")
	loopnode.WantData(t, n.Mount("db", "w"), "db")
}

func TestAGroupIsFrozenOnlyOnceAllAreFlushed(t *testing.T) {
	var mu sync.Mutex
	var order []string
	n := loopnode.New(t, func(n *loopnode.Node) {
		n.Config.Observe = func(event volume.Event) {
			mu.Lock()
			defer mu.Unlock()
			if event.Kind == volume.EventPlugin && (event.Name == "Flush" && event.Done || event.Name == "Freeze" && !event.Done) {
				order = append(order, event.Name)
			}
		}
	})
	names := []string{n.Create("idle").Name}
	for _, name := range []string{"a", "b", "c"} {
		names = append(names, n.Create(name).Name)
		loopnode.Write(t, n.Mount(name, "w"), name)
	}
	check(t, failure(n.CreateSnapshots(n.Ctx, manager.CreateSnapshotsRequest{Volumes: names, Name: "s"})))
	if got := strings.Join(order, " "); got != "Flush Flush Flush Freeze Freeze Freeze" {
		t.Errorf("the calls were %s", got)
	}
}
