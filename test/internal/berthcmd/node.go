// Package berthcmd runs the berth program and its agent on a scratch root.
package berthcmd

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// patience is more than any command needs on a loaded machine.
const patience = 3 * time.Minute

// Node is a root and a configuration file.
type Node struct {
	// Program is the berth to run. Dir holds Root, Config and the secret store.
	Program, Dir, Root, Config string
	// Env is added to the environment of each process.
	Env []string

	t testing.TB
}

// New makes a node with the given configuration, in which $DIR stands for Dir.
func New(t testing.TB, config string) *Node {
	t.Helper()
	testenv.RequireRoot(t)
	return NewWith(t, testenv.Binary(t), config)
}

// NewWith is New for a program that is built already.
func NewWith(t testing.TB, program, config string) *Node {
	t.Helper()
	dir := testenv.Dir(t)
	n := &Node{Dir: dir, Root: filepath.Join(dir, "root"), Config: filepath.Join(dir, "config.yaml"), t: t}
	n.Program = program
	n.Configure(config)
	return n
}

// Configure replaces the configuration file.
func (n *Node) Configure(config string) {
	n.t.Helper()
	n.Write("config.yaml", strings.ReplaceAll(config, "$DIR", n.Dir))
}

// Write makes a file under Dir and returns its path.
func (n *Node) Write(name, text string) string {
	n.t.Helper()
	path := filepath.Join(n.Dir, name)
	Check(n.t, os.MkdirAll(filepath.Dir(path), 0o755))
	Check(n.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// Socket is the path of the agent's socket.
func (n *Node) Socket() string { return filepath.Join(n.Root, "berth.sock") }

// Command prepares a berth command for this node.
func (n *Node) Command(args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	n.t.Cleanup(cancel)
	return n.command(ctx, args)
}

func (n *Node) command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, n.Program, args...)
	cmd.Dir = n.Dir
	cmd.Env = append(append(os.Environ(), "BERTH_ROOT="+n.Root, "BERTH_CONFIG="+n.Config), n.Env...)
	return cmd
}

// Result is what a command printed, and its exit status.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Try runs a command that may fail.
func (n *Node) Try(args ...string) Result {
	n.t.Helper()
	var stdout, stderr strings.Builder
	cmd := n.Command(args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		n.t.Fatal(err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Run runs a command that must succeed, and returns its trimmed output.
func (n *Node) Run(args ...string) string {
	n.t.Helper()
	result := n.Try(args...)
	if result.Status != 0 {
		n.t.Fatalf("berth %s: status %d\n%s%s", strings.Join(args, " "), result.Status, result.Stdout, result.Stderr)
	}
	return strings.TrimSpace(result.Stdout)
}

// Show returns what "berth show" says of a volume.
func (n *Node) Show(name string) (v manager.Volume) {
	n.t.Helper()
	Check(n.t, json.Unmarshal([]byte(n.Run("show", name, "-o", "json")), &v))
	return v
}

// Check fails the test on an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantText fails the test unless text has each of the parts.
func WantText(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// PutData writes a file into a mounted volume, for WantData to find.
func PutData(t testing.TB, path, text string) {
	t.Helper()
	Check(t, os.WriteFile(filepath.Join(path, "data"), []byte(text), 0o644))
}

// WantData fails the test unless PutData wrote text to the volume at path.
func WantData(t testing.TB, path, text string) {
	t.Helper()
	if got, err := os.ReadFile(filepath.Join(path, "data")); err != nil || string(got) != text {
		t.Fatalf("%s has the data %q (%v), want %q", path, got, err, text)
	}
}
