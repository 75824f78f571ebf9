package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// firstRelease is the commit that wrote stored format 1.
const firstRelease = "6d3070211f03e458ace220e37178f83147483810"

// BuildFirstRelease is [Build] with the source of the first release, from git history, and any further build tags.
// A package that the release lacks is taken from the checkout, and so linked with the old library.
func BuildFirstRelease(t testing.TB, pkg string, tags ...string) string {
	t.Helper()
	checkout, dir := Checkout(t), t.TempDir()
	git := []string{"git", "-c", "safe.directory=" + checkout, "-C", checkout}
	if exec.Command(git[0], append(git[1:], "cat-file", "-e", firstRelease)...).Run() != nil {
		t.Skip("this checkout lacks the first release's commit: fetch the whole history")
	}
	run := func(args ...string) {
		cmd := exec.Command(args[0], args[1:]...)
		cmd.Dir = dir
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", args, err, out)
		}
	}
	run(append(git, "archive", "--output", dir+"/source.tar", firstRelease)...)
	run("tar", "--extract", "--file", "source.tar")
	if _, err := os.Stat(filepath.Join(dir, pkg)); err != nil {
		if err := os.CopyFS(filepath.Join(dir, pkg), os.DirFS(filepath.Join(checkout, pkg))); err != nil {
			t.Fatal(err)
		}
	}
	program := filepath.Join(dir, filepath.Base(pkg))
	run("go", "build", "-buildvcs=false", "-tags="+strings.Join(append(tags, buildTags()), ","), "-o", program, "./"+pkg)
	return program
}
