package integration

import (
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// wantUntouched checks that a mount is refused, also after a restart, and
// changes not a byte of the image.
func wantUntouched(t *testing.T, n *loopnode.Node, v manager.Volume) {
	t.Helper()
	before := digest(t, v.Handle)
	for range 2 {
		wantError(t, failure(n.SetUp(n.Ctx, claim(v.Name, "w"))), nil, v.Name)
		n.Start()
	}
	if digest(t, v.Handle) != before {
		t.Fatal("the image was written to")
	}
	want(t, "claims", len(n.Show(v.Name).Claims), 0)
	n.WantHeld(0, 0)
}

func TestPromise1NoFormatOnceAFilesystemWasSeen(t *testing.T) {
	for name, length := range map[string]int{"superblock zeroed": 4096, "all zeroed": size} {
		t.Run(name, func(t *testing.T) {
			n := loopnode.New(t)
			v := n.Seed("db")
			zero(t, v.Handle, length)
			wantUntouched(t, n, v)
		})
	}
	t.Run("imported", func(t *testing.T) {
		n := loopnode.New(t)
		v := adopt(t, n, manager.ImportRequest{Name: "db", Handle: foreignImage(t, n, "db"), FormatIfBlank: true})
		wantData(t, n.Mount("db", "w"), "db")
		n.Unmount("db", "w")
		zero(t, v.Handle, size)
		wantUntouched(t, n, v)
	})
}

func TestPromise1NoFormatOfAnImportThatDidNotAllowIt(t *testing.T) {
	n := loopnode.New(t)
	wantUntouched(t, n, adopt(t, n, manager.ImportRequest{Name: "kept", Handle: blankImage(t, n, "kept")}))

	adopt(t, n, manager.ImportRequest{Name: "allowed", Handle: blankImage(t, n, "allowed"), FormatIfBlank: true})
	write(t, n.Mount("allowed", "w"), "formatted")
}

func TestPromise1NoSignatureIsNotBlank(t *testing.T) {
	for name, offset := range map[string]int64{"start": 0, "end": size - 512, "backup superblock": 8<<20 + 1024} {
		t.Run(name, func(t *testing.T) {
			n := loopnode.New(t)
			v := n.Create("db")
			overwrite(t, v.Handle, offset, junk(512))
			wantUntouched(t, n, v)
		})
	}
	t.Run("filesystem without its start", func(t *testing.T) {
		n := loopnode.New(t)
		image := foreignImage(t, n, "db")
		zero(t, image, 4<<20)
		wantUntouched(t, n, adopt(t, n, manager.ImportRequest{Name: "db", Handle: image, FormatIfBlank: true}))
	})
}

func TestPromise1NoFormatAfterAFailedRead(t *testing.T) {
	n, faults := faultyNode(t)
	faults.set("Probe", "db", refuse)
	wantUntouched(t, n, n.Create("db"))
	faults.clear()
	write(t, n.Mount("db", "w"), "formatted")
}

func TestPromise1NoFormatOfAReadOnlyVolume(t *testing.T) {
	n := loopnode.New(t)
	req := manager.ImportRequest{Name: "db", Handle: blankImage(t, n, "db"), FormatIfBlank: true}
	req.Access = volume.SingleNodeReaderOnly
	wantUntouched(t, n, adopt(t, n, req))
}

func TestPromise1CopiesCountAsFormatted(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	check(t, failure(n.CreateSnapshot(n.Ctx, manager.CreateSnapshotRequest{Volume: "db", Name: "snap"})))
	for _, req := range []manager.ProvisionRequest{{Name: "clone", Clone: "db"}, {Name: "restored", FromSnapshot: "snap"}} {
		v, err := n.Provision(n.Ctx, req)
		check(t, err)
		zero(t, v.Handle, size)
		wantUntouched(t, n, v)
	}
}

func TestPromise1RawBlockIsNeverFormatted(t *testing.T) {
	n := loopnode.New(t)
	v := n.CreateAs("raw", volume.Spec{Block: true})
	before := digest(t, v.Handle)
	n.Mount("raw", "w")
	n.Unmount("raw", "w")
	want(t, "the image is unchanged", digest(t, v.Handle) == before, true)
}

func TestPromise1WipeIsTheWayOut(t *testing.T) {
	n := loopnode.New(t)
	v := n.Create("db")
	blank := digest(t, v.Handle)
	write(t, n.Mount("db", "w"), "old")
	wantError(t, failure(n.Wipe(n.Ctx, manager.WipeRequest{Volume: "db"})), volume.ErrInUse)
	wantData(t, n.Mount("db", "w"), "old")
	n.Unmount("db", "w")

	zero(t, v.Handle, 4096)
	wantError(t, failure(n.SetUp(n.Ctx, claim("db", "w"))), volume.ErrNeedsRepair, "repair")
	n.WantState("db", manager.StateNeedsRepair, 0)
	check(t, failure(n.Wipe(n.Ctx, manager.WipeRequest{Volume: "db"})))
	want(t, "the image is all zeros", digest(t, v.Handle) == blank, true)
	n.WantHeld(0, 0)
	wantAbsent(t, n.Mount("db", "w")+"/"+loopnode.DataFile)
}

func TestPromise1AFailedFormatIsNoLicenceToFormatLater(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	v := n.CreateAs("db", volume.Spec{MkfsOptions: []string{"-Obogus"}})
	if failure(n.SetUp(n.Ctx, claim("db", "w"))) == nil {
		t.Fatal("mkfs took a bad option")
	}
	overwrite(t, v.Handle, 0, junk(4096))
	before := digest(t, v.Handle)
	wantError(t, failure(n.SetUp(n.Ctx, claim("db", "w"))), volume.ErrNeedsRepair)
	want(t, "the image", digest(t, v.Handle), before)
}

func TestPromise1AFilesystemThatWasLetGoIsNotRedone(t *testing.T) {
	t.Parallel()
	n, faults := faultyNode(t)
	v := n.Create("db")
	faults.loseReply("Format", "db")
	wantError(t, failure(n.SetUp(n.Ctx, claim("db", "w"))), errInjected)
	faults.clear()
	contents := mkdir(t, n.Dir, "contents")
	write(t, contents, "put there by hand")
	run(t, "mkfs.ext4", "-q", "-F", "-d", contents, v.Handle)
	loopnode.WantData(t, n.Mount("db", "w"), "put there by hand")
}
