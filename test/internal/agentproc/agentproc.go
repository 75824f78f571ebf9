// Package agentproc pairs a running agent with a client of it, for tests of
// its front doors.
package agentproc

import (
	"context"
	"os"
	"os/exec"
	"testing"

	"github.com/berth-volumes/berth/pkg/client"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// Agent is an agent's process, which logs at its most verbose, and its client.
type Agent struct {
	*client.Client
	*berthcmd.Agent
	// Dir holds the root, the configuration and the secrets.
	Dir, Root, Socket string

	t    testing.TB
	node *berthcmd.Node
}

// FetchModules downloads what the agent and the CSI test driver are built from,
// for a suite that is about to leave the network.
func FetchModules() error {
	list := exec.Command("go", "list", "-buildvcs=false", "-deps", "-tags=ceph", testenv.Module+"/cmd/berth", testenv.Module+"/test/csidriver")
	list.Stderr = os.Stderr
	return list.Run()
}

// New starts an agent with the given configuration.
func New(t testing.TB, config string) *Agent {
	t.Helper()
	testenv.RequireTools(t, "mkfs.ext4")
	node := berthcmd.New(t, config)
	a := &Agent{Dir: node.Dir, Root: node.Root, Socket: node.Socket(), t: t, node: node}
	a.Start()
	return a
}

// Start runs the agent, anew if it was killed.
func (a *Agent) Start() {
	a.t.Helper()
	a.Agent = a.node.StartAgent("-v=9")
	var err error
	a.Client, err = client.Open(context.Background(), client.Config{Address: a.Socket})
	berthcmd.Check(a.t, err)
}

// Image makes a blank image file for the loop plugin to import.
func (a *Agent) Image(name string) string {
	a.t.Helper()
	path := a.node.Write(name, "")
	berthcmd.Check(a.t, os.Truncate(path, 16<<20))
	return path
}
