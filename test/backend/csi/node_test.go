//go:build backends

package csi

import (
	"bufio"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/csi"
	"github.com/berth-volumes/berth/test/internal/csistate"
	"github.com/berth-volumes/berth/test/internal/csitest"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestAVolumeIsPublishedOnceAndAgainAfterAReboot(t *testing.T) {
	t.Parallel()
	for name, options := range ladders {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			only := func(has bool, call string) string {
				if has {
					return call
				}
				return ""
			}
			attach, detach := only(!options.NoAttach, "ControllerPublishVolume "), only(!options.NoAttach, " ControllerUnpublishVolume")
			stage, unstage := only(!options.NoStage, "NodeStageVolume "), only(!options.NoStage, " NodeUnstageVolume")
			r := newRig(t, options)
			r.create("db", volume.Spec{})
			from := len(r.backend.Calls())
			first, second := r.mount("db", "first"), r.mount("db", "second")
			write(t, first, "precious")
			want(t, "the calls for two claims", r.changes(from), attach+stage+"NodePublishVolume")

			from = len(r.backend.Calls())
			r.reboot()
			r.recover()
			wantData(t, first, "precious")
			r.unmount("db", "first")
			wantData(t, second, "precious")
			want(t, "the calls after a reboot", r.changes(from), stage+"NodePublishVolume")

			from = len(r.backend.Calls())
			r.reboot()
			r.unmount("db", "second")
			want(t, "the calls for a release after a reboot", r.changes(from), "NodeUnpublishVolume"+unstage+detach)
			r.destroy("db")
		})
	}
}

func TestClaimsWaitForADriverThatStartsLate(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.create("db", volume.Spec{})
	path := r.mount("db", "web")
	write(t, path, "precious")
	r.reboot()
	r.driver.Kill()
	result, err := r.Recover(t.Context(), manager.RecoverRequest{})
	must(t, err)
	want(t, "the volumes that failed", len(result.Failed), 1)
	r.driver.Restart()
	r.recover()
	wantData(t, path, "precious")
	r.unmount("db", "web")
	r.destroy("db")
}

func TestTheDriversWordIsChecked(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.furnish()
	r.do("create raw")
	for _, c := range []struct{ method, action, complaint, opposite string }{
		{"NodePublishVolume", "mount", "nothing appeared", "unmount"},
		{"NodePublishVolume", "mount raw", "nothing appeared", "unmount raw"},
		{"NodeUnpublishVolume", "unmount", "still at", "mount"},
		{"NodeUnpublishVolume", "unmount raw", "still at", "mount raw"},
		{"NodeUnstageVolume", "unmount", "still at", "mount"},
	} {
		r.do(c.opposite)
		wantError(t, r.interrupt(c.method, csistate.Pretend, actions[c.action]), nil, c.complaint)
		r.do(c.action, "unmount", "unmount raw")
		r.wantReleased()
	}
	r.do("delete")

	// After a reboot, the driver believes that the volume is still staged.
	r.do("mount")
	r.reboot()
	r.backend.Inject(csistate.Fault{Method: "NodeStageVolume", Action: csistate.Pretend, Times: 1})
	r.recover()
	r.wantMounted()
	r.dismantle()
}

// inNamespace runs a shell script in a mount namespace of its own, and keeps
// that until stop is called. The namespace starts with copies of all mounts, so
// the tests that use it are not parallel.
func inNamespace(t *testing.T, script string, args ...string) (stop func()) {
	t.Helper()
	cmd := exec.Command("unshare", append([]string{"--mount", "sh", "-ec", script + "; echo ready; exec cat", "sh"}, args...)...)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	stop = func() { _, _ = stdin.Close(), cmd.Wait() }
	t.Cleanup(stop)
	must(t, errorOf(bufio.NewReader(stdout).ReadString('\n')))
	return stop
}

