//go:build backends

package containers

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const config = `
plugins:
  nas: {type: csi, endpoint: %q}
  dir: {}
  tmpfs: {}
classes:
  small: {plugin: loop, size: 16Mi}
  legacy: {plugin: loop, size: 16Mi, adopt: true}
defaultClass: small
serve: {docker: ` + driverSocket + `}
`

// node is an engine and the agent behind it.
type node struct {
	*engine
	agent *agentproc.Agent
	csi   *csitest.Backend
}

func newNode(t *testing.T, start func(*testing.T) *engine) node {
	csi := csitest.New(t, csitest.Options{})
	agent := agentproc.New(t, fmt.Sprintf(config, csi.Start("node-1").Endpoint))
	return node{start(t), agent, csi}
}

func TestDocker(t *testing.T) {
	n := newNode(t, startDocker)
	n.common()
	n.step("run creates", func(n node) {
		n.run("fresh", "echo new >/data/file", "--volume-driver=berth")
		n.want(n.run("fresh", "cat /data/file"), "new")
		n.want(n.show("fresh").Class, "small")
		n.do("volume", "rm", "fresh")
	})
	n.step("warnings are logged", node.warning)
	n.step("compose", node.compose)
	n.step("crash of the daemon", node.daemonCrash)
}

func TestPodman(t *testing.T) {
	n := newNode(t, startPodman)
	n.common()
	n.step("retry joins a slow mount", node.slowMount)
	n.step("two stores share the mount id", func(n node) {
		other := startPodman(n.t)
		n.do("volume", "create", "--driver=berth", "shared")
		other.do("volume", "create", "--driver=berth", "shared")
		first, second := n.start("shared"), other.start("shared")
		n.do("exec", first, "sh", "-c", "echo both >/data/file")
		n.do("rm", "--force", first)
		n.wantState("shared", manager.StateInUse)
		n.want(other.run("shared", "cat /data/file"), "both")
		other.do("rm", "--force", second)
		n.wantState("shared", manager.StateCreated)
		n.do("volume", "rm", "shared")
	})
}

func (n node) common() {
	n.step("across a kill of the agent", node.acrossKill)
	n.step("options", node.options)
	n.step("guards", node.guards)
	n.step("CSI driver", node.csiDriver)
	n.step("no device", node.noDevice)
	n.step("imported", node.imported)
	n.step("no blank twin", node.noTwin)
}

