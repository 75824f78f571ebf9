package integration

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestAProgramInAnotherModule(t *testing.T) {
	n := loopnode.New(t)
	n.Stop()
	checkout, module := testenv.Checkout(t), filepath.Join(n.Dir, "agent")
	check(t, os.CopyFS(module, os.DirFS("testdata/agent")))

	// With the checkout's own requirements and sums, the build needs no network.
	mod, err := os.ReadFile(filepath.Join(checkout, "go.mod"))
	check(t, err)
	sum, err := os.ReadFile(filepath.Join(checkout, "go.sum"))
	check(t, err)
	text := strings.Replace(string(mod), testenv.Module, "example.com/agent", 1) +
		fmt.Sprintf("\nrequire %[1]s v0.0.0\n\nreplace %[1]s => %[2]q\n", testenv.Module, checkout)
	check(t, os.WriteFile(filepath.Join(module, "go.mod"), []byte(text), 0o644))
	check(t, os.WriteFile(filepath.Join(module, "go.sum"), sum, 0o644))
	t.Setenv("GOWORK", "off")
	run(t, "go", "build", "-C", module, "-buildvcs=false", "-o", "agent", ".")

	want(t, "output", run(t, filepath.Join(module, "agent"), n.Config.Root), filepath.Join(n.Config.Root, "workloads/web-1/volumes/loop/db"))
	n.Start()
	want(t, "volumes", len(n.Volumes()), 0)
	n.Clear()
}

func TestTheExamplePluginInABinaryOfItsOwn(t *testing.T) {
	dir := testenv.Dir(t)
	program, files, config := testenv.Build(t, "docs/example/berth-sparse"), mkdir(t, dir, "files"), filepath.Join(dir, "config.yaml")
	check(t, os.WriteFile(config, fmt.Appendf(nil, "plugins:\n  scratch: {type: sparse, dir: %q}\n", files), 0o600))
	berth := func(args ...string) string {
		return run(t, program, append([]string{"--root", filepath.Join(dir, "root"), "--config", config}, args...)...)
	}
	count := func() int {
		entries, err := os.ReadDir(files)
		check(t, err)
		return len(entries)
	}
	berth("create", "db", "--plugin", "scratch", "--size", "64Mi")
	want(t, "files", count(), 1)
	write(t, berth("mount", "db", "--workload", "first"), "db")
	berth("unmount", "db", "--workload", "first")
	want(t, "devices", len(testenv.Loops(t, dir)), 0)
	wantData(t, berth("mount", "db", "--workload", "second"), "db")
	berth("unmount", "db", "--workload", "second")
	berth("delete", "db")
	want(t, "files", count(), 0)
}
