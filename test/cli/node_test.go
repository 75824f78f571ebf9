package cli_test

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestNoPrivileges(t *testing.T) {
	const nobody = 65534
	bothWays(t, func(n *node) {
		n.Run("create", "db", "--size", "16Mi")
		// The checkout may be closed to other users.
		program, err := os.ReadFile(n.Program)
		n.must(err)
		n.Program = filepath.Join(n.Dir, "berth")
		home := filepath.Join(n.Dir, "home")
		n.must(errors.Join(os.WriteFile(n.Program, program, 0o755), os.Chmod(n.Dir, 0o755), os.Chmod(n.Config, 0o644)))
		n.must(errors.Join(os.Mkdir(home, 0o700), os.Chown(home, nobody, nobody)))
		unprivileged := func(args ...string) *process {
			p := n.command(args...)
			p.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
			return p
		}

		n.refused(unprivileged("ls"), "as root")
		n.refused(unprivileged("--root", "new", "create", "db", "--size", "16Mi"), "as root")
		if out := n.expect(1, n.start(unprivileged("doctor"))); !strings.Contains(out, "as root") || !strings.Contains(out, "ext4") {
			n.Errorf("doctor said:\n%s", out)
		}

		// A root of one's own takes a volume, but cannot mount it.
		n.expect(0, n.start(unprivileged("--root", home, "create", "db", "--size", "16Mi")))
		n.refused(unprivileged("--root", home, "mount", "db", "--workload", "w"), "as root")
		n.expect(0, n.start(unprivileged("--root", home, "delete", "db")))
		n.expectIdle()
	})
}

func TestMissingMkfs(t *testing.T) {
	n := newNode(t)
	withoutTools := func(args ...string) *process {
		// In a namespace of its own, where mkfs is not a program.
		hide := `mount --bind /dev/null "$(command -v mkfs.ext4)" && exec "$@"`
		p := n.command(args...)
		p.Path, p.Args = "/bin/sh", append([]string{"sh", "-c", hide, "sh"}, p.Args...)
		p.SysProcAttr.Unshareflags = syscall.CLONE_NEWNS
		return p
	}
	n.refused(withoutTools("create", "db", "--size", "16Mi"), "e2fsprogs")
	if left := n.volumes(); len(left) > 0 {
		t.Fatalf("left %v", left)
	}
	n.Run("create", "db", "--size", "16Mi")
	n.refused(withoutTools("mount", "db", "--workload", "w"), "e2fsprogs")
	n.expectIdle()
	n.Run("run", "-v", "db:data", "true")
}

func TestFullDisk(t *testing.T) {
	n := newNode(t)
	n.must(unix.Mount("tmpfs", n.Dir, "tmpfs", 0, "size=48m"))
	n.Configure("")
	n.Run("create", "db", "--size", "16Mi")
	n.Run("run", "-v", "db:data", "sh", "-c", "echo kept >data/file")

	filler := filepath.Join(n.Dir, "filler")
	if err := os.WriteFile(filler, make([]byte, 48<<20), 0o600); !errors.Is(err, unix.ENOSPC) {
		t.Fatalf("filling the scratch filesystem: %v", err)
	}
	n.refused(n.command("create", "copy", "--clone", "db"), "space")
	n.refused(n.command("snapshot", "create", "db", "monday"), "space")
	n.refused(n.command("--root", "new", "create", "db", "--size", "16Mi"), "space")
	n.Run("ls")

	n.must(os.Remove(filler))
	n.Run("recover")
	if left := n.volumes(); len(left) != 1 || n.Run("snapshot", "ls", "-o", "json") != "[]" {
		t.Errorf("something is half made: %v", left)
	}
	n.Run("--root", "new", "create", "db", "--size", "16Mi")
	n.Run("create", "copy", "--clone", "db")
	if got := n.Run("run", "-v", "copy:data", "cat", "data/file"); got != "kept" {
		t.Errorf("the volume holds %q", got)
	}
	n.expectIdle()
}

