//go:build backends

package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// workload keeps a file open in a mounted volume. The function that it returns
// writes through that file, checks that the mount shows it, and closes it.
func workload(t *testing.T, path string) (finish func(text string)) {
	file, err := os.Create(filepath.Join(path, "data"))
	check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return func(text string) {
		t.Helper()
		_, err := file.WriteString(text)
		check(t, err)
		check(t, file.Sync())
		check(t, file.Close())
		berthcmd.WantData(t, path, text)
	}
}

func wantRefusal(t *testing.T, result berthcmd.Result, status int, words ...string) {
	t.Helper()
	if berthcmd.WantText(t, result.Stderr, words...); result.Status != status {
		t.Fatalf("the status is %d, want %d: %s", result.Status, status, result.Stderr)
	}
}

// driveThisAgent replaces the first release's agent under a running workload, and goes on with
// that release's command line. The root is at format 2 by then, so only the agent can answer.
func driveThisAgent(t *testing.T, program string) {
	now := berthcmd.New(t, "node: a\n")
	old := running(now, program)
	agent := old.StartAgent()
	old.Run("create", "db", "--size", "16Mi")
	path := old.Run("mount", "db", "--workload", "w")
	berthcmd.PutData(t, path, "monday")
	old.Run("snapshot", "create", "db", "monday")
	finish, device := workload(t, path), old.Show("db").Device
	agent.Stop()
	agent = now.StartAgent()
	now.Run("update", "db", "--label", "app=shop", "--protect")
	finish("tuesday")
	if v := old.Show("db"); v.Device != device || len(v.Claims) != 1 || old.Run("mount", "db", "--workload", "w") != path {
		t.Fatalf("it was on %s at %s, and is now %+v", device, path, v)
	}

	old.Run("create", "restored", "--from-snapshot", "monday")
	old.Run("create", "clone", "--clone", "db")
	old.Run("snapshot", "create", "db", "tuesday")
	old.Run("expand", "restored", "--size", "32Mi")
	old.Run("repair", "restored")
	handle := old.Show("clone").Handle
	old.Run("forget", "clone")
	berthcmd.WantText(t, old.Run("discover"), handle)
	old.Run("import", "clone", "--plugin", "loop", "--handle", handle, "--own")
	berthcmd.WantText(t, old.Run("run", "-v", "clone:"+now.Dir+"/view:ro", "--", "cat", now.Dir+"/view/data"), "tuesday")
	old.Run("wipe", "clone", "--yes")
	berthcmd.WantData(t, old.Run("mount", "restored", "--workload", "x", "--read-only"), "monday")
	berthcmd.WantText(t, old.Run("ls"), "db", "restored", "32", "clone", "in-use")
	berthcmd.WantText(t, old.Run("snapshot", "ls"), "monday", "tuesday")
	berthcmd.WantText(t, old.Run("plugins"), "loop")
	berthcmd.WantText(t, old.Run("capacity"), "loop")
	berthcmd.WantText(t, old.Try("doctor").Stdout, "loop") // its status depends on the machine

	// Errors keep their class and their way out.
	wantRefusal(t, old.Try("show", "nothing"), 1, "nothing")
	wantRefusal(t, old.Try("delete", "restored"), 1, "x")
	wantRefusal(t, old.Try("create", "odd", "--size", "16Mi", "--fs", "odd"), 2, "odd")
	wantRefusal(t, old.Try("detach", "db", "--node", "b"), 1, "cluster")
	old.Run("unmount", "--workload", "x")
	old.Run("drain", "--keep-claims")
	old.Run("recover")
	berthcmd.WantData(t, path, "tuesday")
	old.Run("drain", "--wait")
	wantRefusal(t, old.Try("delete", "db"), 1, "protected")

	now.Run("update", "db", "--protect=false")
	for _, name := range []string{"monday", "tuesday"} {
		old.Run("snapshot", "delete", name)
	}
	for _, name := range []string{"db", "restored", "clone"} {
		old.Run("delete", name)
	}
	if left := append(testenv.Mounts(t, now.Dir), testenv.Loops(t, now.Dir)...); len(left) > 0 || now.Run("ls", "-q") != "" {
		t.Errorf("left %v and the volumes %q", left, now.Run("ls", "-q"))
	}
	agent.Stop()
	wantRefusal(t, old.Try("ls"), 1, "format 2")
}

// serveThisCommandLine is the time between installing this release and restarting the agent.
func serveThisCommandLine(t *testing.T, program string) {
	now := berthcmd.New(t, "node: a\n")
	running(now, program).StartAgent()
	now.Run("create", "db", "--size", "16Mi", "--fs", "ext4", "--mount-option", "noatime", "--sub-path", "data", "--owner", "7:7", "--mode", "0750")
	berthcmd.PutData(t, now.Run("mount", "db", "--workload", "w", "--label", "k=v", "--until", "reboot", "--fs-group", "7"), "monday")
	berthcmd.WantText(t, now.Run("show", "db"), "in-use", "Used:")
	berthcmd.WantText(t, now.Try("doctor").Stdout, "restart it", "plugin loop") // its status depends on the machine
	handle := now.Show("db").Handle
	for _, line := range []string{
		"show db --quick", "ls", "ls --plugin loop -q", "plugins", "capacity", "discover --all", "snapshot create db monday", "snapshot ls db",
		"create clone --clone db", "create restored --from-snapshot monday", "create raw --block --size 16Mi", "expand clone --size 32Mi",
		"run -v clone:" + now.Dir + "/view:ro true", "repair restored", "wipe restored --yes", "drain --keep-claims", "recover",
		"unmount --workload w --wait", "drain --wait", "snapshot delete monday", "forget db",
		"import db --plugin loop --own --format-if-blank --handle " + handle, "delete clone",
	} {
		now.Run(strings.Fields(line)...)
	}
	for _, line := range []string{
		"update db --protect", "cancel db", "rename db other", "nodes", "events", "ls --usage", "create new --size 16Mi --label k=v",
		"mount db --workload w --noexec", "snapshot create db,raw both", "export db " + now.Dir + "/db.img", "create new --from-file " + handle,
	} {
		wantRefusal(t, now.Try(strings.Fields(line)...), 1, "earlier release", "restart the agent")
	}
	if got := now.Run("ls", "-q"); got != "db\nraw\nrestored" {
		t.Errorf("the volumes are %q", got)
	}
}

