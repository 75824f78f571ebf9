// Package disk tests the disk layer and the loop plugin on real loop devices,
// without a manager.
package disk

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const (
	mib = 1 << 20
	// small is enough for ext4 and large for any filesystem.
	small = 16 * mib
	large = 320 * mib
)

// node is a loop plugin with a directory of its own, like one root.
type node struct {
	*loop.Plugin
	t   testing.TB
	dir string
}

func newNode(t testing.TB) *node { return newNodeWith(t, loop.Config{}) }

func newNodeWith(t testing.TB, config loop.Config) *node {
	t.Helper()
	n := &node{Plugin: loop.New(config), t: t, dir: testenv.Dir(t)}
	ok(t, n.Init(volume.Host{Node: "test", Dir: n.dir}))
	return n
}

// vol is a volume and the rungs that it has climbed.
type vol struct {
	volume.Volume
	*node
	device volume.Device
	global volume.GlobalMount
}

func newTags(name string) volume.Tags {
	return volume.Tags{Token: uuid.NewString(), Name: name, Origin: "origin"}
}

func (n *node) provision(req volume.ProvisionRequest) *vol {
	n.t.Helper()
	req.Tags = newTags("data")
	made, err := n.Provision(n.t.Context(), req)
	ok(n.t, err)
	made.Name, made.Spec = "data", req.Spec
	return &vol{Volume: made, node: n}
}

func (n *node) connected(spec volume.Spec, size int64) *vol {
	n.t.Helper()
	v := n.provision(volume.ProvisionRequest{Spec: spec, Size: size})
	ok(n.t, v.connect(false))
	return v
}

func (n *node) formatted(fs string) *vol {
	n.t.Helper()
	testenv.RequireTools(n.t, "mkfs."+fs)
	size := int64(large)
	if strings.HasPrefix(fs, "ext") {
		size = small
	}
	v := n.connected(volume.Spec{FS: fs}, size)
	ok(n.t, v.format())
	return v
}

func (n *node) mounted(fs string) *vol {
	n.t.Helper()
	v := n.formatted(fs)
	ok(n.t, v.mount())
	return v
}

func (n *node) raw() *vol {
	n.t.Helper()
	v := n.connected(volume.Spec{Block: true}, small)
	ok(n.t, v.mount())
	return v
}

// on is the same volume as another node sees it.
func (v *vol) on(n *node) *vol { return &vol{Volume: v.Volume, node: n} }

func (v *vol) path() string { return filepath.Join(v.dir, "global-"+v.Tags.Token) }

func (v *vol) connect(readOnly bool) (err error) {
	v.device, err = v.Connect(v.t.Context(), volume.ConnectRequest{Volume: v.Volume, ReadOnly: readOnly})
	return err
}

func (v *vol) disconnect() error {
	return v.Disconnect(v.t.Context(), volume.DisconnectRequest{Volume: v.Volume})
}

func (v *vol) format() error {
	return v.Format(v.t.Context(), volume.FormatRequest{Volume: v.Volume, Device: v.device})
}

func (v *vol) probe() volume.Contents {
	v.t.Helper()
	contents, err := v.Probe(v.t.Context(), volume.ProbeRequest{Volume: v.Volume, Device: v.device})
	ok(v.t, err)
	equal(v.t, "a filesystem has a size", contents.Size > 0, contents.FS != "")
	contents.Size = 0
	return contents
}

func (v *vol) wipe() error {
	return v.Wipe(v.t.Context(), volume.WipeRequest{Volume: v.Volume, Device: v.device})
}

func (v *vol) repair() error {
	_, err := v.Repair(v.t.Context(), volume.RepairRequest{Volume: v.Volume, Device: v.device})
	return err
}

func (v *vol) mount() error {
	req := volume.MountDeviceRequest{Volume: v.Volume, Device: v.device, Path: v.path(), ReadOnly: v.Access.ReadOnly(), Previous: v.global}
	global, err := v.MountDevice(v.t.Context(), req)
	if err == nil {
		v.global = global
	}
	return err
}

func (v *vol) unmount() error {
	return v.UnmountDevice(v.t.Context(), volume.UnmountDeviceRequest{Volume: v.Volume, Device: v.device, Global: v.global, Path: v.path()})
}

// target makes a mount point, as the manager would.
func (v *vol) target() string {
	v.t.Helper()
	path := filepath.Join(v.dir, "claim "+uuid.NewString())
	if v.Block {
		write(v.t, path, "")
	} else {
		ok(v.t, os.Mkdir(path, 0o755))
	}
	return path
}

