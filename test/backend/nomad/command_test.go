//go:build backends

package nomad

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// command is the real nomad command, pointed at an agent.
type command struct {
	t     *testing.T
	agent *agentproc.Agent
}

func newCommand(t *testing.T, agent *agentproc.Agent) command {
	t.Setenv("PATH", os.Getenv("PATH")+":"+rig.Checkout(".cache", "nomad", "bin"))
	testenv.RequireTools(t, "nomad")
	return command{t, agent}
}

func (c command) exec(argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = c.agent.Dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + c.agent.Dir, "NOMAD_ADDR=unix://" + c.agent.Socket}
	out, err := cmd.CombinedOutput()
	return strings.Join(strings.Fields(string(out)), " "), err
}

// run returns the output of a command that must succeed, as one line with single spaces.
func (c command) run(line string) string {
	c.t.Helper()
	out, err := c.exec(strings.Fields("nomad " + line)...)
	if err != nil {
		c.t.Fatalf("nomad %s: %v: %s", line, err, out)
	}
	return out
}

func (c command) refused(why, line string) {
	c.t.Helper()
	if out, err := c.exec(strings.Fields("nomad " + line)...); err == nil || !strings.Contains(out, why) {
		c.t.Errorf("nomad %s: got %v and %q, want a refusal with %q", line, err, out, why)
	}
}

// spec writes a volume's specification, and returns the file's path.
func (c command) spec(id, more string) string {
	return c.write(fmt.Sprintf(`id = %q
type = "csi"
plugin_id = "loop"
capability {
  access_mode = "single-node-writer"
  attachment_mode = "file-system"
}
%s
`, id, more))
}

func (c command) write(spec string) string {
	path := filepath.Join(c.agent.Dir, "volume.hcl")
	check(c.t, os.WriteFile(path, []byte(spec), 0o600))
	return path
}

func (c command) mount(name string) string {
	c.t.Helper()
	mount, err := c.agent.SetUp(c.t.Context(), manager.SetUpRequest{Volume: name, Workload: "web"})
	check(c.t, err)
	return mount.Path
}

func (c command) unmount() {
	c.t.Helper()
	_, err := c.agent.TearDown(c.t.Context(), manager.TearDownRequest{Workload: "web"})
	check(c.t, err)
}

func TestCommandTakesPerAllocIDs(t *testing.T) {
	c := newCommand(t, agentproc.New(t, "node: worker-1"))
	const size = "capacity_min = \"16MiB\"\n"
	berthcmd.WantText(t, c.run("volume create "+c.spec("queue[1]", size+`secrets { key = "value" }`)), "with ID queue[1]")
	berthcmd.PutData(t, c.mount("queue.alloc-1"), "first")
	berthcmd.WantText(t, c.run("volume status queue[1]"), "ID = queue[1]", "web worker-1")
	berthcmd.WantText(t, c.run("plugin status loop"), "Nodes Healthy = 1")
	c.run("volume snapshot create queue[1] monday")
	berthcmd.WantText(t, c.run("volume snapshot list -plugin loop"), "monday")

	c.run("volume create " + c.spec("queue[10]", size+`clone_id = "queue[1]"`))
	c.run("volume create " + c.spec("queue[2]", size+`snapshot_id = "monday"`))
	berthcmd.WantData(t, c.mount("queue.alloc-10"), "first")
	berthcmd.WantData(t, c.mount("queue.alloc-2"), "first")
	c.refused("keeps queue[1]", "volume create "+c.spec("queue.alloc-1", size))
	c.refused("409", "volume detach queue[1] worker-1")
	c.unmount()

	c.run("volume detach queue[1] worker-1")
	c.run("volume snapshot delete loop monday")
	c.run("volume delete queue[1]")
	c.run("volume deregister queue[2]")
	if left := c.run("volume status -type csi"); !strings.Contains(left, "queue[10]") || strings.Count(left, " loop ") != 1 {
		t.Errorf("want only queue[10] in %q", left)
	}
}

