package cli_test

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

// running is a "berth run" whose command copies its input to a file on the volume.
type running struct {
	*process
	input io.WriteCloser
	pid   int
}

func (n *node) startRun(prelude string) running {
	n.Run("create", "db", "--size", "32Mi")
	input, feed, err := os.Pipe()
	n.must(err)
	defer input.Close()
	n.Cleanup(func() { _ = feed.Close() })
	p := n.command("run", "-v", "db:data", "--", "sh", "-c", prelude+`touch started; read -r line; echo "$line" >data/line`)
	p.Stdin, p.Stdout, p.Stderr = input, nil, os.Stderr // no pipes, which Wait would wait for
	n.start(p)
	testenv.Eventually(n, "the command starts", func() bool {
		_, err := os.Stat(filepath.Join(n.Dir, "started"))
		return err == nil
	})
	return running{p, feed, n.volumes()[0].Claims[0].PID}
}

func TestRunPassesOnSignals(t *testing.T) {
	for _, sig := range []syscall.Signal{syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGUSR1} {
		t.Run(sig.String(), func(t *testing.T) {
			n := newNode(t)
			run := n.startRun("trap 'exit 42' " + strconv.Itoa(int(sig)) + "; ")
			n.must(run.Process.Signal(sig))
			n.expect(42, run.process)
			n.expectIdle()
		})
	}
}

func TestRunReleasesAfterTheCommandIsKilled(t *testing.T) {
	bothWays(t, func(n *node) {
		run := n.startRun("")
		n.must(syscall.Kill(run.pid, syscall.SIGKILL))
		n.expect(128+9, run.process)
		n.expectIdle()
	})
}

func TestKilledRunLeavesTheVolumeUntilTheCommandEnds(t *testing.T) {
	bothWays(t, func(n *node) {
		run := n.startRun("")
		n.must(run.Process.Kill())
		_ = run.Wait()

		n.Run("recover")
		if mounts := testenv.Mounts(n, filepath.Join(n.Dir, "data")); len(mounts) != 1 {
			n.Fatalf("the live command has mounts %v", mounts)
		}
		_, err := io.WriteString(run.input, "last words\n")
		n.must(err)
		testenv.Eventually(n, "recovery releases the volume", func() bool {
			n.Run("recover")
			return len(testenv.Loops(n, n.Dir)) == 0
		})
		n.expectIdle()
		if got := n.Run("run", "-v", "db:data", "cat", "data/line"); got != "last words" {
			n.Errorf("the volume holds %q", got)
		}
	})
}

func TestRunKilledBeforeItMountsNeverStartsTheCommand(t *testing.T) {
	n := newNode(t)
	n.Run("create", "db", "--size", "32Mi")
	unlock := n.lockRoot()
	run := n.start(n.command("run", "-v", "db:data", "echo", "ran"))
	testenv.Eventually(t, "it has a child", func() bool { return hasChild(run.Process.Pid) })
	n.must(run.Process.Kill())
	if out := n.expect(-1, run); out != "" { // Wait outlasts the child, which shares the pipe
		t.Errorf("the command printed %q", out)
	}
	unlock()
	n.expectIdle()
}

func hasChild(pid int) bool {
	files, _ := filepath.Glob("/proc/[0-9]*/status")
	for _, file := range files {
		if status, _ := os.ReadFile(file); bytes.Contains(status, []byte("\nPPid:\t"+strconv.Itoa(pid)+"\n")) {
			return true
		}
	}
	return false
}
