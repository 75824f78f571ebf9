package csitest

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

// Driver is one process of the test driver. It ends with the test.
type Driver struct {
	// Endpoint is where it listens, as unix:///PATH.
	Endpoint string
	// Version is the version that it gives from its next start on.
	Version string

	backend *Backend
	args    []string
	cmd     *exec.Cmd
	stdin   io.Closer
}

// Start runs a driver with the controller service and the node service of the given node id.
func (b *Backend) Start(node string) *Driver { return b.start(node, "-node", node) }

// StartNode runs a driver with only the node service of the given node id.
func (b *Backend) StartNode(node string) *Driver {
	return b.start(node, "-node", node, "-controller=false")
}

// StartController runs a driver with only the controller service.
func (b *Backend) StartController() *Driver { return b.start("controller", "-node", "") }

func (b *Backend) start(name string, args ...string) *Driver {
	b.t.Helper()
	d := &Driver{Endpoint: "unix://" + filepath.Join(b.Dir, name+".sock"), Version: "1.0.0", backend: b, args: args}
	b.t.Cleanup(d.Kill)
	d.Restart()
	return d
}

// Kill sends the process SIGKILL, if it runs, and waits for its end.
func (d *Driver) Kill() {
	if d.cmd != nil {
		_ = d.cmd.Process.Kill()
		_ = d.stdin.Close()
		_ = d.cmd.Wait()
		d.cmd = nil
	}
}

// Restart kills the process and starts another, and returns once that listens.
func (d *Driver) Restart() {
	t := d.backend.t
	t.Helper()
	d.Kill()
	cmd := exec.Command(testenv.Build(t, "test/csidriver"), "-dir", d.backend.Dir, "-endpoint", d.Endpoint, "-version", d.Version, "-until-eof")
	cmd.Args = append(cmd.Args, d.args...)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	d.cmd, d.stdin = cmd, stdin
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatalf("the CSI test driver did not start: %v", err)
	}
}
