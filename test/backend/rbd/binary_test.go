//go:build backends && ceph

package rbd_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// commandLine is a node on which the given berth serves images through FUSE.
func (c *cluster) commandLine(program string) *berthcmd.Node {
	n := berthcmd.NewWith(c.t, program, fmt.Sprintf(`
secrets: {dir: $DIR/secrets}
plugins:
  ceph: {type: rbd, monitors: [%q], user: user, secret: ceph-user, mapper: fuse, timeout: 1m}
`, c.Monitors[0]))
	n.Write("secrets/ceph-user/key", c.UserKey)
	c.t.Cleanup(func() { wantNoServer(c.t, n.Root) })
	return n
}

func TestServerOfTheFirstRelease(t *testing.T) {
	c := sharedCluster(t)
	n := c.commandLine(testenv.BuildFirstRelease(t, "cmd/berth"))
	n.Run("create", "db", "--plugin", "ceph", "--size", "16Mi", "--block")
	device := n.Run("mount", "db", "--workload", "w")
	must(t, writeSynced(device, "from the first release"))
	started := servers(n.Root)

	n.Program = testenv.Binary(t)
	n.Run("recover")
	n.Run("expand", "db", "--size", "20Mi")
	if now := servers(n.Root); len(started) != 1 || !slices.Equal(now, started) {
		t.Fatalf("the upgrade turned the servers %v into %v", started, now)
	}
	if got := deviceSize(t, volume.Device{Path: device}); got != 20*mib {
		t.Fatalf("the device has %d bytes, want 20 MiB", got)
	}
	n.Run("unmount", "--workload", "w")
	if left := servers(n.Root); len(left) > 0 {
		t.Fatalf("left the servers %v", left)
	}
	c.wantFree(volume.Volume{Handle: n.Show("db").Handle})
	wantText(t, n.Run("mount", "db", "--workload", "w"), "from the first release")
	n.Run("unmount", "--workload", "w")
	n.Run("delete", "db")
}

func TestCommandLine(t *testing.T) {
	c := sharedCluster(t)
	dir := testenv.Dir(t)
	root, configFile := filepath.Join(dir, "root"), filepath.Join(dir, "config.yaml")
	must(t, os.MkdirAll(filepath.Join(dir, "secrets", "ceph-user"), 0o700))
	must(t, os.WriteFile(filepath.Join(dir, "secrets", "ceph-user", "key"), []byte(c.UserKey), 0o600))
	must(t, os.WriteFile(configFile, fmt.Appendf(nil, `
secrets: {dir: %s/secrets}
plugins:
  ceph: {type: rbd, monitors: [%q], pool: rbd, user: user, secret: ceph-user, mapper: fuse, timeout: 1m}
`, dir, c.Monitors[0]), 0o600))
	leaked, err := os.Create(filepath.Join(dir, "lock-of-a-shell"))
	must(t, err)
	defer leaked.Close()

	// CombinedOutput returns only once no process has the command's output open.
	berth := func(args ...string) (string, error) {
		cmd := exec.Command(testenv.Binary(t), append([]string{"--root", root, "--config", configFile}, args...)...)
		cmd.ExtraFiles = []*os.File{leaked, leaked, leaked}
		printed, err := cmd.CombinedOutput()
		if strings.Contains(string(printed), c.UserKey) {
			t.Errorf("berth %v printed the key", args)
		}
		return strings.TrimSpace(string(printed)), err
	}
	run := func(args ...string) string {
		t.Helper()
		printed, err := berth(args...)
		if err != nil {
			t.Fatalf("berth %v: %v: %s", args, err, printed)
		}
		return printed
	}

	if printed, err := berth("create", "db", "--plugin", "ceph", "--size", "32Mi", "--param", "adminSecretName=ceph-user"); err == nil ||
		strings.Contains(printed, "\n") || !strings.Contains(printed, "refuses the key of client.admin") {
		t.Fatalf("a wrong key gave %q", printed)
	}
	run("create", "db", "--plugin", "ceph", "--size", "32Mi", "--param", "IMAGEFEATURES=layering")
	file := filepath.Join(run("mount", "db", "--workload", "w"), "file")
	pids := servers(root)
	if len(pids) != 1 {
		t.Fatalf("the servers are %v", pids)
	}
	must(t, syscall.Kill(pids[0], syscall.SIGTERM))
	must(t, writeSynced(file, "the server outlives the command"))
	run("recover")
	if again := servers(root); len(again) != 1 || again[0] != pids[0] {
		t.Fatalf("recovery turned the servers %v into %v", pids, again)
	}

	links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pids[0]))
	for _, link := range links {
		if target, _ := os.Readlink(link); strings.HasPrefix(target, dir) && !strings.HasSuffix(target, ".log") {
			t.Errorf("the server has %s open", target)
		}
	}
	wantNoKey := func(path string) {
		if text, _ := os.ReadFile(path); strings.Contains(string(text), c.UserKey) {
			t.Errorf("%s has the key", path)
		}
	}
	wantNoKey(fmt.Sprintf("/proc/%d/environ", pids[0]))
	must(t, filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		wantNoKey(path)
		return err
	}))
	run("unmount", "--workload", "w")
	run("delete", "db")
	if left := servers(root); len(left) > 0 {
		t.Fatalf("left the servers %v", left)
	}
}
