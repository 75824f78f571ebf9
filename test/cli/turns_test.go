package cli_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/server/api"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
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
	holder := fmt.Sprintf("process %d (", os.Getpid())
	berthcmd.WantText(t, n.Try("ls", "--timeout", "3s").Stderr, "berth: waiting for "+holder, "timed out after 3s while "+holder)
	n.refused(n.command("events", "--follow"), "needs an agent")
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

func TestCommandsWorkBesideAHostThatServes(t *testing.T) {
	n := newNode(t)
	m, err := manager.Open(t.Context(), manager.Config{Root: n.Root, Plugins: []volume.Plugin{loop.New(loop.Config{})}})
	n.must(err)
	defer m.Close()
	ctx, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- api.Serve(ctx, m) }()
	n.Run("create", "db", "--size", "16Mi")

	follower := n.Command("events", "db", "--follow", "-o", "json")
	out, err := follower.StdoutPipe()
	n.must(err)
	n.must(follower.Start())
	lines := bufio.NewScanner(out)
	lines.Scan()
	berthcmd.WantText(t, lines.Text(), `"action":"Provision","door":"api","caller":"uid 0`)
	n.Run("delete", "db")
	lines.Scan()
	berthcmd.WantText(t, lines.Text(), `"action":"Delete"`)
	n.must(follower.Process.Signal(os.Interrupt))
	n.must(follower.Wait())
	stop()
	n.must(<-served)
}

// The server's limit on a request's time must not cut an image short, and a
// sender that stalls must not keep its volume from being cancelled.
func TestImageFromASlowPipe(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	defer n.StartAgent().Stop()
	send := func(name string) (*process, io.WriteCloser) {
		p := n.command("create", name, "--from-file", "-", "--size", "16Mi", "--block")
		in, err := p.StdinPipe()
		n.must(err)
		n.start(p)
		_, err = in.Write(bytes.Repeat([]byte{1}, 8<<20))
		n.must(err)
		return p, in
	}
	slow, in := send("slow")
	late := time.After(11 * time.Second)
	cancelled, _ := send("cancelled")
	n.Run("cancel", "cancelled")
	n.expect(1, cancelled)
	for _, signal := range []os.Signal{os.Interrupt, os.Kill} {
		p, _ := send("ended")
		n.must(p.Process.Signal(signal))
		_ = p.Wait()
	}
	<-late
	n.must(in.Close())
	n.expect(0, slow)
	testenv.Eventually(t, "only the whole image is a volume", func() bool { return n.Run("ls", "-q") == "slow" })
	n.expectIdle()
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
