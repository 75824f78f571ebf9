package cli_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestPluginsTest(t *testing.T) {
	t.Parallel()
	dir := testenv.Dir(t)
	images := filepath.Join(dir, "images")
	n := berthcmd.New(t, "plugins: {test: {type: loop, dir: "+images+"}}\nclasses: {kept: {plugin: test, fs: ext2}, broken: {plugin: test, mkfsOptions: [--no-such-option]}}")
	n.Run("create", "mine", "--plugin", "test", "--size", "16Mi")
	path := strings.TrimSpace(n.Run("mount", "mine", "--workload", "w"))
	berthcmd.PutData(t, path, "mine")
	before, _ := filepath.Glob(images + "/*.img")
	args := func(more ...string) []string {
		return append([]string{"plugins", "test", "test", "--dir", dir}, more...)
	}

	out := n.Run(args("--class", "kept", "--size", "16Mi", "--only", "list,fence", "--only", "ladder")...)
	berthcmd.WantText(t, out, "list     passed", "fence    absent  the plugin lacks fence", "ladder   passed")
	berthcmd.WantText(t, n.Run("plugins", "test"), "healthy")

	failed := n.Try(args("--class", "broken", "--size", "16Mi", "--only", "steps,capacity", "-o", "json")...)
	var report struct {
		Results []struct {
			Status   string
			Failures []struct{ Rule, Seen string }
		}
	}
	berthcmd.Check(t, json.Unmarshal([]byte(failed.Stdout), &report))
	if r := report.Results; failed.Status != 1 || len(r) != 2 || r[0].Status != "failed" || r[0].Failures[0].Rule == "" || r[1].Status != "passed" {
		t.Fatalf("got %+v", failed)
	}

	for want, wrong := range map[string][]string{
		`no plugin "nope"`:      {"plugins", "test", "nope"},
		"unknown flag: --bogus": {"plugins", "loop", "--bogus"},
		"too few for xfs":       args("--fs", "xfs", "--size", "1Mi"),
		`no class "kept"`:       {"plugins", "test", "loop", "--class", "kept"},
		`no ability "speed"`:    args("--only", "speed"),
		`no parameter "pool"`:   args("--param", "pool=a"),
		"one that has a writer": args("--access", "ROX"),
	} {
		if result := n.Try(wrong...); result.Status != 2 || !strings.Contains(result.Stderr, want) {
			t.Errorf("%v gave %+v, want status 2 and %q", wrong, result, want)
		}
	}

	berthcmd.WantData(t, path, "mine")
	after, _ := filepath.Glob(images + "/*.img")
	if entries, _ := os.ReadDir(dir); len(entries) != 1 || len(before) != 1 || len(after) != 1 {
		t.Fatalf("the runs left %v and the images %v", entries, after)
	}
}
