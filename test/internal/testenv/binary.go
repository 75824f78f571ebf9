package testenv

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime/debug"
	"strings"
	"sync"
	"testing"
)

// Module is the project's module path.
const Module = "github.com/berth-volumes/berth"

const binaryVar = "BERTH_TEST_BINARY"

// startDir lies in the checkout even after a test has changed directory.
var startDir, _ = os.Getwd()

var built struct {
	sync.Mutex
	programs map[string]string // by package
}

// Binary returns the path of the berth program: $BERTH_TEST_BINARY, which must
// be absolute, or else one built as by [Build].
func Binary(t testing.TB) string {
	t.Helper()
	program, err := BuildBinary()
	if err != nil {
		t.Fatal(err)
	}
	return program
}

// BuildBinary is [Binary] for the suite that is passed to [Run].
func BuildBinary() (string, error) {
	program := os.Getenv(binaryVar)
	if program == "" {
		return build("cmd/berth")
	}
	if !filepath.IsAbs(program) {
		return "", fmt.Errorf("%s=%s: give an absolute path", binaryVar, program)
	}
	return exec.LookPath(program)
}

// Build compiles a main package, such as "cmd/berth", with the test's own build
// tags, and returns the program's path. Each is built once, and [Run] removes it.
func Build(t testing.TB, pkg string) string {
	t.Helper()
	program, err := build(pkg)
	if err != nil {
		t.Fatal(err)
	}
	return program
}

// BuildSetting returns the value of a flag that a program was built with, such as "-tags".
func BuildSetting(t testing.TB, program, flag string) string {
	t.Helper()
	built, err := buildinfo.ReadFile(program)
	if err != nil {
		t.Fatal(err)
	}
	for _, setting := range built.Settings {
		if setting.Key == flag {
			return setting.Value
		}
	}
	return ""
}

func build(pkg string) (string, error) {
	built.Lock()
	defer built.Unlock()
	if program, ok := built.programs[pkg]; ok {
		return program, nil
	}
	dir, err := os.MkdirTemp("", "berth-bin-")
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, path.Base(pkg))
	// Git refuses to describe a checkout that belongs to another user, as under sudo.
	cmd := exec.Command("go", "build", "-buildvcs=false", "-tags="+buildTags(), "-o", program, path.Join(Module, pkg))
	cmd.Dir = startDir
	out, err := cmd.CombinedOutput()
	if err == nil {
		err = os.Chmod(dir, 0o755) // some tests run the program as another user
	}
	if err != nil {
		_ = os.RemoveAll(dir)
		return "", fmt.Errorf("building %s: %w\n%s", pkg, err, out)
	}
	if built.programs == nil {
		built.programs = map[string]string{}
	}
	built.programs[pkg] = program
	return program, nil
}

func buildTags() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "-tags" {
				return setting.Value
			}
		}
	}
	return ""
}

func removeBuilt() {
	built.Lock()
	defer built.Unlock()
	for _, program := range built.programs {
		_ = os.RemoveAll(filepath.Dir(program))
	}
	built.programs = nil
}

// Checkout returns the directory that holds the project's go.mod.
func Checkout(t testing.TB) string {
	t.Helper()
	for dir := startDir; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if text, err := os.ReadFile(filepath.Join(dir, "go.mod")); err == nil && strings.HasPrefix(string(text), "module "+Module+"\n") {
			return dir
		}
	}
	t.Fatalf("%s is not in a checkout of %s", startDir, Module)
	return ""
}
