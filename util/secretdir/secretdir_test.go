package secretdir

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func expect(t *testing.T, d Dir, ref string, want map[string]string) {
	t.Helper()
	if got, err := d.Get(ref); err != nil || !maps.Equal(got, want) {
		t.Fatalf("Get(%q) = %v, %v; want %v", ref, got, err, want)
	}
}

func TestPutReplacesTheWholeSecret(t *testing.T) {
	d := Dir(filepath.Join(t.TempDir(), "secrets"))
	for _, ref := range []string{"ceph", "prod/ceph"} {
		must(t, d.Put(ref, map[string]string{"key": "old", "gone": "x"}))
		want := map[string]string{"key": "new\n", ".dockercfg": "\x00", "empty": ""}
		must(t, d.Put(ref, want))
		expect(t, d, ref, want)
	}
	must(t, filepath.Walk(string(d), func(path string, info fs.FileInfo, err error) error {
		if mode := info.Mode(); mode != 0o600 && mode != fs.ModeDir|0o700 || info.Name() == staging {
			t.Errorf("found %s with mode %v", path, mode)
		}
		return err
	}))
}

func TestReadersSeeOneVersion(t *testing.T) {
	d := Dir(t.TempDir())
	put := func(n int) error {
		return d.Put("s", map[string]string{"a": strconv.Itoa(n), "b": strconv.Itoa(n)})
	}
	must(t, put(0))
	done := make(chan error, 1)
	go func() {
		var err error
		for n := 1; n <= 50 && err == nil; n++ {
			err = put(n)
		}
		done <- err
	}()
	for len(done) == 0 {
		if got, err := d.Get("s"); err != nil || len(got) != 2 || got["a"] != got["b"] {
			t.Errorf("Get = %v, %v", got, err)
			break
		}
	}
	must(t, <-done)
}

func TestKubernetesLayout(t *testing.T) {
	dir := t.TempDir()
	must(t, os.MkdirAll(dir+"/s/..2026", 0o700), os.WriteFile(dir+"/s/..2026/key", []byte("v"), 0o600),
		os.Symlink("..2026", dir+"/s/..data"), os.Symlink("..data/key", dir+"/s/key"), os.Symlink("s", dir+"/alias"))
	expect(t, Dir(dir), "s", map[string]string{"key": "v"})
	expect(t, Dir(dir), "alias", map[string]string{"key": "v"})
}

func TestPutKeepsANamespace(t *testing.T) {
	d, want := Dir(t.TempDir()), map[string]string{"key": "v"}
	must(t, d.Put("prod/ceph", want))
	if err := d.Put("prod", want); !errors.Is(err, fs.ErrInvalid) {
		t.Errorf("Put over a namespace = %v", err)
	}
	expect(t, d, "prod/ceph", want)
}

func TestNothingLeadsOut(t *testing.T) {
	outside, value := t.TempDir(), map[string]string{"key": "hunter2"}
	must(t, Dir(outside).Put("other", value))
	dir := outside + "/secrets"
	must(t, os.MkdirAll(dir+"/file", 0o700), os.Symlink("../../other/key", dir+"/file/key"),
		os.Symlink("../other", dir+"/folder"), os.Symlink(outside, dir+"/up"))
	for _, ref := range []string{"", ".", "..", "../other", "/etc", "a/b/c", "a/", ".new", "hunter2==", "file", "folder", "up/other"} {
		if got, err := Dir(dir).Get(ref); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("Get(%q) = %v, %v", ref, got, err)
		}
		_ = Dir(dir).Put(ref, map[string]string{"key": "changed"})
		_ = Dir(dir).Remove(ref)
	}
	for _, key := range []string{"", ".", "..", "../key", "..data", strings.Repeat("k", 256)} {
		if err := Dir(dir).Put("s", map[string]string{key: "v"}); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("Put of key %q = %v", key, err)
		}
	}
	expect(t, Dir(outside), "other", value)
}

func TestRemovedIsMissing(t *testing.T) {
	dir := t.TempDir()
	must(t, Dir(dir).Put("s", map[string]string{"key": "v"}), Dir(dir).Remove("s"))
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("Remove left %v", left)
	}
	for _, d := range []Dir{Dir(dir), Dir(dir + "/absent")} {
		must(t, d.Remove("s"))
		if _, err := d.Get("s"); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), string(d)+"/s") {
			t.Errorf("Get = %v", err)
		}
	}
}
