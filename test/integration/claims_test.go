package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func mountAt(t *testing.T, path string) *mountinfo.Info {
	t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	check(t, err)
	want(t, "mounts at "+path, len(mounts), 1)
	return mounts[0]
}

func TestTheSameKeyWithOtherOptionsIsAConflict(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Mount("db", "w")
	for _, req := range []manager.SetUpRequest{
		claimAs("db", "w", volume.MountSpec{ReadOnly: true}),
		claimAs("db", "w", volume.MountSpec{SubPath: "x"}),
		claimAs("db", "w", volume.MountSpec{Owner: &volume.Owner{UID: 1}}),
		claimAs("db", "w", volume.MountSpec{Mode: new(uint32(0o700))}),
		{Volume: "db", Workload: "w", Target: filepath.Join(n.Dir, "elsewhere")},
	} {
		wantError(t, failure(n.SetUp(n.Ctx, req)), volume.ErrConflict)
	}
	write(t, path, "the first claim stands")
	n.WantHeld(1, 2)
}

func TestBadClaimsLeaveNothing(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	for _, req := range []manager.SetUpRequest{
		claim("db", ""),
		claim("db", "../w"),
		{Volume: "db", Workload: "w", Name: ".."},
		{Volume: "db", Workload: "w", Target: "relative"},
		{Volume: "db", Workload: "w", Until: "tomorrow"},
		{Volume: "db", Workload: "w", Until: manager.UntilExit},
		claimAs("db", "w", volume.MountSpec{SubPath: "../up"}),
		claimAs("db", "w", volume.MountSpec{SubPath: "a/../../up"}),
		claimAs("db", "w", volume.MountSpec{Mode: new(uint32(0o10000))}),
	} {
		wantError(t, failure(n.SetUp(n.Ctx, req)), volume.ErrInvalid)
	}
	wantError(t, failure(n.SetUp(n.Ctx, claim("unknown", "w"))), volume.ErrNotFound, "unknown")
	n.WantState("db", manager.StateCreated, 0)
	n.Clear()
}

func TestNamedClaimsAndLabels(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	n.Create("other")
	logs := n.Claim(manager.SetUpRequest{Volume: "db", Workload: "w", Name: "logs", MountSpec: volume.MountSpec{SubPath: "logs"}, Labels: map[string]string{"role": "logs", "pod": "1"}})
	all := n.Claim(manager.SetUpRequest{Volume: "db", Workload: "w", Name: "all", Labels: map[string]string{"pod": "1"}})
	n.Mount("other", "w")
	n.Mount("db", "second")
	want(t, "path", logs, filepath.Join(n.Config.Root, "workloads/w/volumes/loop/logs"))
	write(t, logs, "logs")
	wantData(t, filepath.Join(all, "logs"), "logs")
	// A claim's name is its path, so two volumes cannot share it.
	wantError(t, failure(n.SetUp(n.Ctx, manager.SetUpRequest{Volume: "other", Workload: "w", Name: "logs"})), volume.ErrConflict)
	wantData(t, logs, "logs")

	n.Start()
	claims := func(req manager.ListClaimsRequest) []manager.Claim {
		result, err := n.ListClaims(n.Ctx, req)
		check(t, err)
		return result.Claims
	}
	want(t, "all claims", len(claims(manager.ListClaimsRequest{})), 4)
	want(t, "the workload's claims", len(claims(manager.ListClaimsRequest{Workload: "w"})), 3)
	want(t, "the volume's claims", len(claims(manager.ListClaimsRequest{Volume: "other"})), 1)
	want(t, "claims by label", len(claims(manager.ListClaimsRequest{Labels: map[string]string{"pod": "1"}})), 2)
	if got := claims(manager.ListClaimsRequest{Labels: map[string]string{"pod": "1", "role": "logs"}}); len(got) != 1 || got[0].Path != logs || got[0].SubPath != "logs" {
		t.Fatalf("the claims with both labels are %+v", got)
	}

	check(t, failure(n.TearDown(n.Ctx, manager.TearDownRequest{Volume: "db", Workload: "w", Name: "logs"})))
	wantAbsent(t, logs)
	result, err := n.TearDown(n.Ctx, release("", "w"))
	check(t, err)
	want(t, "released", result.Released, 2)
	wantAbsent(t, filepath.Join(n.Config.Root, "workloads/w"))
	n.WantHeld(1, 2)
}

func TestTwoVolumesCannotShareATarget(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("a")
	n.Seed("b")
	target := n.Claim(manager.SetUpRequest{Volume: "a", Workload: "w", Target: filepath.Join(n.Dir, "target")})
	for _, reboot := range []bool{false, true} {
		if reboot {
			n.PowerOff()
			n.Start()
		}
		wantError(t, failure(n.SetUp(n.Ctx, manager.SetUpRequest{Volume: "b", Workload: "x", Target: target})), volume.ErrConflict)
		n.Converge()
		wantData(t, target, "a")
	}
}

func TestAReaderDoesNotMakeTheVolumeReadOnly(t *testing.T) {
	n := loopnode.New(t)
	n.CreateAs("db", volume.Spec{MountOptions: []string{"noexec", "nosuid"}})
	reader := n.Claim(claimAs("db", "reader", volume.MountSpec{ReadOnly: true}))
	write(t, n.Mount("db", "writer"), "db")
	wantData(t, reader, "db")
	wantReadOnly(t, reader)
	if got := mountAt(t, reader).Options; !strings.Contains(got, "noexec") || !strings.Contains(got, "nosuid") {
		t.Fatalf("the read-only bind has the options %s, without the volume's own", got)
	}
}

