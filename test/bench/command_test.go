package bench

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// BenchmarkList compares "berth ls" on 20 volumes, from start to exit, with the first
// release's. Both have the same build tags, and each has made its own root.
func BenchmarkList(b *testing.B) {
	compare := func(b *testing.B, program string, tags ...string) {
		var lists []func()
		for _, program := range []string{program, testenv.BuildFirstRelease(b, "cmd/berth", tags...)} {
			n := berthcmd.NewWith(b, program, "")
			for i := range 20 {
				n.Run("create", fmt.Sprint("v", i), "--size", "16Mi")
			}
			lists = append(lists, func() { n.Run("ls") })
		}
		ms := inTurn(b, lists...)
		b.ReportMetric(ms[0], "berth-ms")
		b.ReportMetric(ms[1]/ms[0], "x-first-release")
	}
	b.Run("plain", func(b *testing.B) { compare(b, testenv.Build(b, "cmd/berth")) })
	b.Run("ceph", func(b *testing.B) {
		program := testenv.Binary(b)
		tags := testenv.BuildSetting(b, program, "-tags")
		if !strings.Contains(tags, "ceph") {
			b.Skip("berth was built without Ceph: install librbd-dev and librados-dev")
		}
		compare(b, program, tags)
	})
}

// BenchmarkRun compares "berth run" on a node with 4,000 claims to one with ten. The
// claims are tied to a process, as other runs' are, and all but one are of the volume
// "shared". The volume "warm" has that one, and "cold" has none.
func BenchmarkRun(b *testing.B) {
	nodes := []*berthcmd.Node{nodeWithClaims(b, 10), nodeWithClaims(b, 4_000)}
	for _, way := range []string{"alone", "agent"} {
		for _, n := range nodes {
			if way == "agent" {
				defer n.StartAgent().Stop()
			}
		}
		for _, name := range []string{"cold", "warm", "shared"} {
			b.Run(way+"/"+name, func(b *testing.B) {
				run := func(n *berthcmd.Node) func() { return func() { n.Run("run", "-v", name+":data", "true") } }
				ms := inTurn(b, run(nodes[0]), run(nodes[1]))
				b.ReportMetric(ms[1], "berth-ms")
				b.ReportMetric(ms[1]/ms[0], "x-ten-claims")
			})
		}
	}
}

// nodeWithClaims returns a node whose commands run in a mount namespace of their own,
// so that they do not meet the mounts of a node that is made later.
func nodeWithClaims(b *testing.B, claims int) *berthcmd.Node {
	testenv.RequireTools(b, "nsenter")
	host := berthcmd.New(b, "")
	n := loopnode.New(b, func(n *loopnode.Node) { n.Config = manager.Config{Root: host.Root} })
	n.Seed("cold")
	n.Create("warm")
	n.Create("shared")
	n.Mount("warm", "resident")
	request := manager.SyncRequest{Labels: map[string]string{"agent": "bench"}}
	for i := range claims - 1 {
		request.Claims = append(request.Claims, manager.SetUpRequest{Volume: "shared", Workload: fmt.Sprint("w", i), Until: manager.UntilExit, PID: os.Getpid()})
	}
	syncOf(b, n, request)()
	n.Stop()

	keeper := exec.CommandContext(b.Context(), "sleep", "infinity")
	keeper.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	loopnode.Check(b, keeper.Start())
	b.Cleanup(func() { _ = keeper.Wait() })
	host.Program = host.Write("berth", fmt.Sprintf("#!/bin/sh\nexec nsenter --target %d --mount --wdns=%q %q \"$@\"\n", keeper.Process.Pid, host.Dir, host.Program))
	loopnode.Check(b, os.Chmod(host.Program, 0o755))
	return host
}
