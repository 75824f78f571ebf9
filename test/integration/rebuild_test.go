package integration

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// marker is text to put in a record, so that the record can be found in the file.
const marker = "find-this-record"

func stateFile(n *loopnode.Node) string { return filepath.Join(n.Config.Root, "state.db") }

func editState(t *testing.T, n *loopnode.Node, edit func([]byte) []byte) {
	t.Helper()
	state, err := os.ReadFile(stateFile(n))
	check(t, err)
	check(t, os.WriteFile(stateFile(n), edit(state), 0o600))
}

// flipMarker changes one bit in the marked record, which still parses.
func flipMarker(t *testing.T, n *loopnode.Node) {
	t.Helper()
	editState(t, n, func(state []byte) []byte {
		want(t, "the state holds the marker", bytes.Contains(state, []byte(marker)), true)
		return bytes.ReplaceAll(state, []byte(marker), []byte("g"+marker[1:]))
	})
}

// flipMeta changes a bit of the transaction id in one of bbolt's two meta pages.
func flipMeta(state []byte, page int) []byte {
	state[page*os.Getpagesize()+64] ^= 1
	return state
}

func rebuild(t *testing.T, n *loopnode.Node) manager.RebuildResult {
	t.Helper()
	n.Stop()
	result, err := manager.Rebuild(n.Ctx, n.Settings())
	check(t, err)
	n.Start()
	return result
}

func TestRebuild(t *testing.T) {
	for name, edit := range map[string]func([]byte) []byte{
		"missing":      nil,
		"empty":        func([]byte) []byte { return nil },
		"truncated":    func(state []byte) []byte { return state[:2*os.Getpagesize()+100] },
		"bits flipped": func(state []byte) []byte { return flipMeta(flipMeta(state, 0), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			n := loopnode.New(t)
			live := n.Seed("live")
			n.Seed("idle")
			n.CreateAs("raw", volume.Spec{Block: true})
			writer := n.Mount("live", "writer")
			reader := n.Claim(claimAs("live", "reader", volume.MountSpec{ReadOnly: true}))
			n.Mount("raw", "vm")
			check(t, failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "idle", Name: "snap"})))
			n.Stop()
			var damaged [32]byte
			if edit == nil {
				check(t, os.Remove(stateFile(n)))
			} else {
				editState(t, n, edit)
				damaged = digest(t, stateFile(n))
			}
			for range 2 {
				wantRemedy(t, failure(manager.Open(n.Ctx, n.Settings())), volume.ErrNeedsRepair, volume.DoRebuild.Here())
			}

			result := rebuild(t, n)
			if result.Volumes != 3 || result.Claims != 3 {
				t.Fatalf("got %+v, want three volumes and three claims", result)
			}
			if edit != nil {
				want(t, "the damaged file is kept as it was", digest(t, result.KeptAside) == damaged, true)
			}
			n.Converge()
			v := n.WantState("live", manager.StateInUse, 2)
			want(t, "handle", v.Handle, live.Handle)
			want(t, "owned", v.Owned, true)
			want(t, "raw block", n.WantState("raw", manager.StateInUse, 1).Block, true)
			wantData(t, n.Mount("idle", "w"), "idle")
			want(t, "snapshots", result.Snapshots, 1)
			check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "restored", FromSnapshot: "snap"})))
			wantData(t, n.Mount("restored", "w"), "idle")

			n.PowerOff()
			n.Start()
			n.Converge()
			wantData(t, writer, "live")
			wantReadOnly(t, reader)
			n.Clear()
		})
	}
}

func TestRebuildMendsADamagedRecord(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Claim(manager.SetUpRequest{Volume: "db", Workload: "w", Labels: map[string]string{"mark": marker}})
	n.Stop()
	flipMarker(t, n)
	rebuild(t, n)
	n.WantState("db", manager.StateInUse, 1)
	wantData(t, path, "db")
	n.Clear()
}

// bbolt falls back to the older meta page without a word, which would lose a claim.
func TestADamagedLastCommitIsNotDroppedSilently(t *testing.T) {
	for page := range 2 {
		t.Run(fmt.Sprint("meta page ", page), func(t *testing.T) {
			n := loopnode.New(t)
			n.Seed("db")
			n.Mount("db", "first")
			n.Mount("db", "second")
			n.Stop()
			editState(t, n, func(state []byte) []byte { return flipMeta(state, page) })
			var err error
			if n.Manager, err = manager.Open(n.Ctx, n.Settings()); err != nil {
				wantRemedy(t, err, volume.ErrNeedsRepair, volume.DoRebuild.Here())
				rebuild(t, n)
			}
			n.WantState("db", manager.StateInUse, 2)
		})
	}
}