func TestCommandGrowsByCreatingAgain(t *testing.T) {
	c := newCommand(t, agentproc.New(t, ""))
	c.run("volume create " + c.spec("db", `capacity_min = "16MiB"`))
	berthcmd.PutData(t, c.mount("db"), "kept")
	c.run("volume snapshot create db monday")
	c.refused("parameter", "volume snapshot create -parameter a=b db tuesday")
	c.unmount()
	for _, size := range []string{"64MiB", "64MiB", "16MiB"} { // it never shrinks
		c.run("volume create " + c.spec("db", fmt.Sprintf("capacity_min = %q", size)))
		berthcmd.WantText(t, c.run("volume status db"), "Capacity = 64 MiB")
		path := c.mount("db")
		berthcmd.WantData(t, path, "kept")
		var fs syscall.Statfs_t
		if err := syscall.Statfs(path, &fs); err != nil || int64(fs.Blocks)*fs.Bsize < 48<<20 {
			t.Errorf("the filesystem has %d blocks of %d bytes (%v)", fs.Blocks, fs.Bsize, err)
		}
	}
	c.refused("409", "volume create "+c.spec("db", `capacity_max = "32MiB"`))
	c.refused("409", "volume create "+c.spec("db", "capacity_min = \"1GiB\"\nmount_options { fs_type = \"xfs\" }"))
	c.refused("409", "volume create "+c.spec("db", "capacity_min = \"1GiB\"\nsnapshot_id = \"monday\""))

	c.run("volume create " + c.spec("copy", `snapshot_id = "monday"`))
	c.run("volume snapshot delete loop monday")
	c.run("volume create " + c.spec("copy", "capacity_min = \"32MiB\"\nsnapshot_id = \"monday\""))
	berthcmd.WantText(t, c.run("volume status copy"), "Capacity = 32 MiB")
}

func TestCommandUpdatesByRegisteringAgain(t *testing.T) {
	c := newCommand(t, agentproc.New(t, ""))
	register := func(image, flags string) string {
		return "volume register " + c.spec("old", fmt.Sprintf("external_id = %q\nmount_options { mount_flags = [%s] }", image, flags))
	}
	image := c.agent.Image("old.img")
	for _, flags := range []string{`"noatime"`, ``, `"noatime"`} {
		c.run(register(image, flags))
		mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(c.mount("old")))
		check(t, err)
		if got := mounts[0].Options; strings.Contains(got, "noatime") != (flags != "") {
			t.Errorf("with the flags [%s] it is mounted %s", flags, got)
		}
		c.run(register(image, flags))
		c.refused("409", register(image, `"nodev"`))
		c.unmount()
	}
	c.refused("409", register(c.agent.Image("other.img"), `"noatime"`))
}

func TestCommandDetachesADeadNode(t *testing.T) {
	agents, _ := startCluster(t, "worker-1", "worker-10")
	c, dead := newCommand(t, agents[1]), agents[0]
	_, err := dead.Provision(t.Context(), manager.ProvisionRequest{Name: "db", Plugin: "nas", Size: 16 << 20})
	check(t, err)
	berthcmd.PutData(t, command{t, dead}.mount("db"), "kept")
	dead.Kill()
	testenv.Drop(t, dead.Dir)
	testenv.Eventually(t, "worker-1 is down", func() bool {
		return strings.Contains(c.run("node status"), "worker-1 <none> false eligible down")
	})

	c.refused("multiple nodes", "volume detach db worker-1")
	c.refused("worker-2", "volume detach db worker-2//")
	c.run("volume detach db worker-1//")
	berthcmd.WantData(t, c.mount("db"), "kept")
}

func TestCommandFollowsTheManual(t *testing.T) {
	const page = "docs/api.md"
	c := newCommand(t, agentproc.New(t, "node: worker-1"))
	c.write(manual.Find(t, page, "hcl", "capability").Text)
	example := manual.Find(t, page, "sh", "nomad volume")
	example.Text = strings.ReplaceAll(example.Text, "/var/lib/berth", c.agent.Root)
	out, err := c.exec(example.Command().Args...)
	if err != nil {
		t.Fatal(err, out)
	}
	berthcmd.WantText(t, out, "Capacity = 1.0 GiB")
}