// A workload keeps swapping a directory with a symlink that leads out of the volume.
func TestASubPathCannotLeaveTheVolume(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	root, outside := n.Mount("db", "owner"), mkdir(t, n.Dir, "outside")
	dir, link := mkdir(t, root, "dir"), filepath.Join(root, "link")
	check(t, os.Symlink(outside, link))
	try := func(subPath string) {
		mount, err := n.SetUp(n.Ctx, claimAs("db", "w", volume.MountSpec{SubPath: subPath, Owner: &volume.Owner{UID: 70, GID: 70}}))
		if err == nil {
			want(t, "the device of "+subPath, stat(t, mount.Path).Dev, stat(t, root).Dev)
			n.Unmount("db", "w")
		}
	}
	try("link")
	try("link/new")

	var swapper errgroup.Group
	stop := make(chan struct{})
	defer func() {
		close(stop)
		check(t, swapper.Wait())
	}()
	swapper.Go(func() error {
		for {
			select {
			case <-stop:
				return nil
			default:
				if err := unix.Renameat2(unix.AT_FDCWD, dir, unix.AT_FDCWD, link, unix.RENAME_EXCHANGE); err != nil {
					return err
				}
			}
		}
	})
	for i := range 50 {
		try("dir")
		try(fmt.Sprint("dir/new", i))
	}
	entries, err := os.ReadDir(outside)
	check(t, err)
	want(t, "entries made outside", len(entries), 0)
	want(t, "the owner of the directory outside", stat(t, outside).Uid, 0)
}

func TestFSGroup(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	path, outside := n.Mount("db", "w"), mkdir(t, n.Dir, "outside")
	write(t, mkdir(t, path, "dir"), "db")
	check(t, os.Symlink(outside, filepath.Join(path, "link")))
	n.Unmount("db", "w")

	req := claimAs("db", "w", volume.MountSpec{FSGroup: new(uint32(2000))})
	file := filepath.Join(n.Claim(req), "dir", loopnode.DataFile)
	wantOwner(t, path, 0, 2000, 0o2775)
	wantOwner(t, filepath.Dir(file), 0, 2000, 0o2775)
	wantOwner(t, file, 0, 2000, 0o664)
	want(t, "the group behind a symlink", stat(t, outside).Gid, 0)
	wantError(t, failure(n.SetUp(n.Ctx, claimAs("db", "other", volume.MountSpec{FSGroup: new(uint32(3000))}))), volume.ErrConflict)

	// With the root's group right, there is no walk.
	check(t, os.Chown(file, 0, 1))
	n.Unmount("db", "w")
	n.Claim(req)
	want(t, "the group of a file after a second mount", stat(t, file).Gid, 1)
}

func TestAnInterruptedFSGroupWalkIsRedone(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	path := n.Mount("db", "resident")
	// A directory that the walk cannot change, as its filesystem lets nobody.
	stuck := mkdir(t, path, "stuck")
	run(t, "chattr", "+i", stuck)
	req := claimAs("db", "w", volume.MountSpec{FSGroup: new(uint32(2000))})
	if _, err := n.SetUp(n.Ctx, req); err == nil {
		t.Fatal("the claim succeeded although its group cannot write everywhere")
	}
	want(t, "the root's group after a failed walk", stat(t, path).Gid, 0)
	run(t, "chattr", "-i", stuck)
	n.Claim(req)
	want(t, "the group after a second walk", stat(t, stuck).Gid, 2000)
}

// The label has effect only where SELinux is enabled; elsewhere it must do no harm.
func TestSELinuxLabel(t *testing.T) {
	const label = "system_u:object_r:container_file_t:s0:c1,c2"
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Claim(claimAs("db", "w", volume.MountSpec{SELinuxLabel: label}))
	wantData(t, path, "db")
	if options := mountAt(t, path).VFSOptions; strings.Contains(options, "seclabel") || strings.Contains(options, "context=") {
		want(t, "the mount has the context", strings.Contains(options, label), true)
	}
	n.Claim(claimAs("db", "same", volume.MountSpec{SELinuxLabel: label}))
	wantError(t, failure(n.SetUp(n.Ctx, claimAs("db", "other", volume.MountSpec{SELinuxLabel: label + ",c3"}))), volume.ErrConflict)
	want(t, "the stored label", n.Show("db").Claims[0].SELinuxLabel, label)
	want(t, "devices", len(testenv.Loops(t, n.Dir)), 1)
}

func TestFSGroupBesideAnOwnerAndAReader(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	n.Create("db")
	spec := volume.MountSpec{Owner: &volume.Owner{UID: 70, GID: 70}, Mode: new(uint32(0o700))}
	path := n.Claim(claimAs("db", "pg", spec))
	spec.FSGroup = new(uint32(2000))
	n.Claim(claimAs("db", "backup", volume.MountSpec{ReadOnly: true, FSGroup: spec.FSGroup}))
	wantOwner(t, path, 70, 70, 0o700)
	wantOwner(t, n.Claim(claimAs("db", "both", spec)), 70, 2000, 0o700)
}
