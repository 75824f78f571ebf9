//go:build backends

package power

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const diskDir = "/run/disk"

// live is one boot of the guest: it recovers, checks, and works until the cut.
func live(t *testing.T, o order) {
	check(t, os.Mkdir(diskDir, 0o755))
	check(t, unix.Mount("/dev/vda", diskDir, o.RootFS, 0, ""))
	file, err := os.OpenFile(o.Journal, os.O_WRONLY|os.O_APPEND, 0)
	check(t, err)
	log := journal{file}

	var countdown atomic.Int64
	if o.Early {
		countdown.Store(o.Event)
	}
	n := loopnode.New(t, func(n *loopnode.Node) {
		n.Dir, n.Ctx = diskDir, context.Background()
		n.Config = manager.Config{Root: filepath.Join(diskDir, "root"), Classes: classes, Observe: func(volume.Event) {
			if countdown.Add(-1) == 0 && !t.Failed() {
				_ = os.WriteFile(o.Journal+cutSuffix, nil, 0o600) // without it the host times out
			}
		}}
	})
	var callers []*caller
	for i, kind := range o.Volumes {
		callers = append(callers, &caller{
			Manager: n.Manager, ctx: n.Ctx, root: n.Config.Root, log: log, prefix: fmt.Sprint("c", i), fs: kind,
			random: rand.New(rand.NewPCG(o.Seed, uint64(i))), items: map[string]*item{},
		})
	}
	// together stops at the first error, without waiting for the other callers.
	together := func(work func(*caller) error) {
		t.Helper()
		results := make(chan error, len(callers))
		for _, c := range callers {
			go func() { results <- work(c) }()
		}
		for range callers {
			if err := <-results; err != nil {
				t.Fatal(errors.Join(err, log.note(entry{Failure: err.Error()})))
			}
		}
	}

	if o.Cancel {
		together(func(c *caller) error { return c.cancel(o.Last) })
	}
	n.Converge()
	wantNoLeak(t, n, o.Last)
	together(func(c *caller) error { return c.verify(o.Last) })
	if o.Event == 0 {
		together((*caller).keepNothing)
		n.Clear()
		wantNoLeak(t, n, nil)
		return
	}
	if !o.Early {
		countdown.Store(o.Event)
	}
	together((*caller).mix)
}

// wantNoLeak checks that no work is left, that every record was asked for, and
// that the node holds just the files, mounts and devices that the records name.
func wantNoLeak(t *testing.T, n *loopnode.Node, asked map[string]entry) {
	t.Helper()
	root := n.Config.Root
	known := map[string]bool{}
	know := func(paths ...string) {
		for _, path := range paths {
			for ; strings.HasPrefix(path, root); path = filepath.Dir(path) {
				known[path] = true
			}
		}
	}
	for _, name := range []string{"lock", "identity", "marks", "reserve", "events", "events.old", "state.db", "receipts", "workloads", "plugins/loop/mounts", "plugins/loop/images/snapshots"} {
		know(filepath.Join(root, name))
	}
	var devices int
	var mounts []string
	for _, v := range n.Volumes() {
		state := manager.StateCreated
		if len(v.Claims) > 0 {
			state, devices, mounts = manager.StateInUse, devices+1, append(mounts, v.GlobalPath)
		}
		if _, ok := asked[v.Name]; !ok || v.State != state || v.Step != nil || v.PendingSize != 0 || len(v.Operations) > 0 {
			t.Fatalf("not settled, or never asked for: %+v", v)
		}
		for _, claim := range v.Claims {
			mounts = append(mounts, claim.Path)
		}
		know(v.Handle, v.Handle+".tags", filepath.Join(root, "receipts", v.ID))
	}
	deleted, err := n.List(n.Ctx, manager.ListRequest{Deleted: true})
	check(t, err)
	for _, v := range deleted.Volumes {
		if _, ok := asked[v.DeletedName]; !ok || v.KeepDeleted == 0 {
			t.Fatalf("kept, and never asked for: %+v", v)
		}
		know(v.Handle, v.Handle+".tags", filepath.Join(root, "receipts", v.ID))
	}
	for _, s := range n.Snapshots() {
		if _, ok := asked[s.Name]; !ok || s.State != manager.StateCreated {
			t.Fatalf("not settled, or never asked for: %+v", s)
		}
		know(s.Handle, s.Handle+".tags", filepath.Join(root, "receipts", s.ID))
	}
	know(mounts...)

	slices.Sort(mounts)
	if found := slices.Sorted(slices.Values(testenv.Mounts(t, root))); !slices.Equal(found, mounts) {
		t.Fatalf("the node has the mounts %v, and the records name %v", found, mounts)
	}
	n.WantHeld(devices, len(mounts))
	check(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case !known[path]:
			return fmt.Errorf("%s has leaked: no record names it", path)
		case entry.IsDir() && slices.Contains(mounts, path):
			return fs.SkipDir
		}
		return nil
	}))
}
