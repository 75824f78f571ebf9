// Package integration tests the manager and the loop plugin together, through
// the library, on real devices. The test of a promise is named for it.
package integration

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-volumes/berth/pkg/manager"
	"github.com/berth-volumes/berth/pkg/volume"
	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

const size = loopnode.Size

var (
	check    = loopnode.Check
	write    = loopnode.Write
	wantData = loopnode.WantData
)

// failure returns the error of a call.
func failure[T any](_ T, err error) error { return err }

// wantError checks an error's class, unless that is nil, and the words in its one line.
func wantError(t *testing.T, err, class error, words ...string) {
	t.Helper()
	if err == nil || class != nil && !errors.Is(err, class) {
		t.Fatalf("got the error %v, want one of class %v", err, class)
	}
	if strings.Contains(err.Error(), "\n") {
		t.Errorf("the error %q has several lines", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("the error %q does not say %q", err, word)
		}
	}
}

func wantRemedy(t *testing.T, err, class error, remedy volume.Remedy) {
	t.Helper()
	wantError(t, err, class, remedy.String())
	if !slices.Contains(volume.Remedies(err), remedy) {
		t.Errorf("the error %q has the remedies %+v, want %+v", err, volume.Remedies(err), remedy)
	}
}

func want[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func wantAbsent(t *testing.T, path string) {
	t.Helper()
	if _, err := os.Lstat(path); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("%s should not exist (error: %v)", path, err)
	}
}

func wantReadOnly(t *testing.T, dir string) {
	t.Helper()
	wantError(t, os.WriteFile(filepath.Join(dir, "forbidden"), nil, 0o600), unix.EROFS)
}

func stat(t *testing.T, path string) (s unix.Stat_t) {
	t.Helper()
	check(t, unix.Lstat(path, &s))
	return s
}

func wantOwner(t *testing.T, path string, uid, gid, mode uint32) {
	t.Helper()
	if s := stat(t, path); s.Uid != uid || s.Gid != gid || s.Mode&0o7777 != mode {
		t.Fatalf("%s has owner %d:%d and mode %#o, want %d:%d and %#o", path, s.Uid, s.Gid, s.Mode&0o7777, uid, gid, mode)
	}
}

func claim(name, workload string) manager.SetUpRequest {
	return manager.SetUpRequest{Volume: name, Workload: workload}
}

func claimAs(name, workload string, spec volume.MountSpec) manager.SetUpRequest {
	return manager.SetUpRequest{Volume: name, Workload: workload, MountSpec: spec}
}

func release(name, workload string) manager.TearDownRequest {
	return manager.TearDownRequest{Volume: name, Workload: workload}
}

func options(spec volume.Spec) manager.Options { return manager.Options{Spec: spec} }

func mkdir(t *testing.T, parts ...string) string {
	t.Helper()
	path := filepath.Join(parts...)
	check(t, os.MkdirAll(path, 0o755))
	return path
}

// open holds a file open until it is closed or the test ends.
func open(t *testing.T, path string, flag int) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, flag, 0o600)
	check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	return file
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	testenv.RequireTools(t, program)
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", program, err, out)
	}
	return strings.TrimSpace(string(out))
}

// start runs a command until the returned function is called or the test ends.
func start(t *testing.T, cmd *exec.Cmd) (stop func()) {
	t.Helper()
	check(t, cmd.Start())
	stop = func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// blankImage makes an image file that Berth does not know.
func blankImage(t *testing.T, n *loopnode.Node, name string) string {
	t.Helper()
	path := filepath.Join(n.Dir, name+".img")
	check(t, os.WriteFile(path, nil, 0o600))
	check(t, os.Truncate(path, size))
	return path
}

// foreignImage is blankImage with an ext4 filesystem whose data is its name.
func foreignImage(t *testing.T, n *loopnode.Node, name string) string {
	t.Helper()
	path, contents := blankImage(t, n, name), mkdir(t, n.Dir, name+".contents")
	write(t, contents, name)
	run(t, "mkfs.ext4", "-q", "-d", contents, path)
	return path
}

func adopt(t *testing.T, n *loopnode.Node, req manager.ImportRequest) manager.Volume {
	t.Helper()
	v, err := n.Import(n.Ctx, req)
	check(t, err)
	return v
}

func overwrite(t *testing.T, path string, offset int64, data []byte) {
	t.Helper()
	file := open(t, path, os.O_WRONLY|os.O_SYNC)
	check(t, failure(file.WriteAt(data, offset)))
	check(t, file.Close())
}

func zero(t *testing.T, path string, length int) {
	t.Helper()
	overwrite(t, path, 0, make([]byte, length))
}

func junk(length int) []byte { return bytes.Repeat([]byte{0xa5}, length) }

func digest(t *testing.T, path string) [sha256.Size]byte {
	t.Helper()
	file, hash := open(t, path, os.O_RDONLY), sha256.New()
	check(t, failure(io.Copy(hash, file)))
	check(t, file.Close())
	return [sha256.Size]byte(hash.Sum(nil))
}
