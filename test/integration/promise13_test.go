package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

func TestPromise13ATargetThatIsTooLongPinsNothing(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	wantError(t, failure(n.SetUp(n.Ctx, manager.SetUpRequest{Volume: "db", Workload: "w", Target: filepath.Join(n.Dir, "new", strings.Repeat("x", 256))})), volume.ErrInvalid, "255")
	n.Clear()
}

func TestPromise13ATargetOnADeadMountPinsNothing(t *testing.T) {
	n := loopnode.New(t)
	n.Create("db")
	share := mkdir(t, n.Dir, "share")
	n.Claim(manager.SetUpRequest{Volume: "db", Workload: "w", Target: share + "/data"})
	check(t, failure(n.Drain(n.Ctx, manager.DrainRequest{KeepClaims: true})))
	server := open(t, "/dev/fuse", os.O_RDWR)
	check(t, unix.Mount("gone", share, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0", server.Fd())))
	check(t, server.Close())
	result, err := n.Recover(n.Ctx, manager.RecoverRequest{})
	check(t, err)
	want(t, "failures", len(result.Failed), 1)
	n.Unmount("db", "w")
	n.Clear()
}