// stopAnOldAgent follows the advice of a refusal to raise the format. The lease
// outlasts the test, and the agent is killed so that it stays.
func stopAnOldAgent(t *testing.T, program string) {
	cluster := fmt.Sprintf("cluster: {etcd: {endpoints: [%q], timeout: 1m, lease: 10m}}\n", rig.StartEtcd(t, rig.EtcdConfig{}).URL)
	a, b := berthcmd.New(t, "node: a\n"+cluster), berthcmd.New(t, "node: b\n"+cluster)
	old := running(b, program)
	agent := old.StartAgent()
	old.Run("create", "kept", "--size", "16Mi")
	path := old.Run("mount", "kept", "--workload", "w")
	finish := workload(t, path)
	a.Run("create", "db", "--size", "16Mi")
	b.Run("recover") // which the old agent serves
	wantRefusal(t, a.Try("update", "db", "--protect"), 1, "node b", "`berth recover`")
	agent.Kill()
	wantRefusal(t, a.Try("update", "db", "--protect"), 1, "node b")
	b.Run("recover")
	a.Run("update", "db", "--protect")
	finish("still mounted")
	berthcmd.WantText(t, b.Try("doctor").Stdout, "stored format 1", "stored format 2")

	// The root of b is still at format 1, so the first release can begin a release there.
	wantRefusal(t, old.Try("ls"), 1, "format 2")
	old.Try("unmount", "--workload", "w")
	if state := b.Show("kept").State; state != manager.StateReleasing {
		t.Errorf("the volume is %s", state)
	}
	b.Run("recover")
	berthcmd.WantData(t, b.Run("mount", "kept", "--workload", "w"), "still mounted")
	b.Run("drain", "--wait")

	a.StartAgent().Stop()
	if nodes := b.Run("nodes"); strings.Contains(nodes, "alive") {
		t.Errorf("with no agent running:\n%s", nodes)
	}
}

// upgradeACluster has the first release form a cluster of two agents on a shared
// backend, and replaces one after the other under running workloads.
func upgradeACluster(t *testing.T, program string) {
	backend := csitest.New(t, csitest.Options{})
	controller := backend.StartController().Endpoint
	cluster := fmt.Sprintf("cluster: {etcd: {endpoints: [%q], timeout: 1m}}\n", rig.StartEtcd(t, rig.EtcdConfig{}).URL)
	type member struct {
		now, old *berthcmd.Node
		agent    *berthcmd.Agent
		finish   func(string)
	}
	start := func(name string) (m member) {
		config := fmt.Sprintf("node: %s\nplugins: {san: {type: csi, endpoint: %q, controllerEndpoint: %q}}\n", name, backend.StartNode(name).Endpoint, controller)
		m.now = berthcmd.New(t, config)
		m.old = running(m.now, program)
		m.old.Run("create", "of-"+name, "--size", "16Mi")
		path := m.old.Run("mount", "of-"+name, "--workload", "w")
		berthcmd.PutData(t, path, "early")
		m.old.Run("snapshot", "create", "of-"+name, name+"-early")
		m.finish = workload(t, path)
		m.now.Configure(config + cluster)
		m.old.Run("cluster", "join")
		m.agent = m.old.StartAgent()
		return m
	}
	a, b := start("alpha"), start("beta")

	a.agent.Stop()
	a.now.StartAgent()
	a.finish("alpha")
	wantRefusal(t, a.now.Try("update", "of-alpha", "--label", "app=shop"), 1, "format 2", "node beta")
	// Each release respects the other's holds, and takes up what the other has made.
	wantRefusal(t, a.now.Try("mount", "of-beta", "--workload", "x"), 1, "beta")
	wantRefusal(t, b.old.Try("mount", "of-alpha", "--workload", "x"), 1, "alpha")
	a.now.Run("unmount", "--workload", "w", "--wait")
	berthcmd.WantData(t, b.old.Run("mount", "of-alpha", "--workload", "x"), "alpha")
	a.now.Run("create", "restored", "--from-snapshot", "beta-early")
	berthcmd.WantData(t, b.old.Run("mount", "restored", "--workload", "x"), "early")
	b.old.Run("unmount", "restored", "--workload", "x", "--wait")
	berthcmd.WantData(t, a.now.Run("mount", "restored", "--workload", "w"), "early")

	b.agent.Stop()
	b.now.StartAgent()
	b.finish("beta")
	a.now.Run("update", "of-alpha", "--label", "app=shop")
	if got := b.now.Run("ls", "-q", "--label", "app=shop"); got != "of-alpha" {
		t.Errorf("the labelled volumes are %q", got)
	}
	b.now.Run("drain", "--wait")
	a.now.Run("rollback", "of-alpha", "--to", "alpha-early", "--yes")
	berthcmd.WantData(t, a.now.Run("mount", "of-alpha", "--workload", "w"), "early")
	berthcmd.WantData(t, a.now.Run("mount", "of-beta", "--workload", "w"), "beta")
	a.now.Run("drain", "--wait")
}
