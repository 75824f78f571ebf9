//go:build backends

// Package containers tests the volume driver with real Docker and real Podman.
package containers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/test/internal/agentproc"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const (
	page         = "docs/docker.md"
	image        = "localhost/berth-test"
	driverSocket = "/run/docker/plugins/berth.sock"
	// systemPath finds the distribution's engines, and the clients that go with them.
	systemPath = "/usr/sbin:/usr/bin:/sbin:/bin"
)

var check = berthcmd.Check

func TestMain(m *testing.M) {
	os.Exit(rig.Run(func() int {
		if testenv.Isolated() {
			if err := errors.Join(hideHost(), os.Setenv("PATH", systemPath+":"+os.Getenv("PATH"))); err != nil {
				fmt.Fprintln(os.Stderr, err)
				return 1
			}
		}
		return m.Run()
	}, agentproc.FetchModules))
}

// hideHost keeps the engines from the host's sockets and state. With the memory
// hierarchy out of sight, they leave containers under this process's own limit.
func hideHost() error {
	state := "/var/lib"
	if home, _ := os.UserHomeDir(); strings.HasPrefix(home, state) || strings.HasPrefix(rig.Checkout(), state) {
		state = "/var/lib/containers" // the build needs the rest
	}
	for _, dir := range []string{"/run", state, "/dev/shm", "/etc/docker"} {
		if err := unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("hiding %s: %w", dir, err)
		}
	}
	_ = unix.Unmount("/sys/fs/cgroup/memory", 0) // there is none under cgroup v2
	return os.MkdirAll(filepath.Dir(driverSocket), 0o700)
}

// engine runs one engine's command line, with none of the caller's environment.
type engine struct {
	t       *testing.T
	dir     string
	command []string
	// runFlags go with each container.
	runFlags []string
	// dockerd is the daemon's process, for Docker.
	dockerd *os.Process
}

func newEngine(t *testing.T, tools ...string) *engine {
	testenv.RequireTools(t, append(tools, "runc", "busybox")...)
	e := &engine{t: t, dir: testenv.Dir(t)}
	t.Cleanup(e.removeCgroups)
	return e
}

func startDocker(t *testing.T) *engine {
	e := newEngine(t, "dockerd", "docker", "containerd")
	e.write("containerd.toml", "version = 2\ndisabled_plugins = ['io.containerd.grpc.v1.cri', 'io.containerd.internal.v1.opt']\n")
	e.daemon("containerd", "--config", e.dir+"/containerd.toml", "--root", e.dir+"/containerd", "--address", e.dir+"/containerd.sock")
	e.startDockerd()
	e.importImage()
	return e
}

func (e *engine) startDockerd() {
	e.dockerd = e.daemon("dockerd", "--host", e.dockerHost(), "--containerd", e.dir+"/containerd.sock",
		"--data-root", e.dir+"/data", "--exec-root", e.dir+"/exec", "--pidfile", e.dir+"/pid", "--storage-driver=vfs",
		"--exec-opt", "native.cgroupdriver=cgroupfs", "--cgroup-parent", e.cgroup(),
		"--iptables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none")
	e.command, e.runFlags = []string{"docker", "--host", e.dockerHost()}, []string{"--network=none"}
	testenv.Eventually(e.t, "Docker answers", func() bool {
		_, err := e.try("version")
		return err == nil
	})
}

func startPodman(t *testing.T) *engine {
	e := newEngine(t, "podman")
	e.write("containers.conf", podmanConfig(t))
	e.command = []string{"podman", "--root", e.dir + "/data", "--runroot", e.dir + "/run", "--tmpdir", e.dir + "/tmp",
		"--runtime", "runc", "--storage-driver", "vfs", "--cgroup-manager", "cgroupfs", "--events-backend", "none"}
	e.runFlags = []string{"--network=none", "--cgroups=no-conmon", "--cgroup-parent", e.cgroup()}
	e.importImage()
	return e
}

func podmanConfig(t *testing.T) string {
	return manual.Find(t, page, "toml", "volume_plugins").Text + "[containers]\ndefault_ulimits = []\n"
}

func (e *engine) isPodman() bool     { return e.command[0] == "podman" }
func (e *engine) dockerHost() string { return "unix://" + e.dir + "/docker.sock" }
func (e *engine) cgroup() string     { return "/" + filepath.Base(e.dir) }

func (e *engine) write(name, text string) string {
	path := filepath.Join(e.dir, name)
	check(e.t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func (e *engine) prepare(ctx context.Context, argv ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir = e.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + e.dir, "DOCKER_HOST=" + e.dockerHost(), "CONTAINERS_CONF=" + e.dir + "/containers.conf"}
	cmd.WaitDelay = 30 * time.Second
	return cmd
}

// daemon runs a server until the test ends.
func (e *engine) daemon(argv ...string) *os.Process {
	ctx, stop := context.WithCancel(context.Background())
	var log bytes.Buffer
	cmd := e.prepare(ctx, argv...)
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	check(e.t, cmd.Start())
	e.t.Cleanup(func() {
		stop()
		if _ = cmd.Wait(); e.t.Failed() {
			e.t.Logf("%s's log ends:\n%s", argv[0], log.Bytes()[max(0, log.Len()-2000):])
		}
	})
	return cmd.Process
}

// importImage makes an image of busybox alone.
func (e *engine) importImage() {
	e.must(e.exec("sh", "-ec", `mkdir -p image/bin; cp "$(command -v busybox)" image/bin
		for name in sh cat ls sleep stat; do ln -s busybox image/bin/$name; done; tar -cf image.tar -C image .`))
	e.do("import", "image.tar", image)
}

func (e *engine) exec(argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	var stderr bytes.Buffer
	cmd := e.prepare(ctx, argv...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%s: %w: %s", cmd, err, &stderr)
	}
	return strings.TrimSpace(string(out)), err
}

func (e *engine) must(out string, err error) string {
	e.t.Helper()
	check(e.t, err)
	return out
}

func (e *engine) try(args ...string) (string, error) {
	return e.exec(slices.Concat(e.command, args)...)
}

func (e *engine) do(args ...string) string {
	e.t.Helper()
	return e.must(e.try(args...))
}

// run runs a script in a new container with a volume at /data.
func (e *engine) run(volume, script string, flags ...string) string {
	e.t.Helper()
	return e.do(e.runArgs(volume, script, flags...)...)
}

func (e *engine) runArgs(volume, script string, flags ...string) []string {
	return slices.Concat([]string{"run", "--rm", "-v", volume + ":/data"}, e.runFlags, flags, []string{image, "sh", "-ec", script})
}

// start leaves a container running with a volume at /data, and returns its id.
func (e *engine) start(volume string) string {
	e.t.Helper()
	id := e.do(slices.Concat([]string{"run", "--detach", "--stop-timeout=0", "-v", volume + ":/data"}, e.runFlags, []string{image, "sleep", "600"})...)
	e.t.Cleanup(func() { _, _ = e.try("rm", "--force", id) }) // unless the test has
	return id
}

// removeCgroups removes the empty groups that the engine leaves behind.
func (e *engine) removeCgroups() {
	tops, _ := filepath.Glob("/sys/fs/cgroup/*" + e.cgroup())
	var dirs []string
	for _, top := range append(tops, "/sys/fs/cgroup"+e.cgroup()) {
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	for _, dir := range slices.Backward(dirs) {
		_ = unix.Rmdir(dir)
	}
}
