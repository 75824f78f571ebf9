//go:build backends

package compat

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// takesParameters is a loop plugin whose snapshots can need stored format 2.
type takesParameters struct{ *loop.Plugin }

func (p takesParameters) Info(ctx context.Context) (volume.Info, error) {
	info, err := p.Plugin.Info(ctx)
	info.AnySnapshotParameter = true
	return info, err
}

func TestFirstRelease(t *testing.T) {
	program := testenv.BuildFirstRelease(t, "cmd/berth")
	t.Run("shares a root with this one", func(t *testing.T) { shareARoot(t, program) })
	t.Run("drives this agent", func(t *testing.T) { driveThisAgent(t, program) })
	t.Run("serves this command line", func(t *testing.T) { serveThisCommandLine(t, program) })
	t.Run("holds its cluster back until its agent has stopped", func(t *testing.T) { stopAnOldAgent(t, program) })
	t.Run("hands its cluster over node by node", func(t *testing.T) { upgradeACluster(t, program) })
}

// running returns the same node with another program.
func running(n *berthcmd.Node, program string) *berthcmd.Node {
	other := *n
	other.Program = program
	return &other
}

func shareARoot(t *testing.T, program string) {
	for _, name := range []string{"alone", "cluster"} {
		t.Run(name, func(t *testing.T) {
			text, config := "node: a\n", manager.Config{Node: "a", Plugins: []volume.Plugin{takesParameters{loop.New(loop.Config{})}}}
			if name == "cluster" {
				e := startEtcd(t)
				text, config.Cluster = text+"cluster: {etcd: {endpoints: ['"+e.client.Endpoints()[0]+"']}}\n", e.Connect()
			}
			now := berthcmd.New(t, text)
			old := running(now, program)
			config.Root = now.Root
			for i, turn := range [][2]*berthcmd.Node{{old, now}, {now, old}} {
				maker, other, name := turn[0], turn[1], fmt.Sprint("v", i)
				maker.Run("create", name, "--size", "16Mi", "--sub-path", "data")
				maker.Run("create", name+"-new", "--size", "16Mi")
				berthcmd.PutData(t, maker.Run("mount", name, "--workload", "w"), name)
				maker.Run("snapshot", "create", name, name)
				other.Run("recover")
				berthcmd.PutData(t, other.Run("mount", name+"-new", "--workload", "w"), "new")
				other.Run("create", name+"-copy", "--from-snapshot", name)
				other.Run("drain")
				other.Run("expand", name, "--size", "32Mi")
				for volume, data := range map[string]string{name: name, name + "-copy": name, name + "-new": "new"} {
					berthcmd.WantData(t, maker.Run("mount", volume, "--workload", "w"), data)
				}
				maker.Run("drain")
			}

			m, err := manager.Open(t.Context(), config)
			check(t, err)
			_, err = m.CreateSnapshot(t.Context(), manager.CreateSnapshotRequest{Volume: "v0", Name: "raising", Parameters: map[string]string{"k": "v"}})
			check(t, errors.Join(err, m.Close()))
			for _, args := range [][]string{{"ls"}, {"delete", "v0"}, {"recover", "--rebuild"}} {
				result := old.Try(args...)
				if berthcmd.WantText(t, result.Stderr, "format 2", "newer Berth"); result.Status != 1 {
					t.Errorf("%v: status %d", args, result.Status)
				}
			}
			berthcmd.WantData(t, now.Run("mount", "v0", "--workload", "w"), "v0")
			now.Run("drain")
		})
	}
}
