package manager

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
)

// scratchSync returns a request for one scratch claim, as adjust leaves it.
func scratchSync(adjust func(*SetUpRequest)) SyncRequest {
	claim := SetUpRequest{Volume: "tmp", Scratch: &ProvisionRequest{Size: 1 << 20}}
	adjust(&claim)
	return SyncRequest{Workload: "w", Claims: []SetUpRequest{claim}}
}

func asMade(*SetUpRequest)     {}
func readOnly(r *SetUpRequest) { r.ReadOnly = true }

// wantScratch requires that the volume is still the same, with one claim and no other mount.
func (n *node) wantScratch(id string) Claim {
	n.t.Helper()
	v := n.show("tmp")
	if v.ID != id || len(v.Claims) != 1 || v.State != StateInUse || len(n.w.violations) > 0 {
		n.t.Fatalf("got %+v, want volume %s in use: %q", v, id, n.w.violations)
	}
	n.w.with("tmp", func(disk *fakeDisk) {
		if binds := disk.nodes["one"].binds; len(binds) != 1 || !binds[v.Claims[0].Path] {
			n.t.Fatalf("it is mounted at %v, and claimed at %s", binds, v.Claims[0].Path)
		}
	})
	return v.Claims[0]
}

func TestAScratchClaimThatCannotBeChangedStaysAsItWas(t *testing.T) {
	full := t.TempDir()
	if err := os.WriteFile(filepath.Join(full, "file"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		change func(*SetUpRequest)
		fails  string // the plugin's call, once
	}{
		"mount fails":      {readOnly, "SetUp"},
		"unmount fails":    {readOnly, "TearDown"},
		"new target fails": {func(r *SetUpRequest) { r.Target = t.TempDir() }, "SetUp"},
		"target has files": {func(r *SetUpRequest) { r.Target = full }, ""},
		"another label":    {func(r *SetUpRequest) { r.SELinuxLabel = "other" }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			n := startNode(t, newWorld(), "one", nil)
			n.sync(scratchSync(asMade))
			before := n.show("tmp")
			var failed atomic.Bool
			n.w.setFault(func(_ context.Context, call, _ string, after bool) error {
				if call == c.fails && after && !failed.Swap(true) {
					return errInjected
				}
				return nil
			})
			if result, err := n.Sync(t.Context(), scratchSync(c.change)); err == nil {
				t.Fatalf("got %+v", result)
			}
			if claim := n.wantScratch(before.ID); claim.Path != before.Claims[0].Path || claim.ReadOnly {
				t.Errorf("the claim is now %+v", claim)
			}
			if n.sync(SyncRequest{Workload: "w"}); n.w.count() > 0 {
				t.Error("it outlived its claim")
			}
		})
	}
}

func TestAScratchVolumeOutlastsAKillInAChangeOfItsClaim(t *testing.T) {
	target := filepath.Join(t.TempDir(), "at")
	for _, change := range []func(*SetUpRequest){func(r *SetUpRequest) { r.ReadOnly, r.Target = true, target }, func(r *SetUpRequest) { r.ReadOnly, r.Target = true, target+"/below" }} {
		for event, killed := int64(1), true; killed; event++ {
			n := startNode(t, newWorld(), "one", nil)
			n.sync(scratchSync(func(r *SetUpRequest) { r.Target = target }))
			id := n.show("tmp").ID
			n.fuse.Store(event)
			_, _ = n.Sync(t.Context(), scratchSync(change))
			killed = n.plugin.killed()
			n.restart()
			n.recoverAll()
			n.wantScratch(id)
			if n.sync(scratchSync(change)); !n.wantScratch(id).ReadOnly {
				t.Fatalf("after a kill at event %d, the claim did not change", event)
			}
			n.sync(SyncRequest{Workload: "w"})
			n.must(n.Close())
		}
	}
}

func TestAScratchVolumeOutlastsACallerWhoLeavesInAChange(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.sync(scratchSync(asMade))
	id := n.show("tmp").ID
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	left := make(chan struct{})
	n.w.setFault(func(_ context.Context, call, _ string, after bool) error {
		if call == "SetUp" && after {
			leave()
			<-left
		}
		return nil
	})
	wantClass(t, second(n.Sync(ctx, scratchSync(readOnly))), context.Canceled)
	close(left)
	n.recoverAll()
	n.wantScratch(id)
}

func TestAScratchVolumeInUseKeepsItsSizeAndSaysHowToGrow(t *testing.T) {
	n := startNode(t, newWorld(), "one", nil)
	n.sync(scratchSync(asMade))
	id, larger := n.show("tmp").ID, scratchSync(func(r *SetUpRequest) { r.Workload, r.Scratch.Size = "w", 2<<20 })
	for _, err := range []error{second(n.Sync(t.Context(), larger)), second(n.SetUp(t.Context(), larger.Claims[0]))} {
		if wantClass(t, err, volume.ErrConflict); !strings.Contains(err.Error(), "1048576 bytes, not 2097152") || !strings.Contains(err.Error(), "expand") {
			t.Errorf("got %v", err)
		}
	}
	n.must(n.expand("tmp", 2<<20))
	n.sync(larger)
	n.wantScratch(id)
}
