package integration

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
)

// as returns a shell command that runs as the given user and group.
func as(t *testing.T, n *loopnode.Node, id uint32, script string, args ...string) *exec.Cmd {
	t.Helper()
	check(t, os.Chmod(n.Dir, 0o755))
	cmd := exec.Command("sh", append([]string{"-ec", script}, args...)...)
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
	return cmd
}

// Postgres refuses a data directory that is not empty, not its own, or open to others.
func TestPostgresShapedClaim(t *testing.T) {
	n := loopnode.New(t)
	n.Create("pg")
	req := claimAs("pg", "postgres", volume.MountSpec{SubPath: "data", Owner: &volume.Owner{UID: 70, GID: 70}, Mode: new(uint32(0o700))})
	req.Target = filepath.Join(n.Dir, "var/lib/postgresql/data")
	path := n.Claim(req)
	want(t, "path", path, req.Target)
	wantOwner(t, path, 70, 70, 0o700)
	check(t, as(t, n, 70, `test -z "$(ls -A "$0")"; printf 17 >"$0/data"`, path).Run())
	want(t, "another user is kept out", as(t, n, 71, `ls "$0"`, path).Run() != nil, true)

	n.PowerOff()
	n.Start()
	n.Converge()
	wantOwner(t, path, 70, 70, 0o700)
	wantData(t, path, "17")
	n.Unmount("pg", "postgres")
	wantAbsent(t, path)
	n.Clear()
}

// A hypervisor opens its disk as its own user, and may outlive the release.
func TestVMShapedClaim(t *testing.T) {
	n := loopnode.New(t)
	want(t, "access", n.CreateAs("disk", volume.Spec{Block: true}).Access, volume.SingleNodeSingleWriter)
	req := claimAs("disk", "w", volume.MountSpec{Owner: &volume.Owner{UID: 107, GID: 107}, Mode: new(uint32(0o600))})
	req.Target = filepath.Join(n.Dir, "vda")
	path := n.Claim(req)
	device := n.Show("disk").Device
	wantOwner(t, path, 107, 107, 0o600)
	want(t, "the owner of "+device, stat(t, device).Uid, 0)
	want(t, "another user is kept out", as(t, n, 108, `head -c1 "$0"`, path).Run() != nil, true)

	vm := as(t, n, 107, `exec 3<>"$0"; echo open; read -r _; printf late >&3`, path)
	proceed, err := vm.StdinPipe()
	check(t, err)
	out, err := vm.StdoutPipe()
	check(t, err)
	start(t, vm)
	check(t, failure(out.Read(make([]byte, 16))))

	wantError(t, failure(n.TearDown(n.Ctx, release("disk", "w"))), volume.ErrInUse)
	v := n.Show("disk")
	if len(v.Holders) == 0 || v.Holders[0].PID != vm.Process.Pid {
		t.Errorf("the holders are %+v, want process %d", v.Holders, vm.Process.Pid)
	}
	check(t, failure(proceed.Write([]byte("\n"))))
	check(t, vm.Wait())
	wantReleased(t, n, "disk")
	wantAbsent(t, path)
	image, err := os.ReadFile(v.Handle)
	check(t, err)
	want(t, "the late write reached the image", bytes.HasPrefix(image, []byte("late")), true)
}

func TestARawReaderBesideAWriterCannotWrite(t *testing.T) {
	n := loopnode.New(t)
	n.CreateAs("disk", volume.Spec{Block: true})
	writer := n.Mount("disk", "writer")
	reader := n.Claim(claimAs("disk", "reader", volume.MountSpec{ReadOnly: true}))
	overwrite(t, writer, 0, junk(4096))
	wantError(t, os.WriteFile(reader, make([]byte, 4096), 0), nil)
	want(t, "the reader sees the writer's data", digest(t, reader) == digest(t, writer), true)
	n.Clear()
}