func (v *vol) setUp(path string, spec volume.MountSpec) error {
	_, err := v.SetUp(v.t.Context(), volume.SetUpRequest{Volume: v.Volume, Global: v.global, Path: path, MountSpec: spec})
	return err
}

func (v *vol) claim(spec volume.MountSpec) string {
	v.t.Helper()
	path := v.target()
	ok(v.t, v.setUp(path, spec))
	return path
}

func (v *vol) tearDown(path string) error {
	return v.TearDown(v.t.Context(), volume.TearDownRequest{Volume: v.Volume, Global: v.global, Path: path})
}

func (v *vol) stats() volume.Stats {
	v.t.Helper()
	stats, err := v.Stats(v.t.Context(), volume.StatsRequest{Volume: v.Volume, Global: v.global})
	ok(v.t, err)
	return stats
}

func (v *vol) holders() []volume.Holder {
	v.t.Helper()
	result, err := v.Holders(v.t.Context(), volume.HoldersRequest{Volume: v.Volume, Device: v.device, Global: v.global})
	ok(v.t, err)
	return result.Holders
}

// shutDown stops a mounted ext4 or xfs as a power cut would, its journal flushed.
func (v *vol) shutDown() {
	v.t.Helper()
	const shutdown, flushLog = 0x8004587d, 1
	dir := open(v.t, v.path(), os.O_RDONLY)
	ok(v.t, unix.IoctlSetPointerInt(int(dir.Fd()), shutdown, flushLog))
	ok(v.t, dir.Close())
}

func eachFS(t *testing.T, test func(t *testing.T, fs string), types ...string) {
	if len(types) == 0 {
		types = []string{"ext4", "xfs", "btrfs"}
	}
	t.Parallel()
	for _, fs := range types {
		t.Run(fs, func(t *testing.T) { test(t, fs) })
	}
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fails wants one line of the given class that has each of the words.
func fails(t testing.TB, err, class error, words ...string) {
	t.Helper()
	if !errors.Is(err, class) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %v, want one line of class %q", err, class)
	}
	for _, remedy := range volume.Remedies(err) {
		equal(t, "advice to wipe", remedy.Action == volume.DoWipe, false)
	}
	equal(t, "a command in the message", strings.Contains(err.Error(), "`berth "), false)
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Fatalf("%q lacks %q", err, word)
		}
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func open(t testing.TB, path string, flags int) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, flags, 0o644)
	ok(t, err)
	t.Cleanup(func() { file.Close() })
	return file
}

func write(t testing.TB, path, text string) { t.Helper(); writeAt(t, path, 0, text) }

func writeAt(t testing.TB, path string, offset int64, text string) {
	t.Helper()
	file := open(t, path, os.O_WRONLY|os.O_CREATE)
	_, err := file.WriteAt([]byte(text), offset)
	ok(t, errors.Join(err, file.Sync(), file.Close()))
}

func read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	ok(t, err)
	return string(data)
}

func stat(t testing.TB, path string) unix.Stat_t {
	t.Helper()
	var stat unix.Stat_t
	ok(t, unix.Lstat(path, &stat))
	return stat
}

func run(t testing.TB, program string, args ...string) string {
	t.Helper()
	testenv.RequireTools(t, program)
	output, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", program, err, output)
	}
	return strings.TrimSpace(string(output))
}

// scratch mounts a filesystem without a device on a new directory.
func scratch(t testing.TB, fs, options string) string {
	t.Helper()
	dir := testenv.Dir(t)
	ok(t, unix.Mount(fs, dir, fs, 0, options))
	return dir
}

// container starts a process that has source bound elsewhere, in a mount
// namespace of its own. That namespace has a copy of every other mount too, so
// a test that calls this must not be parallel.
func container(t testing.TB, source, target string) (pid int, stop func()) {
	t.Helper()
	cmd := exec.Command("sh", "-c", `mount --bind "$0" "$1" && echo && read line`, source, target)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	stdin, err := cmd.StdinPipe()
	ok(t, err)
	stdout, err := cmd.StdoutPipe()
	ok(t, err)
	ok(t, cmd.Start())
	stop = func() { stdin.Close(); _ = cmd.Wait() }
	t.Cleanup(stop)
	_, err = stdout.Read(make([]byte, 1))
	ok(t, err)
	return cmd.Process.Pid, stop
}

// fakeTool puts a shell script first on the PATH, to inject a fault.
func fakeTool(t *testing.T, name, script string) {
	t.Helper()
	dir := t.TempDir()
	ok(t, os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+script+"\n"), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain for " + what)
		}
	}
}