func TestAVolumeIsNotUnpublishedUnderAUser(t *testing.T) {
	for name, c := range map[string]struct {
		options  csitest.Options
		block    bool
		pathRoot bool
	}{
		"staged":      {},
		"not staged":  {options: csitest.Options{NoStage: true}},
		"a directory": {options: csitest.Options{Directories: true}},
		"a path root": {pathRoot: true},
		"raw block":   {block: true},
	} {
		t.Run(name, func(t *testing.T) {
			r, scratch := newRig(t, c.options), testenv.Dir(t)
			elsewhere := filepath.Join(scratch, "elsewhere")
			if c.pathRoot {
				r.config.PathRoot = filepath.Join(scratch, "paths")
				r.open()
			}
			if c.block {
				must(t, os.WriteFile(elsewhere, nil, 0o600))
			} else {
				must(t, os.Mkdir(elsewhere, 0o700))
			}
			r.create("db", volume.Spec{Block: c.block})
			for user, start := range map[string]func(path string) (stop func()){
				"a container": func(path string) func() { return inNamespace(t, `mount --bind "$1" "$2"`, path, elsewhere) },
				"a bind here": func(path string) func() {
					must(t, unix.Mount(path, elsewhere, "", unix.MS_BIND, ""))
					return func() {
						testenv.Eventually(t, "it is unmounted", func() bool { return unix.Unmount(elsewhere, 0) == nil })
					}
				},
				"an open file": func(string) func() {
					path := r.get("db").GlobalPath
					if c.block {
						path = testenv.Loops(t, r.backend.Dir)[0]
					}
					file, err := os.Open(path)
					must(t, err)
					return func() { must(t, file.Close()) }
				},
			} {
				stop := start(r.mount("db", "web"))
				from := len(r.backend.Calls())
				wantError(t, r.tryUnmount("db", "web"), nil, "")
				r.open()
				r.mount("db", "web") // a new claim cancels the release
				wantError(t, r.tryUnmount("db", "web"), nil, "")
				want(t, "the calls under "+user, r.changes(from), "")
				v, err := r.Get(t.Context(), manager.GetRequest{Volume: "db", Stats: true})
				must(t, err)
				if v.State != manager.StateReleasing || !c.block && (len(v.Holders) != 1 || strings.Contains(v.Holders[0].Path, "staging")) {
					t.Fatalf("under %s the volume is %s with the holders %+v, want it releasing and that one named", user, v.State, v.Holders)
				}
				stop()
				r.recover()
				r.wantReleased()
			}
			r.destroy("db")
		})
	}
}

// A child of the host program has its descriptors from fork to exec.
func TestAPassingUserIsWaitedOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.create("db", volume.Spec{})
	r.mount("db", "web")
	dir, err := os.Open(r.get("db").GlobalPath)
	must(t, err)
	time.AfterFunc(150*time.Millisecond, func() { dir.Close() })
	r.unmount("db", "web")
	r.destroy("db")
}

func TestABusyHostFilesystemIsNoUser(t *testing.T) {
	r, scratch := newRig(t, csitest.Options{Directories: true}), testenv.Dir(t)
	part, whole := r.create("part", volume.Spec{}), r.create("whole", volume.Spec{})
	dirOf := func(v manager.Volume) string { return filepath.Join(csistate.DataDir(r.backend.Dir), v.Handle) }
	// One volume is a directory of the host's disk, and one is all of a filesystem that the host has mounted.
	must(t, unix.Mount("none", dirOf(whole), "tmpfs", 0, ""))
	r.create("neighbour", volume.Spec{})
	for _, v := range []manager.Volume{part, whole} {
		r.mount(v.Name, "web")
		file, err := os.Create(filepath.Join(dirOf(v), "the host's"))
		must(t, err)
		defer file.Close()
	}
	r.mount("neighbour", "web")
	inNamespace(t, `mount --bind "$1" "$1"; cd "$1"`, scratch)
	for _, name := range []string{"part", "whole", "neighbour"} {
		r.unmount(name, "web")
	}
	r.wantReleased()
}

func TestAHalfDoneReleaseIsNeverCalledInUse(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.furnish()
	r.do("mount")
	staging, _ := filepath.Glob(filepath.Join(r.root, "plugins/csi/staging/*"))
	elsewhere := testenv.Dir(t)
	wantError(t, r.interrupt("NodeUnstageVolume", csistate.FailBefore, actions["unmount"]), nil, "")
	must(t, unix.Mount(staging[0], elsewhere, "", unix.MS_BIND, ""))
	from := len(r.backend.Calls())
	r.backend.Inject(csistate.Fault{Method: "NodeUnstageVolume", Action: csistate.FailBefore, Code: codes.FailedPrecondition, Times: 1})
	wantError(t, errorOf(r.tryMount("db", "web")), nil, "FailedPrecondition")
	testenv.Eventually(t, "it is unmounted", func() bool { return unix.Unmount(elsewhere, 0) == nil })
	r.do("mount")
	r.wantMounted()
	if calls := r.changes(from); !strings.HasPrefix(calls, "NodeUnpublishVolume NodeUnstageVolume NodeUnpublishVolume NodeUnstageVolume") {
		t.Fatalf("the calls were %s, want the release finished first", calls)
	}
	r.dismantle()
}

