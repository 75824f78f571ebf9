// Package compat holds Berth to what its releases promised: the Go API, the
// command line and the stored formats.
package compat

import (
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/loopnode"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

var update = flag.Bool("update", false, "rewrite the listings in testdata")

var check = loopnode.Check

func TestMain(m *testing.M) { testenv.Main(m) }

// wantListing compares lines, in any order, with a file in testdata.
func wantListing(t *testing.T, name string, lines []string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	lines = slices.Compact(slices.Sorted(slices.Values(lines)))
	if *update {
		check(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
	}
	text, err := os.ReadFile(path)
	check(t, err)
	listed := strings.Split(strings.TrimSpace(string(text)), "\n")
	if gone := without(listed, lines); gone != "" {
		t.Errorf("these are in %s but have changed or gone, which breaks their users:\n%s", path, gone)
	}
	if added := without(lines, listed); added != "" {
		t.Errorf("these are new. To promise them, run go test ./test/compat -update:\n%s", added)
	}
}

func without(all, some []string) string {
	return strings.Join(slices.DeleteFunc(slices.Clone(all), func(line string) bool { return slices.Contains(some, line) }), "\n")
}
