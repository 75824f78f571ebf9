package integration

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

func withClasses(n *loopnode.Node) {
	n.Config.DefaultClass = "small"
	n.Config.Classes = map[string]manager.Class{
		"small": {Plugin: "loop", Size: size},
		"pg": {Plugin: "loop", Size: loopnode.LargeSize, Options: manager.Options{
			Spec: volume.Spec{
				FS: "xfs", Access: "RWOP", MountOptions: []string{"noexec"}, MkfsOptions: []string{"-L", "pg"},
				Parameters: map[string]string{"Tier": "gold"},
			},
			SubPath: "data", Owner: &volume.Owner{UID: 70, GID: 70}, Mode: new(uint32(0o700)),
		}},
	}
}

func TestAVolumeKeepsWhatItsClassSaid(t *testing.T) {
	n, _ := faultyNode(t, withClasses)
	req := manager.ProvisionRequest{Name: "db", Class: "pg"}
	check(t, failure(n.Provision(n.Ctx, req)))
	n.Config.Classes["pg"] = n.Config.Classes["small"]
	n.Start()
	check(t, failure(n.Provision(n.Ctx, req)))

	path := n.Mount("db", "w")
	v, mount := n.Show("db"), mountAt(t, path)
	want(t, "class", v.Class, "pg")
	want(t, "size", v.Size, loopnode.LargeSize)
	want(t, "access", v.Access, volume.SingleNodeSingleWriter)
	want(t, "parameter", v.Parameters["tier"], "gold")
	want(t, "filesystem", mount.FSType, "xfs")
	want(t, "sub-path", mount.Root, "/data")
	want(t, "mount option", strings.Contains(mount.Options, "noexec"), true)
	want(t, "label", run(t, "blkid", "-p", "-s", "LABEL", "-o", "value", v.Device), "pg")
	wantOwner(t, path, 70, 70, 0o700)
}

func TestARequestOverridesItsClass(t *testing.T) {
	n, _ := faultyNode(t, withClasses)
	v, err := n.Provision(n.Ctx, manager.ProvisionRequest{Name: "default"})
	check(t, err)
	want(t, "class", v.Class, "small")
	want(t, "size", v.Size, size)

	v, err = n.Provision(n.Ctx, manager.ProvisionRequest{
		Name: "db", Class: "pg", Size: size,
		Options: options(volume.Spec{FS: "ext4", Parameters: map[string]string{"TIER": "iron"}}),
	})
	check(t, err)
	want(t, "parameters", len(v.Parameters), 1)
	want(t, "parameter", v.Parameters["tier"], "iron")
	path := n.Claim(claimAs("db", "w", volume.MountSpec{Owner: &volume.Owner{UID: 1, GID: 2}}))
	want(t, "filesystem", mountAt(t, path).FSType, "ext4")
	wantOwner(t, path, 1, 2, 0o700)
}

func TestBadRequestsMakeNothing(t *testing.T) {
	n := loopnode.New(t)
	for word, req := range map[string]manager.ProvisionRequest{
		"a/b":    {Name: "a/b", Size: size},
		"size":   {Name: "db"},
		"gold":   {Name: "db", Size: size, Class: "gold"},
		"tape":   {Name: "db", Size: size, Plugin: "tape"},
		"zfs":    {Name: "db", Size: size, Options: options(volume.Spec{FS: "zfs"})},
		"xfs":    {Name: "db", Size: size, Options: options(volume.Spec{FS: "xfs"})},
		"RWZ":    {Name: "db", Size: size, Options: options(volume.Spec{Access: "RWZ"})},
		"colour": {Name: "db", Size: size, Options: options(volume.Spec{Parameters: map[string]string{"colour": "red"}})},
		"absent": {Name: "db", FromSnapshot: "absent"},
		"nobody": {Name: "db", Clone: "nobody"},
	} {
		wantError(t, failure(n.Provision(n.Ctx, req)), nil, word)
		want(t, "volumes after "+word, len(n.Volumes()), 0)
	}
	n.Create("db")
	wantError(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: 2 * size})), volume.ErrConflict)
	n.Clear()
}

func TestCapacityPerClass(t *testing.T) {
	n, _ := faultyNode(t, withClasses)
	result, err := n.Capacity(n.Ctx, manager.CapacityRequest{})
	check(t, err)
	want(t, "classes", len(result.Classes), 2)
	for _, class := range result.Classes {
		if class.Error != "" || class.Available <= 0 || class.Total != loopnode.Capacity(t, n.Dir) {
			t.Errorf("got %+v, want the room of the filesystem under the root", class)
		}
	}
	wantError(t, failure(n.Capacity(n.Ctx, manager.CapacityRequest{Class: "gold"})), nil, "gold")
}