func TestRebuildFindsClaimsWithATargetOrASubPath(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	part := n.Claim(claimAs("db", "part", volume.MountSpec{SubPath: "part"}))
	write(t, part, "part")
	target := n.Claim(manager.SetUpRequest{Volume: "db", Workload: "own", Target: filepath.Join(n.Dir, "target")})
	n.Stop()
	check(t, os.Remove(stateFile(n)))
	warnings := strings.Join(rebuild(t, n).Warnings, "\n")
	n.Converge()
	wantData(t, part, "part")
	wantData(t, target, "db")
	for _, claim := range n.Show("db").Claims {
		want(t, "a warning names the workload "+claim.Workload, strings.Contains(warnings, "workload "+claim.Workload), claim.Path == target)
	}
	n.Clear()
}

func TestRebuildKeepsAClaimsFlagsAndMountOptions(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	strict := claimAs("db", "strict", volume.MountSpec{NoExec: true, NoSuid: true, NoDev: true})
	strict.MountOptions = volume.MountOptions{"noatime", "lazytime", "discard"}
	paths := []string{n.Claim(strict), n.Mount("db", "plain")}
	options := func() (all string) {
		for _, path := range paths {
			all += mountAt(t, path).Options + " " + mountAt(t, path).VFSOptions + "\n"
		}
		return all
	}
	before := options()
	n.Stop()
	check(t, os.Remove(stateFile(n)))
	rebuild(t, n)
	check(t, failure(n.Drain(n.Ctx, manager.DrainRequest{KeepClaims: true})))
	n.Converge()
	want(t, "the mounts' options", options(), before)
	n.Claim(strict)
	n.Clear()
}

func TestRebuildTakesNoOptionOfAVolumeForAClaims(t *testing.T) {
	n := loopnode.New(t)
	n.CreateAs("db", volume.Spec{MountOptions: []string{"noexec,noatime"}})
	n.Mount("db", "web")
	n.Stop()
	check(t, os.Remove(stateFile(n)))
	rebuild(t, n)
	want(t, "the claim's own noexec", n.Show("db").Claims[0].NoExec, false)
	n.Clear()
}

func TestRebuildLeavesLabelsToTheNextSync(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	request := manager.SyncRequest{Labels: map[string]string{"agent": "a"}, Claims: []manager.SetUpRequest{{Volume: "db", Workload: "listed"}, {Volume: "db", Workload: "gone"}}}
	check(t, failure(n.Sync(n.Ctx, request)))
	n.Stop()
	check(t, os.Remove(stateFile(n)))
	rebuild(t, n)
	for _, listed := range []int{1, 0} {
		request.Claims = request.Claims[:listed]
		check(t, failure(n.Sync(n.Ctx, request)))
		n.WantState("db", manager.StateInUse, listed+1)
	}
	want(t, "the claim that is left", n.Show("db").Claims[0].Workload, "gone")
	n.Clear()
}

func TestPromise1RebuildNeverFormats(t *testing.T) {
	n := loopnode.New(t)
	v := n.Seed("db")
	n.Stop()
	zero(t, v.Handle, size)
	check(t, os.Remove(stateFile(n)))
	rebuild(t, n)
	wantUntouched(t, n, v)
}

func TestPromise7RebuildDoesNotOwnAnImport(t *testing.T) {
	n := loopnode.New(t)
	v := adopt(t, n, manager.ImportRequest{Name: "db", Handle: foreignImage(t, n, "db")})
	path := n.Mount("db", "w")
	n.Stop()
	check(t, os.Remove(stateFile(n)))
	rebuild(t, n)
	wantData(t, path, "db")
	n.Unmount("db", "w")
	n.WantHeld(0, 0)
	wantError(t, failure(n.Delete(n.Ctx, manager.DeleteRequest{Volume: "db"})), volume.ErrConflict)
	stat(t, v.Handle)
}

func TestRebuildReleasesAMountThatHasNoClaim(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Mount("db", "w")
	n.Stop()
	testenv.Eventually(t, "the claim is unmounted", func() bool { return unix.Unmount(path, 0) == nil })
	check(t, os.Remove(filepath.Join(n.Config.Root, "state.db")))
	check(t, failure(manager.Rebuild(n.Ctx, n.Settings())))
	n.Start()
	n.WantState("db", manager.StateCreated, 0)
	n.WantHeld(0, 0)
}
