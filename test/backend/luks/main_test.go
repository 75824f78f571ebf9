//go:build backends

// Package luks_test runs the layer luks over loop devices. Work on a header needs only
// cryptsetup, and runs here. The rest needs dm-crypt, and runs in a guest.
package luks_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/plugins/loop"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/encrypted"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

const (
	mib = 1 << 20
	// A child process does one piece of work on the volume db in a directory, until it is killed at an event.
	dirVar, workVar, killVar = "BERTH_TEST_DIR", "BERTH_TEST_WORK", "BERTH_TEST_KILL"
)

var check = berthcmd.Check

func TestMain(m *testing.M) {
	if dir := os.Getenv(dirVar); dir != "" {
		if err := victim(dir, os.Getenv(workVar), os.Getenv(killVar)); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	os.Exit(rig.Run(m.Run, rig.FetchVM))
}

func victim(dir, work, kill string) error {
	ctx, c := context.Background(), config(dir)
	c.Observe = testenv.KillWhen(func(event volume.Event) bool { return testenv.Describe(event) == kill })
	if n, err := strconv.Atoi(kill); err == nil {
		c.Observe = testenv.KillAt(n)
	}
	m, err := manager.Open(ctx, c)
	if err != nil {
		return err
	}
	if work == "mount" {
		_, err = m.SetUp(ctx, manager.SetUpRequest{Volume: "db", Workload: "job"})
	} else {
		_, err = m.Update(ctx, manager.UpdateRequest{Volume: "db", Layer: encrypted.Under(work)})
	}
	return errors.Join(err, m.Close())
}

// killed reports whether a child was killed at the event, and fails the test if it failed otherwise.
func killed(t *testing.T, dir, work, event string, env ...string) bool {
	t.Helper()
	out, err := testenv.Self(append(env, dirVar+"="+dir, workVar+"="+work, killVar+"="+event)...).CombinedOutput()
	if err != nil && !testenv.Killed(err) {
		t.Fatalf("%v: %s", err, out)
	}
	return err != nil
}

// wrapCryptsetup returns a setting of PATH under which a script runs in place of cryptsetup, with the real one as $real.
func wrapCryptsetup(t *testing.T, script string) string {
	real, err := exec.LookPath("cryptsetup")
	check(t, err)
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "cryptsetup"), []byte("#!/bin/sh\nreal="+real+"\n"+script), 0o700))
	return "PATH=" + dir + ":" + os.Getenv("PATH")
}

func config(dir string) manager.Config {
	return encrypted.Configure(manager.Config{Root: filepath.Join(dir, "root"), Node: "a", Plugins: []volume.Plugin{
		loop.New(loop.Config{Dir: filepath.Join(dir, "images")}), loop.New(loop.Config{Name: "other", Dir: filepath.Join(dir, "others")}),
	}})
}

func open(t *testing.T, c manager.Config) encrypted.Node {
	t.Helper()
	log, err := os.OpenFile(c.Root+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(t, err)
	c.Log = slog.New(slog.NewTextHandler(log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	m, err := manager.Open(t.Context(), c)
	check(t, err)
	t.Cleanup(func() { _, _ = m.Close(), log.Close() })
	return encrypted.Node{Manager: m, T: t}
}

// withoutKeys is the configuration of a node that has no secret at all.
func withoutKeys(dir string) manager.Config {
	c := config(dir)
	c.Secrets = nil
	return c
}

func passphrase(secret string) string { return encrypted.Key + " " + secret }

func cryptsetup(key string, args ...string) error {
	cmd := exec.Command("cryptsetup", append([]string{"--batch-mode", "--key-file", "-"}, args...)...)
	cmd.Stdin, cmd.Env = strings.NewReader(key), append(os.Environ(), "DM_DISABLE_UDEV=1")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("cryptsetup %s: %w: %s", args, err, out)
	}
	return nil
}

// opens tries a copy of the image, for cryptsetup would wait for the lock that a loop device has on that.
func opens(image, key string) bool {
	defer os.Remove(image + ".copy")
	if out, err := exec.Command("cp", image, image+".copy").CombinedOutput(); err != nil {
		panic(string(out))
	}
	return cryptsetup(key, "open", "--test-passphrase", image+".copy") == nil
}

// foreignImage makes a LUKS volume without Berth.
func foreignImage(t *testing.T, dir, key string, args ...string) string {
	t.Helper()
	testenv.RequireTools(t, "cryptsetup")
	image := filepath.Join(dir, "foreign.img")
	check(t, errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, 12*mib)))
	check(t, cryptsetup(key, append([]string{"luksFormat", "--pbkdf", "pbkdf2", "--pbkdf-force-iterations", "1000", "--offset", "8192", image}, args...)...))
	return image
}

func importAs(n encrypted.Node, name, image string, spec volume.Spec) {
	n.T.Helper()
	n.Must(n.Import(n.T.Context(), manager.ImportRequest{Name: name, Handle: image, Options: manager.Options{Spec: spec}}))
}

func digest(t *testing.T, path string) uint32 {
	t.Helper()
	data, err := os.ReadFile(path)
	check(t, err)
	return crc32.ChecksumIEEE(data)
}

// wantNowhere searches every file under a directory in which nothing is mounted.
func wantNowhere(t *testing.T, dir string, texts ...string) {
	t.Helper()
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		data, err := os.ReadFile(path)
		for _, text := range texts {
			if bytes.Contains(data, []byte(text)) {
				t.Errorf("%s shows %q", path, text)
			}
		}
		return err
	}))
}

func errorOf[T any](_ T, err error) error { return err }

func wantError(t *testing.T, err, class error, words ...string) {
	t.Helper()
	if !errors.Is(err, class) || strings.Contains(err.Error(), encrypted.Key) {
		t.Fatalf("got %v, want an error of class %q with no key in it", err, class)
	}
	berthcmd.WantText(t, err.Error(), words...)
}
