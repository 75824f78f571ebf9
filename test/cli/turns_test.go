package cli_test

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// twenty runs a command twenty times at once, with # standing for 0 to 19.
func (n *node) twenty(line string) (outputs []string) {
	n.Helper()
	var started []*process
	for i := range 20 {
		started = append(started, n.start(n.command(strings.Fields(strings.ReplaceAll(line, "#", strconv.Itoa(i)))...)))
	}
	for _, p := range started {
		outputs = append(outputs, n.expect(0, p))
	}
	return outputs
}

func TestTwentyAtOnce(t *testing.T) {
	for name, volumes := range map[string]int{"db": 1, "db#": 20} {
		t.Run(strconv.Itoa(volumes), func(t *testing.T) {
			bothWays(t, func(n *node) {
				n.twenty("create " + name + " --size 16Mi")
				paths := n.twenty("mount " + name + " --workload w#")
				for i, path := range paths {
					n.must(os.WriteFile(filepath.Join(path, "file"+strconv.Itoa(i)), nil, 0o600))
				}
				files, _ := filepath.Glob(filepath.Join(paths[0], "file*"))
				if loops := testenv.Loops(n, n.Dir); len(loops) != volumes || len(files) != 20/volumes {
					n.Errorf("found devices %v, and files %v", loops, files)
				}
				n.twenty("unmount " + name + " --workload w# --wait")
				n.expectIdle()
				n.twenty("delete " + name)
				if left := n.volumes(); len(left) > 0 {
					n.Errorf("left %v", left)
				}
			})
		})
	}
}

// lockRoot holds the root as another command would.
func (n *node) lockRoot() (unlock func()) {
	m, err := manager.Open(n.Context(), manager.Config{Root: n.Root, Plugins: []volume.Plugin{loop.New(loop.Config{})}})
	n.must(err)
	return func() { n.must(m.Close()) }
}

func TestLockedRoot(t *testing.T) {
	n := newNode(t)
	n.Run("create", "db", "--size", "16Mi")
	unlock := n.lockRoot()
	waiting := n.start(n.command("ls", "-q"))

	n.refused(n.command("ls", "--timeout", "200ms"), "timed out after 200ms")
	n.Run("doctor")
	if got := n.Run("__complete", "mount", ""); strings.Contains(got, "db") {
		t.Errorf("completion read a locked root: %q", got)
	}

	// Whichever of the two gets the root, the command is served.
	unlock()
	defer n.StartAgent().Stop()
	if got := n.expect(0, waiting); got != "db" {
		t.Errorf("the waiting command printed %q", got)
	}
}

func TestWaitingUnmountLeavesTheRootFree(t *testing.T) {
	bothWays(t, func(n *node) {
		n.Run("create", "db", "--size", "16Mi")
		n.Run("mount", "db", "--workload", "w")
		holder, err := os.Open(n.volumes()[0].Device)
		n.must(err)
		defer holder.Close()

		waiting := n.start(n.command("unmount", "--workload", "w", "--wait"))
		testenv.Eventually(n, "it is releasing", func() bool { return n.volumes()[0].State == manager.StateReleasing })
		if shown := n.Run("show", "db"); !strings.Contains(shown, "HELD BY") || !strings.Contains(shown, "\n"+strconv.Itoa(os.Getpid())+" ") {
			n.Errorf("show names no holder:\n%s", shown)
		}
		plain := n.start(n.command("unmount", "db", "--workload", "w"))
		if n.expect(0, plain); !strings.Contains(plain.stderr.String(), "db is still releasing") {
			n.Errorf("unmount warned %q", &plain.stderr)
		}
		n.refused(n.command("drain"), "db is still releasing")
		n.refused(n.command("drain", "--wait", "--timeout", "1s"), "timed out after 1s")

		n.must(holder.Close())
		if got := n.expect(0, waiting); got != "released 1 claim" {
			n.Errorf("unmount --wait printed %q", got)
		}
		n.expectIdle()
	})
}

func BenchmarkList(b *testing.B) {
	n := newNode(b)
	n.twenty("create db# --size 16Mi")
	for b.Loop() {
		n.Run("ls")
	}
}
