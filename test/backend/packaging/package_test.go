//go:build backends

// Package packaging tests what "make dist" builds.
package packaging

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth-volumes/berth/test/internal/berthcmd"
	"github.com/berth-volumes/berth/test/internal/rig"
	"github.com/berth-volumes/berth/test/internal/testenv"
)

func TestMain(m *testing.M) { os.Exit(rig.Run(m.Run, rig.FetchVM)) }

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.Command(program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

func TestDist(t *testing.T) {
	testenv.RequireTools(t, "dpkg-deb", "dpkg-shlibdeps", "systemd-analyze")
	dir := testenv.Dir(t)
	built := strings.Fields(run(t, rig.Checkout("hack", "packaging", "dist.sh"), testenv.Binary(t), dir))
	if len(built) != 2 {
		t.Fatalf("dist.sh printed %q", built)
	}
	deb, tarball := built[0], built[1]

	t.Run("deb", func(t *testing.T) {
		tree := testenv.Dir(t)
		run(t, "dpkg-deb", "--extract", deb, tree)
		berthcmd.WantText(t, run(t, "dpkg-deb", "--info", deb, "conffiles", "control"), "/etc/berth/config.yaml", "Package: berth", "e2fsprogs")
		if strings.Contains(testenv.BuildSetting(t, tree+"/usr/bin/berth", "-tags"), "ceph") {
			berthcmd.WantText(t, run(t, "dpkg-deb", "--field", deb, "Depends"), "librbd1", "librados2")
		}
		checkTree(t, tree, "/usr", "/etc/berth/config.yaml", "vendor-completions")
	})
	t.Run("tarball", func(t *testing.T) {
		tree := testenv.Dir(t)
		berthcmd.Check(t, os.MkdirAll(tree+"/usr/local", 0o755))
		run(t, "tar", "-xf", tarball, "-C", tree+"/usr/local", "--strip-components=1")
		checkTree(t, tree, "/usr/local", "/usr/local/share/doc/berth/config.yaml", "site-functions")
	})
	t.Run("systemd", func(t *testing.T) { testUnderSystemd(t, deb) })
}

// checkTree checks a package that was unpacked under tree.
func checkTree(t *testing.T, tree, prefix, config, zshDir string) {
	for _, file := range []string{"bash-completion/completions/berth", "zsh/" + zshDir + "/_berth", "fish/vendor_completions.d/berth.fish"} {
		berthcmd.WantText(t, run(t, "cat", filepath.Join(tree, prefix, "share", file)), "__complete")
	}

	n := berthcmd.New(t, "")
	n.Program, n.Config = filepath.Join(tree, prefix, "bin/berth"), filepath.Join(tree, config)
	berthcmd.WantText(t, n.Run("version"), "Version:", "Commit:", "loop", "rbd", "cinder", "csi")
	n.Run("create", "db", "--size", "16Mi")
	berthcmd.PutData(t, n.Run("mount", "db", "--workload", "first"), "kept")
	n.Run("unmount", "db", "--workload", "first")
	agent := n.StartAgent()
	berthcmd.WantData(t, n.Run("mount", "db", "--workload", "second"), "kept")
	n.Run("unmount", "db", "--workload", "second", "--wait")
	n.Run("delete", "db")
	agent.Stop()
	if left := append(testenv.Mounts(t, n.Dir), testenv.Loops(t, n.Dir)...); len(left) > 0 {
		t.Errorf("left %v", left)
	}

	// Every line of the example that is commented out must be valid too.
	n.Config = n.Write("example.yaml", run(t, "sed", "-E", `s/^#([a-z]|  )/\1/`, n.Config))
	berthcmd.WantText(t, n.Try("import", "-f", n.Write("none.yaml", "kind: Pod"), "--root", os.DevNull).Stderr, os.DevNull)

	// The units are verified in the tree, so that they must name its own berth.
	run(t, "cp", "--parents", "--dereference", "/bin/kill", "/bin/mkdir", "/bin/sh", tree)
	run(t, "sh", "-c", `mkdir -p "$0" && cp /lib/systemd/system/*.target "$0"`, tree+"/usr/lib/systemd/system")
	units := []string{"berth.service", "berth-drain.service", "berth-volume@my-db.service", "berth-csi@nas.service"}
	if said := run(t, "systemd-analyze", append([]string{"verify", "--man=no", "--root=" + tree}, units...)...); said != "" {
		t.Errorf("systemd-analyze verify said:\n%s", said)
	}
}
