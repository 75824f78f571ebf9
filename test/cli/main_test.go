// Package cli_test runs the berth program on real loop devices.
package cli_test

import (
	"bytes"
	"encoding/json"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// node is a scratch directory with a root in it.
type node struct {
	testing.TB
	*berthcmd.Node
}

func newNode(t testing.TB) *node {
	n := &node{t, berthcmd.New(t, "")}
	testenv.RequireTools(t, "mkfs.ext4")
	return n
}

// bothWays runs a test without an agent and with one.
func bothWays(t *testing.T, test func(*node)) {
	t.Run("alone", func(t *testing.T) { test(newNode(t)) })
	t.Run("agent", func(t *testing.T) {
		n := newNode(t)
		defer n.StartAgent().Stop()
		test(n)
	})
}

// process is a berth command and its output.
type process struct {
	*exec.Cmd
	stdout, stderr bytes.Buffer
}

func (n *node) command(args ...string) *process {
	p := &process{Cmd: n.Command(args...)}
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	p.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // apart from any terminal
	return p
}

func (n *node) start(p *process) *process {
	n.Helper()
	n.must(p.Start())
	return p
}

// expect waits for a command, checks its status and returns its standard output.
func (n *node) expect(status int, p *process) string {
	n.Helper()
	if err := p.Wait(); p.ProcessState.ExitCode() != status {
		n.Fatalf("berth %v: got %v, want status %d\n%s%s", p.Args[1:], err, status, &p.stdout, &p.stderr)
	}
	return strings.TrimSpace(p.stdout.String())
}

// refused runs a command that must fail with one line that holds want.
func (n *node) refused(p *process, want string) {
	n.Helper()
	n.expect(1, n.start(p))
	if line := p.stderr.String(); strings.Count(line, "\n") != 1 || !strings.Contains(line, want) {
		n.Errorf("berth %v said %q; want one line with %q", p.Args[1:], line, want)
	}
}

func (n *node) volumes() (volumes []manager.Volume) {
	n.Helper()
	n.must(json.Unmarshal([]byte(n.Run("ls", "-o", "json")), &volumes))
	return volumes
}

// expectIdle checks that the root has no claim, mount or device.
func (n *node) expectIdle() {
	n.Helper()
	for _, v := range n.volumes() {
		if v.State != manager.StateCreated || len(v.Claims) > 0 {
			n.Errorf("%s is %s, with claims %v", v.Name, v.State, v.Claims)
		}
	}
	if left := append(testenv.Loops(n, n.Dir), testenv.Mounts(n, n.Root)...); len(left) > 0 {
		n.Errorf("left behind: %v", left)
	}
}

func (n *node) must(err error) {
	n.Helper()
	berthcmd.Check(n, err)
}