func TestAStrangersMountIsNeitherUsedNorUnpublished(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.furnish()
	global := filepath.Join(r.root, "plugins/csi/mounts/db")
	cover := func() { must(t, os.MkdirAll(global, 0o700)); must(t, unix.Mount("none", global, "tmpfs", 0, "")) }
	uncover := func() {
		testenv.Eventually(t, "it is unmounted", func() bool {
			err := unix.Unmount(global, 0)
			if !errors.Is(err, unix.EBUSY) {
				must(t, err)
			}
			return err == nil
		})
	}
	cover()
	wantError(t, errorOf(r.tryMount("db", "web")), volume.ErrConflict, "not what the CSI driver published")
	uncover()

	r.do("mount")
	cover()
	wantError(t, errorOf(r.tryMount("db", "second")), volume.ErrConflict, "not what the CSI driver published")
	wantError(t, r.tryUnmount("db", "web"), nil, "not what the CSI driver published")
	uncover()
	r.dismantle()
}

func TestALostOrDeadMountIsPublishedAgain(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.furnish()
	global := r.globalOf("db").Path
	testenv.Eventually(t, "it is unmounted", func() bool { return unix.Unmount(global, 0) == nil })
	wantData(t, r.mount("db", "second"), "precious")

	const shutDown, noFlush = 0x8004587d, 2
	dir, err := os.Open(global)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(int(dir.Fd()), shutDown, noFlush))
	must(t, dir.Close())
	wantError(t, errorOf(r.tryMount("db", "third")), volume.ErrConflict, "dead")
	r.unmount("db", "second")

	// With the last bind gone, recovery can replace the dead mount.
	path := r.get("db").Claims[0].Path
	testenv.Eventually(t, "it is unmounted", func() bool { return unix.Unmount(path, 0) == nil })
	r.recover()
	wantData(t, path, "precious")
	r.dismantle()
}

func TestRebuiltStateKnowsTheMountAndTheAttachment(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.furnish()
	r.do("mount", "create")
	r.close()
	must(t, os.Remove(filepath.Join(r.root, "state.db")))
	must(t, errorOf(manager.Rebuild(t.Context(), manager.Config{Root: r.root, BootID: r.bootID, Plugins: []volume.Plugin{csi.New(r.config)}})))
	r.open()
	r.wantMounted()
	r.reboot()
	r.recover()
	r.wantMounted()
	r.do("delete")
	r.dismantle()
}

func TestANewPathRootWaitsForTheRelease(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{})
	r.furnish()
	r.do("mount")
	r.config.PathRoot = testenv.Dir(t)
	r.open()
	r.do("unmount")
	r.wantReleased()
	r.dismantle()
}

func TestGrowthByTheNodeServiceAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, csitest.Options{NoAttach: true})
	r.do("create raw")
	options := csitest.Options{NoController: true, NodeExpansion: true}
	r.backend.SetOptions(options)
	r.open()
	expand := func(to int64) error {
		return errorOf(r.Expand(t.Context(), manager.ExpandRequest{Volume: "new", Size: to}))
	}
	sizes := func() [2]int64 { v := r.get("new"); return [2]int64{v.Size, v.PendingSize} }

	must(t, expand(2*size))
	r.wantReleased()
	r.do("mount raw")
	rawSize(2 * size)(r)
	must(t, expand(3*size-1))
	rawSize(3 * size)(r)
	wantError(t, expand(2<<40), volume.ErrInvalid, "the pool is too small")
	want(t, "the size and the pending size after a refusal", sizes(), [2]int64{3 * size, 0})

	// The driver says that all is well, but has no more to give.
	options.MaxSize = 3 * size
	r.backend.SetOptions(options)
	wantError(t, expand(4*size), volume.ErrUnavailable, "gave")
	want(t, "the size and the pending size", sizes(), [2]int64{3 * size, 4 * size})
	r.do("unmount raw")
	wantError(t, expand(4*size), volume.ErrUnavailable, "gave")
	r.backend.SetOptions(csitest.Options{NoController: true, NodeExpansion: true})
	r.recover()
	r.do("mount raw")
	rawSize(4 * size)(r)
	want(t, "the size and the pending size in the end", sizes(), [2]int64{4 * size, 0})
	r.do("unmount raw")
	r.wantReleased()
}
