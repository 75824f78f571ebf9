// Package state_test runs the berth program on a root whose disk is full, or
// whose last owner is stuck in the kernel.
package state_test

import (
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

var check = berthcmd.Check

func TestMain(m *testing.M) { testenv.Main(m) }

func run(t *testing.T, program string, args ...string) {
	t.Helper()
	testenv.RequireTools(t, program)
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
}

// newNode returns a node whose root is a filesystem of its own.
func newNode(t *testing.T, filesystem string) *berthcmd.Node {
	n := berthcmd.New(t, "")
	image := n.Write("root.img", "")
	check(t, errors.Join(os.Truncate(image, 300<<20), os.MkdirAll(n.Root, 0o755)))
	run(t, "mkfs."+filesystem, "-q", image)
	run(t, "mount", "-o", "loop", image, n.Root)
	return n
}

// fill takes every block that a file can have.
func fill(t *testing.T, dir string) {
	file, err := os.CreateTemp(dir, "filler")
	if errors.Is(err, unix.ENOSPC) {
		return
	}
	check(t, err)
	defer file.Close()
	var size int64
	for step := int64(64 << 20); step >= 4096; {
		if unix.Fallocate(int(file.Fd()), 0, size, step) == nil {
			size += step
		} else {
			step /= 4
		}
	}
	for err = nil; err == nil; size += 4096 {
		if _, err = file.WriteAt(make([]byte, 4096), size); err == nil {
			err = file.Sync()
		}
	}
	if !errors.Is(err, unix.ENOSPC) {
		t.Fatal(err)
	}
}

func TestAFullRootStillReleasesAndDeletes(t *testing.T) {
	for _, filesystem := range []string{"ext4", "xfs", "btrfs"} {
		t.Run(filesystem, func(t *testing.T) {
			t.Parallel()
			n := newNode(t, filesystem)
			names := []string{"a", "b"}
			for _, name := range names {
				n.Run("create", name, "--size", "16Mi")
				berthcmd.PutData(t, n.Run("mount", name, "--workload", name), name)
			}
			run(t, "sync", "-f", n.Root)
			for _, name := range names {
				image := n.Show(name).Handle
				fill(t, n.Root)
				n.Run("unmount", name, "--workload", name, "--wait")
				fill(t, n.Root)
				n.Run("delete", name)
				if _, err := os.Stat(image); !errors.Is(err, os.ErrNotExist) {
					t.Fatalf("the image of %s: %v", name, err)
				}
			}
			n.Run("ls")
			if reserve, err := os.Stat(filepath.Join(n.Root, "reserve")); err != nil || reserve.Size() < 1<<20 {
				t.Errorf("the reserve was not made again: %v, %v", reserve, err)
			}
		})
	}
}

func TestAFullRootOfTheFirstReleaseStillDeletes(t *testing.T) {
	n := newNode(t, "ext4")
	n.Run("create", "db", "--size", "16Mi")
	// That release kept no marks, no reserve, and no path in the identity.
	path := filepath.Join(n.Root, "identity")
	stored, err := os.ReadFile(path)
	_, body, _ := strings.Cut(string(stored), " ")
	body, _, found := strings.Cut(body, `,"path"`)
	if body += "}"; !found {
		t.Fatalf("the identity is %q: %v", stored, err)
	}
	sum := crc32.Checksum([]byte("identity"+body), crc32.MakeTable(crc32.Castagnoli))
	check(t, errors.Join(os.WriteFile(path, fmt.Appendf(nil, "%08x %s", sum, body), 0o600),
		os.Remove(filepath.Join(n.Root, "marks")), os.Remove(filepath.Join(n.Root, "reserve"))))
	run(t, "sync", "-f", n.Root)
	fill(t, n.Root)
	n.Run("delete", "db")
	if left := n.Run("ls", "-q"); left != "" {
		t.Errorf("ls shows %q", left)
	}
}

// startFrozen freezes a filesystem, and starts a command that gets stuck on it.
func startFrozen(t *testing.T, dir string, cmd *exec.Cmd) (thaw func()) {
	run(t, "fsfreeze", "--freeze", dir)
	thaw = func() {
		_ = exec.Command("fsfreeze", "--unfreeze", dir).Run()
		_ = cmd.Wait()
	}
	t.Cleanup(thaw)
	check(t, cmd.Start())
	awaitStuck(t, cmd.Process.Pid)
	return thaw
}

// awaitStuck waits until a thread of the process waits for a frozen filesystem.
func awaitStuck(t *testing.T, pid int) {
	testenv.Eventually(t, "the process is stuck", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/wchan", pid))
		for _, thread := range threads {
			if waitsIn, _ := os.ReadFile(thread); strings.Contains(string(waitsIn), "percpu_rwsem") {
				return true
			}
		}
		return false
	})
}

func locked(t *testing.T, n *berthcmd.Node, name string) bool {
	file, err := os.Open(filepath.Join(n.Root, name))
	check(t, err)
	defer file.Close()
	defer unix.Flock(int(file.Fd()), unix.LOCK_UN) //nolint:errcheck // a fork may share the descriptor
	return unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB) != nil
}

func TestAStuckCommandKeepsTheRootOnlyWhileItLives(t *testing.T) {
	for _, end := range []string{"kill", "timeout"} {
		t.Run(end, func(t *testing.T) {
			t.Parallel()
			n := berthcmd.New(t, "")
			n.Run("create", "stuck", "--size", "16Mi")
			n.Run("create", "other", "--size", "16Mi")
			path := n.Run("mount", "stuck", "--workload", "first")
			cmd := n.Command("mount", "stuck", "--workload", "second", "--sub-path", "new", "--timeout", map[string]string{"kill": "1h", "timeout": "3s"}[end])
			thaw := startFrozen(t, path, cmd)
			if end == "kill" {
				// These are the two locks that every release takes.
				if !locked(t, n, "lock") || !locked(t, n, "state.db") {
					t.Error("a live command does not hold its locks")
				}
				check(t, cmd.Process.Kill())
			}
			berthcmd.PutData(t, n.Run("mount", "other", "--workload", "w", "--timeout", "1m"), "served")
			thaw()
			n.Run("recover")
			n.Run("drain", "--wait")
		})
	}
}

// A write that is stuck may still land, so the next owner must not have read the file.
func TestAKilledCommitKeepsTheStateFile(t *testing.T) {
	n := newNode(t, "ext4")
	agent := n.StartAgent()
	n.Run("create", "db", "--size", "16Mi")
	run(t, "fsfreeze", "--freeze", n.Root)
	thaw := func() { _ = exec.Command("fsfreeze", "--unfreeze", n.Root).Run() }
	defer thaw()
	n.Try("create", "new", "--size", "16Mi", "--timeout", "1s")
	awaitStuck(t, agent.PID())
	check(t, unix.Kill(agent.PID(), unix.SIGKILL))
	testenv.Eventually(t, "the root is free", func() bool { return !locked(t, n, "lock") })
	if !locked(t, n, "state.db") {
		t.Error("the state file is free while a write to it is under way")
	}
	thaw()
	agent.Kill()
	n.Run("recover")
	n.Show("db")
}