func TestDiscoverReadsEveryPage(t *testing.T) {
	n, faults := faultyNode(t)
	var untracked []string
	for _, name := range []string{"a", "b", "c"} {
		untracked = append(untracked, n.Create(name).Handle)
		check(t, failure(n.Forget(n.Ctx, manager.ForgetRequest{Volume: name})))
	}
	slices.Sort(untracked)
	n.Create("known")
	result, err := n.Discover(n.Ctx, manager.DiscoverRequest{})
	check(t, err)
	if !slices.EqualFunc(result.Volumes, untracked, func(v manager.BackendVolume, handle string) bool { return v.Handle == handle && v.Size == size }) {
		t.Fatalf("discovered %+v, want %v", result.Volumes, untracked)
	}

	// A search that failed does not make a volume missing.
	faults.set("List", "", refuse)
	result, err = n.Discover(n.Ctx, manager.DiscoverRequest{})
	if err == nil && len(result.Failed) == 0 || len(result.Missing) > 0 {
		t.Fatalf("a failed search gave %+v", result)
	}
	n.WantState("known", manager.StateCreated, 0)
}

func TestAMissingVolumeKeepsItsRecord(t *testing.T) {
	n := loopnode.New(t)
	v, aside := n.Seed("db"), filepath.Join(n.Dir, "aside")
	// An image outside the plugin's directory is never listed, and is not missing.
	adopt(t, n, manager.ImportRequest{Name: "imported", Handle: foreignImage(t, n, "imported")})
	missing := func() string {
		result, err := n.Discover(n.Ctx, manager.DiscoverRequest{})
		check(t, err)
		return strings.Join(result.Missing, ",")
	}
	check(t, os.Rename(v.Handle, aside))
	want(t, "missing", missing(), "db")
	n.Start()
	n.WantState("db", manager.StateMissing, 0)
	wantError(t, failure(n.SetUp(n.Ctx, claim("db", "w"))), volume.ErrNotFound)
	wantAbsent(t, v.Handle)

	check(t, os.Rename(aside, v.Handle))
	want(t, "missing", missing(), "")
	wantData(t, n.Mount("db", "w"), "db")
}

func TestImportValidatesFirst(t *testing.T) {
	n := loopnode.New(t)
	wantError(t, failure(n.Import(n.Ctx, manager.ImportRequest{Name: "db", Handle: n.Dir + "/absent.img"})), volume.ErrNotFound, "absent.img")
	wantError(t, failure(n.Import(n.Ctx, manager.ImportRequest{Name: "db", Handle: n.Dir})), volume.ErrInvalid)
	req := manager.ImportRequest{Name: "db", Handle: foreignImage(t, n, "db"), DryRun: true}
	want(t, "size", adopt(t, n, req).Size, size)
	want(t, "volumes", len(n.Volumes()), 0)

	req.DryRun = false
	want(t, "the id after a repeat", adopt(t, n, req).ID, adopt(t, n, req).ID)
	req.Handle = blankImage(t, n, "other")
	wantError(t, failure(n.Import(n.Ctx, req)), volume.ErrConflict)
	wantData(t, n.Mount("db", "w"), "db")
}

func TestAnImportNeedNotNameItsFilesystem(t *testing.T) {
	n := loopnode.New(t)
	v := n.CreateAs("db", volume.Spec{FS: "xfs"})
	write(t, n.Mount("db", "w"), "db")
	n.Unmount("db", "w")
	check(t, failure(n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db"})))
	adopt(t, n, manager.ImportRequest{Name: "db", Handle: v.Handle, FormatIfBlank: true})
	wantData(t, n.Mount("db", "w"), "db")
}

func TestARequestThatAdoptedAVolumeCanBeRepeated(t *testing.T) {
	t.Parallel()
	n := loopnode.New(t)
	n.Seed("db")
	check(t, failure(n.Forget(n.Ctx, manager.ForgetRequest{Volume: "db"})))
	for range 2 {
		check(t, failure(n.Provision(n.Ctx, manager.ProvisionRequest{Name: "db", Size: size, CheckBackend: true, Options: manager.Options{Adopt: true}})))
	}
	loopnode.WantData(t, n.Mount("db", "w"), "db")
}
