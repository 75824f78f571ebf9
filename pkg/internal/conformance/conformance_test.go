package conformance

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/disk"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/tmpfs"
	"github.com/berth-volumes/berth/util/mountns"
)

func TestMain(m *testing.M) { os.Exit(mountns.Run(m.Run, 0)) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// memory returns a directory on a tmpfs, and drops what a bug has left on it afterwards.
func memory(t *testing.T) string {
	t.Helper()
	if !mountns.Private() {
		if os.Getenv("CI") == "true" {
			t.Fatal("needs root")
		}
		t.Skip("needs root")
	}
	dir, err := os.MkdirTemp("", "berth-")
	check(t, err)
	check(t, unix.Mount("tmpfs", dir, "tmpfs", 0, "size=1g"))
	t.Cleanup(func() {
		for _, path := range loopsOn(func(image string) bool { return strings.HasPrefix(image, dir+"/") }) {
			if id, err := disk.Describe(path); err == nil && strings.HasPrefix(imageOf(id), dir+"/") {
				defer dropLoop(id)
			}
		}
		check(t, unix.Unmount(dir, unix.MNT_DETACH))
		check(t, os.Remove(dir))
	})
	return dir
}

// runPlanted runs the named cases, or all, on the plugin with one bug or none.
func runPlanted(t *testing.T, bug string, only ...string) (Report, *cloud) {
	t.Helper()
	dir := memory(t)
	c := &cloud{dir: filepath.Join(dir, "backend"), bug: bug, end: t.Context().Done()}
	check(t, os.Mkdir(c.dir, 0o700))
	if c.has("Init dials") {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		check(t, err)
		defer listener.Close()
		c.address = listener.Addr().String()
	}
	config := Config{Size: 8 << 20, Dir: dir, New: func() volume.Plugin {
		p := &planted{cloud: c, random: rand.Text()}
		if c.has("no lock", "no grants") {
			return p
		}
		return granting{p, p}
	}}
	config.Options.Secrets.Provision = "login"
	config.Secrets = func(_ context.Context, ref string) (volume.Secret, error) {
		if ref != "login" {
			return nil, volume.Errorf(volume.ErrInvalid, "no secret %q", ref)
		}
		return volume.Secret{"user": "operator", "password": password}, nil
	}
	s, err := newSuite(config)
	check(t, err)
	if c.has("hangs once its context has ended") {
		s.grace = time.Second
	}
	report, err := s.runAll(func(name string, run func() Result) {
		if len(only) == 0 || slices.Contains(only, name) {
			run()
		}
	})
	check(t, err)
	return report, c
}

func failures(report Report) (all []Failure) {
	for _, result := range report.Results {
		all = append(all, result.Failures...)
	}
	return all
}

// wantClean checks that no image, device or mount is left.
func wantClean(t *testing.T, report Report, c *cloud) {
	t.Helper()
	dir := filepath.Dir(c.dir)
	left := slices.DeleteFunc(namesUnder(dir), func(name string) bool { return name == "backend" || filepath.Ext(name) != "" })
	left = slices.Concat(left, report.Left, mountsUnder(dir)[1:], loopsOn(func(image string) bool { return strings.HasPrefix(image, dir+"/") }))
	if len(left) > 0 {
		t.Errorf("left behind: %q", left)
	}
}

func TestThePluginPassesWithoutABug(t *testing.T) {
	t.Parallel()
	report, c := runPlanted(t, "")
	if wantClean(t, report, c); slices.ContainsFunc(report.Results, func(r Result) bool { return r.Status != Passed }) {
		t.Fatalf("%v\n%s", failures(report), report)
	}
	report, _ = runPlanted(t, "no grants", "second-node", "reboot", "fence")
	if !report.OK() || !strings.Contains(report.String(), "fence        absent  the plugin lacks fence") {
		t.Fatalf("without grants: %v\n%s", failures(report), report)
	}
}

// A test may have started its backend so that it dies with the thread that did so.
func TestTheSuiteEndsNoThreadThatAChildDependsOn(t *testing.T) {
	for range 20 {
		child := exec.Command("cat")
		child.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		input, err := child.StdinPipe()
		check(t, errors.Join(err, child.Start()))
		runPlanted(t, "", "plugin")
		check(t, errors.Join(input.Close(), child.Wait()))
	}
}

// forgetful is an ephemeral plugin that does not say so.
type forgetful struct{ *tmpfs.Plugin }

func (p forgetful) Info(ctx context.Context) (volume.Info, error) {
	info, err := p.Plugin.Info(ctx)
	info.Ephemeral = false
	return info, err
}

func TestContentsMayGoOnlyIfThePluginSaysSo(t *testing.T) {
	t.Parallel()
	config := Config{Size: 8 << 20, Dir: memory(t), New: func() volume.Plugin { return tmpfs.New(tmpfs.Config{}) }}
	report, err := Run(config, func(_ string, run func() Result) { run() })
	if check(t, err); !report.OK() {
		t.Fatalf("%v\n%s", failures(report), report)
	}
	config.New = func() volume.Plugin { return forgetful{tmpfs.New(tmpfs.Config{})} }
	report, err = Run(config, func(name string, run func() Result) {
		if name == "steps" {
			run()
		}
	})
	if found := failures(report); err != nil || len(found) != 1 || found[0].Rule != string(keepsData) {
		t.Fatalf("got the failures %v and the error %v", found, err)
	}
}

func TestEveryPlantedBugIsCaught(t *testing.T) {
	t.Parallel()
	for _, bug := range bugs {
		t.Run(bug.name, func(t *testing.T) {
			t.Parallel()
			report, _ := runPlanted(t, bug.name, bug.caughtBy)
			for tries := 1; tries < 5 && strings.Contains(report.String(), nameWasTaken); tries++ {
				report, _ = runPlanted(t, bug.name, bug.caughtBy)
			}
			found := failures(report)
			if !slices.ContainsFunc(found, func(f Failure) bool { return f.Rule == string(bug.rule) && f.Seen != "" }) {
				t.Fatalf("case %s did not quote\n%s\nbut gave %v", bug.caughtBy, bug.rule, found)
			}
			if slices.ContainsFunc(found, func(f Failure) bool { return strings.Contains(f.Seen, password) }) {
				t.Fatalf("the suite shows the secret: %v", found)
			}
		})
	}
}

func TestARunGoesOnAfterAFailureAndCleansUp(t *testing.T) {
	t.Parallel()
	for bug, failing := range map[string]string{
		"tenure is random": "steps", "restore is empty": "snapshot", "Thaw does nothing": "freeze",
		"read-only ignored": "read-only", "refuses the manager's claims": "ladder",
	} {
		t.Run(bug, func(t *testing.T) {
			t.Parallel()
			report, c := runPlanted(t, bug, failing, "stats", "expand")
			for _, result := range report.Results {
				if (result.Status == Failed) != (result.Ability == failing) {
					t.Errorf("%s %s: %v", result.Ability, result.Status, result.Failures)
				}
			}
			if wantClean(t, report, c); report.OK() || len(report.Results) != 3 {
				t.Errorf("got\n%s", report)
			}
		})
	}
}

func TestWhatCannotBeRemovedIsNamed(t *testing.T) {
	t.Parallel()
	report, _ := runPlanted(t, "Disconnect needs the device", "sweep")
	if left := strings.Join(report.Left, "\n"); !strings.Contains(left, "-swept vol-") || !strings.Contains(left, "the directory") {
		t.Fatalf("the report names only %q", left)
	}
}

// The mount stands for one that appears after the clean-up has read the mount table.
func TestTheCleanUpStaysOutOfAMount(t *testing.T) {
	t.Parallel()
	dir := memory(t)
	scratch, backend := filepath.Join(dir, "scratch"), filepath.Join(dir, "backend")
	point := filepath.Join(scratch, "plugin", "export")
	check(t, errors.Join(os.MkdirAll(point, 0o700), os.Mkdir(backend, 0o700), writeSample(backend, "kept"), os.Symlink(backend, scratch+"/link")))
	check(t, unix.Mount(backend, point, "", unix.MS_BIND, ""))
	if err := removeTree(unix.AT_FDCWD, scratch); err == nil || !exists(backend, sampleName) {
		t.Fatalf("it went into the mount (%v)", err)
	}
	unmountUnder(point)
	if err := removeTree(unix.AT_FDCWD, scratch); err != nil || exists(scratch) || !exists(backend, sampleName) {
		t.Fatalf("without the mount: %v, and there are %q", err, namesUnder(dir))
	}
}
