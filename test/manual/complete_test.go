package manual_test

import (
	"io/fs"
	"os"
	"regexp"
	"slices"
	"testing"

	"github.com/berth-volumes/berth/test/internal/manual"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

// notRunHere lists the other shell examples. With no text, an entry covers its whole page.
var notRunHere = []struct{ page, has, why string }{
	{"README.md", "make demo", "these targets run this test"},
	{"docs/testing.md", "-add v2", "it writes a release's fixtures into the checkout"},
	{"docs/testing.md", "-run TestModel", "make test runs that test, with fewer checks"},
	{"docs/cluster.md", "go test", "it runs a test of test/backend/cluster"},
	{"docs/cluster.md", "--take-over", "test/backend/manual runs it"},
	{"docs/configuration.md", "ceph auth", "test/backend/manual runs it"},
	{"docs/importing.md", "berth discover", "test/backend/manual runs it"},
	{"docs/writing-a-plugin.md", "go test", "make test runs that package as root"},
	{"docs/writing-a-plugin.md", "go build", "it needs Go and sudo; test/integration builds that program and gives it such commands"},
	{"docs/writing-a-plugin.md", "plugins test", "test/cli runs some cases through that command, and test/backend/csi all"},
	{"docs/rbd.md", "", "test/backend/rbd has its backend"},
	{"docs/cinder.md", "", "test/backend/cinder has its backend"},
	{"docs/csi.md", "", "its recipes need drivers that no rig installs; the test driver belongs to test/backend/csi"},
	{"docs/encryption.md", "", "test/backend/luks runs it in a guest, which has dm-crypt"},
	{"docs/docker.md", "", "test/backend/containers has the engines"},
	{"docs/api.md", "nomad volume", "test/backend/nomad has the nomad command"},
	{"docs/agent.md", "make dist", "test/backend/packaging builds and installs the package"},
	{"docs/agent.md", "berth create site", "test/backend/packaging has systemd"},
	{"docs/agent.md", "systemctl start site", "test/backend/packaging has systemd"},
}

// command matches a line that shows a block with no language to be a shell example.
var command = regexp.MustCompile(`(?m)^(\S*\$ |sudo |berth [a-z-])`)

func isShell(b manual.Block) bool {
	return slices.Contains([]string{"sh", "bash", "shell", "console"}, b.Lang) || b.Lang == "" && command.MatchString(b.Text)
}

func TestEveryShellExampleIsRunOrHasAReason(t *testing.T) {
	listed, listedPages := map[manual.Block]bool{}, map[string]bool{}
	for _, e := range examples {
		listed[manual.Find(t, e.page, "sh", e.has)] = true
	}
	for _, e := range notRunHere {
		switch {
		case e.why == "":
			t.Errorf("%s: %q has no reason", e.page, e.has)
		case e.has == "":
			listedPages[e.page] = true
		default:
			listed[manual.Find(t, e.page, "sh", e.has)] = true
		}
	}
	pages, err := fs.Glob(os.DirFS(testenv.Checkout(t)), "docs/*.md")
	if err != nil || len(pages) == 0 {
		t.Fatal("found no pages: ", err)
	}
	for _, page := range append(pages, "README.md") {
		for _, block := range manual.Blocks(t, page) {
			if isShell(block) && !listed[block] && !listedPages[page] {
				t.Errorf("%s:%d: no test runs this example: mark it sh, and add it to examples, or to notRunHere with the reason", page, block.Line)
			}
		}
	}
}
