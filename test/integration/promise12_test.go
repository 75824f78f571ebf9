package integration

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestPromise12ARenamedTargetIsNotReleasedInNameOnly(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	n.Mount("db", "other")
	old, renamed := mkdir(t, n.Dir, "old"), filepath.Join(n.Dir, "new")
	request := manager.SetUpRequest{Volume: "db", Workload: "w", Target: old + "/data"}
	n.Claim(request)
	check(t, os.Rename(old, renamed))
	wantError(t, failure(n.SetUp(n.Ctx, request)), volume.ErrConflict, renamed)
	wantError(t, failure(n.TearDown(n.Ctx, release("db", "w"))), volume.ErrInUse, renamed)
	wantAbsent(t, old)
	check(t, os.Rename(renamed, old))
	n.Unmount("db", "w")
	want(t, "mounts at the target", len(testenv.Mounts(t, old)), 0)
}

func TestPromise12AClaimUnmountedFromOutsideIsNotHealthy(t *testing.T) {
	n := loopnode.New(t)
	n.Seed("db")
	path := n.Mount("db", "w")
	check(t, unix.Unmount(path, 0))
	testenv.Eventually(t, "the volume is unwell", func() bool { return n.Show("db").Stats.Health == volume.HealthDead })
	n.Converge()
	wantData(t, path, "db")
	want(t, "health", n.Show("db").Stats.Health, volume.Healthy)
}

func TestPromise12GrowingToTheSameSizeFillsTheDisk(t *testing.T) {
	n := loopnode.New(t)
	image := foreignImage(t, n, "db")
	check(t, os.Truncate(image, 4*size))
	adopt(t, n, manager.ImportRequest{Name: "db", Handle: image})
	for _, repeat := range []bool{false, true} {
		v, err := n.Expand(n.Ctx, manager.ExpandRequest{Volume: "db", Size: 4 * size})
		check(t, err)
		want(t, "unchanged", v.Unchanged, repeat)
	}
	want(t, "the filesystem has grown", loopnode.Capacity(t, n.Mount("db", "w")) > 2*size, true)
}

func TestPromise6AReaderDoesNotHideAWriterInAContainer(t *testing.T) {
	n := loopnode.New(t)
	n.CreateAs("db", volume.Spec{Access: "RWOP"})
	writer, reader := n.Mount("db", "one"), n.Claim(claimAs("db", "reader", volume.MountSpec{ReadOnly: true}))
	open(t, reader, os.O_RDONLY)
	container := exec.Command("unshare", "--mount", "sh", "-c", `cd "$0" && touch ready && exec sleep 600`, writer)
	stop := start(t, container)
	testenv.Eventually(t, "the container writes", func() bool { return failure(os.Stat(reader+"/ready")) == nil })
	n.Unmount("db", "one")
	wantError(t, failure(n.SetUp(n.Ctx, claim("db", "two"))), volume.ErrConflict, "workload one", strconv.Itoa(container.Process.Pid))
	stop()
	n.Mount("db", "two")
}
