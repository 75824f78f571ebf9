//go:build backends && ceph

package rbd_test

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth-volumes/berth/test/internal/testenv"
)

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