// step runs a subtest, which must leave nothing mounted or attached.
func (n node) step(name string, test func(node)) {
	n.t.Run(name, func(t *testing.T) {
		e := *n.engine
		e.t = t
		test(node{&e, n.agent, n.csi})
		if left := append(testenv.Mounts(t, n.agent.Root), testenv.Loops(t, n.agent.Dir)...); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
}

func (n node) acrossKill() {
	n.do("volume", "create", "--driver=berth", "db")
	writer := n.start("db")
	n.do("exec", writer, "sh", "-c", "echo one >/data/file")
	if v := n.show("db"); len(v.Claims) != 1 || v.Claims[0].Until != manager.UntilReboot {
		n.t.Errorf("want one claim that ends at reboot, got %+v", v.Claims)
	}

	n.agent.Kill()
	n.do("exec", writer, "sh", "-c", "echo two >>/data/file")
	n.agent.Start()

	// Each of these mounts and unmounts beside the writer, cp under its very id.
	n.do("cp", n.write("extra", "three"), writer+":/data/extra")
	n.want(n.run("db", "cat /data/file /data/extra"), "one\ntwo\nthree")
	n.wantState("db", manager.StateInUse)
	n.do("exec", writer, "sh", "-c", "echo four >>/data/file")
	n.refused("", "volume", "rm", "db")

	n.do("rm", "--force", writer)
	n.wantState("db", manager.StateCreated)
	n.want(n.run("db", "cat /data/file"), "one\ntwo\nfour")
	n.wantState("db", manager.StateCreated)
	n.do("volume", "rm", "db")
	if found, err := n.agent.Discover(n.t.Context(), manager.DiscoverRequest{All: true}); err != nil || len(found.Volumes) > 0 {
		n.t.Errorf("the backend still has %v (%v)", found.Volumes, err)
	}
}

func (n node) options() {
	n.refused("20Gi", "volume", "create", "--driver=berth", "-o", "size=20", "pg")
	n.refused("no such option", "volume", "create", "--driver=berth", "-o", "colour=red", "pg")
	n.do("volume", "create", "--driver=berth", "-o", "size=32Mi", "-o", "fstype=ext4", "-o", "mount-option=noatime,commit=77",
		"-o", "sub-path=pgdata", "-o", "owner=70:70", "-o", "mode=700", "pg")
	got := n.run("pg", "stat -c '%u:%g %a' /data; cat /proc/self/mountinfo", "--user=70:70")
	if !strings.HasPrefix(got, "70:70 700\n") || !strings.Contains(got, " /pgdata /data ") || !strings.Contains(got, "commit=77") || n.show("pg").Size != 32<<20 {
		n.t.Errorf("the container sees:\n%s", got)
	}
	n.want(n.do("volume", "inspect", "--format={{.Status.plugin}} {{.Status.fs}}", "pg"), "loop ext4")
	n.wantState("pg", manager.StateCreated)
	n.do("volume", "rm", "pg")
}

func (n node) guards() {
	ctx := n.t.Context()
	// Podman needs telling of a name that it has dropped, and refuses one that it has not.
	know := func() { _, _ = n.try("volume", "create", "--driver=berth", "safe") }
	loosen := func(to manager.Policy) {
		_, err := n.agent.Update(ctx, manager.UpdateRequest{Volume: "safe", Policy: &to})
		check(n.t, err)
	}
	n.do("volume", "create", "--driver=berth", "-o", "protect=true", "safe")
	n.run("safe", "echo kept >/data/file")
	n.refused("it is protected", "volume", "rm", "safe")
	know()

	loosen(manager.Policy{Retain: true})
	n.do("volume", "rm", "safe")
	n.wantState("safe", manager.StateCreated)
	know()

	loosen(manager.Policy{KeepDeleted: time.Hour})
	n.do("volume", "rm", "safe")
	_, err := n.agent.Undelete(ctx, manager.UndeleteRequest{Volume: "safe"})
	check(n.t, err)
	know()
	n.want(n.run("safe", "cat /data/file"), "kept")

	loosen(manager.Policy{})
	n.do("volume", "rm", "safe")
	var callers string
	for event, err := range n.agent.Events(ctx, manager.EventsRequest{Volume: "safe"}) {
		check(n.t, err)
		callers += fmt.Sprintln(event.Action, event.Door, event.Caller)
	}
	berthcmd.WantText(n.t, callers, "Delete docker uid 0", "SetUp docker container mount ")
}

func (n node) csiDriver() {
	n.do("volume", "create", "--driver=berth", "-o", "plugin=nas", "-o", "size=16Mi", "files")
	n.run("files", "echo csi >/data/file")
	n.wantState("files", manager.StateCreated)
	n.want(n.run("files", "cat /data/file"), "csi")
	n.wantState("files", manager.StateCreated)
	n.do("volume", "rm", "files")
	n.csi.RequireEmpty()
}

func (n node) noDevice() {
	for plugin, later := range map[string]string{"dir": "file", "tmpfs": ""} {
		n.do("volume", "create", "--driver=berth", "-o", "plugin="+plugin, "-o", "size=16Mi", "files")
		n.want(n.run("files", "touch /data/file; ls /data"), "file")
		n.wantState("files", manager.StateCreated)
		n.want(n.run("files", "ls /data"), later)
		n.wantState("files", manager.StateCreated)
		n.do("volume", "rm", "files")
	}
}

func (n node) imported() {
	file := n.agent.Image("old.img")
	_, err := n.agent.Import(n.t.Context(), manager.ImportRequest{Name: "old", Handle: file, FormatIfBlank: true})
	check(n.t, err)
	mount, err := n.agent.SetUp(n.t.Context(), manager.SetUpRequest{Volume: "old", Workload: "host"})
	check(n.t, err)
	check(n.t, os.WriteFile(mount.Path+"/file", []byte("from the host"), 0o600))
	if n.isPodman() { // which asks a driver only about names that it knows
		n.do("volume", "create", "--driver=berth", "old")
	}
	n.want(n.run("old", "cat /data/file"), "from the host")
	_, err = n.agent.TearDown(n.t.Context(), manager.TearDownRequest{Workload: "host"})
	check(n.t, err)

	n.wantState("old", manager.StateCreated)
	n.do("volume", "rm", "old")
	_, err = n.agent.Get(n.t.Context(), manager.GetRequest{Volume: "old"})
	if _, statErr := os.Stat(file); statErr != nil || !errors.Is(err, volume.ErrNotFound) {
		n.t.Errorf("want the image kept (%v) and the record gone (%v)", statErr, err)
	}
}

func (n node) noTwin() {
	_, err := n.agent.Provision(n.t.Context(), manager.ProvisionRequest{Name: "lost"})
	check(n.t, err)
	handle := n.show("lost").Handle
	_, err = n.agent.Forget(n.t.Context(), manager.ForgetRequest{Volume: "lost"})
	check(n.t, err)
	n.refused("berth import lost", "volume", "create", "--driver=berth", "lost")
	n.do("volume", "create", "--driver=berth", "-o", "class=legacy", "lost")
	n.want(n.show("lost").Handle, handle)
}

// warning adopts a volume through a class that lacks the sub-path of its data.
func (n node) warning() {
	n.do("volume", "create", "--driver=berth", "-o", "sub-path=pgdata", "moved")
	n.run("moved", "echo rows >/data/file")
	n.wantState("moved", manager.StateCreated)
	_, err := n.agent.Forget(n.t.Context(), manager.ForgetRequest{Volume: "moved"})
	check(n.t, err)
	n.do("volume", "create", "--driver=berth", "-o", "class=legacy", "-o", "sub-path=data", "moved")
	n.agent.AwaitLog(`it was made with the sub-path`)
}

func (n node) compose() {
	testenv.RequireTools(n.t, "docker-compose")
	compose := func(args ...string) string {
		return n.must(n.exec(append([]string{"docker-compose", "--host", n.dockerHost(), "--project-name", "shop"}, args...)...))
	}
	n.write("docker-compose.yml", `
version: "3"
services:
  app: {image: `+image+`, network_mode: none, volumes: ["db:/data"]}
volumes:
  db: {driver: berth, driver_opts: {size: 32Mi, sub-path: data}}
`)
	compose("run", "--rm", "-T", "app", "sh", "-c", "echo composed >/data/file")
	n.want(compose("run", "--rm", "-T", "app", "cat", "/data/file"), "composed")
	n.wantState("shop_db", manager.StateCreated)
	compose("down", "--volumes")
	if _, err := n.agent.Get(n.t.Context(), manager.GetRequest{Volume: "shop_db"}); !errors.Is(err, volume.ErrNotFound) {
		n.t.Errorf("after down: %v", err)
	}
}

func (n node) show(name string) manager.Volume {
	n.t.Helper()
	v, err := n.agent.Get(n.t.Context(), manager.GetRequest{Volume: name})
	check(n.t, err)
	return v
}

// wantState waits, for an engine may unmount after its command has returned.
func (n node) wantState(name string, state manager.State) {
	n.t.Helper()
	testenv.Eventually(n.t, name+" is "+string(state), func() bool { return n.show(name).State == state })
}

func (n node) want(got, want string) {
	n.t.Helper()
	if got != want {
		n.t.Errorf("got %q, want %q", got, want)
	}
}

func (n node) refused(why string, args ...string) {
	n.t.Helper()
	if _, err := n.try(args...); err == nil || !strings.Contains(err.Error(), why) {
		n.t.Errorf("%v: got %v, want a refusal with %q", args, err, why)
	}
}

// call sends the driver a request as an engine would, and returns the HTTP status.
func (n node) call(method, name string) int {
	status, _ := berthcmd.Request(n.t, driverSocket, "POST", "/VolumeDriver."+method, fmt.Sprintf(`{"Name": %q}`, name))
	return status
}