func TestExportToAFullDisk(t *testing.T) {
	bothWays(t, func(n *node) {
		n.Run("create", "db", "--size", "16Mi")
		n.Run("run", "-v", "db:data", "sh", "-c", "head -c 2M /dev/urandom >data/file")
		small := filepath.Join(n.Dir, "small")
		n.must(errors.Join(os.Mkdir(small, 0o700), unix.Mount("tmpfs", small, "tmpfs", 0, "size=1m")))

		n.refused(n.command("export", "db", "small/db.img"), "cannot write small/db.img (no space left on device), so nothing was kept: free some space")
		if left, err := os.ReadDir(small); len(left) > 0 || err != nil {
			n.Errorf("the export left %v: %v", left, err)
		}
		out, err := os.Create(filepath.Join(small, "db.img"))
		n.must(err)
		defer out.Close()
		piped := n.command("export", "db", "-")
		piped.Stdout = out
		n.refused(piped, "cannot write standard output (no space left on device), so what was written is not a whole image: free some space")
		n.expectIdle()
	})
}

func TestRecoverAfterLosingMounts(t *testing.T) {
	n := newNode(t)
	paths := map[string]string{}
	for _, name := range []string{"db", "gone"} {
		n.Run("create", name, "--size", "16Mi")
		paths[name] = n.Run("mount", name, "--workload", "w")
		n.must(os.WriteFile(filepath.Join(paths[name], "file"), nil, 0o600))
	}
	image := n.volumes()[1].Handle
	n.Run("drain", "--keep-claims", "--wait")
	n.must(os.Remove(image))

	n.refused(n.command("recover"), "gone was not recovered")
	_, err := os.Stat(filepath.Join(paths["db"], "file"))
	n.must(err)
	n.Run("forget", "gone", "--force")
	n.Run("recover")
}

func TestRebuild(t *testing.T) {
	n := newNode(t)
	n.Run("create", "db", "--size", "16Mi")
	n.must(os.WriteFile(filepath.Join(n.Run("mount", "db", "--workload", "w"), "file"), []byte("kept"), 0o600))
	stop := n.StartAgent().Stop
	n.refused(n.command("recover", "--rebuild"), "stop it first")
	stop()

	n.must(os.Truncate(filepath.Join(n.Root, "state.db"), 0))
	n.refused(n.command("ls"), "recover --rebuild")
	if got := n.Run("recover", "--rebuild"); got != "rebuilt 1 volume, 0 snapshots and 1 claim" {
		t.Errorf("rebuild printed %q", got)
	}
	n.Run("unmount", "--workload", "w", "--wait")
	if got := n.Run("run", "-v", "db:data", "cat", "data/file"); got != "kept" {
		t.Errorf("the volume holds %q", got)
	}
	if loops := testenv.Loops(t, n.Dir); len(loops) > 0 {
		t.Errorf("left %v", loops)
	}
}

func TestCephIsLoadedOnlyForItsPlugin(t *testing.T) {
	n := newNode(t)
	if !strings.Contains(testenv.BuildSetting(t, n.Program, "-tags"), "ceph") || !strings.Contains(testenv.BuildSetting(t, n.Program, "-ldflags"), "lazy-ceph") {
		t.Skip("needs the berth that 'make build' makes with Ceph's headers")
	}
	n.Configure(`plugins: {ceph: {type: rbd, monitors: ["127.0.0.1:1"], pool: rbd}}`)
	n.Env = append(n.Env, "LD_LIBRARY_PATH="+filepath.Dir(n.Write("lib/librbd.so.1", "broken")))
	n.Run("create", "db", "--plugin", "loop", "--size", "16Mi")
	n.Run("run", "-v", "db:data", "true")
	n.wantMatch(n.Run("ls"), `db +loop`)
	refused := n.Try("create", "far", "--plugin", "ceph", "--size", "16Mi")
	n.wantMatch(refused.Stderr, `cannot load Ceph's libraries \(.*librbd.so.1.*\): install librbd1 and librados2`)
	if left := n.Run("ls", "-q"); refused.Status == 0 || left != "db" {
		n.Errorf("the refusal had status %d and left the volumes %q", refused.Status, left)
	}
}
