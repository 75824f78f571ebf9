// Package server tests the front doors of a running agent, on loop devices.
package server

import (
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const (
	size   = 16 << 20
	config = `
node: node-1
plugins: {loop: {}, other: {type: loop}}
serve: {docker: docker.sock}
`
)

var (
	check    = berthcmd.Check
	send     = berthcmd.Request
	write    = berthcmd.PutData
	wantData = berthcmd.WantData
)

func TestMain(m *testing.M) { testenv.Main(m) }

func mount(t *testing.T, a *agentproc.Agent, name, workload string, readOnly bool) string {
	t.Helper()
	m, err := a.SetUp(t.Context(), manager.SetUpRequest{Volume: name, Workload: workload, MountSpec: volume.MountSpec{ReadOnly: readOnly}})
	check(t, err)
	return m.Path
}

func unmount(t *testing.T, a *agentproc.Agent, workload string) {
	t.Helper()
	_, err := a.TearDown(t.Context(), manager.TearDownRequest{Workload: workload, Wait: true})
	check(t, err)
}
