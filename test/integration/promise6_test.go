package integration

import (
	"os"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// Two roots stand for two nodes. They share nothing but the image's own lock.
func TestPromise6AccessModes(t *testing.T) {
	const (
		refused = iota
		reads
		writes
	)
	for _, c := range []struct {
		mode volume.AccessMode
		// What a first writer gets, then a second on that node, then one on another.
		first, second, elsewhere int
	}{
		{volume.SingleNodeWriter, writes, writes, refused},
		{volume.SingleNodeSingleWriter, writes, refused, refused},
		{volume.SingleNodeReaderOnly, reads, reads, refused},
		{volume.MultiNodeReaderOnly, reads, reads, reads},
		{volume.MultiNodeSingleWriter, writes, writes, refused},
		{volume.MultiNodeMultiWriter, writes, writes, writes},
	} {
		t.Run(string(c.mode), func(t *testing.T) {
			here, there := loopnode.New(t), loopnode.New(t)
			req := manager.ImportRequest{Name: "raw", Handle: blankImage(t, here, "raw"), Options: options(volume.Spec{Block: true, Access: c.mode})}
			adopt(t, here, req)
			adopt(t, there, req)
			try := func(n *loopnode.Node, workload string) int {
				mount, err := n.SetUp(n.Ctx, claim("raw", workload))
				if err != nil {
					wantError(t, err, volume.ErrConflict)
					return refused
				}
				if os.WriteFile(mount.Path, junk(512), 0) != nil {
					return reads
				}
				return writes
			}
			want(t, "the first claim", try(here, "first"), c.first)
			want(t, "a second claim", try(here, "second"), c.second)
			here.Start() // the lock outlives the process that took it
			want(t, "a claim on another node", try(there, "third"), c.elsewhere)

			check(t, failure(here.Drain(here.Ctx, manager.DrainRequest{})))
			want(t, "a claim on another node, once this one is done", try(there, "third"), c.first)
			there.Unmount("raw", "third")
		})
	}
}

func TestPromise6AWritableFilesystemIsNeverOnTwoNodes(t *testing.T) {
	for _, mode := range []volume.AccessMode{"RWO", "RWOP", volume.MultiNodeSingleWriter, "RWX"} {
		t.Run(string(mode), func(t *testing.T) {
			here, there := loopnode.New(t), loopnode.New(t)
			req := manager.ImportRequest{Name: "db", Handle: foreignImage(t, here, "db"), Options: options(volume.Spec{Access: mode})}
			if _, err := here.Import(here.Ctx, req); err != nil && mode != "RWO" && mode != "RWOP" {
				wantError(t, err, nil, "block")
				return
			}
			adopt(t, there, req)
			write(t, here.Mount("db", "w"), "mine")
			for _, readOnly := range []bool{false, true} {
				wantError(t, failure(there.SetUp(there.Ctx, claimAs("db", "w", volume.MountSpec{ReadOnly: readOnly}))), volume.ErrConflict)
			}
			there.WantState("db", manager.StateCreated, 0)
			here.WantHeld(1, 2)
		})
	}
}

func TestPromise6ReadersShareAFilesystemAndKeepWritersOut(t *testing.T) {
	here, there, writer := loopnode.New(t), loopnode.New(t), loopnode.New(t)
	req := manager.ImportRequest{Name: "db", Handle: foreignImage(t, here, "db")}
	before := digest(t, req.Handle)
	adopt(t, writer, req)
	req.Access = "ROX"
	for _, n := range []*loopnode.Node{here, there} {
		adopt(t, n, req)
		path := n.Mount("db", "w")
		wantData(t, path, "db")
		wantReadOnly(t, path)
		wantReadOnly(t, n.Show("db").GlobalPath)
	}
	wantError(t, failure(writer.SetUp(writer.Ctx, claim("db", "w"))), volume.ErrConflict)
	there.Unmount("db", "w")
	here.Unmount("db", "w")
	want(t, "the image is unchanged", digest(t, req.Handle) == before, true)
}

func TestPromise6ASingleWriterAdmitsReaders(t *testing.T) {
	n := loopnode.New(t)
	n.CreateAs("db", volume.Spec{Access: "RWOP"})
	write(t, n.Mount("db", "writer"), "db")
	wantError(t, failure(n.SetUp(n.Ctx, claim("db", "second"))), volume.ErrConflict, "writer")
	wantData(t, n.Claim(claimAs("db", "reader", volume.MountSpec{ReadOnly: true})), "db")
	n.Unmount("db", "writer")
	write(t, n.Mount("db", "second"), "taken over")
}

func TestPromise6AReaderDoesNotHideARawWriterThatLingers(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	n.CreateAs("disk", volume.Spec{Block: true})
	n.Mount("disk", "a")
	n.Claim(claimAs("disk", "reader", volume.MountSpec{ReadOnly: true}))
	n.Unmount("disk", "a")
	wantError(t, failure(n.SetUp(n.Ctx, claim("disk", "b"))), volume.ErrConflict, "workload a")
	n.Unmount("disk", "reader")
	n.Mount("disk", "b")
}
